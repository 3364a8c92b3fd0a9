"""Decides when a file may go: after the retention period, and when no open snapshot can see it.

The sidecar then keeps back what is not this database's alone, by its location registry.
"""

import json

from pglake.backend.access import privileges
from pglake.backend.maintenance import retained_bytes
from pglake.backend.runtime import postgres, sidecar
from pglake.backend.runtime.calls import call
from pglake.backend.tables import catalog, origins
from pglake.protocol import Definition

_BATCH = 10_000

#: Of a row with an `xid`, given the name of its timestamp. The setting reads as an interval.
_IS_DUE = """xid < (SELECT pglake.oldest_reader()) AND {} <= clock_timestamp()
    - (SELECT current_setting('pg_lake_engine.orphaned_file_retention_period')::interval)"""
#: Every transaction below it has ended, as the statement that reads it sees things.
HORIZON = "pg_snapshot_xmin(pg_current_snapshot())::text::int8 AS horizon"
_SAME_LOCATION = """
SELECT version FROM pglake.table_locations WHERE version IS NOT NULL AND location = $1
"""
_DEQUEUE = f"""
DELETE FROM pglake.deletion_queue WHERE uuid = $1::uuid AND {postgres.path_is_among("$2")}
"""


def _place(definition: Definition) -> dict[str, str]:
    return {"uuid": definition["uuid"], "location": definition["location"]}


def queue_orphans(relid: int, only_if_written: bool) -> int:
    """Queue what aborted and crashed transactions left, as of when they wrote it."""
    definition = catalog.table(relid).definition
    (seen,) = postgres.rows(
        f"SELECT version, {HORIZON} FROM pglake.pointers WHERE relid = $1::oid", relid
    )
    orphans = sidecar.request(
        "find_orphans",
        writes=True,
        table=_place(definition),
        only_if_written=only_if_written,
        **seen,
    )
    # What the queue has already is among them, and keeps its later time.
    sql = """WITH queued AS (
                 INSERT INTO pglake.deletion_queue
                 SELECT $1::uuid, file ->> 0, to_timestamp((file ->> 1)::float8), '0'
                 FROM json_array_elements($2::json) file
                 ON CONFLICT DO NOTHING RETURNING 1)
             SELECT count(*) FROM queued"""
    return int(postgres.value(sql, definition["uuid"], json.dumps(orphans)))


def dequeue(uuid: str, paths: list[str]) -> None:
    postgres.rows(_DEQUEUE, uuid, paths)


def delete_queued(relid: int, after: str, limit: int = _BATCH) -> tuple[list[str], list[str]]:
    """The next paths that are due, and those of them that were deleted."""
    definition = catalog.table(relid).definition
    sql = f"""SELECT path FROM pglake.deletion_queue
              WHERE uuid = $1::uuid AND path > $2 AND {_IS_DUE.format("orphaned_at")}
              ORDER BY path LIMIT $3::int FOR UPDATE SKIP LOCKED"""
    due = [row["path"] for row in postgres.rows(sql, definition["uuid"], after, min(limit, _BATCH))]
    if not due:
        return [], []
    postgres.rows("SELECT pglake.flush_log()")
    sql = "SELECT version FROM pglake.pointers WHERE relid = $1::oid"
    table = _place(definition) | {"version": postgres.execute_latest(sql, relid, locked=False)}
    if not (outcome := sidecar.request("delete_files", writes=True, table=table, paths=due)):
        return [], []
    deleted, needed = outcome
    dequeue(definition["uuid"], deleted + needed)
    due = sorted(set(due).difference(needed))
    return (due, deleted) if due else delete_queued(relid, after, limit)


def dropped_tables(relid: int = 0) -> list[str]:
    """The uuids of those that the user may clear: all of them, or the one that had this OID."""
    sql = """SELECT uuid FROM pglake.dropped_tables
             WHERE $1::oid IN (0, relid) AND ($2::bool OR pg_has_role($3::oid, owner, 'USAGE'))"""
    return [row["uuid"] for row in postgres.rows(sql, relid, privileges.owns_database(), call.user)]


def purge_dropped_table(uuid: str) -> list[str]:
    """If it is due. Returns what was deleted."""
    sql = f"""SELECT definition::text, version FROM pglake.dropped_tables
              WHERE uuid = $1::uuid AND {_IS_DUE.format("dropped_at")} FOR UPDATE"""
    if not (found := postgres.rows(sql, uuid)):
        return []
    place = _place(json.loads(found[0]["definition"])) | {"version": found[0]["version"]}
    # Only its rows here tell which files of other engines are its own.
    if sidecar.request("is_in_doubt", writes=True, table=place):
        return []
    postgres.rows("DELETE FROM pglake.dropped_tables WHERE uuid = $1::uuid", uuid)
    sql = "DELETE FROM pglake.deletion_queue WHERE uuid = $1::uuid RETURNING path"
    queued = [row["path"] for row in postgres.rows(sql, uuid)]
    heirs = [row["version"] for row in postgres.rows(_SAME_LOCATION, place["location"])]
    postgres.rows("SELECT pglake.flush_log()")
    return list(
        sidecar.request("purge_table", writes=True, table=place, queued=queued, heirs=heirs)
    )


def mark_dropped_table(uuid: str) -> None:
    """So that a recovery from the files alone leaves it out."""
    sql = """SELECT definition::text, version FROM pglake.dropped_tables
             WHERE uuid = $1::uuid AND NOT is_marked FOR UPDATE SKIP LOCKED"""
    for dropped in postgres.rows(sql, uuid):
        place = _place(json.loads(dropped["definition"]))
        if sidecar.request("mark_dropped", writes=True, table=place, version=dropped["version"]):
            sql = "UPDATE pglake.dropped_tables SET is_marked = true WHERE uuid = $1::uuid"
            postgres.rows(sql, uuid)


def purge_unknown_tables() -> int:
    """Those whose CREATE aborted, or that went with an earlier DROP EXTENSION."""
    sql = f"SELECT {HORIZON}, ARRAY(SELECT uuid FROM pglake.table_locations) AS known"
    (seen,) = postgres.rows(sql)
    deleted, stored = sidecar.request("purge_unknown_tables", writes=True, **seen)
    origins.forget_all_but(stored)
    return int(deleted)


def delete_all_due(relid: int) -> list[str]:
    due, deleted = delete_queued(relid, "")
    while due:
        due, more = delete_queued(relid, due[-1])
        deleted += more
    return deleted


def flush_deletion_queue(relid_text: str) -> list[str]:
    relid, flushed = int(relid_text), []
    if (dropped := dropped_tables(relid)) or not relid:
        flushed = [path for uuid in dropped for path in purge_dropped_table(uuid)]
        if catalog.find(relid) is None:
            return flushed
    privileges.require_owner(relid)
    flushed += delete_all_due(relid)
    retained_bytes.measure(relid, only_if_new=not flushed)
    return flushed
