"""Which files a table's metadata reaches."""

from collections.abc import Callable, Iterable, Iterator

from pglake_sidecar.metadata_store import MetadataStore
from pglake_sidecar.server import Conversation

from pglake.iceberg.schemas import Json
from pglake.storage.urls import canonical, split_url


def _identity(url: str) -> tuple[str, str, str]:
    return split_url(canonical(url))


def _named_files(metadata: Json) -> set[str]:
    statistics = metadata["statistics"] + metadata["partition-statistics"]
    earlier = {entry["metadata-file"] for entry in metadata["metadata-log"]}
    return earlier | {entry["statistics-path"] for entry in statistics}


class Reach:
    def __init__(self, store: MetadataStore, talk: Conversation) -> None:
        self._store, self._talk = store, talk

    def referenced(self, url: str) -> set[str]:
        """The metadata file itself, the earlier ones that it names, and all its snapshots have."""
        metadata = self._store.metadata(url)
        manifests = self._manifests(metadata["snapshots"])
        files = {url, *_named_files(metadata), *manifests}
        files.update(snapshot["manifest-list"] for snapshot in metadata["snapshots"])
        for paths in self._contents(manifests):
            files |= paths
        return files

    def needs(self, version: str) -> Callable[[str], bool]:
        """A test of whether a metadata file reaches a file, however either spells its URL."""
        referenced = set(map(_identity, self.referenced(version)))
        return lambda url: _identity(url) in referenced

    def live(self, snapshot: Json | None) -> set[str]:
        return set().union(*self._contents(self._manifests([snapshot])))

    def released(self, before: Json, after: Json, expired: list[Json]) -> list[str]:
        """What `before` reaches and `after`, which lacks the expired snapshots, does not."""
        files = list(_named_files(before) - _named_files(after))
        if not expired:
            return files
        kept = self._manifests(reversed(after["snapshots"]))
        gone = [manifest for manifest in self._manifests(expired) if manifest not in kept]
        orphans: set[str] = set()
        for paths in self._contents(gone):
            orphans |= paths
        for paths in self._contents(kept if orphans else ()):
            orphans -= paths
            if not orphans:
                break
        return [*files, *(snapshot["manifest-list"] for snapshot in expired), *gone, *orphans]

    def _manifests(self, snapshots: Iterable[Json | None]) -> dict[str, None]:
        """In order, each once."""
        found: dict[str, None] = {}
        for snapshot in snapshots:
            self._talk.check_cancelled()
            found |= {m["manifest_path"]: None for m in self._store.manifests(snapshot)}
        return found

    def _contents(self, manifests: Iterable[str]) -> Iterator[frozenset[str]]:
        for manifest in manifests:
            self._talk.check_cancelled()
            yield self._store.live_paths(manifest)
