"""A query's result on its way to the backend."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import pyarrow as pa
from pglake_sidecar.conversation import Conversation

#: The most that a backend is sent at once, unless a single row is larger.
BATCH_BYTES = 4 << 20
_SPOOL_MEMORY = 16 << 20


def send(batches: Iterable[pa.RecordBatch], talk: Conversation) -> None:
    for batch in batches:
        if batch.get_total_buffer_size() <= BATCH_BYTES:
            talk.send_batch(batch)
        else:
            _send_in_parts(batch, talk)


def _send_in_parts(batch: pa.RecordBatch, talk: Conversation) -> None:
    if batch.num_rows > 1 and batch.nbytes > BATCH_BYTES:
        half = batch.num_rows // 2
        _send_in_parts(batch[:half], talk)
        _send_in_parts(batch[half:], talk)
    else:
        # A copy, because a slice still has the buffers of the whole.
        talk.send_batch(pa.concat_batches([batch]))


class Progress:
    """What has been given of a result, so that a second run of its query can go on from there."""

    def __init__(self) -> None:
        self._checksums: list[int] = []
        #: Most results are one batch, whose checksum is never needed.
        self._last: pa.RecordBatch | None = None

    def __bool__(self) -> bool:
        return self._last is not None

    def note(self, batch: pa.RecordBatch) -> None:
        if self._last is not None:
            self._checksums.append(_checksum(self._last))
        self._last = batch

    def is_repeated_by(self, batches: Iterator[pa.RecordBatch]) -> bool:
        """Takes as many as have been given."""
        given = [*self._checksums, _checksum(self._last)] if self else []
        return given == [*map(_checksum, islice(batches, len(given)))]


def _checksum(batch: pa.RecordBatch) -> int:
    total = batch.num_rows
    for column in batch.columns:
        # What lies under a null is arbitrary.
        for part in (column.is_null(), column.drop_null()) if column.null_count else (column,):
            for buffer in filter(None, part.buffers()):
                total = zlib.crc32(buffer, total)
    return int(total)


class Spool(ExitStack):
    """Any number of rows: their start in memory, and the rest in a file."""

    def __init__(self, temp_path: Callable[[], Path]) -> None:
        super().__init__()
        self._temp_path = temp_path
        self._head: list[pa.RecordBatch] = []
        self._rest: Path | None = None

    def fill(self, batches: Iterator[pa.RecordBatch]) -> None:
        size = 0
        for batch in batches:
            self._head.append(batch)
            size += batch.get_total_buffer_size()
            if size > _SPOOL_MEMORY:
                self._write_rest(batch.schema, batches)

    def batches(self) -> Iterator[pa.RecordBatch]:
        yield from self._head
        if self._rest:
            with pa.OSFile(str(self._rest)) as file:
                yield from pa.ipc.open_stream(file)

    def table(self, schema: pa.Schema) -> pa.Table:
        """It outlives the spool. What is in the file is mapped, so the kernel can drop it again."""
        rest = pa.ipc.open_stream(pa.memory_map(str(self._rest))) if self._rest else ()
        return pa.Table.from_batches([*self._head, *rest], schema)

    def _write_rest(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        self._rest = self._temp_path()
        self.callback(self._rest.unlink, missing_ok=True)
        with pa.OSFile(str(self._rest), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
