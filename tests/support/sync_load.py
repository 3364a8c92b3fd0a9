"""pgbench on a source, and how far a sync is behind it. For the benchmarks and the soak."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from support.queries import column
from support.readers import read_with_pyiceberg
from support.waiting import wait_until

RATE = 1000
#: A history row has no key, so its table needs this before it can be published.
_EXTRAS = """ALTER TABLE pgbench_history REPLICA IDENTITY FULL;
             CREATE TABLE beats (id int PRIMARY KEY, at float8)"""
_beats = count()


def prepare(server, database, scale):
    server.pgbench(database, "--initialize", f"--scale={max(round(scale), 1)}")
    with server.connect(database) as source:
        source.execute(_EXTRAS)


def _lag(source, lake):
    """From a commit on the source until a query here returns its row."""
    source.execute("INSERT INTO beats VALUES (%s, %s)", [beat := next(_beats), time.time()])
    start = time.perf_counter()
    wait_until(lambda: column(lake, "SELECT id FROM beats WHERE id = %s", beat), 900)
    return time.perf_counter() - start


def _outside_lag(source, lake):
    """The age of the oldest row that pyiceberg does not find."""
    now = time.time()
    known = read_with_pyiceberg(lake, "beats")["id"].to_pylist()
    [oldest] = column(source, "SELECT min(at) FROM beats WHERE id > %s", max(known, default=-1))
    return now - (oldest or now)


def steady_load(server, source, lake, seconds):
    """Returns the rate that pgbench reached, the lags in Postgres, and those of other engines."""
    options = "--no-vacuum", f"--rate={RATE}", "--client=4", f"--time={seconds}"
    lags, outside_lags = [], []
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(server.pgbench, source.info.dbname, *options, "--protocol=prepared")
        while not load.done():
            lags.append(_lag(source, lake))
            if len(lags) % 15 == 1:
                outside_lags.append(_outside_lag(source, lake))
            time.sleep(0.1)
    return float(re.search(r"tps = ([\d.]+)", load.result())[1]), lags, outside_lags


def percentile_99(values):
    return sorted(values)[len(values) * 99 // 100]
