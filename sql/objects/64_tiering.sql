CREATE TABLE pglake.tierings (
    parent regclass PRIMARY KEY,
    older_than interval NOT NULL,
    every interval NOT NULL,
    -- Of each Iceberg partition.
    options jsonb NOT NULL,
    -- Why partitions could not be moved, and which of them have been tried in this round.
    errors jsonb NOT NULL DEFAULT '{}',
    passed_over oid[] NOT NULL DEFAULT '{}'
) USING heap;

-- See pglake/backend/sync/partition_moves.py.
CREATE TABLE pglake.partition_moves (
    parent oid PRIMARY KEY,
    partition oid NOT NULL,
    copy oid NOT NULL,
    -- Of the partition's definition.
    digest text NOT NULL,
    is_filled boolean NOT NULL DEFAULT false
) USING heap;

-- The rows that a partition has gained (1) or lost (-1), and its copy has not.
CREATE TABLE pglake.tiered_rows (
    partition oid NOT NULL,
    sign smallint NOT NULL,
    whole text COLLATE "C" NOT NULL,
    writer xid8 NOT NULL DEFAULT pg_current_xact_id()
) USING heap;
ALTER TABLE pglake.tiered_rows REPLICA IDENTITY FULL, ALTER whole SET STATISTICS 0;

-- No cast, since the table's owner could define one.
CREATE FUNCTION pglake_internal.log_tiered_row() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET DateStyle = ISO
SET IntervalStyle = postgres SET TimeZone = 'UTC' SET extra_float_digits = 3 SET bytea_output = hex
SET lc_monetary = 'C' AS $$
BEGIN
    IF TG_OP <> 'INSERT' THEN
        INSERT INTO pglake.tiered_rows VALUES (TG_RELID, -1, textin(record_out(OLD)));
    END IF;
    IF TG_OP <> 'DELETE' THEN
        INSERT INTO pglake.tiered_rows VALUES (TG_RELID, 1, textin(record_out(NEW)));
    END IF;
    RETURN NULL;
END
$$;

CREATE VIEW lake.tierings WITH (security_barrier) AS
SELECT parent, older_than, t.every, options, succeeded_at AS checked_at,
       (SELECT partition::regclass FROM pglake.partition_moves m WHERE m.parent = t.parent) AS moving,
       coalesce(CASE WHEN task IS NULL THEN 'restored from a dump: call lake.finish_restore()' END, error,
                (SELECT string_agg(key::oid::regclass || ': ' || value, E'\n') FROM jsonb_each_text(errors))) AS error
FROM pglake.tierings t
JOIN pg_class c ON c.oid = parent
LEFT JOIN pglake.jobs ON task = 'tier' AND subject = parent::oid::text
WHERE pg_has_role(relowner, 'USAGE');
GRANT SELECT ON lake.tierings TO PUBLIC;

CREATE FUNCTION lake.tier_partitions(parent regclass, older_than interval, every interval = '1h', options jsonb = '{}')
RETURNS void LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake.stop_tiering(parent regclass) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';
