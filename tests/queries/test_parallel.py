"""What remains in Postgres above a scan or a fragment runs in parallel workers, as on heap."""

import json
import socket
import struct
import threading
from contextlib import ExitStack

import psycopg
import pytest
from support.plans import (
    IN_WORKERS,
    PUSHDOWN,
    SCAN,
    WITH_WORKERS,
    plan_nodes,
    rows_from_sidecar,
    shared_scans,
    steps,
    workers,
)
from support.queries import column
from support.twins import Twins
from support.waiting import wait_until

from pglake.protocol import Frame

# The splitter leaves a volatile function to be called for each row.
SHARED = """
CREATE FUNCTION same(n bigint) RETURNS bigint VOLATILE PARALLEL SAFE LANGUAGE plpgsql
AS 'BEGIN RETURN n; END';
CREATE FUNCTION unsafe(n int) RETURNS int STABLE LANGUAGE plpgsql
AS 'BEGIN RETURN n; EXCEPTION WHEN OTHERS THEN RETURN 0; END';
CREATE TABLE names AS SELECT n AS k, 'name ' || n AS name FROM generate_series(0, 6) n;
ANALYZE names
"""
TABLES = """
CREATE TABLE t AS
SELECT n AS id, n % 7 AS k, md5(n::text) AS body FROM generate_series(1, 40000) n;
CREATE TABLE u AS SELECT n AS k, n * 10 AS weight FROM generate_series(0, 5) n;
CREATE TABLE parts (id int, k int) PARTITION BY LIST (k);
CREATE TABLE part0 PARTITION OF parts FOR VALUES IN (0, 1);
CREATE TABLE part1 PARTITION OF parts FOR VALUES IN (2, 3);
CREATE TABLE part2 PARTITION OF parts DEFAULT USING heap;
INSERT INTO parts SELECT id, k FROM t WHERE id < 9000;
ANALYZE t, u, parts
"""
SUMS = "SELECT k, count(*), sum(same(id)) FROM t GROUP BY k"
JOINED = "SELECT sum(same(id + weight)) FROM t JOIN u USING (k)"
WITH_INPUT = "SELECT name, sum(same(id)) FROM t JOIN names USING (k) GROUP BY 1"
#: DuckDB refuses so long a string, which Postgres makes.
DECLINED = """SELECT count(*), sum(same(id)) FROM t JOIN u USING (k)
    WHERE length(repeat('a', CASE WHEN id = 39999 THEN 3000000 ELSE 1 END + weight)) > 1"""
UNKNOWN = b"does not know this parallel scan"
BUSY = "SELECT count(*) FROM lake_engine.activity"


@pytest.fixture(scope="module")
def pair(cluster, new_database):
    with new_database(in_duckdb=True) as name, ExitStack() as cleanup:
        twins = Twins(lambda: cleanup.enter_context(cluster.connect(name)))
        cluster.execute(SHARED, database=name)
        twins.same_as_heap(TABLES)
        yield twins


@pytest.fixture
def twins(pair):
    """What a test changes is rolled back."""
    with pair.lake.transaction(force_rollback=True), pair.heap.transaction(force_rollback=True):
        pair.lake.execute(WITH_WORKERS)
        yield pair


def test_a_filter_on_an_expression_of_a_merged_subquery(twins):
    query = """SELECT rest, sum(same(id)) FROM (SELECT id, id % 1000 AS rest FROM t) merged
               WHERE rest > 997 GROUP BY ROLLUP (rest)"""
    twins.lake.execute(IN_WORKERS)
    twins.same_as_heap(query)
    assert shared_scans(twins.lake, query)
    twins.same_as_heap("""SELECT u.k, count(same(id)) FROM u LEFT JOIN LATERAL (
        SELECT id, coalesce(weight, 0) + t.k AS mixed FROM t WHERE id < 99) merged ON mixed = 21
        GROUP BY ROLLUP (u.k)""")


def force_parallel_mode(db):
    name = "debug_parallel_query" if db.info.server_version >= 160000 else "force_parallel_mode"
    db.execute(f"SET {name} = on")


