"""Reading rows through an index."""

from support.indexes import BY_INDEX
from support.queries import column


def test_a_lossy_bitmap(db):
    query = "SELECT id FROM t WHERE code = 1"
    db.execute("""CREATE TABLE t USING iceberg WITH (flush_interval = '1h')
                  AS SELECT n AS id, n % 250 AS code FROM generate_series(1, 300000) n;
                  CREATE INDEX ON t (code) WHERE code = 1""")
    db.execute("DELETE FROM t WHERE id IN (251, 252); UPDATE t SET code = 1 WHERE id = 5")
    db.execute(f"{BY_INDEX}; SET enable_indexscan = off; SET work_mem = 64")
    db.execute("BEGIN; INSERT INTO t SELECT -n, n % 2 FROM generate_series(1, 700) n")
    expected = {*range(1, 300000, 250), *range(-699, 0, 2), 5} - {251}
    assert sorted(column(db, query)) == sorted(expected)
    assert "lossy" in "".join(column(db, f"EXPLAIN (ANALYZE, TIMING off) {query}"))
    db.execute("COMMIT")


def test_whole_rows_are_sorted_as_they_come_from_an_index(twins):
    """From a block, from the buffer and from the transaction's stream."""
    fill = "INSERT INTO t SELECT n, ARRAY[md5(n::text)] FROM generate_series({}, {}) n"
    twins.same_as_heap(f"CREATE TABLE t (id int PRIMARY KEY, notes text[]); {fill.format(1, 50)}")
    twins.same_as_heap(f"BEGIN; {fill.format(51, 1000)}; {BY_INDEX}")
    twins.same_as_heap("SELECT * FROM t WHERE id > 0 ORDER BY notes", ordered=True)
    twins.same_as_heap("COMMIT")


def test_a_scan_stands_in_for_indexes_that_are_disabled(db):
    plan = "EXPLAIN SELECT * FROM t WHERE id = 1"
    db.execute("CREATE TABLE t (id int PRIMARY KEY) USING iceberg; INSERT INTO t VALUES (1)")
    assert "Index" in "".join(column(db, plan))
    db.execute("SET enable_indexscan = off; SET enable_bitmapscan = off")
    assert "Index" not in "".join(column(db, plan))
