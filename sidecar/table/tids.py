"""From row ids to TIDs and back."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from pglake.errors import LakeError, SqlState
from pglake.protocol import PENDING_ROWS, DataFile
from pglake.storage import Storage
from pglake.storage.patience import waiting_for
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata.file_sets import NO_IDS, Arrays, FileSet, Ids
from pglake_sidecar.metadata.tid_runs import TidRuns
from pglake_sidecar.table.state import TableState

_CACHED_BYTES = 256 << 20
_RUN_BYTES = 40
_THREADS = 16


def _listed(file: DataFile) -> TidRuns:
    """A file that names none has its row ids for TIDs."""
    return TidRuns.of_list(file["tids"] if "tids" in file else [file["first_row"], file["rows"]])


def _bounds(files: Sequence[DataFile]) -> Arrays:
    each = [f["stored_tids"][:2] if "stored_tids" in f else _listed(f).bounds for f in files]
    return tuple(np.array(each, np.int64).reshape(-1, 2).T.copy())


class Tids:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._stored: Lru[str, TidRuns] = Lru(
            _CACHED_BYTES, lambda runs: _RUN_BYTES * len(runs.firsts)
        )

    def of_file(self, file: DataFile) -> TidRuns:
        if "stored_tids" not in file:
            return _listed(file)
        if (runs := self._stored.get(file["path"])) is not None:
            return runs
        data = self._storage.get_range(file["path"], *file["stored_tids"][2:])
        try:
            return self._stored.put(file["path"], TidRuns.decoded(bytes(data)))
        except (pa.ArrowException, OSError) as error:
            message = f'data file "{file["path"]}" is damaged'
            raise LakeError(SqlState.DATA_CORRUPTED, message, detail=str(error)) from error

    def fetch(self, files: Sequence[DataFile], check_cancelled: Callable[[], None]) -> None:
        """Side by side, for a reader that is about to take them one by one."""
        stored = [file for file in files if "stored_tids" in file]
        extents = [(file["path"], file["size"]) for file in stored]
        with waiting_for(extents, check_cancelled), ThreadPoolExecutor(_THREADS) as pool:
            for _ in pool.map(self.of_file, stored):
                check_cancelled()

    def except_at(self, file: DataFile, positions: Ids) -> Ids:
        return np.delete(self.of_file(file).all(), positions)

    def row_ids(self, files: FileSet, tids: Ids) -> Ids:
        """Both sorted. A TID may also be that of a deleted row in another file."""
        if not len(tids):
            return NO_IDS
        starts, ends = np.searchsorted(tids, files.arrays("tids", _bounds))
        found = [
            self.of_file(file := files.data[index]).positions_of(tids[starts[index] : ends[index]])
            + file["first_row"]
            for index in np.flatnonzero(ends - starts)
        ]
        return np.sort(np.concatenate([NO_IDS, *found]), kind="stable")

    def of_rows(self, state: TableState, row_ids: Ids) -> Ids:
        tids, owners = np.empty_like(row_ids), state.files.locate(row_ids)
        order = np.argsort(owners, kind="stable")
        for same in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            if not len(same):
                continue
            if (owner := owners[same[0]]) < 0:
                tids[same] = state.pending.tids.at(row_ids[same] - PENDING_ROWS)
            else:
                file = state.files.data[owner]
                tids[same] = self.of_file(file).at(row_ids[same] - file["first_row"])
        return tids

    def in_column(self, state: TableState, batch: pa.RecordBatch, column: int) -> pa.RecordBatch:
        """The batch with TIDs in place of that column's row ids."""
        if not len(batch) or batch.column(column).null_count:
            return batch
        tids = pa.array(self.of_rows(state, batch.column(column).to_numpy()))
        return batch.set_column(column, batch.schema.field(column), tids)
