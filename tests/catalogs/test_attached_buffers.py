"""Buffered tables of another catalog: each row is seen once, and reaches the catalog once."""

import random

import pytest
from psycopg import errors
from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField, StringType
from support.peers.services import plain_service
from support.queries import column
from support.waiting import wait_until

FLUSH = "SELECT lake_iceberg.flush('t')"


@pytest.fixture
def double(db, minio):
    with plain_service(db, minio) as double:
        db.execute(
            """CREATE TABLE t (n int, a text) USING iceberg
               WITH (catalog = 'far', flush_interval = '1h')"""
        )
        yield double


def add(db, *numbers):
    for n in numbers:
        db.execute("INSERT INTO t VALUES (%s, 'a')", [n])


def ours(db):
    return column(db, "SELECT n FROM t ORDER BY n")


def theirs(double, name="n"):
    return double.table("public", "t").scan().to_arrow().sort_by("n")[name].to_pylist()


def flush_and_fail(db):
    """The catalog takes the flush, and Postgres then rolls back."""
    db.execute("BEGIN; DROP TABLE t; ROLLBACK")


def test_rows_wait_in_postgres_until_they_are_flushed(db, double):
    double.server.requests.clear()
    add(db, 1, 2, 3)
    assert double.server.requests == []
    assert (ours(db), theirs(double)) == ([1, 2, 3], [])
    db.execute("SET pglake.branch = 'of_other_tables'")
    assert ours(db) == [1, 2, 3]
    db.execute("RESET pglake.branch; UPDATE t SET n = 4 WHERE n = 3")
    assert ours(db) == theirs(double) == [1, 2, 4]
    add(db, 5)
    db.execute("DELETE FROM t WHERE n = 5")
    add(db, 6)
    db.execute("ALTER TABLE t ADD b int")
    assert ours(db) == theirs(double) == [1, 2, 4, 6]
    add(db, 7)
    db.execute("TRUNCATE t")
    db.execute("ALTER TABLE t SET (flush_interval = '1s')")
    add(db, 8)
    wait_until(lambda: theirs(double) == [8])
    db.execute("ALTER TABLE t SET (flush_interval = '1h')")
    add(db, 9)
    db.execute("ALTER TABLE t RESET (flush_interval)")
    assert ours(db) == theirs(double) == [8, 9]
    with pytest.raises(errors.InvalidParameterValue, match="read-only"):
        db.execute("ALTER TABLE t SET (flush_interval = '1h', read_only = true)")


def test_a_flush_that_postgres_has_not_committed_counts_once(db, double):
    add(db, 1, 2)
    flush_and_fail(db)
    add(db, 3)
    assert column(db, "SELECT row_count FROM lake_table.buffers") == [3]
    assert (ours(db), theirs(double)) == ([1, 2, 3], [1, 2])
    db.execute("UPDATE t SET n = -n WHERE n = 1")
    add(db, 4)
    flush_and_fail(db)
    db.execute("ALTER TABLE t ADD b int")
    assert ours(db) == theirs(double) == [-1, 2, 3, 4]

    db.execute("SET pglake.commit_id = 'once'; DELETE FROM t WHERE n = 2")
    add(db, 6)
    db.execute("BEGIN; SET LOCAL pglake.commit_id = ''; INSERT INTO t VALUES (5); END")
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="not the buffered rows"):
        db.execute("DELETE FROM t WHERE n = 3")
    db.execute("RESET pglake.commit_id; DROP TABLE t")
    assert theirs(double) == [-1, 3, 4, 5]


