"""After a purge no byte of a deleted row is left, or the purge says who still has one."""

import gzip
import re
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from threading import Event

import fastavro
import pyarrow.parquet as pq
import pytest
from psycopg import errors
from support.files import NO_RETENTION
from support.queries import column, messages, rows
from support.readers import assert_readers_agree

#: Short enough for a column bound, and the greatest value of its column.
VICTIM = "zz-erased-{}"
FILL = """INSERT INTO {} SELECT n, CASE n WHEN {} THEN 'zz-' || 'erased-{}' ELSE 'kept' END
          FROM generate_series({}, {}) n"""


def fill(db, table, tag, first=1, last=20):
    """The first row is the one to erase. No statement has its text, since the log may."""
    db.execute(FILL.format(table, first, tag, first, last))


def decoded(data):
    if data.startswith(b"PAR1"):
        return data + repr(pq.read_table(BytesIO(data)).to_pylist()).encode()
    if data.startswith(b"Obj\x01"):
        return repr(list(fastavro.reader(BytesIO(data)))).encode()
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


def local_files(folder):
    for path in Path(folder).rglob("*"):
        try:
            yield str(path), path.read_bytes()
        except OSError:
            continue


def objects(minio, place):
    for url in minio.urls(place):
        stored = minio.client.get_object(Bucket=minio.bucket, Key=url.split("/", 3)[3])
        yield url, stored["Body"].read()


def traces(db, tag, bucket=()):
    """The files that have the row: the database's, its tables', the caches and a bucket's."""
    db.execute("CHECKPOINT")
    ((data, name, oid),) = rows(
        db,
        """SELECT current_setting('data_directory'), datname, oid
           FROM pg_database WHERE datname = current_database()""",
    )
    folders = [f"{data}/base/{oid}", f"{data}/../warehouse/{name}", f"{data}/pgsql_tmp_pglake"]
    files = [*bucket, *(file for folder in folders for file in local_files(folder))]
    victim = VICTIM.format(tag).encode()
    return sorted(name for name, data in files if victim in decoded(data))


def refusal(db, table="t"):
    with pytest.raises(errors.DependentObjectsStillExist) as raised:
        db.execute(f"CALL lake_iceberg.purge('{table}')")
    return re.findall(r'^(\w+) "([^"]+)"', raised.value.diag.message_detail, re.MULTILINE)


def test_nothing_is_left_on_disk_or_in_the_bucket(db, minio):
    place = minio.location()
    db.execute(
        f"""CREATE TABLE t (n int, email text) PARTITION BY RANGE (n);
            CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (100) USING iceberg
            WITH (location = '{place}', format_version = 3);
            CREATE TABLE b PARTITION OF t FOR VALUES FROM (100) TO (200) USING iceberg
            WITH (flush_interval = '1h');
            CREATE TABLE c PARTITION OF t FOR VALUES FROM (200) TO (300) USING iceberg;
            CREATE TABLE d PARTITION OF t FOR VALUES FROM (300) TO (400) USING iceberg;
            CREATE TABLE heap PARTITION OF t DEFAULT"""
    )
    for first in range(0, 500, 100):
        fill(db, "t", "all", first, first + 19)
    db.execute("INSERT INTO a SELECT 50, email FROM a WHERE n = 0")
    db.execute("ANALYZE t, pglake.row_changes; SELECT lake_iceberg.clone_table('a', 'x')")
    db.execute("DROP TABLE c, x; ALTER TABLE t DETACH PARTITION d; DROP TABLE d")
    db.execute("CREATE INDEX ON t (email); CREATE INDEX ON t (n); SET enable_seqscan = off")
    for _ in range(4):
        db.execute("SELECT email FROM a WHERE n = 0")
        db.execute("SET LOCAL pglake.small_table_rows = 0; SELECT sum(length(email)) FROM a")
    db.execute("SELECT lake_engine.cache_status(true)")
    db.execute("DELETE FROM t WHERE email <> 'kept'")
    before = " ".join(traces(db, "all", objects(minio, place)))
    for kind in (
        ".parquet",
        ".avro",
        "s3://",
        "/warehouse/",
        "/base/",
        "/files/",
        "/native/",
        "/blocks/",
    ):
        assert kind in before
    ((rewritten, expired, deleted, dropped),) = rows(db, "CALL lake_iceberg.purge('t')")
    assert (rewritten >= 1, expired >= 3, deleted > 20, dropped) == (True, True, True, 3)
    assert traces(db, "all", objects(minio, place)) == []
    assert column(db, "SELECT count(*) FROM t WHERE email = 'kept'") == [57]
    assert_readers_agree(db, "a", spark=False)


