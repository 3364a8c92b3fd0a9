"""Single faults at chosen moments. `make torture` looks for more."""

import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pyarrow as pa
import pytest
from support.faults import FAULTS, FaultyStore, limit_file_size
from support.lake_files import LakeFiles, field, state
from support.queries import column
from support.readers import assert_readers_agree
from support.twins import outcome
from support.waiting import wait_until

from pglake_sidecar.cache.integrity import Paths
from pglake_sidecar.duck.errors import ReadError
from pglake_sidecar.duck.statements import Statements
from pglake_sidecar.metadata.file_sets import NO_IDS
from pglake_sidecar.native import native_build
from pglake_sidecar.pending.appending import append_announced
from pglake_sidecar.table import deletes
from pglake_sidecar.writing import file_rows

NUMBER = [field(1, "long")]
ROWS = 400_000
#: With these, damage reads as other values.
PLAIN = {"compression": "none", "use_dictionary": False, "row_group_size": 20_000}
DAMAGES = ["overwrite", "truncate", "remove"]


@pytest.fixture
def lake(tmp_path, minio):
    return LakeFiles(tmp_path, location=minio.location())


def cached_copy(lake, file):
    with lake.services.cache.pinned([(file["path"], file["size"])], lambda: None) as (path,):
        return path


def spoil(path, damage="overwrite", share=0.9):
    place = int(os.path.getsize(path) * share)
    if damage == "remove":
        os.unlink(path)
    elif damage == "truncate":
        os.truncate(path, place)
    else:
        with open(path, "r+b") as file:
            file.seek(place)
            file.write(random.Random(0).randbytes(16))


def without_copies(files):
    table = state(NUMBER, files)
    table.is_current = False
    return table


def sent_despite(lake, monkeypatch, file, damage, *, spool_first):
    """The numbers in a file that is damaged when the first of them have been read."""
    intact, sent, check = [cached_copy(lake, file)], [], Paths.check

    def check_and_spoil(paths):
        check(paths)
        if intact:
            spoil(intact.pop(), damage)

    monkeypatch.setattr(Paths, "check", check_and_spoil)
    lake.backend.send_batch = lambda batch: sent.extend(batch.column(0).to_pylist())
    query = lake.query("SELECT c1 FROM {}", without_copies([file]))
    lake.services.engine.send(query, lake.backend, spool_first=spool_first)
    return sent


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_under_a_result_that_is_held_back_costs_time_only(lake, monkeypatch, damage):
    numbers = [None if number % 7 == 0 else number for number in range(ROWS)]
    file = lake.data_file(NUMBER, numbers, **PLAIN)
    assert sent_despite(lake, monkeypatch, file, damage, spool_first=True) == numbers


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_in_mid_stream_fails_that_statement_only(lake, monkeypatch, damage):
    file = lake.data_file(NUMBER, np.arange(ROWS), **PLAIN)
    with pytest.raises(ReadError):
        sent_despite(lake, monkeypatch, file, damage, spool_first=False)
    assert lake.rows("SELECT sum(c1) FROM {}", without_copies([file])) == [(sum(range(ROWS)),)]


def test_damage_under_a_running_aggregate_does_not_change_it(lake, monkeypatch):
    file = lake.data_file(NUMBER, np.arange(ROWS), **PLAIN)
    intact, opened = [cached_copy(lake, file)], Statements.opened

    def open_too_late(*arguments):
        if intact:
            spoil(intact.pop())
        return opened(*arguments)

    monkeypatch.setattr(Statements, "opened", open_too_late)
    assert lake.rows("SELECT sum(c1) FROM {}", without_copies([file])) == [(sum(range(ROWS)),)]


@pytest.mark.parametrize("damage", [*DAMAGES, "rot"])
def test_damage_is_never_written_back_to_the_store(lake, damage):
    file = lake.data_file(NUMBER, np.arange(ROWS), **PLAIN)
    path = cached_copy(lake, file)
    if damage == "rot":
        status = os.stat(path)
        spoil(path)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    batches = file_rows.rows_of(
        file, NO_IDS, lake.services.storage, lake.services.cache, lambda: None
    )
    first = next(batches)
    if damage != "rot":
        spoil(path, damage)
    assert np.array_equal(pa.Table.from_batches([first, *batches]).column(0), np.arange(ROWS))


def test_no_native_copy_is_kept_of_a_file_that_was_damaged_during_the_build(lake, monkeypatch):
    file = lake.data_file(NUMBER, np.arange(ROWS), **PLAIN)
    path, run = cached_copy(lake, file), native_build._run
    monkeypatch.setattr(native_build, "_run", lambda *arguments: spoil(path) or run(*arguments))
    with pytest.raises(ReadError):
        table, folder = state(NUMBER, [file]), lake.folder / "native"
        native_build.build_copy(
            table, [file], folder, lake.services.cache, lake.services.deletes, 1 << 30
        )
    assert not [*folder.rglob("*.duckdb")]


