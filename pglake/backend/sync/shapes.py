"""A table's shape: all that the catalogs say of it and that a copy of it depends on.

The same query describes a table here and on a source, which may be as old as Postgres 13.
"""

import json
from collections.abc import Iterable
from typing import Any, TypedDict

import plpy

from pglake.backend.runtime.calls import call
from pglake.backend.runtime.roles import run_as
from pglake.backend.sync.source import PORTABLE


class Column(TypedDict):
    number: int
    name: str
    type: str
    #: The type without its modifier.
    base: str
    collation: str | None
    generated: str | None
    #: Changes with each ALTER of the column.
    version: str


class Leaf(TypedDict):
    """A table that has rows: the table itself, or one of its partitions."""

    oid: int
    name: str
    file: int
    #: By column, the value in the rows that are older than the column.
    missing: dict[str, str]
    identity: str
    key: list[str] | None
    is_logged_heap: bool


class Type(TypedDict):
    schema: str
    kind: str
    extension: str | None
    #: The names of the types that it is made of.
    parts: list[str]
    base: str
    #: An enum's OIDs and labels, or a composite's names and types.
    members: list[list[str]]


class Shape(TypedDict):
    oid: int
    schema: str
    relname: str
    is_partitioned: bool
    identity: str
    key: list[str] | None
    columns: list[Column]
    #: A partition that is attached anew has a new id.
    leaves: dict[str, Leaf]
    #: Those that are not built in, each after its parts.
    types: dict[str, Type]
    is_owned: bool
    is_readable: bool


def _key(table: str) -> str:
    return f"""(
        SELECT array_agg(attname ORDER BY place)
        FROM pg_index, generate_series(0, indnkeyatts - 1) place, pg_attribute
        WHERE indrelid = {table}.oid AND indimmediate AND indisvalid
              AND CASE {table}.relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END
              AND attrelid = indrelid AND attnum = indkey[place])"""


#: It locks no table, unless one has a generated column.
_SHAPES = f"""
WITH RECURSIVE chosen AS (
    SELECT c.*, nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND (CHOICE)
), custom AS (
    SELECT t.*, nspname, ARRAY(
        SELECT typelem WHERE typelem <> 0 UNION SELECT typbasetype WHERE typbasetype <> 0
        UNION SELECT atttypid FROM pg_attribute
              WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped ORDER BY 1) AS parts
    FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace WHERE nspname <> 'pg_catalog'
), used (oid) AS (
    SELECT atttypid FROM chosen JOIN pg_attribute ON attrelid = chosen.oid AND attnum > 0
    UNION SELECT unnest(parts) FROM used JOIN custom USING (oid)
)
SELECT json_build_object('tables', ARRAY(
    SELECT json_build_object(
        'oid', c.oid::int8, 'schema', nspname, 'relname', relname,
        'is_partitioned', relkind = 'p', 'identity', relreplident, 'key', {_key("c")},
        'is_owned', pg_has_role(relowner, 'USAGE'),
        'is_readable', has_table_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid)
                       AND has_schema_privilege(relnamespace, 'USAGE'),
        'columns', ARRAY(
            SELECT json_build_object(
                'number', attnum, 'name', attname,
                'type', format_type(atttypid, atttypmod)
                        || CASE WHEN attndims > 1 THEN '[]' ELSE '' END,
                'base', format_type(atttypid, NULL), 'version', a.xmin::text,
                'collation', nullif(attcollation, typcollation)::regcollation,
                'generated', (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                              WHERE adrelid = c.oid AND adnum = attnum AND attgenerated <> ''))
            FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
        'leaves', coalesce(leaves, '{{}}'), 'rows', coalesce(rows, 0))
    FROM chosen c, LATERAL (
        WITH RECURSIVE tree (oid, id) AS (
            SELECT c.oid, c.oid::text
            UNION ALL
            SELECT inhrelid, concat(id, ' ', inhrelid, '@', i.xmin)
            FROM tree JOIN pg_inherits i ON inhparent = tree.oid WHERE c.relkind = 'p')
        SELECT sum(greatest(reltuples, 0))::int8 AS rows, json_object_agg(id, json_build_object(
            'oid', l.oid::int8, 'name', l.oid::regclass, 'file', relfilenode::int8,
            'identity', relreplident, 'key', {_key("l")},
            'is_logged_heap', relpersistence = 'p'
                              AND relam IN (SELECT oid FROM pg_am WHERE amname !~ 'iceberg$'),
            'missing', (SELECT coalesce(json_object_agg(attname, (attmissingval::text::text[])[1]),
                                        '{{}}')
                        FROM pg_attribute WHERE attrelid = l.oid AND atthasmissing))) AS leaves
        FROM tree JOIN pg_class l USING (oid) WHERE relkind <> 'p') leaves
    ORDER BY nspname, relname
), 'types', (
    SELECT json_object_agg(format_type(t.oid, NULL), json_build_object(
        'schema', nspname, 'kind', CASE WHEN typcategory = 'A' AND typtype = 'b' THEN 'array'
                                        ELSE typtype::text END,
        'extension', (SELECT extname FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
                      WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e'),
        'parts', ARRAY(SELECT format_type(unnest(parts), NULL)),
        'base', format_type(typbasetype, typtypmod)
                || coalesce(' COLLATE ' || nullif(typcollation, 0)::regcollation, ''),
        'members', ARRAY(
            SELECT json_build_array(oid::text, enumlabel) FROM pg_enum
            WHERE enumtypid = t.oid ORDER BY enumsortorder) || ARRAY(
            SELECT json_build_array(attname, format_type(atttypid, atttypmod)) FROM pg_attribute
            WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)))
    FROM used JOIN custom t USING (oid)))::text
"""


