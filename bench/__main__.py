"""`python -m bench [NAME ...]`: every benchmark, or those named."""

import tempfile
from enum import StrEnum
from pathlib import Path
from subprocess import CalledProcessError
from typing import Annotated

import psycopg
import typer
from rich.console import Console
from support.cluster import running_cluster
from support.peers.minio import Minio, use_only_test_credentials

from bench import (
    buffered,
    bulk,
    clicks,
    column_types,
    distance,
    everyday,
    files,
    formats,
    keys,
    lakehouse,
    mixed,
    prepared,
    queries,
    rest,
    rollups,
    shapes,
    small,
    sync,
)
from bench.harness import Bench
from pglake.cli.main import parse_settings

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(queries.tpch, queries.tpch_minio, queries.tpcds),
        *(everyday.everyday_icu, everyday.everyday_libc, clicks.clicks),
        *(bulk.copy, bulk.insert, bulk.export, bulk.change),
        *(mixed.inside, mixed.prune, mixed.crowd, shapes.shapes, shapes.clients),
        *(buffered.buffered_insert, buffered.buffered_stream),
        *(keys.key_lookups, keys.tpcb, keys.row_locks),
        *(keys.keyed_copy, keys.upsert, keys.tpch_keys),
        *(files.files, files.inference, formats.delta, formats.export_folders),
        *(column_types.column_types, column_types.maps, column_types.nanoseconds),
        *(distance.far_commit, distance.far_vacuum, distance.far_tpch),
        *(rest.rest_load, rest.rest_crowd),
        *(small.commit, small.history, small.tiny),
        *(lakehouse.branches, lakehouse.format_3, lakehouse.purge),
        prepared.prepared,
        rollups.rollup,
        *(sync.sync_bulk, sync.sync_pgbench),
    )
}
Name = StrEnum("Name", list(BENCHMARKS))


def main(
    names: Annotated[list[Name] | None, typer.Argument()] = None,
    scale: Annotated[float, typer.Option(help="Multiplies the number of rows.")] = 1,
    check: Annotated[bool, typer.Option(help="Compare query results with heap's.")] = True,
    peers: Annotated[bool, typer.Option(help="Also time DuckLake and pyiceberg.")] = True,
    only: Annotated[str, typer.Option(help="A regular expression for queries' names.")] = ".*",
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE")] = None,
):
    use_only_test_credentials()
    with (
        tempfile.TemporaryDirectory() as store,
        running_cluster(parse_settings(settings or []), base={}) as cluster,
    ):
        bench = Bench(cluster, Minio(Path(store)), scale, check, peers, only)
        try:
            for name in names or BENCHMARKS:
                try:
                    BENCHMARKS[name](bench)
                except (psycopg.Error, AssertionError, CalledProcessError) as error:
                    bench.fault(f"{name} stopped: {error}")
        finally:
            bench.minio.stop()
    Console(width=160, markup=False).print(bench.summary(), *bench.faults, sep="\n")
    raise typer.Exit(bool(bench.faults))


typer.run(main)
