"""The first version of a clone: manifests of its own, for the files of its source."""

from collections import defaultdict
from itertools import chain

from pglake.iceberg import properties, vectors
from pglake.iceberg.metadata import current_snapshot, without_history
from pglake.iceberg.schemas import Json
from pglake.protocol import DataFile, Published, Request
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


def records_of(files: FileSet) -> list[DataFile]:
    """Copies, for a table that will number the rows anew."""
    each = chain(files.data, files.shared, *files.deletes.values())
    records = {file["path"]: file.copy() for file in each}
    for file in records.values():
        file.pop("is_appended", None)
    return list(records.values())


def _starting_point(
    request: Request, services: Services, backend: Backend
) -> tuple[Json, Json | None]:
    """The metadata of the "source", and its snapshot as of a "point"."""
    source, point = request["source"], request["point"]
    if not point:
        metadata = history.metadata_of(source, services.metadata)
        return metadata, current_snapshot(metadata)
    metadata = history.metadata_with(point, source, services.metadata)
    return metadata, history.readable(metadata, point, services.tables.definition(source, backend))


@handler("files_to_clone")
def files_to_clone(request: Request, services: Services, backend: Backend) -> list[DataFile]:
    """The catalog knows more of a current file than a manifest does."""
    if not request["point"]:
        return records_of(services.tables.resolve(request["source"], backend).files)
    _, snapshot = _starting_point(request, services, backend)
    return records_of(services.tables.of_snapshot(request["source"], snapshot, backend))


@handler("clone")
def clone(request: Request, services: Services, backend: Backend) -> Published:
    metadata, snapshot = _starting_point(request, services, backend)
    files, location = (
        request["files"],
        services.tables.definition(request["source"], backend)["location"],
    )
    with Uploads() as uploads:
        version = NextVersion(request, uploads, services, backend, without_history(metadata))
        if snapshot:
            version.texts.check_earlier_files(files if request["point"] else [], version.metadata)
            borrowed = _by_lender(files, location, services.storage)
            borrowed_files.borrow(version.definition, request["origin"], borrowed, services.storage)
            version.apply([properties.mark_as_clone(version.definition["uuid"])])
            writer = version.new_snapshot()
            writer.take(services.metadata.manifests(snapshot), frozenset(f["path"] for f in files))
            version.apply(writer.finish(same_rows=False))
            version.record(files, [])
        return version.publish()
