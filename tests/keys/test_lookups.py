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
