ALTER TABLE pglake.pipeline_files ADD error text, ADD failed_at timestamptz;

CREATE VIEW lake.bad_files WITH (security_barrier) AS
SELECT pipeline, path, failed_at, error
FROM pglake.pipeline_files JOIN lake_engine.pipeline_definitions ON name = pipeline
WHERE error IS NOT NULL AND pg_has_role(owner, 'USAGE');
GRANT SELECT ON lake.bad_files TO PUBLIC;

CREATE FUNCTION lake.retry_files(name text, path text = NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';
