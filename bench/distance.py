"""Commits, cold queries and VACUUM on a store that is far away, against the same store nearby."""

import os
import socket
import threading
import time
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from support.faults import route_through
from support.peers.minio import PORT
from support.queries import column

from bench.datasets import Dataset
from bench.harness import duration, timed
from bench.queries import first_pass
from bench.small import COLUMNS, insert_into, mean_time

DELAY = 0.03
RUNS = 2
COMMITS = 100
SMALL_FILES = 200
PIECE = 1 << 16


class Connection(BaseRequestHandler):
    """Holds back the start of each request. The bytes stay in the kernel, and cost little."""

    def handle(self):
        self.is_answered = True
        with socket.create_connection(("127.0.0.1", PORT)) as store:
            answers = threading.Thread(target=self.carry, args=(store, self.request))
            answers.start()
            self.carry(self.request, store)
            answers.join()

    def carry(self, source, target):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        outlet, inlet = os.pipe()
        with suppress(OSError):
            while size := os.splice(source.fileno(), inlet, PIECE):
                is_new, self.is_answered = self.is_answered, target is self.request
                if is_new and source is self.request:
                    time.sleep(self.server.delay)
                while size:
                    size -= os.splice(outlet, target.fileno(), size)
        os.close(outlet)
        os.close(inlet)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


class Relay(ThreadingTCPServer):
    daemon_threads, request_queue_size, delay = True, 128, 0


@contextmanager
def relayed_database(bench):
    """Gives the relay and the database's name."""
    with Relay(("127.0.0.1", 0), Connection) as relay, bench.database(on_minio=True) as db:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        (location,) = column(db, "SHOW pg_lake_iceberg.default_location_prefix")
        route_through(f"http://127.0.0.1:{relay.server_address[1]}", db, location)
        try:
            yield relay, db.info.dbname
        finally:
            relay.shutdown()


def near_and_far(relay, measure):
    """The best time of each, taken in turns."""
    times = {0: [], DELAY: []}
    for relay.delay in [*times] * RUNS:
        times[relay.delay].append(measure())
    return [*map(min, times.values())]


def in_a_row(near, far):
    return f"{(far - near) / DELAY:.1f} requests in a row: {duration(far)}, not {duration(near)}"


def far_commit(bench):
    with relayed_database(bench) as (relay, name), bench.connect(name) as db:
        db.execute(f"CREATE TABLE lake {COLUMNS} USING iceberg")
        db.execute(insert_into("lake"))
        times = near_and_far(relay, lambda: mean_time(db, insert_into("lake"), COMMITS))
        bench.note("One-row commit, 30 ms away", in_a_row(*times), "2")


def far_vacuum(bench):
    """Of a table with a file for each commit, whose history has all expired."""

    def measure():
        delay, relay.delay = relay.delay, 0
        table = f"lake_{next(bench.numbers)}"
        with bench.connect(name) as db:
            db.execute(
                f"CREATE TABLE {table} {COLUMNS} USING iceberg WITH (autovacuum_enabled = false)"
            )
            for _ in range(SMALL_FILES):
                db.execute(insert_into(table))
        bench.empty_cache()
        relay.delay = delay
        with bench.connect(name) as db:
            db.execute("SET pg_lake_iceberg.max_snapshot_age = 0")
            db.execute("SET pg_lake_engine.orphaned_file_retention_period = 0")
            seconds = timed(db.execute, f"VACUUM {table}")
            if column(db, "SELECT record_count FROM lake_iceberg.files(%s)", table) != [
                SMALL_FILES
            ]:
                bench.fault("VACUUM did not leave one file with all rows")
        return seconds

    with relayed_database(bench) as (relay, name):
        times = near_and_far(relay, measure)
        bench.note(f"Cold VACUUM of {SMALL_FILES} commits, 30 ms away", in_a_row(*times))


def far_tpch(bench):
    data, label = Dataset.prepare("tpch", bench.scale), f"TPC-H SF{bench.scale:g}, cold, 30 ms away"

    def measure():
        bench.empty_cache()
        with bench.connect(name) as db:
            return sum(first_pass(bench, data, db, label).values())

    with relayed_database(bench) as (relay, name):
        with bench.connect(name) as db:
            data.load(bench.cluster, db, "iceberg")
        near, far = near_and_far(relay, measure)
        bench.report(label, far, near, "nearby", 2)
