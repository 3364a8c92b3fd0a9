"""Writes the manifests and the manifest list of a new snapshot."""

from collections import Counter, defaultdict
from collections.abc import Callable
from math import isqrt

from pglake.errors import LakeError, SqlState
from pglake.iceberg import branches, outlines, snapshots
from pglake.iceberg.manifests import (
    DATA,
    DELETES,
    ManifestFormat,
    Status,
    live_count,
    path_of,
    with_row_ids,
)
from pglake.iceberg.metadata import current_snapshot
from pglake.iceberg.schemas import Json
from pglake.protocol import Changes, DataFile
from pglake_sidecar.metadata.file_names import FileNames, is_ours
from pglake_sidecar.metadata.metadata_store import MetadataStore
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.pending.write_settings import WriteSettings
from pglake_sidecar.writing.sealing import concurrent_change

#: Removing one file rewrites its whole manifest, so none grows past about this size.
_LARGEST_MANIFEST = 1 << 20
_USUAL_ENTRIES, _MOST_ENTRIES = 64, 1000
_ENTRY_SIZE, _COLUMN_SIZE = 200, 50
#: What a manifest costs in every manifest list, on that scale.
_RECORD_SIZE = 1400

#: A manifest holds one spec's data files, or its delete files.
_Group = tuple[int, int]


def _group_of(manifest: Json) -> _Group:
    return manifest["partition_spec_id"], manifest["content"]


