"""Postgres's own regression and isolation tests, on Iceberg tables and on heap tables."""
