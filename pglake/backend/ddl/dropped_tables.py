"""Remembers a table that is dropped, and brings it back while its files are still there."""

import json

from pglake.backend.access.privileges import require_owner
from pglake.backend.access.protected_paths import writers_among
from pglake.backend.attached import attaching, dumps
from pglake.backend.columns.external_columns import declaration
from pglake.backend.ddl import definitions, dependent_objects
from pglake.backend.runtime import postgres
from pglake.backend.runtime.calls import call
from pglake.backend.runtime.pg_class import name_parts, qualified
from pglake.backend.runtime.roles import run_as_caller
from pglake.backend.tables import buffers, catalog, options, origins, pointers
from pglake.errors import LakeError, SqlState
from pglake.protocol import Field

_REMEMBER = """
INSERT INTO pglake.dropped_tables
SELECT (t.definition ->> 'uuid')::uuid, c.oid, nspname, relname, relowner,
       columns, t.definition, version, raw_text, relrowsecurity, relforcerowsecurity, $2::json
FROM pglake.tables t
JOIN pglake.pointers USING (relid)
JOIN pg_class c ON c.oid = relid
JOIN pg_namespace n ON n.oid = relnamespace,
LATERAL (SELECT coalesce(json_agg(json_build_object(
                    'attnum', attnum, 'name', field -> 'name', 'required', field -> 'required',
                    'type', atttypid, 'typmod', atttypmod, 'collation', attcollation)),
                '[]') AS columns
         FROM json_array_elements(t.definition -> 'fields') field
         JOIN pg_attribute ON attrelid = c.oid AND attnum = (field ->> 'attnum')::int) described
WHERE relid = $1::oid AND version IS NOT NULL
"""
_TAKE = """
DELETE FROM pglake.dropped_tables WHERE uuid = (
    SELECT uuid FROM pglake.dropped_tables
    WHERE pg_has_role($1::oid, owner, 'USAGE')
          AND (uuid::text = $2
               OR table_name = $4::name AND schema_name = coalesce($3::name, schema_name))
    ORDER BY dropped_at DESC LIMIT 1)
RETURNING schema_name, table_name, columns::text, definition::text, version, raw_text,
          row_security, forces_row_security, belongings::text,
          coalesce((SELECT oid FROM pg_roles WHERE oid = owner), $1::oid)::regrole::text AS owner
"""

_COLUMNS = """
SELECT name, required, t.oid IS NOT NULL AS exists,
       format('%I %s', name, format_type(t.oid, typmod))
       || coalesce(' COLLATE ' || c.oid::regcollation, '')
       || CASE WHEN required THEN ' NOT NULL' ELSE '' END AS declaration
FROM json_to_recordset($1::json)
     AS x (attnum int, name text, type oid, typmod int, "collation" oid, required bool)
LEFT JOIN pg_type t ON t.oid = x.type
LEFT JOIN pg_collation c ON c.oid = x.collation AND c.oid <> t.typcollation
ORDER BY attnum
"""


def remember(relid: int, described: str = "") -> None:
    if not described:
        (described,) = postgres.read_latest(lambda: dependent_objects.describe(str(relid)))
    origins.note_leaving(relid)
    postgres.execute_latest(_REMEMBER, relid, described)


def drop(relid: str, described: str = "") -> None:
    if catalog.find(int(relid)) is None:
        return  # the transient table of a rewrite
    remember(int(relid), described)
    buffers.schedule_flushes(int(relid), None)
    dumps.forget(int(relid))
    postgres.execute_latest(
        """WITH files AS (DELETE FROM pglake.files WHERE relid = $1::oid),
                receipts AS (DELETE FROM pglake.receipts WHERE relid = $1::oid),
                vacuums AS (DELETE FROM pglake.vacuums WHERE relid = $1::oid),
                pointer AS (DELETE FROM pglake.pointers WHERE relid = $1::oid)
           DELETE FROM pglake.tables WHERE relid = $1::oid""",
        relid,
    )
    catalog.forget(int(relid))


