"""What a copy of a database does about the files that it shares with its original."""

from uuid import uuid4

from pglake.backend.access import replicated_credentials
from pglake.backend.ddl import definitions, dropped_tables
from pglake.backend.runtime import pg_class, postgres, sidecar
from pglake.backend.tables import (
    catalog,
    locations,
    object_store_catalog,
    options,
    origins,
    pointers,
)
from pglake.errors import LakeError, SqlState

_LOCATIONS = "SELECT uuid, location, version FROM pglake.table_locations WHERE version IS NOT NULL"


def retain_files() -> None:
    """At each start, since it may be that of a copy, and in each round of autovacuum."""
    replicated_credentials.send()
    if places := postgres.rows(_LOCATIONS):
        sidecar.request("retain_files", writes=True, tables=places)


def _require_writable(function: str) -> None:
    if postgres.setting("transaction_read_only") == "on":
        message = f"cannot execute {function}() in a read-only transaction"
        raise LakeError(SqlState.READ_ONLY_SQL_TRANSACTION, message)


def adopt_files() -> None:
    _require_writable("lake_engine.adopt_files")
    databases = postgres.value("SELECT array_agg(oid::int8) FROM pg_database")
    sql = "SELECT ARRAY(SELECT path FROM pglake.deletion_queue WHERE uuid = $1::uuid)"
    for place in postgres.rows(_LOCATIONS):
        queued = postgres.value(sql, place["uuid"])
        sidecar.request("adopt_files", writes=True, table=place, queued=queued, databases=databases)
    object_store_catalog.take_over()


def fork_files(relid: str | None) -> list[object]:
    """Without a table, all that share their location with another copy."""
    _require_writable("lake_engine.fork_files")
    if relid:
        return [relid, _fork(int(relid))]
    tables = postgres.rows(
        """SELECT relid, t.definition ->> 'uuid' AS uuid, t.definition ->> 'location' AS location
           FROM pglake.tables t JOIN pglake.pointers USING (relid)
           WHERE version IS NOT NULL ORDER BY relid"""
    )
    shared = [t["relid"] for t in tables if sidecar.request("is_borrowed", writes=True, table=t)]
    return [value for each in shared for value in (each, _fork(int(each)))]


def _fork(relid: int) -> str:
    postgres.rows("SELECT pglake.lock_table($1::oid, true)", relid)
    catalog.forget(relid)
    old, name = catalog.table(relid).definition, pg_class.name_of(relid)
    pointer = pointers.locked_pointer(relid)
    catalog.require_latest(relid)
    catalog.require_no_pending(relid)
    if not pointer["version"]:
        message = f'table "{name}" has no files until it is committed'
        raise LakeError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message)

    # What it was counts as a dropped table, whose purge lets go of the original's files.
    dropped_tables.remember(relid)
    uuid = str(uuid4())
    location = locations.default_for(relid, uuid)
    origins.note_fork(old["uuid"], uuid, location)
    chosen = {key: value for key, value in old["options"].items() if key != "location"}
    options.change(relid, [("reset", "location", "")])
    definitions.redefine(relid, old | {"uuid": uuid, "location": location, "options": chosen})
    pointers.move_pointer(relid, pointers.request_version("fork", pointer, name=name))
    return location
