ALTER TABLE pglake.buffers RENAME TO old_buffers;

CREATE TABLE pglake.row_changes (
    relid oid NOT NULL,
    -- A row's TID as a number. For a change of several rows it is negative, and names their chunk.
    key bigint NOT NULL,
    written_at timestamptz NOT NULL,
    -- New and deleted rows. An update counts once.
    row_count integer NOT NULL,
    -- With a tuple, the table's relfilenode, which changes whenever the layout of its tuples does.
    file_number oid NOT NULL,
    -- The transaction that has a lock, if another has passed it on to an updated row.
    holder xid8 NOT NULL,
    -- Added, removed or locked.
    kind "char" NOT NULL,
    -- Each a Span of rows.h. Empty for the key's row alone.
    spans bytea NOT NULL,
    -- A new row, unless it is in its transaction's stream.
    tuple bytea
) USING heap WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);
ALTER TABLE pglake.row_changes ALTER spans SET STORAGE PLAIN, ALTER tuple SET STORAGE EXTERNAL;
CREATE INDEX row_changes_key ON pglake.row_changes (relid, key);

CREATE TABLE pglake.live_rows (
    relid oid NOT NULL,
    chunk bigint NOT NULL,
    -- A bit for each TID.
    rows bytea NOT NULL
) USING heap WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);
CREATE INDEX live_rows_key ON pglake.live_rows (relid, chunk);

-- Committed changes that are not in Iceberg files yet.
CREATE VIEW pglake.buffers AS
SELECT relid, key, kind, row_count, written_at, length(spans) + coalesce(length(tuple), 0) AS bytes
FROM pglake.row_changes WHERE kind <> 'l';

CREATE FUNCTION pglake.reserve_tids(relid oid, count bigint) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reserve_file_tids';

CREATE FUNCTION pglake.tid_epochs(relid oid) RETURNS text
LANGUAGE c STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';

-- Each array has the first TID and the count of each of some runs.
CREATE FUNCTION pglake.note_file_rows(relid oid, added bigint[], removed bigint[]) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME';

CREATE FUNCTION pglake.publish_buffer(relid oid) RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME';

REVOKE ALL ON FUNCTION pglake.reserve_tids, pglake.tid_epochs, pglake.note_file_rows, pglake.publish_buffer
    FROM PUBLIC;

-- For rows that come or go as whole files. Whoever claims rows, or adds some to an index, shares it.
CREATE FUNCTION pglake.lock_out_writers(relid oid) RETURNS boolean
RETURN pglake.take_lock('pg_class', relid, 3, 'ExclusiveLock');
REVOKE ALL ON FUNCTION pglake.lock_out_writers FROM PUBLIC;

CREATE OR REPLACE VIEW lake_table.buffers WITH (security_barrier) AS
SELECT relid::regclass AS table_name, sum(row_count) AS row_count,
       sum(bytes) AS bytes, min(written_at) AS oldest
FROM pglake.buffers
WHERE has_table_privilege(relid, 'SELECT') AND NOT row_security_active(relid)
GROUP BY relid;
