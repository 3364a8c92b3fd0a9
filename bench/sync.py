"""A sync of another server, against a subscription into heap tables with the same keys."""

import time
from contextlib import contextmanager

from support import sync_load
from support.peers.source_server import source_server
from support.queries import column
from support.syncs import await_check
from support.waiting import wait_until

from pglake.cli.programs import run

ROWS, TRANSACTIONS, LAG_SECONDS = 1_000_000, 20_000, 60
PATIENCE = 1800
ORDERS = """
CREATE TABLE orders (id bigint PRIMARY KEY, customer int, placed_at timestamptz, status text,
                     total numeric(12, 2), is_gift boolean, address text, note text);
INSERT INTO orders
SELECT n, hashint8(n) % 50000, timestamptz '2024-01-01' + n * interval '10s', 'state ' || n % 5,
       abs(hashint8(-n) % 99999) / 100.0, n % 7 = 0, md5(n::text), repeat('word ', n::int % 12)
FROM generate_series(1::int8, {}) n
"""
_OURS = "(SELECT oid FROM pg_database WHERE datname = current_database())"
_SUBSCRIPTION = f"(SELECT oid FROM pg_subscription WHERE subdbid = {_OURS})"
_WORKER = f"FROM pg_stat_subscription WHERE subid = {_SUBSCRIPTION} AND pid IS NOT NULL"


def time_between(db, began, ended):
    """Without Postgres's wait before it starts a worker."""
    wait_until(lambda: db.execute(began).rowcount, PATIENCE)
    start = time.perf_counter()
    wait_until(lambda: db.execute(ended).rowcount, PATIENCE)
    return time.perf_counter() - start


def copy_time(db):
    states = "SELECT FROM pg_subscription_rel HAVING {}"
    ended = states.format("bool_and(srsubstate IN ('f', 's', 'r'))")
    return time_between(db, states.format("bool_or(srsubstate <> 'i')"), ended)


def switch(db, state):
    [name] = column(db, f"SELECT subname FROM pg_subscription WHERE oid = {_SUBSCRIPTION}")
    db.execute(f"ALTER SUBSCRIPTION {name} {state}")


@contextmanager
def subscribers(bench, server, source):
    """Both kinds of database, and the times of their first copies. Each is disabled after it."""
    url = server.url("shop")
    with bench.database() as lake, bench.database() as heap:
        schema = run(server.programs / "pg_dump", "--schema-only", "--no-owner", url)
        bench.cluster.psql(heap, script=schema)
        tables = column(source, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        source.execute(f"CREATE PUBLICATION plain FOR TABLE {', '.join(tables)}")
        try:
            times = []
            for db, start in (
                (lake, f"SELECT lake.create_sync('{url}')"),
                (heap, f"CREATE SUBSCRIPTION plain CONNECTION '{url}' PUBLICATION plain"),
            ):
                db.execute("CHECKPOINT")
                db.execute(start)
                times.append(copy_time(db))
                is_ready = "SELECT FROM pg_subscription_rel HAVING bool_and(srsubstate = 'r')"
                wait_until(lambda db=db, query=is_ready: db.execute(query).rowcount)
                switch(db, "DISABLE")
                bench.settle(db)
            yield lake, heap, times
            switch(lake, "ENABLE")
            await_check(lake)
            if not all(column(lake, "SELECT is_equal FROM lake.verify_sync('shop')")):
                bench.fault("a sync differs from its source")
        finally:
            lake.execute("SELECT lake.drop_sync(name) FROM lake.syncs")
            heap.execute("DROP SUBSCRIPTION IF EXISTS plain")


def apply_times(bench, source, databases):
    """Of what the source has committed since they were disabled."""
    [mark] = column(source, "SELECT pg_logical_emit_message(true, 'bench', '')")
    for db in databases:
        db.execute("CHECKPOINT")
        switch(db, "ENABLE")
        ended = f"SELECT {_WORKER} AND latest_end_lsn >= '{mark}'"
        yield time_between(db, f"SELECT {_WORKER}", ended)
        switch(db, "DISABLE")
        bench.settle(db)


def sync_bulk(bench):
    rows = int(ROWS * bench.scale)
    with source_server() as server, server.new_database("shop") as source:
        source.execute(ORDERS.format(rows))
        source.execute("VACUUM ANALYZE orders")
        with subscribers(bench, server, source) as (*databases, copies):
            bench.report(f"Sync: first copy of {rows:,} rows", *copies, "heap", 0.6)
            source.execute("UPDATE orders SET total = total + 1")
            times = apply_times(bench, source, databases)
            bench.report(f"Sync: one UPDATE of {rows:,} rows", *times, "heap", 1.0)


def sync_pgbench(bench):
    with source_server() as server, server.new_database("shop") as source:
        sync_load.prepare(server, "shop", ROWS * bench.scale / 100_000)
        with subscribers(bench, server, source) as (lake, heap, _):
            count = int(TRANSACTIONS * bench.scale)
            server.pgbench("shop", "--no-vacuum", f"--transactions={count}")
            times = apply_times(bench, source, (lake, heap))
            bench.report(f"Sync: {count:,} of pgbench's transactions", *times, "heap", 2)

            switch(lake, "ENABLE")
            wait_until(lambda: lake.execute(f"SELECT {_WORKER}").rowcount)
            seconds = max(int(LAG_SECONDS * bench.scale), 15)
            rate, lags, outside = sync_load.steady_load(server, source, lake, seconds)
            work = f"Sync: lag at {rate:.0f} transactions a second"
            bench.note(work, f"{sync_load.percentile_99(lags):.2f} s, 99th percentile", "1 s")
            bench.note(f"{work}, other engines", f"{max(outside):.1f} s at most", "10 s")
