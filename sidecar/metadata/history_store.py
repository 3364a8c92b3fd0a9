"""Reads and writes a table's history files. `pglake.iceberg.history_files` has their format.

A commit needs only the metadata file, from which it moves the older snapshots out now and then.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, pairwise
from typing import NamedTuple

from pglake.errors import LakeError, SqlState
from pglake.iceberg import history_files, snapshots
from pglake.iceberg.history_files import LISTS, LOST_FILES, HistoryFile
from pglake.iceberg.schemas import Json
from pglake.storage import Storage
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata.external_files import distrusted
from pglake_sidecar.metadata.file_names import FileNames, is_ours
from pglake_sidecar.metadata.metadata_store import JSON_WEIGHT, MetadataStore
from pglake_sidecar.metadata.uploads import Uploads

#: That stay in the metadata file. Other engines' snapshots and manifests take more bytes than ours.
_OWN_SNAPSHOTS, _OTHER_SNAPSHOTS = 16, 5
_SNAPSHOTS_AT_ONCE = 8
#: The newest files are merged once they are as large as the one before them, so there are few.
_FILES_AT_ONCE, _LARGEST_MERGE = 4, 16 << 20
_MOST_RANGES = 16
#: Beyond these, VACUUM reads the snapshots' manifests, and a commit does not.
_MOST_COMPARISONS, _MOST_LOST_FILES = 256, 10_000

_contents: Lru[str, tuple[Json, int]] = Lru(64 << 20, lambda item: item[1] * JSON_WEIGHT)


class _Loaded(NamedTuple):
    file: HistoryFile
    contents: Json

    def items(self) -> Json:
        with distrusted(f'history file "{self.file.name}"'):
            return self.file.items(self.contents)


def _load(store: MetadataStore, metadata: Json, files: list[HistoryFile]) -> list[_Loaded]:
    """History ends at a file that another engine has deleted as an orphan."""
    loaded = []
    for file in reversed(files):
        url = file.url(metadata)
        try:
            with distrusted(f'"{url}"'):
                found = _contents.get(url) or history_files.decode(store.read(url), url)
        except LakeError as error:
            if error.sqlstate != SqlState.UNDEFINED_FILE:
                raise
            break
        loaded.append(_Loaded(file, _contents.put(url, found)[0]))
    return loaded[::-1]


def _joined(store: MetadataStore, metadata: Json, files: list[HistoryFile]) -> Json:
    return history_files.joined([each.items() for each in _load(store, metadata, files)], metadata)


def with_history(store: MetadataStore, metadata: Json) -> Json:
    """What a metadata file has, with every snapshot that is kept."""
    return _joined(store, metadata, history_files.listed(metadata))


def with_enough_history(
    store: MetadataStore, metadata: Json, is_enough: Callable[[Json], object]
) -> Json:
    """Only for reading. It goes back until `is_enough` neither fails nor is false."""
    files, count = history_files.listed(metadata), 0
    while count < len(files):
        with suppress(LakeError):
            if is_enough(part := _joined(store, metadata, files[len(files) - count :])):
                return part
        count = 2 * count or 1
    return _joined(store, metadata, files)


def _lost_files_in(loaded: list[_Loaded]) -> Json:
    return dict(chain.from_iterable(each.contents[LOST_FILES].items() for each in loaded))


def lost_files(store: MetadataStore, metadata: Json) -> Json:
    return _lost_files_in(_load(store, metadata, history_files.listed(metadata)))


def snapshot_count(metadata: Json) -> int:
    ranges = (each for file in history_files.listed(metadata) for each in file.ranges[0])
    return len(metadata["snapshots"]) + sum(end - start for start, end in ranges)


class VersionWriter:
    """Writes the metadata file that follows `previous`, and any history files.

    Their URLs are added to `written`, so that an abort can delete them.
    """

    def __init__(
        self,
        written: list[str],
        previous: str | None,
        names: FileNames,
        uploads: Uploads,
        storage: Storage,
        store: MetadataStore,
        check_cancelled: Callable[[], None],
    ) -> None:
        self._names, self._uploads = names, uploads
        self._storage, self._check_cancelled = storage, check_cancelled
        self._store = store
        self._files = history_files.listed(self._store.metadata(previous)) if previous else []
        self._follows_other_engine = previous is not None and not is_ours(previous)
        self._written = written
        self.url = names.metadata(previous)
        #: Of all that it has written.
        self.size = 0

    def write(self, metadata: Json, has_history: bool) -> None:
        """`has_history` says that `metadata` has every snapshot that is to be kept."""
        if self._follows_other_engine:
            metadata = history_files.as_shared(metadata)
        is_own = all(is_ours(each["manifest-list"]) for each in metadata["snapshots"][-1:])
        count = _OWN_SNAPSHOTS if is_own else _OTHER_SNAPSHOTS
        older, recent = history_files.split(metadata, count)
        is_due = max(map(len, older.values())) >= _SNAPSHOTS_AT_ONCE
        if has_history and self._files:
            older = self._keep_only(older, metadata)
            is_due = is_due or bool(self._files)
        if is_due:
            if any(older.values()):
                lost = dict(self._compare(older["snapshots"], recent["snapshots"]))
                self._add(older | {LOST_FILES: lost}, metadata)
            metadata = recent
        self._written.append(self.url)
        stored = history_files.listing(metadata, self._files)
        self.size += self._store.put_metadata(self.url, stored, self._uploads)

    def _keep_only(self, older: Json, metadata: Json) -> Json:
        """Returns the items of `older` that no file has yet."""
        wanted = history_files.by_identity(older)
        loaded, self._files = _load(self._store, metadata, self._files), []
        for file, contents in loaded:
            file = file.narrowed(contents, wanted)
            if max(map(len, file.ranges)) > _MOST_RANGES:
                file = self._merge([_Loaded(file, contents)], metadata)
            if any(file.ranges):
                self._files.append(file)
        return {key: list(wanted[key].values()) for key in LISTS}

    def _add(self, contents: Json, metadata: Json) -> None:
        file, data = history_files.encode(self._names.history(), contents)
        sizes = [*(each.size for each in self._files), file.size]
        while len(last := sizes[-_FILES_AT_ONCE:]) == _FILES_AT_ONCE and (
            2 * last[0] <= sum(last) <= _LARGEST_MERGE
        ):
            sizes[-_FILES_AT_ONCE:] = [sum(last)]
        if merged := self._files[len(sizes) - 1 :]:
            loaded = _load(self._store, metadata, merged)
            self._files = self._files[: len(sizes) - 1] if len(loaded) == len(merged) else []
            self._files.append(self._merge([*loaded, _Loaded(file, contents)], metadata))
        else:
            self._files.append(self._put(file, data, contents, metadata))

    def _merge(self, loaded: list[_Loaded], metadata: Json) -> HistoryFile:
        contents = history_files.concatenated([each.items() for each in loaded])
        lost, lists = _lost_files_in(loaded), [s["manifest-list"] for s in contents["snapshots"]]
        contents[LOST_FILES] = {url: lost[url] for url in lists if url in lost}
        return self._put(*history_files.encode(self._names.history(), contents), contents, metadata)

    def _put(self, file: HistoryFile, data: bytes, contents: Json, metadata: Json) -> HistoryFile:
        url = file.url(metadata)
        self._written.append(url)
        self._uploads.start(self._storage.put, url, data)
        _contents.put(url, (contents, file.size))
        self.size += len(data)
        return file

    def _compare(self, older: list[Json], recent: list[Json]) -> Iterator[tuple[str, list[object]]]:
        """Each older snapshot with a later one, its child if it has one, while they are cached."""
        ordered = sorted(older + recent, key=snapshots.age_order)
        following = {old["snapshot-id"]: new for old, new in pairwise(ordered)}
        children = {snapshot.get("parent-snapshot-id"): snapshot for snapshot in ordered}
        for old in self._store.fetching_lists(older[-_MOST_COMPARISONS:]):
            self._check_cancelled()
            new = children.get(old["snapshot-id"]) or following.get(old["snapshot-id"])
            if new and snapshots.age_order(old) < snapshots.age_order(new):
                with suppress(LakeError):  # a damaged old snapshot must not stop commits
                    if len(lost := self._lost(old, new)) <= _MOST_LOST_FILES:
                        yield old["manifest-list"], [new["manifest-list"], sorted(lost)]

    def _lost(self, old: Json, new: Json) -> set[str]:
        before, after = ({m["manifest_path"] for m in self._store.manifests(s)} for s in (old, new))
        lost = (before - after).union(*map(self._store.live_paths, before - after))
        return lost.difference(*map(self._store.live_paths, after - before)) if lost else lost
