"""Writes a table's next version. It counts only once the backend has moved the pointer to it."""

from collections.abc import Callable
from typing import NamedTuple

from pglake.iceberg import evolution, snapshots, streaming_writers
from pglake.iceberg.manifests import live_count
from pglake.iceberg.metadata import current_snapshot, empty
from pglake.iceberg.properties import is_clone, is_gc_enabled
from pglake.iceberg.schemas import Json
from pglake.iceberg.updates import apply_updates
from pglake.protocol import (
    Changes,
    DataFile,
    Definition,
    Published,
    Request,
    TableRef,
)
from pglake.storage.urls import canonical
from pglake_sidecar.access.path_checks import PathCheck
from pglake_sidecar.metadata.history_store import VersionWriter, snapshot_count, with_history
from pglake_sidecar.metadata.metadata_store import MetadataStore
from pglake_sidecar.metadata.reachability import Reach
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.pending.write_settings import WriteSettings
from pglake_sidecar.services import Services
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.writing.row_identity import Identified, identify_rows
from pglake_sidecar.writing.sealing import seal
from pglake_sidecar.writing.snapshot_writer import SnapshotWriter
from pglake_sidecar.writing.text_columns import TextColumns


class Step(NamedTuple):
    """From one metadata file to the next."""

    previous: str | None
    version: str
    #: The metadata of each: both with the history, or both without.
    before: Json
    after: Json
    #: Of the next metadata file, and of any history files that were written for it.
    size: int


def outcome(
    step: Step,
    definition: Definition,
    identified: Identified,
    store: MetadataStore,
    check_cancelled: Callable[[], None],
) -> Published:
    # A clone gives back what it has borrowed in the way that it deletes its own files.
    folder = "" if is_clone(step.after) else f"{definition['location']}/"
    snapshot = current_snapshot(step.after)
    rows = snapshots.total(snapshot, "records") - snapshots.total(snapshot, "position-deletes")
    released = Reach(store, check_cancelled).released(
        step.previous, step.version, step.before, step.after
    )
    new = snapshots.lacking(step.after, step.before)
    return Published(
        version=step.version,
        added=identified.changes["added"],
        removed=identified.changes["removed"],
        next_row=identified.next_row,
        loses_rows=identified.loses_rows,
        file_rows=identified.file_rows,
        rows=max(rows, 0),
        size=snapshots.total(snapshot, "files-size"),
        written=step.size + sum(store.own_size(s) + snapshots.added_size(s) for s in new),
        snapshots=snapshot_count(store.metadata(step.version)),
        unreferenced=sorted({url for url in map(canonical, released) if url.startswith(folder)}),
    )


