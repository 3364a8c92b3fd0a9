-- Created last, so that DROP EXTENSION drops the Iceberg tables while the catalog is still there.
CREATE FUNCTION pglake.iceberg_handler(internal) RETURNS table_am_handler
LANGUAGE c AS 'MODULE_PATHNAME';

CREATE ACCESS METHOD iceberg TYPE TABLE HANDLER pglake.iceberg_handler;
CREATE ACCESS METHOD pg_lake_iceberg TYPE TABLE HANDLER pglake.iceberg_handler;
