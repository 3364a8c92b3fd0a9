"""Rows that the sidecar writes, and upserts of many rows, keep keys and indexes true."""

import psycopg
import pytest
from support.indexes import index_faults
from support.queries import column, messages

TABLE = """CREATE TABLE t (id int PRIMARY KEY, day date, note text);
    CREATE INDEX ON t (day, lower(note));
    CREATE TABLE source AS
    SELECT n, date '2020-01-01' + n % 9 AS day, md5(n::text) FROM generate_series(1, 5000) n"""
CONDITIONS = ["id > 0", "day = '2020-01-03' AND lower(note) > '8'"]


@pytest.fixture(autouse=True)
def table(twins, lake):
    twins.same_as_heap(TABLE)
    yield
    twins.same_as_heap("TABLE t")
    assert list(index_faults(lake, "t", CONDITIONS)) == []


@pytest.mark.in_duckdb
def test_direct_writes(twins, lake):
    lake.execute("SET client_min_messages = debug1")
    notices = messages(lake)
    twins.same_as_heap("INSERT INTO t TABLE source")
    twins.same_as_heap("UPDATE t SET day = day + 1 WHERE id % 2 = 0")
    assert notices.count("the sidecar handled the rows by itself") == 2
    twins.same_error("INSERT INTO t SELECT n + 4999, day FROM source")
    twins.same_error("INSERT INTO t SELECT 6000 + n / 2, day FROM source")
    twins.same_as_heap("BEGIN; INSERT INTO t SELECT -n FROM source; DELETE FROM t WHERE id = -7")
    twins.same_as_heap("SELECT * FROM t WHERE id IN (-6, -7, 7); COMMIT")


def test_copy_names_the_line_of_a_duplicate(twins, lake):
    def load(db, ids):
        with db.cursor().copy("COPY t FROM STDIN") as copy:
            copy.write("".join(f"{n}\t2020-01-03\t{n:0900}\n" for n in ids))

    for db in (lake, twins.heap):
        with pytest.raises(psycopg.errors.UniqueViolation) as error:
            load(db, [*range(1, 5000), 17, *range(5000, 10_000)])
        assert error.value.diag.context == "COPY t, line 5000"
        load(db, range(1, 10_000))
    assert column(lake, "SELECT day::text FROM t WHERE id = 4321") == ["2020-01-03"]


def test_an_upsert_of_many_rows(twins, lake):
    upsert = "INSERT INTO t {} ON CONFLICT (id) DO UPDATE SET day = t.day + 1 RETURNING id, day"
    twins.same_as_heap("INSERT INTO t SELECT n * 2, day, md5 FROM source")
    twins.same_as_heap(upsert.format("TABLE source"))
    twins.same_error(upsert.format("SELECT n % 4000 FROM source"))
    twins.same_error(
        upsert.format("SELECT CASE WHEN n < 900 THEN n ELSE -(n % 4000) END FROM source")
    )
    twins.same_as_heap("INSERT INTO t SELECT -(n % 4000) FROM source ON CONFLICT DO NOTHING")
