"""Which files a table's metadata reaches."""

from collections.abc import Iterable, Iterator

from pglake.iceberg.schemas import Json
from pglake_sidecar.server import Conversation


def _manifests(snapshots: Iterable[Json], talk: Conversation) -> dict[str, None]:
    """In order, each once."""
    found: dict[str, None] = {}
    for snapshot in snapshots:
        talk.check_cancelled()
        found |= {m["manifest_path"]: None for m in talk.services.metadata.manifests(snapshot)}
    return found


def _named_files(metadata: Json) -> set[str]:
    statistics = metadata["statistics"] + metadata["partition-statistics"]
    return {entry["metadata-file"] for entry in metadata["metadata-log"]} | {
        entry["statistics-path"] for entry in statistics
    }


def _contents(manifests: Iterable[str], talk: Conversation) -> Iterator[frozenset[str]]:
    for manifest in manifests:
        talk.check_cancelled()
        yield talk.services.metadata.live_paths(manifest)


def referenced(url: str, talk: Conversation) -> set[str]:
    """The metadata file itself and all that it reaches, earlier versions included."""
    metadata = talk.services.metadata.metadata(url)
    manifests = _manifests(metadata["snapshots"], talk)
    files = {url, *_named_files(metadata), *manifests}
    files.update(snapshot["manifest-list"] for snapshot in metadata["snapshots"])
    for paths in _contents(manifests, talk):
        files |= paths
    return files


def released(before: Json, after: Json, expired: list[Json], talk: Conversation) -> list[str]:
    """What `before` reaches and `after`, which lacks the expired snapshots, does not."""
    files = list(_named_files(before) - _named_files(after))
    if not expired:
        return files
    kept = _manifests(reversed(after["snapshots"]), talk)
    gone = [manifest for manifest in _manifests(expired, talk) if manifest not in kept]
    orphans: set[str] = set()
    for paths in _contents(gone, talk):
        orphans |= paths
    for paths in _contents(kept if orphans else (), talk):
        orphans -= paths
        if not orphans:
            break
    return [*files, *(snapshot["manifest-list"] for snapshot in expired), *gone, *orphans]
