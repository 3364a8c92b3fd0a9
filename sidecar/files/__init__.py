"""Parquet, CSV and JSON files that are not part of an Iceberg table. See docs/files.md."""
