"""Prints the monitoring views of a server and its databases, as far as the role may see them."""

import psycopg
from psycopg import Connection
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pglake.cli.databases import Databases, has_extension
from pglake.cli.programs import SetupError

SERVER_SECTIONS = {
    "Running in the sidecar": """
        SELECT pid, datname AS database, usename AS role, request, state,
               date_trunc('milliseconds', duration)::text AS duration, files,
               left(regexp_replace(query, '\\s+', ' ', 'g'), 60) AS query
        FROM lake_engine.activity ORDER BY activity.duration DESC""",
    "Cache": """
        SELECT tier, files, pg_size_pretty(bytes) AS size, hits, misses, hit_rate
        FROM lake_engine.cache""",
}
DATABASE_SECTIONS = {
    "Tables": """
        SELECT table_name::text AS "table", row_count AS rows, pg_size_pretty(bytes) AS size,
               pg_size_pretty(retained_bytes) AS retained,
               data_files AS files, small_files AS small, deleted_rows AS deleted, snapshots,
               buffered_rows AS buffered, last_vacuum::timestamp(0)::text
        FROM lake_table.health ORDER BY 1""",
    "Pipelines": "SELECT name, state, lag::text, failures, error FROM lake.pipelines ORDER BY 1",
    "Syncs": """
        SELECT name, source, state, tables, date_trunc('milliseconds', lag)::text AS lag,
               pg_size_pretty(retained_wal) AS retained_wal, error
        FROM lake.syncs ORDER BY 1""",
}


def _show(console: Console, db: Connection, sections: dict[str, str]) -> None:
    for title, query in sections.items():
        console.print(f"\n{title}", style="bold")
        try:
            cursor = db.execute(query)
        except (psycopg.errors.InsufficientPrivilege, psycopg.errors.ConnectionFailure) as error:
            console.print(f"  {error.diag.message_primary}")
            continue
        table = Table(*(c.name for c in cursor.description or []), box=box.SIMPLE, show_edge=False)
        for row in cursor:
            table.add_row(*(Text("" if value is None else str(value)) for value in row))
        console.print(table if table.rows else "  none")


def show_status(databases: Databases) -> None:
    console = Console(highlight=False, markup=False)
    if not console.is_terminal:
        console.width = 500
    has_any, failures = False, []
    for name, db in databases:
        if isinstance(db, psycopg.Error):
            console.print(f'\nDatabase "{name}" is left out: {db}')
            continue
        if not has_extension(db):
            raise SetupError(f'database "{name}" does not have the extension')
        try:
            [(version,)] = db.execute("SELECT lake.version()")
            if not has_any:
                _show(console, db, SERVER_SECTIONS)
            has_any = True
            console.print(f"\npglake {version} in database {name}", style="bold underline")
            _show(console, db, DATABASE_SECTIONS)
        except psycopg.Error as error:
            failures.append(f'database "{name}": {error}')
    if failures or not has_any:
        raise SetupError("\n".join(failures) or "no database has the extension")
