"""Finds a table's earlier snapshots, and their files."""

from collections.abc import Iterable

from pglake.errors import LakeError, SqlState, unsupported
from pglake.iceberg import evolution, snapshots
from pglake.iceberg.metadata import by_id, current_snapshot, empty
from pglake.iceberg.schemas import Json
from pglake.protocol import Definition, TableRef
from pglake.storage.urls import canonical
from pglake_sidecar.access.path_checks import PathCheck
from pglake_sidecar.access.table_locations import TableLocations
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata.external_files import distrusted
from pglake_sidecar.metadata.file_names import is_inside
from pglake_sidecar.metadata.file_sets import FileSet
from pglake_sidecar.metadata.history_store import with_enough_history
from pglake_sidecar.metadata.metadata_store import MetadataStore
from pglake_sidecar.table import attached_versions
from pglake_sidecar.table.state import TableState
from pglake_sidecar.table.tables import Tables
from pglake_sidecar.wire.backends import Backend

_file_sets: Lru[str, FileSet] = Lru(100_000, lambda files: 20 + len(files.data))


def find_snapshot(metadata: Json, point: Json) -> Json:
    """`point` has a "snapshot" id, a "tag" or a "time_ms", or else means the current one."""
    if "snapshot" in point:
        return by_id(metadata["snapshots"], "snapshot-id", int(point["snapshot"]))
    if "tag" in point:
        return snapshots.snapshot_named(metadata, point["tag"])
    if "time_ms" in point:
        return snapshots.snapshot_at(metadata, point["time_ms"])
    if snapshot := current_snapshot(metadata):
        return snapshot
    raise LakeError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, "the table has no snapshot yet")


def check_columns(metadata: Json, snapshot: Json, definition: Definition) -> None:
    if column := evolution.unfit_column(metadata, snapshot, definition):
        raise LakeError(
            SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
            f"snapshot {snapshot['snapshot-id']} does not fit the table's columns",
            detail=f'Column "{column}" has since been given another type, or added with values.',
        )


def metadata_of(table: TableRef, store: MetadataStore) -> Json:
    """Without the history."""
    if "attached" in table:
        raise unsupported("the changes of a table in another catalog cannot be queried")
    return store.metadata(table["version"]) if table["version"] else empty()


def metadata_with(point: Json, table: TableRef, store: MetadataStore) -> Json:
    """With the history back to a point, if it goes that far."""
    stored = metadata_of(table, store)
    return with_enough_history(store, stored, lambda part: find_snapshot(part, point))


def require_history(table: TableRef) -> None:
    """Before a snapshot is looked up."""
    if table["pending"] and table["pending"]["replaced"]:
        raise LakeError(
            SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
            "cannot read the snapshots of a table that this transaction has created, truncated or"
            " rewritten",
            hint="Commit first. Then query them, or run the pipeline or refresh the rollup.",
        )


def readable(metadata: Json, point: Json, definition: Definition) -> Json:
    snapshot = find_snapshot(metadata, point)
    check_columns(metadata, snapshot, definition)
    return snapshot


def check_strays(
    table: TableRef,
    paths: Iterable[str],
    locations: TableLocations,
    tables: Tables,
    backend: Backend,
) -> None:
    """Who can write to a table's storage can make its old manifests name any file.

    So it takes the right to read one that is elsewhere, unless the table has it now.
    """
    location = tables.definition(table, backend)["location"]
    if strays := {p for p in paths if not is_inside(canonical(p), location)}:
        now = tables.resolve(table | {"pending": None}, backend).files
        if earlier := strays - now.paths:
            writers = backend.ask("table_writers", table["relid"])
            PathCheck(location, locations, backend).check_earlier_files(earlier, writers)


def files_of(
    table: TableRef,
    snapshot: Json | None,
    store: MetadataStore,
    locations: TableLocations,
    tables: Tables,
    backend: Backend,
) -> FileSet:
    if snapshot is None:
        return FileSet()
    key = snapshot["manifest-list"]
    files = _file_sets.get(key) or _file_sets.put(
        key, FileSet(store.files(metadata_of(table, store), snapshot))
    )
    check_strays(table, files.paths, locations, tables, backend)
    return files


def state_as_of(
    table: TableRef,
    point: Json,
    store: MetadataStore,
    locations: TableLocations,
    tables: Tables,
    backend: Backend,
) -> TableState:
    require_history(table)
    definition = tables.definition(table, backend)
    if "attached" in table:
        loaded, storage = table["attached"]["loaded"], locations.storage
        with distrusted(f'"{loaded["version"]}"'):
            snapshot = readable(attached_versions.metadata_of(loaded, storage), point, definition)
        files = attached_versions.files_of(
            loaded, storage, locations, backend, snapshot_id=snapshot["snapshot-id"]
        )
        return TableState(definition, files)
    metadata = metadata_with(point, table, store)
    return TableState(
        definition,
        files_of(table, readable(metadata, point, definition), store, locations, tables, backend),
    )