def test_a_copy_of_the_database_shares_only_the_rows_that_it_began_with(db, cluster, double):
    add(db, 1)
    name = db.info.dbname
    db.execute(f"CREATE DATABASE {name}_copy TEMPLATE {name} STRATEGY file_copy")
    try:
        with cluster.connect(f"{name}_copy") as copy:
            add(db, 2)
            add(copy, 3)
            copy.execute(FLUSH)
            assert ours(db) == [1, 2, 3]
            add(copy, 4)
            db.execute(FLUSH)
            assert ours(copy) == [1, 2, 3, 4]
            copy.execute(FLUSH)
            assert ours(db) == theirs(double) == [1, 2, 3, 4]
    finally:
        db.execute(f"DROP DATABASE {name}_copy WITH (FORCE)")


def test_random_changes_between_failed_flushes_match_heap(db, double):
    db.execute("CREATE TABLE h (n int, a text) USING heap")
    rng = random.Random(1)
    changes = [
        *["INSERT INTO {t} VALUES ({n}), ({n})"] * 3,
        "INSERT INTO {t} VALUES ({n}); UPDATE {t} SET n = n + 1 WHERE n % 3 = {n} % 3",
        "DELETE FROM {t} WHERE n % 4 = {n} % 4; INSERT INTO {t} VALUES ({n})",
        "BEGIN; INSERT INTO {t} VALUES ({n}); SAVEPOINT s; DELETE FROM {t}; ROLLBACK TO s; END",
        "INSERT INTO {t} SELECT max(n) + 1 FROM {t} HAVING count(*) > 0",
    ]
    for n in range(20):
        change = rng.choice(changes)
        for table in "th":
            db.execute(change.format(t=table, n=n))
        if rng.random() < 0.3:
            flush_and_fail(db)
        assert ours(db) == column(db, "SELECT n FROM h ORDER BY n"), change
    db.execute(FLUSH)
    assert theirs(double) == column(db, "SELECT n FROM h ORDER BY n")


def test_transactions_that_span_flushes(db, connect, double):
    add(db, 1)
    committed, early, late, slow = (connect() for _ in range(4))
    committed.execute("BEGIN; TABLE t")
    early.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE t")
    late.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    slow.execute("BEGIN; INSERT INTO t VALUES (2)")
    for n in (3, 4):
        add(db, n)
        db.execute(FLUSH)
    slow.execute("COMMIT")
    assert (ours(committed), ours(early), ours(late)) == ([1, 2, 3, 4], [1], [1, 3, 4])
    with pytest.raises(errors.SerializationFailure):
        early.execute("DELETE FROM t WHERE n = 1; COMMIT")
    early.execute("ROLLBACK")
    late.execute("COMMIT")
    committed.execute("DELETE FROM t WHERE n IN (1, 2); COMMIT")
    assert ours(db) == theirs(double) == [3, 4]


def test_buffered_rows_outlast_another_engines_change_of_columns(db, double):
    def change(*fields):
        metadata = double.tables[key := (("public",), "t")]
        schema = Schema(*fields, schema_id=len(metadata.schemas))
        parts = {"schemas": [*metadata.schemas, schema], "current_schema_id": schema.schema_id}
        last = {"last_column_id": schema.highest_field_id}
        double.tables[key] = metadata.model_copy(update=parts | last)

    add(db, 1)
    fields = [NestedField(1, "n", LongType()), NestedField(2, "b", StringType())]
    fields.append(NestedField(3, "c", StringType()))
    change(*fields)
    db.execute(FLUSH)
    add(db, 2)
    db.execute("SELECT lake.refresh_table('t')")
    assert db.execute("TABLE t ORDER BY n").fetchall() == [(1, "a", None), (2, "a", None)]
    assert theirs(double, "b") == ["a", "a"]

    add(db, 3)
    change(*fields, NestedField(4, "d", StringType(), required=True))
    for statement in (FLUSH, "SELECT lake.refresh_table('t')", "DROP TABLE t"):
        with pytest.raises(errors.Error, match='"d"'):
            db.execute(statement)
    assert ours(db) == [1, 2, 3]
    db.execute("TRUNCATE t; DROP TABLE t")
    assert [len(each.snapshots) for each in double.tables.values()] == [2]
