"""The files of one version of a table, with their facts laid out as arrays."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate, chain, compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pglake.protocol import DataFile

Ids = NDArray[np.int64]
Mask = NDArray[np.bool_]
#: Arrays with one element for each of the data files given.
Arrays = tuple[NDArray[Any], ...]
Extractor = Callable[[Sequence[DataFile]], Arrays]

NO_IDS: Ids = np.empty(0, np.int64)


def _extents(files: Sequence[DataFile]) -> Arrays:
    extents = [(file["first_row"], file["rows"], file["size"]) for file in files]
    return tuple(np.array(extents, np.int64).reshape(-1, 3).T.copy())


def _numbered(files: list[DataFile]) -> list[DataFile]:
    """Files from outside the catalog have no row ids yet."""
    if all("first_row" in file for file in files):
        return files
    starts = accumulate((file["rows"] for file in files), initial=0)
    return [{**file, "first_row": start} for file, start in zip(files, starts, strict=False)]


def _scope(file: DataFile) -> str:
    return repr((file["spec_id"], [part["value"] for part in file["partition"]]))


def _outlasts(deletes: DataFile, target: str, gone: set[str]) -> bool:
    return deletes["path"] not in gone and ("target" in deletes or target not in gone)


class FileSet:
    """Never changes once made, so that any number of threads may share it."""

    def __init__(self, files: Iterable[DataFile] = ()) -> None:
        #: Oldest first.
        self.data: list[DataFile] = []
        #: The delete files that apply to a data file, by its path.
        self.deletes: dict[str, list[DataFile]] = {}
        #: Those among them that are not for one data file alone. Only others write such.
        self.shared: list[DataFile] = []
        #: Each source field id and transform that some file is partitioned by.
        self.partitioning: set[tuple[int, str]] = set()
        #: Each for the first so many of `data`.
        self._arrays: dict[Hashable, Arrays] = {}
        self._add(list(files))

    def changed(self, added: list[DataFile], removed: Iterable[str]) -> "FileSet":
        """The next version. Only the added files are examined."""
        gone = set(removed)
        kept = np.array([file["path"] not in gone for file in self.data], bool) if gone else None
        result = FileSet()
        result.data = list(self.data if kept is None else compress(self.data, kept))
        result.partitioning = set(self.partitioning)
        result.deletes = dict(self.deletes)
        result.shared = [file for file in self.shared if file["path"] not in gone]
        if gone:
            result.deletes = {
                target: left
                for target, files in self.deletes.items()
                if (left := [f for f in files if _outlasts(f, target, gone)])
            }
        result._add(added)
        for key, arrays in list(self._arrays.items()):
            result._arrays[key] = tuple(a if kept is None else a[kept[: len(a)]] for a in arrays)
        return result

    def _add(self, files: list[DataFile]) -> None:
        data = _numbered([file for file in files if file["content"] == 0])
        data.sort(key=lambda file: file["first_row"])
        self.data += data
        self.partitioning.update(
            (part["source"], part["transform"]) for file in data for part in file["partition"]
        )
        for file in files:
            if "target" in file:
                self.deletes[file["target"]] = [*self.deletes.get(file["target"], ()), file]
        # Deletes may outlast their data file, and its path be added again.
        for file in data if self.deletes else ():
            if earlier := self.deletes.pop(file["path"], None):
                self._attach(file, earlier)
        shared = [file for file in files if file["content"] != 0 and "target" not in file]
        self._share(data, self.shared)
        self._share(self.data, shared)
        self.shared += shared

    def _attach(self, data: DataFile, deletes: Iterable[DataFile]) -> None:
        """Equality deletes spare the rows of their own commit."""
        age = data.get("sequence", 0)
        if applying := [f for f in deletes if f.get("sequence", age) >= age + ("keys" in f)]:
            self.deletes[data["path"]] = [*self.deletes.get(data["path"], ()), *applying]

    def _share(self, data: list[DataFile], deletes: list[DataFile]) -> None:
        scopes: dict[str | None, list[DataFile]] = {}
        for file in deletes:
            is_global = "keys" in file and all(p["transform"] == "void" for p in file["partition"])
            scopes.setdefault(None if is_global else _scope(file), []).append(file)
        for file in data if deletes else ():
            self._attach(file, [*scopes.get(None, ()), *scopes.get(_scope(file), ())])

    def only(self, data: list[DataFile]) -> "FileSet":
        return FileSet([*data, *(f for file in data for f in self.own_deletes(file)), *self.shared])

    def since(self, first_row: int) -> "FileSet":
        return self.only(list(compress(self.data, self.first_rows >= first_row)))

    def own_deletes(self, data: DataFile) -> list[DataFile]:
        """The delete files that go when this data file does."""
        return [file for file in self.deletes.get(data["path"], ()) if "target" in file]

    def arrays(self, key: Hashable, extract: Extractor) -> Arrays:
        """`extract(self.data)`, kept under `key` for this version and those derived from it.

        Later files are examined only on demand: after a rollback, a field id may get another type.
        """
        if (known := self._arrays.get(key)) is None:
            known = self._arrays[key] = extract(self.data)
        elif later := self.data[len(known[0]) :]:
            pairs = zip(known, extract(later), strict=True)
            known = self._arrays[key] = tuple(map(np.concatenate, pairs))
        return known

    @property
    def first_rows(self) -> Ids:
        return self.arrays("extents", _extents)[0]

    @property
    def rows(self) -> Ids:
        return self.arrays("extents", _extents)[1]

    @property
    def sizes(self) -> Ids:
        return self.arrays("extents", _extents)[2]

    @cached_property
    def size(self) -> int:
        """Of the data files."""
        return int(self.sizes.sum())

    @cached_property
    def may_have_old_files(self) -> bool:
        return any("may_be_old" in file for file in self.data)

    @cached_property
    def paths(self) -> frozenset[str]:
        files = chain(self.data, self.shared, *self.deletes.values())
        return frozenset(file["path"] for file in files)

    @cached_property
    def live_rows(self) -> int:
        """No more than an estimate where others have written deletes."""
        deleted = sum(f["rows"] for files in self.deletes.values() for f in files if "target" in f)
        return max(int(self.rows.sum()) - deleted - sum(f["rows"] for f in self.shared), 0)

    def locate(self, row_ids: Ids) -> Ids:
        """For each row id, the index in `data` of the file whose range has it, or else -1."""
        if not self.data:
            return np.full(len(row_ids), -1, np.int64)
        # An empty file shares its first row with the next file, and must sort before it.
        order = np.lexsort((self.rows, self.first_rows))
        found = order[np.searchsorted(self.first_rows[order], row_ids, "right") - 1]
        offsets = row_ids - self.first_rows[found]
        return np.where((offsets >= 0) & (offsets < self.rows[found]), found, -1)
