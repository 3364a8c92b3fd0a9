"""The TIDs of a file's or a stream's rows, in their order, as runs of consecutive ones.

A row's id says where it is in one version of a table. Its TID, which indexes and tombstones hold,
stays when the row is published or its file is rewritten.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pglake_sidecar.metadata.file_sets import NO_IDS, Ids

#: `Span` in sql/hooks/rows/rows.h. A successor below zero is none.
SPAN = np.dtype([("first", "i8"), ("successor", "i8"), ("count", "i4"), ("mode", "i4")])


class TidRuns:
    def __init__(self, firsts: Ids = NO_IDS, counts: Ids = NO_IDS) -> None:
        self.firsts, self.counts = firsts, counts
        #: The position of each run's first row.
        self.starts: Ids = np.cumsum(counts) - counts

    @classmethod
    def of(cls, tids: Ids) -> "TidRuns":
        starts = np.flatnonzero(np.diff(tids, prepend=-2) != 1)
        return cls(tids[starts], np.diff(starts, append=len(tids)))

    @classmethod
    def of_list(cls, numbers: list[int]) -> "TidRuns":
        """Each run's first TID, and then its count."""
        both = np.array(numbers, np.int64)
        return cls(both[::2], both[1::2])

    @classmethod
    def of_spans(cls, spans: memoryview) -> "TidRuns":
        parsed = np.frombuffer(spans, SPAN)
        return cls(parsed["first"].copy(), parsed["count"].astype(np.int64))

    @classmethod
    def joined(cls, parts: list["TidRuns"]) -> "TidRuns":
        firsts = np.concatenate([NO_IDS, *(part.firsts for part in parts)])
        return cls(firsts, np.concatenate([NO_IDS, *(part.counts for part in parts)]))

    @classmethod
    def decoded(cls, data: bytes) -> "TidRuns":
        runs = pq.read_table(pa.BufferReader(data), page_checksum_verification=True)
        return cls(*(column.to_numpy() for column in runs.columns))

    def as_list(self) -> list[int]:
        return np.column_stack([self.firsts, self.counts]).ravel().tolist()

    def as_spans(self) -> bytes:
        spans = np.zeros(len(self.firsts), SPAN)
        spans["first"], spans["count"] = self.firsts, self.counts
        return spans.tobytes()

    def encoded(self) -> bytes:
        sink = pa.BufferOutputStream()
        pq.write_table(
            pa.table({"first": self.firsts, "count": self.counts}),
            sink,
            use_dictionary=False,
            column_encoding="DELTA_BINARY_PACKED",
            store_schema=False,
            write_statistics=False,
            write_page_checksum=True,
        )
        return bytes(sink.getvalue())

    def __len__(self) -> int:
        return int(self.starts[-1] + self.counts[-1]) if len(self.counts) else 0

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest, and the one above the highest."""
        ends = self.firsts + self.counts
        return (int(self.firsts.min()), int(ends.max())) if len(ends) else (0, 0)

    def all(self) -> Ids:
        return np.repeat(self.firsts - self.starts, self.counts) + np.arange(len(self))

    def part(self, start: int, end: int) -> "TidRuns":
        """Of the rows at these positions."""
        low, high = np.searchsorted(self.starts, [start + 1, end])
        starts = self.starts[low - 1 : high]
        skipped = np.maximum(start - starts, 0)
        counts = np.minimum(self.counts[low - 1 : high], end - starts) - skipped
        return TidRuns(self.firsts[low - 1 : high] + skipped, counts)

    def merged(self) -> "TidRuns":
        """With runs that follow one another as one."""
        is_first = np.diff(self.firsts - self.starts, prepend=-(1 << 62)) != 0
        return TidRuns(self.firsts[is_first], np.diff(self.starts[is_first], append=len(self)))

    def at(self, positions: Ids) -> Ids:
        run = np.searchsorted(self.starts, positions, "right") - 1
        return np.asarray(positions + (self.firsts[run] - self.starts[run]))

    def positions_of(self, tids: Ids) -> Ids:
        """Of those among them that it has, in their order."""
        if not len(self.firsts):
            return NO_IDS
        order, firsts = self._by_tid
        run = order[np.searchsorted(firsts, tids, "right") - 1]
        offsets = tids - self.firsts[run]
        return np.asarray(
            (self.starts[run] + offsets)[(offsets >= 0) & (offsets < self.counts[run])]
        )

    @cached_property
    def _by_tid(self) -> tuple[Ids, Ids]:
        order = np.argsort(self.firsts, kind="stable")
        return order, self.firsts[order]
