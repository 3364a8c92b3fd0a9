"""Every Postgres type reads back as it was written, and is the Iceberg type that the docs say."""

import datetime
from decimal import Decimal

import psycopg.errors
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.readers import open_with_pyiceberg, read_with_pyiceberg
from support.twins import Twins

OWN_TYPES = """
CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy');
CREATE DOMAIN price AS numeric(8, 3) CHECK (VALUE >= 0);
CREATE DOMAIN tags AS text[];
CREATE TYPE point3 AS (gone int, x float8, "Y" price, y mood, z uuid[]);
ALTER TYPE point3 DROP ATTRIBUTE gone;
CREATE TYPE shape AS (corners point3[], span interval, raw numeric);
"""
UUID = "f79c3e09-677c-4bbd-a479-3f349cb785e7"
# The Postgres type, its Iceberg type, and values as text.
TYPES = [
    ("bool", "boolean", ["t", "f"]),
    ("int2", "int", ["-32768", "32767"]),
    ("int4", "int", ["-2147483648", "2147483647"]),
    ("int8", "long", ["-9223372036854775808", "9223372036854775807"]),
    ("oid", "long", ["0", "4294967295"]),
    ("regclass", "long", ["pg_class"]),
    ("float4", "float", ["NaN", "Infinity", "-0", "1.1", "1e-45"]),
    ("float8", "double", ["NaN", "-Infinity", "-0", "0.1", "5e-324"]),
    ("numeric(5,2)", "decimal(5, 2)", ["0", "-999.99", "0.01", "100"]),
    ("numeric(38,0)", "decimal(38, 0)", ["9" * 38, "-" + "9" * 38, "10000"]),
    ("numeric(38,38)", "decimal(38, 38)", ["0." + "9" * 38, "-0." + "0" * 37 + "1"]),
    ("numeric", "string", ["1.500", "0", "NaN", "Infinity", "1e100", "-1e-100"]),
    ("numeric(50,10)", "string", ["1" * 40 + ".5"]),
    ("numeric(3,-2)", "decimal(38, 0)", ["12300"]),
    ("numeric(2,4)", "decimal(38, 4)", ["0.0012"]),
    ("text", "string", ["", "é😀\n'\"\\", "x" * 100000]),
    ("varchar(5)", "string", ["ab ", "abcde"]),
    ("char(4)", "string", ["a", "", "éé"]),
    ("name", "string", ["some_name"]),
    ('"char"', "string", ["a", ""]),
    ("bytea", "binary", ["", "\\x00ff"]),
    ("uuid", "uuid", [UUID]),
    ("date", "date", ["4713-01-01 BC", "1969-12-31", "9999-12-31"]),
    ("time", "time", ["00:00", "23:59:59.999999"]),
    ("timetz", "string", ["10:00+05:30", "24:00-12"]),
    ("timestamp", "timestamp", ["0001-01-01", "9999-12-31 23:59:59.999999"]),
    ("timestamptz", "timestamptz", ["0001-01-01 00:00+00", "2024-03-31 02:30+02"]),
    ("interval", "struct", ["1 mon -2 days 03:00:00.000001", "-178000000 years", "2562047788:00"]),
    ("json", "string", ['{"b": 1,  "a": 1.0, "a": 2}', "null"]),
    ("jsonb", "string", ['{"b": 1.50, "a": ["\\u00e9", null]}', '"x"']),
    ("mood", "string", ["happy", "sad"]),
    ("price", "decimal(8, 3)", ["1.5"]),
    ("inet", "string", ["10.1.2.3/8", "::1"]),
    ("bit(3)", "string", ["101"]),
    ("money", "string", ["-1234.56"]),
    ("point", "string", ["(0.1,1e300)"]),
    ("tstzrange", "string", ["[2020-03-04 05:06+02,infinity)", "empty"]),
    ("datemultirange", "string", ["{[2020-03-04,2020-05-06)}"]),
    ("tsvector", "string", ["a:1 'b c':2"]),
    ("int2vector", "string", ["1 2"]),
    ("int[]", "list", ["{}", "{1,NULL,3}"]),
    ("text[]", "list", ['{"a,b","","NULL",NULL,"\\"\\\\"}']),
    ("numeric(6,2)[]", "list", ["{1.5,NULL}"]),
    ("numeric[]", "list", ["{1.50,NaN}"]),
    ("bool[]", "list", ["{t,NULL,f,t,t,t,t,t,f}"]),
    ("interval[]", "list", ['{"1 day",NULL}']),
    ("mood[]", "list", ["{ok,NULL}"]),
    ("tags[]", "list", ['{"{a,b}",NULL,"{}"}']),
    ("point3", "struct", [f'(1,2.5,ok,"{{{UUID},NULL}}")', "(,,,)"]),
    ("shape", "struct", ['("{""(1,2,ok,)"",NULL}","1 day",1.10)', "({},,)"]),
]


