"""Moving all of lineitem in and out, and changing 1% of it, against an unindexed heap table."""

import re
from contextlib import contextmanager

from bench.datasets import Dataset, quoted
from bench.harness import timed

PEAK_MEMORY = "SELECT pg_read_file('/proc/self/status')"
ONE_PERCENT = "l_orderkey % 100 = {}"  # spread over every file
READS_FOR_A_COPY = 3
CHANGES = {
    "UPDATE": f"UPDATE lineitem SET l_quantity = l_quantity + 1 WHERE {ONE_PERCENT.format(1)}",
    "DELETE": f"DELETE FROM lineitem WHERE {ONE_PERCENT.format(2)}",
}


@contextmanager
def lineitems(bench, *, loaded):
    """Two databases, where lineitem is an Iceberg table and a heap table."""
    data = Dataset.prepare("tpch", bench.scale)
    with bench.database() as lake, bench.database() as heap:
        for db, access_method in ((lake, "iceberg"), (heap, "heap")):
            db.execute(f"{data.create('lineitem')} USING {access_method}")
            if loaded:
                bench.cluster.psql(db, "-c", data.copy_command("lineitem"))
        if loaded:
            heap.execute("VACUUM lineitem")
        yield data, lake, heap


def run_psql(bench, db, *commands):
    """Returns the time taken, and the backend's peak resident memory in MB."""
    db.execute("CHECKPOINT")
    bench.settle(db)
    script = "\n".join([*commands, "\\o", PEAK_MEMORY])
    output = []
    seconds = timed(lambda: output.append(bench.cluster.psql(db, script=script)))
    return seconds, int(re.search(r"VmHWM:\s*(\d+)", output[0])[1]) / 1024


def compare(bench, work, lake, heap, command, target, **peers):
    ours, memory = run_psql(bench, lake, command)
    baseline, _ = run_psql(bench, heap, command)
    bench.report(work, ours, baseline, "heap", target, **peers)
    bench.note(f"{work}, backend's peak", f"{memory:.0f} MB", "150 MB")
    totals = "SELECT count(*), sum(l_quantity) FROM lineitem"
    if lake.execute(totals).fetchone() != heap.execute(totals).fetchone():
        bench.fault(f"{work}: the table differs from heap")


def copy(bench):
    with lineitems(bench, loaded=False) as (data, lake, heap):
        csv, text = data.csv("lineitem"), data.folder / "lineitem.txt"
        load = f"COPY lineitem FROM {quoted(csv)} (HEADER)"
        peers = {
            "DuckLake": bench.peer(
                "ducklake_statements", setup=data.create("lineitem"), statements=[load]
            ),
            "pyiceberg": bench.peer(
                "pyiceberg_load", csv_file=csv, parquet_file=data.parquet("lineitem")
            ),
        }
        compare(bench, "\\copy, CSV", lake, heap, data.copy_command("lineitem"), 0.5, **peers)
        bench.cluster.psql(heap, "-c", f"\\copy lineitem TO {quoted(text)}")
    with lineitems(bench, loaded=False) as (_, lake, heap):
        compare(bench, "\\copy, text", lake, heap, f"\\copy lineitem FROM {quoted(text)}", 0.5)
    text.unlink()


def insert(bench):
    with lineitems(bench, loaded=False) as (data, lake, heap):
        for db in (lake, heap):
            db.execute("CREATE TABLE source (LIKE lineitem) USING heap")
            bench.cluster.psql(db, "-c", data.copy_command("lineitem", into="source"))
            db.execute("VACUUM source")
        statement = "INSERT INTO lineitem SELECT * FROM source;"
        compare(bench, "INSERT ... SELECT from heap", lake, heap, statement, 0.4)


def export(bench):
    with lineitems(bench, loaded=True) as (_, lake, heap):
        compare(bench, "COPY ... TO", lake, heap, "\\copy lineitem TO /dev/null", 1.0)
        select = "\\o /dev/null\nSELECT * FROM lineitem;"
        # psql holds the whole result, and whoever first takes that much memory pays more for it.
        run_psql(bench, heap, select)
        compare(bench, "SELECT *", lake, heap, select, 1.0)


def change(bench):
    with lineitems(bench, loaded=True) as (data, lake, heap):
        setup = f"CREATE TABLE lineitem AS FROM {quoted(data.parquet('lineitem'))}"
        for name, statement in CHANGES.items():
            peer = bench.peer("ducklake_statements", setup=setup, statements=[statement])
            compare(bench, f"{name} of 1%", lake, heap, f"{statement};", 0.35, DuckLake=peer)
        for _ in range(READS_FOR_A_COPY):
            lake.execute("SELECT sum(l_quantity) FROM lineitem")
        again = CHANGES["UPDATE"].replace(ONE_PERCENT.format(1), ONE_PERCENT.format(3))
        compare(bench, "UPDATE of 1%, warm", lake, heap, f"{again};", 0.35)
