"""A query's result on its way to the backend."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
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


class Spool(ExitStack):
    """A whole result: its start in memory, and the rest in a file."""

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

    def _write_rest(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        self._rest = self._temp_path()
        self.callback(self._rest.unlink, missing_ok=True)
        with pa.OSFile(str(self._rest), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
