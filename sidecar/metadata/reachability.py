"""Which files a table's metadata reaches."""

from collections.abc import Callable, Iterator

from pglake.iceberg import history_files, snapshots
from pglake.iceberg.schemas import Json
from pglake.storage.urls import canonical, split_url
from pglake_sidecar.metadata.history_store import lost_files, with_history
from pglake_sidecar.metadata.metadata_store import MetadataStore

#: Records of manifest lists, in order, by their manifests' URLs.
_Manifests = dict[str, Json]


def _identity(url: str) -> tuple[str, str, str]:
    return split_url(canonical(url))


def _named_files(metadata: Json) -> set[str]:
    statistics = metadata["statistics"] + metadata["partition-statistics"]
    earlier = {entry["metadata-file"] for entry in metadata["metadata-log"]}
    return earlier | {entry["statistics-path"] for entry in statistics}


def _lists(some: list[Json]) -> set[str]:
    return {snapshot["manifest-list"] for snapshot in some}


class Reach:
    def __init__(self, store: MetadataStore, check_cancelled: Callable[[], None]) -> None:
        self._store, self._check_cancelled = store, check_cancelled

    def referenced(self, url: str) -> set[str]:
        """The metadata file itself, the files that it names, and all that its snapshots have."""
        stored = self._store.metadata(url)
        metadata = with_history(self._store, stored)
        lists = _lists(metadata["snapshots"])
        manifests, files = self._had(metadata["snapshots"], lists, lost_files(self._store, stored))
        files.update([url], lists, manifests, _named_files(metadata), history_files.urls(stored))
        for paths in self._contents(manifests):
            files |= paths
        return files

    def needs(self, version: str) -> Callable[[str], bool]:
        """A test of whether a metadata file reaches a file, however either spells its URL."""
        referenced = set(map(_identity, self.referenced(version)))
        return lambda url: _identity(url) in referenced

    def live(self, snapshot: Json | None) -> set[str]:
        """The "path" of each of its `DataFile`."""
        live: set[str] = set()
        for manifest in self._store.fetching_paths(self._store.manifests(snapshot)):
            self._check_cancelled()
            live |= self._store.entry_paths(manifest["manifest_path"])
        return live

    def released(self, previous: str | None, version: str, before: Json, after: Json) -> list[str]:
        """What one metadata file reaches and the next does not.

        `before` and `after` are theirs. They have the history too if any snapshot is gone.
        """
        if previous is None:
            return []
        stored = self._store.metadata(previous)
        superseded = history_files.urls(stored) - history_files.urls(self._store.metadata(version))
        files = [*superseded, *_named_files(before) - _named_files(after)]
        if not (expired := snapshots.lacking(before, after)):
            return files
        lost = lost_files(self._store, stored)
        kept, kept_files = self._had(after["snapshots"][::-1], _lists(after["snapshots"]), lost)
        manifests, orphans = self._had(expired, _lists(before["snapshots"]), lost)
        gone = {url: m for url, m in manifests.items() if url not in kept and url not in kept_files}
        orphans.update(gone, *self._contents(gone))
        orphans = orphans.difference(kept, kept_files)
        for paths in self._contents(kept if orphans else {}):
            orphans -= paths
            if not orphans:
                break
        return [*files, *_lists(expired), *orphans]

    def _had(self, some: list[Json], lists: set[str], lost: Json) -> tuple[_Manifests, set[str]]:
        """What snapshots have: manifests that are yet to be read, and other files.

        Where the history says what one has beyond a later one among `lists`, that is all it adds.
        """
        files: set[str] = set()
        unknown = []
        for snapshot in some:
            later, paths = lost.get(snapshot["manifest-list"], (None, ()))
            if later in lists:
                files.update(paths)
            else:
                unknown.append(snapshot)
        return self._manifests(unknown), files

    def _manifests(self, some: list[Json]) -> _Manifests:
        found: _Manifests = {}
        for snapshot in self._store.fetching_lists(some):
            self._check_cancelled()
            found |= {m["manifest_path"]: m for m in self._store.manifests(snapshot)}
        return found

    def _contents(self, manifests: _Manifests) -> Iterator[frozenset[str]]:
        for manifest in self._store.fetching_paths(manifests.values()):
            self._check_cancelled()
            yield self._store.live_paths(manifest["manifest_path"])
