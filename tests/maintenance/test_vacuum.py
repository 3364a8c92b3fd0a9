"""VACUUM: it changes no row, and deletes exactly the files that nothing can need."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from support.files import NO_RETENTION, location, referenced, row_counts, snapshot_ids, stored
from support.queries import column
from support.readers import assert_readers_agree, metadata_location, open_with_pyiceberg


def fill(db, commits=6, options=""):
    db.execute(f"CREATE TABLE t (a int, b text) USING iceberg {options}")
    for start in range(0, 100 * commits, 100):
        db.execute(f"INSERT INTO t SELECT g, g % 3 FROM generate_series({start}, {start + 99}) g")


def fail_after_writing(db, statements):
    """A commit that has written its files, and then waits in vain for another table's pointer."""
    db.execute("CREATE TABLE IF NOT EXISTS zz (a int) USING iceberg")
    with psycopg.connect(db.info.dsn, password=db.info.password) as rival:
        rival.execute("SELECT pglake.lock_pointer('zz'::regclass)")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            db.execute(f"SET LOCAL lock_timeout = 50; {statements}; INSERT INTO zz VALUES (1)")


def test_vacuum_compacts_expires_and_deletes(db):
    fill(db)
    db.execute("DELETE FROM t WHERE a % 50 = 0")
    before, messages = stored(location(db, "t")), []
    db.add_notice_handler(lambda notice: messages.append(notice.message_primary))
    db.execute("VACUUM VERBOSE t")
    assert "compacted 12 files into 1" in messages[-1]
    assert (row_counts(db, "t"), row_counts(db, "t", "POSITION_DELETES")) == ([588], [])
    assert open_with_pyiceberg(db, "t").current_snapshot().summary.operation.value == "replace"
    assert before < stored(location(db, "t"))

    db.execute("SET pg_lake_iceberg.max_snapshot_age = 0")
    db.execute("VACUUM ANALYZE t")
    assert len(snapshot_ids(db, "t")) == 1
    queued = set(column(db, "SELECT path FROM lake_engine.deletion_queue"))
    assert queued == stored(location(db, "t")) - referenced(db, "t") != set()
    assert column(db, "SELECT lake_engine.flush_deletion_queue('t')") == []

    db.execute(NO_RETENTION)
    assert set(column(db, "SELECT lake_engine.flush_deletion_queue('t')")) == queued
    assert stored(location(db, "t")) == referenced(db, "t")
    assert_readers_agree(db, "t")


def test_full_follows_the_present_partitioning_and_order(db, connect):
    fill(db, 2)
    db.execute("DELETE FROM t WHERE a = 1")
    db.execute("VACUUM t")
    assert row_counts(db, "t") == [100, 100]
    db.execute("ALTER TABLE t SET (partition_by = 'b', sort_by = 'a DESC')")
    reader = connect(autocommit=False)
    reader.execute("SELECT count(*) FROM t")
    db.execute("VACUUM FULL t")
    reader.rollback()
    assert row_counts(db, "t") == [66, 66, 67]
    rows = open_with_pyiceberg(db, "t").scan("b = '1'").to_arrow()["a"].to_pylist()
    assert rows == list(range(199, 1, -3))


def test_an_open_snapshot_keeps_its_files(db, connect):
    fill(db)
    reader = connect()
    reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.execute(NO_RETENTION)
    db.execute("DELETE FROM t WHERE a >= 100")
    db.execute("VACUUM t")
    assert column(reader, "SELECT count(DISTINCT a) FROM t") == [600]
    reader.execute("COMMIT")
    db.execute("VACUUM t")
    assert stored(location(db, "t")) == referenced(db, "t")


def test_files_of_failed_transactions_go_and_strangers_stay(db, cluster):
    fill(db, 1)
    folder = location(db, "t")
    db.execute(f"CREATE TABLE nested (a int) USING iceberg WITH (location = '{folder}/data/n')")
    strangers = stored(f"{folder}/data/n") | {f"{folder}/data/mine.parquet"}
    Path(folder.removeprefix("file://"), "data/mine.parquet").touch()
    unborn = f"file://{cluster.scratch_folder()}"
    # More than a few rows, so that its file is written before any pointer is locked.
    rows = "SELECT generate_series(1, 100) a"
    create = f"CREATE TABLE u USING iceberg WITH (location = '{unborn}') AS {rows}"
    fail_after_writing(db, f"INSERT INTO t VALUES (-1); {create}")
    # The sidecar deletes the failed commit's metadata file by itself, just after the abort.
    left = stored(folder) - referenced(db, "t") - strangers
    orphans = {url for url in left if not url.endswith(".metadata.json")}
    db.execute("VACUUM (ICEBERG)")
    assert orphans and orphans < stored(folder) and stored(unborn)
    db.execute(NO_RETENTION)
    db.execute("VACUUM (ICEBERG)")
    assert stored(folder) == referenced(db, "t") | strangers
    assert not stored(unborn)


