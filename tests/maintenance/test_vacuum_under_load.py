"""VACUUM beside steady writes, with a long queue, and on a full disk."""

import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from support.cluster import running_cluster
from support.faults import limit_file_size
from support.files import NO_RETENTION, location, referenced, row_counts, stored
from support.queries import column, messages
from support.waiting import wait_until

WAITING = "SELECT count(*) FROM pg_locks WHERE NOT granted AND locktype = 'object'"


def fill(db, table="t"):
    db.execute(f"CREATE TABLE {table} USING iceberg AS SELECT generate_series(1, 100) a")
    for _ in range(5):
        db.execute(f"INSERT INTO {table} VALUES (0)")


@pytest.mark.parametrize("options", ["VERBOSE", "VERBOSE, FULL"])
def test_one_vacuum_rewrites_a_row_once(db, connect, options):
    """Each round waits for a commit, whose writer has left it more to do."""
    fill(db)
    writer, inserter, said = connect(), connect(), messages(db)
    lock = "BEGIN; SELECT pglake.lock_for_removal('t'::regclass)"
    writer.execute(lock)
    with ThreadPoolExecutor(1) as pool:
        vacuum = pool.submit(db.execute, f"VACUUM ({options}) t")
        for _ in range(4):
            wait_until(lambda: vacuum.done() or column(inserter, WAITING) != [0])
            for _ in range(5):
                inserter.execute("INSERT INTO t VALUES (0)")
            writer.execute(f"COMMIT; {lock}")
        writer.execute("COMMIT")
        vacuum.result()
    assert re.search("compacted .* files into 1,", said[-1])
    assert row_counts(db, "t") == [*[1] * 20, 105]


def test_autovacuum_works_beside_a_writer_and_passes_a_locked_table():
    settings = {"pg_lake_iceberg.autovacuum_naptime": "1s", "pg_lake_iceberg.autovacuum": "off"}
    with running_cluster(settings) as cluster, cluster.connect() as db, cluster.connect() as writer:
        db.execute("CREATE EXTENSION IF NOT EXISTS pglake CASCADE")
        fill(db, "locked")
        fill(db)
        writer.execute("BEGIN; LOCK locked IN SHARE MODE; UPDATE t SET a = -1 WHERE a = 1")
        db.execute("ALTER SYSTEM SET pg_lake_iceberg.autovacuum = on")
        db.execute("SELECT pg_reload_conf()")
        wait_until(lambda: row_counts(db, "t") == [105])
        assert len(row_counts(db, "locked")) == 6
        writer.execute("COMMIT")
        assert column(db, "SELECT a FROM t WHERE a IN (-1, 1)") == [-1]
        assert "lock timeout" not in cluster.log()


def test_a_long_queue_is_deleted_whatever_the_statistics_say(db):
    """With a search of the list for each row, this would outlast the statement's timeout."""
    fill(db)
    db.execute("ANALYZE pglake.deletion_queue; SET plan_cache_mode = force_generic_plan")
    db.execute(
        """INSERT INTO pglake.deletion_queue
           SELECT uuid::uuid, location || '/data/' || repeat('x', 200) || g, '2000-01-01', '0'
           FROM pglake.table_locations, generate_series(1, 20000) g"""
    )
    assert column(db, "SELECT count(*) FROM lake_engine.flush_deletion_queue('t')") == [20000]
    assert column(db, "SELECT count(*) FROM pglake.deletion_queue WHERE path ~ 'xxx'") == [0]


def test_vacuum_frees_a_disk_on_which_it_cannot_write(cluster, db):
    for table in ("t", "u", "dropped"):
        fill(db, table)
    dropped = location(db, "dropped")
    db.execute("DROP TABLE dropped; SET pg_lake_iceberg.max_snapshot_age = 0")
    for table in ("t", "u"):
        db.execute(f"DELETE FROM {table} WHERE a > 0")
        assert stored(location(db, table)) > referenced(db, table)
    db.execute(NO_RETENTION)
    with limit_file_size(cluster, 0), pytest.raises(psycopg.errors.DiskFull):
        db.execute("VACUUM (ICEBERG)")
    assert not stored(dropped)
    for table in ("t", "u"):
        assert stored(location(db, table)) == referenced(db, table)
    db.execute("VACUUM (ICEBERG)")
    assert row_counts(db, "t") == row_counts(db, "u") == [5]
