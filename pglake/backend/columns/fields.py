"""From a table's Postgres columns to Iceberg fields, whose ids last as long as their data does."""

from collections.abc import Iterable, Iterator
from itertools import count

from pglake.backend.columns import array_shapes
from pglake.backend.runtime import postgres
from pglake.errors import LakeError, SqlState, unsupported
from pglake.protocol import Field
from pglake.types import (
    KIND_OF_OID,
    KINDS,
    NUMERIC_OID,
    can_promote,
    decimal_digits,
    decimal_of_typmod,
)

MAX_DEPTH = 32
MAX_FIELDS = 10_000
_INT8 = 20

# Since Postgres 18 a NOT NULL constraint can be left unchecked for the rows that are there.
_ATTRIBUTES = """
SELECT attnum, attname, atttypid::int8, atttypmod, atthasmissing,
       attnotnull AND NOT EXISTS (
           SELECT FROM pg_constraint
           WHERE conrelid = attrelid AND contype = 'n' AND conkey[1] = attnum AND NOT convalidated
       ) AS required,
       attgenerated = 'v' AS virtual
FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_TYPE = """
SELECT typtype, typbasetype::int8, typtypmod, typrelid::int8, relkind,
       format_type(t.oid, NULL) AS name,
       (SELECT e.oid::int8 FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid) AS element
FROM pg_type t LEFT JOIN pg_class c ON c.oid = typrelid WHERE t.oid = $1::oid
"""
#: A range is stored as text. Reading it would run a domain's constraints as whoever reads.
_RANGE_MAY_RUN_CODE = """
WITH RECURSIVE parts (oid) AS (
    SELECT $1::oid
    UNION
    SELECT coalesce(rngsubtype, typelem) FROM parts JOIN pg_type t USING (oid)
    LEFT JOIN pg_range ON t.oid IN (rngtypid, rngmultitypid))
SELECT bool_or(typtype IN ('d', 'c')) FROM parts JOIN pg_type USING (oid)
"""


def attributes(relid: int) -> list[postgres.Row]:
    return postgres.rows(_ATTRIBUTES, relid)


def is_domain(oid: int) -> bool:
    return bool(postgres.rows(_TYPE, oid)[0]["typtype"] == "d")


def describe(relid: int, options: dict[str, str]) -> list[Field]:
    """The table's fields, without ids, and with every array as a list."""
    return _limited(of_column(column, options) for column in attributes(relid))


def with_shapes(columns: list[Field], options: dict[str, str]) -> list[Field]:
    names = array_shapes.listed(options)
    return _limited(array_shapes.shaped(c) if c["name"] in names else c for c in columns)


def of_column(column: postgres.Row, options: dict[str, str]) -> Field:
    if column["virtual"]:
        raise unsupported(
            f'column "{column["attname"]}" of an Iceberg table cannot be virtual',
            detail="Other engines read only what is stored.",
            hint="Declare the generated column STORED.",
        )
    return _member(column, options, 0) | {"required": column["required"]}


def _limited(fields: Iterable[Field]) -> list[Field]:
    """Counts as it goes: a few composites of composites have billions of members."""
    kept, total = [], 0
    for field in fields:
        kept.append(field)
        total += sum(1 for _ in walk([field]))
        if total > MAX_FIELDS:
            message = f"an Iceberg table cannot have more than {MAX_FIELDS} columns and members"
            raise LakeError(SqlState.PROGRAM_LIMIT_EXCEEDED, message)
    return kept


def _member(column: postgres.Row, options: dict[str, str], depth: int) -> Field:
    name, attnum = column["attname"], column["attnum"]
    return field_of_type(name, attnum, column["atttypid"], column["atttypmod"], options, depth)


def field_of_type(
    name: str, attnum: int, oid: int, typmod: int, options: dict[str, str], depth: int
) -> Field:
    if depth > MAX_DEPTH:
        message = f"types in an Iceberg table cannot be nested more than {MAX_DEPTH} deep"
        raise LakeError(SqlState.PROGRAM_LIMIT_EXCEEDED, message)
    kind, stored, children = KIND_OF_OID.get(oid, "other"), "", []
    if oid == NUMERIC_OID:
        kind, stored = _numeric(typmod, options.get("unbounded_numeric", ""))
    elif kind == "uuid" and depth and options.get("compatibility_mode") == "snowflake":
        kind = "other"
    elif kind == "interval":
        parts = enumerate(("months", "days", "microseconds"), 1)
        children = [field_of_type(part, number, _INT8, -1, options, 0) for number, part in parts]
    elif kind == "other":
        (found,) = postgres.rows(_TYPE, oid)
        if found["typtype"] == "d":
            return field_of_type(
                name, attnum, found["typbasetype"], found["typtypmod"], options, depth
            )
        if found["element"]:
            kind = "array"
            children = [field_of_type("element", 1, found["element"], typmod, options, depth + 1)]
        elif found["typtype"] == "c":
            kind = "composite"
            children = _limited(_member(each, options, depth + 1) for each in _members(found))
        elif found["typtype"] == "e":
            kind = "enum"
        elif found["typtype"] in "rm" and postgres.value(_RANGE_MAY_RUN_CODE, oid):
            raise _unstorable(found, "It is a range over a domain or a composite type.")
    return {
        "id": 0,
        "name": name,
        "required": False,
        "kind": kind,
        "type": stored or KINDS[kind].iceberg,
        "children": children,
        "attnum": attnum,
        "pg_type": oid,
        "typmod": typmod,
    }


