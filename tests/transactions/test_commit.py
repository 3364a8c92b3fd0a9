"""A commit that cannot publish: it can be ended, and other extensions have not committed yet."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from psycopg import sql
from pyiceberg.types import LongType
from support.cluster import running_cluster
from support.faults import FaultyStore, limit_file_size
from support.peers.extensions import build_library
from support.peers.seaweed import seaweed
from support.queries import column, sorted_column
from support.twins import outcome
from support.waiting import wait_until

MOVE = "WITH m AS (DELETE FROM remote RETURNING *) INSERT INTO t TABLE m"
#: In each, the connection first uses postgres_fdw at another moment.
MOVES = {
    "one statement": MOVE,
    "after the insert": "BEGIN; INSERT INTO t VALUES (1), (2); DELETE FROM remote; COMMIT",
    "utility statement": "INSERT INTO t VALUES (1), (2); TRUNCATE remote",
    "procedure": f"DO $$ BEGIN {MOVE}; COMMIT; END $$",
    "deferred trigger": "INSERT INTO deferring VALUES (1)",
    "held cursor": "DECLARE c CURSOR WITH HOLD FOR SELECT move()",
}
DEFERRING = """
CREATE FUNCTION move() RETURNS void LANGUAGE plpgsql AS $$ BEGIN {}; END $$;
CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM move(); RETURN NULL; END $$;
CREATE TABLE deferring (n int) USING heap;
CREATE CONSTRAINT TRIGGER fire AFTER INSERT ON deferring INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION fire()
"""


@pytest.fixture
def remote(db):
    """The foreign table `remote` leads back to `source`, in the same database."""
    script = """
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER self FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host {}, port {}, dbname {});
        CREATE USER MAPPING FOR postgres SERVER self OPTIONS (password {});
        CREATE TABLE source USING heap AS SELECT generate_series(1, 2) AS n;
        CREATE FOREIGN TABLE remote (n int) SERVER self OPTIONS (table_name 'source')"""
    at = db.info
    db.execute(sql.SQL(script).format(at.host, str(at.port), at.dbname, at.password))


def both_sides(db):
    return sorted_column(db, "TABLE source"), sorted_column(db, "TABLE t")


@contextmanager
def hanging_sidecar(cluster):
    pid = cluster.sidecar_pid()
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_rows_stay_on_the_remote_server_if_they_cannot_be_published(
    cluster, db, connect, remote, move
):
    db.execute(f"CREATE TABLE t (n int) USING iceberg; {DEFERRING.format(MOVE)}")
    with limit_file_size(cluster, 0):
        assert "File too large" in outcome(connect(), move).message
    assert both_sides(db) == ([1, 2], [])
    connect().execute(move)
    assert both_sides(db) == ([], [1, 2])


def test_rows_stay_on_the_remote_server_while_the_store_is_unavailable(minio, db, remote):
    with FaultyStore() as store:
        store.put_before(db, location := minio.location())
        try:
            db.execute(f"CREATE TABLE t (n int) USING iceberg WITH (location = '{location}/t')")
            store.coming.extend(["503"] * 1000)
            db.execute("SET statement_timeout = '1s'")
            assert outcome(db, MOVE).sqlstate == "57014"
            db.execute("RESET statement_timeout")
        finally:
            db.execute("SELECT lake.drop_credentials(%s)", [location])
    assert both_sides(db) == ([1, 2], [])


def test_rows_stay_on_the_remote_server_if_another_catalog_refuses(db, connect, space, remote):
    db.execute("CREATE TABLE t (n int) USING iceberg WITH (catalog = 'far')")
    db.execute(f"BEGIN; {MOVE}")
    seaweed().pyiceberg().load_table((space, "t")).update_schema().add_column(
        "more", LongType()
    ).commit()
    assert outcome(db, "COMMIT").sqlstate == "40001"
    assert both_sides(db) == ([1, 2], [])


@pytest.mark.no_pyiceberg_check
@pytest.mark.parametrize("options", ["", "WITH (flush_interval = '1h')"])
def test_another_callback_reads_and_writes_a_published_table(cluster, db, options):
    db.execute(f"CREATE TABLE t (n int) USING iceberg {options}")
    db.execute(f"LOAD '{build_library('late_writer', cluster.scratch_folder())}'")
    db.execute(
        """SET LOCAL late_writer.statement = 'INSERT INTO t SELECT sum(n) FROM t';
        INSERT INTO t VALUES (1), (2)"""
    )
    assert sorted_column(db, "TABLE t") == [1, 2, 3]


def test_another_callback_reads_no_mix_of_two_versions(cluster, db, connect):
    db.execute("CREATE TABLE t USING iceberg AS SELECT 1 AS n")
    db.execute(f"LOAD '{build_library('late_writer', cluster.scratch_folder())}'")
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO t VALUES (2)")
    db.execute("SET LOCAL late_writer.statement = 'TABLE t'")
    connect().execute("INSERT INTO t VALUES (3)")
    assert outcome(db, "COMMIT").sqlstate == "40001"
    assert sorted_column(db, "TABLE t") == [1, 3]


def test_a_write_after_the_last_chance_to_publish_is_refused():
    with running_cluster() as cluster:
        libraries = str(build_library("late_writer", cluster.scratch_folder())), "pglake"
        cluster.execute("ALTER SYSTEM SET shared_preload_libraries = {}, {}", *libraries)
        cluster.restart()
        with cluster.connect() as db:
            db.execute("CREATE TABLE t USING iceberg AS SELECT 1 AS n")
            for change in ("INSERT INTO t VALUES (2)", "DELETE FROM t", "TRUNCATE t"):
                late = outcome(db, "SELECT set_config('late_writer.statement', %s, true)", [change])
                assert "this late in a commit" in late.message
            assert column(db, "TABLE t") == [1]


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO t VALUES (1)",
        "BEGIN; INSERT INTO t VALUES (1); COMMIT",
        "BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'p'",
        "DO $$ BEGIN INSERT INTO t VALUES (1); COMMIT; END $$",
        MOVES["deferred trigger"],
        MOVES["held cursor"],
    ],
)
def test_statement_timeout_ends_a_commit_while_the_sidecar_hangs(cluster, db, statement):
    db.execute("CREATE TABLE t (n int) USING iceberg")
    db.execute(DEFERRING.format("INSERT INTO t SELECT count(*) FROM t"))
    db.execute("INSERT INTO t VALUES (0); SET statement_timeout = '300ms'")
    with hanging_sidecar(cluster):
        assert "statement timeout" in outcome(db, statement).message
    db.execute("ROLLBACK; RESET statement_timeout; INSERT INTO t VALUES (2)")
    assert sorted_column(db, "TABLE t") == [0, 2]


def test_statement_timeout_ends_a_commit_that_waits_for_another(db, connect):
    db.execute("CREATE TABLE t (n int) USING iceberg")
    writer = connect(options="-c statement_timeout=500ms")
    with db.transaction():
        db.execute("SELECT pglake.lock_pointer('t'::regclass)")
        # With a parameter it is the protocol's Sync that commits.
        assert "statement timeout" in outcome(writer, "INSERT INTO t VALUES (%s)", [1]).message
    assert column(db, "TABLE t") == []


@pytest.mark.parametrize(("function", "sqlstate"), [("cancel", "57014"), ("terminate", "57P01")])
@pytest.mark.parametrize("stage", ["first request", "seal", "publish"])
def test_a_commit_can_be_ended_at_any_stage(cluster, db, connect, stage, function, sqlstate):
    db.execute("CREATE TABLE t (n int) USING iceberg")
    writer = connect()
    pid = writer.info.backend_pid

    def await_wait(kind):
        query = "SELECT wait_event_type FROM pg_stat_get_activity(%s)"
        wait_until(lambda: column(watcher, query, pid) == [kind])

    watcher = connect()
    db.execute("BEGIN; SELECT pglake.lock_pointer('t'::regclass)")
    writer.execute(
        "BEGIN; INSERT INTO t SELECT generate_series(1, 99)" + "; TABLE t" * (stage == "seal")
    )
    with ThreadPoolExecutor(1) as pool:
        if stage == "publish":
            ending = pool.submit(outcome, writer, "COMMIT")
            await_wait("Lock")
        with hanging_sidecar(cluster):
            db.execute("COMMIT")
            if stage != "publish":
                ending = pool.submit(outcome, writer, "COMMIT")
            await_wait("Extension")
            db.execute(f"SELECT pg_{function}_backend({pid})")
            assert ending.result(60).sqlstate == sqlstate
    db.execute("INSERT INTO t VALUES (2)")
    assert column(db, "TABLE t") == [2]


def test_a_one_row_commit_enters_python_once_and_runs_three_statements(db):
    db.execute("CREATE TABLE t (n int) USING iceberg")
    db.execute("INSERT INTO t VALUES (1)")
    db.execute("""
        CREATE FUNCTION calls() RETURNS text[] LANGUAGE plpython3u AS $$
        import sys
        calls = GD.setdefault("calls", [])
        def note(frame, event, called):
            if event == "call" and frame.f_code.co_name == "dispatch":
                calls.append(frame.f_locals["name"])
            elif event == "c_call" and called.__name__ == "execute":
                calls.append("SPI")
        sys.setprofile(None if calls else note)
        return calls
        $$""")
    db.execute("INSERT INTO t VALUES (2)")
    db.execute("SELECT calls()")
    db.execute("INSERT INTO t VALUES (3)")
    assert column(db, "SELECT calls()") == [["commit", "SPI", "SPI", "SPI"]]
    assert column(db, "SELECT n FROM t ORDER BY n") == [1, 2, 3]
