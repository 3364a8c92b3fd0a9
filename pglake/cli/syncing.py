"""`pglake sync`. The target's server does the work: this asks for it, and shows how far it is."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

import psycopg
from psycopg import Connection
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import namedtuple_row
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress, TaskID, TextColumn

from pglake.cli.programs import SetupError

#: The server tries again after an error, and mends some by itself.
_PATIENCE_SECONDS = 20
_POLL_SECONDS = 0.2
_CREATE = """
SELECT lake.create_sync(%(source)s, %(tables)s::text[], %(schemas)s::text[], %(excluded)s::text[],
                        %(name)s, %(keeps_deleted)s, %(flush_interval)s)
"""
_TABLES = "SELECT * FROM lake.synced_tables WHERE sync = %s ORDER BY table_name"


@dataclass
class Request:
    source: str
    tables: list[str] = field(default_factory=list)
    schemas: list[str] = field(default_factory=list)
    excluded: list[str] = field(default_factory=list)
    name: str | None = None
    keeps_deleted: bool | None = None
    flush_interval: str | None = None


def _rows(target: Connection, query: str, *arguments: object) -> list[Any]:
    return target.cursor(row_factory=namedtuple_row).execute(query, arguments).fetchall()


def _known_name(target: Connection, request: Request) -> str | None:
    """Of the sync that follows this address. Nothing connects, since the source may be gone."""
    if request.name:
        return request.name
    try:
        parts = conninfo_to_dict(request.source)
    except psycopg.ProgrammingError:
        raise SetupError("the source is not a valid connection string") from None
    database = parts.get("dbname") or parts.get("user")
    ending = f":{parts.get('port', 5432)}/{database}"
    names = [
        sync.name
        for sync in _rows(target, "SELECT name, source FROM lake.syncs ORDER BY name")
        if sync.source.endswith(ending)
        and parts.get("host") in (None, sync.source.removesuffix(ending))
    ]
    if len(names) > 1:
        raise SetupError(f"choose a sync of this source with --name: {', '.join(names)}")
    return next(iter(names), None)


def _existing_name(target: Connection, request: Request) -> str:
    if name := _known_name(target, request):
        return name
    raise SetupError("no sync follows this source: see lake.syncs, and choose one with --name")


def _await_copies(target: Connection, name: str) -> list[Any]:
    """Returns the sync's tables."""
    bars: dict[str, TaskID] = {}
    columns = (*Progress.get_default_columns()[:3], TextColumn("{task.fields[state]}"))
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with Progress(*columns, console=Console(stderr=True)) as progress:
        while found := _rows(target, "SELECT state, error FROM lake.syncs WHERE name = %s", name):
            tables = _rows(target, _TABLES, name)
            for table in tables:
                if table.table_name not in bars:
                    bars[table.table_name] = progress.add_task(escape(table.table_name), state="")
                total = max(table.estimated_rows, (table.copied_rows or 0) + 1)
                done = total if table.state == "following" else table.copied_rows
                progress.update(
                    bars[table.table_name], total=total, completed=done, state=table.state
                )
            copying = [table for table in tables if table.state == "copying"]
            if found[0].state in ("following", "incomplete") and not copying:
                return tables
            is_stuck = copying and all(table.error for table in copying)
            if found[0].state not in ("failing", "paused") and not is_stuck:
                deadline = time.monotonic() + _PATIENCE_SECONDS
            elif time.monotonic() > deadline:
                raise SetupError(
                    f"{found[0].error or 'the subscription is disabled'}\n"
                    "The server keeps trying. Run this command again to wait for it, or with"
                    " --stop to give up."
                )
            time.sleep(_POLL_SECONDS)
    raise SetupError(f'sync "{name}" was removed meanwhile')


def _chosen_tables(target: Connection, name: str, request: Request) -> list[str]:
    query = """SELECT table_name FROM lake.synced_tables, unnest(%s::text[]) wanted
               WHERE sync = %s AND (parse_ident(table_name))[1] = (parse_ident(wanted))[1]"""
    found = _rows(target, query, request.schemas, name)
    if request.schemas and not found:
        raise SetupError(f'sync "{name}" has no table in {", ".join(request.schemas)}')
    return request.tables + [table.table_name for table in found]


def _copy_again(target: Connection, name: str, request: Request) -> None:
    """Once the server has looked for the source's tables."""
    while _rows(target, "SELECT name FROM lake.syncs WHERE name = %s AND state = 'starting'", name):
        time.sleep(_POLL_SECONDS)
    for table in _chosen_tables(target, name, request) or (None,):
        target.execute("SELECT lake.copy_again(%s, %s)", [name, table])


def start(target: Connection, request: Request, *, copy_again: bool = False) -> str:
    """Returns when no table is left to copy."""
    arguments = asdict(request) | {"name": _known_name(target, request)}
    [(name,)] = target.execute(_CREATE, arguments)
    if copy_again:
        _copy_again(target, name, request)
    tables = _await_copies(target, name)
    following = sum(table.state in ("following", "checking") for table in tables)
    summary = f'Sync "{name}" follows {following} of {len(tables)} tables. See lake.syncs.'
    if errors := [f"{table.table_name}: {table.error}" for table in tables if table.error]:
        raise SetupError("\n".join([*errors, summary]))
    return summary


def verify(target: Connection, request: Request) -> bool:
    name, are_equal = _existing_name(target, request), True
    every = [table.table_name for table in _rows(target, _TABLES, name)]
    for table in _chosen_tables(target, name, request) or every:
        (found,) = _rows(target, "SELECT * FROM lake.verify_sync(%s, %s)", name, table)
        are_equal &= bool(found.is_equal)
        if found.is_equal is None:
            verdict = "not compared, since it is not being followed. See lake.synced_tables."
        elif found.is_equal:
            verdict = f"equal, {found.source_rows} rows"
            verdict += f", of which {found.changing_rows} were changing" * bool(found.changing_rows)
        else:
            verdict = (
                f"DIFFERENT, {found.missing_rows} rows are missing and {found.extra_rows} are"
                " extra. Use --copy-again."
            )
        print(f"{found.table_name}: {verdict}", flush=True)
    return are_equal


def stop(target: Connection, request: Request, *, force: bool) -> str:
    if request.tables or request.schemas:
        raise SetupError("--stop ends the whole sync: use --exclude to stop following one table")
    name = _existing_name(target, request)
    warnings: list[str] = []
    target.add_notice_handler(
        lambda told: (
            warnings.append(f"{told.message_primary}\n{told.message_hint}")
            if told.severity_nonlocalized == "WARNING"
            else None
        )
    )
    target.execute("SELECT lake.drop_sync(%s, %s)", [name, force])
    return "\n".join([*warnings, f'Sync "{name}" has stopped. Its tables stay.'])
