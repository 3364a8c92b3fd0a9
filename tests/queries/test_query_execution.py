"""Plans that are cached, rescanned, rechecked or run in parts."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from support.plans import PUSHDOWN, SCAN, plan_nodes, rows_from_sidecar, steps
from support.random_queries import tables
from support.waiting import wait_until

NUMBERS = "CREATE TABLE t AS SELECT n AS id, n % 10 AS k FROM generate_series(1, {}) n"


def test_a_generic_plan_follows_data_parameters_and_schema(twins):
    twins.same_as_heap(NUMBERS.format(100) + "; SET plan_cache_mode = force_generic_plan")
    twins.same_as_heap(
        "PREPARE q(int, int[]) AS SELECT sum(id) FROM t WHERE id > $1 AND k = ANY($2)"
    )
    for change in (
        "SELECT",
        "INSERT INTO t VALUES (500, 1)",
        "ALTER TABLE t RENAME TO old; CREATE TABLE t AS SELECT 1 AS k, 70 AS id",
        "CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (1, 99)",
        "TRUNCATE t",
    ):
        twins.same_as_heap(change)
        for arguments in ("50, '{1,2}'", "NULL, '{1}'", "0, '{}'", "0, NULL"):
            twins.same_as_heap(f"EXECUTE q({arguments})")
    twins.same_as_heap("DROP TABLE t CASCADE")
    twins.same_error("EXECUTE q(1, '{1}')")


def test_a_cached_plan_locks_its_tables(db):
    db.execute("CREATE TABLE t (id int) USING iceberg; PREPARE q AS SELECT count(*) FROM t")
    db.execute("EXECUTE q")
    with db.transaction():
        db.execute("EXECUTE q")
        locks = "SELECT mode FROM pg_locks WHERE relation = 't'::regclass"
        assert db.execute(locks).fetchall() == [("AccessShareLock",)]


def test_stable_expressions_are_evaluated_for_each_execution(twins):
    twins.same_as_heap(NUMBERS.format(100))
    twins.same_as_heap("PREPARE q AS SELECT count(*) FROM t WHERE id < current_setting('a.b')::int")
    for value in ("5", "50", "x"):
        twins.same_as_heap(f"SET a.b = {value}")
        twins.same_outcome("EXECUTE q")


def test_plpgsql_variables_and_cursors(twins):
    twins.same_as_heap(NUMBERS.format(100))
    twins.same_as_heap(
        """CREATE FUNCTION f() RETURNS SETOF bigint LANGUAGE plpgsql AS $$
        DECLARE r record; total bigint;
        BEGIN
          FOR r IN SELECT DISTINCT k FROM t ORDER BY k LOOP
            INSERT INTO t VALUES (1000, r.k + 1);
            BEGIN
              SELECT sum(id / (r.k - 7)) INTO total FROM t WHERE k = r.k;
            EXCEPTION WHEN division_by_zero THEN total := -1;
            END;
            RETURN NEXT total;
          END LOOP;
        END $$"""
    )
    twins.same_as_heap("SELECT f()", ordered=True)


def test_cursors_scroll_and_keep_their_snapshot(twins):
    twins.same_as_heap(NUMBERS.format(50000))
    twins.same_as_heap("BEGIN; DECLARE a SCROLL CURSOR FOR SELECT id FROM t ORDER BY id")
    twins.same_as_heap("DECLARE b CURSOR WITH HOLD FOR SELECT id FROM t ORDER BY id DESC")
    twins.same_as_heap("DELETE FROM t WHERE id % 2 = 0")
    for step in ("FETCH 3 a", "FETCH 2 b", "FETCH LAST a", "FETCH BACKWARD 2 a", "FETCH FIRST a"):
        twins.same_as_heap(step, ordered=True)
    twins.same_as_heap("COMMIT")
    twins.same_as_heap("FETCH 2 b", ordered=True)


def test_a_table_cannot_change_shape_under_a_cursor(twins):
    twins.same_as_heap(NUMBERS.format(10))
    for change in ("TRUNCATE t", "DROP TABLE t", "ALTER TABLE t DROP k"):
        twins.same_as_heap("BEGIN; DECLARE c CURSOR FOR SELECT sum(k) FROM t")
        twins.same_error(change)
        twins.same_as_heap("ROLLBACK")


def test_filters_reach_the_heap_half_of_a_union(twins):
    twins.same_as_heap(NUMBERS.format(100))
    twins.same_as_heap(
        """CREATE TABLE recent USING heap AS SELECT -id AS id, k FROM t;
        CREATE VIEW everything AS SELECT id, k FROM t UNION ALL SELECT id, k FROM recent"""
    )
    twins.same_as_heap("SELECT * FROM everything WHERE k = 3 AND id % 20 <> 3")
    twins.same_as_heap("CREATE INDEX ON recent (id); SET enable_seqscan = off; BEGIN")
    query = "SELECT count(*) FROM everything WHERE id = -3"
    assert steps(twins.lake, query) == [PUSHDOWN]
    fetched = "SELECT pg_stat_get_xact_numscans('recent_id_idx'::regclass)"
    assert twins.lake.execute(fetched).fetchone() == (1,)
    twins.same_as_heap(query)
    twins.same_as_heap("COMMIT")


@pytest.mark.parametrize("rows", [300, 30000])
def test_rescans(twins, rows):
    twins.same_as_heap(NUMBERS.format(rows) + "; SET work_mem = '64kB'; SET enable_material = off")
    for inner in (
        "SELECT to_postgres(sum(k)) FROM t WHERE id < g",
        "SELECT EXISTS (SELECT FROM t WHERE to_postgres(id) = g * g * 40)",
        "SELECT to_postgres(max(c)) FROM (SELECT k, count(*) c FROM t GROUP BY k) s WHERE k = g",
    ):
        twins.same_as_heap(f"SELECT g, ({inner}) FROM generate_series(1, 30) g")


def test_a_recheck_sees_the_same_joined_row(connect):
    first, second = connect(), connect()
    first.execute(
        """CREATE TABLE t USING iceberg AS SELECT n AS id, n % 3 AS k FROM generate_series(1, 30) n;
        CREATE TABLE totals (k int, n bigint); INSERT INTO totals VALUES (1, 0), (2, 0)"""
    )
    for source, expected in (
        ("(SELECT k, sum(id) AS id FROM t GROUP BY k)", [(1, 1145), (2, 1155)]),
        ("(SELECT * FROM t WHERE id IN (4, 8))", [(1, 1004), (2, 1008)]),
    ):
        update = f"UPDATE totals SET n = n + s.id FROM {source} s WHERE s.k = totals.k"
        with ThreadPoolExecutor() as pool:
            with first.transaction():
                first.execute("UPDATE totals SET n = 1000")
                waiting = pool.submit(second.execute, update)
                blocked = f"SELECT pg_blocking_pids({second.info.backend_pid}) <> '{{}}'"
                wait_until(lambda blocked=blocked: first.execute(blocked).fetchone()[0])
            waiting.result()
        assert first.execute("SELECT * FROM totals ORDER BY k").fetchall() == expected


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE t SET k = s.k FROM s WHERE s.id = t.id",
        "DELETE FROM t USING s WHERE s.id = t.id AND s.k = t.k",
        "DELETE FROM t WHERE id IN (SELECT id FROM s)",
        "UPDATE t SET k = 0 FROM (SELECT nextval('q') * 7 AS id FROM s) v WHERE v.id = t.id",
        "MERGE INTO t USING s ON s.id = t.id WHEN MATCHED THEN UPDATE SET k = s.k"
        " WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.k)",
        "MERGE INTO t USING (VALUES (5, 1)) s(id, k) ON s.id = t.id WHEN MATCHED THEN DELETE"
        " WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.k)",
    ],
)
def test_a_join_fetches_only_the_matching_rows_of_its_target(twins, change):
    twins.same_as_heap(NUMBERS.format(30000) + "; CREATE SEQUENCE q")
    twins.same_as_heap(
        "CREATE TABLE s USING heap AS SELECT nullif(n * 401, 401) AS id, n % 10 AS k"
        " FROM generate_series(1, 100) n; ANALYZE s"
    )
    assert rows_from_sidecar(twins.lake, change) <= 100
    twins.same_as_heap("ALTER SEQUENCE q RESTART")
    twins.same_as_heap(change)
    twins.same_as_heap("SELECT count(*), sum(id), sum(k * id) FROM t")


def test_merge_still_sees_rows_that_the_source_lacks(twins):
    if twins.lake.info.server_version < 170000:
        pytest.skip("WHEN NOT MATCHED BY SOURCE came with Postgres 17")
    twins.same_as_heap(NUMBERS.format(30000))
    twins.same_as_heap(
        "MERGE INTO t USING generate_series(1, 9) s ON s = id"
        " WHEN NOT MATCHED BY SOURCE THEN DELETE"
    )
    twins.same_as_heap("TABLE t")


def test_explain_counts_files_and_names_what_stays_in_postgres(db):
    db.execute("CREATE TABLE t (id int, note text) USING iceberg")
    for start in (0, 100, 200):
        db.execute(f"INSERT INTO t SELECT n, 'x' FROM generate_series({start}, {start} + 99) n")
    (node,) = plan_nodes(db, "SELECT count(*) FROM t WHERE id > %s", [150], "COSTS")
    assert node["Custom Plan Provider"] == PUSHDOWN
    assert (node["Data Files Scanned"], node["Data Files Skipped"]) == (2, 1)
    assert "count(" in node["Vectorized SQL"]
    assert "Not Vectorized Constructs" not in node

    query = "SELECT id FROM t WHERE id = ANY('{1,2}') AND to_postgres(note) = 'x'"
    (node,) = plan_nodes(db, query)
    assert node["Custom Plan Provider"] == SCAN
    assert (node["Data Files Scanned"], node["Data Files Skipped"]) == (1, 2)
    assert "to_postgres" in " ".join(node["Not Vectorized Constructs"])
    for form in ("TEXT", "XML", "YAML"):
        lines = db.execute(f"EXPLAIN (VERBOSE, FORMAT {form}) {query}").fetchall()
        assert "Data Files Skipped" in str(lines).replace("-", " ")


def test_a_query_without_iceberg_tables_needs_no_python(connect):
    connect().execute("CREATE TABLE t (id int) USING iceberg; CREATE TABLE plain (id int)")
    fresh = connect()
    fresh.execute("SELECT count(*) FROM plain, generate_series(1, 3)")
    with open(f"/proc/{fresh.info.backend_pid}/maps") as libraries:
        assert "plpython" not in libraries.read()


def test_an_unknown_sampling_method_is_refused(db):
    db.execute("CREATE TABLE t (id int) USING iceberg; CREATE EXTENSION tsm_system_rows")
    with pytest.raises(psycopg.errors.FeatureNotSupported):
        db.execute("SELECT * FROM t TABLESAMPLE system_rows(1)")


def test_aggregates_over_heap_and_iceberg_partitions(twins):
    twins.same_as_heap(
        """CREATE TABLE events (gone int, day int, kind text, amount numeric(6,2))
          PARTITION BY RANGE (day);
        ALTER TABLE events DROP gone;
        CREATE TABLE old (amount numeric(6,2), kind text, day int);
        CREATE TABLE recent (LIKE events) USING heap;
        ALTER TABLE events ATTACH PARTITION old FOR VALUES FROM (0) TO (90);
        ALTER TABLE events ATTACH PARTITION recent FOR VALUES FROM (90) TO (100);
        INSERT INTO events SELECT n % 100, n % 3, n / 4.0 FROM generate_series(1, 500) n"""
    )
    query = "SELECT kind, count(*), sum(amount) FROM events WHERE day > 80 GROUP BY 1"
    twins.same_as_heap(f"PREPARE q AS {query}")
    twins.same_as_heap("EXECUTE q")
    assert steps(twins.lake, query) == [PUSHDOWN]
    twins.same_as_heap("SELECT count(*) FROM events GROUP BY tableoid")
    twins.same_as_heap("SELECT count(*) FROM events WHERE to_postgres(day) < 5")
    twins.same_error("SELECT sum(1 / (day - 5)) FROM events")
    twins.same_as_heap("CREATE TABLE rest PARTITION OF events DEFAULT")
    twins.same_as_heap("INSERT INTO events VALUES (200, 'new', 1)")
    twins.same_as_heap("EXECUTE q")


@pytest.mark.in_duckdb
def test_postgres_answers_after_a_fault_in_duckdb(cluster, twins):
    twins.same_as_heap(tables(3))
    twins.same_as_heap(
        """SELECT bool_or((SELECT bool_or(q.b) FROM p q WHERE q.f IN (0, p.f))) OVER (ORDER BY i)
        FROM p WHERE (
            SELECT x FROM (
                SELECT bool_or(y = 1) AS x
                FROM LATERAL (SELECT NULL::int AS y FROM r WHERE p.s ILIKE 'b%' GROUP BY ()) a
                WHERE p.e LIKE 'a_') b
            ORDER BY 1 DESC LIMIT 2 OFFSET 1)"""
    )
    assert len(cluster.new_rejections()) == 1


def test_namesakes_of_the_extension_s_functions_are_left_alone(cluster):
    with cluster.connect("template1") as db, db.transaction(force_rollback=True):
        db.execute(
            """CREATE SCHEMA pglake; CREATE SCHEMA lake_iceberg;
            CREATE FUNCTION pglake.pg_table_size(regclass) RETURNS bigint RETURN -1;
            CREATE FUNCTION lake_iceberg.at(int, int) RETURNS SETOF int RETURN 1"""
        )
        query = "SELECT pg_table_size('pg_class') > 0, * FROM lake_iceberg.at(1, 2)"
        assert db.execute(query).fetchall() == [(True, 1)]


@pytest.mark.parametrize("locking", ["", "FOR UPDATE"])
def test_where_current_of(twins, locking):
    twins.same_as_heap("CREATE TABLE t AS SELECT generate_series(1, 9) AS id")
    twins.same_as_heap(f"BEGIN; DECLARE c CURSOR FOR SELECT id * 2 FROM t WHERE id > 2 {locking}")
    update = "UPDATE t SET id = id + 10 WHERE CURRENT OF c RETURNING id"
    for step in (
        "FETCH 2 c",
        update,
        update,
        "FETCH c",
        "DELETE FROM t WHERE CURRENT OF c",
        update,
    ):
        twins.same_as_heap(step)
    twins.same_outcome("FETCH BACKWARD 2 c")
    twins.same_outcome(update)
    twins.same_as_heap("COMMIT; TABLE t")


def test_a_subquery_that_is_not_needed_is_not_run(twins):
    twins.same_as_heap(NUMBERS.format(100) + "; CREATE TABLE two USING heap AS VALUES (1), (2)")
    for statement in (
        "UPDATE t SET k = (TABLE two) WHERE id < 0",
        "DELETE FROM t WHERE CASE WHEN k > 20 THEN id = (TABLE two) END",
        "SELECT to_postgres(id) FROM t WHERE coalesce(k, (TABLE two)) = 1",
    ):
        twins.same_as_heap(statement)
    newer = "SELECT to_postgres(id) FROM t WHERE id > coalesce((SELECT 49 * count(*) FROM two), 0)"
    assert rows_from_sidecar(twins.lake, newer) == 2
