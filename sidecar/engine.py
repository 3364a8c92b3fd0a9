"""Runs queries in the one DuckDB database that all backends share."""

import shutil
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
from pglake_sidecar import results
from pglake_sidecar.admission import Admission
from pglake_sidecar.conversation import Conversation
from pglake_sidecar.duckdb_setup import open_database
from pglake_sidecar.engine_errors import (
    DataError,
    OutOfMemory,
    QueryRejected,
    ReadError,
    TooWide,
    lake_errors,
)
from pglake_sidecar.remote_files import RemoteFiles
from pglake_sidecar.scans import Scan, ScanSources
from pglake_sidecar.settings import Settings
from pglake_sidecar.statements import Statements

from pglake.errors import LakeError
from pglake.storage import Storage

__all__ = ["DataError", "Engine", "Query", "QueryRejected"]

#: A query that reads less than this never waits for another.
_HEAVY_BYTES = 8 << 20
_HEAVY_ROWS = 500_000
#: What DuckDB needs for a thread of a heavy query to be able to spill.
_THREAD_MEMORY = 128 << 20
_BATCH_ROWS = 16_384
#: How often a query is run again after each kind of failure.
_RETRIES: dict[type, int] = {ReadError: 3, OutOfMemory: 1, TooWide: 1, DataError: 1}
#: About this many cached files are looked at for each batch of a result.
_CHECKED_FILES = 32

_Batches = Generator[pa.RecordBatch, None, None]


@dataclass(frozen=True)
class Query:
    #: Makes the SQL from one relation for each scan: a SELECT in parentheses, without an alias.
    fill: Callable[[list[str]], str]
    scans: Sequence[Scan]
    #: The backend's pg_lake_* settings.
    settings: Mapping[str, str] = field(default_factory=dict)
    #: Arrow tables, datasets or readers that the SQL names.
    inputs: Mapping[str, Any] = field(default_factory=dict)


def _no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, type_) for type_ in schema.types], schema=schema)


def _joined(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """DuckDB ends a batch with each row group, however few of its rows pass the filters."""
    parts: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        rows, size = rows + batch.num_rows, size + batch.get_total_buffer_size()
        if parts and (rows > _BATCH_ROWS or size > results.BATCH_BYTES):
            yield parts[0] if len(parts) == 1 else pa.concat_batches(parts)
            parts, rows, size = [], batch.num_rows, batch.get_total_buffer_size()
        parts.append(batch)
    if parts:
        yield parts[0] if len(parts) == 1 else pa.concat_batches(parts)


def _with_rows(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    return (batch for batch in batches if batch.num_rows)


class Engine:
    def __init__(self, spill: Path, storage: Storage, settings: Settings) -> None:
        shutil.rmtree(spill, ignore_errors=True)
        self.database = open_database(spill, settings.memory_limit, settings.threads)
        self.database.register_filesystem(RemoteFiles(storage))
        self._admission = Admission()
        self._statements = Statements(self.database)
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._admission.slots = max(settings.memory_limit // settings.threads // _THREAD_MEMORY, 1)
        with self.database.cursor() as cursor:
            cursor.execute(f"SET threads = {settings.threads}")
            cursor.execute(f"SET memory_limit = '{settings.memory_limit}B'")

    def send(self, query: Query, talk: Conversation, *, hold_back: bool = False) -> None:
        """Stream the result to the backend. With `hold_back`, only once all of it is there."""
        with closing(self._run(query, talk, results.Progress())) as batches:
            if not hold_back:
                results.send(_with_rows(batches), talk)
                return
            with results.Spool(talk.services.cache.temp_path) as spool:
                spool.fill(_with_rows(batches))
                results.send(spool.batches(), talk)

    @contextmanager
    def batches(self, query: Query, talk: Conversation) -> Iterator[pa.RecordBatchReader]:
        with closing(self._run(query, talk, None)) as batches:
            first = next(batches)
            rows = _joined(_with_rows(chain([first], batches)))
            yield pa.RecordBatchReader.from_batches(first.schema, rows)

    def _run(self, query: Query, talk: Conversation, progress: results.Progress | None) -> _Batches:
        """A query that fails is run again: before its first rows, or later with `progress`."""
        # A reader cannot be read twice, and may itself be a query that would wait for this one.
        is_fed = any(isinstance(source, pa.RecordBatchReader) for source in query.inputs.values())
        may_retry = not is_fed
        failures: list[LakeError] = []
        while True:
            kinds = [type(failure) for failure in failures]
            try:
                with closing(self._attempt(query, talk, kinds, may_wait=not is_fed)) as batches:
                    if progress and not progress.is_repeated_by(batches):
                        break
                    for batch in batches:
                        if progress is None:
                            may_retry = False
                        else:
                            progress.note(batch)
                        yield batch
                    return
            except (ReadError, OutOfMemory, TooWide, DataError) as error:
                if isinstance(error, DataError):
                    is_hopeless = not any(scan.filters_hidden_rows for scan in query.scans)
                else:
                    is_hopeless = bool(progress) and not isinstance(error, ReadError)
                if (
                    is_hopeless
                    or not may_retry
                    or kinds.count(type(error)) == _RETRIES[type(error)]
                ):
                    raise
                failures.append(error)
        raise failures[-1]

    def _attempt(
        self, query: Query, talk: Conversation, failures: list[type], *, may_wait: bool
    ) -> _Batches:
        """At least one batch. The last comes only once the cached files are known to be intact."""
        with ExitStack() as held, lake_errors():
            sources = ScanSources(talk, held)
            batch, reader = self._start(query, sources, failures, may_wait=may_wait)
            stride = 1 + len(sources.urls) // _CHECKED_FILES
            for number, following in enumerate(reader):
                if number % stride == 0:
                    for paths in sources.pinned:
                        paths.check()
                yield batch
                batch = following
        yield batch

    def _start(
        self, query: Query, sources: ScanSources, failures: list[type], *, may_wait: bool
    ) -> tuple[pa.RecordBatch, pa.RecordBatchReader]:
        """Returns once the first rows are there, by when sorts and joins have built their state."""
        talk, held = sources.talk, sources.held
        last = DataError in failures
        sql = query.fill(
            [sources.relation(s, query.settings, filter_last=last) for s in query.scans]
        )
        row_size = max(sources.bytes // max(sources.rows, 1), 1)
        batch_rows = min(max(results.BATCH_BYTES // row_size, 1), _BATCH_ROWS)
        alone = OutOfMemory in failures
        is_heavy = alone or sources.bytes > _HEAVY_BYTES or sources.rows > _HEAVY_ROWS
        waits = is_heavy and may_wait
        talk.work.files, talk.work.bytes = sources.files, sources.bytes
        talk.work.state = "waiting for memory"
        with (
            self._admission.admitted(talk.check_cancelled, alone=alone) if waits else nullcontext()
        ):
            talk.work.state = "running"
            tables = {**query.inputs, **sources.tables}
            relation = held.enter_context(self._statements.opened(sql, tables, talk))
            reader = relation.to_arrow_reader(1 if TooWide in failures else batch_rows)
            held.callback(reader.close)
            first = next(reader, None)
            return _no_rows(reader.schema) if first is None else first, reader