@pytest.fixture(scope="module")
def shared(cluster, new_database):
    with new_database() as name:
        cluster.execute(OWN_TYPES, database=name)
        twins = Twins(lambda: cluster.connect(name))
        with twins.lake, twins.heap:
            yield twins


@pytest.mark.parametrize(("pg_type", "iceberg_type", "values"), TYPES, ids=[t[0] for t in TYPES])
def test_round_trip(shared, pg_type, iceberg_type, values):
    shared.same_as_heap(f"DROP TABLE IF EXISTS t; CREATE TABLE t (n serial, v {pg_type})")
    shared.same_as_heap("BEGIN")
    for value in [*values, None]:
        shared.same_as_heap("INSERT INTO t (v) VALUES (%s)", [value])
    shared.same_as_heap("SELECT * FROM t")
    shared.same_as_heap("COMMIT")
    shared.same_as_heap("SELECT * FROM t")
    shared.same_as_heap("UPDATE t SET n = -n RETURNING *")
    shared.same_as_heap("SELECT n FROM t WHERE v IS NULL")
    field = open_with_pyiceberg(shared.lake, "t").schema().find_field("v")
    assert str(field.field_type).split("<")[0] == iceberg_type
    assert read_with_pyiceberg(shared.lake, "t").num_rows == len(values) + 1


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.data())
def test_any_decimal_round_trips(shared, data):
    precision = data.draw(st.integers(1, 38))
    scale = data.draw(st.integers(0, precision))
    digits = st.integers(-(10**precision) + 1, 10**precision - 1)
    values = [f"{each}e-{scale}" for each in data.draw(st.lists(digits, min_size=20))]
    shared.same_as_heap(f"DROP TABLE IF EXISTS d; CREATE TABLE d (v numeric({precision},{scale}))")
    shared.same_as_heap("INSERT INTO d SELECT unnest(%s::numeric[])", [values])
    shared.same_as_heap("SELECT v, hash_numeric(v) FROM d")
    assert read_with_pyiceberg(shared.lake, "d")["v"].to_pylist() == list(map(Decimal, values))


def test_text_forms_ignore_the_writers_settings(connect):
    writer, reader = connect(), connect()
    writer.execute("CREATE TABLE t (r tstzrange, d daterange, p point) USING iceberg")
    writer.execute("SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'")
    writer.execute("SET extra_float_digits = -5")
    writer.execute(
        "INSERT INTO t VALUES ('[2020-03-04 05:30,)', '[2020-03-04,)', '(0.123456789012345,0)')"
    )
    expected = ('["2020-03-04 00:00:00+00",)', "[2020-03-04,)", "(0.123456789012345,0)")
    assert reader.execute("SELECT r::text, d::text, p::text FROM t").fetchone() == expected
    assert writer.execute("SELECT d::text FROM t").fetchone() == ("[04/03/2020,)",)
    assert tuple(read_with_pyiceberg(reader, "t").to_pylist()[0].values()) == expected


OUT_OF_RANGE = [
    ("timestamp", "294276-01-01 00:00:00", "9999-12-31 23:59:59.999999"),
    ("time", "24:00:00", "23:59:59.999999"),
    ("numeric(5,2)", "NaN", None),
    ("int[]", "{{1},{2}}", None),
    ("int[]", "[0:1]={1,2}", None),
]


