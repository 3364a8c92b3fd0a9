"""Creating and dropping a branch, committing to it, and giving main the changes made on it.

The catalog lists only main's files. Those of a branch are read from its manifests.
"""

from functools import partial

from pglake.errors import LakeError, SqlState
from pglake.iceberg import branches
from pglake.iceberg.metadata import MAIN, current_snapshot
from pglake.iceberg.schemas import Json
from pglake.protocol import Changes, DataFile, Published, Request
from pglake_sidecar.metadata.file_sets import FileSet
from pglake_sidecar.metadata.metadata_store import MetadataStore
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.services import Services
from pglake_sidecar.table.snapshot_files import check_columns
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.writing.clones import records_of
from pglake_sidecar.writing.digit_counts import add_digits
from pglake_sidecar.writing.publishing import NextVersion
from pglake_sidecar.writing.sealing import concurrent_change
from pglake_sidecar.writing.snapshot_writer import SnapshotWriter


@handler("list_branches")
def list_branches(request: Request, store: MetadataStore) -> list[str]:
    return branches.names(store.metadata(request["version"]))


@handler("create_branch")
def create_branch(request: Request, services: Services, backend: Backend) -> Published:
    with Uploads() as uploads:
        version, name = NextVersion(request, uploads, services, backend), request["name"]
        if ref := version.metadata["refs"].get(name):
            raise LakeError(SqlState.DUPLICATE_OBJECT, f'{ref["type"]} "{name}" already exists')
        # A branch needs a snapshot, and its age is that of its snapshot.
        if request["max_age_ms"] or not current_snapshot(version.metadata):
            version.apply(version.new_snapshot().finish(same_rows=True))
        start = version.metadata["current-snapshot-id"]
        created = branches.move(version.metadata, name, start)
        aging = {"max-ref-age-ms": request["max_age_ms"]}
        version.apply([created | aging, branches.note_base(name, start)])
        return version.publish()


@handler("drop_branch")
def drop_branch(request: Request, services: Services, backend: Backend) -> Published:
    with Uploads() as uploads:
        version, name = NextVersion(request, uploads, services, backend), request["name"]
        branches.head(version.metadata, name)
        version.apply(branches.removal(name))
        return version.publish()


def _state_of(files: FileSet) -> list[tuple[str, set[str]]]:
    """Each data file with its delete files, oldest first."""
    paths = (file["path"] for file in files.data)
    return [(path, {each["path"] for each in files.deletes.get(path, ())}) for path in paths]


def only_appends(before: FileSet, after: FileSet) -> bool:
    return _state_of(after)[: len(before.data)] == _state_of(before)


def snapshot_after(version: NextVersion, parent: Json) -> SnapshotWriter:
    """In place of one that follows main's."""
    main = version.metadata
    version.metadata = main | {"current-snapshot-id": parent["snapshot-id"]}
    writer, version.metadata = version.new_snapshot(), main
    return writer


@handler("commit_to_branch")
def commit_to_branch(request: Request, services: Services, backend: Backend) -> Published:
    """The rows that it deletes were named as the version "read_at" numbers them."""
    name = request["name"]
    files_of = partial(services.tables.of_snapshot, request["table"], backend=backend)
    with Uploads() as uploads:
        services.streams.uploads(request["transaction"]).hand_over(uploads)
        version = NextVersion(request, uploads, services, backend)
        head = branches.head(version.metadata, name)
        check_columns(version.base, head, version.definition)
        if request["read_at"]:
            read = branches.head(services.metadata.metadata(request["read_at"]), name)
            if read != head and not only_appends(files_of(read), files_of(head)):
                raise concurrent_change()
        version.apply(version.texts.updates_before(request["changes"], False, version.metadata))
        writer = snapshot_after(version, head)
        writer.change(request["changes"], replace=False)
        addition, _ = writer.finish(same_rows=False)
        moved = branches.move(version.metadata, name, writer.snapshot["snapshot-id"])
        version.apply([addition, moved])
        return version.publish()


def _refused(name: str, detail: str) -> LakeError:
    return LakeError(
        SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
        f'branch "{name}" cannot be published',
        detail=detail,
        hint="Drop the branch, create it again, and repeat its changes.",
    )


def _added(before: FileSet, after: FileSet) -> list[DataFile]:
    return [file for file in records_of(after) if file["path"] not in before.paths]


def _merged(name: str, base: FileSet, main: FileSet, branch: FileSet) -> Changes:
    """What main is to get of a branch, when both have moved on."""
    if not (only_appends(base, branch) or only_appends(base, main)):
        detail = "Since it was created, rows were deleted, updated or moved both on it and on main."
        raise _refused(name, detail)
    added = _added(base, branch)
    if any(file["path"] in main.paths for file in added):
        raise _refused(name, "Main has taken some of its files in another way.")
    # These go by sequence numbers, which a merge changes.
    if any(file["content"] and "target" not in file for file in added):
        raise _refused(name, "Main has changed, and the branch has deletes for whole partitions.")
    return Changes(added=added, removed=sorted((base.paths - branch.paths) & main.paths))


@handler("publish_branch")
def publish_branch(request: Request, services: Services, backend: Backend) -> Published:
    """Afterwards main and the branch have the same snapshot."""
    name = request["name"]
    files_of = partial(services.tables.of_snapshot, request["table"], backend=backend)
    with Uploads() as uploads:
        version = NextVersion(request, uploads, services, backend)
        version.load_history()
        head, base = branches.head(version.metadata, name), branches.base(version.metadata, name)
        main = current_snapshot(version.metadata)
        if main and not base:
            raise _refused(name, "It has no snapshot in common with main.")
        if head != base:
            check_columns(version.base, head, version.definition)
        if main == base:
            before, after = files_of(base), files_of(head)
            added = _added(before, after)
            add_digits(added, version.definition, services.engine, backend.work)
            version.record(added, sorted(before.paths - after.paths))
            version.apply([branches.move(version.metadata, MAIN, head["snapshot-id"])])
        elif head != base:
            changes = _merged(name, files_of(base), files_of(main), files_of(head))
            add_digits(changes["added"], version.definition, services.engine, backend.work)
            version.change(changes, replace=False, same_rows=False)
        end = version.metadata["current-snapshot-id"]
        version.apply([branches.move(version.metadata, name, end), branches.note_base(name, end)])
        return version.publish()
