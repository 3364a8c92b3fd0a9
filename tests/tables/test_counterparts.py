"""Other engines see a plain numeric as a decimal, and jsonb as a variant if the table says so."""

import json
from decimal import Decimal
from pathlib import Path
from random import Random

import pyarrow.compute as pc
import pytest
from psycopg import errors
from support.column_lives import live_through_everything
from support.peers.duckdb_peer import duckdb_peer
from support.peers.sql_catalog import append, sql_catalog
from support.queries import column, column_types, texts
from support.readers import (
    metadata_location,
    open_with_pyiceberg,
    read_with_pyiceberg,
    read_with_spark,
)


def shown_type(db, table, name):
    return str(open_with_pyiceberg(db, table).schema().find_type(name))


def test_the_sums_of_a_model_are_numbers_elsewhere(db):
    db.execute("""CREATE TABLE t USING iceberg AS SELECT k, sum(amount) AS total, avg(amount) / 3
        FROM (VALUES (1, 99.5), (2, 2575.00), (2, 0.50), (3, NULL)) v (k, amount) GROUP BY k""")
    assert column(db, "SELECT total::text FROM t ORDER BY k") == ["99.5", "2575.50", None]
    expected = db.execute("SELECT * FROM t ORDER BY k").fetchall()
    for rows in (read_with_pyiceberg(db, "t").to_pylist(), read_with_spark(db, "t")):
        assert sorted(tuple(row.values()) for row in rows) == expected
    skipping = open_with_pyiceberg(db, "t").scan(row_filter="total > 3000.00000000000000000000")
    assert list(skipping.plan_files()) == []


@pytest.mark.parametrize("odd", ["NaN", "1000000000000000000", "0.000000000000000000001"])
def test_a_number_that_the_decimal_lacks_makes_the_column_text(twins, odd):
    random, db = Random(odd), twins.lake
    numbers = [f"{random.randrange(-(10**18) + 1, 10**18)}e-{n % 21}" for n in range(100)]
    numbers += ["1.5" + "0" * 30, "100." + "0" * 25, "-" + "9" * 18 + "." + "9" * 20]
    twins.same_as_heap("CREATE TABLE t (v numeric NOT NULL, note text)")
    twins.same_as_heap("INSERT INTO t SELECT unnest(%s::numeric[])", [numbers])
    assert shown_type(db, "t", "v") == "decimal(38, 20)"
    assert read_with_pyiceberg(db, "t")["v"].to_pylist() == list(map(Decimal, numbers))
    db.execute("SELECT lake_iceberg.create_tag('t', 'exact')")
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    twins.same_as_heap(f"INSERT INTO t VALUES ('{odd}')")
    assert 'column "v" as text' in notices.pop()
    for change in ("UPDATE t SET note = 'x' WHERE v < 0", f"DELETE FROM t WHERE v = '{odd}'"):
        written = column(db, "SELECT v::text FROM t")
        assert sorted(read_with_pyiceberg(db, "t")["v"].to_pylist()) == sorted(written)
        twins.same_as_heap(change)
        twins.same_as_heap("TABLE t")
    then = "SELECT count(v) FROM lake_iceberg.at(NULL::t, 'exact'::text)"
    assert column(db, then) == [len(numbers)]


@pytest.mark.parametrize("rows", [2, 130_000])
def test_a_new_tables_rows_choose_the_scale(db, rows):
    db.execute(f"""CREATE TABLE t USING iceberg AS
        SELECT n / 3.0 / 1e6 AS share, n * 1e20 + 0.5 AS wei, n * 1.5 AS usual, 1e40 AS huge
        FROM generate_series(1, {rows}) n""")
    expected = ["decimal(38, 24)", "decimal(38, 16)" if rows == 2 else "decimal(38, 12)"]
    expected += ["decimal(38, 20)", "string"]
    db.execute("ALTER TABLE t ADD note text; INSERT INTO t VALUES (1e-24, 1e21, 1)")
    assert [shown_type(db, "t", name) for name in ("share", "wei", "usual", "huge")] == expected
    theirs = read_with_pyiceberg(db, "t").select(["share", "wei"])
    for name in ("share", "wei"):
        assert theirs[name].null_count == 0
        assert [pc.max(theirs[name]).as_py()] == column(db, f"SELECT max({name}) FROM t")


