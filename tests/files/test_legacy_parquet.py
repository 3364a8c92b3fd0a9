"""Lists, maps and statistics as older writers left them, on every path that reads such files."""

import random
from contextlib import suppress
from decimal import Decimal
from itertools import product

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import errors, sql
from pyiceberg.catalog.sql import SqlCatalog
from support.lake_files import LakeFiles
from support.peers.legacy_parquet import (
    edit_footer,
    foreign_table,
    register,
    replace_keeping_size,
    write_with_schema,
    write_with_signed_bounds,
)
from support.queries import column

from pglake_sidecar.parquet import legacy_parquet, parquet_footer, thrift
from pglake_sidecar.parquet.thrift import Type

pytestmark = [pytest.mark.in_duckdb, pytest.mark.no_pyiceberg_check]


def required(name, type_=None):
    return pa.field(name, type_ or pa.int32(), nullable=False)


def list_of(type_=None):
    return pa.list_(required("element", type_))


#: The values' Arrow type, the values, the Postgres type, and the values as its text.
NULLABLE = pa.list_(pa.int32()), [[1, None], None, []], "int[]", ["{1,NULL}", None, "{}"]
INTS = list_of(), [[1, 2], [3], []], "int[]", ["{1,2}", "{3}", "{}"]
SINGLES = (
    list_of(pa.struct([required("x")])),
    [[{"x": 1}, {"x": 2}], None, []],
    "single[]",
    ["{(1),(2)}", None, "{}"],
)
PAIRS = (
    list_of(pa.struct([required("x"), required("y")])),
    [[{"x": 1, "y": 2}], [], []],
    "pair[]",
    ['{"(1,2)"}', "{}", "{}"],
)
HOLDERS = (
    list_of(pa.struct([required("xs", list_of())])),
    [[{"xs": [1, 2]}, {"xs": []}], None, []],
    "holder[]",
    ['{"(\\"{1,2}\\")","({})"}', None, "{}"],
)
LISTS = {
    "optional v LIST { repeated bag { optional array_element } }": NULLABLE,
    "optional v LIST { repeated list { optional item } }": NULLABLE,
    "optional v LIST { repeated array }": INTS,
    "required v LIST { repeated element }": INTS,
    "repeated v": INTS,
    "optional v LIST { repeated array { required x } }": SINGLES,
    "optional v LIST { repeated v_tuple { required x } }": SINGLES,
    "optional v LIST { repeated bag { required array { required x } } }": SINGLES,
    "optional v LIST { repeated element { required x required y } }": PAIRS,
    "repeated v { required x required y }": PAIRS,
    "optional v LIST { repeated array { repeated xs } }": HOLDERS,
    "optional v LIST { repeated array { required xs LIST { repeated array } } }": HOLDERS,
    "optional v MAP { repeated key_value { required key } }": INTS,
}
MAP = pa.map_(pa.int32(), pa.int32()), [[(1, 2), (3, None)], None, []]
OTHERS = {
    "optional v MAP { repeated map MAP_KEY_VALUE { required key optional value } }": MAP,
    "optional v MAP { repeated entries { required k optional v } }": MAP,
    "optional v MAP_KEY_VALUE { repeated map { required key optional value } }": MAP,
    "optional v LIST { repeated array LIST { repeated array } }": (
        list_of(list_of()),
        [[[1, 2], []], None, []],
    ),
}


@pytest.fixture
def folder(cluster):
    return cluster.scratch_folder()


def texts(db, table):
    return column(db, f"SELECT v::text FROM {table} ORDER BY id")


def make_native_copy(db, query):
    for _ in range(3):
        db.execute(query)
    db.execute("SELECT lake_engine.cache_status(wait => true)")


def test_every_form_of_list_on_every_path(db, folder):
    db.execute("""CREATE TYPE single AS (x int); CREATE TYPE pair AS (x int, y int);
                  CREATE TYPE holder AS (xs int[])""")
    for number, (schema, (arrow_type, values, type_, expected)) in enumerate(LISTS.items()):
        path = write_with_schema(folder / f"{number}.parquet", arrow_type, values, schema)
        assert pq.read_table(path)["v"].to_pylist() == values, schema
        foreign_table(db, "outside", path, f"id int, v {type_}")
        db.execute(f"CREATE TABLE added (id int, v {type_}) USING iceberg")
        db.execute("CREATE TABLE copied (LIKE added) USING iceberg")
        db.execute("SELECT lake_iceberg.add_files('added', %s)", [str(path)])
        db.execute(sql.SQL("COPY copied FROM {}").format(path.as_uri()))
        for table in ("outside", "added", "copied"):
            assert texts(db, table) == expected, (schema, table)
        db.execute("UPDATE added SET id = id WHERE id = 0")
        assert texts(db, "added") == expected, schema
        db.execute("DROP TABLE added, copied; DROP FOREIGN TABLE outside")


