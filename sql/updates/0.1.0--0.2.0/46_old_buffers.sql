-- A row of the old table has one transaction's tuples, each after its length. No view needs it any more.
DO $$
DECLARE
    old record;
    place integer;
    size integer;
    tid bigint;
    tuples bytea;
BEGIN
    FOR old IN SELECT * FROM pglake.old_buffers ORDER BY written_at LOOP
        tuples := old.tuples || '';  -- read once, and not for each tuple
        place := 0;
        tid := pglake.reserve_tids(old.relid, old.row_count);
        WHILE place < length(tuples) LOOP
            size := (SELECT sum(get_byte(tuples, place + i) << 8 * i) FROM generate_series(0, 3) i);
            INSERT INTO pglake.row_changes
            VALUES (old.relid, tid, old.written_at, 1, old.file_number, '0', 'a', '', substr(tuples, place + 5, size));
            place := place + 4 + size;
            tid := tid + 1;
        END LOOP;
    END LOOP;
END
$$;
DROP TABLE pglake.old_buffers;