def test_another_engine_writes_the_decimal_alone(cluster, db, minio):
    warehouse = f"s3://{minio.bucket}/{db.info.dbname}"
    db.execute(f"SET pg_lake_iceberg.default_location_prefix = '{warehouse}'")
    db.execute("CREATE TABLE t (v numeric, n int) USING iceberg; INSERT INTO t VALUES (1.50, 1)")
    with sql_catalog(cluster, db, warehouse) as catalog:
        append(catalog.load_table("public.t"), (Decimal("20.25"), 2), (Decimal(100), 3), (None, 4))
        with catalog.load_table("public.t").update_schema() as change:
            change.rename_column("v", "amount")
    expected = ["(,4)", "(1.50,1)", "(100,3)", "(20.25,2)"]
    assert texts(db, "t") == expected
    assert column_types(db, "t") == {"amount": "numeric", "n": "integer"}
    db.execute("SELECT lake_iceberg.create_tag('t', 'theirs')")
    with pytest.raises(errors.NumericValueOutOfRange, match="another engine"):
        db.execute("INSERT INTO t VALUES ('NaN')")
    db.execute("VACUUM FULL t")
    db.execute("INSERT INTO t VALUES ('NaN', 5)")
    assert texts(db, "t") == [*expected, "(NaN,5)"]
    assert texts(db, "lake_iceberg.at(NULL::t, 'theirs'::text)") == expected
    assert read_with_pyiceberg(db, "t")["amount"].null_count == 1
    with pytest.raises(errors.NumericValueOutOfRange):
        db.execute("SELECT lake_iceberg.rollback_to_tag('t', 'theirs')")


def test_the_option_and_the_metadata_keep_a_column_as_it_is(db):
    db.execute("""CREATE TABLE t (v numeric) USING iceberg WITH (unbounded_numeric = 'text');
                  INSERT INTO t VALUES (1.50)""")
    assert shown_type(db, "t", "v") == "string"
    db.execute("ALTER TABLE t RESET (unbounded_numeric)")
    assert read_with_pyiceberg(db, "t")["v"].to_pylist() == [Decimal("1.5")]
    url = metadata_location(db, "t")
    db.execute(f"CREATE FOREIGN TABLE exact (v numeric) SERVER pg_lake OPTIONS (path '{url}')")
    db.execute(f"CREATE FOREIGN TABLE inferred () SERVER pg_lake OPTIONS (path '{url}')")
    assert texts(db, "exact") == ["(1.50)"]
    assert column_types(db, "inferred") == {"v": "numeric(38,20)"}
    db.execute("DROP TABLE t")
    db.execute("SELECT lake_iceberg.register_table('public', 'again', %s)", [url])
    db.execute("INSERT INTO again VALUES (2.500)")
    assert texts(db, "again") == ["(1.50)", "(2.500)"]
    assert shown_type(db, "again", "v") == "decimal(38, 20)"


@pytest.mark.no_pyiceberg_check  # it has no variant
def test_jsonb_as_variant(db):
    with pytest.raises(errors.InvalidParameterValue, match="format_version = 3"):
        db.execute("CREATE TABLE t (v jsonb) USING iceberg WITH (jsonb_storage = 'variant')")
    documents = ['{"a": 1.50, "b": [1, "é", null, {"c": true}]}', '"text"', "7", "[]", None]
    db.execute("""CREATE TABLE t (n serial, v jsonb) USING iceberg
                  WITH (format_version = 3, jsonb_storage = 'variant')""")
    db.execute("INSERT INTO t (v) SELECT unnest(%s::jsonb[])", [[*documents, "0"]])
    db.execute("DELETE FROM t WHERE v = '0'")
    db.execute("VACUUM FULL t")
    assert column(db, "SELECT v::text FROM t ORDER BY n") == documents
    url, values = metadata_location(db, "t"), [text and json.loads(text) for text in documents]
    with duckdb_peer("avro", "iceberg") as duck:
        seen = duck(f"SELECT typeof(v), v::JSON FROM iceberg_scan('{url}') ORDER BY n")
    assert [(type_, text and json.loads(text)) for type_, text in seen[:-1]] == [
        ("VARIANT", value) for value in values[:-1]
    ]

    # As another engine's table, of which pglake has said nothing.
    path = Path(url.removeprefix("file://"))
    theirs = path.with_name("theirs.metadata.json")
    theirs.write_text(json.dumps(json.loads(path.read_text()) | {"properties": {}}))
    db.execute(f"CREATE FOREIGN TABLE theirs () SERVER pg_lake OPTIONS (path '{theirs}')")
    assert column_types(db, "theirs")["v"] == "jsonb"
    assert column(db, "SELECT v FROM theirs ORDER BY n") == values
    assert column(db, "SELECT n FROM theirs WHERE v -> 'b' ->> 1 = 'é'") == [1]


def test_with_the_rest_of_the_product(twins, cluster):
    live_through_everything(twins, cluster, "t", "numeric", "round(n / 8.0, n % 5)")
