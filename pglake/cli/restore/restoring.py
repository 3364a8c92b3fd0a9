"""Runs a dump's statements in the target database."""

import re
import textwrap
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import psycopg
from psycopg import Connection, errors
from rich.console import Console
from rich.markup import escape
from rich.progress import DownloadColumn, Progress

from pglake.cli import array_rows
from pglake.cli.databases import require_extension
from pglake.cli.programs import SetupError
from pglake.cli.restore.choices import Choices
from pglake.cli.restore.dump_files import dump_size, open_script
from pglake.cli.restore.parsing import IndexFilter, Kind, Meaning, Name, meaning
from pglake.cli.restore.placement import Placement, identifier
from pglake.cli.restore.script import Script, Statement

_SETTINGS = """
SET default_table_access_method = iceberg; SET statement_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'transaction_timeout'
"""
#: These change only how psql itself behaves.
_IGNORED_COMMANDS = re.compile(
    r"\\((un)?restrict|echo|qecho|timing|pset|(un)?set\s+(ON_ERROR_STOP|QUIET|ECHO))\b"
)
_WITHOUT_OPTIONS = re.compile(rb"(?i)\sSTDIN\s*;?\s*\Z")
_OWNERS_HINT = "Create the role first, or give --no-owner and --no-privileges."


class Step(NamedTuple):
    statement: Statement
    text: str
    meaning: Meaning
    #: Consecutive steps with the same group succeed or fail together.
    group: object


class Restore:
    def __init__(
        self,
        db: Connection,
        choices: Choices,
        note: Callable[[str], None],
        show_activity: Callable[[str], None],
    ) -> None:
        self._db, self._choices = db, choices
        self._note, self._show_activity = note, show_activity
        self._placement = Placement(db, choices.heap, note)
        self._indexes = IndexFilter(choices.indexes, self._placement.is_heap)
        self._skipped = {Kind.BEGIN, Kind.COMMIT, Kind.DATABASE, Kind.SETTING}
        self._skipped |= set() if choices.owners else {Kind.OWNER}
        self._skipped |= set() if choices.privileges else {Kind.PRIVILEGES}
        self._database: str | None = None
        self._not_created: set[Name | None] = set()
        self._copy_rows: Iterator[bytes] = iter(())
        self._rows = 0
        self.failures = 0

    def run(self, script: Script) -> None:
        self._db.execute(_SETTINGS)
        with nullcontext() if self._choices.keep_going else self._db.transaction():
            for group, steps in groupby(self._steps(script), lambda step: step.group):
                self._run_group(group, steps)
            self._show_activity("Committing")
        for pattern in self._placement.patterns:
            if not pattern.has_matched:
                self._note(f"--heap {pattern.text} matches no table that the dump creates")

    def summary(self) -> str:
        tables = Counter(self._placement.created.values())
        return f"Iceberg tables: {tables[False]}, heap tables: {tables[True]}, rows: {self._rows}"

    def _steps(self, script: Script) -> Iterator[Step]:
        transaction = None
        for statement in script.statements():
            text = statement.text.decode(self._db.info.encoding, "replace")
            if text.startswith("\\"):
                self._psql_command(statement.line, text)
                continue
            kind, table, _ = found = meaning(text)
            if kind is Kind.ROLLBACK:
                raise SetupError(f"line {statement.line}: a dump cannot have {text}")
            if kind in (Kind.BEGIN, Kind.COMMIT):
                transaction = Kind.BEGIN if kind is Kind.BEGIN else None
            if kind is Kind.COPY:
                self._copy_rows = script.rows()
            group = transaction or (table if kind is Kind.INSERT else statement)
            yield Step(statement, text, found, group)
            deque(self._copy_rows, 0)  # those that a failure has left

    def _psql_command(self, line: int, text: str) -> None:
        command, *arguments = text.split(maxsplit=1)
        if command == "\\encoding":  # pg_dump sets the encoding in SQL too
            return
        if command in ("\\c", "\\connect"):
            if self._database not in (None, database := "".join(arguments)):
                raise SetupError(
                    f"line {line}: the dump has several databases. Dump each one with pg_dump."
                )
            self._database = database
        elif not _IGNORED_COMMANDS.match(text):
            raise SetupError(f"line {line}: only psql can run {command}")

    def _run_group(self, group: object, steps: Iterator[Step]) -> None:
        rows: Counter[Name | None] = Counter()
        together = self._choices.keep_going and not isinstance(group, Statement)
        step = None
        try:
            with self._db.transaction() if together else nullcontext():
                for step in steps:
                    if (count := self._run_step(step)) is not None:
                        rows[step.meaning.table] += count
        except psycopg.Error as error:
            assert step
            if self._db.broken or not self._choices.keep_going:
                raise SetupError(_explain(step, error)) from error
            self._note(_explain(step, error))
            self.failures += 1
            if step.meaning.kind is Kind.CREATE_TABLE:
                self._not_created.add(step.meaning.table)
            return
        self._rows += rows.total()
        for table, count in rows.items():
            self._note(f"{table}: {count} rows")

    def _run_step(self, step: Step) -> int | None:
        """Returns the number of rows, if it loads any."""
        kind, table, _ = step.meaning
        if kind in (Kind.COPY, Kind.INSERT):
            # A table of that name may have been there before, and must not get the rows twice.
            return None if table in self._not_created else self._load(step)
        if kind is Kind.DATABASE_PROPERTY:
            self._note(f"left out, since it is about the dump's database: {_beginning(step.text)}")
        elif kind not in self._skipped and (text := self._indexes.apply(step.text)):
            self._show_activity(text)
            is_whole = text == step.text
            self._define(
                step.meaning,
                step.statement.text if is_whole else text.encode(self._db.info.encoding),
            )
        return None

    def _define(self, found: Meaning, statement: bytes) -> None:
        match found:
            case Meaning(Kind.CREATE_TABLE, Name() as table, parent):
                self._placement.create(table, parent, statement)
            case Meaning(Kind.ATTACH_PARTITION, Name() as table, Name() as parent):
                self._placement.attach(table, parent, statement)
            case _:
                self._db.execute(statement)

    def _load(self, step: Step) -> int:
        self._show_activity(f"Loading {step.meaning.table}")
        assert step.meaning.table
        table, statement = identifier(step.meaning.table), step.statement.text
        if step.meaning.kind is Kind.INSERT:
            return array_rows.insert_rows(self._db, table, statement)
        if _WITHOUT_OPTIONS.search(statement):
            return array_rows.copy_text(self._db, table, statement, self._copy_rows)
        return array_rows.copy_blocks(self._db, statement, self._copy_rows)


