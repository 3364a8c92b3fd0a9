"""Tables, rows and select lists without columns, which Postgres writes as null lists."""

import pytest
from support.dumps import dump_and_restore
from support.queries import column

pytestmark = pytest.mark.in_duckdb

QUERIES = [
    "SELECT * FROM no_columns n, LATERAL (VALUES (n.*)) v",
    "SELECT * FROM no_columns n, LATERAL (VALUES (n.*), (n.*)) v, t",
    "SELECT count(*) FROM t, LATERAL (SELECT) s, LATERAL (VALUES (s.*), (s.*)) v",
    "SELECT n, ROW(n.*), ROW(), n IS NULL FROM no_columns n",
    "SELECT j FROM (no_columns a JOIN no_columns b ON true) j",
    "SELECT count(*) FROM no_columns a NATURAL FULL JOIN no_columns b",
    "SELECT FROM t UNION SELECT FROM t",
    "SELECT FROM t UNION ALL TABLE no_columns",
    "SELECT FROM t INTERSECT SELECT FROM t",
    "SELECT FROM t INTERSECT ALL SELECT FROM t WHERE id > 1",
    "SELECT FROM t EXCEPT SELECT FROM t WHERE id > 1",
    "SELECT FROM t EXCEPT ALL SELECT FROM t WHERE id > 1",
    "SELECT FROM t ORDER BY id LIMIT 2",
    "SELECT FROM t GROUP BY () HAVING true",
    "SELECT FROM t GROUP BY id % 2",
    "SELECT id FROM t WHERE EXISTS (SELECT FROM plain) AND NOT EXISTS (TABLE no_columns)",
    "SELECT count(*) FROM t, plain",
    "SELECT count(*) FROM t, (SELECT FROM plain LIMIT 1) p",
    "WITH c AS MATERIALIZED (SELECT FROM t) SELECT count(*) FROM c a, c b",
    "WITH RECURSIVE c AS (SELECT FROM t UNION ALL SELECT FROM c WHERE false) TABLE c",
    "SELECT count(*) OVER () FROM (SELECT FROM t) s",
    "SELECT id FROM t WHERE ROW(id) IN (SELECT 1) OR ROW() IS NULL",
]


def test_the_answers_are_those_of_heap(twins):
    twins.same_as_heap(
        """CREATE TABLE no_columns (); CREATE TABLE t AS SELECT generate_series(1, 3) id;
           CREATE TABLE plain USING heap AS SELECT FROM t"""
    )
    for query in QUERIES:
        twins.same_as_heap(query)


@pytest.mark.parametrize("options", ["", "WITH (flush_interval = '1h', format_version = 3)"])
def test_rows_without_columns_are_kept(cluster, twins, open_database, options):
    twins.heap.execute("CREATE TABLE t ()")
    twins.lake.execute(f"CREATE TABLE t () {options}")
    for change in (
        "INSERT INTO t DEFAULT VALUES",
        "INSERT INTO t SELECT FROM generate_series(1, 300)",
        "DELETE FROM t WHERE ctid IN (SELECT ctid FROM t LIMIT 5)",
        "BEGIN; INSERT INTO t SELECT FROM generate_series(1, 130000)",
        "DELETE FROM t WHERE ctid IN (SELECT ctid FROM t LIMIT 5)",
        "COMMIT",
        "DELETE FROM t WHERE ctid IN (SELECT ctid FROM t LIMIT 5)",
        "INSERT INTO t SELECT FROM generate_series(1, 130000)",
        "DELETE FROM t WHERE ctid IN (SELECT ctid FROM t OFFSET 30)",
        "INSERT INTO t TABLE t",
        "VACUUM FULL t",
        "ANALYZE t",
        "ALTER TABLE t ADD a int; INSERT INTO t VALUES (1)",
        "ALTER TABLE t ADD b int DEFAULT 2",
        "ALTER TABLE t DROP a, DROP b",
        "VACUUM FULL t",
        "CREATE TABLE u AS TABLE t",
    ):
        twins.same_as_heap(change)
        twins.same_as_heap("SELECT count(*), min(t::text) FROM t")
        twins.same_as_heap("SELECT count(*) FROM t")
    twins.same_as_heap("TABLE u")
    dump_and_restore(cluster, twins.lake, copy := open_database()())
    assert column(copy, "SELECT count(*) FROM iceberg.t, iceberg.u") == [61 * 61]
    for db in (twins.lake, copy):
        db.execute("DROP TABLE iceberg.t, iceberg.u")  # in pyiceberg, no columns make no rows
