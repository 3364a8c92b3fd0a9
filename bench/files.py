"""Loading, exporting and querying lineitem as a file, against DuckDB alone on the same job."""

import random
import shutil

import duckdb
import psutil

from bench.datasets import Dataset, quoted
from bench.harness import MEGABYTE, timed

TARGET, INFERENCE_TARGET = 1.2, 3
WIDE_COLUMNS, WIDE_ROWS = 1000, 50
SUMMARY = """
SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice * (1 - l_discount))
FROM {} WHERE l_shipdate <= date '1998-09-02' GROUP BY 1, 2 ORDER BY 1, 2
"""


def best(work, statement):
    return min(timed(lambda: work.execute(statement).fetchall()) for _ in range(3))


def files(bench):
    data, alone = Dataset.prepare("tpch", bench.scale), duckdb.connect()
    folder = bench.cluster.scratch_folder()
    parquet = quoted(shutil.copy(data.parquet("lineitem"), folder / "in.parquet"))
    csv = quoted(shutil.copy(data.csv("lineitem"), folder / "in.csv"))
    columns = {
        name: kind for name, kind, *_ in alone.execute(f"DESCRIBE FROM {parquet}").fetchall()
    }
    sources = {
        "Parquet": (parquet, "format 'parquet'", parquet),
        "CSV": (csv, "auto_detect 'true'", f"read_csv({csv}, columns = {columns}, header = true)"),
    }
    theirs, ours = quoted(folder / "theirs.parquet"), quoted(folder / "ours.parquet")
    for name, (path, options, source) in sources.items():
        with bench.database() as db:
            db.execute(f"{data.create('lineitem')} USING iceberg")
            baseline = timed(alone.execute, f"COPY (FROM {source}) TO {theirs}")
            seconds = timed(db.execute, f"COPY lineitem FROM {path} ({options})")
            bench.report(f"load {name}", seconds, baseline, "DuckDB", TARGET)

            definition = data.create("lineitem").replace("TABLE lineitem", "FOREIGN TABLE file")
            db.execute(f"{definition} SERVER pg_lake OPTIONS (path {path}, {options})")
            seconds, baseline = (
                best(db, SUMMARY.format("file")),
                best(alone, SUMMARY.format(source)),
            )
            bench.report(f"query {name}", seconds, baseline, "DuckDB", TARGET)
            answers = [
                db.execute(SUMMARY.format(table)).fetchall() for table in ("file", "lineitem")
            ]
            if answers != 2 * [alone.execute(SUMMARY.format(source)).fetchall()]:
                bench.fault(f"{name}: the answers differ from DuckDB's")

            if name == "Parquet":
                baseline = timed(alone.execute, f"COPY (FROM {parquet}) TO {theirs}")
                seconds = timed(db.execute, f"COPY lineitem TO {ours} (format parquet)")
                bench.report("export Parquet", seconds, baseline, "DuckDB", TARGET)
    resident = psutil.Process(bench.cluster.sidecar_pid()).memory_info().rss
    bench.note("files, sidecar's memory afterwards", f"{resident / MEGABYTE:.0f} MB")
    shutil.rmtree(folder)


def inference(bench):
    """Of a wide file. Each run reads another, so that nothing is remembered."""
    chance, folder, alone = random.Random(0), bench.cluster.scratch_folder(), duckdb.connect()
    forms = ("{}", "{}.25", "name {}", "2024-01-{}", "2024-01-{} 13:30:00")
    ours, theirs = [], []
    with bench.database() as db:
        for run in range(3):
            rows = [[f"c{n}" for n in range(WIDE_COLUMNS)]] + [
                [forms[n % len(forms)].format(chance.randint(10, 31)) for n in range(WIDE_COLUMNS)]
                for _ in range(WIDE_ROWS)
            ]
            path = folder / f"{run}.csv"
            path.write_text("".join(",".join(row) + "\n" for row in rows))
            ours.append(timed(db.execute, f"SELECT * FROM lake_file.preview({quoted(path)})"))
            theirs.append(timed(alone.execute, f"DESCRIBE FROM {quoted(path)}"))
        work = f"{WIDE_COLUMNS:,} columns of {WIDE_ROWS} rows"
        bench.report(f"infer {work}", min(ours), min(theirs), "DuckDB", INFERENCE_TARGET)
        create = f"CREATE TABLE wide () USING iceberg WITH (load_from = {quoted(path)})"
        baseline = timed(
            alone.execute, f"COPY (FROM {quoted(path)}) TO {quoted(folder / 'out.parquet')}"
        )
        bench.report(f"infer and load {work}", timed(db.execute, create), baseline, "DuckDB")
    shutil.rmtree(folder)