def query(choice: str) -> str:
    """`choice` is a condition on pg_class c and pg_namespace n."""
    return _SHAPES.replace("CHOICE", choice)


def _with_parts(names: Iterable[str], known: dict[str, Type]) -> dict[str, Type]:
    found: dict[str, Type] = {}
    for name in names:
        if name in known:
            found |= _with_parts(known[name]["parts"], known) | {name: known[name]}
    return found


def parsed(answer: dict[str, Any]) -> list[tuple[Shape, int]]:
    """Each with an estimate of its rows."""
    for table in answer["tables"]:
        table["types"] = _with_parts((c["base"] for c in table["columns"]), answer["types"] or {})
    return [(table, table.pop("rows")) for table in answer["tables"]]


def of_local(relid: int) -> Shape:
    """Postgres overrates the query's cost, and would take seconds to compile it."""
    found = run_as(call.user, query("c.oid = $1::oid"), relid, settings=PORTABLE | {"jit": "off"})
    return parsed(json.loads(str(found.value)))[0][0]


def name_of(shape: Shape) -> str:
    return f"{plpy.quote_ident(shape['schema'])}.{plpy.quote_ident(shape['relname'])}"


def names(columns: Iterable[Column]) -> list[str]:
    return [column["name"] for column in columns]


def listed(column_names: Iterable[str]) -> str:
    return ", ".join(map(plpy.quote_ident, column_names))


def rewritten_leaves(old: Shape, new: Shape) -> list[str]:
    kept = old["leaves"].keys() & new["leaves"].keys()
    return [id_ for id_ in kept if old["leaves"][id_]["file"] != new["leaves"][id_]["file"]]


def has_new_values(old: Shape, new: Shape) -> bool:
    """Whether rows may have changed without a word of it in the WAL's logical changes.

    VACUUM FULL and TRUNCATE give a table a new file too, but alter none of its columns.
    """
    before = {(column["number"], column["version"]) for column in old["columns"]}
    is_altered = any((c["number"], c["version"]) not in before for c in new["columns"])
    return old["oid"] != new["oid"] or (is_altered and bool(rewritten_leaves(old, new)))


def has_new_spellings(old: Shape, new: Shape) -> bool:
    """After an enum's label was renamed, or a composite type altered."""
    return any(
        any(member not in now["members"] for member in was["members"])
        or (now["kind"] == "c" and now["members"] != was["members"])
        for name, was in old["types"].items()
        if (now := new["types"].get(name))
    )
