"""Whether a table's dates and timestamps stay within the ordinary years, as its bounds tell."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from pglake.protocol import ColumnStats, DataFile, Field
from pglake.translate.tree.environment import Reach
from pglake.types import KINDS
from pglake_sidecar.metadata.file_sets import Arrays
from pglake_sidecar.pending.fitting import are_ordinary
from pglake_sidecar.pending.row_streams import Segment
from pglake_sidecar.table.state import TableState


def _of_stats(field: Field, stats: ColumnStats, rows: int) -> Reach:
    lower, upper = stats.get("lower"), stats.get("upper")
    if lower is None and upper is None:
        return Reach.ORDINARY if stats.get("nulls") == rows else Reach.UNKNOWN
    least, greatest = KINDS[field["kind"]].limits or (0, 0)
    # Our manifests leave an extreme bound out.
    is_ordinary = type(lower) is type(upper) is int and least <= lower and upper <= greatest
    return Reach.ORDINARY if is_ordinary else Reach.EXTREME


def _of_files(field: Field, files: Sequence[DataFile]) -> Arrays:
    key = str(field["id"])
    each = [_of_stats(field, file["columns"].get(key, {}), file["rows"]) for file in files]
    return (np.array(each, np.int8),)


def _of_segment(field: Field, segment: Segment) -> Reach:
    ids = [stored["id"] for stored in segment.fields]
    if field["id"] not in ids:
        return Reach.ORDINARY
    if segment.file:
        return _of_stats(field, segment.file.columns.get(str(field["id"]), {}), segment.rows)
    assert segment.table is not None
    chunks = segment.table.column(ids.index(field["id"])).chunks
    return Reach.ORDINARY if all(are_ordinary(chunk, field) for chunk in chunks) else Reach.EXTREME


def reach_of(state: TableState, attnum: int) -> Reach:
    """Deleted rows count too."""
    field = state.fields[attnum]
    key = "reach", field["id"], field["type"]
    (in_files,) = state.files.arrays(key, partial(_of_files, field))
    pending = (_of_segment(field, segment) for segment in state.pending.segments)
    return max([Reach(in_files.max(initial=0)), *pending])
