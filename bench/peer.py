"""Work for the peers' environment: `peer.py JOB` reads its arguments and answers in JSON."""

import contextlib
import json
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import duckdb


def connect(extension):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    name = f"duckdb_extension_{extension}/extensions/*/{extension}.duckdb_extension"
    (path,) = Path(sysconfig.get_path("purelib")).glob(name)
    connection.load_extension(str(path))
    connection.execute("SET enable_progress_bar = false")
    return connection


def connect_to_ducklake():
    """Without inlining, so that a commit writes a file, as ours does."""
    connection = connect("ducklake")
    connection.execute("ATTACH 'ducklake:lake.ducklake' AS lake (DATA_INLINING_ROW_LIMIT 0)")
    return connection.execute("USE lake")


def create_with_pyiceberg(schema):
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("peer", uri="sqlite:///catalog.db", warehouse=Path.cwd().as_uri())
    catalog.create_namespace("public")
    return catalog.create_table("public.t", schema)


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def query_texts(suite):
    return dict(connect(suite).execute(f"SELECT query_nr, query FROM {suite}_queries()").fetchall())


def generate_tpcds(folder, scale):
    """Writes a CSV file for each table, and returns their column lists."""
    connection = connect("tpcds")
    connection.execute(f"CALL dsdgen(sf = {scale})")
    tables = {}
    for (table,) in connection.execute("SHOW TABLES").fetchall():
        connection.table(table).write_csv(f"{folder}/{table}.csv", header=True)
        columns = connection.execute(f"DESCRIBE {table}").fetchall()
        tables[table] = ", ".join(f"{name} {kind}" for name, kind, *_ in columns)
    return tables


def ducklake_queries(files, queries, runs):
    connection = connect_to_ducklake()
    for table, path in files.items():
        connection.execute(f"CREATE TABLE {table} AS FROM read_parquet(?)", [path])
    return sum(
        min(timed(lambda query=query: connection.execute(query).fetchall()) for _ in range(runs))
        for query in queries
    )


def ducklake_statements(setup, statements):
    connection = connect_to_ducklake()
    connection.execute(setup)
    return timed(lambda: [connection.execute(statement) for statement in statements])


def pyiceberg_load(csv_file, parquet_file):
    import pyarrow
    from pyarrow import csv, parquet

    schema = [(field.name, field.type) for field in parquet.read_schema(parquet_file)]
    table = create_with_pyiceberg(pyarrow.schema(schema))
    options = csv.ConvertOptions(column_types=schema)
    return timed(lambda: table.append(csv.read_csv(csv_file, convert_options=options)))


def pyiceberg_commits(count):
    import pyarrow

    row = pyarrow.table({"id": [1], "note": ["one row"]})
    table = create_with_pyiceberg(row.schema)
    return timed(lambda: [table.append(row) for _ in range(count)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        print(json.dumps(globals()[sys.argv[1]](**json.load(sys.stdin))))
