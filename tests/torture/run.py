"""One run: a cluster of its own, the clients, the faults, and then the checks."""

import time
from contextlib import closing, contextmanager

from support.cluster import running_cluster
from support.faults import FaultyStore
from support.peers.rest import rest_server
from support.waiting import wait_until

from torture import checks, workload
from torture.faults import Faults
from torture.report import Report

SETTINGS = {
    "max_prepared_transactions": "5",
    "deadlock_timeout": "200ms",
    "log_line_prefix": "%m [%p] %e ",
    "pglake.threads": "1",
    # Files go as early as they can, so that one that goes too early is missed.
    "pg_lake_engine.orphaned_file_retention_period": "0",
    "pg_lake_iceberg.max_snapshot_age": "2",
    "pg_lake_iceberg.autovacuum_naptime": "5s",
}


def torture(minio, seed, faults, seconds):
    report, prefix, started = Report(seed), minio.location(), time.monotonic()
    settings = SETTINGS | {"pg_lake_iceberg.default_location_prefix": prefix}
    with FaultyStore(longest_silence=6) as store, running_cluster(settings) as cluster:
        with cluster.connect() as db:
            store.put_before(db, prefix)
            workload.create_tables(db)
            db.execute("CREATE DATABASE with_extension")
        cluster.execute("CREATE EXTENSION pglake CASCADE", database="with_extension")
        with _clients(cluster, report), closing(Faults(cluster, store, report)) as source:
            deadline = time.monotonic() + seconds
            for name in source.names():
                if report.faults.total() >= faults or time.monotonic() > deadline:
                    break
                source.strike(name)
        _check(cluster, minio, prefix, report)
    report.seconds = time.monotonic() - started
    return report


@contextmanager
def _clients(cluster, report):
    with rest_server(cluster) as rest:
        clients = [
            *(workload.Writer(cluster, report, number) for number in range(3)),
            *(workload.Reader(cluster, report, number) for number in range(2)),
            workload.Vacuumer(cluster, report, 0),
            workload.RestWriter(cluster, report, rest),
        ]
        for client in clients:
            client.start()
        try:
            yield
            # Each of them gets going again with no help.
            for client, before in [(client, client.successes) for client in clients]:
                try:
                    wait_until(lambda c=client, n=before: c.successes > n, 120)
                except AssertionError:
                    report.findings.append(f"{type(client).__name__} did not recover")
        finally:
            for client in clients:
                client.stopped.set()
            for client in clients:
                client.join()


def _check(cluster, minio, prefix, report):
    with cluster.connect() as db:
        # With no retention, it would take files from under pyiceberg.
        db.execute("ALTER SYSTEM SET pg_lake_iceberg.autovacuum = off")
        db.execute("SELECT pg_reload_conf()")
        vacuums = "SELECT FROM pg_stat_activity WHERE backend_type LIKE 'pglake autovacuum%'"
        wait_until(lambda: not db.execute(vacuums).rowcount)
        report.findings += checks.commits(db, report)
        report.findings += checks.background_jobs(db)
        report.findings += checks.contents(db)
        report.findings += checks.indexes(db)
        report.findings += checks.files(db, minio, prefix)
        report.findings += checks.contents(db)
        report.findings += checks.indexes(db)
    report.findings += checks.leftovers(cluster)
    report.findings += checks.server_log(cluster)
