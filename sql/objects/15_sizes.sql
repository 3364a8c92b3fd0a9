CREATE FUNCTION lake_iceberg.table_size(regclass) RETURNS bigint
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'call_python';

-- Calls of Postgres's functions of the same names are planned as calls of these.
CREATE FUNCTION pglake.pg_table_size(regclass) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'size_twin';

CREATE FUNCTION pglake.pg_total_relation_size(regclass) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'size_twin';

CREATE FUNCTION pglake.pg_relation_size(regclass, text DEFAULT 'main') RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'size_twin';