@pytest.mark.parametrize("schema", OTHERS)
def test_maps_and_lists_of_lists_read_like_standard_ones(db, folder, schema):
    arrow_type, values = OTHERS[schema]
    legacy = write_with_schema(folder / "legacy.parquet", arrow_type, values, schema)
    standard, rows = folder / "standard.parquet", pq.read_table(legacy)
    pq.write_table(pa.table({"id": rows["id"], "v": pa.array(values, arrow_type)}), standard)
    catalog = SqlCatalog("c", uri="sqlite://", warehouse=f"file://{folder}")
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", pq.read_schema(standard))
    table.add_files([f"file://{standard}"])
    foreign_table(db, "standard", standard)
    foreign_table(db, "legacy", legacy)
    assert texts(db, "legacy") == texts(db, "standard")

    # pyiceberg adds no such file, so it takes the place of one of its size.
    replace_keeping_size(standard, legacy.read_bytes(), standard.stat().st_size)
    register(db, table.metadata_location)
    catalog.close()
    expected = ['{"(1,2)","(3,)"}' if "MAP" in schema else HOLDERS[3][0], None, "{}"]
    assert texts(db, "t") == expected
    db.execute("VACUUM FULL t")
    assert texts(db, "t") == expected


def test_a_hive_file_in_a_bucket_and_in_a_native_copy(db, folder, minio, tmp_path):
    schema, (arrow_type, values, _, expected) = next(iter(LISTS.items()))
    path = write_with_schema(folder / "a.parquet", arrow_type, values, schema)
    url = f"{minio.location()}/a.parquet"
    LakeFiles(tmp_path).services.storage.put(url, path.read_bytes())
    db.execute("CREATE TABLE t (id int, v int[]) USING iceberg")
    db.execute("SELECT lake_iceberg.add_files('t', %s)", [url])
    assert texts(db, "t") == expected
    make_native_copy(db, "SELECT v FROM t")
    hits = "SELECT hits FROM lake_engine.cache_status() WHERE tier = 'native'"
    before = column(db, hits)
    assert texts(db, "t") == expected
    assert column(db, hits) > before


def signed_file(folder):
    """As signed bytes, 2.00 (00 c8) is less than 1.00 (00 64), and "é" less than "a"."""
    prices = pa.array([Decimal(1), Decimal(2), Decimal(24)], pa.decimal128(4, 2))
    return write_with_signed_bounds(
        folder / "signed.parquet",
        price=(prices, b"\x00\xc8", b"\x09\x60"),
        name=(["a", "b", "é"], "é".encode(), b"b"),
    )


def assert_filters_find_all(db, table):
    for condition, count in {
        "price = 1": 1,
        "price < 2": 1,
        "name = 'a'": 1,
        "name = 'é'": 1,
    }.items():
        assert column(db, f"SELECT count(*) FROM {table} WHERE {condition}") == [count], condition
    assert column(db, f"SELECT min(price) FROM {table}") == [1]


def test_bounds_in_signed_order_are_not_believed(db, folder):
    path = signed_file(folder)
    foreign_table(db, "outside", path)
    db.execute("CREATE TABLE t (price numeric(4, 2), name text) USING iceberg")
    db.execute("SELECT lake_iceberg.add_files('t', %s)", [str(path)])
    assert_filters_find_all(db, "outside")
    assert_filters_find_all(db, "t")
    bounds = "SELECT file::jsonb#>'{columns, 1}' FROM pglake.files"
    assert column(db, bounds) == [{"nulls": 0}]


def test_files_as_the_first_release_recorded_them(db, connect, cluster, folder):
    schema, (arrow_type, values, _, expected) = next(iter(LISTS.items()))
    lists = write_with_schema(folder / "a.parquet", arrow_type, values, schema)
    db.execute("""CREATE TABLE t (price numeric(4, 2), name text) USING iceberg;
                  CREATE TABLE lists (id int, v int[]) USING iceberg""")
    db.execute("SELECT lake_iceberg.add_files('t', %s)", [str(signed_file(folder))])
    db.execute("SELECT lake_iceberg.add_files('lists', %s)", [str(lists)])
    db.execute("""
        UPDATE pglake.files SET file = file::jsonb - 'is_legacy';
        UPDATE pglake.files
        SET file = jsonb_set(file::jsonb, '{columns, 1}', '{"lower": 200, "upper": 2400}')
        WHERE relid = 't'::regclass""")
    cluster.restart()
    db = connect()
    assert_filters_find_all(db, "t")
    assert texts(db, "lists") == expected


