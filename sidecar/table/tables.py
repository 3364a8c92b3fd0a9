"""From the backend's reference to a table to its state, for our tables and attached ones."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from pglake.iceberg import branches
from pglake.iceberg.manifests import DATA
from pglake.iceberg.schemas import Json
from pglake.protocol import PENDING_ROWS, DataFile, Definition, Pending, Published, TableRef
from pglake.storage import Storage
from pglake.storage.urls import canonical
from pglake_sidecar.access.path_checks import PathCheck
from pglake_sidecar.access.table_locations import TableLocations
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata.external_files import complete_records
from pglake_sidecar.metadata.file_names import is_inside, is_ours
from pglake_sidecar.metadata.file_sets import NO_IDS, FileSet
from pglake_sidecar.metadata.metadata_store import MetadataStore
from pglake_sidecar.metadata.tid_runs import TidRuns
from pglake_sidecar.pending.buffers import BufferView
from pglake_sidecar.pending.streams import Streams
from pglake_sidecar.table import attached_versions, flushed_rows, snapshot_files
from pglake_sidecar.table.state import PendingChanges, TableState, external_copy_key
from pglake_sidecar.table.tids import Tids
from pglake_sidecar.wire.backends import Backend

_CACHED_DEFINITIONS = 2_000
_PAGE = 2_000
_CACHED_FILES = 400_000
_NO_VIEW = BufferView(memoryview(b""))


def listed_files(relid: int, storage: Storage, backend: Backend) -> Iterator[DataFile]:
    """As the backend's snapshot sees them."""
    page = _page(relid, "", storage, backend)
    yield from page
    while len(page) == _PAGE:
        page = _page(relid, page[-1]["path"], storage, backend)
        yield from page


def _page(relid: int, after: str, storage: Storage, backend: Backend) -> list[DataFile]:
    page: list[DataFile] = backend.ask("files", relid, after, _PAGE)
    data = (file for file in page if file["content"] == DATA and "is_legacy" not in file)
    if unseen := [file for file in data if not is_ours(file["path"])]:
        fields = backend.ask("definition", relid)["fields"]
        complete_records(unseen, fields, storage, backend.work.check_cancelled)
    return page


class Tables:
    """Asks a backend for each definition and each version's files once."""

    def __init__(
        self, storage: Storage, streams: Streams, locations: TableLocations, store: MetadataStore
    ) -> None:
        self._storage, self._streams, self._locations = storage, streams, locations
        self._store = store
        self.tids = Tids(storage)
        self._definitions: Lru[tuple[int, str], Definition] = Lru(_CACHED_DEFINITIONS)
        self._versions: Lru[tuple[int, str], FileSet] = Lru(
            _CACHED_FILES, lambda files: 20 + len(files.data)
        )

    def resolve(self, table: TableRef, backend: Backend) -> TableState:
        definition, pending = self.definition(table, backend), table["pending"]
        current = partial(TableState, is_current="branch" not in table)
        if attached := table.get("attached"):
            identity = table["relid"], definition["token"], attached["loaded"].get("reader")
            current = partial(TableState, copy_key=external_copy_key(*identity))
        if "rows_from" in table:
            return TableState(definition, self._files(table, backend).since(table["rows_from"]))
        if pending is None:
            return current(definition, self._files(table, backend))
        if pending["replaced"]:
            return TableState(definition, FileSet(), self.changes(pending, FileSet()))
        files = self._files(table, backend)
        return current(definition, files, self.changes(pending, files))

    def changes(
        self, pending: Pending, files: FileSet, *, is_last_read: bool = False
    ) -> PendingChanges:
        """The buffer's rows are numbered first, and then the stream's."""
        view = self._streams.view(pending["buffer"]["id"]) if pending["buffer"] else _NO_VIEW
        segments, start, streamed = list(view.segments), len(view.tids), TidRuns()
        ranges = [[0, start]] if start else []
        if rows := pending["rows"]:
            own = self._streams.get(rows["id"]).segments(rows["length"], is_last_read)
            segments += [segment._replace(first=start + segment.first) for segment in own]
            ranges += [[start + low, start + high] for low, high in rows["ranges"]]
            streamed = TidRuns.of_list(rows["tids"])
        flushed = flushed_rows.to_pass_over(pending, view)
        if not (pending["buffer"] or len(flushed)):
            return PendingChanges(segments, ranges, NO_IDS, streamed)
        removed = view.removed
        left = np.concatenate([removed, flushed])
        gone = view.hidden, view.tids.positions_of(left), start + streamed.positions_of(left)
        deleted = [
            self.tids.row_ids(files, removed),
            PENDING_ROWS + np.unique(np.concatenate(gone)),
        ]
        tids = TidRuns.joined([view.tids, streamed])
        return PendingChanges(segments, ranges, np.concatenate(deleted), tids, view)

    def definition(self, table: TableRef, backend: Backend) -> Definition:
        if "attached" in table:
            return table["attached"]["definition"]
        relid = table["relid"]
        if cached := self._definitions.get((relid, table["definition"])):
            return cached
        definition: Definition = backend.ask("definition", relid)
        return self._definitions.put((relid, definition["token"]), definition)

    def advance(self, relid: int, old_version: str | None, published: Published) -> None:
        """Derive the files of a new version, which saves its first reader from listing them."""
        old = self._versions.get((relid, old_version)) if old_version else FileSet()
        # Others choose their own names, and may try one again after a failed commit.
        self._versions.discard((relid, published["version"]))
        if old is not None:
            files = old.changed(published["added"], published["removed"])
            self._versions.put((relid, published["version"]), files)

    def of_snapshot(self, table: TableRef, snapshot: Json | None, backend: Backend) -> FileSet:
        """Of a managed table, from its manifests."""
        if snapshot is None or table["version"] is None:
            return FileSet()
        metadata = self._store.metadata(table["version"])
        files = snapshot_files.listed_in(metadata, snapshot, self._store)
        self.check_strays(table, files.paths, backend)
        return files

    def check_strays(self, table: TableRef, paths: Iterable[str], backend: Backend) -> None:
        """Who can write to a table's storage can make its old manifests name any file.

        So it takes the right to read one that is elsewhere, unless the table has it now.
        """
        location = self.definition(table, backend)["location"]
        strays = {path for path in paths if not is_inside(canonical(path), location)}
        if strays and (earlier := strays - self._files_of_main(table, backend).paths):
            writers = backend.ask("table_writers", table["relid"])
            PathCheck(location, self._locations, backend).check_earlier_files(earlier, writers)

    def _files(self, table: TableRef, backend: Backend) -> FileSet:
        if "branch" not in table or table["version"] is None:
            return self._files_of_main(table, backend)
        metadata = self._store.metadata(table["version"])
        head = branches.head(metadata, table["branch"])
        snapshot_files.check_columns(metadata, head, self.definition(table, backend))
        return self.of_snapshot(table, head, backend)

    def _files_of_main(self, table: TableRef, backend: Backend) -> FileSet:
        if "attached" in table:
            return attached_versions.files_of(
                table["attached"]["loaded"], self._storage, self._locations, backend
            )
        if table["version"] is None:
            return FileSet()
        key = table["relid"], table["version"]
        return self._versions.get(key) or self._versions.put(
            key, FileSet(listed_files(table["relid"], self._storage, backend))
        )
