"""The rows that position-delete files remove."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pglake_sidecar.conversation import Cancellable
from pglake_sidecar.file_sets import NO_IDS, FileSet, Ids
from pglake_sidecar.lru import Lru

from pglake.errors import LakeError, SqlState
from pglake.protocol import DataFile
from pglake.storage.local import file_error

if TYPE_CHECKING:
    from pglake_sidecar.services import Services

_CACHED_BYTES = 128 << 20


class Deletes:
    def __init__(self, services: "Services") -> None:
        self._services = services
        self._positions: Lru[str, Ids] = Lru(_CACHED_BYTES, lambda ids: ids.nbytes + 512)

    def positions(self, delete_files: Sequence[DataFile], talk: Cancellable) -> Ids:
        """What the delete files of one data file remove from it, sorted and each once."""
        return _union(self._load(delete_files, talk))

    def row_ids(self, files: FileSet, data_files: Sequence[DataFile], talk: Cancellable) -> Ids:
        """The ids of the deleted rows of these data files."""
        groups = [(f, files.deletes[f["path"]]) for f in data_files if f["path"] in files.deletes]
        loaded = iter(self._load([file for _, group in groups for file in group], talk))
        ids = [_union([next(loaded) for _ in group]) + data["first_row"] for data, group in groups]
        return np.concatenate(ids) if ids else NO_IDS

    def _load(self, files: Sequence[DataFile], talk: Cancellable) -> list[Ids]:
        found = {file["path"]: self._positions.get(file["path"]) for file in files}
        known = {url: positions for url, positions in found.items() if positions is not None}
        missing = [(file["path"], file["size"]) for file in files if file["path"] not in known]
        with self._services.cache.pinned(missing, talk.check_cancelled) as paths:
            for (url, _), path in zip(missing, paths, strict=True):
                talk.check_cancelled()
                known[url] = self._positions.put(url, self._read(url, path))
        return [known[file["path"]] for file in files]

    def _read(self, url: str, path: str | None) -> Ids:
        try:
            source = pa.OSFile(path) if path else pa.BufferReader(self._services.storage.get(url))
            with source:
                column = pq.ParquetFile(source).read(["pos"], use_threads=False)["pos"]
        except OSError as error:
            raise file_error("read", url, error) from error
        except (pa.ArrowInvalid, KeyError) as error:
            message = f'delete file "{url}" is damaged'
            raise LakeError(SqlState.DATA_CORRUPTED, message, detail=str(error)) from error
        return _ascending(column.to_numpy())


def _ascending(ids: Ids) -> Ids:
    return ids if (ids[1:] > ids[:-1]).all() else np.unique(ids)


def _union(parts: list[Ids]) -> Ids:
    return parts[0] if len(parts) == 1 else _ascending(np.concatenate([NO_IDS, *parts]))
