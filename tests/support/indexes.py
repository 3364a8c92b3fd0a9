"""Checks a table's indexes against its rows."""

from support.queries import column, sorted_column

_BTREES = """SELECT bt_index_check(indexrelid, heapallindexed => true)
    FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = relam
    WHERE amname = 'btree' AND relkind = 'i' AND indisvalid
          AND %(table)s::regclass IN (indrelid, pg_partition_root(indrelid))"""
#: In Postgres, and with every other way of reading a table discouraged.
BY_INDEX = "SET enable_seqscan = off; SET pg_lake_table.enable_full_query_pushdown = off"
_WITHOUT_INDEX = "SET enable_indexscan = off; SET enable_bitmapscan = off"


def index_faults(db, table, conditions):
    """Some index must serve each condition. The database needs the extension amcheck."""
    db.execute(_BTREES, {"table": table})
    for condition in conditions:
        query = f"SELECT whole::text FROM {table} whole WHERE {condition}"
        with db.transaction(force_rollback=True):
            db.execute(f"RESET enable_seqscan; {_WITHOUT_INDEX}")
            scanned = sorted_column(db, query)
        with db.transaction(force_rollback=True):
            db.execute(f"RESET enable_indexscan; RESET enable_bitmapscan; {BY_INDEX}")
            if "Index" not in "".join(column(db, f"EXPLAIN {query}")):
                yield f"no index serves {query}"
            elif sorted_column(db, query) != scanned:
                yield f"an index gives other rows than a scan: {query}"
