"""The version of a table of another catalog that a transaction keeps reading."""

from hashlib import sha256

from pglake.iceberg import snapshots
from pglake.iceberg.metadata import current_snapshot, serialize
from pglake.iceberg.schemas import Json
from pglake.protocol import LoadedTable
from pglake.storage import Storage
from pglake_sidecar.access.protected_paths import ProtectedPaths
from pglake_sidecar.access.table_locations import TableLocations
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata.file_sets import FileSet
from pglake_sidecar.table import external_tables
from pglake_sidecar.wire.backends import Backend

#: Metadata as its catalog gave it, and its size.
_kept: Lru[str, tuple[Json, int]] = Lru(32 << 20, lambda item: item[1])


def loaded_table(source: Json, version: str, metadata: Json) -> LoadedTable:
    text, snapshot = serialize(metadata), current_snapshot(metadata)
    key = sha256(text).hexdigest()
    _kept.put(key, (metadata, len(text)))
    return LoadedTable(
        key=key,
        name=f"{source['namespace']}.{source['name']}",
        version=version,
        location=metadata["location"].rstrip("/"),
        has_snapshot=snapshot is not None,
        rows=snapshots.total(snapshot, "records"),
        size=snapshots.total(snapshot, "files-size"),
    )


def metadata_of(loaded: LoadedTable, storage: Storage) -> Json:
    kept = _kept.get(loaded["key"])
    return kept[0] if kept else external_tables.read_metadata(loaded["version"], storage)


def files_of(
    loaded: LoadedTable,
    storage: Storage,
    locations: TableLocations,
    backend: Backend,
    own: str = "",
    snapshot_id: int | None = None,
) -> FileSet:
    """`own` is the location of our table that it mirrors. By default, of the current snapshot."""
    metadata, key = metadata_of(loaded, storage), loaded["key"]
    if snapshot_id not in (None, metadata["current-snapshot-id"]):
        metadata, key = metadata | {"current-snapshot-id": snapshot_id}, f"{key} {snapshot_id}"
    protected = ProtectedPaths(locations, backend, loaded.get("reader"), own=own, is_attached=True)
    return external_tables.files_of(loaded["version"], metadata, key, protected, storage, backend)
