import argparse
import sys
import time

from support.peers.minio import use_only_test_credentials

from soak import run, syncing

#: Days are made seconds, so that a run sees many retention periods. Small caches fill early in it.
SETTINGS = {
    "pglake.memory_limit": "1GB",
    "pg_lake_engine.orphaned_file_retention_period": "5s",
    "pg_lake_iceberg.max_snapshot_age": "5s",
    "pg_lake_iceberg.autovacuum_naptime": "2s",
    "autovacuum_naptime": "5s",
}
ROUND_SECONDS = 3

parser = argparse.ArgumentParser(prog="make soak")
parser.add_argument("--seconds", type=int, default=900)
parser.add_argument("--rows", type=int, default=100_000, help="in each table")
parser.add_argument("--steps", type=int, default=3, help="of 3 commits a table, in each round")
parser.add_argument("--sync", action="store_true", help="a sync that follows pgbench")
options = parser.parse_args()

use_only_test_credentials()
samples = []
with (syncing if options.sync else run).workload(SETTINGS, options.rows) as work:
    started = time.monotonic()
    while (now := time.monotonic()) < started + options.seconds or len(samples) < 3:
        work.write(options.steps)
        samples.append(sample := work.counts() | work.costs())
        if len(samples) == 1:
            print("seconds", *(f"{name:>11}" for name in sample))
        print(f"{now - started:7.0f}", *(f"{value:11}" for value in sample.values()), flush=True)
        time.sleep(max(0, now + ROUND_SECONDS - time.monotonic()))
growing = run.still_growing(samples)
for name, (middle, last) in growing.items():
    print(f"still growing: {name}, from {middle} to {last}")
print(f"{len(samples)} rounds, {len(growing)} of {len(samples[0])} measures still growing")
sys.exit(bool(growing))
