"""Reads and writes metadata files, manifest lists and manifests, and remembers the recent ones."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, NamedTuple, TypeVar, cast

from pglake.errors import LakeError, SqlState
from pglake.iceberg import avro, manifests, sizes
from pglake.iceberg import metadata as table_metadata
from pglake.iceberg.manifests import ManifestFormat, Status
from pglake.iceberg.schemas import Json
from pglake.protocol import DataFile
from pglake.storage import Storage, local_path
from pglake_sidecar.groups import groups_of
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata import external_files
from pglake_sidecar.metadata.file_names import is_ours
from pglake_sidecar.metadata.uploads import Uploads

T = TypeVar("T")

_MEMORY = 64 << 20
#: Roughly the bytes that these take as Python objects.
_PATH_WEIGHT, _MANIFEST_WEIGHT, JSON_WEIGHT = 300, 1000, 4
_FILES_AHEAD, _BYTES_AHEAD = 32, 8 << 20


class _Live(NamedTuple):
    """A manifest's live files. The two differ where deletion vectors share a file."""

    urls: frozenset[str]
    paths: frozenset[str]


def _live_paths(entries: Iterable[Json]) -> tuple[_Live, int]:
    live = [entry for entry in entries if entry["status"] != Status.DELETED]
    urls = frozenset(entry["data_file"]["file_path"] for entry in live)
    paths = frozenset(map(manifests.path_of, live))
    return _Live(urls, urls if paths == urls else paths), (len(paths) + 1) * _PATH_WEIGHT


def _extent(manifest: Json) -> tuple[str, int]:
    return manifest["manifest_path"], manifest["manifest_length"]


