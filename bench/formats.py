"""Delta tables and exports to a folder, small and large, against DuckDB alone on the same job."""

import shutil

import duckdb
import pyarrow.parquet as pq
from deltalake import write_deltalake

from bench.datasets import Dataset, quoted
from bench.files import SUMMARY, TARGET, best
from bench.harness import timed

SMALL_ROWS = 1000
_DELTA_FILE_SIZE = 32 << 20
#: Our options, and DuckDB's.
FOLDERS = {
    "by size": ("file_size_bytes '32MB'", "file_size_bytes '32MB'"),
    "by columns": ("partition_by (l_shipmode)", "partition_by (l_shipmode)"),
}


def _sizes(bench):
    """Each size's name, its rows of lineitem, and the target for a scan or an export of them."""
    rows = pq.read_table(Dataset.prepare("tpch", bench.scale).parquet("lineitem"))
    yield f"{SMALL_ROWS:,} rows", rows.slice(0, SMALL_ROWS), None
    yield f"{rows.num_rows:,} rows", rows, TARGET


def delta(bench):
    """Without native copies, so that both read the same Parquet files."""
    alone = duckdb.connect()
    with bench.without_cache():
        for size, rows, target in _sizes(bench):
            folder = bench.cluster.scratch_folder()
            write_deltalake(folder / "t", rows, target_file_size=_DELTA_FILE_SIZE)
            path, files = quoted(folder / "t"), quoted(folder / "t/*.parquet")
            with bench.database() as db:
                options = f"OPTIONS (path {path}, format 'delta')"
                db.execute(f"CREATE FOREIGN TABLE t () SERVER pg_lake {options}")
                ours, theirs = SUMMARY.format("t"), SUMMARY.format(files)
                times = best(db, ours), best(alone, theirs)
                bench.report(f"Delta, {size}: query", *times, "DuckDB", target)
                if db.execute(ours).fetchall() != alone.execute(theirs).fetchall():
                    bench.fault(f"Delta, {size}: the answer differs from DuckDB's")
                options = f"WITH (load_from = {path}, format = 'delta')"
                times = (
                    timed(db.execute, f"CREATE TABLE lake () USING iceberg {options}"),
                    timed(alone.execute, f"COPY (FROM {files}) TO {quoted(folder / 'a.parquet')}"),
                )
                bench.report(f"Delta, {size}: load_from", *times, "DuckDB")
            shutil.rmtree(folder)
    bench.empty_cache()


def export_folders(bench):
    alone = duckdb.connect()
    for size, rows, _ in _sizes(bench):
        folder = bench.cluster.scratch_folder()
        pq.write_table(rows, folder / "in.parquet")
        source = quoted(folder / "in.parquet")
        with bench.database() as db:
            db.execute(f"CREATE TABLE t () USING iceberg WITH (load_from = {source})")
            for number, (name, (ours, theirs)) in enumerate(FOLDERS.items()):
                out, other = folder / f"ours{number}", quoted(folder / f"theirs{number}")
                times = (
                    timed(db.execute, f"COPY t TO {quoted(out)} ({ours})"),
                    timed(
                        alone.execute, f"COPY (FROM {source}) TO {other} (format parquet, {theirs})"
                    ),
                )
                bench.report(f"export {name}, {size}", *times, "DuckDB")
                count = f"SELECT count(*) FROM {quoted(out / '**/*.parquet')}"
                if alone.execute(count).fetchone() != (rows.num_rows,):
                    bench.fault(f"export {name}, {size}: rows are missing")
        shutil.rmtree(folder)
