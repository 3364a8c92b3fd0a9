"""Queries as analysts and their tools write them, on an application's tables, against heap."""

import re
from pathlib import Path
from statistics import geometric_mean

from support.twins import outcome

from bench import ROOT
from bench.harness import duration, timed

WORKLOADS = ROOT / "bench/workloads"
EVENTS = 2_000_000
TABLES = ("events", "orders")
LOCALES = {
    "ICU": "LOCALE_PROVIDER icu ICU_LOCALE 'en-US'",
    "libc": "LOCALE 'en_US.UTF-8'",
}
WORST_SHOWN = 5
READS_FOR_A_COPY = 3


def statements(path):
    return [line for line in path.read_text().splitlines() if line.endswith(";")]


def workload(bench):
    """Each query by its file and its number there, such as jsonb-3."""
    queries = {
        f"{path.stem}-{number}": query
        for path in sorted(WORKLOADS.glob("everyday/*.sql"))
        for number, query in enumerate(statements(path), 1)
    }
    return bench.chosen(queries)


def load(bench, db):
    events = max(int(EVENTS * bench.scale), 1000)
    bench.cluster.psql(db, f"-vevents={events}", script=(WORKLOADS / "application.sql").read_text())
    db.execute("CREATE SCHEMA iceberg")
    for table in TABLES:
        db.execute(f"CREATE TABLE iceberg.{table} USING iceberg AS TABLE heap.{table}")
    db.execute("VACUUM ANALYZE")


def peak_memory(pid):
    """Without the libraries and buffers that it shares with other processes."""
    sizes = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()))
    return f"{(int(sizes['VmHWM']) - int(sizes['RssFile']) - int(sizes['RssShmem'])) // 1024} MB"


def one_pass(bench, database, schema, queries, label=None):
    """The time and the answer of each query, run once. With a label, also notes the memory."""
    times, answers = {}, {}
    with bench.connect(database) as db:
        db.execute(f"SET search_path = {schema}, public")
        db.execute("SELECT count(*) FROM orders")  # the connection's start is timed elsewhere

        def run(name):
            answers[name] = outcome(db, queries[name])

        for name in queries:
            times[name] = timed(run, name)
        if label:
            backend, sidecar = map(peak_memory, (db.info.backend_pid, bench.cluster.sidecar_pid()))
            bench.note(f"{label}, peak memory", f"backend {backend}, sidecar {sidecar}")
    return times, answers


def build_copies(bench, database):
    """With the derived columns that one pass has asked for."""
    with bench.connect(database) as db:
        for table in TABLES * READS_FOR_A_COPY:
            db.execute(f"SELECT sum(account_id) FROM iceberg.{table}")
            cache = bench.settle(db)
    return cache


def compare(bench, label, ours, heap, targets):
    (times, answers), (heap_times, heap_answers) = ours, heap
    ratios = {name: times[name] / heap_times[name] for name in times}
    for name, ratio in ratios.items():
        print(
            f"  {name:14} {duration(times[name]):>9} {duration(heap_times[name]):>9} {ratio:.2f}x"
        )
        if answers[name].sqlstate or answers[name] != heap_answers[name]:
            bench.fault(f"{label}: {name} fails or differs from heap {answers[name].message}")
    worst = sorted(ratios, key=ratios.get, reverse=True)[:WORST_SHOWN]
    slower = sum(ratio > 1 for ratio in ratios.values())
    bench.note(f"{label}, geometric mean", f"{geometric_mean(ratios.values()):.3f}x", targets[0])
    bench.note(f"{label}, worst", ", ".join(f"{n} {ratios[n]:.2f}x" for n in worst), targets[1])
    bench.note(f"{label}, slower than heap", f"{slower} of {len(ratios)}")


def run_under(bench, collation):
    queries, label = workload(bench), f"Everyday queries, {collation}"
    with bench.database(locale=LOCALES[collation]) as db:
        load(bench, db)
        name = db.info.dbname
        heap = one_pass(bench, name, "heap", queries)
        with bench.without_cache():
            ours = one_pass(bench, name, "iceberg", queries, f"{label}, Parquet only")
        compare(bench, f"{label}, Parquet only", ours, heap, ("", "1.5x"))
        bench.note(f"{label}, cache", build_copies(bench, name))
        # The native copies stay, and every plan, translation and prepared statement goes.
        bench.cluster.restart()
        ours = one_pass(bench, name, "iceberg", queries, label)
        compare(bench, label, ours, heap, ("0.1x", "1.0x"))


def everyday_icu(bench):
    run_under(bench, "ICU")


def everyday_libc(bench):
    run_under(bench, "libc")
