"""What docs/limits.md promises: large input works, and input past a limit is refused.

The server runs under caps on memory and time here. The limits on HTTP are tried with the REST
server and with web storage.
"""

import gzip
import io
import json
import random
import zlib
from pathlib import Path

import fastavro
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import errors
from psycopg.errors import BadCopyFileFormat, ProgramLimitExceeded
from pyroaring import BitMap64
from support.faults import limit_sidecar, set_limit
from support.lake_files import LakeFiles, field
from support.queries import column
from support.readers import metadata_location
from support.waiting import wait_until

from pglake.errors import LakeError
from pglake.iceberg import avro, sizes, vectors
from pglake_sidecar.metadata.external_files import distrusted
from pglake_sidecar.metadata.file_sets import FileSet
from pglake_sidecar.writing.parquet_reader import read_batches

RECORD = {"type": "record", "name": "r", "fields": [{"name": "a", "type": "string"}]}
#: Of address space, which allocators reserve a gigabyte at a time.
HEADROOM = 4 << 30


@pytest.fixture
def connect(connect, cluster):
    def cap_for(pid):
        return psutil.Process(pid).memory_info().data + HEADROOM

    def capped():
        connection = connect(options="-c statement_timeout=60s")
        pid = connection.info.backend_pid
        set_limit(cluster, pid, "data", cap_for(pid))
        return connection

    # The sidecar answers only once it has loaded its libraries.
    connect().execute("SELECT lake_engine.cache_status()")
    with limit_sidecar(cluster, "data", cap_for(cluster.sidecar_pid())):
        yield capped


