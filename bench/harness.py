"""What every benchmark needs: a cluster with default settings, clocks, and the report."""

import itertools
import re
import shutil
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich.table import Table
from support.cluster import ClusterUnderTest
from support.peers.minio import Minio

from bench.datasets import ask_peer

MEGABYTE = 1 << 20
CACHE_SIZE = "pg_lake_engine.max_cache_size"


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


@dataclass
class Bench:
    cluster: ClusterUnderTest
    minio: Minio
    scale: float
    check: bool
    with_peers: bool
    #: A regular expression for the names of the queries to run.
    only: str
    rows: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    numbers: itertools.count = field(default_factory=itertools.count)

    @contextmanager
    def database(self, *, on_minio=False, locale=""):
        name = f"bench_{next(self.numbers)}"
        self.cluster.execute(f"CREATE DATABASE {name} TEMPLATE template0 {locale}")
        if on_minio:
            self.minio.start()
            setting = f"pg_lake_iceberg.default_location_prefix = '{self.minio.location()}'"
            self.cluster.execute(f"ALTER DATABASE {name} SET {setting}")
        self.cluster.execute("CREATE EXTENSION pglake CASCADE", database=name)
        try:
            with self.connect(name) as db:
                yield db
        finally:
            self.cluster.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def connect(self, database):
        return self.cluster.connect(database, prepare_threshold=None)

    def empty_cache(self):
        """Ends every connection. The operating system's page cache stays warm."""
        self.cluster.stop()
        shutil.rmtree(self.cluster.socket.parent)
        self.cluster.start()

    @contextmanager
    def without_cache(self):
        """No native copies are built. Files in a local folder need no cache."""
        self.cluster.execute(f"ALTER SYSTEM SET {CACHE_SIZE} = 0")
        try:
            self.empty_cache()
            yield
        finally:
            self.cluster.execute(f"ALTER SYSTEM RESET {CACHE_SIZE}")
            self.cluster.execute("SELECT pg_reload_conf()")

    def chosen(self, queries):
        return {name: query for name, query in queries.items() if re.fullmatch(self.only, name)}

    def settle(self, db):
        """Waits for the cache's background work, and describes the cache."""
        tiers = db.execute("SELECT tier, bytes, build_seconds FROM lake_engine.cache_status(true)")
        return "; ".join(
            f"{tier} {size / MEGABYTE:.0f} MB" + (f", built in {seconds:.1f} s" if seconds else "")
            for tier, size, seconds in tiers
        )

    def peer(self, job, **arguments):
        return ask_peer(job, **arguments) if self.with_peers else None

    def report(self, work, ours, baseline, baseline_name, target=None, **peers):
        beside = (f"{name} {seconds / baseline:.2f}x" for name, seconds in peers.items() if seconds)
        row = (
            work,
            duration(ours),
            f"{duration(baseline)} {baseline_name}",
            f"{ours / baseline:.2f}x",
            f"{target}x" if target else "",
            ", ".join(beside),
        )
        self.rows.append(row)
        print(" | ".join(row), flush=True)

    def note(self, work, text, target=""):
        self.rows.append((work, text, "", "", target, ""))
        print(f"{work} | {text}", flush=True)

    def fault(self, text):
        self.faults.append(text)
        print(f"FAULT: {text}", flush=True)

    def summary(self):
        table = Table("Work", "pglake", "Baseline", "Ratio", "Target", "Peers, same baseline")
        for row in self.rows:
            table.add_row(*row)
        return table