def test_dropped_tables_go_after_retention(db, minio):
    folder = minio.location()
    db.execute("CREATE SCHEMA s; SET search_path = s")
    fill(db, 2, f"WITH (location = '{folder}')")
    db.execute(NO_RETENTION)
    with db.transaction(force_rollback=True):
        db.execute("DROP TABLE t")
        assert column(db, "SELECT lake_engine.flush_deletion_queue(0)") == []
    files = set(minio.urls(folder))
    db.execute("DROP SCHEMA s CASCADE; RESET pg_lake_engine.orphaned_file_retention_period")
    db.execute("VACUUM (ICEBERG)")
    assert {url.removesuffix(".dropped") for url in minio.urls(folder)} == files
    db.execute(NO_RETENTION)
    db.execute("VACUUM")
    assert not minio.urls(folder)
    assert column(db, "SELECT path FROM lake_engine.deletion_queue") == []


def test_vacuum_follows_postgress_rules(db, connect):
    fill(db)
    db.execute("CREATE ROLE vacuum_stranger")
    db.execute("CREATE TABLE parent (a int, b text) PARTITION BY RANGE (a)")
    db.execute("ALTER TABLE parent ATTACH PARTITION t DEFAULT")
    with pytest.raises(psycopg.errors.ActiveSqlTransaction), db.transaction():
        db.execute("VACUUM (ICEBERG)")
    stranger = connect("vacuum_stranger")
    for statement in ("VACUUM t", "VACUUM (ICEBERG)", "VACUUM parent"):
        stranger.execute(statement)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        stranger.execute("SELECT lake_engine.flush_deletion_queue('t')")
    with db.transaction(force_rollback=True):
        db.execute("LOCK t IN SHARE UPDATE EXCLUSIVE MODE")
        connect().execute("VACUUM (SKIP_LOCKED) t")
    assert len(row_counts(db, "t")) == 6
    with db.transaction(force_rollback=True):
        db.execute("DELETE FROM t WHERE a = 1")
        connect().execute("VACUUM (SKIP_LOCKED) parent")
    assert row_counts(db, "t") == [600]


@pytest.mark.parametrize("options", ["max_snapshot_age = 0", "partition_by = 'bucket(3, a)'"])
def test_random_histories_match_heap(twins, options):
    chance = random.Random(options)
    twins.same_as_heap("CREATE TABLE t (a int, b int)")
    twins.lake.execute(f"ALTER TABLE t SET ({options}); {NO_RETENTION}")
    twins.lake.execute("SET pg_lake_iceberg.manifest_min_count_to_merge = 3")
    for step in range(40):
        some = f"a % {chance.choice([2, 11, 37])} = {chance.randrange(2)}"
        insert = f"INSERT INTO t SELECT g, {step} FROM generate_series(1, 80) g"
        statements = [insert, f"DELETE FROM t WHERE {some}", f"UPDATE t SET a = a + 1 WHERE {some}"]
        if chance.random() < 0.2:
            twins.same_as_heap(chance.choice(["VACUUM t", "VACUUM FULL t"]))
        twins.same_as_heap("; ".join(chance.choices(statements, [3, 2, 2], k=2)))
        twins.same_as_heap("SELECT * FROM t")
    twins.lake.execute("VACUUM t")
    assert stored(location(twins.lake, "t")) == referenced(twins.lake, "t")
    assert_readers_agree(twins.lake, "t")


def test_vacuum_races_writers_and_readers(db, connect):
    """Each transaction keeps the sum at 0, and no row may be lost or come back."""
    db.execute("CREATE TABLE t USING iceberg AS SELECT generate_series(1, 50) id, 0 n")
    users = [connect() for _ in range(4)]

    def repeat(user, statement):
        user.execute(NO_RETENTION)
        for turn in range(1, 26):
            user.execute(statement.format(turn))
            assert column(user, "SELECT sum(n) FROM t") == [0]

    statements = [
        "INSERT INTO t VALUES (100 + {0}, 1), (100 + {0}, -1)",
        "UPDATE t SET n = n + sign(id - 25.5) WHERE id IN (1, 26)",
        "DELETE FROM t WHERE id = 25 + {0} AND id > 26",
        "VACUUM FULL t",
    ]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(repeat, users, statements))
    assert db.execute("SELECT count(*), max(n) FROM t").fetchone() == (50 + 50 - 24, 25)
    users[0].execute("VACUUM t")
    assert stored(location(db, "t")) == referenced(db, "t")


