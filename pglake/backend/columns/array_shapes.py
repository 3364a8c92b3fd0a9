"""Arrays of several dimensions, which no Iceberg list holds, and the option that names them.

Postgres enforces no declared dimensions and pg_dump leaves them out, so the option decides.
"""

from pglake.backend.columns.names import column_names
from pglake.backend.runtime import postgres
from pglake.errors import LakeError, SqlState, invalid
from pglake.protocol import Field
from pglake.types import KINDS, SHAPED_ARRAYS

_INT4, _INT4_ARRAY = 23, 1007

#: A partition has the dimensions that its parent declares.
_DECLARED_DIMENSIONS = """
WITH RECURSIVE family (relid) AS (
    SELECT $1::oid UNION SELECT inhparent FROM family JOIN pg_inherits ON inhrelid = relid
), parts (name, type, dimensions) AS (
    SELECT attname, atttypid, attndims::int FROM family JOIN pg_attribute ON attrelid = relid
    WHERE attnum > 0
    UNION
    SELECT name, coalesce(atttypid, nullif(typbasetype, 0), typelem), coalesce(attndims, typndims)
    FROM parts JOIN pg_type t ON t.oid = type LEFT JOIN pg_attribute ON attrelid = typrelid)
SELECT name FROM parts WHERE dimensions > 1
"""


def listed(options: dict[str, str]) -> list[str]:
    return column_names(options[SHAPED_ARRAYS]) if options.get(SHAPED_ARRAYS) else []


def option_of(names: list[str]) -> str:
    sql = "SELECT string_agg(quote_ident(name), ', ') FROM unnest($1::text[]) name"
    return str(postgres.value(sql, names))


def declared_columns(relid: int) -> set[str]:
    rows = postgres.read_latest(lambda: postgres.rows(_DECLARED_DIMENSIONS, relid))
    return {row["name"] for row in rows}


def _field(name: str, attnum: int, kind: str, oid: int, *children: Field) -> Field:
    return {
        "id": 0,
        "name": name,
        "required": False,
        "kind": kind,
        "type": KINDS[kind].iceberg,
        "children": list(children),
        "attnum": attnum,
        "pg_type": oid,
        "typmod": -1,
    }


def shaped(field: Field) -> Field:
    """With each array in it as a struct. The C library relies on the order of the members."""
    field = field | {"children": list(map(shaped, field["children"]))}
    if field["kind"] != "array":
        return field
    members = [
        _field(name, attnum, "array", _INT4_ARRAY, _field("element", 1, "int", _INT4))
        for attnum, name in enumerate(("dimensions", "lower_bounds"), 1)
    ]
    members.append(field | {"name": "elements", "attnum": 3, "required": False})
    return field | {"kind": "shaped_array", "type": "struct", "children": members}


def _has_arrays(field: Field) -> bool:
    return field["type"] == "list" or any(map(_has_arrays, field["children"]))


def chosen_columns(
    relid: int, columns: list[Field], options: dict[str, str], before: list[Field], was: str | None
) -> list[str]:
    """Those that the option names, as they are called now, and new ones that are declared so."""
    is_new_list = options.get(SHAPED_ARRAYS) != was
    by_name = {column["name"]: column for column in (columns if is_new_list else before)}
    attnums = set()
    for name in listed(options):
        if name not in by_name:
            message = f'column "{name}" in option "{SHAPED_ARRAYS}" does not exist'
            raise LakeError(SqlState.UNDEFINED_COLUMN, message)
        if not _has_arrays(by_name[name]):
            raise invalid(f'column "{name}" in option "{SHAPED_ARRAYS}" has no arrays')
        attnums.add(by_name[name]["attnum"])
    arrays = list(filter(_has_arrays, columns))
    known = {(column["attnum"], column["pg_type"]) for column in before}
    if new := [c for c in arrays if (c["attnum"], c["pg_type"]) not in known]:
        declared = declared_columns(relid)
        attnums |= {column["attnum"] for column in new if column["name"] in declared}
    return [column["name"] for column in arrays if column["attnum"] in attnums]
