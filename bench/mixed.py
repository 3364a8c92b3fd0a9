"""Work that must stay in the sidecar, find one file among many, or share it with a crowd."""

import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles

import psutil

from bench.bulk import compare, lineitems
from bench.harness import MEGABYTE, duration, timed
from bench.queries import best_time

FILES = 100_000
LOOKUPS = 300
HEAVY_CONNECTIONS, TINY_CONNECTIONS = 8, 24
MEMORY_LIMIT_MB = 1000
JOIN = """SELECT s_nationkey, sum(l_extendedprice) FROM lineitem JOIN {} ON s_suppkey = l_suppkey
          WHERE s_acctbal > 0 GROUP BY 1"""
HEAVY = "SELECT count(DISTINCT (l_comment || l_orderkey)) FROM lineitem"


def inside(bench):
    with lineitems(bench, loaded=True) as (data, lake, heap):
        for db, method in ((lake, "iceberg"), (heap, "heap")):
            db.execute(
                f"ALTER DATABASE {db.info.dbname} SET default_table_access_method = {method}"
            )
        copy = "CREATE TABLE copied AS SELECT * FROM lineitem;"
        compare(bench, "CREATE TABLE AS from Iceberg", lake, heap, copy, None)

        lake.execute(f"{data.create('supplier')} USING iceberg")
        bench.cluster.psql(lake, "-c", data.copy_command("supplier"))
        lake.execute(
            "CREATE TABLE heap_supplier USING heap AS TABLE supplier; ANALYZE heap_supplier"
        )
        best_time(lake, JOIN.format("supplier"))
        bench.settle(lake)
        times = (best_time(lake, JOIN.format(table)) for table in ("heap_supplier", "supplier"))
        bench.report("Join with a small heap table", *times, "all Iceberg", 1.5)


def prune(bench):
    files = max(LOOKUPS, int(FILES * min(bench.scale, 1)))
    rows = f"SELECT n AS id, md5(n::text) AS note FROM generate_series(1, {files}) n"
    with bench.database() as db:
        db.execute(f"CREATE TABLE lake USING iceberg WITH (partition_by = 'id') AS {rows}")
        db.execute(f"CREATE TABLE heap AS {rows}; CREATE INDEX ON heap (id); ANALYZE heap")
        keys = range(1, files + 1, files // LOOKUPS)
        times = (
            median(timed(db.execute, f"SELECT * FROM {table} WHERE id = {key}") for key in keys)
            for table in ("lake", "heap")
        )
        bench.report(f"Pruning {files:,} files to one", *times, "heap index", 100)


def crowd(bench):
    sidecar = psutil.Process(bench.cluster.sidecar_pid())
    with lineitems(bench, loaded=True) as (_, lake, _):
        lake.execute("CREATE TABLE tiny USING iceberg AS SELECT generate_series(1, 5000) AS n")
        lake.execute(f"ALTER SYSTEM SET pglake.memory_limit = {MEMORY_LIMIT_MB}")
        lake.execute("SELECT pg_reload_conf()")

        def heavy():
            with bench.connect(lake.info.dbname) as db:
                return timed(db.execute, HEAVY)

        def tiny():
            times = []
            with bench.connect(lake.info.dbname) as db:
                while len(times) < 2 or not all(each.done() for each in heavies):
                    times.append(timed(db.execute, "SELECT max(n) FROM tiny"))
                    time.sleep(0.2)
            return times[1:]  # the first starts Python

        with ThreadPoolExecutor(HEAVY_CONNECTIONS + TINY_CONNECTIONS) as pool:
            heavies = [pool.submit(heavy) for _ in range(HEAVY_CONNECTIONS)]
            tinies = [pool.submit(tiny) for _ in range(TINY_CONNECTIONS)]
            peak = 0
            while not all(each.done() for each in heavies):
                peak = max(peak, sidecar.memory_info().rss)
                time.sleep(0.05)
        lake.execute("ALTER SYSTEM RESET pglake.memory_limit")
        lake.execute("SELECT pg_reload_conf()")
        times = [seconds for each in tinies for seconds in each.result()]
        bench.note(
            "32 connections",
            f"heavy {duration(median(each.result() for each in heavies))}; tiny "
            f"{duration(median(times))}, 99% within {duration(quantiles(times, n=100)[-1])}; "
            f"sidecar's peak {peak / MEGABYTE:.0f} MB at a limit of {MEMORY_LIMIT_MB} MB",
        )
