"""Columns that are stored for other engines to use, in a small and a large table, against heap."""

import shutil
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake
from support.cluster import ClusterUnderTest, cluster_folder
from support.peers.environments import program

from bench.datasets import quoted
from bench.harness import timed
from bench.queries import best_time
from pglake.cli.ports import free_port

SMALL_ROWS = 1000
_DIMENSIONS = 384
_WANTED = str([number % 7 / 7 for number in range(_DIMENSIONS)])


class Column(NamedTuple):
    rows: int
    #: Of `n`, the row's number.
    columns: str
    query: str
    options: str = ""
    extension: str = ""


_POINTS = Column(
    1_000_000,
    "n % 50 AS strip, ST_Point(n % 50 + n % 97 / 97.0, n % 89, 4326)::geometry(Point, 4326) AS at",
    "SELECT count(*) FROM {} WHERE ST_Intersects(at, ST_MakeEnvelope(7.2, 10, 8.4, 20, 4326))",
    "partition_by = 'strip'",
    "postgis",
)
COLUMNS = {
    "numeric as a decimal": Column(
        2_000_000,
        "n % 100 AS k, (n % 99991) * 0.01 AS amount",
        "SELECT k, max(amount) FROM {} GROUP BY 1",
    ),
    "jsonb as a variant": Column(
        500_000,
        "jsonb_build_object('kind', 'k' || n % 20, 'n', n) AS body",
        "SELECT body ->> 'kind', count(*) FROM {} GROUP BY 1",
        "format_version = 3, jsonb_storage = 'variant'",
    ),
    "geometry as WKB": _POINTS,
    "geometry in version 3": _POINTS._replace(options=f"{_POINTS.options}, format_version = 3"),
    "vector": Column(
        100_000,
        f"n, ARRAY(SELECT sin(n * i) FROM generate_series(1, {_DIMENSIONS}) i)::vector AS v",
        f"SELECT n FROM {{}} ORDER BY v <-> '{_WANTED}' LIMIT 10",
        extension="vector",
    ),
}


def _sizes(bench, rows):
    return SMALL_ROWS, max(int(rows * bench.scale), 2 * SMALL_ROWS)


@contextmanager
def _bench_with(bench, extension):
    """Only the tests' Postgres 18 has pgvector."""
    if extension != "vector":
        yield bench
        return
    with cluster_folder() as folder:
        cluster = ClusterUnderTest(folder)
        cluster.up(free_port(), pg_config=str(program("postgres-18", "pg_config")), settings={})
        yield replace(bench, cluster=cluster)


def _compare(bench, db, name, query):
    ours, theirs = (query.format(table) for table in ("lake", "heap"))
    db.execute("VACUUM ANALYZE heap")
    best_time(db, ours)
    bench.settle(db)
    bench.report(f"{name}: query", best_time(db, ours), best_time(db, theirs), "heap")
    if sorted(db.execute(ours)) != sorted(db.execute(theirs)):
        bench.fault(f"{name}: the answer differs from heap")


def _geoparquet(bench, db, name):
    folder = bench.cluster.scratch_folder()
    ours, theirs = quoted(folder / "out.parquet"), quoted(folder / "out.txt")
    times = (
        timed(db.execute, f"COPY {t} TO {path}") for t, path in (("lake", ours), ("heap", theirs))
    )
    bench.report(f"{name}: to GeoParquet", *times, "heap, as text")
    times = (
        timed(db.execute, f"COPY {t} FROM {path}") for t, path in (("lake", ours), ("heap", theirs))
    )
    bench.report(f"{name}: from GeoParquet", *times, "heap, as text")
    shutil.rmtree(folder)


def _time_column(bench, db, name, column, rows):
    db.execute(f"CREATE TABLE source AS SELECT {column.columns} FROM generate_series(1, {rows}) n")
    db.execute("VACUUM source")
    tables = ("lake USING iceberg" + (column.options and f" WITH ({column.options})"), "heap")
    loads = (timed(db.execute, f"CREATE TABLE {table} AS TABLE source") for table in tables)
    bench.report(f"{name}: load", *loads, "heap")
    _compare(bench, db, name, column.query)
    if column is _POINTS:
        _geoparquet(bench, db, name)
    db.execute("DROP TABLE source, lake, heap")


def column_types(bench):
    for name, column in bench.chosen(COLUMNS).items():
        with _bench_with(bench, column.extension) as own, own.database() as db:
            if column.extension:
                db.execute(f"CREATE EXTENSION {column.extension}")
            db.execute("CREATE TABLE warm USING iceberg AS SELECT 1")
            for rows in _sizes(bench, column.rows):
                _time_column(own, db, f"{name}, {rows:,} rows", column, rows)


def maps(bench):
    for rows in _sizes(bench, 1_000_000):
        folder, numbers = bench.cluster.scratch_folder(), np.arange(4 * rows)
        keys = pa.array(["city", "shop", "size", "kind"]).take(numbers % 4)
        tags = pa.MapArray.from_arrays(np.arange(0, 4 * rows + 1, 4), keys, numbers % 101)
        write_deltalake(folder / "t", pa.table({"tags": tags}))
        with bench.database() as db:
            options = f"OPTIONS (path {quoted(folder / 't')}, format 'delta')"
            db.execute(f"CREATE FOREIGN TABLE lake () SERVER pg_lake {options}")
            db.execute("CREATE TABLE heap AS TABLE lake")
            query = "SELECT tags -> 'size', count(*) FROM {} GROUP BY 1"
            _compare(bench, db, f"a key of a map, {rows:,} rows", query)
        shutil.rmtree(folder)


def nanoseconds(bench):
    for rows in _sizes(bench, 2_000_000):
        path = bench.cluster.scratch_folder() / "moments.parquet"
        moments = pa.array(np.arange(rows) * 1_000_000_007, pa.timestamp("ns"))
        pq.write_table(pa.table({"at": moments}), path)
        with bench.database() as db:
            db.execute("CREATE TABLE lake (at timestamp) USING iceberg")
            name = f"nanoseconds, {rows:,} rows"
            times = (
                timed(db.execute, f"SELECT lake_iceberg.add_files('lake', {quoted(path)})"),
                timed(db.execute, "CREATE TABLE heap AS TABLE lake"),
            )
            bench.report(f"{name}: add_files", *times, "copying to heap")
            _compare(bench, db, name, "SELECT at::date, count(*) FROM {} GROUP BY 1")
        shutil.rmtree(path.parent)
