-- Created last, so that the Iceberg tables are dropped before the catalog. See also extension_drop.c.
CREATE FUNCTION pglake.iceberg_handler(internal) RETURNS table_am_handler
LANGUAGE c AS 'MODULE_PATHNAME';

CREATE ACCESS METHOD iceberg TYPE TABLE HANDLER pglake.iceberg_handler;
CREATE ACCESS METHOD pg_lake_iceberg TYPE TABLE HANDLER pglake.iceberg_handler;
