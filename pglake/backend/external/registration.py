"""Brings a table that another engine has made into the catalog."""

from pglake.backend.access import privileges
from pglake.backend.columns import fields
from pglake.backend.columns.external_columns import declaration
from pglake.backend.external import external_commits, schema_sync
from pglake.backend.external.external_commits import Commit
from pglake.backend.runtime import postgres, sidecar
from pglake.backend.runtime.calls import call
from pglake.backend.runtime.pg_class import qualified
from pglake.backend.runtime.roles import run_as_caller
from pglake.backend.tables import locations, options, pointers, recovered_keys, recovery_properties
from pglake.errors import LakeError, SqlState, invalid
from pglake.protocol import Outline

_RIVAL = """
SELECT relid FROM pglake.tables, concat(definition ->> 'location', '/') folder
WHERE relid <> $1::oid
      AND (definition ->> 'uuid' = $2 OR starts_with(folder, $3) OR starts_with($3, folder))
"""


def find_relation(schema: str, name: str) -> int | None:
    privileges.require_schema(schema, "USAGE")
    sql = """SELECT c.oid::int8 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE nspname = $1::name AND relname = $2::name AND relname::text = $2"""
    found: int | None = postgres.read_latest(lambda: postgres.value(sql, schema, name))
    return found


def _create(schema: str, name: str, outline: Outline) -> int:
    """A table with the outline's columns, field ids, uuid and location, and as yet no version."""
    schema_sync.check_names([name, *(field["name"] for field in fields.walk(outline["fields"]))])
    former = recovery_properties.Restoration(outline)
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
    location = locations.of_external_table(outline["location"])
    schema_sync.take_definition(relid, outline, outline["uuid"], location)
    postgres.rows("SELECT pglake.keep_files($1::oid)", relid)
    return relid


def _claim(relid: int, uuid: str, location: str) -> None:
    # Two transactions that bring in tables cannot see each other's.
    postgres.rows("SELECT pglake.lock_pointer('pglake.tables'::regclass)")
    if postgres.execute_latest(_RIVAL, relid, uuid, f"{location}/"):
        raise invalid(f'another table has the uuid {uuid}, or files in or around "{location}"')
    # A table that was dropped and is now registered again must not be purged.
    sql = """DELETE FROM pglake.dropped_tables WHERE uuid = $1::uuid
             RETURNING pg_has_role($2::oid, owner, 'USAGE')"""
    if postgres.execute_latest(sql, uuid, call.user) == "f":
        raise LakeError(
            SqlState.INSUFFICIENT_PRIVILEGE, f"must be owner of the dropped table {uuid}"
        )


def require_creator(schema: str) -> None:
    privileges.require_schema(schema, "CREATE")
    privileges.require_table_creator()


def register(schema: str, name: str, change: Commit) -> str:
    require_creator(schema)
    if find_relation(schema, name):
        raise LakeError(SqlState.DUPLICATE_TABLE, f'relation "{name}" already exists')
    if "url" in change:
        privileges.require_access(change["url"])
    outline: Outline = sidecar.request("outline", **change)
    external_commits.require_writable(outline)
    location = locations.of_external_table(outline["location"])
    if location != locations.default(schema, name, outline["uuid"]):
        privileges.require_access(location)
        privileges.require_access(location, write=True)
    relid = _create(schema, name, outline)
    _claim(relid, outline["uuid"], location)
    found = external_commits.examine(relid, None, change)
    if found["outline"] != outline:
        raise LakeError(SqlState.SERIALIZATION_FAILURE, "the metadata file has changed")
    version = external_commits.publish(relid, pointers.locked_pointer(relid), change, found)
    if "url" in change:
        # A standby knows a table by a file with our name, and this one may have no other.
        table = {"uuid": outline["uuid"], "location": location}
        sidecar.request("retain_files", writes=True, tables=[table])
    if former := outline["recovery_properties"]:
        recovered_keys.add(relid, former.get("keys", []), outline["fields"])
    return version
