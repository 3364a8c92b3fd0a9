"""A sync that follows pgbench's transactions, and what is measured after each round."""

import time
from contextlib import contextmanager

import psutil
from support import sync_load
from support.cluster import running_cluster
from support.peers.source_server import source_server
from support.queries import column, rows
from support.syncs import catch_up, create_sync

from soak.run import Workload

ROUND_SECONDS = 20
_READ = "SELECT bid, count(*), sum(abalance) FROM pgbench_accounts GROUP BY 1 ORDER BY 1"


class SyncWorkload(Workload):
    def __init__(self, cluster, db, server, source):
        self.cluster, self.db, self._server, self._source = cluster, db, server, source

    def write(self, steps):
        """The tables keep their size."""
        self._source.execute("TRUNCATE pgbench_history; DELETE FROM beats")
        load = sync_load.steady_load(self._server, self._source, self.db, ROUND_SECONDS)
        self._rate, self._lags, _ = load

    def costs(self):
        [worker] = column(self.db, "SELECT pid FROM pg_stat_subscription WHERE relid IS NULL")
        memory = psutil.Process(worker).memory_info()
        return super().costs() | {
            "worker MB": (memory.rss - memory.shared) // 10**6,
            "rate": round(self._rate),
            "lag ms": round(1000 * sync_load.percentile_99(self._lags)),
        }

    def read(self):
        answers, seconds = [], []
        for db in (self.db, self._source):
            started = time.perf_counter()
            answers.append(rows(db, _READ))
            seconds.append(time.perf_counter() - started)
        catch_up(self._source, self.db)
        assert rows(self.db, _READ) == answers[1]
        return seconds[0] / seconds[1]


@contextmanager
def workload(settings, size):
    with (
        source_server() as server,
        server.new_database("shop") as source,
        running_cluster(settings, base={}) as cluster,
        cluster.connect() as db,
    ):
        sync_load.prepare(server, "shop", size / 100_000)
        create_sync(db, server.url("shop"), every="5s")
        catch_up(source, db, seconds=300)
        yield SyncWorkload(cluster, db, server, source)
