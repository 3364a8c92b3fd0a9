"""Postgres columns for the fields of a table that others made."""

from itertools import count

import plpy

from pglake.backend import postgres, privileges, sidecar
from pglake.backend.hooks import call, question
from pglake.backend.roles import run_as
from pglake.protocol import Field

_NAME_BYTES = 63


@question
def require_readable(url: str) -> None:
    privileges.require_access(url)


def run_as_caller(statement: str) -> None:
    run_as(call.user, statement)


def qualified(schema: str, name: str) -> str:
    return f"{plpy.quote_ident(schema)}.{plpy.quote_ident(name)}"


def _free_type_name(schema: str, stem: str) -> str:
    short = stem.encode()[: _NAME_BYTES - 8].decode(errors="ignore")
    names = (qualified(schema, f"{short}_{n}" if n > 1 else short) for n in count(1))
    sql = "SELECT to_regtype($1) IS NULL AND to_regclass($1) IS NULL"
    return next(name for name in names if postgres.value(sql, name))


def type_of(field: Field, schema: str, stem: str) -> str:
    """As SQL. The caller gets a new composite type in the schema for each that it needs."""
    if field["kind"] == "array":
        return f"{type_of(field['children'][0], schema, stem)}[]"
    if field["kind"] != "composite":
        sql = "SELECT format_type($1::oid, $2::int)"
        return str(postgres.value(sql, field["pg_type"], field["typmod"]))
    members = ", ".join(declaration(member, schema, stem) for member in field["children"])
    name = _free_type_name(schema, stem)
    run_as_caller(f"CREATE TYPE {name} AS ({members})")
    run_as_caller(f"COMMENT ON TYPE {name} IS 'struct of an Iceberg table'")
    return name


def declaration(field: Field, schema: str, stem: str) -> str:
    name = field["name"]
    return f"{plpy.quote_ident(name)} {type_of(field, schema, f'{stem}_{name}')}"


def columns(url: str, schema: str, stem: str) -> list[tuple[str, str]]:
    """The name and type of each column in a metadata file."""
    privileges.require_access(url)
    fields: list[Field] = sidecar.request("outside_columns", url=url)
    return [(f["name"], type_of(f, schema, f"{stem}_{f['name']}")) for f in fields]