class SnapshotWriter:
    def __init__(
        self,
        metadata: Json,
        names: FileNames,
        settings: WriteSettings,
        uploads: Uploads,
        store: MetadataStore,
        check_cancelled: Callable[[], None],
    ) -> None:
        self._metadata, self._names = metadata, names
        self._uploads, self._check_cancelled = uploads, check_cancelled
        self._settings = settings
        self._store = store
        self._parent = current_snapshot(metadata)
        self.snapshot = snapshots.begin_snapshot(metadata)
        self._can_sort = outlines.sort_of(metadata) is not None
        self.removed: list[str] = []
        self._kept = list(filter(live_count, map(store.counted, store.manifests(self._parent))))
        self._written: list[Json] = []
        self._waiting: dict[_Group, list[Json]] = defaultdict(list)
        self._formats: dict[int, ManifestFormat] = {}
        self._added: Counter[str] = Counter()
        self._gone: Counter[str] = Counter()
        self._capacity = self._capacity_with(0)

    def _capacity_with(self, added: int) -> int:
        """A commit writes the whole list and may rewrite a manifest, so the two are balanced."""
        columns = len(self._format(self._metadata["default-spec-id"]).types)
        entry_size = _ENTRY_SIZE + _COLUMN_SIZE * columns
        files = added + sum(map(live_count, self._kept))
        balanced = max(isqrt(files * _RECORD_SIZE // entry_size), _USUAL_ENTRIES)
        fitting = min(self._settings.manifest_size, _LARGEST_MANIFEST) // entry_size
        return max(min(balanced, fitting, _MOST_ENTRIES), 8)

    def _format(self, spec_id: int) -> ManifestFormat:
        if spec_id not in self._formats:
            self._formats[spec_id] = ManifestFormat(self._metadata, spec_id)
        return self._formats[spec_id]

    def change(self, changes: Changes, replace: bool) -> None:
        self._capacity = self._capacity_with(len(changes["added"]))
        if replace:
            self._rewrite(self._kept, None)
        else:
            self._remove(set(changes["removed"]))
        for file in changes["added"]:
            file.setdefault("spec_id", self._metadata["default-spec-id"])
            file["partition"] = self._format(file["spec_id"]).with_voids(file["partition"])
            file["sequence"] = self.snapshot["sequence-number"]
            self._add(file)
        if self._settings.merge_on_write:
            self.merge(self._settings.manifests_to_merge)

    def _add(self, file: DataFile) -> None:
        is_sorted = file["content"] == DATA and self._can_sort and is_ours(file["path"])
        order = self._metadata["default-sort-order-id"] if is_sorted else None
        entry = self._format(file["spec_id"]).entry(file, self.snapshot["snapshot-id"], order)
        snapshots.count_file(self._added, entry)
        self._append((file["spec_id"], min(file["content"], DELETES)), entry)

    def take(self, manifests: list[Json], paths: frozenset[str]) -> None:
        """Add these files of another table's manifests, with their sequence numbers and row ids."""
        self._capacity, missing = self._capacity_with(len(paths)), set(paths)
        for manifest in self._store.fetching_entries(manifests):
            self._check_cancelled()
            for entry in self._store.live_entries(self._metadata, manifest):
                if path_of(entry) in missing:
                    missing.remove(path_of(entry))
                    entry |= {"status": Status.ADDED, "snapshot_id": self.snapshot["snapshot-id"]}
                    snapshots.count_file(self._added, entry)
                    self._append(_group_of(manifest), entry)
        if missing:
            raise LakeError(SqlState.DATA_CORRUPTED, f'no manifest has the file "{min(missing)}"')

    def _remove(self, paths: set[str]) -> None:
        missing, affected = set(paths), []
        for manifest in self._store.fetching_paths(self._kept if paths else ()):
            if not missing:
                break
            if found := missing & self._store.entry_paths(manifest["manifest_path"]):
                missing -= found
                affected.append(manifest)
        if missing:
            raise concurrent_change()
        self._rewrite(affected, paths)

    def merge(self, at_least: int) -> int:
        """Join manifests that are under half full, where there are that many, and count them.

        One that is half full is left alone, so the cost does not grow with the table.
        """
        small = [manifest for manifest in self._kept if live_count(manifest) < self._capacity // 2]
        counts = Counter(map(_group_of, small)) + Counter(self._waiting.keys())
        merged = [manifest for manifest in small if counts[_group_of(manifest)] >= max(at_least, 2)]
        self._rewrite(merged, set())
        return len(merged)

    def forget_removed_files(self) -> None:
        """Leave out the entries that tell of files that earlier snapshots removed."""
        self._rewrite([each for each in self._kept if each["deleted_files_count"]], set())

    def finish(self, same_rows: bool) -> list[Json]:
        """The updates that make the snapshot current."""
        for group in list(self._waiting):
            self._flush(group)
        snapshot = self.snapshot
        snapshot["summary"] = snapshots.summarize(
            self._totals(), self._added, self._gone, same_rows
        )
        snapshot["manifest-list"] = self._names.manifest_list()
        listed = self._written + self._kept
        if "first-row-id" in snapshot:
            listed, next_row_id = with_row_ids(listed, snapshot["first-row-id"])
            snapshot["added-rows"] = next_row_id - snapshot["first-row-id"]
        self._store.put_list(snapshot, listed, self._uploads)
        return [
            {"action": "add-snapshot", "snapshot": snapshot},
            *(
                branches.following_main(self._metadata, snapshot["snapshot-id"])
                if same_rows
                else ()
            ),
            snapshots.move_main(self._metadata, snapshot["snapshot-id"]),
        ]

    def _totals(self) -> Counter[str]:
        """The parent's. Other engines trust them, and not every writer states them."""
        if (stated := snapshots.totals(self._parent)) is not None:
            return stated
        counted: Counter[str] = Counter()
        for manifest in self._store.manifests(self._parent):
            self._check_cancelled()
            for entry in self._store.live_entries(self._metadata, manifest):
                snapshots.count_file(counted, entry)
        return counted

    def _rewrite(self, manifests: list[Json], removing: set[str] | None) -> None:
        """`removing` None is every file."""
        for manifest in self._store.fetching_entries(manifests):
            self._check_cancelled()
            for entry in self._store.live_entries(self._metadata, manifest):
                path, entry["status"] = path_of(entry), Status.EXISTING
                if removing is None or path in removing:
                    entry |= {"status": Status.DELETED, "snapshot_id": self.snapshot["snapshot-id"]}
                    snapshots.count_file(self._gone, entry)
                    self.removed.append(path)
                self._append(_group_of(manifest), entry)
        rewritten = {manifest["manifest_path"] for manifest in manifests}
        self._kept = [m for m in self._kept if m["manifest_path"] not in rewritten]

    def _append(self, group: _Group, entry: Json) -> None:
        self._waiting[group].append(entry)
        if len(self._waiting[group]) >= self._capacity:
            self._flush(group)

    def _flush(self, group: _Group) -> None:
        url, entries = self._names.manifest(), self._waiting.pop(group)
        data, manifest = self._format(group[0]).write(url, entries, self.snapshot)
        self._store.put_manifest(url, data, entries, self._uploads)
        self._written.append(manifest)
