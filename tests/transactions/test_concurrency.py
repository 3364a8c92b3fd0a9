"""Writers that meet: step by step on two connections, and at random against a heap twin."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psycopg.errors
import pytest
from support import waiting

LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]


@pytest.fixture
def pair(db, connect):
    db.execute("CREATE TABLE t USING iceberg AS SELECT generate_series(1, 100) AS id, 0 AS v")
    return connect(), connect()


@pytest.fixture
def blocked(db):
    return partial(waiting.blocked, db)


def totals(db):
    return db.execute("SELECT count(*), sum(v) FROM t").fetchone()


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("UPDATE t SET v = v + 1 WHERE id = 1", "UPDATE t SET v = v + 1 WHERE id = 1", (100, 2)),
        ("UPDATE t SET v = v + 1 WHERE id = 1", "UPDATE t SET v = v + 1", (100, 101)),
        ("UPDATE t SET v = v + 1", "DELETE FROM t WHERE id = 1", (99, 99)),
        ("DELETE FROM t WHERE id = 1", "UPDATE t SET v = 1", (99, 99)),
        ("DELETE FROM t WHERE id = 1", "WITH u AS (UPDATE t SET v = 1) SELECT", (99, 99)),
        ("SELECT FROM t WHERE id = 1 FOR UPDATE", "UPDATE t SET v = 1 WHERE id = 1", (100, 1)),
        (
            "UPDATE t SET v = v + 1 WHERE id = 1",
            "MERGE INTO t USING (SELECT 1 AS k) s ON id = k WHEN MATCHED THEN UPDATE SET v = v + 1",
            (100, 2),
        ),
    ],
)
def test_read_committed_waits_and_then_succeeds(db, pair, blocked, first, second, expected):
    a, b = pair
    a.execute(f"BEGIN; {first}")
    with blocked(b, second) as waiting:
        assert totals(db) == (100, 0)  # a reader does not wait
        a.execute("COMMIT")
        waiting.result()
    assert totals(db) == expected


def test_inserts_do_not_wait_for_an_update(db, pair):
    a, b = pair
    a.execute("BEGIN; UPDATE t SET v = 1")
    b.execute("INSERT INTO t VALUES (0, 5)")
    a.execute("COMMIT")
    assert totals(db) == (101, 105)


@pytest.mark.parametrize("level", LEVELS[1:])
@pytest.mark.parametrize("other", ["DELETE FROM t WHERE id = 1", "UPDATE t SET v = 9"])
@pytest.mark.parametrize("mine", ["UPDATE t SET v = v + 1 WHERE id = 1", "TABLE t FOR UPDATE"])
def test_a_real_conflict_is_a_serialization_failure(pair, level, other, mine):
    a, b = pair
    a.execute(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    b.execute(other)
    with pytest.raises(psycopg.errors.SerializationFailure):
        a.execute(mine)


def test_repeatable_read_changes_other_rows_freely(db, pair):
    a, b = pair
    a.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    b.execute("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (0, 0)")
    assert a.execute("UPDATE t SET v = 1 WHERE id <> 1").rowcount == 99
    assert totals(a) == (100, 99)
    a.execute("COMMIT")
    assert db.execute("SELECT min(id), count(*), sum(v) FROM t WHERE id <> 2").fetchone() == (
        0,
        99,
        98,
    )


def test_a_waiter_goes_on_when_the_other_rolls_back(db, pair, blocked):
    a, b = pair
    a.execute("BEGIN; SAVEPOINT s; DELETE FROM t")
    b.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    with blocked(b, "UPDATE t SET v = 1") as waiting:
        a.execute("ROLLBACK TO s")
        waiting.result()
    a.execute("COMMIT")
    b.execute("COMMIT")
    assert totals(db) == (100, 100)


@pytest.mark.parametrize("write", ["INSERT INTO {} VALUES (0, 1)", "UPDATE {} SET v = 1"])
@pytest.mark.parametrize("other", ["iceberg", "heap"])
def test_serializable_refuses_write_skew(db, pair, write, other):
    a, b = pair
    db.execute(f"CREATE TABLE u USING {other} AS TABLE t")
    with pytest.raises(psycopg.errors.SerializationFailure):
        a.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT sum(v) FROM t")
        b.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1")
        a.execute(write.format("u"))
        a.execute("COMMIT")
        assert b.execute("SELECT sum(v) FROM u").fetchone() == (0,)
        b.execute(write.format("t"))
        b.execute("COMMIT")


def test_nowait(pair):
    a, b = pair
    a.execute("BEGIN; UPDATE t SET v = 1 WHERE id = 1")
    with pytest.raises(psycopg.errors.LockNotAvailable):
        b.execute("SELECT FROM t WHERE id = 1 FOR UPDATE NOWAIT")
    a.execute("ROLLBACK")


def test_a_heap_update_that_is_rechecked_against_its_iceberg_row(db, pair, blocked):
    a, b = pair
    db.execute("CREATE TABLE h AS SELECT 7 AS id, 0 AS total")
    a.execute("BEGIN; UPDATE h SET total = 100")
    with blocked(b, "UPDATE h SET total = total + t.id FROM t WHERE t.id = h.id") as waiting:
        a.execute("COMMIT")
        waiting.result()
    assert db.execute("SELECT total FROM h").fetchone() == (107,)


@pytest.mark.parametrize("column", ["w int DEFAULT 5", "w serial"])
def test_an_old_snapshot_never_reads_a_rewritten_table_wrongly(pair, column):
    a, b = pair
    a.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    b.execute(f"ALTER TABLE t ADD {column}")
    with pytest.raises(psycopg.errors.SerializationFailure):
        a.execute("SELECT w FROM t")


def test_truncate_under_an_old_snapshot_removes_newer_rows_too(db, pair):
    a, b = pair
    a.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    b.execute("INSERT INTO t VALUES (0, 1)")
    a.execute("TRUNCATE t; INSERT INTO t VALUES (0, 2); COMMIT")
    assert totals(db) == (1, 2)


@pytest.mark.parametrize("level", LEVELS)
def test_random_writers_and_vacuum_keep_a_heap_twin_equal(db, connect, level):
    for table, method in (("t", "iceberg"), ("h", "heap")):
        db.execute(
            f"CREATE TABLE {table} USING {method} AS SELECT generate_series(1, 60) AS id, 0 AS v"
        )
    difference = "(TABLE t EXCEPT ALL TABLE h) UNION ALL (TABLE h EXCEPT ALL TABLE t)"

    def write(seed):
        connection, chance, committed = connect(), random.Random(seed), 0
        for _ in range(25):
            low = chance.randrange(60)
            where = f"id BETWEEN {low} AND {low + chance.choice([0, 2, 30])}"
            # One statement changes both twins, so both are changed under one snapshot.
            change = chance.choice(
                [
                    f"INSERT INTO {{}} VALUES ({low}, {seed})",
                    f"UPDATE {{}} SET v = v + 1 WHERE {where}",
                    f"DELETE FROM {{}} WHERE id = {low}",
                ]
            )
            try:
                connection.execute(f"BEGIN ISOLATION LEVEL {level}")
                connection.execute(f"WITH twin AS ({change.format('t')}) {change.format('h')}")
                assert connection.execute(difference).fetchall() == []
                connection.execute("COMMIT")
                committed += 1
            except psycopg.errors.SerializationFailure:
                assert level != "READ COMMITTED"
                connection.execute("ROLLBACK")
            if chance.random() < 0.15:
                connection.execute("VACUUM FULL t")
        return committed

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(write, range(3))) > 10
    assert db.execute(difference).fetchall() == []


def test_a_row_is_checked_again_with_the_columns_that_it_has_now(db, pair, blocked):
    first, second = pair
    db.execute("CREATE TABLE h AS SELECT 2 AS id, 0 AS v")
    first.execute("BEGIN; SELECT FROM t FOR UPDATE; ALTER TABLE t ALTER id TYPE bigint")
    second.execute("BEGIN; UPDATE h SET v = 1")
    with blocked(first, "UPDATE h SET v = t.id FROM t WHERE t.id = h.id RETURNING h.v") as update:
        second.execute("COMMIT")
    assert update.result().fetchall() == [(2,)]
    first.execute("COMMIT")


def test_vacuum_and_writers_of_other_rows_do_not_wait_for_a_writer(db, pair):
    writer, other = pair
    writer.execute("BEGIN; UPDATE t SET v = 1 WHERE id < 51")
    other.execute("DELETE FROM t WHERE id = 100")
    other.execute("VACUUM FULL t")
    writer.execute("COMMIT")
    assert totals(db) == (99, 50)


def test_a_query_that_waited_for_a_rewrite_reads_its_rows(db, pair, blocked):
    writer, reader = pair
    writer.execute("BEGIN; ALTER TABLE t ALTER id TYPE numeric(9, 1)")
    with blocked(reader, "SELECT count(*) FROM t") as query:
        writer.execute("COMMIT")
    assert query.result().fetchone() == (100,)
