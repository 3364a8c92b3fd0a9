"""A managed table's pointer: locking it, and moving it to a new version."""

import json
from typing import Any

from pglake.backend.runtime import postgres, sidecar
from pglake.backend.tables import catalog
from pglake.protocol import Changes, Published

#: With the first snapshot that pipelines have yet to read.
_POINTER = """
SELECT to_json(p) FROM (
    SELECT *, (SELECT min(needed_sequence)::text FROM pglake.pipeline_progress WHERE source = relid)
              AS needed_sequence
    FROM pglake.pointers WHERE relid = $1::oid) p
"""
#: As `postgres.execute_latest`, whose snapshot is taken once FROM has the lock.
_LOCK_AND_READ = """
SELECT (pglake.execute_latest($2, ARRAY[$1::text], true))[2] FROM pglake.lock_pointer($1::oid)
"""
_MOVE_POINTER = f"""
WITH removed AS (
    DELETE FROM pglake.files
    WHERE relid = $1::oid AND {postgres.path_is_among("$4")}
), added AS (
    INSERT INTO pglake.files SELECT $1::oid, * FROM unnest($10::text[], $5::json[])
), released AS (
    INSERT INTO pglake.deletion_queue SELECT $11::uuid, unnest($12::text[])
    ON CONFLICT (uuid, path) DO UPDATE SET orphaned_at = DEFAULT, xid = DEFAULT
)
UPDATE pglake.pointers
SET version = $2, previous_version = version, definition = $3, next_row = $6::int8,
    row_count = $7::int8, size = $8::int8, removals = removals + $9::bool::int,
    snapshots = $13::int, written = written + $14::int8
WHERE relid = $1::oid AND version IS DISTINCT FROM $2
"""
_FORGET_FILES = f"DELETE FROM pglake.files WHERE relid = $1::oid AND {postgres.path_is_among('$2')}"
_NOTE_FILE_ROWS = "SELECT pglake.note_file_rows($1::oid, $2::int8[], $3::int8[])"
_IS_INDEXED = "SELECT EXISTS (SELECT FROM pg_index WHERE indrelid = $1::oid)"
_NAMES_ROWS = (
    f"{_IS_INDEXED} OR EXISTS (SELECT FROM pglake.buffers WHERE relid = $1::oid AND kind = 'r')"
)
#: The rows of these requests have their TIDs, and the tombstones of all that they remove.
_OWN_CHANGES = {"publish", "seal_and_publish", "expire", "fork"}
#: These leave main's files as they are.
_SAME_FILES = {"commit_to_branch", "create_branch", "drop_branch", "forget_history"}


def lock_out_writers(relid: int, *, removes: bool) -> None:
    """Before the pointer is locked, for rows that come or go as whole files."""
    if removes or postgres.execute_latest(_IS_INDEXED, relid) == "t":
        postgres.rows("SELECT pglake.lock_out_writers($1::oid)", relid)
    if removes:
        postgres.rows("SELECT pglake.lock_for_removal($1::oid)", relid)


def locked_pointer(relid: int) -> dict[str, Any]:
    """The table's latest row in pglake.pointers, which stays so until this transaction ends."""
    catalog.require_managed(relid)
    pointer: dict[str, Any] = json.loads(postgres.value(_LOCK_AND_READ, relid, _POINTER) or "{}")
    return pointer


def publish(
    relid: int,
    changes: Changes,
    *,
    replace: bool = False,
    same_rows: bool = False,
    snapshot_id: int | None = None,
) -> None:
    pointer = locked_pointer(relid)
    token = catalog.table(relid).definition["token"]
    if replace or changes["added"] or changes["removed"] or pointer["definition"] != token:
        members = {"changes": changes, "replace": replace, "same_rows": same_rows}
        published = request_version(
            "publish", pointer, is_loggable=True, snapshot_id=snapshot_id, **members
        )
        move_pointer(relid, published)


def request_version(
    op: str, pointer: dict[str, Any], *, is_loggable: bool = False, **members: object
) -> Any:
    """Have the sidecar write the version that follows a locked pointer's."""
    relid = int(pointer["relid"])
    token = catalog.table(relid).definition["token"]
    table = {"relid": relid, "definition": token, "version": pointer["version"], "pending": None}
    members |= {"table": table, "next_row": pointer["next_row"]}
    members["needed_sequence"] = pointer["needed_sequence"]
    members["from_outside"] = is_outside = op not in _OWN_CHANGES | _SAME_FILES
    members["lists_rows"] = is_outside and postgres.execute_latest(_NAMES_ROWS, relid) == "t"
    return sidecar.request(op, writes=True, on_latest=True, is_loggable=is_loggable, **members)


def move_pointer(relid: int, published: Published) -> None:
    definition, removed = catalog.table(relid).definition, published["removed"]
    if not {file["path"] for file in published["added"]}.isdisjoint(removed):
        postgres.execute_latest(_FORGET_FILES, relid, removed, locked=True)
        removed = []
    postgres.execute_latest(
        _MOVE_POINTER,
        relid,
        published["version"],
        definition["token"],
        removed,
        [json.dumps(file) for file in published["added"]],
        published["next_row"],
        published["rows"],
        published["size"],
        published["loses_rows"],
        [file["path"] for file in published["added"]],
        definition["uuid"],
        published["unreferenced"],
        published["snapshots"],
        published["written"],
        locked=True,
    )
    if rows := published.get("file_rows"):
        with catalog.only_rows_of(relid, published["added"]):
            postgres.rows(_NOTE_FILE_ROWS, relid, rows["added"], rows["removed"])


def reserve_tids(relid: int, count: int) -> int:
    return int(postgres.value("SELECT pglake.reserve_tids($1::oid, $2::int8)", relid, count))
