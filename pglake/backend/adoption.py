"""Takes other engines' commits into Postgres tables, with the caller's privileges and no more."""

import json
from typing import Any
from uuid import UUID, uuid4

from pglake.backend import (
    catalog,
    commit,
    constraints,
    fields,
    labels,
    locations,
    options,
    postgres,
    privileges,
    reshaping,
    sidecar,
)
from pglake.backend.hooks import call, sql_function
from pglake.backend.outside_columns import declaration, qualified, run_as_caller
from pglake.errors import LakeError, SqlState
from pglake.protocol import Outline

#: The "url" of the next metadata file, or "updates" and "requirements".
Commit = dict[str, Any]

_RIVAL = """
SELECT relid FROM pglake.tables, concat(definition ->> 'location', '/') folder
WHERE relid <> $1::oid
      AND (definition ->> 'uuid' = $2 OR starts_with(folder, $3) OR starts_with($3, folder))
"""


def _require_schema(schema: str, privilege: str) -> None:
    sql = "SELECT has_schema_privilege($1::oid, oid, $3) FROM pg_namespace WHERE nspname::text = $2"
    allowed = postgres.value(sql, call.user, schema, privilege)
    if allowed is None:
        raise LakeError(SqlState.INVALID_SCHEMA_NAME, f'schema "{schema}" does not exist')
    if not allowed:
        raise LakeError(SqlState.INSUFFICIENT_PRIVILEGE, f"permission denied for schema {schema}")


def _lookup(schema: str, name: str) -> int | None:
    _require_schema(schema, "USAGE")
    sql = """SELECT c.oid::int8 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE nspname = $1::name AND relname = $2::name AND relname::text = $2"""
    found: int | None = postgres.read_latest(lambda: postgres.value(sql, schema, name))
    return found


def _existing(schema: str, name: str) -> int:
    relid = _lookup(schema, name)
    if relid is None or catalog.find(relid) is None:
        raise LakeError(SqlState.UNDEFINED_TABLE, f'Iceberg table "{schema}.{name}" does not exist')
    return relid


def _require(relid: int, privilege: str) -> None:
    sql = "SELECT has_table_privilege($1::oid, $2::oid, $3)"
    if not (postgres.value(sql, call.user, relid, privilege) and privileges.sees_every_row(relid)):
        raise LakeError(
            SqlState.INSUFFICIENT_PRIVILEGE,
            f"permission denied for table {catalog.name_of(relid)}",
            detail=f"This commit takes SELECT and {privilege.replace(',', ' or')} on all its rows.",
        )


def _require_writable(outline: Outline) -> None:
    if outline["unwritable"]:
        raise LakeError(
            SqlState.FEATURE_NOT_SUPPORTED,
            "this Iceberg table cannot be kept in Postgres's catalog",
            detail=outline["unwritable"],
            hint="A foreign table on its metadata file can read it.",
        )


def _latest_version(relid: int) -> str | None:
    sql = "SELECT version FROM pglake.pointers WHERE relid = $1::oid"
    return postgres.execute_latest(sql, relid, locked=False)


def _examine(relid: int, version: str | None, change: Commit) -> dict[str, Any]:
    location = catalog.table(relid).definition["location"]
    found: dict[str, Any] = sidecar.request(
        "examine_commit", version=version, location=location, **change
    )
    _require_writable(found["outline"])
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
    postgres.rows("SELECT pglake.lock_table($1::oid, $2::bool)", relid, found["reshapes"])
    catalog.forget(relid)
    catalog.table(relid)
    if found["removes"]:
        postgres.rows("SELECT pglake.lock_for_removal($1::oid)", relid)
    return commit.locked_pointer(relid)


def _require_settled(relid: int, pointer: dict[str, Any]) -> None:
    is_altered = pointer["definition"] != catalog.table(relid).definition["token"]
    if is_altered or postgres.value("SELECT pglake.has_pending($1::oid)", relid):
        message = f'table "{catalog.name_of(relid)}" has unpublished changes'
        hint = "Commit them first."
        raise LakeError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message, hint=hint)


