"""Takes a scratch table through the real write and read paths, and says which step fails."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.parquet as pq

from pglake.errors import LakeError, SqlState
from pglake.protocol import Request
from pglake.rest.client import Catalog
from pglake_sidecar.access.protected_paths import ProtectedPaths
from pglake_sidecar.external import attached_tables
from pglake_sidecar.external.attached_commits import Commit
from pglake_sidecar.external.catalogs import answers_of, catalog_create, catalog_of
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.services import Services
from pglake_sidecar.table import attached_versions
from pglake_sidecar.wire import batches
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.writing.table_writer import TableWriter

_ROWS = [1, 2, 3]

#: The step, "catalog" or "storage", whether it worked, and why not.
Outcome = tuple[str, str, bool, str | None]


class _Steps:
    def __init__(self, request: Request, services: Services, backend: Backend) -> None:
        self._request, self._services = dict(request), services
        self._backend, self._source = backend, request["source"]
        self._storage, self._registry = services.storage, services.registry
        self._written: list[str] = []
        self.is_purged = False

    def _catalog(self) -> Catalog:
        return catalog_of(self._source, self._storage, self._registry)

    def _check_writable(self, urls: list[str]) -> None:
        locations = self._services.locations
        ProtectedPaths(locations, self._backend, write=True, is_attached=True).check(urls)

    def connect(self) -> None:
        next(self._catalog().namespaces(), None)

    def create(self) -> None:
        catalog_create(self._request, self._storage, self._registry)
        self._request["loaded"] = attached_tables.load(
            self._source, self._storage, self._registry, self._backend
        )
        self._request |= attached_tables.bind(self._request | {"only_adds": False}, self._storage)

    def write(self) -> None:
        definition = self._request["definition"]
        for write in (False, True):
            self._backend.ask("require_storage", definition["location"], write)
        self._check_writable([definition["location"], *definition.get("folders", {}).values()])
        with Uploads() as uploads:
            writer = TableWriter(
                self._request, definition, uploads, self._services, self._backend.work
            )
            writer.add_rows([pa.record_batch([_ROWS], batches.arrow_schema(definition["fields"]))])
        self._written += [file["path"] for file in writer.added]
        changes = {"added": writer.added, "removed": []}
        self._request |= {"changes": changes, "replace": False, "commit_id": ""}

    def commit(self) -> None:
        commit = Commit(self._request, self._services, self._backend)
        try:
            commit.run()
        finally:
            for snapshot in commit.sent.values():
                manifests = self._services.metadata.manifests(snapshot)
                self._written += [
                    snapshot["manifest-list"],
                    *(m["manifest_path"] for m in manifests),
                ]

    def read(self) -> None:
        loaded = attached_tables.load(self._source, self._storage, self._registry, self._backend)
        files = attached_versions.files_of(
            loaded, self._storage, self._services.locations, self._backend
        )
        paths = [file["path"] for file in files.data]
        stored = [pq.read_table(pa.BufferReader(self._storage.get(path))) for path in paths]
        if [n for table in stored for n in table.column(0).to_pylist()] != _ROWS:
            raise LakeError(SqlState.DATA_CORRUPTED, "other rows were read than were written")

    def clear(self) -> None:
        self._check_writable(self._written)
        self._storage.delete(self._written)
        self._services.native.forget(self._written)

    def drop(self) -> None:
        names = self._source["namespace"], self._source["name"]
        self.is_purged = self._catalog().drop(*names, may_purge=True)


@handler("test_connection")
def test_connection(request: Request, services: Services, backend: Backend) -> list[Outcome]:
    steps = _Steps(request, services, backend)
    outcomes: list[Outcome] = []

    def passes(step: Callable[[], None], half: str) -> bool:
        try:
            with answers_of(request["source"]):
                step()
        except LakeError as error:
            backend.work.check_cancelled()
            why = " ".join(filter(None, [f"{error.message}.", error.detail, error.hint]))
            outcomes.append((step.__name__, half, False, why))
            return False
        outcomes.append((step.__name__, half, True, None))
        return True

    if passes(steps.connect, "catalog") and passes(steps.create, "catalog"):
        if passes(steps.write, "storage"):
            if passes(steps.commit, "catalog"):
                passes(steps.read, "storage")
            passes(steps.clear, "storage")
        passes(steps.drop, "catalog")
    # A catalog that insists on deleting the files itself need not let anybody else.
    return [each for each in outcomes if not (steps.is_purged and each[0] == "clear")]
