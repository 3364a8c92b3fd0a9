"""Tables with a flush_interval: small inserts are durable and visible before they are published."""

import random
from concurrent.futures import ThreadPoolExecutor

import psycopg.errors
import pytest
from support.cluster import running_cluster
from support.plans import steps
from support.queries import sorted_column
from support.readers import assert_readers_agree, metadata_location, read_with_pyiceberg
from support.waiting import wait_until

CREATE = "CREATE TABLE t (id int, v text) USING iceberg WITH (flush_interval = '1h')"
# The check after each test expects every row to be published.
pytestmark = pytest.mark.no_pyiceberg_check


def buffered_rows(db):
    return db.execute("SELECT coalesce(sum(row_count), 0) FROM lake_table.buffers").fetchone()[0]


@pytest.fixture
def buffered(twins):
    twins.same_as_heap("CREATE TABLE t (id int, v text); INSERT INTO t VALUES (0, 'published')")
    twins.lake.execute("ALTER TABLE t SET (flush_interval = '1h')")
    twins.same_as_heap("INSERT INTO t VALUES (1, 'a'), (2, NULL)")
    twins.same_as_heap("INSERT INTO t VALUES (3, repeat('long', 99999))")
    assert buffered_rows(twins.lake) == 3
    return twins


def test_small_inserts_show_at_once_and_are_published_later(db, connect):
    db.execute(CREATE)
    before = metadata_location(db, "t")
    for number in range(10):
        db.execute("INSERT INTO t VALUES (%s, 'x')", [number])
    query = "SELECT v, sum(id) FROM t WHERE id > 4 GROUP BY v"
    assert connect().execute(query).fetchall() == [("x", 35)]
    assert steps(db, query) == ["Query Pushdown"]
    assert metadata_location(db, "t") == before
    assert db.execute("SELECT lake_iceberg.flush('t')").fetchone() == (10,)
    assert (buffered_rows(db), read_with_pyiceberg(db, "t").num_rows) == (0, 10)
    assert db.execute(query).fetchall() == [("x", 35)]


def test_a_background_worker_publishes(db):
    db.execute(CREATE.replace("1h", "1s"))
    db.execute("INSERT INTO t VALUES (1)")
    wait_until(lambda: read_with_pyiceberg(db, "t").num_rows == 1)
    assert buffered_rows(db) == 0


def test_the_background_worker_waits_for_no_writer(db, connect):
    db.execute(CREATE.replace("1h", "1s"))
    writer = connect()
    writer.execute("BEGIN; DELETE FROM t")
    db.execute("INSERT INTO t VALUES (1)")
    (inserted,) = db.execute("SELECT now()").fetchone()
    has_run = "SELECT FROM pglake.jobs WHERE succeeded_at > %s"
    wait_until(lambda: db.execute(has_run, [inserted]).rowcount)
    writer.execute("COMMIT")
    wait_until(lambda: read_with_pyiceberg(db, "t").num_rows == 1)


def test_a_bulk_load_skips_the_buffer(db):
    db.execute(CREATE)
    db.execute("INSERT INTO t SELECT generate_series(1, 60000)")
    assert (buffered_rows(db), read_with_pyiceberg(db, "t").num_rows) == (0, 60000)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE t SET id = id + 10 WHERE id > 0 RETURNING id",
        "UPDATE t SET id = id + 10",
        "DELETE FROM t WHERE id = 2",
        "MERGE INTO t USING (VALUES (1), (9)) s (k) ON id = k WHEN MATCHED THEN DELETE",
        "INSERT INTO t SELECT id + 10, v FROM t",
        "SELECT id FROM t FOR UPDATE",
        "TRUNCATE t",
        "ALTER TABLE t ADD w int DEFAULT 7",
        "ALTER TABLE t DROP v, ALTER id TYPE bigint",
        "ALTER TABLE t ALTER id TYPE bigint",
        "ALTER TABLE t ALTER v SET NOT NULL",
        "ALTER TABLE t RENAME v TO w",
    ],
)
def test_changes_reach_buffered_rows(buffered, change):
    for ending in ("ROLLBACK", "COMMIT"):
        for statement in (
            "BEGIN",
            "INSERT INTO t VALUES (4)",
            change,
            "TABLE t",
            ending,
            "TABLE t",
        ):
            buffered.same_outcome(statement)
    buffered.lake.execute("SELECT lake_iceberg.flush('t')")
    buffered.same_as_heap("TABLE t")
    assert_readers_agree(buffered.lake, "t", spark=False)


def test_ways_out_of_the_buffer(cluster, buffered):
    db = buffered.lake
    assert cluster.pg_dump(db, "--table=iceberg.t").count("longlong" * 1000) > 0
    db.execute("VACUUM FULL")
    buffered.same_as_heap("INSERT INTO t VALUES (5); TABLE t")
    db.execute("ALTER TABLE t RESET (flush_interval)")
    assert (buffered_rows(db), read_with_pyiceberg(db, "t").num_rows) == (0, 5)
    db.execute("ALTER TABLE t SET (flush_interval = '5 minutes')")
    db.execute("INSERT INTO t VALUES (6)")
    db.execute("DROP TABLE t")
    assert db.execute("SELECT count(*) FROM pglake.buffers").fetchone() == (0,)


