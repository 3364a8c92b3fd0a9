"""Refreshing a rollup costs what the new rows cost, whatever the table's size."""

from statistics import median

from bench.harness import timed

SMALL, LARGE, NEW = 60_000, 6_000_000, 1_000
ROUNDS = 15
QUERY = "SELECT shop, count(*), sum(amount), avg(amount), max(id) FROM sales GROUP BY shop"


def add_sales(db, start, count):
    db.execute(
        f"""INSERT INTO sales SELECT n, n % 1000, n % 9973 / 100.0
            FROM generate_series({start}, {start + count - 1}) n"""
    )


def refresh_time(bench, rows):
    with bench.database() as db:
        db.execute("CREATE TABLE sales (id bigint, shop int, amount numeric(10, 2)) USING iceberg")
        add_sales(db, 0, rows)
        with db.transaction():
            db.execute("SELECT lake.create_rollup('totals', %s)", [QUERY])
            db.execute("SELECT lake.pause_pipeline('public.totals')")
        times = []
        for number in range(ROUNDS):
            add_sales(db, rows + number * NEW, NEW)
            times.append(timed(db.execute, "SELECT lake.refresh_rollup('totals')"))
        if sorted(db.execute("TABLE totals")) != sorted(db.execute(QUERY)):
            bench.fault(f"the rollup over {rows:,} rows differs from its query")
        return median(times)


def rollup(bench):
    """Below scale 1, the large table shrinks with the scale."""
    large = max(SMALL, int(LARGE * min(bench.scale, 1)))
    ours, baseline = refresh_time(bench, large), refresh_time(bench, SMALL)
    bench.report(f"Rollup of {NEW:,} new rows on {large:,}", ours, baseline, f"on {SMALL:,}", 1.5)
