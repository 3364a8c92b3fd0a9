-- Changed by DDL alone. `definition` is a Definition of pglake/protocol.py.
CREATE TABLE pglake.tables (
    relid oid PRIMARY KEY,
    definition json NOT NULL,
    -- Grows when the files of earlier versions no longer fit the definition.
    epoch integer NOT NULL DEFAULT 0
) USING heap;

-- Changed at commit alone, together with pglake.files.
CREATE TABLE pglake.pointers (
    relid oid PRIMARY KEY,
    version text,
    previous_version text,
    -- The token of the definition that `version` was written with.
    definition text,
    next_row bigint NOT NULL DEFAULT 0,
    row_count bigint NOT NULL DEFAULT 0,
    size bigint NOT NULL DEFAULT 0,
    snapshots integer NOT NULL DEFAULT 0,
    -- Counts the commits that removed rows without leaving tombstones, as TRUNCATE and other engines do.
    removals bigint NOT NULL DEFAULT 0,
    -- Others have written jsonb or numeric values, whose text need not be what Postgres would print.
    raw_text boolean NOT NULL DEFAULT false,
    -- Bytes of all files that commits have added. See pglake/backend/maintenance/retained_bytes.py.
    written bigint NOT NULL DEFAULT 0
) USING heap WITH (fillfactor = 30);

-- The live data and delete files. `file` is a DataFile of pglake/protocol.py.
CREATE TABLE pglake.files (
    relid oid,
    path text COLLATE "C",
    file json NOT NULL,
    PRIMARY KEY (relid, path)
) USING heap;

-- The Iceberg tables that have this type at any depth, in a column or as the type of their rows.
CREATE FUNCTION pglake.tables_using(type text[]) RETURNS text[]
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE users (type, relid) AS (
        SELECT $1[1]::oid, 0::oid
        UNION
        SELECT coalesce(c.reltype, d.objid), coalesce(c.oid, 0)
        FROM users u
        JOIN LATERAL (SELECT classid, objid FROM pg_depend
                      WHERE refclassid = 'pg_type'::regclass AND refobjid = u.type
                      UNION ALL
                      SELECT 'pg_class'::regclass, inhrelid FROM pg_inherits WHERE inhparent = u.relid) d ON true
        LEFT JOIN pg_class c ON d.classid = 'pg_class'::regclass AND c.oid = d.objid
        WHERE d.classid = 'pg_type'::regclass OR c.oid IS NOT NULL
    )
    SELECT ARRAY(SELECT relid FROM users JOIN pglake.tables USING (relid) ORDER BY relid)::text[]
$$;
REVOKE ALL ON FUNCTION pglake.tables_using FROM PUBLIC;

SET LOCAL allow_system_table_mods = on;

CREATE VIEW pg_catalog.iceberg_tables WITH (security_barrier) AS
SELECT current_database()::text::varchar(255) AS catalog_name,
       n.nspname::text::varchar(255) AS table_namespace,
       c.relname::text::varchar(255) AS table_name,
       p.version::varchar AS metadata_location,
       p.previous_version::varchar AS previous_metadata_location,
       'TABLE'::varchar(5) AS iceberg_type
FROM pglake.pointers p
JOIN pg_class c ON c.oid = p.relid
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE p.version IS NOT NULL AND has_table_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid);
GRANT SELECT ON pg_catalog.iceberg_tables TO PUBLIC;

SET LOCAL allow_system_table_mods = off;

CREATE FUNCTION lake.version() RETURNS text
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'call_python';