def _reshape(relid: int, outline: Outline) -> None:
    """Buffered rows are taken over as they are, and follow the commit when the transaction ends."""
    epoch = catalog.table(relid).epoch
    postgres.rows("SELECT lake_iceberg.flush($1::oid)", relid)
    reshaping.reshape(relid, outline)
    if catalog.table(relid).epoch != epoch:
        message = f'this change would rewrite table "{catalog.name_of(relid)}"'
        raise LakeError(SqlState.FEATURE_NOT_SUPPORTED, message, hint="Make it with ALTER TABLE.")


def _publish(relid: int, pointer: dict[str, Any], change: Commit, found: dict[str, Any]) -> str:
    files = {"added": found["added"], "removed": found["removed"]}
    published = commit.request_version("adopt_commit", pointer, changes=files, **change)
    # A file that comes back, or goes and comes at once, must not meet its earlier self.
    twice = postgres.execute_latest(
        """WITH removed AS (DELETE FROM pglake.files
                            WHERE relid = $1::oid AND path = ANY ($2::text[])),
                kept AS (DELETE FROM pglake.deletion_queue
                         WHERE uuid = $4::uuid AND path IN (
                             SELECT regexp_replace(unnest($3::text[]), '^(file:)?/+', 'file:///')))
           SELECT path FROM pglake.files WHERE relid = $1::oid
                  AND path IN (SELECT unnest($3::text[]) EXCEPT SELECT unnest($2::text[]))""",
        relid,
        found["removed"],
        [file["path"] for file in found["added"]],
        catalog.table(relid).definition["uuid"],
    )
    if twice:
        raise LakeError(
            SqlState.INVALID_PARAMETER_VALUE, f'the table already has the file "{twice}"'
        )
    commit.move_pointer(relid, published)
    if found["has_other_snapshots"]:  # which a rollback or a query may go to
        constraints.note_outside_rows(relid)
    constraints.check_new_files(relid, published["added"])
    return str(published["version"])


def adopt(relid: int, change: Commit, expected: str | None = None) -> str | None:
    """The table's new version, or None if it is no longer at the one expected."""
    _require(relid, "INSERT, DELETE")
    if postgres.value("SELECT relkind FROM pg_class WHERE oid = $1::oid", relid) != "r":
        raise LakeError(
            SqlState.WRONG_OBJECT_TYPE,
            f'cannot change materialized view "{catalog.name_of(relid)}"',
        )
    version = _latest_version(relid)
    while expected in (None, version):
        found = _examine(relid, version, change)
        pointer = _lock(relid, found)
        if pointer["version"] != version:
            version = pointer["version"]
            continue
        _require_settled(relid, pointer)
        if found["reshapes"]:
            _reshape(relid, found["outline"])
        return _publish(relid, pointer, change, found)
    return None


def adopt_location(relid: int, url: str, expected: str | None = None) -> bool:
    return adopt(relid, {"url": url}, expected) is not None


def _create(schema: str, name: str, outline: Outline) -> int:
    """A table with the outline's columns, field ids, uuid and location, and as yet no version."""
    reshaping.check_names([name, *(field["name"] for field in fields.walk(outline["fields"]))])
    former = labels.Restoration(outline)
    columns = ", ".join(
        declaration(field, schema, name) + former.collation(field) + " NOT NULL" * field["required"]
        for field in map(former.typed, outline["fields"])
    )
    table = qualified(schema, name)
    run_as_caller(
        f"CREATE TABLE {table} ({columns}) USING iceberg {options.clause(former.options)}"
    )
    relid = int(postgres.value("SELECT $1::regclass::oid", table))
    privileges.require_owner(relid)  # it was found by its name
    location = locations.from_outside(outline["location"])
    reshaping.take_definition(relid, outline, uuid=outline["uuid"], location=location)
    postgres.rows("SELECT pglake.keep_files($1::oid)", relid)
    return relid