def test_it_names_whatever_still_has_the_rows(db, cluster):
    name = db.info.dbname
    db.execute("CREATE TABLE t (n int, email text) USING iceberg")
    fill(db, "t", "held")
    db.execute("INSERT INTO t SELECT 99, email FROM t WHERE n = 1")
    db.execute(
        """SELECT lake_iceberg.create_tag('t', 'early'), lake_iceberg.create_branch('t', 'work'),
                  lake_iceberg.clone_table('t', 'c'),
                  lake.create_pipeline('p', 't', every => '1 year')"""
    )
    db.execute("INSERT INTO c VALUES (100, 'its own'); SELECT lake.run_pipeline('p')")
    db.execute("SELECT lake.pause_pipeline('p'); DELETE FROM t WHERE email <> 'kept'")
    assert sorted(refusal(db)) == [
        ("Branch", "work"),
        ("Clone", "c"),
        ("Pipeline", "p"),
        ("Tag", "early"),
    ]
    assert column(db, "SELECT count(*) FROM lake_iceberg.at(NULL::t, 'early')") == [21]
    db.execute("SELECT lake_iceberg.drop_tag('t', 'early'), lake_iceberg.drop_branch('t', 'work')")
    db.execute("SELECT lake.run_pipeline('p'); DELETE FROM c WHERE n IN (1, 99)")
    said = messages(db)
    db.execute("CALL lake_iceberg.purge('c')")
    assert said == ['"c" is a clone of public.t, which keeps its own rows']
    # This tag has no deleted row, but its manifests have the bounds of one.
    db.execute("INSERT INTO t VALUES (98, 'zz-' || 'erased-held')")
    db.execute("DELETE FROM t WHERE n = 98")
    db.execute("SELECT lake_iceberg.create_tag('t', 'late'), lake.run_pipeline('p')")
    db.execute(f"CREATE DATABASE {name}_copy TEMPLATE {name} STRATEGY file_copy")
    try:
        assert refusal(db) == [("Database", f"{name}_copy")]
        with cluster.connect(f"{name}_copy") as copy:
            assert column(copy, "SELECT count(*) FROM t") == [19]
    finally:
        db.execute(f"DROP DATABASE {name}_copy WITH (FORCE)")
    db.execute("CALL lake_iceberg.purge('t')")
    assert traces(db, "held") == []
    assert column(db, "SELECT count(*) FROM lake_iceberg.at(NULL::t, 'late')") == [19]
    assert len(rows(db, "TABLE c")) == 20


def test_it_covers_the_tables_that_inherit(db):
    db.execute("CREATE TABLE t (n int, email text) USING iceberg")
    for child in ("live", "dropped"):
        db.execute(f"CREATE TABLE {child} () INHERITS (t) USING iceberg")
        fill(db, child, "child")
    db.execute("ANALYZE t, live; DROP TABLE dropped; DELETE FROM t WHERE n = 1")
    db.execute("CALL lake_iceberg.purge('t')")
    assert (traces(db, "child"), column(db, "SELECT count(*) FROM t")) == ([], [19])


@pytest.mark.parametrize(
    "change", ["SELECT lake_engine.fork_files('c')", "ALTER TABLE c ALTER n TYPE int USING n"]
)
def test_a_clone_with_files_of_its_own_is_still_found(db, change):
    db.execute("CREATE TABLE t (n int, email text) USING iceberg")
    fill(db, "t", "own")
    db.execute("SELECT lake_iceberg.clone_table('t', 'c')")
    db.execute(change)
    db.execute("CALL lake_iceberg.purge('c')")
    db.execute("DELETE FROM t WHERE n = 1")
    assert refusal(db) == [("Clone", "c")]
    db.execute("DROP TABLE c")
    db.execute("CALL lake_iceberg.purge('t')")
    assert traces(db, "own") == []