def test_a_value_that_iceberg_cannot_hold_never_reaches_the_buffer(db):
    db.execute("CREATE TABLE t (t time) USING iceberg WITH (flush_interval = '1h')")
    with pytest.raises(psycopg.errors.DatetimeFieldOverflow):
        db.execute("INSERT INTO t VALUES ('24:00')")


def test_an_old_snapshot_sees_each_row_once_across_a_flush(db, connect):
    db.execute(CREATE)
    db.execute("INSERT INTO t VALUES (1)")
    old = connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.execute("INSERT INTO t VALUES (2)")
    db.execute("SELECT lake_iceberg.flush('t')")
    assert old.execute("SELECT id FROM t").fetchall() == [(1,)]
    assert old.execute("DELETE FROM t WHERE id = 2").rowcount == 0
    assert old.execute("DELETE FROM t WHERE id = 1").rowcount == 1
    old.execute("COMMIT")
    assert db.execute("SELECT id FROM t").fetchall() == [(2,)]


def test_a_rollback_puts_rows_back_in_the_buffer(db, connect):
    db.execute(CREATE)
    db.execute("INSERT INTO t VALUES (1)")
    db.execute("BEGIN; SAVEPOINT s; SELECT lake_iceberg.flush('t')")
    connect().execute("INSERT INTO t VALUES (2)")
    for step in ("ROLLBACK TO s", "COMMIT"):
        assert db.execute("SELECT id FROM t ORDER BY id").fetchall() == [(1,), (2,)]
        db.execute(step)


def test_writers_and_flushes_at_random(db, connect):
    db.execute(f"{CREATE}; CREATE TABLE h (LIKE t)")
    difference = "(TABLE t EXCEPT ALL TABLE h) UNION ALL (TABLE h EXCEPT ALL TABLE t)"

    def work(seed):
        connection, chance = connect(), random.Random(seed)
        for _ in range(60):
            key = chance.randrange(20)
            change = chance.choice(
                [f"INSERT INTO {{}} VALUES ({key}, 'new')"] * 6
                + [f"UPDATE {{}} SET v = v || '!' WHERE id = {key}"]
                + [f"DELETE FROM {{}} WHERE id = {key}"]
            )
            connection.execute(f"WITH twin AS ({change.format('t')}) {change.format('h')}")
            if chance.random() < 0.1:
                connection.execute("SELECT lake_iceberg.flush('t')")
            assert connection.execute(difference).fetchall() == []

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


def test_buffered_rows_survive_a_crash():
    with running_cluster() as cluster:
        cluster.execute(CREATE)
        cluster.execute("INSERT INTO t VALUES (1)")
        cluster.restart("immediate")
        with cluster.connect() as db:
            assert db.execute("SELECT lake_iceberg.flush('t')").fetchone() == (1,)
            assert read_with_pyiceberg(db, "t").num_rows == 1


@pytest.mark.parametrize(
    ("change", "expected"),
    [("INSERT INTO t VALUES (4)", [1, 2, 4]), ("DELETE FROM t WHERE id = 1", [2])],
)
def test_snapshots_with_as_many_running_transactions_are_told_apart(db, connect, change, expected):
    db.execute(f"{CREATE}; CREATE TABLE h (n int)")
    db.execute("INSERT INTO t VALUES (1), (2)")
    oldest, writer, reader = connect(), connect(), connect()
    oldest.execute("BEGIN; INSERT INTO h VALUES (1)")
    writer.execute(f"BEGIN; INSERT INTO h VALUES (2); {change}")
    db.execute("INSERT INTO h VALUES (3)")
    reader.execute("BEGIN")
    assert sorted_column(reader, "SELECT id FROM t") == [1, 2]
    writer.execute("COMMIT")
    oldest.execute("SAVEPOINT s; INSERT INTO h VALUES (4)")
    assert sorted_column(reader, "SELECT id FROM t") == expected


@pytest.mark.parametrize("seed", range(2))
def test_an_open_reader_follows_interleaved_transactions(db, connect, seed):
    db.execute(f"{CREATE}; CREATE TABLE h (LIKE t)")
    chance, reader, writers = random.Random(seed), connect(), [connect() for _ in range(4)]
    for connection in (reader, *writers):
        connection.execute("BEGIN")
    for key in range(60):
        for writer in chance.sample(writers, 2):
            insert = f"INSERT INTO t VALUES ({key}); INSERT INTO h VALUES ({key})"
            writer.execute(chance.choice([insert, f"SAVEPOINT s; {insert}", "COMMIT AND CHAIN"]))
        assert sorted_column(reader, "TABLE t") == sorted_column(reader, "TABLE h")
