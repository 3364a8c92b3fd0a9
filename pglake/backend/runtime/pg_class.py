"""What Postgres knows of any relation: its name and its owner."""

from itertools import count

import plpy

from pglake.backend.runtime import postgres
from pglake.types import MAX_NAME_BYTES


def name_of(relid: int) -> str:
    return str(postgres.value("SELECT relname FROM pg_class WHERE oid = $1::oid", relid) or relid)


def schema_and_name(relid: int) -> tuple[str, str]:
    sql = """SELECT nspname, relname
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1::oid"""
    (found,) = postgres.read_latest(lambda: postgres.rows(sql, relid))
    return found["nspname"], found["relname"]


def owner_of(relid: int) -> int:
    sql = "SELECT relowner FROM pg_class WHERE oid = $1::oid"
    return int(postgres.read_latest(lambda: postgres.value(sql, relid)))


def name_parts(name: str) -> tuple[str | None, str]:
    """The schema, if it has one, and the name in SQL's spelling of a relation."""
    *qualifiers, table = postgres.value("SELECT parse_ident($1)", name)
    return (qualifiers[-1] if qualifiers else None), table


def qualified(schema: str, name: str) -> str:
    return f"{plpy.quote_ident(schema)}.{plpy.quote_ident(name)}"


def free_name(schema: str, stem: str) -> str:
    """For a type or a relation."""
    short = stem.encode()[: MAX_NAME_BYTES - 8].decode(errors="ignore")
    names = (qualified(schema, f"{short}_{n}" if n > 1 else short) for n in count(1))
    sql = "SELECT to_regtype($1) IS NULL AND to_regclass($1) IS NULL"
    return next(name for name in names if postgres.value(sql, name))
