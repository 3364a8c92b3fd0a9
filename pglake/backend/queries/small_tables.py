"""Tells the planner whether a statement's tables are small."""

from pglake.backend.runtime import postgres
from pglake.backend.runtime.calls import call
from pglake.backend.tables import catalog
from pglake.small_tables import MOST_FILES, is_small

_SIZE = f"""
SELECT row_count, size,
       (SELECT count(*) FROM (
            SELECT FROM pglake.files
            WHERE relid = $1::oid AND row_count <= $2::int LIMIT {MOST_FILES + 1}) few) AS files
FROM pglake.pointers WHERE relid = $1::oid
"""


def are_small(most_rows: str, *relids: str) -> list[bool]:
    """Nothing unless their files are, all together."""
    if call.uses_branches:
        return []
    rows = files = size = 0
    for relid in relids:
        table = catalog.find(int(relid))
        if table is None or table.is_attached:
            return []
        for found in postgres.rows(_SIZE, relid, most_rows):
            rows += found["row_count"]
            files += found["files"]
            size += found["size"]
        if not is_small(rows=rows, files=files, size=size, most_rows=int(most_rows)):
            return []
    return [True]
