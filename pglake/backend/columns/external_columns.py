"""Postgres columns for the fields of a table that others made."""

import json

import plpy

from pglake.backend.access import privileges
from pglake.backend.columns import maps, stored_forms
from pglake.backend.runtime import postgres, sidecar
from pglake.backend.runtime.calls import call
from pglake.backend.runtime.pg_class import free_name
from pglake.backend.runtime.roles import run_as_caller
from pglake.protocol import Field
from pglake.types import family

_MARK = "struct of an Iceberg table"
_GENERATED = """
WITH RECURSIVE used (type, relid, depth) AS (
    SELECT 0::oid, $1::oid, 0
    UNION
    SELECT t.oid, t.typrelid, depth + 1
    FROM used JOIN pg_attribute ON attrelid = relid JOIN pg_type declared ON declared.oid = atttypid
    JOIN pg_type t ON t.oid IN (declared.oid, declared.typelem)
    WHERE t.typtype = 'c' AND obj_description(t.oid, 'pg_type') = $2)
SELECT type::int8 FROM used WHERE depth > 0 GROUP BY type ORDER BY max(depth)
"""
_UNUSED = f"""
WITH own AS ({maps.OPERATORS})
SELECT t.oid::regtype::text FROM pg_type t
WHERE t.oid = $1::oid AND pg_has_role($2::oid, typowner, 'USAGE')
      AND has_schema_privilege($2::oid, typnamespace, 'USAGE')
      AND NOT EXISTS (SELECT FROM pg_depend WHERE deptype <> 'i'
          AND objid NOT IN (SELECT unnest(ARRAY[operator, function]) FROM own) AND (
          refclassid = 'pg_type'::regclass AND refobjid IN (t.oid, typarray)
          OR refclassid = 'pg_class'::regclass AND refobjid = typrelid))
"""


def type_of(field: Field, schema: str, stem: str) -> str:
    """As SQL. The caller gets a new composite type in the schema for each that it needs."""
    if field["kind"] == "array":
        element = type_of(field["children"][0], schema, stem)
        if field.get("stored") == "map":
            maps.create_operator(schema, element)
        return f"{element}[]"
    if field["kind"] == "geometry":
        # A type modifier with the SRID would rule out shapes with Z or M.
        return stored_forms.spatial_type(family(field["type"])) or "bytea"
    if field["kind"] != "composite":
        sql = "SELECT format_type($1::oid, $2::int)"
        return str(postgres.value(sql, field["pg_type"], field["typmod"]))
    members = ", ".join(declaration(member, schema, stem) for member in field["children"])
    name = free_name(schema, stem)
    run_as_caller(f"CREATE TYPE {name} AS ({members})")
    run_as_caller(f"COMMENT ON TYPE {name} IS '{_MARK}'")
    return name


def generated_types(relid: int) -> list[int]:
    """Those of a table's columns that `type_of` made, each before those that it holds."""
    return [row["type"] for row in postgres.rows(_GENERATED, relid, _MARK)]


def drop_generated_types(dependent_objects: str) -> None:
    """Once their table is gone, unless something else has come to use them."""
    for oid in json.loads(dependent_objects)["types"]:
        if name := postgres.value(_UNUSED, oid, call.user):
            maps.drop_operator(oid)
            run_as_caller(f"DROP TYPE {name}")


def declaration(field: Field, schema: str, stem: str) -> str:
    name = field["name"]
    return f"{plpy.quote_ident(name)} {type_of(field, schema, f'{stem}_{name}')}"


def columns(url: str, options: dict[str, str], schema: str, stem: str) -> list[tuple[str, str]]:
    """The name and type of each column in a metadata file or a Delta table."""
    privileges.require_access(url)
    fields: list[Field] = sidecar.request("external_columns", url=url, options=options)
    return [(f["name"], type_of(f, schema, f"{stem}_{f['name']}")) for f in fields]
