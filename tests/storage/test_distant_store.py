"""Requests that do not depend on each other's answers are on their way at the same time."""

import re
import threading
from contextlib import ExitStack, suppress

import pytest
from support.faults import route_through
from support.files import NO_RETENTION, row_counts
from support.peers.web import web_server
from support.queries import column

pytestmark = pytest.mark.no_pyiceberg_check
FILES = 6


class GatedStore(ExitStack):
    """It answers requests of an expected kind only once enough of them are waiting."""

    def __init__(self, minio):
        super().__init__()
        self._origin, self._gates, self._lock = minio.endpoint, {}, threading.Lock()
        self.server = self.enter_context(web_server(self._answer))

    def expect(self, **counts_and_patterns):
        self._gates = {
            name: (re.compile(pattern), threading.Barrier(count, timeout=15), [])
            for name, (count, pattern) in counts_and_patterns.items()
        }

    def unmet(self):
        gates = self._gates.items()
        return [name for name, (_, gate, seen) in gates if gate.broken or len(seen) < gate.parties]

    def _answer(self, exchange):
        request = f"{exchange.command} {exchange.path}"
        for pattern, gate, seen in self._gates.values():
            with self._lock:
                is_held = len(seen) < gate.parties and pattern.search(request)
                seen += [request] * bool(is_held)
            if is_held:
                with suppress(threading.BrokenBarrierError):
                    gate.wait()
        exchange.reply(*exchange.forward(self._origin))


def test_commits_loads_and_a_cold_vacuum_send_their_requests_together(db, connect, cluster, minio):
    location = minio.location()
    with GatedStore(minio) as store:
        route_through(store.server.url, db, location)
        db.execute(f"CREATE TABLE t (n int) USING iceberg WITH (location = '{location}/t')")
        for number in range(FILES):
            store.expect(commit=(4, "PUT"))
            store.server.requests.clear()
            db.execute(f"INSERT INTO t VALUES ({number})")
            assert (store.unmet(), len(store.server.requests)) == ([], 4)
        (latest,) = (path for _, path, _ in store.server.requests if "/snap-" in path)

        for number in range(FILES):
            key = f"{location}/in/{number}.csv".removeprefix(f"s3://{minio.bucket}/")
            minio.client.put_object(Bucket=minio.bucket, Key=key, Body=b"n\n1\n")
        store.expect(load=(FILES, r"GET .*\.csv$"))
        db.execute(f"CREATE TEMP TABLE loaded (n int); COPY loaded FROM '{location}/in/*.csv'")
        assert not store.unmet()

        cached = "SELECT lake_file_cache.remove(path) FROM lake_file_cache.list() WHERE path ^@ %s"
        db.execute(cached, [location])
        cluster.restart()
        db = connect()
        store.expect(
            data=(FILES, r"GET .*\.parquet$"),
            manifests=(FILES, r"GET .*/(?!snap-)[^/]*\.avro$"),
            earlier_lists=(FILES - 1, f"GET (?!{latest}).*/snap-"),
        )
        db.execute(NO_RETENTION)
        db.execute("VACUUM t")
        assert not store.unmet()
        assert (row_counts(db, "t"), column(db, "SELECT sum(n) FROM t")) == ([FILES], [15])