def _beginning(text: str) -> str:
    return textwrap.shorten(text[:400], 100, placeholder=" ...")


def _explain(step: Step, error: psycopg.Error) -> str:
    lines = [f"line {step.statement.line}: {_beginning(step.text)}", f"ERROR:  {error}"]
    kind, table, _ = step.meaning
    if isinstance(error, errors.UndefinedObject) and kind in (Kind.OWNER, Kind.PRIVILEGES):
        lines.append(_OWNERS_HINT)
    elif "max_locks_per_transaction" in str(error):
        lines.append("Or give --keep-going, which commits one statement at a time.")
    elif "out_of_range_values" in str(error):
        lines.append(f"Or keep it a heap table, with --heap {table}.")
    return "\n".join(lines)


def restore(path: Path, target: str, choices: Choices, pg_config: str | None) -> Restore:
    console = Console(stderr=True)
    progress = Progress(
        *Progress.get_default_columns(), DownloadColumn(), console=console, transient=True
    )
    task = progress.add_task("", total=dump_size(path))

    def show_activity(text: str) -> None:
        progress.update(task, description=escape(f"{' '.join(text[:200].split()):<36.36}"))

    with (
        psycopg.connect(
            target, autocommit=True, prepare_threshold=None, client_encoding="UTF8"
        ) as db,
        open_script(path, pg_config, lambda size: progress.advance(task, size)) as blocks,
        progress if console.is_terminal else nullcontext(),
    ):
        require_extension(db)
        work = Restore(db, choices, lambda text: console.out(text, highlight=False), show_activity)
        try:
            work.run(Script(blocks))
        except (SetupError, psycopg.Error) as error:
            kept = "What came before" if choices.keep_going else "Nothing"
            raise SetupError(f"{error}\n{kept} was restored.") from error
        return work
