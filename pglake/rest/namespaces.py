"""Namespaces, which are schemas and so have one level."""

from psycopg import errors
from psycopg.sql import SQL, Identifier
from starlette.responses import Response

from pglake.rest import calls
from pglake.rest.calls import Call, json_reply, no_content
from pglake.rest.failures import Failure, bad_request, forbidden, no_namespace

#: In the view of properties, this key stands for the schema itself.
_EXISTS = "exists"
_SET = "SELECT pglake_internal.set_namespace_property(%s, %s, %s)"


async def stored_properties(call: Call, name: str) -> dict[str, str]:
    """It is an error if there is no such namespace for this role."""
    if not calls.is_name(name):
        raise no_namespace(name)
    sql = """SELECT property_key, property_value FROM pg_catalog.iceberg_namespace_properties
             WHERE namespace = %s"""
    if found := await call.rows(sql, name):
        return {key: value for key, value in found if key != _EXISTS}
    sql = "SELECT NOT has_schema_privilege(oid, 'USAGE') FROM pg_namespace WHERE nspname = %s"
    if await call.value(sql, name):
        raise forbidden(f"permission denied for schema {name}")
    raise no_namespace(name)


async def list_all(call: Call) -> Response:
    if parent := call.request.query_params.get("parent"):
        await stored_properties(call, parent)
        return json_reply({"namespaces": []})
    names, token = await call.page(
        "SELECT DISTINCT namespace FROM pg_catalog.iceberg_namespace_properties"
    )
    return json_reply({"namespaces": [[name] for name in names], "next-page-token": token})


async def _set(call: Call, name: str, changes: dict[str, str] | dict[str, None]) -> None:
    if _EXISTS in changes:
        raise bad_request(f'the property "{_EXISTS}" is reserved')
    async with call.connection.cursor() as cursor:
        await cursor.executemany(_SET, [(name, *change) for change in sorted(changes.items())])


async def create(call: Call) -> Response:
    levels = calls.members(call.body, "namespace", str)
    properties = calls.properties(call.body, "properties")
    if len(levels) != 1:
        raise bad_request("a namespace is a Postgres schema, so it has exactly one level")
    name = calls.new_name(levels[0])
    async with call.transaction():
        await call.rows(SQL("CREATE SCHEMA {}").format(Identifier(name)))
        await _set(call, name, properties)
    return json_reply({"namespace": levels, "properties": properties})


async def load(call: Call) -> Response:
    properties = await stored_properties(call, call.namespace)
    # Trino creates no table in a namespace that has no location.
    location = await call.value("SELECT pglake_internal.namespace_location(%s)", call.namespace)
    default = {"location": location} if location else {}
    return json_reply({"namespace": [call.namespace], "properties": default | properties})


async def check(call: Call) -> Response:
    await stored_properties(call, call.namespace)
    return no_content()


async def drop(call: Call) -> Response:
    await stored_properties(call, call.namespace)
    sql = """DELETE FROM pg_catalog.iceberg_namespace_properties
             WHERE namespace = %s AND property_key = %s"""
    try:
        await call.rows(sql, call.namespace, _EXISTS)
    except errors.DependentObjectsStillExist:
        message = f'namespace "{call.namespace}" is not empty'
        raise Failure(409, "NamespaceNotEmptyException", message) from None
    return no_content()


async def update_properties(call: Call) -> Response:
    updates = calls.properties(call.body, "updates")
    removals = dict.fromkeys(calls.members(call.body, "removals", str, []))
    if both := updates.keys() & removals.keys():
        message = f'the property "{min(both)}" is both updated and removed'
        raise Failure(422, "UnprocessableEntityException", message)
    async with call.transaction():
        before = await stored_properties(call, call.namespace)
        await _set(call, call.namespace, removals)
        await _set(call, call.namespace, updates)
    return json_reply(
        {
            "updated": list(updates),
            "removed": [key for key in removals if key in before],
            "missing": [key for key in removals if key not in before],
        }
    )
