"""Creates, commits to, renames and drops tables. Each request is one Postgres transaction."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from uuid import uuid4

import orjson
import psycopg
from psycopg.sql import SQL, Identifier
from starlette.responses import Response

from pglake.iceberg.properties import UNREGISTERED
from pglake.iceberg.schemas import Json
from pglake.iceberg.updates import apply_updates
from pglake.rest import calls, loading, namespaces
from pglake.rest.calls import Call, json_reply, no_content
from pglake.rest.failures import Failure, bad_request, exists
from pglake.rest.new_tables import creation_updates

#: Under deadlock_timeout, so that it is we who give way to a Postgres writer.
_LATER_LOCKS = "SET LOCAL lock_timeout = '500ms'"


@asynccontextmanager
async def _transaction(call: Call) -> AsyncIterator[None]:
    """A client must not take away its files after a commit that may have happened."""
    try:
        async with call.transaction():
            yield
    except psycopg.Error:
        if call.connection.broken:
            message = "the connection to Postgres was lost, so the outcome is unknown"
            raise Failure(500, "CommitStateUnknownException", message) from None
        raise


def _creates(change: Json) -> bool:
    requirements: list[Json] = calls.members(change, "requirements", dict)
    return any(each.get("type") == "assert-create" for each in requirements)


def _check_form(update: Json) -> None:
    """What goes into the metadata as it is must not keep other engines from reading that."""
    if update.get("action") == "set-properties":
        calls.properties(update, "updates")
    elif update.get("action") == "add-snapshot":
        snapshot: Json = calls.member(update, "snapshot", dict)
        for key in ("snapshot-id", "sequence-number", "timestamp-ms"):
            calls.member(snapshot, key, int)
        for key in ("parent-snapshot-id", "schema-id"):
            calls.member(snapshot, key, int, 0)
        operation = calls.properties(snapshot, "summary").get("operation")
        if operation not in ("append", "replace", "overwrite", "delete"):
            raise bad_request("the summary of a snapshot must name its operation")


async def _apply(call: Call, namespace: str, name: str, change: Json) -> None:
    updates: list[Json] = calls.members(change, "updates", dict)
    for update in updates:
        _check_form(update)
    texts = (orjson.dumps(part).decode() for part in (change["requirements"], updates))
    await call.rows("SELECT lake_iceberg.commit_table(%s, %s, %s, %s)", namespace, name, *texts)


async def _rank(call: Call, namespace: str, name: str, change: Json) -> int:
    """Checks that the table can be changed. Postgres's writers lock tables in this order."""
    if not _creates(change):
        return (await loading.find(call, namespace, name)).relid
    await namespaces.stored_properties(call, namespace)
    calls.new_name(name)
    return 1 << 32


async def commit(call: Call) -> Response:
    await _rank(call, call.namespace, call.table, call.body)
    try:
        async with _transaction(call):
            await _apply(call, call.namespace, call.table, call.body)
            table, metadata = await loading.current(call, call.namespace, call.table)
    except psycopg.errors.DuplicateTable:
        message = f'Requirement failed: table "{call.table}" already exists'
        raise Failure(409, "CommitFailedException", message) from None
    return json_reply({"metadata-location": table.version, "metadata": orjson.Fragment(metadata)})


async def commit_several(call: Call) -> Response:
    listed: list[Json] = calls.members(call.body, "table-changes", dict)
    changes = {calls.identifier(change, "identifier"): change for change in listed}
    if len(changes) < len(listed):
        raise bad_request("a transaction can name each table once")
    ranked = [(await _rank(call, *table, change), table) for table, change in changes.items()]
    async with _transaction(call):
        for _, table in sorted(ranked):
            await _apply(call, *table, changes[table])
            await call.rows(_LATER_LOCKS)
    return no_content()


async def _new_location(call: Call, name: str, uuid: str) -> str:
    folder = (await namespaces.stored_properties(call, call.namespace)).get("location")
    sql = "SELECT lake_iceberg.new_location(%s, %s, %s)"
    default: str = await call.value(sql, call.namespace, name, uuid)
    if folder:
        default = "/".join([folder.rstrip("/"), *default.split("/")[-2:]])
    return calls.member(call.body, "location", str, default).rstrip("/")


