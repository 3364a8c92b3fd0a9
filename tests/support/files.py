"""What a table has in storage, and what it needs there."""

from pathlib import Path

from support.queries import column
from support.readers import metadata_location

NO_RETENTION = """SET pg_lake_engine.orphaned_file_retention_period = 0;
                  SET pg_lake_iceberg.max_snapshot_age = 0"""


def location(db, table):
    return metadata_location(db, table).rpartition("/metadata/")[0]


def stored(url):
    """Of a local table, without the stamps, which come and go by themselves."""
    paths = Path(url.removeprefix("file://")).rglob("*")
    return {f"file://{path}" for path in paths if path.is_file() and ".stamp" not in path.suffixes}


def referenced(db, table):
    return set(column(db, "SELECT path FROM lake_iceberg.find_all_referenced_files(%s)", table))


def row_counts(db, table, content="DATA"):
    """Of each live file."""
    query = "SELECT record_count FROM lake_iceberg.files(%s) WHERE content = %s ORDER BY 1"
    return column(db, query, table, content)


def snapshot_ids(db, table):
    query = "SELECT snapshot_id FROM lake_iceberg.snapshots(%s) ORDER BY sequence_number"
    return column(db, query, table)
