"""ALTER TABLE, time travel and table properties, for a table of another catalog."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import errors
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.table.refs import SnapshotRef, SnapshotRefType
from pyiceberg.transforms import IdentityTransform, VoidTransform
from support.peers.services import plain_service
from support.queries import column
from support.waiting import wait_until


@pytest.fixture
def double(db, minio):
    with plain_service(db, minio) as double:
        db.execute(
            """CREATE TYPE point3 AS (x int, y int);
               CREATE TABLE t (n int NOT NULL, a text, b text, p point3) USING iceberg
               WITH (catalog = 'far');
               INSERT INTO t VALUES (1, repeat('a', 20), 'b', (1, 2))"""
        )
        yield double


def theirs(double):
    return double.table("public", "t")


def their_rows(double):
    return theirs(double).scan().to_arrow().sort_by("n").to_pylist()


def change(double, **parts):
    """As another engine would."""
    key = ("public",), "t"
    double.tables[key] = double.tables[key].model_copy(update=parts)


def test_alter_table_reaches_the_catalog_with_the_commit(db, double):
    before = theirs(double).metadata
    db.execute("BEGIN; ALTER TABLE t DROP a; ROLLBACK; ALTER TABLE t ALTER b SET DEFAULT 'x'")
    with db.transaction():
        db.execute("ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a")
        with db.transaction(force_rollback=True):
            db.execute("ALTER TABLE t DROP c")
        db.execute("ALTER TABLE t ALTER n TYPE bigint")
        db.execute("ALTER TABLE t ALTER n DROP NOT NULL, ADD d date[]")
        db.execute("ALTER TYPE point3 ADD ATTRIBUTE z int, DROP ATTRIBUTE x")
        db.execute("ALTER TABLE t SET (partition_by = 'a', sort_by = 'n', max_snapshot_age = 9)")
        db.execute("INSERT INTO t VALUES (3e9, 'c', 'a', (3, 4), '{}')")
        assert column(db, "SELECT a FROM t ORDER BY n") == ["b", "a"]
        assert theirs(double).metadata == before
    assert their_rows(double) == [
        {"n": 1, "c": "a" * 20, "a": "b", "p": {"y": 2, "z": None}, "d": None},
        {"n": 3_000_000_000, "c": "c", "a": "a", "p": {"y": 3, "z": 4}, "d": []},
    ]
    table = theirs(double)
    assert (len(table.schemas()), table.spec().fields[0].source_id) == (2, 3)
    assert table.sort_order().fields[0].source_id == 1
    assert table.properties["history.expire.max-snapshot-age-ms"] == "9000"
    assert column(db, "SELECT lake.refresh_table('t')") == [False]

    db.execute("ALTER TABLE t DROP c, ADD c text")
    assert [row["c"] for row in their_rows(double)] == column(db, "SELECT c FROM t") == [None] * 2
    db.execute("ALTER TABLE t SET (read_only = true); ALTER TABLE t DROP d")
    db.execute("ALTER TABLE t RESET (read_only); ALTER TABLE t ADD d date[]")
    assert column(db, "SELECT d FROM t ORDER BY n") == [None, []]


def test_alter_table_meets_rivals_and_lost_answers(db, connect, double):
    db.execute("CREATE TABLE u () USING iceberg WITH (catalog = 'far', catalog_table_name = 't')")
    db.execute("BEGIN; ALTER TABLE t ADD ours int")
    connect().execute("ALTER TABLE u ADD rivals text")
    with pytest.raises(errors.SerializationFailure):
        db.execute("COMMIT")
    with pytest.raises(errors.DuplicateObject):
        db.execute("ALTER TABLE t RENAME a TO rivals")
    with pytest.raises(errors.FeatureNotSupported, match="PREPARE"):
        db.execute("BEGIN; ALTER TABLE t DROP a; PREPARE TRANSACTION 'p'")
    db.execute("ALTER TABLE u SET (partition_by = 'b')")
    with pytest.raises(errors.DependentObjectsStillExist):
        db.execute("ALTER TABLE t DROP b")

    def losing(exchange):
        if exchange.command == "POST":
            exchange.reply = lambda *_: exchange.hang_up()
        double.answer(exchange)

    double.server.answer = losing
    db.execute("ALTER TABLE t ADD ours int")
    assert list(their_rows(double)[0]) == ["n", "a", "b", "p", "rivals", "ours"]


def test_a_refresh_does_not_undo_a_change_that_it_meets(db, connect, double):
    db.execute("BEGIN; ALTER TABLE t RENAME a TO renamed")
    with ThreadPoolExecutor() as pool:
        refreshed = pool.submit(column, connect(), "SELECT lake.refresh_table('t')")
        wait_until(lambda: column(db, "SELECT true FROM pg_locks WHERE NOT granted"))
        db.execute("COMMIT")
    assert refreshed.result() == [False]
    assert column(db, "SELECT count(renamed) FROM t") == [1]


def test_earlier_snapshots_can_be_queried(db, double):
    db.execute("UPDATE t SET n = 2")
    db.execute("ALTER TABLE t ADD later int")
    ids = column(db, "SELECT snapshot_id FROM lake_iceberg.snapshots('t') ORDER BY sequence_number")
    assert ids == [each.snapshot_id for each in theirs(double).snapshots()]
    tagged = SnapshotRef(snapshot_id=ids[0], snapshot_ref_type=SnapshotRefType.TAG)
    change(double, refs=theirs(double).refs() | {"first": tagged})
    assert column(db, "SELECT name FROM lake_iceberg.tags('t')") == ["first"]
    for point, n in [(ids[0], 1), (ids[1], 2), ("'first'::text", 1), ("now()", 2)]:
        query = f"SELECT n, later FROM lake_iceberg.at(NULL::t, {point})"
        assert db.execute(query).fetchall() == [(n, None)]
    role = f"traveller_{db.info.dbname}"
    db.execute(f"CREATE ROLE {role}; GRANT SELECT (n) ON t TO {role}; SET ROLE {role}")
    with pytest.raises(errors.InsufficientPrivilege):
        db.execute("SELECT * FROM lake_iceberg.data_file_stats('t')")
    db.execute(f"RESET ROLE; GRANT SELECT ON t TO {role}; SET ROLE {role}")
    assert column(db, "SELECT count(*) FROM lake_iceberg.files('t')") == [1]
    assert column(db, f"SELECT n FROM lake_iceberg.at(NULL::t, {ids[0]})") == [1]
    db.execute("RESET ROLE")


def test_writes_follow_the_tables_properties_and_void_partitions(db, double):
    void = PartitionField(2, 1000, VoidTransform(), "was_a")
    spec = PartitionSpec(void, PartitionField(3, 1001, IdentityTransform(), "b"), spec_id=1)
    properties = {
        "write.data.path": f"{double.warehouse}/rows/",
        "write.metadata.path": f"{double.warehouse}/lists",
        "write.delete.mode": "copy-on-write",
        "write.metadata.metrics.default": "Counts",
        "write.metadata.metrics.column.a": "full",
        "write.metadata.metrics.column.p.x": "none",
    }
    specs = [*theirs(double).metadata.partition_specs, spec]
    change(double, properties=properties, partition_specs=specs, default_spec_id=1)
    db.execute("INSERT INTO t SELECT n + i, a, b, p FROM t, generate_series(1, 99) i")
    db.execute("DELETE FROM t WHERE n IN (1, 2)")
    (file,) = (task.file for task in theirs(double).scan("b = 'b'").plan_files())
    assert file.file_path.rpartition("/")[0] == f"{double.warehouse}/rows"
    assert theirs(double).current_snapshot().manifest_list.startswith(f"{double.warehouse}/lists/")
    assert (file.record_count, dict(file.upper_bounds)) == (98, {2: b"a" * 20})
    assert sorted(file.null_value_counts) == [1, 2, 3, 6]
    db.execute("ALTER TABLE t RENAME a TO c")
    assert theirs(double).properties["write.metadata.metrics.column.c"] == "full"
    assert column(db, "SELECT count(*) FROM t WHERE b = 'b' AND n > 2") == [98]