def test_a_footer_that_counts_no_rows(db, folder):
    path = folder / "a.parquet"
    pq.write_table(pa.table({"a": [1, 2]}), path)
    edit_footer(path, lambda metadata: metadata.pop(7) and metadata.update({3: (Type.I64, 0)}))
    db.execute("CREATE TABLE t (a bigint) USING iceberg")
    db.execute("SELECT lake_iceberg.add_files('t', %s)", [str(path)])
    assert db.execute("SELECT count(*), sum(a) FROM t").fetchone() == (2, 3)


def test_a_page_index_that_calls_every_page_null(db, folder):
    path = folder / "a.parquet"
    schema = pa.schema([required("a")])
    pq.write_table(pa.table([range(100)], schema=schema), path, write_page_index=True)

    def spoil(metadata):
        (chunk,) = thrift.get(thrift.get(metadata, 4)[0], 1)
        del thrift.get(chunk, 3)[12]
        starts.append(thrift.get(chunk, 6))

    starts = []
    edit_footer(path, spoil)
    with path.open("r+b") as file:
        file.seek(starts[0] + 2)  # ColumnIndex.null_pages[0]
        file.write(b"\x01")
    foreign_table(db, "t", path)
    assert column(db, "SELECT count(*) FROM t WHERE a > 49") == [50]


def test_decimals_in_split_byte_streams(db, folder):
    chance, rows = random.Random(0), range(3000)
    prices = [
        chance.choice([None, Decimal(chance.randrange(-(10**20), 10**20)) / 100]) for _ in rows
    ]
    type_, lists = pa.decimal128(22, 2), [prices[n : n + n % 3] if n % 7 else None for n in rows]
    fields = [required("id", pa.decimal128(5)), ("price", type_), ("v", pa.list_(type_))]
    table = pa.table([list(rows), prices, lists], schema=pa.schema(fields))
    split = dict.fromkeys(("id", "price", "v.list.element"), "BYTE_STREAM_SPLIT")
    sizes = {"row_group_size": 1100, "data_page_size": 500, "write_batch_size": 100}
    kinds = list(product(("1.0", "2.0"), ("none", "snappy", "gzip", "brotli", "zstd", "lz4")))
    for version, codec in kinds:
        options = {"data_page_version": version, "compression": codec, "column_encoding": split}
        path = folder / f"{version}-{codec}.parquet"
        pq.write_table(
            table, path, use_dictionary=False, write_page_checksum=True, **options, **sizes
        )
    foreign_table(db, "outside", folder / "*.parquet")
    db.execute("CREATE TABLE added (LIKE outside) USING iceberg")
    db.execute("SELECT lake_iceberg.add_files('added', %s)", [f"{folder}/*.parquet"])
    expected = [(*row, len(kinds)) for row in zip(rows, prices, lists, strict=True)]
    for name in ("outside", "added"):
        query = f"SELECT *, count(*) FROM {name} WHERE id >= %s GROUP BY 1, 2, 3 ORDER BY 1"
        for least in (0, 2500):
            assert db.execute(query, [least]).fetchall() == expected[least:]


def test_a_value_that_cannot_be_read_is_reported_with_its_file_and_cause(db, folder):
    text, moment = folder / "text.parquet", folder / "moment.parquet"
    pq.write_table(pa.table({"v": pa.array([b"a", b"s\xe9cret", b"z"]).view(pa.string())}), text)
    moments = pa.table({"v": pa.array([0], pa.timestamp("us"))})
    pq.write_table(moments, moment, use_deprecated_int96_timestamps=True, compression="none")
    julian_day = (2_440_588).to_bytes(4, "little")
    moment.write_bytes(moment.read_bytes().replace(julian_day, b"\xff\xff\xff\x7f"))
    for path, cause in ((text, "a value is not valid UTF8"), (moment, "timestamp is out of range")):
        foreign_table(db, path.stem, path)
        with pytest.raises(errors.BadCopyFileFormat, match=f"(?s){path.name}.*{cause}"):
            db.execute(f"SELECT v FROM {path.stem}")


def test_a_standard_footer_is_left_alone_and_a_broken_one_is_refused(tmp_path):
    path, chance = tmp_path / "a.parquet", random.Random(0)
    maps = pa.array(MAP[1], MAP[0])
    pq.write_table(pa.table({"m": maps, "l": [[[1]], [], None], "s": ["a", "b", "c"]}), path)
    data = path.read_bytes()
    footer = parquet_footer.read_footer(lambda start, end: data[start:end], len(data))
    assert thrift.encode(thrift.Decoder(footer).struct()) == footer
    assert legacy_parquet.mended(footer) == (footer, False, [])
    for _ in range(500):
        broken = bytearray(footer[:-1] if chance.random() < 0.5 else footer)
        broken[chance.randrange(300)] = chance.randrange(256)
        with suppress(*parquet_footer.MALFORMED):
            legacy_parquet.mended(bytes(broken))