class MetadataStore:
    """No file ever changes, and neither may what is returned from here."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._recent: Lru[tuple[str, str], tuple[Any, int]] = Lru(_MEMORY, lambda item: item[1])

    def read(self, url: str) -> bytes:
        fetched = self._recent.discard(("fetched", url))
        return fetched[0] if fetched else external_files.read_whole(self._storage, url)

    def _fetch(self, url: str) -> None:
        try:
            self._remember("fetched", url, data := self.read(url), len(data))
        except LakeError as error:
            # It may turn out not to be needed.
            if error.sqlstate != SqlState.UNDEFINED_FILE:
                raise

    def _ahead(
        self, items: Iterable[T], file_of: Callable[[T], tuple[str, int]], *kinds: str
    ) -> Iterator[T]:
        """Each comes once its file is here, or one of these kinds of thing that is made of it."""
        for group in groups_of(items, lambda item: file_of(item)[1], _FILES_AHEAD, _BYTES_AHEAD):
            remote = {url for url, _ in map(file_of, group) if url and local_path(url) is None}
            absent = [url for url in remote if not any(self._recent.get((k, url)) for k in kinds)]
            if len(absent) > 1:
                with ThreadPoolExecutor(len(absent), "metadata") as pool:
                    for each in [pool.submit(copy_context().run, self._fetch, u) for u in absent]:
                        each.result()
            yield from group

    def fetching_lists(self, snapshots: Iterable[Json]) -> Iterator[Json]:
        """For a reader of each one's `manifests`. Several are fetched at once."""
        return self._ahead(snapshots, lambda each: (each.get("manifest-list", ""), 0), "list")

    def fetching_entries(self, records: Iterable[Json]) -> Iterator[Json]:
        """The same for a reader of each manifest's entries."""
        return self._ahead(records, _extent, "bytes")

    def fetching_paths(self, records: Iterable[Json]) -> Iterator[Json]:
        """The same for a reader of only its paths."""
        return self._ahead(records, _extent, "paths", "bytes")

    def _remember(self, kind: str, url: str, value: object, weight: int) -> None:
        self._recent.put((kind, url), (value, weight))

    def _recall(self, kind: str, url: str, load: Callable[[], tuple[T, int]]) -> T:
        return cast(T, (self._recent.get((kind, url)) or self._recent.put((kind, url), load()))[0])

    def metadata(self, url: str) -> Json:
        def load() -> tuple[Json, int]:
            data = self.read(url)
            return table_metadata.parse(data, url), len(data) * JSON_WEIGHT

        return self._recall("metadata", url, load)

    def manifests(self, snapshot: Json | None) -> list[Json]:
        if snapshot is None:
            return []
        if "manifest-list" not in snapshot:
            urls = snapshot["manifests"]
            return [manifests.listed_in_snapshot(url, self._bytes(url), snapshot) for url in urls]
        return self._list(snapshot["manifest-list"])[0]

    def counted(self, manifest: Json) -> Json:
        """Its record as a new manifest list must have it."""
        if manifests.is_counted(manifest):
            return manifest
        entries = list(avro.read(self._bytes(manifest["manifest_path"])))
        return manifest | manifests.counts_of(entries)

    def _list(self, url: str) -> tuple[list[Json], int]:
        """Its records and its size."""

        def load() -> tuple[tuple[list[Json], int], int]:
            records = manifests.read_list(data := self.read(url))
            return (records, len(data)), (len(records) + 1) * _MANIFEST_WEIGHT

        return self._recall("list", url, load)

    def own_size(self, snapshot: Json) -> int:
        """Of its manifest list, and of the manifests that were written for it."""
        records, size = self._list(snapshot["manifest-list"])
        own = (m for m in records if m.get("added_snapshot_id") == snapshot["snapshot-id"])
        return size + sum(int(manifest["manifest_length"]) for manifest in own)

    def _bytes(self, url: str) -> bytes:
        return self._recall("bytes", url, lambda: (data := self.read(url), len(data)))

    def live_entries(self, metadata: Json, manifest: Json) -> Iterator[Json]:
        layout = ManifestFormat(metadata, manifest["partition_spec_id"])
        entries = layout.read(self._bytes(manifest["manifest_path"]), manifest)
        return (entry for entry in entries if entry["status"] != Status.DELETED)

    def listed(
        self, metadata: Json, records: list[Json], check_cancelled: Callable[[], None]
    ) -> list[DataFile]:
        """The live files of these manifests, without a look at any of them."""
        files: list[DataFile] = []
        for manifest in self.fetching_entries(records):
            check_cancelled()
            layout = ManifestFormat(metadata, manifest["partition_spec_id"])
            files += map(layout.data_file, self.live_entries(metadata, manifest))
        external_files.add_keys(metadata, files)
        return files

    def files(
        self,
        metadata: Json,
        snapshot: Json | None,
        check_cancelled: Callable[[], None] = lambda: None,
    ) -> list[DataFile]:
        """The live files of a snapshot, with all that it takes to read them."""
        return self.files_in(metadata, self.manifests(snapshot), check_cancelled)

    def files_in(
        self,
        metadata: Json,
        records: list[Json],
        check_cancelled: Callable[[], None] = lambda: None,
    ) -> list[DataFile]:
        files = self.listed(metadata, records, check_cancelled)
        others = [file for file in files if not is_ours(file["path"])]
        external_files.check_footers(metadata, others, self._storage, check_cancelled)
        return files

    def live_paths(self, manifest_url: str) -> frozenset[str]:
        """The URLs of its live files."""
        return self._live(manifest_url).urls

    def entry_paths(self, manifest_url: str) -> frozenset[str]:
        """The "path" of each of its live `DataFile`."""
        return self._live(manifest_url).paths

    def _live(self, manifest_url: str) -> _Live:
        return self._recall(
            "paths", manifest_url, lambda: _live_paths(avro.read(self._bytes(manifest_url)))
        )

    def remember_metadata(self, url: str, metadata: Json) -> None:
        """A file of others, as it was when it was checked."""
        self._remember(
            "metadata", url, metadata, len(table_metadata.serialize(metadata)) * JSON_WEIGHT
        )

    def put_manifest(self, url: str, data: bytes, entries: list[Json], uploads: Uploads) -> None:
        uploads.start(self._storage.put, url, data)
        self._remember("bytes", url, data, len(data))
        self._remember("paths", url, *_live_paths(entries))

    def put_list(self, snapshot: Json, records: list[Json], uploads: Uploads) -> None:
        url, data = snapshot["manifest-list"], manifests.write_list(records, snapshot)
        uploads.start(self._storage.put, url, data)
        self._remember("list", url, (records, len(data)), (len(records) + 1) * _MANIFEST_WEIGHT)

    def put_metadata(self, url: str, metadata: Json, uploads: Uploads) -> int:
        """Returns its size."""
        data = table_metadata.serialize(metadata)
        sizes.check(len(data), "the table's metadata")  # it could not be read again
        uploads.start(self._storage.put, url, data)
        self._remember("metadata", url, metadata, len(data) * JSON_WEIGHT)
        return len(data)
