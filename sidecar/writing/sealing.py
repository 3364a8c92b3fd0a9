"""Turns a transaction's pending rows and deletes into files."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from pglake.errors import LakeError, SqlState
from pglake.iceberg.schemas import schema_fields
from pglake.protocol import (
    PENDING_ROWS,
    Changes,
    DataFile,
    Definition,
    Field,
    Pending,
    Request,
    TableRef,
    removes_rows,
)
from pglake_sidecar.metadata.file_sets import FileSet, Ids, Mask
from pglake_sidecar.metadata.tid_runs import TidRuns
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.pending.row_streams import Segment
from pglake_sidecar.services import Services
from pglake_sidecar.table.deletes import Deletes
from pglake_sidecar.table.state import PendingChanges, TableState
from pglake_sidecar.table.tables import Tables
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.writing.file_rows import is_kept
from pglake_sidecar.writing.kept_lineage import Updates, of_updates
from pglake_sidecar.writing.parquet_reader import read_batches
from pglake_sidecar.writing.table_writer import TableWriter, with_tids

#: Larger uploads would keep the pointer locked for longer than the metadata does.
_SMALL_COMMIT = 256 << 10
_FEW_ROWS = 16


class _Deletion(NamedTuple):
    file: DataFile
    superseded: list[DataFile]
    #: Earlier deletes and this transaction's together.
    positions: Ids


def concurrent_change() -> LakeError:
    return LakeError(
        SqlState.SERIALIZATION_FAILURE,
        "could not serialize access due to concurrent update",
        detail="Another transaction has deleted or moved a row that this one changes.",
    )


def _deletions(files: FileSet, ids: Ids, deletes: Deletes, backend: Backend) -> list[_Deletion]:
    starts, ends = np.searchsorted(ids, [files.first_rows, files.first_rows + files.rows])
    deletions = []
    for index in np.flatnonzero(ends - starts):
        file = files.data[index]
        positions = ids[starts[index] : ends[index]] - file["first_row"]
        if len(earlier := deletes.positions(files, file, backend.work.check_cancelled)):
            positions = np.sort(np.concatenate([earlier, positions]), kind="stable")
            positions = positions[np.diff(positions, prepend=-1) != 0]
        if len(positions) > len(earlier):
            deletions.append(_Deletion(file, files.own_deletes(file), positions))
    return deletions


def _keeps_tids(table: TableRef, pending: Pending, definition: Definition) -> bool:
    """Sorting would scatter them. Where nothing can name them yet, the files get new ones."""
    is_clustered = definition["partition"] or definition["sort"]
    is_many = pending["rows"] and pending["rows"]["length"] > _FEW_ROWS
    is_named = pending["keeps_tids"] or pending["buffer"]
    return not ("attached" in table or "branch" in table) and bool(
        is_named or not (is_clustered and is_many)
    )


@handler("count_digits")
def count_digits(request: Request, tables: Tables, backend: Backend) -> list[object]:
    """Of some columns of a new table, whose rows are about to be sealed."""
    changes = tables.changes(request["table"]["pending"], FileSet(), is_last_read=True)
    state = TableState(tables.definition(request["table"], backend), FileSet(), changes)
    return list(map(state.digits, request["attnums"]))


@handler("seal")
def seal(request: Request, services: Services, backend: Backend) -> Changes:
    table: TableRef = request["table"]
    if not (pending := table["pending"]):
        return Changes(added=[], removed=[])
    tables, files = services.tables, FileSet()
    if removes_rows(pending) and not pending["replaced"]:
        files = tables.resolve(table | {"pending": None}, backend).files
    changes = tables.changes(pending, files, is_last_read=True)
    deletions = _deletions(files, changes.deleted, services.deletes, backend)
    definition = tables.definition(table, backend)
    keeps_tids = _keeps_tids(table, pending, definition)
    with Uploads() as uploads:
        writer = TableWriter(request, definition, uploads, services, backend.work)
        removed, rewritten = _write_deletes(writer, deletions)
        kept = chain.from_iterable(writer.rows_with_tids(file, gone) for file, _, gone in rewritten)
        updates = Updates()
        if writer.keeps_lineage:
            updates = of_updates(
                table, TableState(definition, files), changes, services, backend.work
            )
        writer.add_rows(
            chain(kept, _add_segments(writer, changes, keeps_tids, updates)),
            have_tids=keeps_tids,
            have_lineage=writer.keeps_lineage and bool(rewritten or updates),
        )
        if sum(file["size"] for file in writer.added) < _SMALL_COMMIT:
            uploads.hand_over(services.streams.uploads(request["transaction"]))
    return Changes(added=writer.added, removed=removed)


def _write_deletes(
    writer: TableWriter, deletions: list[_Deletion]
) -> tuple[list[str], list[_Deletion]]:
    """The paths that go, and the data files among them that have rows left to rewrite."""
    removed, rewritten, written = [], [], 0
    limit = writer.settings.most_position_deletes
    for deletion in deletions:
        file, superseded, positions = deletion
        removed += [old["path"] for old in superseded]
        is_few = len(positions) * 100 < file["rows"] * writer.settings.rewrite_percent
        if is_few and (limit < 0 or written + len(positions) <= limit):
            writer.add_deletes(file, positions)
            written += len(positions)
            continue
        removed.append(file["path"])
        if len(positions) < file["rows"]:
            rewritten.append(deletion)
    return removed, rewritten


def _file_schema(fields: list[Field]) -> object:
    return schema_fields(fields), [field.get("counterpart") for field in fields]


def _add_segments(
    writer: TableWriter, changes: PendingChanges, keeps_tids: bool, updates: Updates
) -> Iterator[pa.RecordBatch]:
    """Add the files that are fit to be data files as they are, and give the other live rows."""
    definition, ranges, others = writer.definition, changes.ranges, []
    deleted = changes.deleted[np.searchsorted(changes.deleted, PENDING_ROWS) :] - PENDING_ROWS
    tids = changes.tids if keeps_tids else None
    for segment in changes.segments:
        first, end = segment.first, segment.first + segment.rows
        counted = sum(max(min(high, end) - max(low, first), 0) for low, high in ranges)
        if (
            segment.file
            and counted == segment.rows
            and np.searchsorted(deleted, first) == np.searchsorted(deleted, end)
            and not (segment.is_draft or definition["partition"] or definition["sort"])
            and _file_schema(segment.fields) == _file_schema(definition["fields"])
            and not (updates and updates.has_any(changes.tids.part(first, end)))
        ):
            writer.add_file([], segment.file, None if tids is None else tids.part(first, end))
        elif counted:
            others.append(segment)
    live = chain.from_iterable(
        _live_rows(segment, ranges, deleted, changes.tids if updates else tids)
        for segment in others
    )
    return (
        (updates.with_ids(batch, batch.columns[-1].to_numpy()) for batch in live)
        if updates
        else live
    )


def _in_ranges(numbers: Ids, ranges: Sequence[list[int]]) -> Mask:
    """Which of the numbers lie in one of these disjoint [start, end) ranges."""
    edges = np.sort(np.array(ranges, np.int64).ravel())
    return np.asarray(np.searchsorted(edges, numbers, "right") % 2 == 1)


def _live_rows(
    segment: Segment, ranges: Sequence[list[int]], deleted: Ids, tids: TidRuns | None
) -> Iterator[pa.RecordBatch]:
    start = segment.first
    for batch in (
        read_batches(segment.path) if segment.path else cast(pa.Table, segment.table).to_batches()
    ):
        rows = batch.num_rows
        numbers = np.arange(start, start + rows)
        is_live = _in_ranges(numbers, ranges) & is_kept(start, rows, deleted)
        batch = batch if tids is None else with_tids(batch, tids.at(numbers))
        yield batch if is_live.all() else batch.filter(is_live)
        start += rows
