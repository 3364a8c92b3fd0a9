"""The SQL that reads a table's files, and the engine that runs it."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock, Mock

import numpy as np
import pyarrow as pa
import pytest
from support.lake_files import LakeFiles, field, state
from support.plans import PUSHDOWN, steps

from pglake.errors import LakeError
from pglake.translate.tree.environment import Filter
from pglake_sidecar.duck.errors import DataError, QueryRejected
from pglake_sidecar.duck.results import BATCH_BYTES, Spool
from pglake_sidecar.metadata.file_sets import FileSet
from pglake_sidecar.query import bound_scans
from pglake_sidecar.scan.engine import Query
from pglake_sidecar.scan.scans import ROW_ID, Scan
from pglake_sidecar.wire.work import Cancelled

NUMBER = [field(1, "long")]


@pytest.fixture
def lake(tmp_path):
    return LakeFiles(tmp_path)


def test_fields_are_found_by_id_at_every_level(lake):
    member, twin = field(4, "int", name="x"), field(5, "string", name="X")
    before = [
        field(1, "int", name="file_row_number"),
        field(2, "list", field(3, "struct", member, twin, name="element"), name="a'\"b"),
        field(6, "float", name="f1"),
        field(7, "string"),
    ]
    file = lake.data_file(before, [7], [[{"x": 1, "X": "one"}, None]], [0.5], ["dropped"])
    members = field(5, "string", name="x"), field(4, "long", name="y"), field(9, "int", name="X")
    after = [
        field(6, "double"),
        field(2, "list", field(3, "struct", *members)),
        field(1, "long"),
        field(8, "string", name="field 7"),
    ]
    assert lake.rows("FROM {}", state(after, [file])) == [
        (0.5, [{"f5": "one", "f4": 1, "f9": None}, None], 7, None, 0)
    ]


@pytest.mark.parametrize("folder", ["a*", "a?", "[ab]", "it's", "f1=5", "a%20b #é", "a\\b", "{a}"])
def test_a_path_names_one_file(tmp_path, folder):
    lake = LakeFiles(tmp_path, location=f"file://{tmp_path}/ab")
    lake.data_file(NUMBER, [1])
    lake = LakeFiles(tmp_path, location=f"file://{tmp_path}/{folder}")
    assert lake.rows("SELECT c1 FROM {}", state(NUMBER, [lake.data_file(NUMBER, [2])])) == [(2,)]


def test_uncommitted_rows_without_columns_are_counted(db):
    with db.transaction(force_rollback=True):
        db.execute("CREATE TABLE t () USING iceberg; INSERT INTO t DEFAULT VALUES")
        assert db.execute("SELECT count(*) FROM t").fetchone() == (1,)


def test_an_empty_table_has_its_types(lake):
    table = state([field(1, "list", field(2, "int"))], [])
    assert lake.rows("SELECT count(*), typeof(any_value(c1)) FROM {}", table) == [(0, "INTEGER[]")]


@pytest.mark.parametrize("condition", ["c1 > 5", "c1 = 'nan'::DOUBLE", "c1 <> 1", "NOT c1 <= 1"])
def test_row_groups_with_nan_are_not_skipped(lake, condition):
    fields = [field(1, "double")]
    table = state(fields, [lake.data_file(fields, [1, math.nan, 1, 1], row_group_size=2)])
    assert lake.rows(f"SELECT row_id FROM {{}} WHERE {condition}", table) == [(1,)]
    assert lake.rows("SELECT row_id FROM {} ORDER BY c1 DESC LIMIT 1", table) == [(1,)]


@pytest.mark.parametrize("count", [1, 4, 5, 9000])
def test_deleted_positions_are_left_out(lake, count):
    files = [lake.data_file(NUMBER, np.arange(i, i + 10_000)) for i in (0, 10_000, 20_000)]
    gone = np.random.default_rng(count).choice(10_000, count, replace=False).tolist()
    deletes = [lake.delete_file(files[1], gone), lake.delete_file(files[1], gone[:1])]
    expected = sorted(set(range(30_000)) - {10_000 + position for position in gone})
    rows = lake.rows("FROM {} ORDER BY 1", state(NUMBER, files + deletes))
    assert rows == [(number, number) for number in expected]


def test_one_row_is_fetched_by_its_id(lake):
    table = state(NUMBER, [lake.data_file(NUMBER, part) for part in ([5, 6], [], [7, 8])])
    for row, expected in [(0, [5]), (2, [7]), (3, [8]), (4, [])]:
        scan = Scan(table, [1, ROW_ID], rows=np.array([row]))
        query = Query(lambda relations: f"FROM {relations[0]}", [scan])
        with lake.services.engine.batches(query, lake.backend.work) as reader:
            assert reader.read_all()["c1"].to_pylist() == expected


def test_digits_span_all_files():
    def digits(*stats):
        files = [{"content": 0, "rows": 2, "partition": [], "columns": {"1": s}} for s in stats]
        return state([field(1, "string")], FileSet(files)).digits(1)

    assert digits({"digits": [3, 1, 2]}, {"nulls": 2}, {"digits": [1, 2, 5]}) == (3, 1, 5)
    assert digits({"digits": [3, 1, 2]}, {"nulls": 1}) is None
    assert digits() == (0, 0, 0)


@pytest.mark.parametrize("failing_row", [0, 3_000_000])
@pytest.mark.parametrize(
    "failure", ["error('corrupt ' || i)", "(i + 3e9)::INT", "(i + 2)::INT * 2147483647"]
)
def test_a_data_error_is_told_apart_and_nothing_held_back_is_sent(lake, failure, failing_row):
    sql = f"SELECT CASE WHEN i = {failing_row} THEN {failure} ELSE i END FROM range(3000001) t(i)"
    lake.backend.send_batch = pytest.fail
    with pytest.raises(DataError):
        lake.services.engine.send(Query(lambda _: sql, []), lake.backend, spool_first=True)


def test_sql_that_duckdb_refuses_is_told_apart(lake):
    with pytest.raises(QueryRejected):
        lake.rows("SELECT no_such_function(c1) FROM {}", state(NUMBER, []))


@pytest.mark.parametrize("content", [None, b"", b"not parquet at all"])
def test_a_lost_data_file_is_not_a_data_error(lake, content):
    file = lake.data_file(NUMBER, [1])
    lake.services.storage.delete([file["path"]])
    if content is not None:
        lake.services.storage.put(file["path"], content)
    with pytest.raises(LakeError, match="could not read a data file") as raised:
        lake.rows("FROM {}", state(NUMBER, [file]))
    assert file["path"].removeprefix("file://") in raised.value.detail


@pytest.mark.parametrize("spool_first", [False, True])
def test_batches_are_bounded_by_bytes(lake, spool_first):
    sent = []
    lake.backend.send_batch = sent.append
    sql = "SELECT i, repeat('x', if(i % 20000 < 500, 50000, 1)) FROM range(40000) t(i)"
    lake.services.engine.send(Query(lambda _: sql, []), lake.backend, spool_first=spool_first)
    assert max(batch.nbytes for batch in sent) <= BATCH_BYTES
    assert np.concatenate([batch["i"] for batch in sent]).tolist() == list(range(40_000))


def test_cancelling_interrupts_a_query(lake):
    threading.Timer(0.2, lake.backend.work.cancel).start()
    with pytest.raises(Cancelled):
        lake.rows("SELECT sum(hash(i)) FROM range(1e15::BIGINT) t(i)", state(NUMBER, []))


def test_many_heavy_queries_share_little_memory(tmp_path):
    lake = LakeFiles(tmp_path, memory_mb=100, cache_mb=0)
    table = state(NUMBER, [lake.data_file(NUMBER, np.arange(600_000))])
    sql = """SELECT max(place) FROM
        (SELECT row_number() OVER (ORDER BY hash(c1) || repeat('x', 100)) AS place FROM {})"""
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda _: lake.rows(sql, table), range(6))) == [[(600_000,)]] * 6


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_filter_does_not_fail_on_a_deleted_row(lake, is_copied):
    fields = [field(1, "long"), field(2, "string")]
    file = lake.data_file(fields, [1, 2, 3], ["1", "two", "3"])
    for _ in range(3 * is_copied):
        lake.rows("FROM {}", state(fields, [file]))
    lake.settle()

    def matches(*files):
        scan = Scan(state(fields, files), [2, ROW_ID], filter=Filter("t", "t.c2::INT > 1"))
        query = Query(lambda relations: f"FROM {relations[0]}", [scan])
        with lake.services.engine.batches(query, lake.backend.work) as reader:
            return reader.read_all().to_pylist()

    assert matches(file, lake.delete_file(file, [1])) == [{"c2": "3", "row_id": 2}]
    with pytest.raises(DataError):
        matches(file)


def test_the_few_rows_of_many_row_groups_come_as_one_batch(lake):
    table = state(NUMBER, [lake.data_file(NUMBER, np.arange(50_000), row_group_size=5000)])
    query = lake.query("FROM {} WHERE c1 % 1000 = 0", table)
    with lake.services.engine.batches(query, lake.backend.work) as reader:
        assert [batch["c1"].to_pylist() for batch in reader] == [list(range(0, 50_000, 1000))]


def test_a_large_input_is_not_kept_in_memory(lake):
    schema, before = pa.schema([("n", pa.int64())]), pa.total_allocated_bytes()
    with Spool(lake.services.cache.temp_path) as spool:
        spool.fill(pa.record_batch([pa.repeat(n, 500_000)], schema) for n in range(20))
        table = spool.table(schema)
    assert pa.total_allocated_bytes() - before < table.nbytes / 2
    assert not [*(lake.folder / "files/drafts").iterdir()]
    query = Query(
        lambda _: "SELECT sum(n)::BIGINT AS total FROM input", [], inputs={"input": table}
    )
    with lake.services.engine.batches(query, lake.backend.work) as reader:
        assert reader.read_all().to_pylist() == [{"total": 500_000 * sum(range(20))}]


def test_filters_that_can_fail_read_files_of_earlier_schemas(twins):
    twins.same_as_heap(
        """CREATE TABLE t AS SELECT n AS gone, n AS id, n::text AS s, (n / 8.0)::numeric(6,3) AS x,
          ARRAY[n, 1] AS a FROM generate_series(1, 300) n"""
    )
    twins.same_as_heap("ALTER TABLE t DROP gone, ALTER id TYPE int8, ALTER x TYPE numeric(20,3)")
    twins.same_as_heap("ALTER TABLE t ADD k int")
    twins.same_as_heap("INSERT INTO t VALUES (4000000003, '3', 3, '{3}', 3)")
    twins.same_as_heap("DELETE FROM t WHERE id % 50 = 3 AND id < 300")
    for condition in (
        "id % 10 = 3",
        "id * 1000000000 > 299000000000",
        "s::int % 100 = 3",
        "x * 100000 > 3700000",
        "coalesce(k, 7) % 2 = 1 AND id + 1 < 5",
        "k + 1 IS NULL AND a[1] % 99 = 3",
        "1 / (id - 53) = 1",
    ):
        twins.same_as_heap(f"SELECT * FROM t WHERE {condition}")


def test_a_join_with_a_large_input(twins):
    twins.same_as_heap(
        """CREATE TABLE t AS SELECT generate_series(1, 12000, 7) AS id;
        CREATE TABLE wide USING heap AS
        SELECT n AS id, repeat(md5(n::text), 60) AS body FROM generate_series(1, 12000) n;
        ANALYZE wide"""
    )
    query = "SELECT count(*), sum(length(body || id)) FROM t JOIN wide USING (id)"
    twins.same_as_heap(query)
    assert steps(twins.lake, query) == [PUSHDOWN]


def test_a_scan_that_has_given_rows_is_not_run_again(monkeypatch):
    def fail_in_mid_stream(query, work, spool_first):
        yield pa.record_batch({"c1": [1]})
        raise QueryRejected("0A000", "an internal error of DuckDB")

    monkeypatch.setattr(bound_scans, "choose", Mock())
    monkeypatch.setattr(bound_scans, "parsed", MagicMock())
    scan = bound_scans.BoundScan({"shape": ""}, Mock(), Mock(stream=fail_in_mid_stream))
    with pytest.raises(LakeError, match="could not finish"):
        list(scan.batches(None))
