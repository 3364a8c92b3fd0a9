"""Takes a scratch table through the real write and read paths, and says which step fails."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.parquet as pq
from pglake_sidecar import batches
from pglake_sidecar.outside import attached_tables
from pglake_sidecar.outside.attached_commits import Commit
from pglake_sidecar.outside.catalogs import answers_of, catalog_create, catalog_of
from pglake_sidecar.server import Conversation, handler
from pglake_sidecar.table_folders import TableFolders
from pglake_sidecar.writing.table_writer import TableWriter
from pglake_sidecar.writing.uploads import Uploads

from pglake.errors import LakeError, SqlState
from pglake.protocol import Request

_ROWS = [1, 2, 3]

#: The step, "catalog" or "storage", whether it worked, and why not.
Outcome = tuple[str, str, bool, str | None]


class _Trial:
    def __init__(self, request: Request, talk: Conversation) -> None:
        self._request, self._talk, self._source = dict(request), talk, request["source"]
        self._written: list[str] = []

    def connect(self) -> None:
        next(catalog_of(self._source, self._talk).namespaces(), None)

    def create(self) -> None:
        catalog_create(self._request, self._talk)
        self._request["pin"] = attached_tables.load(self._source, self._talk)
        self._request |= attached_tables.bind(self._request, self._talk)

    def write(self) -> None:
        definition = self._request["definition"]
        for write in (False, True):
            self._talk.ask("require_storage", definition["location"], write)
        TableFolders(self._talk, write=True, is_attached=True).check([definition["location"]])
        with Uploads() as uploads:
            writer = TableWriter(self._request, definition, uploads, self._talk)
            writer.add_rows([pa.record_batch([_ROWS], batches.arrow_schema(definition["fields"]))])
        self._written += [file["path"] for file in writer.added]
        changes = {"added": writer.added, "removed": []}
        self._request |= {"changes": changes, "replace": False, "commit_id": ""}

    def commit(self) -> None:
        commit = Commit(self._request, self._talk)
        try:
            commit.run()
        finally:
            for snapshot in commit.sent.values():
                manifests = self._talk.services.metadata.manifests(snapshot)
                self._written += [
                    snapshot["manifest-list"],
                    *(m["manifest_path"] for m in manifests),
                ]

    def read(self) -> None:
        services, pin = self._talk.services, attached_tables.load(self._source, self._talk)
        paths = [file["path"] for file in attached_tables.files_of(pin, self._talk).data]
        stored = [pq.read_table(pa.BufferReader(services.storage.get(path))) for path in paths]
        if [n for table in stored for n in table.column(0).to_pylist()] != _ROWS:
            raise LakeError(SqlState.DATA_CORRUPTED, "other rows were read than were written")

    def clear(self) -> None:
        TableFolders(self._talk, write=True, is_attached=True).check(self._written)
        self._talk.services.storage.delete(self._written)
        self._talk.services.forget(self._written)

    def drop(self) -> None:
        names = self._source["namespace"], self._source["name"]
        catalog_of(self._source, self._talk).drop(*names)


@handler("test_connection")
def test_connection(request: Request, talk: Conversation) -> list[Outcome]:
    trial = _Trial(request, talk)
    outcomes: list[Outcome] = []

    def passes(step: Callable[[], None], half: str) -> bool:
        try:
            with answers_of(request["source"]):
                step()
        except LakeError as error:
            talk.check_cancelled()
            why = " ".join(filter(None, [f"{error.message}.", error.detail, error.hint]))
            outcomes.append((step.__name__, half, False, why))
            return False
        outcomes.append((step.__name__, half, True, None))
        return True

    if passes(trial.connect, "catalog") and passes(trial.create, "catalog"):
        if passes(trial.write, "storage"):
            if passes(trial.commit, "catalog"):
                passes(trial.read, "storage")
            passes(trial.clear, "storage")
        passes(trial.drop, "catalog")
    return outcomes
