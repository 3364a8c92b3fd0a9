"""Which tables have had their rows from which: clones, and tables that were partitions."""

from pglake.backend.runtime import postgres
from pglake.backend.tables import catalog

_NOTE_PARTITION = """
WITH RECURSIVE wholes (whole) AS (
    SELECT $2::oid UNION SELECT inhparent FROM wholes JOIN pg_inherits ON inhrelid = whole
)
INSERT INTO pglake.origins
SELECT (definition ->> 'uuid')::uuid, definition ->> 'location', whole::text
FROM pglake.tables, wholes WHERE relid = $1::oid ON CONFLICT DO NOTHING
"""
#: Each with the table of $1 that it began as a clone of, or was itself before a fork.
_DESCENDANTS = """
WITH RECURSIVE live AS (SELECT relid, definition ->> 'uuid' AS uuid FROM pglake.tables),
found AS (
    SELECT o.uuid::text, o.location, live.relid AS source
    FROM unnest($1::oid[]) member LEFT JOIN live ON live.relid = member
    JOIN pglake.origins o ON o.origin = live.uuid
         OR o.origin = member::text AND o.uuid::text NOT IN (SELECT uuid FROM live)
    UNION
    SELECT o.uuid::text, o.location, source
    FROM found JOIN pglake.origins o ON o.origin = found.uuid
)
SELECT DISTINCT ON (uuid) uuid, location, source::int8, relid::int8
FROM found LEFT JOIN live USING (uuid) WHERE relid <> ALL ($1::oid[]) IS NOT FALSE
ORDER BY uuid, source
"""
_SOURCES = """
WITH RECURSIVE found (uuid) AS (
    SELECT $1 UNION SELECT origin FROM found JOIN pglake.origins o ON o.uuid::text = found.uuid
)
SELECT uuid, coalesce(t.relid::regclass::text, d.table_name) AS name
FROM found LEFT JOIN pglake.tables t ON t.definition ->> 'uuid' = uuid
LEFT JOIN LATERAL (SELECT table_name FROM pglake.dropped_tables
                   WHERE dropped_tables.uuid::text = found.uuid) d ON true
WHERE uuid <> $1 AND uuid LIKE '%-%'
"""
_FORGET = """
DELETE FROM pglake.origins
WHERE uuid::text NOT IN (SELECT unnest($1::text[]) UNION ALL SELECT uuid FROM pglake.table_locations
                         UNION ALL SELECT origin FROM pglake.origins)
"""


def note_clone(source: int, clone: int) -> None:
    theirs, own = (catalog.table(relid).definition for relid in (source, clone))
    sql = "INSERT INTO pglake.origins VALUES ($1::uuid, $2, $3)"
    postgres.rows(sql, own["uuid"], own["location"], theirs["uuid"])


def note_fork(old_uuid: str, uuid: str, location: str) -> None:
    sql = """INSERT INTO pglake.origins
             SELECT $2::uuid, $3, origin FROM pglake.origins WHERE uuid = $1::uuid"""
    postgres.execute_latest(sql, old_uuid, uuid, location)


def note_leaving(*relids: str | int) -> None:
    """Before tables are dropped, forked or detached."""
    for relid in relids:
        postgres.execute_latest(_NOTE_PARTITION, relid, relid)


def note_copy(partition: int, copy: int) -> None:
    """It is to take a heap partition's place, but may be dropped before."""
    postgres.execute_latest(_NOTE_PARTITION, copy, partition)


def descendants(members: list[int]) -> list[postgres.Row]:
    """Of a table and its partitions. Those that are live have a "relid"."""
    return postgres.rows(_DESCENDANTS, members)


def sources(uuid: str) -> list[postgres.Row]:
    """Of a clone. Those that are live or can be restored have a "name"."""
    return postgres.rows(_SOURCES, uuid)


def forget_all_but(stored: list[str]) -> None:
    """Given the uuids of the dropped tables that still have files."""
    postgres.rows(_FORGET, stored)