@pytest.mark.parametrize(
    "setting",
    [WITH_WORKERS, IN_WORKERS, "SET max_parallel_workers = 0"],
    ids=["all", "workers", "leader"],
)
@pytest.mark.parametrize(
    ("query", "scans"),
    [
        (SUMS, [SCAN]),
        ("SELECT id, body FROM t WHERE same(id) % 1000 = 0 AND k IN (SELECT k FROM u)", [PUSHDOWN]),
        ("SELECT id FROM t WHERE same(id) % 1000 = 0 AND k > (SELECT same(2))", [SCAN]),
        (
            "SELECT count(*) FROM t WHERE same(id) > 0 AND (k = 0 OR 7 / k > 1)",
            [SCAN],
        ),
        (JOINED, [PUSHDOWN]),
        (WITH_INPUT, [PUSHDOWN]),
        (DECLINED, [PUSHDOWN]),
        ("SELECT count(*) FROM t JOIN u ON same(t.k) = u.k OR id = weight", [SCAN]),
        ("SELECT sum(same(id)) FROM parts", [SCAN, SCAN]),
        ("SELECT count(*) FROM (SELECT FROM t WHERE same(id) % 2 = 0 LIMIT 10) s", [SCAN]),
    ],
)
def test_each_row_goes_to_one_process(twins, setting, query, scans):
    twins.lake.execute(setting)
    twins.same_as_heap(query)
    if setting == IN_WORKERS:
        assert shared_scans(twins.lake, query) == scans


def test_one_process_runs_a_declined_fragment(twins):
    twins.lake.execute("SET max_parallel_workers = 0")
    assert {"Gather", "Declined"} <= set(steps(twins.lake, DECLINED))


def test_uncommitted_rows_and_deletes(twins):
    twins.lake.execute(IN_WORKERS)
    twins.same_as_heap("INSERT INTO t SELECT -id, k FROM t WHERE id < 3000")
    twins.same_as_heap("DELETE FROM t WHERE id % 5 = 0; UPDATE u SET weight = weight + 1")
    for query in (SUMS, JOINED, DECLINED):
        twins.same_as_heap(query)
        assert shared_scans(twins.lake, query)


def test_buffered_rows_files_and_earlier_versions(db, cluster):
    path = cluster.scratch_folder() / "t.parquet"
    db.execute(f"""{SHARED}; {IN_WORKERS};
        CREATE TABLE t USING iceberg AS SELECT n FROM generate_series(1, 2000) n;
        ALTER TABLE t SET (flush_interval = '1h')""")
    db.execute(f"COPY t TO '{path.as_uri()}'; SELECT lake_iceberg.create_tag('t', 'old')")
    db.execute(f"CREATE FOREIGN TABLE f () SERVER pg_lake OPTIONS (path '{path.as_uri()}')")
    db.execute("INSERT INTO t VALUES (5)")
    for source, more in (("t", 5), ("f", 0), ("lake_iceberg.at(NULL::t, 'old')", 0)):
        query = f"SELECT sum(same(n)) FROM {source}"
        assert column(db, query) == [2001000 + more]
        assert shared_scans(db, query)
    db.execute("SELECT lake_iceberg.flush('t')")


@pytest.mark.parametrize("inner", [SUMS, WITH_INPUT, DECLINED])
def test_a_gather_that_is_run_again(twins, inner):
    twins.lake.execute("SET enable_material = off; SET enable_hashagg = off")
    query = f"SELECT * FROM (VALUES (1), (2), (3)) v LEFT JOIN ({inner}) s ON true"
    twins.same_as_heap(query)
    gathers = [node for node in plan_nodes(twins.lake, query) if "Workers Planned" in node]
    assert [node["Actual Loops"] for node in gathers] == [3]


def test_a_kept_plan_prunes_partitions_and_takes_new_parameters(twins):
    twins.lake.execute(f"{IN_WORKERS}; SET plan_cache_mode = force_generic_plan")
    twins.same_as_heap("PREPARE p AS SELECT sum(same(id)) FROM parts WHERE k = $1 AND id > $2 + 1")
    for values in ("0, 5", "3, 8000", "6, 0"):
        twins.same_as_heap(f"EXECUTE p ({values})")
    assert shared_scans(twins.lake, "EXECUTE p (2, 0)") == [SCAN]


