-- A sync is a subscription, and a job that keeps it fit for its source: see pglake/backend/sync/.
-- The source's address, with its password, is only in pg_subscription.
CREATE TABLE pglake.syncs (
    name text PRIMARY KEY,
    owner regrole NOT NULL,
    -- Also the name of the slot and of the publication.
    subscription name NOT NULL,
    source text NOT NULL,
    -- Its system identifier and database OID.
    source_id text NOT NULL,
    -- What is synced. Names are quoted, and those of tables have their schemas.
    has_everything boolean NOT NULL DEFAULT false,
    schemas text[] NOT NULL DEFAULT '{}',
    tables text[] NOT NULL DEFAULT '{}',
    excluded text[] NOT NULL DEFAULT '{}',
    keeps_deleted boolean NOT NULL,
    flush_interval text NOT NULL,
    has_slot boolean NOT NULL DEFAULT false,
    -- As of the last check that succeeded.
    checked_at timestamptz,
    source_lsn pg_lsn,
    confirmed_lsn pg_lsn,
    retained_wal bigint,
    apply_error text,
    -- Why the checks since then have failed.
    check_error text
) USING heap WITH (fillfactor = 30);

CREATE TABLE pglake.synced_tables (
    sync text REFERENCES pglake.syncs ON DELETE CASCADE,
    name text,
    relid oid,
    -- The source's table, as it was last followed.
    shape json,
    estimated_rows bigint NOT NULL DEFAULT 0,
    -- Columns that only changes before settle_lsn have.
    leftovers text[] NOT NULL DEFAULT '{}',
    -- Conditions on rows that a partition may have brought or taken before settle_lsn.
    doubts text[] NOT NULL DEFAULT '{}',
    settle_lsn pg_lsn,
    -- By lake.copy_again.
    wants_copy boolean NOT NULL DEFAULT false,
    -- 'retrying', 'stopped', 'gone', or 'refused' until lake.copy_again.
    trouble text,
    error text,
    PRIMARY KEY (sync, name)
) USING heap;

-- Where the source's WAL ended at each check, until that has been applied.
CREATE TABLE pglake.sync_marks (
    sync text REFERENCES pglake.syncs ON DELETE CASCADE,
    lsn pg_lsn,
    seen_at timestamptz NOT NULL,
    PRIMARY KEY (sync, lsn)
) USING heap;

-- Every source transaction up to applied_lsn has committed here. Messages are handled in turn, so
-- the one that was received last vouches for those before it.
CREATE VIEW pglake.sync_subscriptions AS
SELECT y.name, s.oid, subenabled AS is_enabled, w.received_lsn,
       greatest(y.confirmed_lsn, w.latest_end_lsn, nullif(w.received_lsn, '0/0') - 1, '0/0') AS applied_lsn
FROM pglake.syncs y
JOIN pg_subscription s ON subname = subscription
     AND subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())
LEFT JOIN LATERAL (SELECT max(received_lsn - '0/0') + '0/0'::pg_lsn AS received_lsn,
                          max(latest_end_lsn - '0/0') + '0/0'::pg_lsn AS latest_end_lsn
                   FROM pg_stat_subscription WHERE subid = s.oid AND relid IS NULL) w ON true;

CREATE VIEW lake.synced_tables WITH (security_barrier) AS
SELECT t.sync, t.name AS table_name,
       CASE WHEN trouble IN ('stopped', 'refused') AND NOT wants_copy THEN 'stopped'
            WHEN trouble = 'gone' THEN 'gone'
            WHEN srsubstate IS DISTINCT FROM 'r' OR wants_copy THEN 'copying'
            WHEN doubts <> '{}' THEN 'checking' ELSE 'following' END AS state,
       c.tuples_processed AS copied_rows, estimated_rows,
       CASE WHEN pg_has_role(owner, 'USAGE') AND (trouble = 'gone' OR NOT wants_copy) THEN error END AS error
FROM pglake.synced_tables t
JOIN pglake.syncs y ON y.name = t.sync
LEFT JOIN pglake.sync_subscriptions s ON s.name = t.sync
LEFT JOIN pg_subscription_rel ON srsubid = s.oid AND srrelid = t.relid
LEFT JOIN pg_stat_progress_copy c
       ON c.relid = t.relid AND c.datname = current_database() AND c.type = 'CALLBACK'
