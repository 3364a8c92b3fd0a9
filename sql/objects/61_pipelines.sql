-- Definitions are dumped, so anyone may read them, as anyone may a view's or a function's.
CREATE TABLE lake_engine.pipeline_definitions (
    name text PRIMARY KEY,
    owner regrole NOT NULL,
    source regclass NOT NULL,
    key_column text,
    commands text[] NOT NULL,
    settings json NOT NULL,
    every interval NOT NULL,
    delay interval NOT NULL,
    -- Made for a rollup, and gone with it.
    is_implicit boolean NOT NULL,
    -- 'active' or 'paused', from a restore until the pipeline is resumed, paused or reset.
    dumped_state text
) USING heap;

CREATE TABLE lake_engine.rollup_definitions (
    rollup regclass PRIMARY KEY,
    state regclass NOT NULL,
    -- The view that holds the query.
    definition regclass NOT NULL,
    pipeline text NOT NULL,
    settings json NOT NULL
) USING heap;

-- A rollup whose table or view has been dropped is no longer one.
CREATE VIEW pglake.rollups AS
SELECT * FROM lake_engine.rollup_definitions
WHERE (SELECT count(*) FROM pg_class WHERE oid IN (rollup, definition)) = 2;

-- `position` is as in pipelines/sources.py.
CREATE TABLE pglake.pipeline_progress (
    pipeline text PRIMARY KEY,
    source oid NOT NULL,
    position json NOT NULL,
    -- The source's snapshots from this sequence number on do not expire.
    needed_sequence bigint NOT NULL,
    complete_at timestamptz
) USING heap WITH (fillfactor = 30);

CREATE TABLE pglake.pipeline_files (
    pipeline text,
    path text COLLATE "C" NOT NULL,
    number bigint,
    -- Of a file that was set aside.
    error text,
    failed_at timestamptz,
    PRIMARY KEY (pipeline, number)
) USING heap;

CREATE VIEW lake.bad_files WITH (security_barrier) AS
SELECT pipeline, path, failed_at, error
FROM pglake.pipeline_files JOIN lake_engine.pipeline_definitions ON name = pipeline
WHERE error IS NOT NULL AND pg_has_role(owner, 'USAGE');
GRANT SELECT ON lake.bad_files TO PUBLIC;

CREATE FUNCTION lake.retry_files(name text, path text = NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';

-- The rows that a restored pipeline has to pass on first: see pipelines/backlogs.py.
CREATE TABLE pglake.pipeline_backlogs (
    pipeline text NOT NULL,
    is_new boolean NOT NULL,
    row_text text NOT NULL
) USING heap;
-- A publication for all tables would forbid deletes.
ALTER TABLE pglake.pipeline_backlogs REPLICA IDENTITY FULL;

CREATE VIEW pglake_internal.pipeline_backlogs WITH (security_barrier) AS
SELECT b.* FROM pglake.pipeline_backlogs b JOIN lake_engine.pipeline_definitions ON name = pipeline
WHERE pg_has_role(owner, 'USAGE') OR has_table_privilege(source, 'SELECT') AND NOT row_security_active(source);
GRANT SELECT ON pglake_internal.pipeline_backlogs TO PUBLIC;

CREATE VIEW pglake.pipeline_states AS
SELECT d.name, d.owner, d.source, d.key_column, d.commands, d.every, d.is_implicit,
       CASE WHEN p.pipeline IS NULL OR d.dumped_state IS NOT NULL THEN 'restored'
            WHEN j.id IS NULL THEN 'paused' WHEN j.failures > 0 THEN 'failing' ELSE 'active' END AS state,
       p.position ->> 'watermark' AS watermark, p.complete_at,
       clock_timestamp() - p.complete_at AS lag, coalesce(j.failures, 0) AS failures, j.error
FROM lake_engine.pipeline_definitions d
LEFT JOIN pglake.pipeline_progress p ON p.pipeline = d.name
LEFT JOIN pglake.jobs j ON j.task = 'pipeline' AND j.subject = d.name
WHERE NOT d.is_implicit OR d.name IN (SELECT pipeline FROM pglake.rollups);

CREATE VIEW lake.pipelines WITH (security_barrier) AS
SELECT name, owner, source, key_column, commands, every, state, watermark, complete_at, lag, failures, error
FROM pglake.pipeline_states WHERE pg_has_role(owner, 'USAGE');

CREATE VIEW lake.rollups WITH (security_barrier) AS
SELECT r.rollup, pg_get_viewdef(r.definition, true) AS definition, p.source, r.pipeline, p.state,
       p.watermark, p.complete_at, p.lag,
       CASE WHEN pg_has_role(p.owner, 'USAGE') THEN p.error END AS error, e.endpoints
FROM pglake.rollups r
JOIN pg_class c ON c.oid = r.rollup
JOIN pglake.pipeline_states p ON p.name = r.pipeline,
LATERAL (SELECT coalesce(array_agg(oid::regprocedure::text ORDER BY oid), '{}') AS endpoints,
                bool_or(has_function_privilege(oid, 'EXECUTE')) AS is_granted
         FROM pg_proc
         WHERE prorettype = c.reltype AND prosecdef AND pg_has_role(proowner, c.relowner, 'USAGE')) e
WHERE has_table_privilege(r.rollup, 'SELECT') OR e.is_granted;

GRANT SELECT ON lake_engine.pipeline_definitions, lake_engine.rollup_definitions,
    lake.pipelines, lake.rollups TO PUBLIC;

-- The default of search_path is evaluated where the function is called.
CREATE FUNCTION lake.create_pipeline(
    name text, source regclass, commands text[] = '{}', key_column text = NULL, every interval = '10s',
    delay interval = '0', backfill boolean = true, search_path text = current_setting('search_path'))
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake.create_pipeline(
    name text, source regclass, command text, key_column text = NULL, every interval = '10s',
    delay interval = '0', backfill boolean = true, search_path text = current_setting('search_path'))
RETURNS void LANGUAGE sql
RETURN lake.create_pipeline(name, source, ARRAY[command], key_column, every, delay, backfill, search_path);

CREATE FUNCTION lake.run_pipeline(name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';
CREATE FUNCTION lake.pause_pipeline(name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';
CREATE FUNCTION lake.resume_pipeline(name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';
CREATE FUNCTION lake.reset_pipeline(name text, backfill boolean) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';
CREATE FUNCTION lake.drop_pipeline(name text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake.create_rollup(
    name text, query text, pipeline text = NULL, every interval = '10s',
    search_path text = current_setting('search_path'), access_method text = 'heap')
RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake.refresh_rollup(rollup regclass) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake.describe_rollup(rollup regclass) RETURNS SETOF lake.rollups
LANGUAGE sql STRICT
BEGIN ATOMIC
    SELECT * FROM lake.rollups WHERE rollup = $1;
END;

CREATE FUNCTION lake.create_endpoint(
    rollup regclass, name text, parameters text = NULL, condition text = NULL, order_by text = NULL,
    max_rows integer = 1000, search_path text = current_setting('search_path'))
RETURNS regprocedure LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION pglake.deparse(expression text, relid oid) RETURNS text
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME';
REVOKE ALL ON FUNCTION pglake.deparse FROM PUBLIC;
