-- NULL on main, and in work that is for main whatever pglake.branch says.
CREATE FUNCTION pglake.branch_in_use() RETURNS text
LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
REVOKE ALL ON FUNCTION pglake.branch_in_use FROM PUBLIC;

CREATE FUNCTION lake_iceberg.create_branch(table_name regclass, branch text, max_age interval = NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';
CREATE FUNCTION lake_iceberg.drop_branch(table_name regclass, branch text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';
CREATE FUNCTION lake_iceberg.publish_branch(table_name regclass, branch text, together_with regclass[] = '{}')
RETURNS void LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake_iceberg.branches(table_name regclass)
RETURNS TABLE (name text, snapshot_id bigint, base_snapshot_id bigint, expires_at timestamptz)
LANGUAGE sql STABLE STRICT AS $$
    SELECT * FROM pglake_internal.inspect('branches', $1::oid::text)
                  AS (name text, snapshot_id bigint, base_snapshot_id bigint, expires_at timestamptz)
$$;
