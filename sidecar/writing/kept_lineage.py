"""Keeps a row's lineage when it moves to another file, and its `_row_id` when it is updated."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from pglake.iceberg.manifests import DATA, path_of
from pglake.iceberg.metadata import current_snapshot
from pglake.iceberg.name_mapping import FIELD_ID
from pglake.protocol import DataFile, TableRef
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata.file_sets import NO_IDS, FileSet, Ids
from pglake_sidecar.metadata.metadata_store import MetadataStore
from pglake_sidecar.metadata.tid_runs import SPAN, TidRuns
from pglake_sidecar.scan import lineage
from pglake_sidecar.scan.lineage import NO_ID
from pglake_sidecar.services import Services
from pglake_sidecar.table.state import PendingChanges, TableState
from pglake_sidecar.wire.batches import arrow_field
from pglake_sidecar.wire.work import Work

_ID, _SEQUENCE = map(arrow_field, lineage.FIELDS)

#: By a manifest and its first row id: those of its files.
_first_ids: Lru[tuple[str, int], dict[str, int]] = Lru(200_000, lambda ids: 10 + len(ids))


def with_first_row_ids(
    files: list[DataFile], table: TableRef, store: MetadataStore
) -> list[DataFile]:
    """The catalog lacks them, since a file gets them from its place in a manifest."""
    missing = {file["path"] for file in files if "first_row_id" not in file}
    if not (missing and table["version"]):
        return files
    metadata = store.metadata(table["version"])
    found: dict[str, int] = {}
    for manifest in store.manifests(current_snapshot(metadata)):
        if manifest["content"] != DATA or manifest.get("first_row_id") is None:
            continue
        key = manifest["manifest_path"], manifest["first_row_id"]
        if not missing.isdisjoint(store.entry_paths(key[0])):
            entries = store.live_entries(metadata, manifest)
            found |= _first_ids.get(key) or _first_ids.put(
                key, {path_of(entry): entry["data_file"]["first_row_id"] for entry in entries}
            )
    return [{**f, "first_row_id": found[f["path"]]} if f["path"] in found else f for f in files]


def _column(batch: pa.RecordBatch, wanted: pa.Field) -> pa.Array | None:
    ids = [(field.metadata or {}).get(FIELD_ID) for field in batch.schema]
    field_id = wanted.metadata[FIELD_ID]
    return batch.column(ids.index(field_id)) if field_id in ids else None


def _with(batch: pa.RecordBatch, field: pa.Field, values: Ids) -> pa.RecordBatch:
    """`conform` takes the last column that has an id."""
    return batch.append_column(field, pa.array(values, mask=values == NO_ID))


def of_moved_rows(
    batches: Iterable[pa.RecordBatch], file: DataFile, deleted: Ids
) -> Iterator[pa.RecordBatch]:
    """For a file's rows, other than those at the sorted positions given."""
    positions = np.delete(np.arange(file["rows"]), deleted)
    for batch in batches:
        own, positions = positions[: len(batch)], positions[len(batch) :]
        ids = lineage.filled(_column(batch, _ID), lineage.inherited_ids(file, own))
        sequences = lineage.filled(_column(batch, _SEQUENCE), np.full(len(own), file["sequence"]))
        yield _with(_with(batch, _ID, ids), _SEQUENCE, sequences)


class Updates:
    """The `_row_id` of each new row that is a later version of a row in a file."""

    def __init__(self, tids: Ids = NO_IDS, ids: Ids = NO_IDS) -> None:
        order = np.argsort(tids)
        self._tids, self._ids = tids[order], ids[order]

    def __bool__(self) -> bool:
        return bool(len(self._tids))

    def has_any(self, tids: TidRuns) -> bool:
        return bool(len(tids.positions_of(self._tids)))

    def with_ids(self, batch: pa.RecordBatch, tids: Ids) -> pa.RecordBatch:
        return _with(batch, _ID, _looked_up(tids, self._tids, self._ids, np.full(len(tids), NO_ID)))


def _looked_up(wanted: Ids, keys: Ids, values: Ids, otherwise: Ids) -> Ids:
    """The keys are sorted, and there is at least one."""
    at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[at] == wanted, values[at], otherwise)


def _last_versions(removals: memoryview) -> tuple[Ids, Ids]:
    """The TIDs of the updated rows, sorted, and of the last successor of each."""
    spans = np.frombuffer(removals, SPAN)
    spans = spans[spans["successor"] >= 0]
    counts = spans["count"].astype(np.int64)
    old, new = (TidRuns(spans[name].copy(), counts).all() for name in ("first", "successor"))
    order = np.argsort(old)
    old, new = old[order], new[order]
    while len(old) and not np.array_equal(later := _looked_up(new, old, new, new), new):
        new = later
    return old, new


def of_updates(
    table: TableRef, state: TableState, changes: PendingChanges, services: Services, work: Work
) -> Updates:
    """`state` has the committed files alone."""
    old, new = _last_versions(changes.view.removals) if changes.view else (NO_IDS, NO_IDS)
    places = services.tables.tids.row_ids(state.files, old)
    if not len(places):
        return Updates()
    touched = [state.files.data[index] for index in np.unique(state.files.locate(places))]
    files = FileSet(with_first_row_ids(touched, table, services.metadata))
    found = lineage.read(TableState(state.definition, files), services.engine, work, places)
    tids = services.tables.tids.of_rows(state, found.places)
    return Updates(_looked_up(tids, old, new, tids), found.ids)
