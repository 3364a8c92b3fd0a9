"""The files of a snapshot that the catalog does not list: an earlier one, or a branch's."""

from pglake.errors import LakeError, SqlState
from pglake.iceberg import evolution
from pglake.iceberg.manifests import DATA
from pglake.iceberg.schemas import Json
from pglake.protocol import PENDING_ROWS, DataFile, Definition
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata.file_sets import FileSet
from pglake_sidecar.metadata.metadata_store import MetadataStore

#: `BRANCH_TIDS` in sql/hooks/rows/rows.h. No row of main has such a TID.
_FIRST_TID = PENDING_ROWS // 2

_file_sets: Lru[str, FileSet] = Lru(100_000, lambda files: 20 + len(files.data))
_manifests: Lru[tuple[object, ...], list[DataFile]] = Lru(100_000, lambda files: 5 + len(files))


def check_columns(metadata: Json, snapshot: Json, definition: Definition) -> None:
    if column := evolution.unfit_column(metadata, snapshot, definition):
        raise LakeError(
            SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
            f"snapshot {snapshot['snapshot-id']} does not fit the table's columns",
            detail=f'Column "{column}" has since been given another type, or added with values.',
        )


def _files(metadata: Json, snapshot: Json, store: MetadataStore) -> list[DataFile]:
    """A commit to a branch changes few of its manifests."""

    def key(manifest: Json) -> tuple[object, ...]:
        inherited = manifest.get("sequence_number"), manifest.get("first_row_id")
        return manifest["manifest_path"], *inherited, metadata["current-schema-id"]

    manifests = store.manifests(snapshot)
    known = {key(each): _manifests.get(key(each)) for each in manifests}
    for each in store.fetching_entries([m for m in manifests if known[key(m)] is None]):
        known[key(each)] = _manifests.put(key(each), store.files_in(metadata, [each]))
    return [file.copy() for files in known.values() for file in files or ()]


def listed_in(metadata: Json, snapshot: Json, store: MetadataStore) -> FileSet:
    """Oldest first, so that an append leaves the other rows their ids."""
    if known := _file_sets.get(snapshot["manifest-list"]):
        return known
    files = sorted(_files(metadata, snapshot, store), key=lambda f: (f["sequence"], f["path"]))
    first_row = 0
    for file in files:
        if file["content"] == DATA:
            file["first_row"], file["tids"] = first_row, [_FIRST_TID + first_row, file["rows"]]
            first_row += file["rows"]
    return _file_sets.put(snapshot["manifest-list"], FileSet(files))