def test_a_delete_file_that_is_damaged_as_it_is_read_is_not_remembered(lake, monkeypatch):
    file = lake.data_file(NUMBER, np.arange(1000))
    gone, others = (lake.delete_file(file, range(start, 1000, 2)) for start in (0, 1))
    path, wrong, read = cached_copy(lake, gone), cached_copy(lake, others), deletes.Deletes._read

    def read_too_late(self, file, cached, check_cancelled):
        if cached:
            with open(wrong, "rb") as source, open(path, "wb") as target:
                target.write(source.read())
        return read(self, file, cached, check_cancelled)

    monkeypatch.setattr(deletes.Deletes, "_read", read_too_late)
    assert lake.rows("SELECT min(c1) FROM {}", without_copies([file, gone])) == [(1,)]


def test_rows_that_a_cancelled_statement_has_counted_arrive_before_its_successors():
    starts = []

    class Stream:
        lock = threading.RLock()

        def append(self, start, _):
            with self.lock:
                starts.append(start)

    stream = Stream()
    rows = pa.record_batch({"id": [1, 2]})
    announced, resumed = threading.Event(), threading.Event()

    class SlowBackend:
        def send(self, *_):
            announced.set()

        def receive_batch(self):
            resumed.wait()

    with ThreadPoolExecutor(2) as pool:
        cancelled = pool.submit(append_announced, stream, 0, [rows], None, SlowBackend())
        announced.wait()
        successor = pool.submit(stream.append, 2, rows)
        wait([successor], timeout=0.2)
        resumed.set()
        cancelled.result()
        successor.result()
    assert starts == [0, 2]


@pytest.mark.parametrize("fault", FAULTS)
def test_one_spoiled_request_costs_time_only(minio, db, fault):
    with FaultyStore() as store:
        store.put_before(db, location := minio.location())
        try:
            db.execute(f"CREATE TABLE t (a int) USING iceberg WITH (location = '{location}/t')")
            store.coming.append(fault)
            # Less than the patience for a large upload.
            db.execute("SET statement_timeout = '28s'")
            db.execute("INSERT INTO t VALUES (1)")
            assert store.spoiled == {fault: 1}
        finally:
            db.execute("SELECT lake.drop_credentials(%s)", [location])
    assert_readers_agree(db, "t", spark=False)


def test_a_transaction_that_outlives_its_sidecar_commits_whole_or_not_at_all(cluster, connect):
    db, sent, rolled_back, buffered = (connect() for _ in range(4))
    db.execute("CREATE TABLE t (a int) USING iceberg; CREATE TABLE log (a int)")
    db.execute("CREATE TABLE b (a int) USING iceberg WITH (flush_interval = '1h')")
    sent.execute("BEGIN; INSERT INTO log VALUES (1); INSERT INTO t VALUES (1); TABLE t")
    rolled_back.execute("""BEGIN; INSERT INTO log VALUES (2); SAVEPOINT s; INSERT INTO t VALUES (0);
                           TABLE t; ROLLBACK TO s; INSERT INTO t VALUES (2)""")
    buffered.execute("BEGIN; INSERT INTO log VALUES (3); INSERT INTO b VALUES (3); TABLE b")
    old = cluster.sidecar_pid()
    os.kill(old, signal.SIGKILL)
    wait_until(lambda: cluster.sidecar_pid() != old)
    wait_until(lambda: outcome(db, "SELECT FROM lake_engine.cache_status()").sqlstate is None)
    for number, connection in enumerate([sent, rolled_back, buffered], 1):
        ending = outcome(connection, "COMMIT").sqlstate
        assert ending in (None, "08006")
        for query in ("TABLE log", "TABLE t UNION ALL TABLE b"):
            assert column(connection, query).count(number) == (ending is None)
    db.execute("SELECT lake_iceberg.flush('b')")


def test_a_sidecar_that_restarts_between_two_transactions_fails_neither(cluster, db, connect):
    db.execute("CREATE TABLE t (a int) USING iceberg")
    writer = connect()
    writer.execute("INSERT INTO t VALUES (1)")
    assert column(db, "TABLE t") == [1]
    old = cluster.sidecar_pid()
    os.kill(old, signal.SIGKILL)
    wait_until(lambda: cluster.sidecar_pid() != old)
    writer.execute("INSERT INTO t VALUES (2)")
    assert column(db, "SELECT a FROM t ORDER BY a") == [1, 2]


@pytest.mark.parametrize("room", [0, 200])
def test_a_full_disk_fails_writes_and_leaves_nothing_behind(cluster, db, room):
    db.execute("CREATE TABLE t USING iceberg AS SELECT generate_series(1, 100) AS a")
    drafts = cluster.data_directory / "pgsql_tmp_pglake/files/drafts"
    before = set(drafts.iterdir())
    with limit_file_size(cluster, room):
        for change in ("INSERT INTO t VALUES (1)", "DELETE FROM t WHERE a = 1"):
            assert "File too large" in outcome(db, change).message
        assert column(db, "SELECT sum(a) FROM t") == [5050]
    wait_until(lambda: set(drafts.iterdir()) <= before)
    db.execute("INSERT INTO t VALUES (1)")