def _claim(relid: int, uuid: str, location: str) -> None:
    # Two transactions that bring in tables cannot see each other's.
    postgres.rows("SELECT pglake.lock_pointer('pglake.tables'::regclass)")
    if postgres.execute_latest(_RIVAL, relid, uuid, f"{location}/"):
        message = f'another table has the uuid {uuid}, or files in or around "{location}"'
        raise LakeError(SqlState.INVALID_PARAMETER_VALUE, message)
    # A table that was dropped and is now registered again must not be purged.
    sql = """DELETE FROM pglake.dropped_tables WHERE uuid = $1::uuid
             RETURNING pg_has_role($2::oid, owner, 'USAGE')"""
    if postgres.execute_latest(sql, uuid, call.user) == "f":
        raise LakeError(
            SqlState.INSUFFICIENT_PRIVILEGE, f"must be owner of the dropped table {uuid}"
        )


def _require_creator(schema: str) -> None:
    _require_schema(schema, "CREATE")
    for role in ("lake_read", "lake_write"):
        privileges.require_role(role, "create an Iceberg table", grant="lake_read_write")


def _bring_in(schema: str, name: str, change: Commit) -> str:
    _require_creator(schema)
    if _lookup(schema, name):
        raise LakeError(SqlState.DUPLICATE_TABLE, f'relation "{name}" already exists')
    if "url" in change:
        privileges.require_access(change["url"])
    outline: Outline = sidecar.request("outline", **change)
    _require_writable(outline)
    location = locations.from_outside(outline["location"])
    if location != locations.default(schema, name, outline["uuid"]):
        privileges.require_access(location)
        privileges.require_access(location, write=True)
    relid = _create(schema, name, outline)
    _claim(relid, outline["uuid"], location)
    found = _examine(relid, None, change)
    if found["outline"] != outline:
        raise LakeError(SqlState.SERIALIZATION_FAILURE, "the metadata file has changed")
    return _publish(relid, commit.locked_pointer(relid), change, found)


def _require_own(relid: int) -> int:
    if catalog.is_attached(catalog.table(relid).definition["options"]):
        message = f'table "{catalog.name_of(relid)}" belongs to another catalog'
        raise LakeError(SqlState.WRONG_OBJECT_TYPE, message)
    return relid


@sql_function("lake_iceberg.new_location")
def new_location(schema: str, name: str, uuid: str) -> list[str]:
    _require_creator(schema)
    return [locations.default(schema, name, uuid)]


@sql_function("lake_iceberg.register_table")
def register_table(schema: str, name: str, url: str) -> None:
    _bring_in(schema, name, {"url": url})


@sql_function("lake_iceberg.swap_metadata")
def swap_metadata(schema: str, name: str, old: str, new: str) -> list[bool]:
    return [adopt_location(_require_own(_existing(schema, name)), new, old)]


def _objects(text: str, what: str) -> list[dict[str, Any]]:
    items = json.loads(text)
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise LakeError(SqlState.INVALID_PARAMETER_VALUE, f"{what} must be an array of objects")
    return items


def _with_identity(schema: str, name: str, updates: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Whatever the updates say themselves comes later, and wins."""
    given = next((u.get("uuid") for u in updates if u.get("action") == "assign-uuid"), None)
    try:
        uuid = str(UUID(str(given)) if given else uuid4())
    except ValueError:
        raise LakeError(SqlState.INVALID_PARAMETER_VALUE, f'invalid uuid "{given}"') from None
    location = {"action": "set-location", "location": locations.default(schema, name, uuid)}
    return [*([] if given else [{"action": "assign-uuid", "uuid": uuid}]), location, *updates]


@sql_function("lake_iceberg.commit_table")
def commit_table(schema: str, name: str, requirements: str, updates: str) -> list[str | None]:
    change = {
        "requirements": _objects(requirements, "requirements"),
        "updates": _objects(updates, "updates"),
    }
    if not any(each.get("type") == "assert-create" for each in change["requirements"]):
        return [adopt(_require_own(_existing(schema, name)), change)]
    change["updates"] = _with_identity(schema, name, change["updates"])
    return [_bring_in(schema, name, change)]
