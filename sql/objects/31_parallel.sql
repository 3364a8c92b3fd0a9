-- An object by way of which one of these functions (OIDs) might read an Iceberg table or a foreign
-- table over files, if there is any. Every word in their code counts that is the name of a table or
-- function in some schema. Not in Python, which a connection that reads no such table must not start.
CREATE FUNCTION pglake.way_to_lake_table(functions text[]) RETURNS text[]
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    -- What each Iceberg table, and each foreign table over files, depends on.
    methods CONSTANT oid[] := ARRAY(
        SELECT oid FROM pg_am WHERE amhandler = 'pglake.iceberg_handler'::regproc);
    servers CONSTANT oid[] := ARRAY(
        SELECT s.oid FROM pg_foreign_server s JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw
        WHERE fdwhandler = 'pglake.file_table_handler'::regproc);
    -- Ways to reach a table without its name as a word.
    indirect CONSTANT text := '\m(execute|fetch|move|\w+_to_xml\w*|pg_\w+_size)\M|u&"|""';
    word CONSTANT text := '(?:[\w$]|[^\x01-\x7f])+';
    first_user_object CONSTANT oid := 16384;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass
                   AND refclassid = 'pg_am'::regclass AND refobjid = ANY (methods))
       AND NOT EXISTS (SELECT FROM pg_foreign_table WHERE ftserver = ANY (servers)) THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(
        WITH RECURSIVE code AS NOT MATERIALIZED (
            SELECT p.oid, coalesce(pg_get_function_sqlbody(p.oid), prosrc) COLLATE "C" AS source,
                   provolatile <> 'i' AND lanname NOT IN ('internal', 'c', 'sql', 'plpgsql') AS is_opaque
            FROM pg_proc p JOIN pg_language l ON l.oid = prolang
        ), reached (catalog, id) AS (
            SELECT 'pg_proc'::regclass::oid, unnest(functions::oid[])
            UNION
            -- Any code may call these without a word for it.
            SELECT refclassid, refobjid FROM pg_depend JOIN pg_proc p ON p.oid = refobjid
            WHERE refclassid = 'pg_proc'::regclass AND provolatile <> 'i'
              AND (classid IN ('pg_operator'::regclass, 'pg_cast'::regclass)
                   OR classid = 'pg_constraint'::regclass
                   AND EXISTS (SELECT FROM pg_constraint c WHERE c.oid = objid AND contypid <> 0))
            UNION
            SELECT further.* FROM reached, LATERAL (
                SELECT refclassid, refobjid FROM pg_depend WHERE classid = catalog AND objid = id
                UNION ALL
                -- A relation's own view definition, policies and children.
                SELECT classid, objid FROM pg_depend
                WHERE refclassid = catalog AND refobjid = id AND deptype <> 'n'
                  AND classid IN ('pg_rewrite'::regclass, 'pg_policy'::regclass)
                UNION ALL
                SELECT catalog, inhrelid FROM pg_inherits WHERE catalog = 'pg_class'::regclass AND inhparent = id
                UNION ALL
                SELECT named.* FROM code, LATERAL (
                    SELECT lower(match[1])::name FROM regexp_matches(source, word, 'g') match
                    UNION SELECT string_to_table(source, '"')::name
                ) words (name), LATERAL (
                    SELECT tableoid, oid FROM pg_class WHERE relname = name
                    UNION ALL SELECT tableoid, oid FROM pg_proc WHERE proname = name
                ) named
                WHERE catalog = 'pg_proc'::regclass AND code.oid = id AND named.oid >= first_user_object
            ) further
        )
        SELECT pg_describe_object(catalog, id, 0) FROM reached
        WHERE catalog = 'pg_am'::regclass AND id = ANY (methods)
           OR catalog = 'pg_foreign_server'::regclass AND id = ANY (servers)
           OR catalog = 'pg_proc'::regclass
           AND (SELECT is_opaque OR source ~* indirect FROM code WHERE oid = id)
        LIMIT 1);
END
$$;
REVOKE ALL ON FUNCTION pglake.way_to_lake_table FROM PUBLIC;
