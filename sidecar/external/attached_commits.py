"""Commits to a table of another catalog: once, or not at all, or with an error that says so.

Each attempt requires that the table is still at the snapshot that it was built on, so of all the
attempts at most one can ever succeed, however late it arrives.
"""

from collections.abc import Iterable
from uuid import uuid4

import numpy as np

from pglake.errors import LakeError, SqlState
from pglake.iceberg.metadata import MAIN, current_snapshot
from pglake.iceberg.schemas import Json
from pglake.iceberg.updates import apply_updates
from pglake.protocol import Alteration, Changes, Definition, LoadedTable, Pending, Request
from pglake.rest.client import CatalogError
from pglake.storage import web
from pglake_sidecar.access.protected_paths import ProtectedPaths
from pglake_sidecar.external.alterations import altered, updates_between
from pglake_sidecar.external.attached_tables import load
from pglake_sidecar.external.catalogs import answers_of, catalog_of
from pglake_sidecar.metadata.file_sets import NO_IDS, FileSet, Ids
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.pending.write_settings import WriteSettings
from pglake_sidecar.services import Services
from pglake_sidecar.table import flushed_rows
from pglake_sidecar.table.attached_versions import files_of, metadata_of
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.writing.sealing import concurrent_change
from pglake_sidecar.writing.snapshot_writer import SnapshotWriter

COMMIT_ID = "pglake.commit-id"

_MOST_ATTEMPTS = 30
_MOST_DOUBTS = 4


def _deletes_by_file(files: FileSet) -> dict[str, set[str]]:
    paths = (file["path"] for file in files.data)
    return {path: {deletes["path"] for deletes in files.deletes.get(path, ())} for path in paths}


def changed_files(before: FileSet, after: FileSet) -> set[str]:
    """The data files that have gone, or whose deletes are no longer the same."""
    later = _deletes_by_file(after)
    return {path for path, its in _deletes_by_file(before).items() if later.get(path) != its}


def unchanged(metadata: Json) -> list[Json]:
    """The requirements that a table is still at this version."""
    head = current_snapshot(metadata)
    return [
        {"type": "assert-table-uuid", "uuid": metadata["table-uuid"]},
        {"type": "assert-current-schema-id", "current-schema-id": metadata["current-schema-id"]},
        {
            "type": "assert-ref-snapshot-id",
            "ref": MAIN,
            "snapshot-id": head and head["snapshot-id"],
        },
    ]


def _touched(changes: Changes) -> Iterable[str]:
    yield from changes["removed"]
    yield from (file["target"] for file in changes["added"] if "target" in file)


def _refusal(error: LakeError) -> int | None:
    """The status of an answer which says that the commit was not taken."""
    status = error.status if isinstance(error, CatalogError) else 0
    return status if 400 <= status < 500 and status != 408 else None


def _taken_tids(pending: Pending | None, services: Services) -> Ids:
    if not pending or pending["replaced"]:
        return NO_IDS
    changes = services.tables.changes(pending, FileSet())
    taken = flushed_rows.others_tids(pending, changes)
    flushed_rows.require_removed_rows(pending, changes, taken)
    return taken