def test_queued_files_that_the_table_needs_again_are_kept(db):
    fill(db, commits=2)
    earlier = metadata_location(db, "t")
    db.execute("SET pg_lake_iceberg.max_snapshot_age = 0; DELETE FROM t")
    db.execute("DROP TABLE t")
    db.execute("SELECT lake_iceberg.register_table('public', 't', %s)", [earlier])
    needed = referenced(db, "t")
    db.execute("SET pg_lake_engine.orphaned_file_retention_period = 0")
    db.execute("SELECT lake_engine.flush_deletion_queue('t')")
    assert needed <= stored(location(db, "t"))


def test_a_data_file_that_was_named_as_statistics_is_kept(db):
    fill(db, commits=1)
    (path,), (snapshot,) = column(db, "SELECT path FROM lake_table.files"), snapshot_ids(db, "t")
    statistics = {"snapshot-id": snapshot, "statistics-path": path, "blob-metadata": []}
    statistics |= {"file-size-in-bytes": 1, "file-footer-size-in-bytes": 1}
    for update in 2 * [
        {"action": "set-statistics", "statistics": statistics},
        {"action": "remove-statistics", "snapshot-id": snapshot},
    ]:
        db.execute(
            "SELECT lake_iceberg.commit_table('public', 't', '[]', %s)", [json.dumps([update])]
        )
    db.execute(NO_RETENTION)
    db.execute("VACUUM t")
    assert path in stored(location(db, "t"))
    assert not column(db, "SELECT path FROM lake_engine.deletion_queue")


def register_edited(db, edit):
    """Drops t, and registers it again with changed metadata."""
    path = Path(metadata_location(db, "t").removeprefix("file://"))
    edit(metadata := json.loads(path.read_text()))
    (edited := path.with_name("00099-edited.metadata.json")).write_text(json.dumps(metadata))
    db.execute("DROP TABLE t")
    db.execute("SELECT lake_iceberg.register_table('public', 't', %s)", [str(edited)])


def test_snapshots_without_what_writers_may_leave_out(db):
    def leave_out(metadata):
        del metadata["snapshots"][0]["sequence-number"]
        for snapshot in metadata["snapshots"]:
            del snapshot["schema-id"]
            snapshot["summary"] = {"operation": "append"}

    fill(db, commits=2)
    register_edited(db, leave_out)
    db.execute("SELECT lake_iceberg.rollback_to_snapshot('t', %s)", snapshot_ids(db, "t")[1:])
    db.execute("INSERT INTO t VALUES (1)")
    assert open_with_pyiceberg(db, "t").current_snapshot().summary["total-records"] == "201"
    db.execute(NO_RETENTION)
    db.execute("VACUUM t")
    assert len(snapshot_ids(db, "t")) == 1


@pytest.mark.parametrize("age_ms", [86_400_001, 2**63 - 1])
def test_any_snapshot_age_of_another_engine_is_honoured(db, age_ms):
    fill(db, commits=2)
    age = {"history.expire.max-snapshot-age-ms": str(age_ms)}
    register_edited(db, lambda metadata: metadata["properties"].update(age))
    db.execute(NO_RETENTION)
    db.execute("VACUUM t")
    assert len(snapshot_ids(db, "t")) == 2


def set_property(db, table, name, value):
    update = json.dumps([{"action": "set-properties", "updates": {name: value}}])
    db.execute("SELECT lake_iceberg.commit_table('public', %s, '[]', %s)", [table, update])


def test_nothing_is_deleted_while_gc_is_disabled(db):
    fill(db)
    db.execute(f"{NO_RETENTION}; DELETE FROM t WHERE a >= 100")
    set_property(db, "t", "gc.enabled", "FALSE")
    before = stored(location(db, "t"))
    db.execute("VACUUM t")
    assert not column(db, "SELECT lake_engine.flush_deletion_queue('t')")
    assert before <= stored(location(db, "t"))
    assert column(db, "SELECT held_files FROM lake_table.health") == [0]
    set_property(db, "t", "gc.enabled", "true")
    db.execute("VACUUM t")
    assert stored(location(db, "t")) == referenced(db, "t")


@pytest.mark.parametrize("dropped", ["TABLE t", "EXTENSION pglake CASCADE"])
def test_a_table_with_gc_disabled_leaves_its_files_when_dropped(db, dropped):
    fill(db, 1)
    set_property(db, "t", "gc.enabled", "false")
    before = stored(folder := location(db, "t"))
    db.execute(f"DROP {dropped}")
    db.execute(f"CREATE EXTENSION IF NOT EXISTS pglake CASCADE; {NO_RETENTION}")
    for _ in range(2):
        db.execute("VACUUM (ICEBERG)")
    assert before <= stored(folder)