def became_heap(relid: str) -> None:
    drop(relid)
    attaching.end(int(relid))
    options.keep_only_heap_options(int(relid))


def _innermost_type(field: Field) -> int:
    return _innermost_type(field["children"][0]) if field["kind"] == "array" else field["pg_type"]


def _renumber(before: list[Field], after: list[Field]) -> None:
    """Columns are numbered anew, and so are the members of types that were generated again."""
    for old, new in zip(before, after, strict=True):
        if old["pg_type"] != new["pg_type"]:
            _renumber(old["children"], new["children"])
        old["attnum"], old["pg_type"] = new["attnum"], new["pg_type"]


def _create(schema: str, name: str, dropped: postgres.Row) -> int:
    columns = postgres.rows(_COLUMNS, dropped["columns"])
    for column, field in zip(columns, dropped["definition"]["fields"], strict=True):
        if column["exists"]:
            continue
        if _innermost_type(field) not in dropped["belongings"]["types"]:
            message = f'the type of column "{column["name"]}" has been dropped'
            raise LakeError(SqlState.UNDEFINED_OBJECT, message)
        column["declaration"] = declaration(field, schema, name) + " NOT NULL" * column["required"]
    chosen = dropped["definition"]["options"].items()
    settings = options.clause({key: value for key, value in chosen if key != "location"})
    table = qualified(schema, name)
    declarations = ", ".join(column["declaration"] for column in columns)
    run_as_caller(f"CREATE TABLE {table} ({declarations}) USING iceberg {settings}")
    run_as_caller(f"ALTER TABLE {table} OWNER TO {dropped['owner']}")
    for flag, action in (("row_security", "ENABLE"), ("forces_row_security", "FORCE")):
        if dropped[flag]:
            run_as_caller(f"ALTER TABLE {table} {action} ROW LEVEL SECURITY")
    return int(postgres.value("SELECT $1::regclass::oid", table))


def _take_identity(relid: int, dropped: postgres.Row) -> None:
    """The new table gets the old one's uuid, location, field ids and version."""
    definition = dropped["definition"]
    _renumber(definition["fields"], catalog.table(relid).definition["fields"])
    sql = "UPDATE pglake.pointers SET version = $2, raw_text = $3::bool WHERE relid = $1::oid"
    postgres.rows(sql, relid, dropped["version"], dropped["raw_text"])
    options.change(relid, [("set", key, value) for key, value in definition["options"].items()])
    definitions.redefine(relid, definition)
    postgres.rows("SELECT pglake.keep_files($1::oid)", relid)


def restore_table(wanted: str | None, new_name: str | None) -> list[int]:
    """`wanted` is a uuid, or a name, which means the table last dropped under it."""
    sql = "SELECT EXISTS (SELECT FROM pglake.dropped_tables WHERE uuid::text = $1)"
    parts = (None, None) if wanted is None or postgres.value(sql, wanted) else name_parts(wanted)
    found = postgres.rows(_TAKE, call.user, wanted, *parts)
    if not found:
        raise LakeError(
            SqlState.UNDEFINED_OBJECT,
            f'there is no dropped table "{wanted or ""}" to restore',
            hint="lake_iceberg.dropped_tables lists those that you may.",
        )
    dropped = found[0] | {key: json.loads(found[0][key]) for key in ("definition", "belongings")}
    schema, name = name_parts(new_name) if new_name else (None, dropped["table_name"])
    relid = _create(schema or dropped["schema_name"], name, dropped)
    require_owner(relid)  # it was found by its name
    _take_identity(relid, dropped)
    writers = writers_among(dropped["belongings"]["grants"])
    revived = pointers.request_version("revive", pointers.locked_pointer(relid), writers=writers)
    pointers.move_pointer(relid, revived)
    dependent_objects.Restoration(relid, dropped["belongings"]).run()
    return [relid]
