"""Quick statements that come again with other constants, as an application's do.

Parsing one, and binding it twice as a relation is, takes longer than running it. So it is parsed
once, with parameters for the constants that columns are compared with. A connection's own result
costs an extra copy of the rows, so this is only for results that have been small.
"""

import re
import time
import warnings
from collections import deque
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from pglake_sidecar.duck import row_widths
from pglake_sidecar.duck.row_widths import CHUNK_ROWS
from pglake_sidecar.lru import Lru
from pglake_sidecar.wire.work import Work

#: Any other quoted text is matched too, so that nothing inside it is taken for a comparison.
_QUOTED = re.compile(r"'[^']*'(?:'[^']*')*|" r'"[^"]*"')
_COMPARISON = re.compile(r"\.c\d+ [<=>]+ \Z")
_LONGEST_COMPARISON = len(".c1600 <= ")
_LONGEST_SQL = 8 << 10
_MOST_COLUMNS = 100
#: No row is sent before the last is there.
_LONGEST_SECONDS = 1
#: In so short a time it cannot have used much memory, and need not wait for its turn.
_LIGHT_SECONDS = 0.01
#: After a run that was given up, and so wasted.
_RUNS_BEFORE_RETRY = 50
_CACHED_BYTES = 16 << 20
#: Of a parsed statement, for each character.
_TREE_BYTES = 40
_IDLE_CONNECTIONS = 64

warnings.filterwarnings("ignore", "Arrow output on a DB-API result makes an extra copy")


def _lifted(sql: str) -> tuple[str, list[str]]:
    constants: list[str] = []

    def lift(match: re.Match[str]) -> str:
        quoted, start = match[0], match.start()
        if quoted[0] != "'" or not _COMPARISON.search(sql, start - _LONGEST_COMPARISON, start):
            return quoted
        constants.append(quoted[1:-1].replace("''", "'"))
        return f"${len(constants)}"

    return _QUOTED.sub(lift, sql), constants


@dataclass
class _Template:
    database: duckdb.DuckDBPyConnection
    sql: str
    #: Those that it first came with. As long as they stay, a kept relation is quicker.
    constants: list[str] | None
    has_guard: bool
    #: Of its latest run.
    seconds: float
    resting_runs: int = 0

    @cached_property
    def statement(self) -> duckdb.Statement:
        with self.database.cursor() as cursor:
            return cursor.extract_statements(self.sql)[0]


class Templates:
    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._database = database
        self._known: Lru[str, _Template] = Lru(_CACHED_BYTES, lambda t: _TREE_BYTES * len(t.sql))
        self._idle: deque[duckdb.DuckDBPyConnection] = deque(maxlen=_IDLE_CONNECTIONS)

    def note(self, sql: str, types: list[DuckDBPyType], rows: int, seconds: float) -> None:
        """Of a statement that has been run to its end in the usual way."""
        is_small = rows <= CHUNK_ROWS and len(types) <= _MOST_COLUMNS and len(sql) <= _LONGEST_SQL
        if not is_small or seconds > _LONGEST_SECONDS:
            return
        text, constants = _lifted(sql)
        if template := self._known.get(text):
            template.resting_runs -= 1
        elif constants:
            guarded = row_widths.only_narrow(text, types)
            # Such a result is gathered whole before any of it is given.
            limited = f"{guarded or f'FROM ({text})'} LIMIT {CHUNK_ROWS + 1}"
            self._known.put(
                text, _Template(self._database, limited, constants, bool(guarded), seconds)
            )

    def result(
        self, sql: str, work: Work, turn: AbstractContextManager[None] | None = None
    ) -> pa.RecordBatch | None:
        """All of it, or None if the statement is to be run in the usual way, failures included."""
        if len(sql) > _LONGEST_SQL:
            return None
        text, constants = _lifted(sql)
        template = self._known.get(text)
        if template is None or template.resting_runs > 0 or template.constants == constants:
            return None
        with turn if turn and template.seconds > _LIGHT_SECONDS else nullcontext():
            template.constants, started = None, time.monotonic()
            batch = self._run(template, constants, work)
        template.seconds = time.monotonic() - started
        if batch is None or template.seconds > _LONGEST_SECONDS:
            work.check_cancelled()
            template.resting_runs = _RUNS_BEFORE_RETRY
        return row_widths.unguarded(batch) if batch is not None and template.has_guard else batch

    def _run(self, template: _Template, constants: list[str], work: Work) -> pa.RecordBatch | None:
        try:
            cursor = self._idle.pop()
        except IndexError:
            cursor = self._database.cursor()
        withdraw = work.on_cancel(cursor.interrupt)
        try:
            batch = _only_batch(cursor.execute(template.statement, constants))
        except (duckdb.Error, OSError):
            batch = None
        finally:
            withdraw()
        if batch is None:
            cursor.close()
        else:
            self._idle.append(cursor)
        return batch


def _only_batch(cursor: duckdb.DuckDBPyConnection) -> pa.RecordBatch | None:
    table: pa.Table = cursor.to_arrow_table(CHUNK_ROWS + 1)
    if len(table) > CHUNK_ROWS:
        return None
    if not len(table):
        return row_widths.no_rows(table.schema)
    batches = table.to_batches()
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