def test_a_clone_that_has_lost_the_rows_keeps_no_trace(db):
    db.execute("CREATE TABLE t (n int, email text UNIQUE) USING iceberg")
    fill(db, "t", "clone", last=2)
    db.execute("SELECT lake_iceberg.clone_table('t', 'c')")
    db.execute(f"ANALYZE c; DELETE FROM t WHERE n = 1; DELETE FROM c WHERE n = 1; {NO_RETENTION}")
    db.execute("VACUUM FULL c")
    assert refusal(db) == [("Clone", "c")]
    db.execute("CALL lake_iceberg.purge('c')")
    db.execute("CALL lake_iceberg.purge('t')")
    assert traces(db, "clone") == []


def test_a_clone_with_heap_partitions_is_named(db):
    db.execute(
        """CREATE TABLE t (n int) PARTITION BY LIST (n);
           CREATE TABLE lake PARTITION OF t DEFAULT USING iceberg;
           CREATE TABLE heap PARTITION OF t FOR VALUES IN (1); INSERT INTO t VALUES (1)"""
    )
    db.execute("SELECT lake_iceberg.clone_table('t', 'c'); DELETE FROM t")
    assert refusal(db) == [("Clone", "c")]


def test_a_branch_that_it_names_can_still_be_published(db):
    db.execute("CREATE TABLE t (n int, email text) USING iceberg")
    fill(db, "t", "branch")
    db.execute("DELETE FROM t WHERE n = 1")
    db.execute("SELECT lake_iceberg.create_branch('t', 'work')")
    db.execute("SET LOCAL pglake.branch = 'work'; DELETE FROM t WHERE n = 2")
    assert refusal(db) == [("Branch", "work")]
    db.execute("SELECT lake_iceberg.publish_branch('t', 'work')")
    db.execute("CALL lake_iceberg.purge('t')")
    assert (traces(db, "branch"), column(db, "SELECT count(*) FROM t")) == ([], [18])


def test_it_gets_its_turn_in_a_table_that_is_never_idle(db, connect):
    db.execute("CREATE TABLE t (n int PRIMARY KEY, email text) USING iceberg")
    fill(db, "t", "busy")
    db.execute("DELETE FROM t WHERE n = 1")
    with (reader := connect()).transaction():
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; TABLE t")
        with pytest.raises(errors.DependentObjectsStillExist, match=str(reader.info.backend_pid)):
            db.execute("CALL lake_iceberg.purge('t', wait => '0')")
    db.execute("SELECT lake.create_pipeline('p', 't', every => '1 second')")
    purged = Event()

    def update(connection, n):
        while not purged.is_set():
            connection.execute(f"UPDATE t SET n = -n WHERE abs(n) = {n}; SELECT pg_sleep(0.{n})")

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(update, connect(), n) for n in (11, 13, 17)]
        try:
            db.execute("CALL lake_iceberg.purge('t')")
        finally:
            purged.set()
    assert [each.exception() for each in writers] == [None] * 3
    assert traces(db, "busy") == []


def test_a_file_added_in_place_is_named_until_it_is_gone(db, minio):
    url = f"{minio.location()}/added.parquet"
    db.execute(f"CREATE TABLE t (n int) USING iceberg WITH (location = '{minio.location()}')")
    db.execute(f"COPY (SELECT generate_series(1, 2) AS n) TO '{url}'")
    db.execute("SELECT lake_iceberg.add_files('t', %s)", [url])
    db.execute("DELETE FROM t WHERE n = 1")
    assert refusal(db) == refusal(db) == [("File", url)]
    minio.client.delete_object(Bucket=minio.bucket, Key=url.split("/", 3)[3])
    db.execute("CALL lake_iceberg.purge('t')")
    assert rows(db, "TABLE t") == [(2,)]
    # Files would go before the commit that lets go of them.
    with pytest.raises(errors.InvalidTransactionTermination), db.transaction():
        db.execute("CALL lake_iceberg.purge('t')")
    with pytest.raises(errors.InvalidParameterValue, match="step of"):
        db.execute("SELECT pglake_internal.continue_purge()")
