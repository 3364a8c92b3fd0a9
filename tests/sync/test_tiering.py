"""lake.tier_partitions: old partitions become Iceberg tables while their table is in use."""

import psycopg
import pytest
from support.dumps import dump_and_restore
from support.queries import column, rows, texts
from support.waiting import wait_until

from pglake.cli.installation import Installation

ICEBERG = "SELECT table_name FROM iceberg_tables ORDER BY 1"
#: The copy of a partition waits at the row with the id 1, while the test holds this lock.
EVENTS = """
CREATE FUNCTION pause(id int) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
    IF id = 1 AND current_setting('application_name') <> 'test' THEN
        SET LOCAL lock_timeout = 0; PERFORM pg_advisory_xact_lock_shared(1);
    END IF;
    RETURN true;
END $$;
CREATE TABLE kinds (kind int PRIMARY KEY); INSERT INTO kinds VALUES (0), (1);
CREATE TABLE events (id int CHECK (pause(id)), at date, kind int REFERENCES kinds, n numeric,
                     twice numeric GENERATED ALWAYS AS (n * 2) STORED, PRIMARY KEY (id, at))
PARTITION BY RANGE (at);
CREATE INDEX ON events (kind) WHERE n > 0;
CREATE TABLE old PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2001-01-01');
CREATE TABLE viewed PARTITION OF events FOR VALUES FROM ('2001-01-01') TO ('2002-01-01');
CREATE TABLE recent PARTITION OF events FOR VALUES FROM ('2002-01-01') TO ('3000-01-01');
CREATE VIEW a_view AS TABLE viewed;
GRANT SELECT (id) ON old TO PUBLIC; COMMENT ON TABLE old IS 'it''s old';
INSERT INTO events SELECT n, date '2000-01-01' + n * 10, n % 2, n FROM generate_series(1, 100) n;
CREATE TABLE oracle (LIKE events INCLUDING GENERATED);
INSERT INTO oracle SELECT id, at, kind, n FROM events
"""
DEFINITION = """
SELECT indexdef FROM pg_indexes WHERE tablename = 'old'
UNION ALL SELECT concat_ws(' ', conname, conislocal, pg_get_constraintdef(oid)) FROM pg_constraint
WHERE conrelid = 'old'::regclass
UNION ALL SELECT concat_ws(' ', obj_description('old'::regclass),
                           has_column_privilege('public', 'old', 'id', 'SELECT')) ORDER BY 1
"""


def await_round(db):
    query = """SELECT checked_at IS NOT NULL AND due_at > now() + '1 min' AND worker IS NULL
               FROM lake.tierings, pglake.jobs WHERE task = 'tier'"""
    wait_until(lambda: column(db, query) == [True])
    return column(db, "SELECT error FROM lake.tierings")[0]


def test_no_writer_waits_for_the_copy(cluster, db, open_database):
    db.execute(f"SET application_name = test; {EVENTS}")
    before = column(db, DEFINITION)
    db.execute("SELECT pg_advisory_lock(1)")
    db.execute(
        """SELECT lake.tier_partitions('events', '1 year', options => '{"sort_by": "id"}')"""
    )
    wait_until(lambda: rows(db, "SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
    db.execute("SET lock_timeout = '1s'")
    db.execute("CREATE TABLE future PARTITION OF events DEFAULT")
    for table in ("events", "oracle"):
        db.execute(f"""UPDATE {table} SET n = 1.50 WHERE id % 10 = 2;
                       DELETE FROM {table} WHERE id = 3;
                       UPDATE {table} SET at = at + 1000 WHERE id = 4;
                       INSERT INTO {table} VALUES (101, '1999-01-01'), (102, '1999-01-01');
                       DELETE FROM {table} WHERE id = 102""")
    with pytest.raises(psycopg.errors.DependentObjectsStillExist, match="is being moved"):
        db.execute("CALL lake_iceberg.purge('events', wait => '0')")
    db.execute("SELECT pg_advisory_unlock(1); RESET lock_timeout")
    assert await_round(db) is None
    assert column(db, ICEBERG) == ["old", "viewed"]
    assert texts(db, "events") == texts(db, "oracle")
    assert column(db, DEFINITION) == before
    assert column(db, "SELECT reloptions FROM pg_class WHERE relname = 'old'") == [["sort_by=id"]]
    with pytest.raises(psycopg.errors.UniqueViolation):
        db.execute("INSERT INTO events VALUES (101, '1999-01-01')")

    restored = open_database()()
    dump_and_restore(cluster, db, restored)
    assert "finish_restore" in column(restored, "SELECT error FROM lake.tierings")[0]
    restored.execute("SELECT lake.finish_restore()")
    assert await_round(restored) is None
    db.execute("SELECT lake.stop_tiering('events')")
    assert rows(db, "TABLE lake.tierings") == rows(db, "TABLE pglake.tiered_rows") == []


def test_a_partition_that_fails_holds_up_no_other(db):
    db.execute("""CREATE TABLE t (at timestamp, a int[], b int[][]) PARTITION BY RANGE (at);
        CREATE TABLE t1 PARTITION OF t FOR VALUES FROM ('2000-01-01') TO ('2001-01-01');
        CREATE TABLE t2 PARTITION OF t FOR VALUES FROM ('2001-01-01') TO ('2002-01-01');
        INSERT INTO t VALUES ('2000-01-01', '[0:0]={1}', NULL), ('2001-01-01', '{1}', '{{1}}')""")
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="is a partition"):
        db.execute("SELECT lake.tier_partitions('t1', '1 day')")
    db.execute("SELECT lake.tier_partitions('t', '1 day')")
    assert await_round(db).startswith("t1: ")
    assert column(db, ICEBERG) == ["t2"]
    db.execute("UPDATE t SET a = '{2}'; SELECT lake.tier_partitions('t', '1 day')")
    assert await_round(db) is None
    assert column(db, ICEBERG) == ["t1", "t2"]


def test_beside_pg_partman(db):
    if not Installation.find().has_extension("pg_partman"):
        pytest.skip("conda-forge has no pg_partman")
    db.execute("""CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
        CREATE TABLE t (id int, at timestamptz NOT NULL, PRIMARY KEY (id, at))
        PARTITION BY RANGE (at)""")
    [is_old] = column(db, "SELECT extversion < '5' FROM pg_extension WHERE extname = 'pg_partman'")
    interval = "'native', 'daily'" if is_old else "'1 day'"
    db.execute(f"""SELECT partman.create_parent('public.t', 'at', {interval}, p_premake => 3);
        INSERT INTO t SELECT n, now() - n * interval '1 day' FROM generate_series(0, 3) n;
        SELECT lake.tier_partitions('t', '1 day')""")
    assert await_round(db) is None
    assert len(column(db, ICEBERG)) == 2
    partitions = "SELECT count(*) FROM partman.show_partitions('public.t')"
    assert column(db, partitions) == [7]
    db.execute("""UPDATE partman.part_config
                  SET premake = 5, retention = '2 days', retention_keep_table = false""")
    db.execute("CALL partman.run_maintenance_proc()")
    assert (column(db, partitions), len(column(db, ICEBERG))) == ([8], 1)
    assert column(db, "SELECT id FROM t ORDER BY id") == [0, 1, 2]