def _unstorable(type_: postgres.Row, why: str, hint: str = "") -> LakeError:
    return unsupported(f"an Iceberg table cannot hold type {type_['name']}", detail=why, hint=hint)


def _members(composite: postgres.Row) -> list[postgres.Row]:
    members = attributes(composite["typrelid"])
    if composite["relkind"] != "c" or not members:
        raise _unstorable(
            composite,
            "It is the row type of a table." if members else "It has no attributes.",
            "Use a type made by CREATE TYPE ... AS (...), with at least one attribute.",
        )
    return members


def _numeric(typmod: int, unbounded: str) -> tuple[str, str]:
    if digits := decimal_of_typmod(typmod):
        return "decimal", "decimal({}, {})".format(*digits)
    if unbounded.startswith("decimal"):
        return "decimal", "decimal({}, {})".format(*decimal_digits(unbounded))
    return "numeric_double" if unbounded == "double" else "numeric_text", ""


def walk(fields: list[Field]) -> Iterator[Field]:
    for field in fields:
        yield field
        yield from walk(field["children"])


def is_widened(old: Field, new: Field) -> bool:
    """Whether each old value is a value of the new type, which Iceberg lets readers promote."""
    if old["kind"] == new["kind"] == "array":
        return is_widened(old["children"][0], new["children"][0])
    if old["kind"] == new["kind"] == "decimal":
        return can_promote(old["type"], new["type"])
    if old["kind"] not in ("int", "float") or old["pg_type"] == new["pg_type"]:
        return False
    return new["pg_type"] in KINDS[new["kind"]].oids[:1] and can_promote(old["type"], new["type"])


def _reads_as(old: Field, new: Field) -> bool:
    if is_widened(old, new):
        return True
    alike = old["pg_type"] == new["pg_type"] or old["kind"] in ("int", "text", "array")
    return alike and _stored_form(old) == _stored_form(new)


def _stored_form(field: Field) -> object:
    counterpart = field["counterpart"]["type"] if "counterpart" in field else None
    return field["kind"], field["type"], counterpart, field.get("srid"), "srid_id" in field


def _keep_stored_form(old: Field, new: Field) -> None:
    """A map or a list of lists, which only other engines create, stays one."""
    before, after = (
        [(member["attnum"], member["name"]) for member in field["children"][0]["children"]]
        for field in (old, new)
    )
    if before != after:
        raise unsupported(
            f'cannot change the attributes of the elements of "{old["name"]}"',
            detail=f"It is stored as a {old['stored']}.",
        )
    new["stored"] = old["stored"]


def copy_defaults(source: Field, target: Field) -> None:
    for key in ("default", "write_default"):
        if key in source:
            target[key] = source[key]
    if "has_default" in source:
        target["has_default"] = True


def assign_ids(fields: list[Field], before: list[Field], last_id: int) -> tuple[int, bool]:
    """Give each field its old id where old files can be read as it, and otherwise a new one.

    Returns the last id, and whether a field lost its id, and with it its data.
    """
    fresh = count(last_id + 1)
    lost = False

    def assign(fields: list[Field], before: list[Field]) -> None:
        nonlocal lost
        old_fields = {field["attnum"]: field for field in before}
        old_children = []
        for field in fields:
            old = old_fields.get(field["attnum"])
            if old and not keeps(old, field):
                old, lost = None, True
            field["id"] = old["id"] if old else next(fresh)
            if old and "stored" in old:
                _keep_stored_form(old, field)
            if old:
                copy_defaults(old, field)
            old_children.append(old["children"] if old else [])
        for field, children in zip(fields, old_children, strict=True):
            assign(field["children"], children)
        for field in fields:
            old = old_fields.get(field["attnum"])
            old = old if old and old["id"] == field["id"] else None
            if "counterpart" in field:
                other = old["counterpart"]["id"] if old else next(fresh)
                field["counterpart"] = field["counterpart"] | {"id": other}
            if "srid_id" in field:
                field["srid_id"] = old["srid_id"] if old else next(fresh)

    def keeps(old: Field, new: Field) -> bool:
        # Iceberg cannot replace the element of a list, only the list.
        return _reads_as(old, new) and (
            new["kind"] != "array" or keeps(old["children"][0], new["children"][0])
        )

    assign(fields, before)
    return next(fresh) - 1, lost