WHERE pg_has_role(owner, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE');

CREATE VIEW lake.syncs WITH (security_barrier) AS
SELECT y.name, source,
       CASE WHEN coalesce(check_error, apply_error, j.error) IS NOT NULL THEN 'failing'
            WHEN checked_at IS NULL THEN 'starting'
            WHEN NOT is_enabled THEN 'paused'
            WHEN t.are_copying THEN 'copying'
            WHEN t.are_stopped THEN 'incomplete' ELSE 'following' END AS state,
       t.tables,
       greatest(statement_timestamp() - least(
           (SELECT min(seen_at) FROM pglake.sync_marks WHERE sync = y.name AND lsn > applied_lsn),
           CASE WHEN check_error IS NOT NULL OR received_lsn IS NULL THEN checked_at END), '0') AS lag,
       greatest(source_lsn - applied_lsn, 0)::bigint AS lag_bytes, retained_wal, checked_at,
       keeps_deleted AS keep_deleted,
       CASE WHEN pg_has_role(owner, 'USAGE')
            THEN nullif(concat_ws(E'\n', j.error, coalesce(check_error, apply_error), t.errors), '')
       END AS error
FROM pglake.syncs y
LEFT JOIN pglake.sync_subscriptions s USING (name)
LEFT JOIN pglake.jobs j ON task = 'sync' AND subject = y.name,
LATERAL (SELECT count(*) AS tables, bool_or(state = 'copying') AS are_copying,
                bool_or(state = 'stopped') AS are_stopped,
                string_agg(table_name || ': ' || error, E'\n' ORDER BY table_name) AS errors
         FROM lake.synced_tables WHERE sync = y.name) t
WHERE pg_has_role(owner, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE');

GRANT SELECT ON lake.syncs, lake.synced_tables TO PUBLIC;

CREATE FUNCTION lake.create_sync(
    source text, tables text[] = NULL, schemas text[] = NULL, exclude text[] = NULL, name text = NULL,
    keep_deleted boolean = NULL, flush_interval text = NULL, every interval = NULL)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake.copy_again(name text, table_name text = NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake.verify_sync(name text, only_table text = NULL)
RETURNS TABLE (table_name text, is_equal boolean, source_rows bigint, missing_rows bigint,
               extra_rows bigint, changing_rows bigint)
LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake.drop_sync(name text, force boolean = false) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';

-- Gives SQL the address that Python has in hand. As a parameter, it could be logged.
CREATE FUNCTION pglake.source_address() RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';
CREATE FUNCTION pglake.connect_source(address text, seconds integer) RETURNS text
LANGUAGE c STRICT AS 'MODULE_PATHNAME';
CREATE FUNCTION pglake.query_source(query text, columns integer, seconds integer) RETURNS SETOF text
LANGUAGE c STRICT AS 'MODULE_PATHNAME';
CREATE FUNCTION pglake.disconnect_source() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME';
REVOKE ALL ON FUNCTION pglake.source_address, pglake.connect_source, pglake.query_source,
    pglake.disconnect_source FROM PUBLIC;

-- A new copy replaces the old rows in its own transaction, so readers never find the table empty.
CREATE FUNCTION pglake_internal.clear_for_copy() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_stat_subscription
               WHERE pid = pg_backend_pid() AND relid = TG_RELID AND starts_with(subname, 'pglake_')) THEN
        EXECUTE format('DELETE FROM ONLY %s', TG_RELID::regclass);
    END IF;
    RETURN NULL;
END
$$;

-- In an archive, a row replaces the one that was kept under its key.
CREATE FUNCTION pglake_internal.replace_kept_row() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_same boolean := false;
BEGIN
    IF TG_OP = 'UPDATE' THEN
        EXECUTE format('SELECT %s FROM (SELECT ($2).*) kept', TG_ARGV[0]) INTO is_same USING NEW, OLD;
    END IF;
    IF NOT is_same THEN
        EXECUTE format('DELETE FROM ONLY %s kept WHERE %s', TG_RELID::regclass, TG_ARGV[0]) USING NEW;
    END IF;
    RETURN NEW;
END
$$;
