"""The first version of a clone: manifests of its own, for the files of its source."""

from collections import defaultdict
from itertools import chain

from pglake.iceberg import properties, vectors
from pglake.iceberg.metadata import current_snapshot, without_history
from pglake.iceberg.schemas import Json
from pglake.protocol import DataFile, Published, Request, TableRef
from pglake.storage import Storage
from pglake.storage.urls import canonical
from pglake_sidecar.access import borrowed_files
from pglake_sidecar.access.borrowed_files import Borrowed
from pglake_sidecar.metadata.file_sets import FileSet
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.services import Services
from pglake_sidecar.table import history
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.writing.publishing import NextVersion


def _by_lender(files: list[DataFile], location: str, storage: Storage) -> Borrowed:
    """No table deletes a file that is outside its folder, so those need no protection."""
    earlier, borrowed = borrowed_files.lenders_of(location, storage), defaultdict(list)
    for url in {canonical(vectors.url_of(file)) for file in files}:
        if lender := location if url.startswith(f"{location}/") else earlier.get(url):
            borrowed[lender].append(url)
    return borrowed


def _files_of(
    source: TableRef, snapshot: Json, is_current: bool, services: Services, backend: Backend
) -> FileSet:
    """The catalog knows more of a file than a manifest does."""
    if is_current:
        return services.tables.resolve(source | {"pending": None}, backend).files
    return history.files_of(
        source, snapshot, services.metadata, services.locations, services.tables, backend
    )


def records_of(files: FileSet) -> list[DataFile]:
    """Copies, for a table that will number the rows anew."""
    each = chain(files.data, files.shared, *files.deletes.values())
    records = {file["path"]: file.copy() for file in each}
    for file in records.values():
        file.pop("is_appended", None)
    return list(records.values())


@handler("clone")
def clone(request: Request, services: Services, backend: Backend) -> Published:
    """Of the "source" as of a "point"."""
    source, point, store = request["source"], request["point"], services.metadata
    theirs = services.tables.definition(source, backend)
    metadata = history.metadata_with(point, source, store) if point else None
    snapshot = metadata and history.readable(metadata, point, theirs)
    metadata = metadata or history.metadata_of(source, store)
    snapshot = snapshot or current_snapshot(metadata)
    with Uploads() as uploads:
        version = NextVersion(request, uploads, services, backend, without_history(metadata))
        if snapshot:
            found = _files_of(source, snapshot, not point, services, backend)
            files = records_of(found)
            version.texts.check_earlier_files(files if point else [], version.metadata)
            borrowed = _by_lender(files, theirs["location"], services.storage)
            borrowed_files.borrow(version.definition, request["origin"], borrowed, services.storage)
            version.apply([properties.mark_as_clone(version.definition["uuid"])])
            writer = version.new_snapshot()
            writer.take(store.manifests(snapshot), found.paths)
            version.apply(writer.finish(same_rows=False))
            version.record(files, [])
        return version.publish()
