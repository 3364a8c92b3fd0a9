-- Where a table's rows came from, for as long as it has files. `origin` is the uuid of a clone's
-- source, or the OID of a table that it was, or was a partition of.
CREATE TABLE pglake.origins (
    uuid uuid,
    location text NOT NULL,
    origin text,
    PRIMARY KEY (uuid, origin)
) USING heap;

-- ANALYZE would copy buffered rows to pg_statistic.
ALTER TABLE pglake.row_changes ALTER tuple SET STATISTICS 0;

-- VACUUM FULL of a heap table, or REINDEX of an Iceberg table.
CREATE FUNCTION pglake.rewrite_storage(relation regclass) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME';
REVOKE ALL ON FUNCTION pglake.rewrite_storage FROM PUBLIC;

CREATE FUNCTION pglake_internal.start_purge(table_name regclass, wait interval) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';
CREATE FUNCTION pglake_internal.continue_purge()
RETURNS TABLE (rewritten_files bigint, expired_snapshots bigint, deleted_files bigint, dropped_tables bigint)
LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';

CREATE PROCEDURE lake_iceberg.purge(
    table_name regclass, wait interval = '10 seconds',
    INOUT rewritten_files bigint = NULL, INOUT expired_snapshots bigint = NULL,
    INOUT deleted_files bigint = NULL, INOUT dropped_tables bigint = NULL
) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pglake_internal.start_purge(table_name, wait);
    LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SELECT done.* INTO rewritten_files, expired_snapshots, deleted_files, dropped_tables
        FROM pglake_internal.continue_purge() done;
        EXIT WHEN FOUND;
    END LOOP;
END
$$;