@pytest.mark.parametrize(("pg_type", "value", "clamped"), OUT_OF_RANGE)
def test_what_iceberg_cannot_hold(db, pg_type, value, clamped):
    db.execute(f"CREATE TABLE t (first text[], v {pg_type}) USING iceberg")
    insert = "INSERT INTO t VALUES ('{a}', %s)"
    with db.transaction():
        db.execute("INSERT INTO t VALUES ('{b,c}', NULL)")
        with pytest.raises(psycopg.errors.DataError) as error, db.transaction():
            db.execute(insert, [value])
        db.execute("INSERT INTO t VALUES ('{d}', NULL)")
    assert f'value "{value}" in column "v"' in error.value.diag.message_primary
    assert ("multidimensional" if "[]" in pg_type else "clamp") in error.value.diag.message_hint
    db.execute("ALTER TABLE t SET (out_of_range_values = 'clamp')")
    db.execute(insert, [value])
    rows = db.execute("SELECT first, v::text FROM t ORDER BY 1").fetchall()
    assert rows == [(["a"], clamped), (["b", "c"], None), (["d"], None)]


def test_clamping_keeps_to_the_years_that_every_engine_has(db):
    db.execute(
        """CREATE TABLE t (d date, z timestamptz) USING iceberg WITH (out_of_range_values = clamp);
        CREATE TABLE kept (d, z) USING iceberg AS
        VALUES (date 'infinity', timestamptz '-infinity'), ('-infinity', '10000-01-01');
        INSERT INTO t TABLE kept"""
    )
    assert db.execute("SELECT d::text, z::text FROM t ORDER BY t.z").fetchall() == [
        ("9999-12-31", "0001-01-01 00:00:00+00"),
        ("4713-01-01 BC", "9999-12-31 23:59:59.999999+00"),
    ]


def test_clamping_puts_no_null_in_a_not_null_column(db):
    db.execute(
        "CREATE TABLE t (v numeric(5,2) NOT NULL) USING iceberg WITH (out_of_range_values = clamp)"
    )
    with pytest.raises(psycopg.errors.NumericValueOutOfRange):
        db.execute("INSERT INTO t VALUES ('NaN')")


def test_unbounded_numeric(db):
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_hint))
    db.execute("CREATE TABLE exact (v numeric[]) USING iceberg")
    assert "unbounded_numeric" in notices.pop()
    for name, storage in (("fixed", "DECIMAL(10, 2)"), ("floating", "double")):
        db.execute(
            f"CREATE TABLE {name} (v numeric) USING iceberg WITH (unbounded_numeric = '{storage}')"
        )
        db.execute(f"INSERT INTO {name} VALUES (1.255)")
    assert not notices
    assert read_with_pyiceberg(db, "fixed").to_pylist() == [{"v": Decimal("1.26")}]
    assert read_with_pyiceberg(db, "floating").to_pylist() == [{"v": 1.255}]
    query = "SELECT f.v::text, g.v::text FROM fixed f, floating g WHERE g.v = 1.255 AND f.v > 1"
    assert db.execute(query).fetchall() == [("1.26", "1.255")]
    with pytest.raises(psycopg.errors.NumericValueOutOfRange):
        db.execute("INSERT INTO fixed VALUES (1e8)")


def test_column_bounds_let_pyiceberg_skip_files(db):
    db.execute("CREATE TABLE t (d date, s text, n numeric(9,2)) USING iceberg")
    db.execute("INSERT INTO t VALUES ('2020-01-01', 'a', -1.5)")
    db.execute("INSERT INTO t VALUES ('2021-01-01', 'b', 2.5)")
    for condition in ("d > '2020-06-01'", "s = 'b'", "n > 0.00"):
        scan = open_with_pyiceberg(db, "t").scan(condition)
        assert len(scan.plan_files()) == 1
        assert scan.to_arrow()["d"].to_pylist() == [datetime.date(2021, 1, 1)]