class Commit:
    def __init__(self, request: Request, services: Services, backend: Backend) -> None:
        self._request, self._services = request, services
        self._backend, self._source = backend, request["source"]
        self._loaded: LoadedTable = request["loaded"]
        self._pending: Pending | None = request.get("pending")
        self._base = metadata_of(self._loaded, services.storage)
        self._definition: Definition = request["definition"]
        #: None if the transaction has only altered the table.
        self._changes: Changes | None = request["changes"]
        self._alteration = self._definition.get("unsent") or Alteration(updates=[], requirements=[])
        #: The TIDs of the rows that it takes from other transactions' commits to the buffer.
        self._taken = _taken_tids(self._pending, services)
        # Not the transaction's id, which the next one gets again after a crash.
        self._id: str = request["commit_id"] or str(uuid4())
        #: The snapshots that were sent, and how many of them got no clear answer.
        self.sent: dict[int, Json] = {}
        self._doubts = 0

    def run(self) -> bool:
        """False if an earlier transaction with this commit id has done it."""
        try:
            with answers_of(self._source):
                return self._insist()
        except LakeError as error:
            if not self._doubts:
                raise
            raise LakeError(
                SqlState.TRANSACTION_RESOLUTION_UNKNOWN,
                f'the catalog may or may not have taken the commit to "{self._loaded["name"]}"',
                detail=f"{error.message[0].upper()}{error.message[1:]}. {error.detail}".strip(),
                hint=f"Run the transaction again with SET LOCAL pglake.commit_id = '{self._id}'. "
                "It then changes the table only if this one did not.",
            ) from None

    def _insist(self) -> bool:
        source, head = self._source, None
        for attempt in range(_MOST_ATTEMPTS):
            self._backend.work.check_cancelled()
            latest = load(source, self._services.storage, self._services.registry, self._backend)
            metadata = metadata_of(latest, self._services.storage)
            requirements, updates = self._alteration["requirements"], self._alteration["updates"]
            if self._changes is None:
                if attempt and not updates_between(metadata, apply_updates(metadata, updates)):
                    return True
                self._altered(metadata)
            else:
                if any(snapshot["snapshot-id"] in self.sent for snapshot in metadata["snapshots"]):
                    return True
                if any(self._has_our_id(snapshot) for snapshot in metadata["snapshots"]):
                    self._require_no_flush()
                    return False
                if metadata["current-snapshot-id"] != head:
                    self._require_trace(metadata)
                    # What was sent before can no longer succeed.
                    head, self._doubts = metadata["current-snapshot-id"], 0
                self._check_conflicts(latest, metadata, self._changes)
                updates = updates + self._write_snapshot(self._altered(metadata), self._changes)
                updates += self._list_taken(metadata)
                steady = unchanged(metadata)
                requirements = steady + [each for each in requirements if each not in steady]
            try:
                names = source["namespace"], source["name"]
                catalog_of(source, self._services.storage, self._services.registry).commit(
                    *names, requirements, updates
                )
                return True
            except LakeError as error:
                refusal = _refusal(error)
                self._doubts += refusal is None
                if refusal not in (None, 409, 429) or self._doubts > _MOST_DOUBTS:
                    raise
            web.pause(min(attempt, 4))
        raise self._conflict("Other writers kept getting ahead of this one.")

    def _flushed(self, metadata: Json) -> flushed_rows.Flushed:
        text = flushed_rows.stated_in(metadata, self._definition["uuid"])
        return flushed_rows.Flushed.parse(text, self._pending["epochs"] if self._pending else "")

    def _unflushed(self) -> Ids:
        """The taken rows that its files have."""
        if not len(self._taken):
            return NO_IDS
        return np.setdiff1d(self._taken, self._flushed(self._base).tids, assume_unique=True)

    def _list_taken(self, metadata: Json) -> list[Json]:
        if not len(self._taken):
            return []
        flushed = self._flushed(metadata)
        if np.isin(self._unflushed(), flushed.tids).any():
            raise flushed_rows.concurrent_flush()
        return [flushed.update(self._definition["uuid"], self._taken)]

    def _require_no_flush(self) -> None:
        """To leave the table as it is would lose those rows."""
        if len(self._unflushed()):
            raise LakeError(
                SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
                f'"{self._loaded["name"]}" has commit "{self._id}", but not the buffered rows',
                hint="Call lake_iceberg.flush() without a commit id, and try again.",
            )

    def _altered(self, metadata: Json) -> Json:
        """An error if others have altered the table first."""
        return altered(metadata, self._definition.get("unsent"))

    def _require_trace(self, metadata: Json) -> None:
        """A snapshot in doubt has failed only if the one with its number can still be seen."""
        kept = {snapshot["sequence-number"] for snapshot in metadata["snapshots"]}
        for sent in list(self.sent.values())[-1:] if self._doubts else ():
            number = sent["sequence-number"]
            if number <= metadata["last-sequence-number"] and number not in kept:
                raise self._conflict("The snapshot that would tell has expired.")

    def _has_our_id(self, snapshot: Json) -> bool:
        return bool(snapshot.get("summary", {}).get(COMMIT_ID) == self._id)

    def _conflict(self, detail: str) -> LakeError:
        message = f'could not serialize access to "{self._loaded["name"]}" in another catalog'
        return LakeError(SqlState.SERIALIZATION_FAILURE, message, detail=detail)

    def _check_conflicts(self, latest: LoadedTable, metadata: Json, changes: Changes) -> None:
        for key in ("table-uuid", "format-version", "current-schema-id"):
            if metadata[key] != self._base[key]:
                raise self._conflict("The table has been replaced, or its columns have changed.")
        if latest["key"] == self._loaded["key"] or not (touched := set(_touched(changes))):
            return
        if touched & changed_files(
            files_of(self._loaded, self._services.storage, self._services.locations, self._backend),
            files_of(latest, self._services.storage, self._services.locations, self._backend),
        ):
            raise concurrent_change()

    def _write_snapshot(self, metadata: Json, changes: Changes) -> list[Json]:
        request, definition = self._request, self._definition
        settings = WriteSettings(request, definition)
        names = self._services.registry.names(request, definition)
        if head := current_snapshot(metadata):
            # What its manifests hold may be copied into the new ones.
            manifests = self._services.metadata.manifests(head)
            named = [head["manifest-list"], *(each["manifest_path"] for each in manifests)]
            ProtectedPaths(self._services.locations, self._backend, is_attached=True).check(named)
        # The files were laid out as the loaded version has it.
        layout = ("default-spec-id", "default-sort-order-id")
        metadata = metadata | {key: self._altered(self._base)[key] for key in layout}
        with Uploads() as uploads:
            writer = SnapshotWriter(
                metadata,
                names,
                settings,
                uploads,
                self._services.metadata,
                self._backend.work.check_cancelled,
            )
            writer.change(changes, request["replace"])
            updates = writer.finish(same_rows=False)
        writer.snapshot["summary"][COMMIT_ID] = self._id
        self.sent[writer.snapshot["snapshot-id"]] = writer.snapshot
        return updates


@handler("commit_attached")
def commit_attached(request: Request, services: Services, backend: Backend) -> bool:
    # Sealing may have left its last uploads running.
    with services.streams.uploads(request["transaction"]):
        pass
    return Commit(request, services, backend).run()
