"""The buffered rows that backends have shown, kept by their TIDs so that each is sent once."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pglake_sidecar.metadata.file_sets import NO_IDS, Ids
from pglake_sidecar.metadata.tid_runs import TidRuns
from pglake_sidecar.pending.row_streams import RowStream, Segment

#: Rows that no reader wants any more are dropped once they are most of all, and more than these.
_FEW_ROWS = 256


class Buffer:
    """Of one table, for all transactions. Which rows a reader sees is for its backend to say."""

    def __init__(self, stream: RowStream) -> None:
        self.stream, self.tids = stream, TidRuns()
        weakref.finalize(self, stream.discard)

    def lacking(self, tids: Ids) -> Ids:
        known = self.tids
        return np.setdiff1d(tids, known.at(known.positions_of(tids)), assume_unique=True)

    def is_outdated(self, shown: Ids) -> bool:
        return len(self.tids) > 2 * len(self.tids.positions_of(shown)) + _FEW_ROWS

    def add(self, rows: pa.RecordBatch, tids: Ids) -> None:
        with self.stream.lock:
            # Another backend may have sent some meanwhile.
            if not (is_new := np.isin(tids, self.lacking(tids))).all():
                rows, tids = rows.filter(is_new), tids[is_new]
            if len(tids):
                self.stream.append(len(self.tids), rows)
                self.tids = TidRuns.joined([self.tids, TidRuns.of(tids)])


class BufferView(NamedTuple):
    """What one snapshot sees of a table's buffer."""

    #: The tombstones, as `SPAN`.
    removals: memoryview
    segments: Sequence[Segment] = ()
    tids: TidRuns = TidRuns()
    #: The positions of rows that are for other snapshots.
    hidden: Ids = NO_IDS
    #: Keeps the segments' files.
    buffer: Buffer | None = None

    @classmethod
    def of(cls, buffer: Buffer, shown: Ids, removals: memoryview) -> "BufferView":
        with buffer.stream.lock:
            tids = buffer.tids
            segments = [s._replace(is_draft=True) for s in buffer.stream.segments(len(tids))]
        hidden = np.delete(np.arange(len(tids)), tids.positions_of(shown))
        return cls(removals, segments, tids, hidden, buffer)

    @property
    def removed(self) -> Ids:
        """Sorted TIDs."""
        return np.sort(TidRuns.of_spans(self.removals).all(), kind="stable")
