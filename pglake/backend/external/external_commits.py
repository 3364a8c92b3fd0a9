"""Takes other engines' commits into Postgres tables, with the caller's privileges and no more."""

from typing import Any

from pglake.backend.access import privileges, protected_paths
from pglake.backend.external import schema_sync
from pglake.backend.runtime import pg_class, postgres, sidecar
from pglake.backend.tables import catalog, constraints, foreign_keys, pointers
from pglake.errors import LakeError, SqlState, invalid, unsupported
from pglake.protocol import Outline

#: The "url" of the next metadata file, or "updates" and "requirements".
Commit = dict[str, Any]

_ADDED_URLS = "ARRAY(SELECT regexp_replace(unnest($3::text[]), '^(file:)?/+', 'file:///'))"
_ONLY_ADDED = "ARRAY(SELECT unnest($3::text[]) EXCEPT SELECT unnest($2::text[]))"
_FORGET_FILES = f"""
WITH removed AS (
    DELETE FROM pglake.files WHERE relid = $1::oid AND {postgres.path_is_among("$2")}
), kept AS (
    DELETE FROM pglake.deletion_queue
    WHERE uuid = $4::uuid AND {postgres.path_is_among(_ADDED_URLS)}
)
SELECT path FROM pglake.files WHERE relid = $1::oid AND {postgres.path_is_among(_ONLY_ADDED)}
"""


def _require(relid: int, any_of: str) -> None:
    privileges.require_privilege(relid, any_of)
    privileges.require_every_row(relid, "A commit takes SELECT on all of its rows.")


def require_writable(outline: Outline) -> None:
    if outline["unwritable"]:
        raise unsupported(
            "this Iceberg table cannot be kept in Postgres's catalog",
            detail=outline["unwritable"],
            hint="A foreign table on its metadata file can read it.",
        )


def _latest_version(relid: int) -> str | None:
    sql = "SELECT version FROM pglake.pointers WHERE relid = $1::oid"
    return postgres.execute_latest(sql, relid, locked=False)


def examine(relid: int, version: str | None, change: Commit) -> dict[str, Any]:
    location = catalog.table(relid).definition["location"]
    found: dict[str, Any] = sidecar.request(
        "examine_commit", version=version, location=location, **change
    )
    require_writable(found["outline"])
    if found["takes_owner"] or found["reshapes"]:
        privileges.require_owner(relid)
    if any(not file["content"] for file in found["added"]):
        _require(relid, "INSERT")
    found["removes"] = bool(found["removed"]) or any(file["content"] for file in found["added"])
    if found["removes"]:
        _require(relid, "DELETE")
    return found


def _lock(relid: int, found: dict[str, Any]) -> dict[str, Any]:
    """In the order of Postgres's own writers, and no more strongly than the commit needs."""
    foreign_keys.lock_other_ends(relid, adds=bool(found["added"]), removes=found["removes"])
    postgres.rows("SELECT pglake.lock_table($1::oid, $2::bool)", relid, found["reshapes"])
    catalog.forget(relid)
    catalog.table(relid)
    pointers.lock_out_writers(relid, removes=found["removes"])
    return pointers.locked_pointer(relid)


def _require_settled(relid: int, pointer: dict[str, Any]) -> None:
    catalog.require_no_pending(relid)
    if pointer["definition"] != catalog.table(relid).definition["token"]:
        message = f'table "{pg_class.name_of(relid)}" was altered in this transaction'
        raise LakeError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message, hint="Commit first.")


def _sync_schema(relid: int, outline: Outline) -> None:
    """Buffered rows follow the commit when the transaction ends."""
    epoch = catalog.table(relid).epoch
    postgres.rows("SELECT lake_iceberg.flush($1::oid)", relid)
    schema_sync.sync(relid, outline)
    if catalog.table(relid).epoch != epoch:
        message = f'this change would rewrite table "{pg_class.name_of(relid)}"'
        raise unsupported(message, hint="Make it with ALTER TABLE.")


def publish(relid: int, pointer: dict[str, Any], change: Commit, found: dict[str, Any]) -> str:
    files = {"added": found["added"], "removed": found["removed"]}
    published = pointers.request_version("accept_commit", pointer, changes=files, **change)
    # A file that comes back, or goes and comes at once, must not meet its earlier self.
    twice = postgres.execute_latest(
        _FORGET_FILES,
        relid,
        found["removed"],
        [file["path"] for file in found["added"]],
        catalog.table(relid).definition["uuid"],
    )
    if twice:
        raise invalid(f'the table already has the file "{twice}"')
    protected_paths.protect_strays(catalog.table(relid).definition, published["added"])
    pointers.move_pointer(relid, published)
    if found["has_other_snapshots"]:  # which a rollback or a query may go to
        constraints.note_external_rows(relid)
    constraints.check_new_files(relid, published["added"])
    if found["removes"]:
        constraints.check_removals(relid)
    return str(published["version"])


def accept(relid: int, change: Commit, expected: str | None = None) -> str | None:
    """The table's new version, or None if it is no longer at the one expected."""
    _require(relid, "INSERT, DELETE")
    if postgres.value("SELECT relkind FROM pg_class WHERE oid = $1::oid", relid) != "r":
        raise LakeError(
            SqlState.WRONG_OBJECT_TYPE,
            f'cannot change materialized view "{pg_class.name_of(relid)}"',
        )
    version = _latest_version(relid)
    while expected in (None, version):
        found = examine(relid, version, change)
        pointer = _lock(relid, found)
        if pointer["version"] != version:
            version = pointer["version"]
            continue
        _require_settled(relid, pointer)
        if found["reshapes"]:
            _sync_schema(relid, found["outline"])
        return publish(relid, pointer, change, found)
    return None
