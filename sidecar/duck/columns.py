"""DuckDB's functions for columns in memory. They wait for no query, and use no other thread."""

from functools import cache

import duckdb
import pyarrow as pa

from pglake_sidecar.duck.errors import lake_errors
from pglake_sidecar.duck.setup import NO_EXTENSIONS


@cache
def _database() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={**NO_EXTENSIONS, "threads": 1, "temp_directory": ""})
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    return database


def computed(expression: str, source: pa.Table | str) -> pa.ChunkedArray:
    """For each row of a table, or of the relation that some SQL names."""
    with lake_errors(), _database().cursor() as cursor:
        if isinstance(source, pa.Table):
            cursor.register("source", source)
        relation = source if isinstance(source, str) else "source"
        return cursor.sql(f"SELECT {expression} FROM {relation}").to_arrow_table().column(0)
