"""How every DuckDB database here is set up."""

from pathlib import Path

import duckdb

NO_EXTENSIONS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def open_database(spill: Path, memory_limit: int, threads: int) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            **NO_EXTENSIONS,
            # It stores nothing, so one query's internal error need not fail all later ones.
            "disable_database_invalidation": True,
            "memory_limit": f"{memory_limit}B",
            "temp_directory": str(spill),
            "threads": threads,
        }
    )
    database.execute("""
        SET GLOBAL TimeZone = 'UTC';
        SET GLOBAL python_enable_replacements = false;
        -- Parquet's bounds leave out NaN, which is greater than all of them.
        SET GLOBAL parquet_can_have_nan = true;
        -- Some writers' page indexes call every page of a column without statistics null.
        SET GLOBAL parquet_use_page_index = false;
    """)
    return database
