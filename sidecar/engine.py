"""Runs queries in the one DuckDB database that all backends share."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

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
from pglake_sidecar.scans import Scan, Sources
from pglake_sidecar.settings import Settings
from pglake_sidecar.statements import Statements

from pglake.storage import Storage

__all__ = ["DataError", "Engine", "Query", "QueryRejected"]

#: A query that reads less than this never waits for another.
_HEAVY_BYTES = 8 << 20
_HEAVY_ROWS = 500_000
#: What DuckDB needs for a thread of a heavy query to be able to spill.
_THREAD_MEMORY = 128 << 20
_BATCH_ROWS = 16_384


@dataclass(frozen=True)
class Query:
    #: Makes the SQL from one relation for each scan: a SELECT in parentheses, without an alias.
    fill: Callable[[list[str]], str]
    scans: Sequence[Scan]
    #: The backend's pg_lake_* settings.
    settings: Mapping[str, str] = field(default_factory=dict)
    #: Arrow tables, datasets or readers that the SQL names.
    inputs: Mapping[str, Any] = field(default_factory=dict)


class _Result(NamedTuple):
    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]


def _continued(batch: pa.RecordBatch | None, reader: Iterator[Any]) -> Iterator[pa.RecordBatch]:
    while batch is not None:
        yield batch
        with lake_errors():
            batch = next(reader, None)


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
        if not hold_back:
            with ExitStack() as held:
                results.send(self._run(query, talk, held).batches, talk)
            return
        with results.Spool(talk.services.cache.temp_path) as spool:
            with ExitStack() as held:
                spool.fill(self._run(query, talk, held).batches)
            results.send(spool.batches(), talk)

    @contextmanager
    def batches(self, query: Query, talk: Conversation) -> Iterator[pa.RecordBatchReader]:
        with ExitStack() as held:
            yield pa.RecordBatchReader.from_batches(*self._run(query, talk, held))

    def _run(self, query: Query, talk: Conversation, held: ExitStack) -> _Result:
        """Until its first rows are out, a query is tried again once for each kind of failure."""
        # A reader cannot be read twice, and may itself be a query that would wait for this one.
        is_fed = any(isinstance(source, pa.RecordBatchReader) for source in query.inputs.values())
        failures: set[type] = set()
        while True:
            try:
                with ExitStack() as resources, lake_errors():
                    sources = Sources(talk, resources)
                    result = self._start(query, sources, failures, may_wait=not is_fed)
                    held.enter_context(resources.pop_all())
                    return result
            except (ReadError, OutOfMemory, TooWide) as error:
                if is_fed or type(error) in failures:
                    raise
                failures.add(type(error))

    def _start(
        self, query: Query, sources: Sources, failures: set[type], *, may_wait: bool
    ) -> _Result:
        """Returns once the first rows are there, by when sorts and joins have built their state."""
        talk, held = sources.talk, sources.held
        sql = query.fill([sources.relation(scan, query.settings) for scan in query.scans])
        row_size = max(sources.bytes // max(sources.rows, 1), 1)
        batch_rows = min(max(results.BATCH_BYTES // row_size, 1), _BATCH_ROWS)
        alone = OutOfMemory in failures
        is_heavy = alone or sources.bytes > _HEAVY_BYTES or sources.rows > _HEAVY_ROWS
        waits = is_heavy and may_wait
        with (
            self._admission.admitted(talk.check_cancelled, alone=alone) if waits else nullcontext()
        ):
            tables = {**query.inputs, **sources.tables}
            relation = held.enter_context(self._statements.opened(sql, tables, talk))
            reader = relation.to_arrow_reader(1 if TooWide in failures else batch_rows)
            held.callback(reader.close)
            return _Result(reader.schema, _continued(next(reader, None), reader))
