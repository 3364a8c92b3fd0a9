"""Runs queries in the one DuckDB database that all backends share."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from pglake.translate.tree.environment import filled
from pglake_sidecar.cache.file_cache import FileCache
from pglake_sidecar.duck import results, row_widths
from pglake_sidecar.duck.admission import Admission
from pglake_sidecar.duck.errors import (
    DataError,
    OutOfMemory,
    ReadError,
    TooWide,
    lake_errors,
)
from pglake_sidecar.duck.row_widths import CHUNK_ROWS, Guard, Guards
from pglake_sidecar.duck.statements import Statement, Statements
from pglake_sidecar.duck.templates import Templates
from pglake_sidecar.lru import Lru
from pglake_sidecar.native.tier import NativeTier
from pglake_sidecar.scan.scans import Scan, ScanSources
from pglake_sidecar.settings import Settings
from pglake_sidecar.table.deletes import Deletes
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.work import Work

#: A query that reads less than this never waits for another.
_HEAVY_BYTES = 8 << 20
_HEAVY_ROWS = 500_000
#: Of the memory limit, for a thread of a heavy query to be able to spill.
_THREAD_MEMORY = 128 << 20
#: What a result takes on its way out, unless it is lean.
_RESULT_MEMORY = 16 << 20
_LEAN_SPOOL_MEMORY = 256 << 10
#: Arrow's offsets address 2 GB.
_LARGEST_CHUNK = 1 << 30
_REMEMBERED_STATEMENTS = 20_000
#: How often a query is run again after each kind of failure.
_RETRIES: dict[type, int] = {ReadError: 3, OutOfMemory: 1, TooWide: 1, DataError: 1}
#: About this many cached files are looked at for each batch of a result.
_CHECKED_FILES = 32

_Batches = Generator[pa.RecordBatch, None, None]
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Query:
    #: Makes the SQL from one relation for each scan: a SELECT in parentheses, without an alias.
    fill: Callable[[list[str]], str]
    scans: Sequence[Scan]
    #: The backend's pg_lake_* settings.
    settings: Mapping[str, str] = field(default_factory=dict)
    #: Arrow tables, datasets or readers that the SQL names.
    inputs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_fed(self) -> bool:
        """A reader cannot be read twice, and may itself be a query that would wait for this one."""
        return any(isinstance(source, pa.RecordBatchReader) for source in self.inputs.values())

    def sql(self, sources: ScanSources, *, filter_last: bool = False) -> str:
        relations = [
            sources.relation(s, self.settings, filter_last=filter_last) for s in self.scans
        ]
        return filled(self.fill(relations), sources.fillings)


def is_heavy(sources: ScanSources) -> bool:
    return sources.bytes > _HEAVY_BYTES or sources.rows > _HEAVY_ROWS


@dataclass(eq=False)
class _Run:
    """A query, from its first attempt until its last row has been taken."""

    query: Query
    work: Work
    #: Other results, such as those of idle cursors, have used up the memory for large buffers.
    is_lean: bool
    is_spooled: bool
    failures: list[type] = field(default_factory=list)
    #: Of the latest attempt.
    sql_hash: int = 0
    guard: Guard | None = None
    is_padded: bool = False
    may_be_template: bool = False


class Engine:
    def __init__(
        self,
        database: duckdb.DuckDBPyConnection,
        cache: FileCache,
        native: NativeTier,
        deletes: Deletes,
        settings: Settings,
    ) -> None:
        self.database = database
        self._cache, self._native, self._deletes = cache, native, deletes
        self._admission = Admission()
        self._statements = Statements(self.database)
        self._templates = Templates(self.database)
        self._guards = Guards(self.database)
        #: By the hash of its SQL: whether a result needs padding. If not, it needs no guard.
        self._is_wide: Lru[int, bool] = Lru(_REMEMBERED_STATEMENTS)
        self._runs: set[_Run] = set()
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self._admission.slots = max(settings.memory_limit // settings.threads // _THREAD_MEMORY, 1)
        with self.database.cursor() as cursor:
            cursor.execute(f"SET threads = {settings.threads}")
            cursor.execute(f"SET memory_limit = '{settings.duckdb_memory}B'")
            # Threads take turns among queries, rather than finish a long query's task first.
            cursor.execute("SET scheduler_process_partial = true")

    def sources(self, work: Work, resources: ExitStack) -> ScanSources:
        return ScanSources(
            self._cache, self._native, self._deletes, work.check_cancelled, resources
        )

    def send(self, query: Query, backend: Backend, *, spool_first: bool = False) -> None:
        """Stream the result to the backend. With `spool_first`, only once all of it is there."""
        with closing(self.stream(query, backend.work, spool_first=spool_first)) as rows:
            results.send(rows, backend)

    def stream(self, query: Query, work: Work, *, spool_first: bool = False) -> _Batches:
        """The batches for a backend, none of them empty."""
        with self._opened(query, work, is_spooled=spool_first) as (run, resources):
            if spool_first:
                batches = _retrying(run, lambda: self._spooled(run, resources))
            else:
                batches = _retrying(run, lambda: self._started(run, resources))[1]
            rows = filter(len, batches) if run.is_lean else results.joined(batches, is_urgent=True)
            yield from rows

    @contextmanager
    def batches(self, query: Query, work: Work) -> Iterator[pa.RecordBatchReader]:
        with self._opened(query, work, is_spooled=False) as (run, resources):
            schema, batches = _retrying(run, lambda: self._started(run, resources))
            yield pa.RecordBatchReader.from_batches(
                schema, results.joined(batches, is_urgent=False)
            )

    def small_result(self, sql: str, work: Work, *, is_heavy: bool) -> pa.RecordBatch | None:
        """All of it, if the statement has been quick with other constants, and succeeds."""
        return self._templates.result(sql, work, self._turn(work) if is_heavy else None)

    @contextmanager
    def _turn(self, work: Work, *, alone: bool = False) -> Iterator[None]:
        work.state = "waiting for memory"
        with self._admission.admitted(work.role, work.check_cancelled, alone=alone):
            work.state = "running"
            yield

    @contextmanager
    def _opened(
        self, query: Query, work: Work, *, is_spooled: bool
    ) -> Iterator[tuple[_Run, ExitStack]]:
        is_lean = len(self._runs) > self.settings.buffer_memory // _RESULT_MEMORY
        with ExitStack() as resources:
            self._runs.add(run := _Run(query, work, is_lean, is_spooled))
            resources.callback(self._runs.remove, run)
            yield run, resources

    def _started(
        self, run: _Run, resources: ExitStack
    ) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        batches = resources.enter_context(closing(self._attempt(run)))
        first = next(batches)
        return first.schema, chain(iter([first]), batches)

    def _spooled(self, run: _Run, resources: ExitStack) -> Iterator[pa.RecordBatch]:
        memory = _LEAN_SPOOL_MEMORY if run.is_lean else results.SPOOL_MEMORY
        with ExitStack() as filling, closing(self._attempt(run)) as batches:
            spool = filling.enter_context(results.Spool(self._cache.temp_path, memory))
            spool.fill(filter(len, batches))
            resources.push(filling.pop_all())
        return spool.batches()

    def _attempt(self, run: _Run) -> _Batches:
        """At least one batch. The last comes only once the cached files are known to be intact."""
        with ExitStack() as resources, self._noting_wide_rows(run), lake_errors():
            sources = self.sources(run.work, resources)
            batch, rest = self._start(run, sources)
            stride = 1 + len(sources.urls) // _CHECKED_FILES
            size = batch.get_total_buffer_size()
            for number, following in enumerate(rest):
                if number % stride == 0:
                    for paths in sources.pinned:
                        paths.check()
                if number == 0 and run.guard and not run.is_spooled:
                    run.guard.relax()
                yield batch
                batch = following
                size = max(size, batch.get_total_buffer_size())
            if size <= results.BATCH_BYTES and not (run.is_padded or run.query.inputs):
                self._is_wide.put(run.sql_hash, False)
            elif not run.is_padded:
                self._is_wide.discard(run.sql_hash)
        yield batch

    @contextmanager
    def _noting_wide_rows(self, run: _Run) -> Iterator[None]:
        run.guard = None
        try:
            try:
                yield
            except DataError:
                if run.guard:
                    run.guard.check()
                raise
        except TooWide:
            self._is_wide.put(run.sql_hash, True)
            raise

    def _start(
        self, run: _Run, sources: ScanSources
    ) -> tuple[pa.RecordBatch, Iterator[pa.RecordBatch]]:
        """Returns once the first rows are there, by when sorts and joins have built their state."""
        query, work, resources = run.query, run.work, sources.resources
        sql = query.sql(sources, filter_last=DataError in run.failures)
        run.sql_hash = hash(sql)
        alone = OutOfMemory in run.failures
        work.files, work.bytes = sources.files, sources.bytes
        must_wait = (alone or is_heavy(sources)) and not query.is_fed
        with self._turn(work, alone=alone) if must_wait else nullcontext():
            tables = {**query.inputs, **sources.tables}
            run.may_be_template = bool(query.scans) and not (tables or run.failures or run.is_lean)
            if run.may_be_template and (whole := self._templates.result(sql, work)) is not None:
                return whole, iter(())
            statement = resources.enter_context(
                self._statements.opened(sql, tables, work, run.is_lean)
            )
            batches = resources.enter_context(closing(self._read(run, statement)))
            return next(batches), batches

    def _read(self, run: _Run, statement: Statement) -> _Batches:
        """At least one batch, and each of a bounded size."""
        started = time.monotonic()
        is_wide = TooWide in run.failures or self._is_wide.get(run.sql_hash)
        run.is_padded = bool(is_wide)
        relation = None
        restored: Callable[[pa.RecordBatch], pa.RecordBatch] = row_widths.unguarded
        if is_wide:
            relation = row_widths.padded(statement)
            restored = partial(row_widths.unpadded, names=statement.relation.columns)
        elif is_wide is None and not run.query.is_fed:
            run.guard = self._guards.new(min(self.settings.memory_limit // 4, _LARGEST_CHUNK))
            relation = self._guards.guarded(statement, run.guard)
        is_plain = relation is None
        relation = statement.relation if relation is None else relation
        is_chunked = run.is_lean or row_widths.has_varying_rows(relation)
        rows = max(results.BATCH_BYTES // row_widths.fixed_row_bytes(relation), 1)
        rows = min(rows, CHUNK_ROWS if is_chunked else results.BATCH_ROWS)
        with relation.to_arrow_reader(rows) as reader:
            first = next(reader, None)
            first = row_widths.no_rows(reader.schema) if first is None else first
            batches, total = chain(iter([first]), reader), 0
            del first
            for batch in batches if is_plain else map(restored, batches):
                total += len(batch)
                yield batch
        if run.may_be_template and not is_wide:
            types = relation.types if is_plain else relation.types[:-1]
            self._templates.note(statement.sql, types, total, time.monotonic() - started)


def _retrying(run: _Run, attempt: Callable[[], _Result]) -> _Result:
    """A query is run again only while none of its rows have gone out."""
    while True:
        try:
            return attempt()
        except (ReadError, OutOfMemory, TooWide, DataError) as error:
            kind, query = type(error), run.query
            is_hopeless = kind is DataError and not any(s.filters_hidden_rows for s in query.scans)
            if is_hopeless or query.is_fed or run.failures.count(kind) == _RETRIES[kind]:
                raise
            run.failures.append(kind)
