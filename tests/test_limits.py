"""What docs/limits.md promises: large input works, and input past a limit is refused."""

import gzip
import io
import zlib

import fastavro
import pyarrow as pa
import pytest
from psycopg.errors import BadCopyFileFormat, ProgramLimitExceeded
from support.files import column

from pglake.errors import LakeError
from pglake.iceberg import avro, sizes

RECORD = {"type": "record", "name": "r", "fields": [{"name": "a", "type": "string"}]}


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


def avro_file(codec, block):
    file = io.BytesIO()
    fastavro.writer(file, RECORD, [], sync_marker=bytes(16))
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
