"""Copies tables from another Postgres into Iceberg: from one snapshot, and all of them or none."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import psycopg
from psycopg import Connection
from psycopg.sql import SQL, Composable, Identifier
from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

from pglake.cli import array_rows
from pglake.cli.databases import require_extension
from pglake.cli.programs import SetupError

_CHUNK_BYTES = 1 << 20
#: Both sides must print and read values alike, and name types with their schemas.
_SETTINGS = """
SET client_encoding = UTF8; SET DateStyle = ISO; SET IntervalStyle = postgres;
SET extra_float_digits = 3; SET lc_monetary = 'C'; SET search_path = pg_catalog;
SET row_security = off; SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0
"""
_TABLES = """
SELECT c.oid, nspname, relname, relkind
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid = ANY (%(tables)s::text[]::regclass[])
   OR relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't'
      AND (n.oid = ANY (%(schemas)s::text[]::regnamespace[])
           OR %(all)s AND nspname !~ '^(pg_|information_schema$)')
      AND NOT EXISTS (SELECT FROM pg_depend
                      WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
ORDER BY 2, 3
"""
_COLUMNS = """
SELECT attname, atttypid,
       format('%%I %%s', attname, format_type(atttypid, atttypmod))
       || CASE WHEN attcollation <> typcollation
               THEN ' COLLATE ' || attcollation::regcollation ELSE '' END
       || CASE WHEN attnotnull THEN ' NOT NULL' ELSE '' END
FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_TYPE = """
SELECT t.oid::regtype::text, nspname, typtype, typrelid,
       CASE WHEN typtype = 'd' THEN typbasetype ELSE typelem END,
       format_type(typbasetype, typtypmod)
       || coalesce(' COLLATE ' || nullif(typcollation, 0)::regcollation, ''),
       (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder)
        FROM pg_enum WHERE enumtypid = t.oid)
FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace WHERE t.oid = %s
"""


class Table(NamedTuple):
    oid: int
    schema: str
    name: str
    kind: str

    @property
    def identifier(self) -> Identifier:
        return Identifier(self.schema, self.name)

    @property
    def rows(self) -> Composable:
        """Tables that inherit from it are imported by themselves; partitions are not."""
        return SQL("ONLY {}" if self.kind == "r" else "{}").format(self.identifier)


def _value(connection: Connection, query: Any, *arguments: object) -> Any:
    return connection.execute(query, arguments or None).fetchall()[0][0]


def _add_schema(target: Connection, name: str) -> None:
    if _value(target, "SELECT to_regnamespace(quote_ident(%s)) IS NULL", name):
        target.execute(SQL("CREATE SCHEMA {}").format(Identifier(name)))


def _definitions(source: Connection, target: Connection, relation: int) -> dict[str, str]:
    """By column name. Their types then exist in the target."""
    columns = source.execute(_COLUMNS, [relation]).fetchall()
    for _, type_oid, _ in columns:
        _add_type(source, target, type_oid)
    return {name: definition for name, _, definition in columns}


def _add_type(source: Connection, target: Connection, oid: int) -> None:
    """Enums, composites and domains, without their constraints. Others need their extension."""
    ((name, schema, kind, relation, inner, base, labels),) = source.execute(_TYPE, [oid])
    if _value(target, "SELECT to_regtype(%s) IS NOT NULL", name):
        return
    _add_schema(target, schema)
    if inner:
        _add_type(source, target, inner)
    if kind == "e":
        target.execute(f"CREATE TYPE {name} AS ENUM ({labels or ''})".encode())
    elif kind == "d":
        target.execute(f"CREATE DOMAIN {name} AS {base}".encode())
    elif kind == "c":
        members = ", ".join(_definitions(source, target, relation).values())
        target.execute(f"CREATE TYPE {name} AS ({members})".encode())


def _copy(source: Connection, target: Connection, table: Table, progress: Progress) -> int:
    _add_schema(target, table.schema)
    columns = _definitions(source, target, table.oid)
    create = SQL("CREATE TABLE {} ({}) USING iceberg")
    target.execute(create.format(table.identifier, SQL(", ".join(columns.values()))))
    expected: int = _value(source, SQL("SELECT count(*) FROM {}").format(table.rows))
    task = progress.add_task(escape(f"{table.schema}.{table.name}"), total=expected)
    read = SQL("COPY (SELECT * FROM {}) TO STDOUT").format(table.rows)
    write = SQL("COPY {} FROM STDIN").format(table.identifier)

    def chunks(rows: psycopg.Copy) -> Iterator[bytes]:
        chunk = bytearray()
        for row in rows:
            chunk += row
            if len(chunk) >= _CHUNK_BYTES:
                yield bytes(chunk)
                progress.advance(task, chunk.count(b"\n"))
                chunk.clear()
        yield bytes(chunk)

    with source.cursor().copy(read) as rows:
        array_rows.copy_text(target, table.identifier, write, chunks(rows))
    progress.update(task, completed=expected)
    found = _value(target, SQL("SELECT count(*) FROM {}").format(table.identifier))
    if found != expected:
        raise SetupError(f"{table.name} has {expected} rows, but {found} arrived; nothing was kept")
    return expected


def import_tables(
    source_dsn: str, target_dsn: str, tables: Sequence[str], schemas: Sequence[str]
) -> dict[str, int]:
    """The rows of each table imported. With no names, that is every user table."""
    with psycopg.connect(source_dsn) as source, psycopg.connect(target_dsn) as target:
        require_extension(target)
        names = {
            "tables": list(tables),
            "schemas": list(schemas),
            "all": not tables and not schemas,
        }
        chosen = [Table(*row) for row in source.execute(_TABLES, names)]
        if not chosen:
            raise SetupError("the source has no such tables")
        source.execute(_SETTINGS)
        source.commit()
        source.isolation_level, source.read_only = psycopg.IsolationLevel.REPEATABLE_READ, True
        target.execute(_SETTINGS)
        # Before the snapshot is taken, so that no table is truncated or rewritten under it.
        lockable = [table.rows for table in chosen if table.kind in "rp"]
        if lockable:
            source.execute(SQL("LOCK {} IN ACCESS SHARE MODE").format(SQL(", ").join(lockable)))
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True)) as progress:
            return {f"{t.schema}.{t.name}": _copy(source, target, t, progress) for t in chosen}
