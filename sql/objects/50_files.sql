CREATE SCHEMA lake_file;
CREATE SCHEMA lake_file_cache;
GRANT USAGE ON SCHEMA lake_file, lake_file_cache TO PUBLIC;

CREATE FUNCTION lake_file.preview(
    url text, format text DEFAULT NULL, compression text DEFAULT NULL,
    OUT column_name text, OUT column_type text)
RETURNS SETOF record
LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake_file.list(
    url_wildcard text,
    OUT path text, OUT file_size bigint, OUT last_modified_time timestamptz, OUT etag text)
RETURNS SETOF record
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake_file.size(path text) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake_file.exists(path text) RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake_file_cache.add(path text, refresh boolean DEFAULT false) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake_file_cache.remove(path text) RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake_file_cache.list(
    OUT path text, OUT file_size bigint, OUT last_access_time timestamp)
RETURNS SETOF record
LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION pglake.file_table_handler() RETURNS fdw_handler
LANGUAGE c STRICT AS 'MODULE_PATHNAME';

CREATE FUNCTION pglake.check_file_table(options text[], catalog oid) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME';

CREATE FOREIGN DATA WRAPPER pg_lake_table
HANDLER pglake.file_table_handler VALIDATOR pglake.check_file_table;

-- The validator checks that the role may read the table's path.
CREATE SERVER pg_lake FOREIGN DATA WRAPPER pg_lake_table;
GRANT USAGE ON FOREIGN SERVER pg_lake TO PUBLIC;
