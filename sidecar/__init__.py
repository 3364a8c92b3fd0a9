"""The one process per cluster that runs DuckDB, writes files and keeps the caches."""
