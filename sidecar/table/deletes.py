"""The rows that delete files remove. Every kind comes down to positions in one data file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pglake.errors import LakeError, SqlState
from pglake.iceberg import sizes, vectors
from pglake.protocol import DataFile, Field
from pglake.storage import Storage
from pglake.storage.local import file_error
from pglake_sidecar.cache.data_paths import extents_of, verified_paths
from pglake_sidecar.cache.file_cache import FileCache
from pglake_sidecar.cache.integrity import verify
from pglake_sidecar.duck import relation_sql as sql
from pglake_sidecar.duck.errors import ReadError, lake_errors
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata.file_sets import NO_IDS, FileSet, Ids

_CACHED_BYTES = 128 << 20

#: By the path of the data file.
_Positions = dict[str, Ids]


class Deletes:
    def __init__(
        self, cache: FileCache, storage: Storage, database: duckdb.DuckDBPyConnection
    ) -> None:
        self._cache, self._storage, self._database = cache, storage, database
        self._known: Lru[tuple[str, ...], _Positions] = Lru(
            _CACHED_BYTES, lambda found: 512 + sum(ids.nbytes + 512 for ids in found.values())
        )

    def positions(self, files: FileSet, data: DataFile, check_cancelled: Callable[[], None]) -> Ids:
        """What is deleted from a data file, sorted and each once."""
        return self.row_ids(files, [data], check_cancelled) - data["first_row"]

    def row_ids(
        self, files: FileSet, data_files: Sequence[DataFile], check_cancelled: Callable[[], None]
    ) -> Ids:
        """The ids of the deleted rows of these data files."""
        groups = [(f, files.deletes[f["path"]]) for f in data_files if f["path"] in files.deletes]
        listed = self._load(
            [f for _, group in groups for f in group if "keys" not in f], check_cancelled
        )
        ids = [NO_IDS]
        for data, group in groups:
            parts = [listed[_key(f)].get(data["path"], NO_IDS) for f in group if "keys" not in f]
            positions = _union(parts + self._matching(data, group, check_cancelled))
            # A position beyond its file must not reach the next file's rows.
            start, end = np.searchsorted(positions, [0, data["rows"]])
            ids.append(positions[start:end] + data["first_row"])
        return np.concatenate(ids)

    def _load(
        self, files: list[DataFile], check_cancelled: Callable[[], None]
    ) -> dict[tuple[str, ...], _Positions]:
        wanted = {_key(file): file for file in files}
        known = {key: found for key in wanted if (found := self._known.get(key)) is not None}
        for key, file in wanted.items():
            if "inline" in file and key not in known:
                with _reading(file["path"]):
                    found = {file["target"]: vectors.unframed(bytes.fromhex(file["inline"]))}
                known[key] = self._known.put(key, found)
        missing = [file for key, file in wanted.items() if key not in known]
        extents = [(vectors.url_of(file), file["size"]) for file in missing]
        try:
            with self._cache.pinned(extents, check_cancelled) as paths:
                read = [
                    self._read(*pair, check_cancelled) for pair in zip(missing, paths, strict=True)
                ]
        except ReadError:
            read = [self._read(file, None, check_cancelled) for file in missing]
        for file, positions in zip(missing, read, strict=True):
            known[_key(file)] = self._known.put(_key(file), positions)
        return known

    def _read(
        self, file: DataFile, path: str | None, check_cancelled: Callable[[], None]
    ) -> _Positions:
        check_cancelled()
        url, storage = vectors.url_of(file), self._storage
        with _reading(url):
            if "span" in file:
                blob = storage.get_range(path or url, *file["span"])
                return {file["target"]: vectors.positions(blob)}
            with pa.OSFile(path) if path else pa.BufferReader(storage.get(url)) as source:
                verify(source, url)
                reader = pq.ParquetFile(source, read_dictionary=["file_path"])
                groups = map(reader.metadata.row_group, range(reader.num_row_groups))
                sizes.check_deletes(sum(group.num_rows for group in groups))
                if "target" in file:
                    column = reader.read(["pos"], use_threads=False)["pos"]
                    return {file["target"]: _ascending(column.to_numpy())}
                return _by_path(reader.read(["file_path", "pos"], use_threads=False))

    def _matching(
        self, data: DataFile, deletes: list[DataFile], check_cancelled: Callable[[], None]
    ) -> list[Ids]:
        """For each set of columns that equality deletes compare."""
        groups: dict[str, list[DataFile]] = {}
        for file in deletes:
            if "keys" in file:
                groups.setdefault(repr(file["keys"]), []).append(file)
        found = []
        for group in groups.values():
            key = data["path"], *(file["path"] for file in group)
            known = self._known.get(key) or self._known.put(
                key, self._compare(data, group, check_cancelled)
            )
            found.append(known[data["path"]])
        return found

    def _compare(
        self, data: DataFile, deletes: list[DataFile], check_cancelled: Callable[[], None]
    ) -> _Positions:
        check_cancelled()
        keys = deletes[0]["keys"]
        extents = extents_of([data, *deletes], check_cancelled)
        equal = (f"data.{name} IS NOT DISTINCT FROM gone.{name}" for name in _leaves(keys))
        with self._cache.pinned(extents, check_cancelled) as cached:
            paths = verified_paths([data, *deletes], cached, keys, check_cancelled)
            columns = ["file_row_number", *(f"f{key['id']}" for key in keys)]
            rows = sql.select(columns, sql.read_files([data], paths[:1], keys))
            gone = sql.read_parquet(paths[1:], keys)
            query = f"""SELECT data.file_row_number FROM ({rows}) data
                        SEMI JOIN {gone} gone ON {" AND ".join(equal)}"""
            with lake_errors(), self._database.cursor() as cursor:
                positions = cursor.sql(query).to_arrow_table().column(0).to_numpy()
        return {data["path"]: np.sort(positions)}


def _key(file: DataFile) -> tuple[str, ...]:
    return file["path"], str(file.get("span"))


def _leaves(fields: list[Field], within: str = "") -> Iterator[str]:
    for field in fields:
        name = f"{within}f{field['id']}"
        yield from _leaves(field["children"], f"{name}.") if field["children"] else [name]


@contextmanager
def _reading(url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise file_error("read", url, error) from error
    except (ValueError, KeyError) as error:
        message = f'delete file "{url}" is damaged'
        raise LakeError(SqlState.DATA_CORRUPTED, message, detail=str(error)) from error


def _by_path(rows: pa.Table) -> _Positions:
    rows = rows.unify_dictionaries().group_by("file_path", False).aggregate([("pos", "list")])
    paths = pc.cast(rows["file_path"], pa.string()).to_pylist()
    return {
        p: _ascending(ids.values.to_numpy()) for p, ids in zip(paths, rows["pos_list"], strict=True)
    }


def _ascending(ids: Ids) -> Ids:
    return ids if (ids[1:] > ids[:-1]).all() else np.unique(ids)


def _union(parts: list[Ids]) -> Ids:
    return parts[0] if len(parts) == 1 else _ascending(np.concatenate([NO_IDS, *parts]))
