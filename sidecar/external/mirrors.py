"""One step towards agreement between a table of ours and its mirror in another catalog.

Both name the same files. Each snapshot that we send has our manifest list and a mark, so whatever
follows the last mark is the other side's work. That is replayed here before anything more is sent.
"""

from pglake.errors import LakeError, SqlState
from pglake.iceberg import mirroring
from pglake.iceberg.metadata import NO_SNAPSHOT
from pglake.iceberg.mirroring import conflict
from pglake.iceberg.schemas import Json
from pglake.iceberg.updates import apply_updates
from pglake.protocol import Changes, DataFile, Request
from pglake.rest.client import tolerating
from pglake_sidecar.external.attached_commits import changed_files, unchanged
from pglake_sidecar.external.catalogs import answers_of, catalog_of, creation
from pglake_sidecar.metadata.file_names import Origin
from pglake_sidecar.metadata.file_sets import FileSet
from pglake_sidecar.metadata.history_store import with_history
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.parquet.external_footers import examine
from pglake_sidecar.pending.write_settings import WriteSettings
from pglake_sidecar.services import Services
from pglake_sidecar.table import attached_versions
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.writing.snapshot_writer import SnapshotWriter


def _by_path(files: FileSet) -> dict[str, DataFile]:
    deletes = (file for of_one in files.deletes.values() for file in of_one)
    return {file["path"]: file for file in (*files.data, *deletes, *files.shared)}


class _Mirror:
    def __init__(self, request: Request, services: Services, backend: Backend) -> None:
        self._request, self._services, self._backend = request, services, backend
        self._catalog = catalog_of(source := request["source"], services.storage, services.registry)
        self._names: tuple[str, str] = source["namespace"], source["name"]
        self.version: str = request["table"]["version"]
        store = services.metadata
        self._ours = with_history(store, store.metadata(self.version))
        self._theirs = self._load()[1]
        if self._theirs["properties"].get(mirroring.MARK) != self._ours["table-uuid"]:
            message = f'"{".".join(self._names)}" is another table in catalog "{source["server"]}"'
            raise LakeError(SqlState.DUPLICATE_OBJECT, message, hint="Drop it there.")

    def _load(self) -> tuple[str, Json]:
        with tolerating(404):
            return self._catalog.load(*self._names)
        self._catalog.add_namespace(self._names[0])
        marked = self._ours | {"properties": mirroring.properties(self._ours)}
        self._catalog.create(*self._names, creation(marked))
        return self._catalog.load(*self._names)

    def _files_at(self, snapshot_id: int) -> FileSet:
        return self._files_of(self._theirs | {"current-snapshot-id": snapshot_id})

    def _files_of(self, metadata: Json) -> FileSet:
        loaded = attached_versions.loaded_table(self._request["source"], self.version, metadata)
        return attached_versions.files_of(
            loaded,
            self._services.storage,
            self._services.locations,
            self._backend,
            self._ours["location"],
        )

    def _their_changes(self, base: int) -> Changes:
        before, after = self._files_at(base), self._files_at(self._theirs["current-snapshot-id"])
        if touched := changed_files(before, after):
            current = self._files_of(self._ours)
            if touched & changed_files(before, current):
                raise conflict("Both have deleted or moved rows of the same file.")
        old, new = _by_path(before), _by_path(after)
        added = [file.copy() for path, file in new.items() if path not in old]
        examine(added, self._backend.work.check_cancelled)
        if any("keys" in file for file in added):
            raise conflict("Equality deletes cannot be taken from a mirror.")
        return Changes(added=added, removed=[path for path in old if path not in new])

    def take(self) -> Json | None:
        """The updates that give our table the other side's work, if there is any."""
        request, head = self._request, self._theirs["current-snapshot-id"]
        updates = mirroring.layout_to_take(self._ours, self._theirs)
        if (base := mirroring.last_agreed(self._theirs, request["taken"])) != head:
            changes = self._their_changes(base)
            definition = self._services.tables.definition(request["table"], self._backend)
            settings = WriteSettings(request, definition)
            names = self._services.registry.names(request, definition)
            with Uploads() as uploads:
                metadata = apply_updates(self._ours, updates)
                writer = SnapshotWriter(
                    metadata,
                    names,
                    settings,
                    uploads,
                    self._services.metadata,
                    self._backend.work.check_cancelled,
                )
                writer.change(changes, replace=False)
                updates += writer.finish(same_rows=False)
        taken = None if head == NO_SNAPSHOT else head
        return {"updates": updates, "taken": taken, "version": self.version} if updates else None

    def send(self) -> None:
        if updates := mirroring.updates_to_send(self._ours, self.version, self._theirs):
            self._catalog.commit(*self._names, unchanged(self._theirs), updates)


@handler("mirror")
def mirror(request: Request, services: Services, backend: Backend) -> Json:
    instance = Origin.parse(request["origin"]).owner
    if request["instance"] not in (None, instance):
        raise LakeError(
            SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
            "this database is a copy of the one that the mirror was made for",
            hint="If it has replaced the original, call lake.mirror() again.",
        )
    with answers_of(request["source"]):
        both = _Mirror(request, services, backend)
        if not request["overrules"] and (theirs := both.take()):
            return theirs
        both.send()
    return {"version": both.version, "instance": instance}
