"""lake_iceberg.add_files."""

from datetime import date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import errors
from support.files import NO_RETENTION, row_counts, snapshot_ids
from support.queries import column
from support.readers import (
    as_postgres_rows,
    assert_readers_agree,
    read_with_pyiceberg,
    read_with_spark,
)


@pytest.fixture
def folder(cluster):
    return cluster.scratch_folder()


def write(path, options=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options or {})
    return path


def add(db, pattern):
    return db.execute("SELECT lake_iceberg.add_files('t', %s)", [str(pattern)]).fetchone()[0]


def files_scanned(db, condition):
    plan = "\n".join(column(db, f"EXPLAIN VERBOSE SELECT * FROM t WHERE {condition}"))
    return int(plan.split("Data Files Scanned: ")[1].split()[0])


def test_files_join_a_table_and_outlive_it(db, folder):
    db.execute("""CREATE TYPE pair AS (x int, y text);
                  CREATE TABLE t (id bigint NOT NULL, "Name" text, pairs pair[], at timestamp,
                                  price numeric(9, 2)) USING iceberg""")
    db.execute("INSERT INTO t (id) VALUES (0)")
    pairs = pa.array(
        [[{"y": "b", "x": 1}], None], pa.list_(pa.struct({"y": "string", "x": "int32"}))
    )
    moments = pa.array([datetime(2020, 1, 1), datetime(2020, 1, 2)], pa.timestamp("ms"))
    prices = pa.array([Decimal("1.25"), None], pa.decimal128(5, 2))
    paths = [
        write(folder / "a.parquet", Name=["a", "b"], id=pa.array([1, 2], pa.int32()), pairs=pairs),
        write(folder / "b.parquet", id=[3, 4], at=moments, price=prices),
    ]
    assert add(db, folder / "*.parquet") == 2
    texts = sorted(column(db, "SELECT t::text FROM t"))
    assert as_postgres_rows(db, "t", read_with_spark(db, "t")) == texts
    assert set(read_with_pyiceberg(db, "t")["Name"].to_pylist()) == {"a", "b", None}
    assert column(db, "SELECT id FROM t WHERE at = '2020-01-02'") == [4]
    assert files_scanned(db, "id = 3") == 1
    assert column(db, "SELECT count(*) FROM lake_iceberg.data_file_stats('t')") == [3]
    db.execute("DROP TABLE t")
    db.execute("SELECT lake_iceberg.restore_table('t')")
    with pytest.raises(errors.DuplicateObject):
        add(db, f"file:{paths[0]}")

    db.execute('ALTER TABLE t RENAME "Name" TO name')
    query = "SELECT id, name, pairs::text, at, price FROM {} t ORDER BY 1"
    expected = db.execute(query.format("t")).fetchall()
    assert expected[1][:3] == (1, "a", '{"(1,b)"}')
    for _ in range(3):
        db.execute(query.format("t"))
    db.execute("SELECT lake_engine.cache_status(wait => true)")
    assert db.execute(query.format("t")).fetchall() == expected
    earlier = f"lake_iceberg.at(NULL::t, {snapshot_ids(db, 't')[-1]}::bigint)"
    db.execute("DELETE FROM t WHERE id = 2")
    assert db.execute(query.format(earlier)).fetchall() == expected

    db.execute(NO_RETENTION)
    db.execute("VACUUM FULL t")
    assert row_counts(db, "t") == [4]
    assert db.execute(query.format("t")).fetchall() == [row for row in expected if row[0] != 2]
    db.execute("DROP TABLE t")
    db.execute("VACUUM")
    assert all(path.exists() for path in paths)


def test_partitions_come_from_footers_and_folders(db, folder):
    db.execute("""CREATE TABLE t (id int, day date, region text) USING iceberg
                  WITH (partition_by = 'month(day), region')""")
    ids, days = pa.array([1, 2], pa.int32()), [date(2020, 1, 1), date(2020, 1, 31)]
    for region in ("a%2Fb", "__HIVE_DEFAULT_PARTITION__", "c"):
        write(folder / f"region={region}" / "0.parquet", id=ids, day=days)
    assert add(db, folder / "*/*.parquet") == 3
    query = "SELECT region FROM t WHERE id = 1 ORDER BY 1"
    assert column(db, query) == ["a/b", "c", None]
    assert files_scanned(db, "region = 'c'") == 1
    assert_readers_agree(db, "t")
    with pytest.raises(errors.DatatypeMismatch) as refusal:
        add(db, write(folder / "wide.parquet", day=[date(2020, 1, 1), date(2020, 2, 1)]))
    assert "one partition" in refusal.value.diag.message_detail
    db.execute("DELETE FROM t WHERE id = 2")
    assert column(db, query) == ["a/b", "c", None]


@pytest.mark.parametrize(
    ("columns", "error"),
    [
        ({"id": ["text"]}, errors.DatatypeMismatch),
        ({"id": [1], "extra": [1]}, errors.DatatypeMismatch),
        ({"id": [1], "at": pa.array([1], pa.timestamp("ns", "UTC"))}, errors.DatatypeMismatch),
        ({"id": [1, None]}, errors.NotNullViolation),
        ({"at": pa.array([1], pa.timestamp("us"))}, errors.NotNullViolation),
        ({"id": [1, -1]}, errors.CheckViolation),
    ],
)
def test_files_that_do_not_fit_add_nothing(db, folder, columns, error):
    db.execute("CREATE TABLE t (id bigint NOT NULL CHECK (id > 0), at timestamp) USING iceberg")
    write(folder / "good.parquet", id=[1])
    write(folder / "bad.parquet", **columns)
    with pytest.raises(error):
        add(db, folder / "*.parquet")
    assert column(db, "SELECT count(*) FROM t") == [0]


