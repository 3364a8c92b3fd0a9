"""Writes a table's next version. It counts only once the backend has moved the pointer to it."""

from pglake_sidecar.maintenance.reachability import Reach
from pglake_sidecar.server import Conversation, handler
from pglake_sidecar.writing.snapshot_writer import SnapshotWriter
from pglake_sidecar.writing.uploads import Uploads
from pglake_sidecar.writing.write_settings import WriteSettings

from pglake.errors import LakeError, SqlState
from pglake.iceberg import evolution, snapshots
from pglake.iceberg.manifests import DATA, live_count
from pglake.iceberg.metadata import current_snapshot, empty
from pglake.iceberg.schemas import Json
from pglake.iceberg.updates import apply_updates
from pglake.protocol import (
    PENDING_ROWS,
    Changes,
    DataFile,
    Definition,
    Published,
    Request,
    TableRef,
)
from pglake.storage.urls import canonical


def number_rows(added: list[DataFile], next_row: int) -> int:
    """Give added rows ids that none has had before. Returns the next free one."""
    for file in added:
        if file["content"] == DATA:
            file["first_row"] = next_row
            next_row += file["rows"]
    if next_row > PENDING_ROWS:
        raise LakeError(
            SqlState.PROGRAM_LIMIT_EXCEEDED,
            "the table has used up its row ids",
            hint="Copy its rows to a new table.",
        )
    return next_row


def outcome(
    version: str,
    metadata: Json,
    definition: Definition,
    changes: Changes,
    next_row: int,
    released: list[str],
) -> Published:
    snapshot, folder = current_snapshot(metadata), f"{definition['location']}/"
    rows = snapshots.total(snapshot, "records") - snapshots.total(snapshot, "position-deletes")
    return Published(
        version=version,
        added=changes["added"],
        removed=changes["removed"],
        next_row=next_row,
        rows=max(rows, 0),
        size=snapshots.total(snapshot, "files-size"),
        snapshots=len(metadata["snapshots"]),
        unreferenced=sorted({url for url in map(canonical, released) if url.startswith(folder)}),
    )


class NextVersion:
    """For a request with "table", "next_row", "writer" and "settings"."""

    def __init__(
        self, request: Request, uploads: Uploads, talk: Conversation, blank: Json | None = None
    ) -> None:
        """`blank` is what a table without a version starts from."""
        self._transaction: str = request["transaction"]
        self._table: TableRef = request["table"]
        self._uploads, self._talk = uploads, talk
        self.definition = definition = talk.services.tables.definition(self._table, talk)
        self._names = talk.services.ledger.names(request, definition)
        self._next_row: int = request["next_row"]
        self._snapshot_id: int | None = request.get("snapshot_id")
        self._added: list[DataFile] = []
        self._removed: list[str] = []
        self._expired: list[Json] = []
        #: Pipelines have yet to read the snapshots from this one on.
        self._needed = float(request.get("needed_sequence") or "inf")
        self.settings = WriteSettings(request, definition)
        version = self._table["version"]
        base = talk.services.metadata.metadata(version) if version else blank
        self.base = base or empty()
        updates = evolution.definition_updates(base, definition)
        self.metadata = apply_updates(base, updates, base_location=version)
        self.metadata = evolution.without_name_clashes(self.metadata, definition)

    def apply(self, updates: list[Json]) -> None:
        self.metadata = apply_updates(self.metadata, updates)

    def new_snapshot(self, snapshot_id: int | None = None) -> SnapshotWriter:
        writer = SnapshotWriter(
            self.metadata, self._names, self.settings, self._uploads, self._talk
        )
        if snapshot_id:
            writer.snapshot["snapshot-id"] = snapshot_id
        return writer

    def record(self, added: list[DataFile], removed: list[str]) -> None:
        """What changes in the list of live files."""
        self._next_row = number_rows(added, self._next_row)
        self._added += added
        self._removed += removed

    def change(self, changes: Changes, replace: bool, same_rows: bool) -> None:
        if replace and self._table["version"]:
            self.apply(evolution.rewrite_updates(self.base, self.definition))
        listed = self._talk.services.metadata.manifests(current_snapshot(self.metadata))
        had_files = any(map(live_count, listed))
        if not (changes["added"] or changes["removed"] or (replace and had_files)):
            return
        writer = self.new_snapshot(self._snapshot_id)
        writer.change(changes, replace)
        self.apply(writer.finish(same_rows))
        self.record(changes["added"], writer.removed)

    def expire(self) -> int:
        """Forget the snapshots and earlier versions that are past the table's snapshot age."""
        before_ms = self.metadata["last-updated-ms"] - 1000 * self.settings.snapshot_age
        old = snapshots.expired(self.metadata, before_ms)
        expired = [snapshot for snapshot in old if snapshot["sequence-number"] < self._needed]
        ids = [snapshot["snapshot-id"] for snapshot in expired]
        self.apply([{"action": "remove-snapshots", "snapshot-ids": ids}])
        self._expired += expired
        log = self.metadata["metadata-log"]
        recent = [entry for entry in log[:-1] if entry["timestamp-ms"] > before_ms]
        self.metadata = self.metadata | {"metadata-log": recent + log[-1:]}
        return len(expired)

    def publish(self) -> Published:
        services, previous = self._talk.services, self._table["version"]
        version = self._names.metadata(previous)
        services.streams.versions(self._transaction).append(version)
        services.metadata.put_metadata(version, self.metadata, previous, self._uploads)
        released = Reach(services.metadata, self._talk).released(
            self.base, self.metadata, self._expired
        )
        published = outcome(
            version,
            self.metadata,
            self.definition,
            Changes(added=self._added, removed=self._removed),
            self._next_row,
            released,
        )
        services.tables.advance(self._table["relid"], previous, published)
        return published


@handler("publish")
def publish(request: Request, talk: Conversation) -> Published:
    with Uploads() as uploads:
        version = NextVersion(request, uploads, talk)
        version.change(request["changes"], request["replace"], request["same_rows"])
        if version.settings.snapshot_age == 0:
            version.expire()
        published = version.publish()
        if published["added"]:
            talk.services.streams.uploads(request["transaction"]).hand_over(uploads)
        return published