class NextVersion:
    """For a request with "origin", "settings", and what `identify_rows` needs."""

    def __init__(
        self,
        request: Request,
        uploads: Uploads,
        services: Services,
        backend: Backend,
        blank: Json | None = None,
    ) -> None:
        """`blank` is what a table without a version starts from."""
        self._transaction: str = request["transaction"]
        self._table: TableRef = request["table"]
        self._uploads, self._services, self._backend = uploads, services, backend
        self.definition = definition = services.tables.definition(self._table, backend)
        self._names = services.registry.names(request, definition)
        self._request = request
        self._snapshot_id: int | None = request.get("snapshot_id")
        self._added: list[DataFile] = []
        self._removed: list[str] = []
        self._has_history = False
        #: Pipelines have yet to read the snapshots from this one on.
        self._needed = float(request.get("needed_sequence") or "inf")
        self.settings = WriteSettings(request, definition)
        self.texts = TextColumns(definition, services, backend)
        version = self._table["version"]
        base = services.metadata.metadata(version) if version else blank
        self.base = base or empty()
        updates = evolution.definition_updates(base, definition)
        self.metadata = apply_updates(base, updates, base_location=version)
        self.metadata = evolution.without_name_clashes(self.metadata, definition)

    def load_history(self) -> None:
        """Until this is called, the metadata has only the snapshots of the metadata file."""
        if not self._has_history:
            store, self._has_history = self._services.metadata, True
            self.base, self.metadata = (with_history(store, m) for m in (self.base, self.metadata))

    def apply(self, updates: list[Json]) -> None:
        self.metadata = apply_updates(self.metadata, updates)

    def new_snapshot(self, snapshot_id: int | None = None) -> SnapshotWriter:
        PathCheck(
            self.definition["location"], self._services.locations, self._backend
        ).check_manifests(self.metadata, self._services.metadata)
        writer = SnapshotWriter(
            self.metadata,
            self._names,
            self.settings,
            self._uploads,
            self._services.metadata,
            self._backend.work.check_cancelled,
        )
        if snapshot_id:
            writer.snapshot["snapshot-id"] = snapshot_id
        return writer

    def record(self, added: list[DataFile], removed: list[str]) -> None:
        """What changes in the list of live files."""
        self._added += added
        self._removed += removed

    def change(self, changes: Changes, replace: bool, same_rows: bool) -> None:
        if replace and self._table["version"]:
            self.apply(evolution.rewrite_updates(self.base, self.definition))
        listed = self._services.metadata.manifests(current_snapshot(self.metadata))
        had_files = any(map(live_count, listed))
        if not (changes["added"] or changes["removed"] or (replace and had_files)):
            return
        self.apply(self.texts.updates_before(changes, replace, self.metadata))
        writer = self.new_snapshot(self._snapshot_id)
        writer.change(changes, replace)
        self.apply(writer.finish(same_rows))
        if is_clone(self.metadata) and writer.snapshot["summary"]["operation"] == "append":
            for file in changes["added"]:
                file["is_appended"] = True
        self.record(changes["added"], writer.removed)

    def expire(self) -> int:
        """Forget the snapshots and earlier versions that are past the table's snapshot age."""
        if not is_gc_enabled(self.metadata):
            return 0
        self.load_history()
        before_ms = self.metadata["last-updated-ms"] - 1000 * self.settings.snapshot_age
        old = snapshots.expired(self.metadata, before_ms)
        expired = {each["snapshot-id"] for each in old if each["sequence-number"] < self._needed}
        if expired:
            expired -= streaming_writers.last_snapshots(self.metadata)
            self.metadata, expired = streaming_writers.before_removal(self.metadata, expired)
            self.apply([{"action": "remove-snapshots", "snapshot-ids": expired}])
        log = self.metadata["metadata-log"]
        recent = [entry for entry in log[:-1] if entry["timestamp-ms"] > before_ms]
        self.metadata = self.metadata | {"metadata-log": recent + log[-1:]}
        return len(expired)

    def publish(self) -> Published:
        previous = self._table["version"]
        written = self._services.streams.versions(self._transaction)
        writer = VersionWriter(
            written,
            previous,
            self._names,
            self._uploads,
            self._services.storage,
            self._services.metadata,
            self._backend.work.check_cancelled,
        )
        writer.write(self.metadata, self._has_history)
        step = Step(previous, writer.url, self.base, self.metadata, writer.size)
        changes = Changes(added=self._added, removed=self._removed)
        published = outcome(
            step,
            self.definition,
            identify_rows(changes, self._request, self._services, self._backend),
            self._services.metadata,
            self._backend.work.check_cancelled,
        )
        self._services.tables.advance(self._table["relid"], previous, published)
        return published


@handler("publish")
def publish(request: Request, services: Services, backend: Backend) -> Published:
    with Uploads() as uploads:
        version = NextVersion(request, uploads, services, backend)
        version.change(request["changes"], request["replace"], request["same_rows"])
        if version.settings.snapshot_age == 0:
            version.expire()
        published = version.publish()
        if published["added"]:
            services.streams.uploads(request["transaction"]).hand_over(uploads)
        return published


@handler("seal_and_publish")
def seal_and_publish(request: Request, services: Services, backend: Backend) -> Published:
    """For "pending" rows so few that their file may be written while the pointer is locked."""
    table = request["table"] | {"pending": request["pending"]}
    changes = seal(request | {"table": table}, services, backend)
    return publish(request | {"changes": changes, "same_rows": False}, services, backend)