def test_the_sidecar_still_filters(twins):
    for bound in ("length(current_database()) * 0 + 100", "(SELECT max(weight) FROM u) * 2"):
        query = f"SELECT sum(same(id)) FROM t WHERE id <= {bound}"
        twins.same_as_heap(query)
        assert rows_from_sidecar(twins.lake, query) < 110


def test_what_workers_must_not_do(twins):
    twins.same_as_heap("CREATE TEMP TABLE mine USING heap AS TABLE names")
    force_parallel_mode(twins.lake)
    for query in (
        "SELECT same(id) FROM (SELECT id FROM t JOIN u USING (k) ORDER BY -id LIMIT 3000) s",
        "SELECT sum(same(id)) FROM t JOIN u USING (k) WHERE weight > unsafe(1)",
        f"{DECLINED} AND k IN (SELECT k FROM mine)",
    ):
        twins.same_as_heap(query, ordered=True)
        assert not shared_scans(twins.lake, query)


def test_forced_parallel_mode(twins):
    twins.lake.execute("RESET parallel_setup_cost; RESET min_parallel_table_scan_size")
    force_parallel_mode(twins.lake)
    for query in (SUMS, JOINED, WITH_INPUT, DECLINED, "TABLE u", "SELECT count(*) FROM parts"):
        twins.same_as_heap(query)
    assert "Declined" not in steps(twins.lake, WITH_INPUT)
    twins.same_as_heap("CREATE TABLE made AS SELECT same(id) FROM t; TABLE made")


def test_workers_go_where_they_pay(twins):
    twins.lake.execute("RESET parallel_setup_cost; RESET parallel_tuple_cost")
    assert workers(twins.lake, SUMS)
    assert workers(twins.lake, "SELECT id FROM t WHERE same(id) = 5")
    assert not workers(twins.lake, "SELECT sum(same(id)) FROM t WHERE id < 50")
    assert not workers(twins.lake, "SELECT sum(same(k)) FROM u")


def test_an_error_or_a_cancel_ends_the_sidecars_work(twins, cluster):
    lake = twins.lake
    endless = (
        "SELECT sum(same(a.id)) FROM t a, t b, t c WHERE length(a.body || b.body || c.body) = 5"
    )
    lake.execute(IN_WORKERS)
    with cluster.connect(lake.info.dbname) as watcher:
        with pytest.raises(psycopg.errors.DivisionByZero), lake.transaction():
            lake.execute("SELECT sum(1 / same(id - 20000)) FROM t")
        wait_until(lambda: column(watcher, BUSY) == [0])
        drawing = "SELECT FROM lake_engine.activity WHERE request = 'draw'"
        canceller = threading.Thread(
            target=lambda: wait_until(lambda: watcher.execute(drawing).rowcount) and lake.cancel()
        )
        canceller.start()
        with pytest.raises(psycopg.errors.QueryCanceled), lake.transaction():
            lake.execute(endless)
        canceller.join()
        wait_until(lambda: column(watcher, BUSY) == [0])
    twins.same_as_heap(SUMS)


def test_a_ticket_serves_only_its_role_and_statement(cluster):
    def conversation(op, role, **members):
        connection = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(str(cluster.socket))
        request = json.dumps({"op": op, "role": role, **members}).encode()
        connection.sendall(struct.pack("=II", Frame.JSON, len(request)) + request)
        with connection.makefile("rb") as frames:
            kind, size = struct.unpack("=II", frames.read(8))
            return connection, kind, frames.read(size)

    def draw(role):
        return conversation("draw", role, ticket=ticket, scan=0, run=1)[1:]

    with ExitStack() as cleanup:
        leader, _, reply = conversation("ticket", 10)
        [ticket] = json.loads(reply)["ticket"]
        assert UNKNOWN in conversation("share", 11, ticket=ticket, scan=0, rows=1)[2]
        # A scan that could not be bound is there all the same, to be declined.
        assert UNKNOWN not in conversation("share", 10, ticket=ticket, scan=0, rows=1)[2]
        assert UNKNOWN in draw(11)[1]
        assert [draw(10)[0], draw(10)[0]] == [Frame.DECLINE, Frame.END]
        leader.close()
        wait_until(lambda: UNKNOWN in draw(10)[1])