def test_only_files_that_are_free_and_readable(db, connect, folder):
    db.execute("CREATE TABLE t USING iceberg AS SELECT 1::bigint AS id")
    with pytest.raises(errors.InvalidParameterValue, match="folder of an Iceberg table"):
        add(db, column(db, "SELECT file_path FROM lake_iceberg.files('t')")[0])
    (folder / "text.parquet").write_text("id\n1\n")
    with pytest.raises(errors.DataCorrupted, match="not a Parquet file"):
        add(db, folder / "text.parquet")
    path = write(folder / "a.parquet", id=[2])
    db.execute("CREATE ROLE adds_files IN ROLE lake_read_write; GRANT ALL ON t TO adds_files")
    with pytest.raises(errors.InsufficientPrivilege, match="must be owner"):
        add(connect("adds_files"), path)
    db.execute("ALTER TABLE t OWNER TO adds_files")
    with pytest.raises(errors.InsufficientPrivilege, match="server file"):
        add(connect("adds_files"), path)


def test_a_row_group_without_bounds_is_not_pruned(db, folder):
    """DuckDB and Spark leave them out where there is a NaN."""
    rows = "SELECT CASE n WHEN 3000 THEN 'nan'::double ELSE n END AS x FROM range(4096) t (n)"
    duckdb.sql(f"COPY ({rows}) TO '{folder}/a.parquet' (ROW_GROUP_SIZE 2048)")
    db.execute("CREATE TABLE t (x float8) USING iceberg")
    add(db, folder / "a.parquet")
    assert column(db, "SELECT x FROM t WHERE x = 4000") == [4000]


def test_an_old_snapshot_adds_no_files_unchecked(db, connect, folder):
    db.execute("CREATE TABLE t (id bigint CHECK (id > 0)) USING iceberg")
    old, path = connect(), write(folder / "a.parquet", id=[-3])
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.execute("INSERT INTO t VALUES (2)")
    for error in (errors.SerializationFailure, errors.CheckViolation):
        with pytest.raises(error):
            add(old, path)
        old.execute("ROLLBACK AND CHAIN")


@pytest.mark.parametrize("options", ["", "WITH (flush_interval = '1h')"])
@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("", "", [1, 2]),
        ("", "INSERT INTO t VALUES (3); DELETE FROM t WHERE id = 1", [2, 3]),
        ("INSERT INTO t VALUES (1), (7); TRUNCATE t", "", [1, 2]),
        ("", "TRUNCATE t; INSERT INTO t VALUES (2)", [2]),
        ("SAVEPOINT s", "ROLLBACK TO s", []),
        (
            "SAVEPOINT s",
            "ROLLBACK TO s; INSERT INTO t VALUES (1), (3); DELETE FROM t WHERE id = 3",
            [1],
        ),
    ],
)
def test_a_table_gets_files_in_the_transaction_that_creates_it(
    db, folder, options, before, after, expected
):
    path = write(folder / "a.parquet", id=[1, 2])
    db.execute(f"BEGIN; CREATE TABLE t (id bigint PRIMARY KEY) USING iceberg {options}; {before}")
    assert add(db, path) == 1
    db.execute(after)
    assert column(db, "SELECT id FROM t ORDER BY 1") == expected
    db.execute("COMMIT")
    assert sorted(read_with_pyiceberg(db, "t")["id"].to_pylist()) == expected
    insert = "INSERT INTO t VALUES (1), (2), (3), (7) ON CONFLICT DO NOTHING RETURNING id"
    with db.transaction(force_rollback=True):
        assert sorted(column(db, insert) + expected) == [1, 2, 3, 7]


def test_nanoseconds_are_rounded_down(db, folder):
    db.execute("CREATE TABLE t (at timestamptz, more timestamp[]) USING iceberg")
    moments = pa.array([-1, 1999, 86_400 * 10**9 - 1], pa.timestamp("ns"))
    more = pa.ListArray.from_arrays([0, 1, 2, 3], moments)
    add(db, write(folder / "a.parquet", at=moments.cast(pa.timestamp("ns", "UTC")), more=more))
    assert files_scanned(db, "at >= '1970-01-02'") == 0
    query = "SELECT at::timestamp::text FROM t WHERE at::timestamp = more[1] ORDER BY at"
    expected = [
        "1969-12-31 23:59:59.999999",
        "1970-01-01 00:00:00.000001",
        "1970-01-01 23:59:59.999999",
    ]
    assert column(db, query) == expected
    assert_readers_agree(db, "t")
    db.execute("CREATE TABLE strict (at timestamp NOT NULL) USING iceberg")
    gap = write(folder / "b.parquet", at=pa.array([1, None], pa.timestamp("ns")))
    with pytest.raises(errors.NotNullViolation):
        db.execute("SELECT lake_iceberg.add_files('strict', %s)", [str(gap)])
