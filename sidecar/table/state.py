"""What a table holds for one reader: its definition, its files, and its transaction's changes."""

from collections.abc import Sequence
from functools import cached_property, partial
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from pglake.protocol import ColumnStats, DataFile, Definition, Field
from pglake_sidecar.metadata.file_sets import NO_IDS, Arrays, FileSet, Ids
from pglake_sidecar.metadata.tid_runs import TidRuns
from pglake_sidecar.parquet.column_stats import count_digits
from pglake_sidecar.pending.buffers import BufferView
from pglake_sidecar.pending.row_streams import Segment

# Digit counts for no values at all, and for values that no decimal is known to hold.
_UNKNOWN = 1 << 30
_NO_DIGITS, _ANY_DIGITS = [0, _UNKNOWN, 0], [_UNKNOWN, 0, _UNKNOWN]


class PendingChanges(NamedTuple):
    """As much of the buffer and of the open transaction's work as the reader sees."""

    segments: Sequence[Segment] = ()
    #: The [start, end) numbers of the rows that count, in order.
    ranges: Sequence[list[int]] = ()
    #: Sorted ids of committed and pending rows.
    deleted: Ids = NO_IDS
    #: Of all the segments' rows.
    tids: TidRuns = TidRuns()
    #: Keeps the files of the buffer's segments.
    view: BufferView | None = None


_NO_CHANGES = PendingChanges()


def _digits_in(stats: ColumnStats, rows: int) -> list[int]:
    return stats.get("digits", _NO_DIGITS if stats.get("nulls") == rows else _ANY_DIGITS)


def _file_digits(field_id: int, files: Sequence[DataFile]) -> Arrays:
    counts = [_digits_in(file["columns"].get(str(field_id), {}), file["rows"]) for file in files]
    return (np.array(counts, np.int64).reshape(-1, 3),)


def _segment_digits(field: Field, segment: Segment) -> list[int]:
    field_id, ids = field["id"], [each["id"] for each in segment.fields]
    if field_id not in ids:
        return _ANY_DIGITS if "default" in field else _NO_DIGITS
    if segment.file:
        return _digits_in(segment.file.columns.get(str(field_id), {}), segment.rows)
    assert segment.table is not None
    column = segment.table.column(ids.index(field_id))
    return _NO_DIGITS if column.null_count == len(column) else count_digits(column) or _ANY_DIGITS


def external_copy_key(*identity: object) -> str:
    """Others choose their tables' uuids, so those cannot say whose copies a query may read."""
    return sha256(repr(identity).encode()).hexdigest()[:32]


class TableState:
    #: Without them, a native copy can serve a file wherever it now stands among the others.
    has_row_ids = True

    def __init__(
        self,
        definition: Definition,
        files: FileSet,
        pending: PendingChanges = _NO_CHANGES,
        *,
        is_current: bool = False,
        copy_key: str | None = None,
    ) -> None:
        self.definition = definition
        self.files = files
        self.pending = pending
        #: Whether this is a table of ours as queries see it.
        self.is_current = is_current
        #: Names its native copies. It is given for the current state of a table that is not ours.
        self.copy_key = copy_key or definition["uuid"]
        self.deserves_copy = is_current or copy_key is not None

    def committed(self) -> "TableState":
        """For the builder of copies, who keeps it: with nothing of the request's."""
        return TableState(self.definition, self.files, copy_key=self.copy_key)

    @cached_property
    def fields(self) -> dict[int, Field]:
        """By attnum."""
        return {field["attnum"]: field for field in self.definition["fields"]}

    @property
    def live_rows(self) -> int:
        added = sum(end - start for start, end in self.pending.ranges)
        return max(self.files.live_rows + added - len(self.pending.deleted), 0)

    def digits(self, attnum: int) -> tuple[int, int, int] | None:
        """Of numeric stored as text: most digits before the point, least and most after it."""
        field = self.fields[attnum]
        field_id = field["id"]
        (in_files,) = self.files.arrays(("digits", field_id), partial(_file_digits, field_id))
        pending = [_segment_digits(field, segment) for segment in self.pending.segments]
        counts = np.vstack([in_files, _NO_DIGITS, *pending])
        before, _, most = counts.max(axis=0).tolist()
        return None if before == _UNKNOWN else (before, min(int(counts[:, 1].min()), most), most)
