CREATE FUNCTION lake_iceberg.clone_table(source regclass, name text, snapshot_id bigint = NULL,
                                         tag text = NULL, as_of timestamptz = NULL) RETURNS regclass
LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';
CREATE FUNCTION lake_iceberg.clone_schema(source text, name text, tag text = NULL, as_of timestamptz = NULL)
RETURNS SETOF regclass
LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';