def bomb(folder, name, start, repeated, megabytes):
    """A small gzip file. Its members follow one another."""
    piece = gzip.compress(repeated * ((1 << 20) // len(repeated)))
    (path := folder / name).write_bytes(gzip.compress(start) + piece * megabytes)
    return path


def test_metadata_that_is_too_large(db, cluster):
    path = bomb(cluster.scratch_folder(), "v1.metadata.json", b"{", b" ", 20_000)
    for source in (str(path), "/dev/zero"):
        for statement in (
            "SELECT lake_iceberg.metadata(%s::text)",
            "SELECT lake_iceberg.register_table('public', 't', %s)",
        ):
            with pytest.raises(ProgramLimitExceeded, match="larger than 256 MB"):
                db.execute(statement, [source])


def commit_manifest_list(db, path):
    snapshot = {"snapshot-id": 1, "sequence-number": 1, "timestamp-ms": 1, "manifest-list": path}
    update = json.dumps([{"action": "add-snapshot", "snapshot": snapshot}])
    db.execute("CREATE TABLE IF NOT EXISTS t (n int) USING iceberg")
    db.execute("SELECT lake_iceberg.commit_table('public', 't', '[]', %s)", [update])


def test_a_manifest_that_never_ends(db):
    with pytest.raises(ProgramLimitExceeded, match="larger than 256 MB"):
        commit_manifest_list(db, "/dev/zero")


def record(name, *types):
    fields = [{"name": f"f{n}", "type": type_} for n, type_ in enumerate(types)]
    return {"type": "record", "name": name, "fields": fields}


def test_a_manifest_with_endless_values_in_a_few_bytes(db, cluster):
    doubling = record("d0", "int")
    for level in range(1, 50):
        doubling = record(f"d{level}", doubling, f"d{level - 1}")
    empty = ["null", record("e"), record("e", "null")]
    members = [*({"type": "array", "items": type_} for type_ in empty), "r", doubling]
    count = io.BytesIO()
    fastavro.schemaless_writer(count, "long", 1 << 60)
    for number, member in enumerate(members):
        path = cluster.scratch_folder() / f"{number}.avro"
        path.write_bytes(avro_file("null", count.getvalue(), record("r", member)))
        with pytest.raises(errors.DataCorrupted, match="invalid Avro schema"):
            commit_manifest_list(db, str(path))


def test_a_damaged_manifest_is_a_clear_error():
    chance, states = random.Random(1), set()
    sound = avro_file("snappy", pa.compress(b"\x14" + b"a" * 10, "snappy", asbytes=True) + bytes(4))
    for _ in range(1000):
        damaged = bytearray(sound)
        damaged[chance.randrange(len(sound))] = chance.randrange(256)
        try:
            with distrusted("it"):
                list(avro.read(bytes(damaged)))
        except LakeError as error:
            states.add(error.sqlstate)
    assert states - {"0A000", "54000"} == {"XX001"}


def avro_file(codec, block, schema=RECORD):
    file = io.BytesIO()
    fastavro.writer(file, schema, [], sync_marker=bytes(16))
    start = file.getvalue().replace(b"\x08null", bytes([2 * len(codec)]) + codec.encode())
    file = io.BytesIO()
    fastavro.schemaless_writer(file, "bytes", block)
    return start + b"\x02" + file.getvalue() + bytes(16)


@pytest.mark.parametrize(
    ("codec", "compress"),
    [
        ("null", bytes),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
        ("zstandard", lambda data: pa.compress(data, "zstd", asbytes=True)),
        ("snappy", lambda data: pa.compress(data, "snappy", asbytes=True) + bytes(4)),
    ],
)
def test_a_manifest_that_is_too_large(codec, compress, monkeypatch):
    record = io.BytesIO()
    fastavro.schemaless_writer(record, RECORD, {"a": "x" * 100_000})
    data = avro_file(codec, compress(record.getvalue()))
    assert list(avro.read(data)) == [{"a": "x" * 100_000}]
    monkeypatch.setattr(sizes, "MAX_BYTES", 100_000)
    with pytest.raises(LakeError, match="a manifest is larger than"):
        list(avro.read(data))


@pytest.mark.parametrize(
    ("start", "repeated", "problem"),
    [
        (b"a,b\n", b"x", "line 2 is longer than 16 MB"),
        (b'a,b\n1,"', b"x" * 1023 + b"\n", "line 2 is longer than 16 MB"),
        (b"a,b\n", b"," * 32_767 + b"\n", "more than 16384 columns"),
    ],
    ids=["line", "quoted value", "columns"],
)
def test_a_csv_file_with_endless_rows(db, cluster, start, repeated, problem):
    path = bomb(cluster.scratch_folder(), "a.csv.gz", start, repeated, 20_000)
    with pytest.raises(BadCopyFileFormat, match=problem):
        db.execute("SELECT * FROM lake_file.preview(%s)", [str(path)])


@pytest.mark.parametrize(
    ("members", "depth", "problem"),
    [("a {0}", 33, "more than 32 deep"), ("a {0}, b {0}, c {0}", 10, "more than 10000 columns")],
)
def test_types_that_are_too_deep_or_too_wide(db, members, depth, problem):
    db.execute("CREATE TYPE t0 AS (a int)")
    for level in range(depth):
        db.execute(f"CREATE TYPE t{level + 1} AS ({members.format(f't{level}')})")
    with pytest.raises(ProgramLimitExceeded, match=problem):
        db.execute(f"CREATE TABLE t (a t{depth}) USING iceberg")


def test_the_deepest_type(twins):
    twins.same_as_heap("CREATE TYPE t0 AS (a int)")
    for level in range(31):
        twins.same_as_heap(f"CREATE TYPE t{level + 1} AS (a t{level})")
    twins.same_as_heap(f"CREATE TABLE t AS SELECT {'ROW(' * 32}7{')' * 32}::t31 AS a")
    twins.same_as_heap("SELECT to_json(a)::text FROM t")


def test_the_most_members(twins):
    twins.same_as_heap(f"CREATE TYPE wide AS ({', '.join(f'm{n} int' for n in range(99))})")
    twins.same_as_heap(f"CREATE TABLE t ({', '.join(f'c{n} wide' for n in range(100))})")
    twins.same_as_heap("INSERT INTO t (c99.m98) VALUES (7)")
    twins.same_as_heap("SELECT c0::text, c99::text FROM t")
    with pytest.raises(ProgramLimitExceeded, match="more than 10000 columns"):
        twins.lake.execute("ALTER TABLE t ADD one_more int")


def test_the_last_row_ids(db):
    db.execute("CREATE TABLE t (n int) USING iceberg")
    db.execute("UPDATE pglake.pointers SET next_row = %s", [2**38 - 2048])
    db.execute("INSERT INTO t SELECT generate_series(1, 20)")
    db.execute("DELETE FROM t WHERE n = 20")
    with pytest.raises(ProgramLimitExceeded, match="used up its row ids"):
        db.execute("INSERT INTO t SELECT generate_series(1, 2048)")
    assert sorted(column(db, "TABLE t")) == [*range(1, 20)]


def test_the_longest_names(db, cluster):
    location = f"file://{cluster.scratch_folder()}{('/' + 'x' * 99) * 7}"[:699] + "y"
    create = "CREATE TABLE t USING iceberg WITH (location = '{}') AS SELECT 1 AS " + "n" * 63
    with pytest.raises(errors.InvalidParameterValue, match="longer than 700 bytes"):
        db.execute(create.format(location + "y"))
    db.execute(create.format(location))

    ingest = "SELECT rows FROM lake.ingest('t', %s, 'TABLE t')"
    assert column(db, ingest, "b" * 1000) == [1]
    with pytest.raises(errors.InvalidParameterValue, match="1 to 1000 bytes"):
        db.execute(ingest, ["b" * 1001])

    text = Path(metadata_location(db, "t").removeprefix("file://")).read_text()
    (path := cluster.scratch_folder() / "v1.metadata.json").write_text(
        text.replace("n" * 63, "n" * 64)
    )
    with pytest.raises(errors.NameTooLong):
        db.execute("SELECT lake_iceberg.register_table('public', 'u', %s)", [str(path)])


def test_a_json_file_with_endless_rows(db, cluster):
    folder = cluster.scratch_folder()
    (keys := folder / "keys.json").write_text("".join(f'{{"k{n}": 1}}\n' for n in range(1601)))
    long = bomb(folder, "a.json.gz", b'{"a": "', b"x", 20_000)
    for path, problem in ((keys, "at most 1600 keys"), (long, "maximum_object_size")):
        with pytest.raises(BadCopyFileFormat, match=problem):
            db.execute("SELECT * FROM lake_file.preview(%s)", [str(path)])


@pytest.mark.parametrize("nested", [False, True])
def test_a_small_parquet_file_is_rewritten_in_small_batches(tmp_path, nested):
    """100 GB in a few hundred bytes, after a start that looks harmless."""
    indexes = pa.array(np.arange(100_000) >= 1000).cast(pa.int32())
    values = pa.DictionaryArray.from_arrays(indexes, ["", "x" * (1 << 20)])
    table = pa.table({"a": pa.StructArray.from_arrays([values], ["b"]) if nested else values})
    options = {"store_schema": False, "write_statistics": False, "compression": "zstd"}
    pq.write_table(table, tmp_path / "a", dictionary_pagesize_limit=1 << 24, **options)
    assert 0 < len(next(read_batches(str(tmp_path / "a")))) <= 128


def test_a_deletion_vector_with_billions_of_rows():
    bitmap = BitMap64()
    bitmap.add_range(0, 1 << 32)
    body = bytes.fromhex("d1d33964") + bitmap.serialize()
    with pytest.raises(LakeError, match="more than 250000000 rows"):
        vectors.positions(len(body).to_bytes(4) + body + zlib.crc32(body).to_bytes(4))


def test_a_delete_file_with_too_many_rows(tmp_path, monkeypatch):
    lake = LakeFiles(tmp_path)
    data = lake.data_file([field(1, "long")], np.arange(10))
    files = FileSet([data, lake.delete_file(data, [1, 2, 3])])
    monkeypatch.setattr(sizes, "MAX_DELETES", 2)
    with pytest.raises(LakeError, match="more than 2 rows"):
        lake.services.deletes.positions(files, data, lambda: None)


@pytest.mark.in_duckdb
def test_a_query_that_needs_more_memory_than_it_may_use(db):
    db.execute("CREATE TABLE t USING iceberg AS SELECT generate_series(1, 500) AS n")
    query = f"SELECT length(string_agg(a.n + b.n || '{'x' * 1000}', '')) FROM t a, t b"
    db.execute("ALTER SYSTEM SET pglake.memory_limit = '128MB'")
    db.execute("SELECT pg_reload_conf()")
    try:
        wait_until(lambda: column(db, "SHOW pglake.memory_limit") == ["128MB"])
        assert column(db, query)[0] > 250_000_000
        assert "memory" in "".join(column(db, f"EXPLAIN ANALYZE {query}")).partition("Because")[2]
    finally:
        db.execute("ALTER SYSTEM RESET pglake.memory_limit")
        db.execute("SELECT pg_reload_conf()")


def test_too_many_partitions(db):
    db.execute("CREATE TABLE t (n int, s text) USING iceberg WITH (partition_by = 's, n')")
    with pytest.raises(ProgramLimitExceeded, match="more than 100000 partitions"):
        db.execute("INSERT INTO t SELECT generate_series(0, 100000)")
    db.execute("INSERT INTO t SELECT n % 3, n % 2 FROM generate_series(1, 250000) n")
    assert column(db, "SELECT count(*) FROM lake_table.files") == [6]


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT count(*) FROM t WHERE n IN ({', '.join(map(str, range(0, 60_000, 3)))})",
        "SELECT n FROM t WHERE " + " OR ".join(f"n = {n} AND s > '{n % 7}'" for n in range(2000)),
        f"SELECT sum(n{' + 1' * 2000}) FROM t",
        f"SELECT max({'greatest(1.5, abs(' * 200}n{'))' * 200}) FROM t",
    ],
    ids=["IN", "OR", "sum", "calls"],
)
def test_large_queries(twins, query):
    twins.same_as_heap("CREATE TABLE t AS SELECT n, n::text AS s FROM generate_series(1, 200) n")
    twins.same_as_heap(query)


def test_the_most_columns_and_a_long_value(twins):
    columns = ", ".join(f"{n} AS c{n}" for n in range(1599))
    twins.same_as_heap(f"CREATE TABLE t AS SELECT {columns}, repeat('a', 30000000) AS s")
    twins.same_as_heap("SELECT c0, c1598, md5(s), length(t::text) FROM t")
    twins.same_error("ALTER TABLE t ADD one_more int")