async def create(call: Call) -> Response:
    name, uuid = calls.new_name(calls.member(call.body, "name", str)), str(uuid4())
    location = await _new_location(call, name, uuid)
    updates = creation_updates(call.body, uuid, location)
    if not calls.member(call.body, "stage-create", bool, False):
        change = {"requirements": [{"type": "assert-create"}], "updates": updates}
        async with _transaction(call):
            await _apply(call, call.namespace, name, change)
        return await loading.reply(call, call.namespace, name)
    sql = "SELECT to_regclass(quote_ident(%s) || '.' || quote_ident(%s))"
    if await call.value(sql, call.namespace, name):
        raise exists(f'table "{name}"')
    metadata, vended = apply_updates(None, updates), None
    if loading.wants_credentials(call):
        sql = "SELECT pglake_internal.lend_new_location(%s)"
        vended = await loading.try_vending(call, sql, location)
    return json_reply({"metadata": metadata, **loading.delegation(vended)})


async def register(call: Call) -> Response:
    name = calls.new_name(calls.member(call.body, "name", str))
    version = calls.member(call.body, "metadata-location", str)
    await namespaces.stored_properties(call, call.namespace)
    sql = """UPDATE pg_catalog.iceberg_tables SET metadata_location = %s
             WHERE table_namespace = %s AND table_name = %s RETURNING true"""
    async with _transaction(call):
        overwrite = calls.member(call.body, "overwrite", bool, False)
        if not (overwrite and await call.value(sql, version, call.namespace, name)):
            sql = "SELECT lake_iceberg.register_table(%s, %s, %s)"
            await call.rows(sql, call.namespace, name, version)
    return await loading.reply(call, call.namespace, name)


async def rename(call: Call) -> Response:
    source = calls.identifier(call.body, "source")
    namespace, name = calls.identifier(call.body, "destination")
    await loading.find(call, *source)
    await namespaces.stored_properties(call, namespace)
    if (namespace, name) == source:
        raise exists(f'table "{name}"')
    sql = """UPDATE pg_catalog.iceberg_tables SET table_namespace = %s, table_name = %s
             WHERE table_namespace = %s AND table_name = %s RETURNING true"""
    if not await call.value(sql, namespace, calls.new_name(name), *source):
        raise loading.no_table(*source)
    return no_content()


async def _run_on_table(call: Call, statement: str) -> None:
    await call.rows(SQL(statement).format(Identifier(call.namespace, call.table)))


async def _flush(call: Call) -> loading.Table:
    table = await loading.find(call, call.namespace, call.table)
    await call.rows("SELECT lake_iceberg.flush(%s::oid::regclass)", table.relid)
    return table


async def _drop_but_keep_files(call: Call) -> tuple[loading.Table, bytes]:
    """The table gets a last version, which has its buffered rows and says that the files stay."""
    await _flush(call)
    async with _transaction(call):
        await _run_on_table(call, "LOCK TABLE {}")
        update = {
            "action": "set-properties",
            "updates": {UNREGISTERED: (await _flush(call)).version},
        }
        try:
            await _apply(
                call, call.namespace, call.table, {"requirements": [], "updates": [update]}
            )
        except psycopg.errors.ObjectNotInPrerequisiteState:
            message = f'table "{call.table}" keeps getting rows: stop its writers first'
            raise Failure(409, "CommitFailedException", message) from None
        last = await loading.current(call, call.namespace, call.table)
        await _run_on_table(call, "DROP TABLE {}")
    return last


async def unregister(call: Call) -> Response:
    table, metadata = await _drop_but_keep_files(call)
    return json_reply({"metadata-location": table.version, "metadata": orjson.Fragment(metadata)})


async def drop(call: Call) -> Response:
    purge = call.request.query_params.get("purgeRequested", "false").lower()
    if purge not in ("true", "false"):
        raise bad_request("purgeRequested must be true or false")
    if purge == "false":
        # Some clients delete the files themselves first.
        with suppress(psycopg.errors.UndefinedFile):
            await _drop_but_keep_files(call)
            return no_content()
    await loading.find(call, call.namespace, call.table)
    await _run_on_table(call, "DROP TABLE {}")
    return no_content()
