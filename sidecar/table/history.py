"""Finds a table's earlier snapshots, and their files."""

from pglake.errors import LakeError, SqlState, unsupported
from pglake.iceberg import snapshots
from pglake.iceberg.metadata import by_id, current_snapshot, empty
from pglake.iceberg.schemas import Json
from pglake.protocol import Definition, TableRef
from pglake_sidecar.access.table_locations import TableLocations
from pglake_sidecar.metadata.external_files import distrusted
from pglake_sidecar.metadata.history_store import with_enough_history
from pglake_sidecar.metadata.metadata_store import MetadataStore
from pglake_sidecar.table import attached_versions
from pglake_sidecar.table.snapshot_files import check_columns
from pglake_sidecar.table.state import TableState
from pglake_sidecar.table.tables import Tables
from pglake_sidecar.wire.backends import Backend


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
        tables.of_snapshot(table, readable(metadata, point, definition), backend),
    )
