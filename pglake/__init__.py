"""Apache Iceberg tables inside Postgres."""

__version__ = "0.1.0"
