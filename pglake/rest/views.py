"""Views of other engines. Each is a Postgres view whose security label has its metadata.

Postgres thus gives it a name, an owner and grants, and takes it along in a dump.
"""

from hashlib import sha256
from uuid import uuid4

import orjson
from psycopg.sql import SQL, Identifier, Literal
from starlette.responses import Response

from pglake.iceberg import views
from pglake.iceberg.schemas import Json
from pglake.rest import calls, namespaces
from pglake.rest.calls import Call, json_reply, member, members, no_content
from pglake.rest.failures import Failure, bad_request, exists, forbidden
from pglake.rest.new_tables import check_schema

_MOST_UPDATES = 100
_CREATE = "CREATE VIEW {} AS SELECT 'an Iceberg view, which only other engines can run' AS note"
_LABELLED = """
FROM pg_seclabel
JOIN pg_class c ON c.oid = objoid AND classoid = 'pg_class'::regclass AND provider = 'pglake'
JOIN pg_namespace n ON n.oid = relnamespace AND nspname = %s
"""
_IS_READABLE = "has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')"


async def _find(call: Call, namespace: str, name: str) -> Json:
    sql = f"SELECT label, {_IS_READABLE} {_LABELLED} WHERE relname = %s"
    is_possible = calls.is_name(namespace) and calls.is_name(name)
    if not (is_possible and (found := await call.rows(sql, namespace, name))):
        raise Failure(404, "NoSuchViewException", f'view "{namespace}.{name}" does not exist')
    if not found[0][1]:
        raise forbidden(f'permission denied for view "{namespace}.{name}"')
    view: Json = orjson.loads(found[0][0])
    return view


def _reply(view: Json) -> Response:
    """No file has this name. Clients only compare it, to see whether the view has changed."""
    digest = sha256(orjson.dumps(view)).hexdigest()[:32]
    version = f"{view.get('location')}/metadata/{digest}.metadata.json"
    return json_reply({"metadata-location": version, "metadata": view, "config": {}})


def _check_form(update: Json) -> None:
    """What goes into the metadata as it is must not keep other engines from reading that."""
    if update.get("action") == "set-properties":
        calls.properties(update, "updates")
    elif update.get("action") == "add-schema":
        check_schema(member(update, "schema", dict))
    elif update.get("action") == "add-view-version":
        version: Json = member(update, "view-version", dict)
        for key in ("timestamp-ms", "schema-id"):
            member(version, key, int)
        member(version, "summary", dict)
        calls.properties(version, "summary")
        member(version, "default-catalog", str, "")
        members(version, "default-namespace", str)
        representations: list[Json] = members(version, "representations", dict)
        for representation in representations:
            for key in ("type", "sql", "dialect"):
                member(representation, key, str)


async def _store(call: Call, name: str, before: Json, updates: list[Json]) -> Response:
    if len(updates) > _MOST_UPDATES:
        raise bad_request(f"a commit to a view can have {_MOST_UPDATES} updates")
    for update in updates:
        _check_form(update)
    view = views.apply_updates(before, updates)
    parts = Identifier(call.namespace, name), Literal(orjson.dumps(view).decode())
    await call.rows(SQL("SECURITY LABEL FOR pglake ON VIEW {} IS {}").format(*parts))
    return _reply(view)


async def create(call: Call) -> Response:
    name, uuid = calls.new_name(member(call.body, "name", str)), str(uuid4())
    await namespaces.stored_properties(call, call.namespace)
    version: Json = member(call.body, "view-version", dict)
    updates: list[Json] = [
        {"action": "add-schema", "schema": call.body.get("schema")},
        {"action": "add-view-version", "view-version": version | {"schema-id": -1}},
        {"action": "set-current-view-version", "view-version-id": -1},
        {"action": "set-properties", "updates": calls.properties(call.body, "properties")},
    ]
    location = member(call.body, "location", str, f"pglake://views/{uuid}")
    async with call.transaction():
        await call.rows(SQL(_CREATE).format(Identifier(call.namespace, name)))
        return await _store(call, name, views.empty(uuid, location), updates)


async def commit(call: Call) -> Response:
    await _find(call, call.namespace, call.view)
    async with call.transaction():
        # It changes nothing, but takes the owner's privilege and the view's lock.
        lock = SQL("ALTER VIEW {} RESET (check_option)")
        await call.rows(lock.format(Identifier(call.namespace, call.view)))
        view = await _find(call, call.namespace, call.view)
        views.check_requirements(view, members(call.body, "requirements", dict, []))
        return await _store(call, call.view, view, members(call.body, "updates", dict))


async def load(call: Call) -> Response:
    return _reply(await _find(call, call.namespace, call.view))


async def check(call: Call) -> Response:
    await _find(call, call.namespace, call.view)
    return no_content()


async def drop(call: Call) -> Response:
    await _find(call, call.namespace, call.view)
    await call.rows(SQL("DROP VIEW {}").format(Identifier(call.namespace, call.view)))
    return no_content()


async def rename(call: Call) -> Response:
    source = calls.identifier(call.body, "source")
    namespace, name = calls.identifier(call.body, "destination")
    await _find(call, *source)
    await namespaces.stored_properties(call, namespace)
    if (namespace, calls.new_name(name)) == source:
        raise exists(f'view "{name}"')
    # By way of a name that neither schema has.
    aside = f"pglake_{uuid4().hex}"
    steps = [(source, "RENAME TO", aside), ((namespace, aside), "RENAME TO", name)]
    if namespace != source[0]:
        steps.insert(1, ((source[0], aside), "SET SCHEMA", namespace))
    async with call.transaction():
        for view, verb, target in steps:
            parts = Identifier(*view), SQL(verb), Identifier(target)
            await call.rows(SQL("ALTER VIEW {} {} {}").format(*parts))
    return no_content()


async def list_all(call: Call) -> Response:
    await namespaces.stored_properties(call, call.namespace)
    sql = f"SELECT relname {_LABELLED} WHERE {_IS_READABLE}"
    names, token = await call.page(sql, call.namespace)
    identifiers = [{"namespace": [call.namespace], "name": name} for name in names]
    return json_reply({"identifiers": identifiers, "next-page-token": token})
