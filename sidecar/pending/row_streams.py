"""Rows of one table that are on their way into files, in memory or in local ones."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from pglake.errors import LakeError, SqlState
from pglake.protocol import Definition, Field
from pglake_sidecar.cache.file_cache import FileCache
from pglake_sidecar.pending.parquet_writer import LocalFile, RollingWriter, RowBuffer
from pglake_sidecar.pending.write_settings import WriteSettings
from pglake_sidecar.wire import batches

#: A load's row groups start at this size and double, so that encoding starts early.
_FIRST_ROW_GROUP = 16 << 20


class Segment(NamedTuple):
    """Consecutive rows of a stream, in memory or in a file."""

    first: int
    rows: int
    fields: list[Field]
    table: pa.Table | None = None
    file: LocalFile | None = None
    #: Written for a table with partitions or an order, and so not fit to be a data file.
    is_draft: bool = False

    @property
    def path(self) -> str | None:
        return str(self.file.path) if self.file else None


def lost() -> LakeError:
    return LakeError(
        SqlState.CONNECTION_FAILURE,
        "the pglake sidecar was restarted, and has lost this transaction's changes",
        hint="Run the transaction again.",
    )


@dataclass
class Allowance:
    """Of memory, for the streams that share it."""

    #: How much they may buffer now.
    room: Callable[[], int]
    buffered: int = 0


class RowStream:
    """A tail in memory, behind which another thread writes one row group at a time."""

    def __init__(self, allowance: Allowance, cache: FileCache, pool: ThreadPoolExecutor):
        self._allowance, self._cache, self._pool = allowance, cache, pool
        self.lock = threading.RLock()
        self._tail = RowBuffer()
        self._length = 0
        self._files: list[Segment] = []
        self._fields: list[Field] | None = None
        self._writing: Future[None] | None = None
        self._is_discarded = self._is_draft = False
        self._group_size = _FIRST_ROW_GROUP

    def define(self, definition: Definition, settings: WriteSettings) -> None:
        fields, is_draft = definition["fields"], bool(definition["partition"] or definition["sort"])

        def keep(file: LocalFile) -> None:
            first = self._files[-1].first + self._files[-1].rows if self._files else 0
            self._files.append(Segment(first, file.rows, fields, file=file, is_draft=is_draft))

        with self.lock:
            if fields == self._fields:
                return
            if self._fields is not None:
                self._flush()
                self._finish_file()
            self._fields, self._settings, self._is_draft = fields, settings, is_draft
            self.schema = batches.arrow_schema(fields)
            self._writer = RollingWriter(fields, settings, self._cache.temp_path, keep, is_draft)

    @property
    def bytes_in_memory(self) -> int:
        return self._tail.size

    def append(self, start: int, batch: pa.RecordBatch) -> None:
        with self.lock:
            if start > self._length or self._fields is None or self._is_discarded:
                raise lost()
            batch = batch.slice(self._length - start)
            self._allowance.buffered -= self._tail.size
            self._tail.add(batch)
            self._allowance.buffered += self._tail.size
            self._length += batch.num_rows
            if self._is_due():
                self._flush()

    def segments(self, length: int, is_last_read: bool = False) -> list[Segment]:
        """At least `length` rows. At the last read the tail joins the file being written."""
        with self.lock:
            if length > self._length or self._fields is None:
                raise lost()
            if self._is_draft:
                if not is_last_read and self._tail.is_full(self._settings):
                    self._flush()  # or else each query would write them out for itself
            elif is_last_read and self._writing is not None:
                self._flush()
            self._finish_file()
            if not (rows := self._tail.rows):
                return list(self._files)
            return [
                *self._files,
                Segment(self._length - rows, rows, self._fields, self._tail.table()),
            ]

    def discard(self) -> None:
        with self.lock:
            self._is_discarded = True
            with suppress(Exception):
                self._wait()
            for segment in self._files:
                Path(str(segment.path)).unlink(missing_ok=True)
            if self._fields is not None:
                with suppress(OSError):
                    self._writer.abandon()

    def _is_due(self) -> bool:
        tail, buffered, room = self._tail, self._allowance.buffered, self._allowance.room()
        if buffered > room and tail.size > 1 << 18:
            return True
        if self._is_draft:  # it would only be read back
            return buffered > room // 2 and tail.is_full(self._settings)
        return tail.is_full(self._settings) or tail.size >= self._group_size

    def _wait(self) -> None:
        """A failed write has lost rows, so it fails every later use of the stream too."""
        if self._writing is not None:
            self._writing.result()

    def _flush(self) -> None:
        self._wait()
        if self._tail.rows:
            self._writing = self._pool.submit(self._writer.write, self._tail.table())
            self._allowance.buffered -= self._tail.size
            self._tail = RowBuffer()
            self._group_size = min(2 * self._group_size, self._settings.row_group_size)

    def _finish_file(self) -> None:
        if self._writing is not None:
            self._wait()
            self._writing = self._pool.submit(self._writer.finish_file)
            self._wait()
            self._writing = None
