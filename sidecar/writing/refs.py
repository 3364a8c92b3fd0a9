"""Going back to an earlier snapshot, tagging one, and reviving a dropped table."""

from pglake.errors import LakeError, SqlState
from pglake.iceberg import snapshots, vectors
from pglake.iceberg.metadata import MAIN, current_snapshot
from pglake.protocol import Published, Request
from pglake.storage.urls import canonical
from pglake_sidecar.access.path_checks import PathCheck
from pglake_sidecar.metadata.reachability import Reach
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.services import Services
from pglake_sidecar.table.history import find_snapshot
from pglake_sidecar.table.snapshot_files import check_columns
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.writing.publishing import NextVersion


@handler("roll_back")
def roll_back(request: Request, services: Services, backend: Backend) -> Published:
    store = services.metadata
    with Uploads() as uploads:
        version = NextVersion(request, uploads, services, backend)
        version.load_history()
        metadata = version.metadata
        snapshot = find_snapshot(metadata, request["point"])
        check_columns(version.base, snapshot, version.definition)
        reach = Reach(store, backend.work.check_cancelled)
        now, then = reach.live(current_snapshot(metadata)), reach.live(snapshot)
        returning = [file for file in store.files(metadata, snapshot) if file["path"] not in now]
        services.tables.check_strays(request["table"], (f["path"] for f in returning), backend)
        version.texts.check_earlier_files(returning, metadata)
        version.record(returning, list(now - then))
        version.apply([snapshots.move_main(metadata, snapshot["snapshot-id"])])
        return version.publish()


@handler("create_tag")
def create_tag(request: Request, services: Services, backend: Backend) -> Published:
    with Uploads() as uploads:
        version, name = NextVersion(request, uploads, services, backend), request["name"]
        if ref := version.metadata["refs"].get(name):
            raise LakeError(SqlState.DUPLICATE_OBJECT, f'{ref["type"]} "{name}" already exists')
        if request["point"]:
            version.load_history()
        target = {"snapshot-id": find_snapshot(version.metadata, request["point"])["snapshot-id"]}
        version.apply([{"action": "set-snapshot-ref", "ref-name": name, "type": "tag"} | target])
        return version.publish()


@handler("drop_tag")
def drop_tag(request: Request, services: Services, backend: Backend) -> Published:
    with Uploads() as uploads:
        version, name = NextVersion(request, uploads, services, backend), request["name"]
        snapshots.snapshot_named(version.metadata, name)
        if name == MAIN:
            raise LakeError(SqlState.WRONG_OBJECT_TYPE, f'"{MAIN}" is the table itself, not a tag')
        if version.metadata["refs"][name]["type"] != "tag":
            hint = "Use lake_iceberg.drop_branch()."
            raise LakeError(SqlState.WRONG_OBJECT_TYPE, f'"{name}" is a branch', hint=hint)
        version.apply([{"action": "remove-snapshot-ref", "ref-name": name}])
        return version.publish()


@handler("revive")
def revive(request: Request, services: Services, backend: Backend) -> Published:
    """The next version of a dropped table, with all its files as added."""
    with Uploads() as uploads:
        version = NextVersion(request, uploads, services, backend)
        snapshot = current_snapshot(version.metadata)
        if snapshot:
            check_columns(version.base, snapshot, version.definition)
        files = services.metadata.files(version.metadata, snapshot)
        folder = f"{version.definition['location']}/"
        urls = map(canonical, map(vectors.url_of, files))
        inside = {url for url in urls if url.startswith(folder)}
        if missing := inside - {file.url for file in services.storage.list(folder)}:
            raise LakeError(SqlState.UNDEFINED_FILE, f'data file "{min(missing)}" has been deleted')
        PathCheck(version.definition["location"], services.locations, backend).check_earlier_files(
            [file["path"] for file in files], request["writers"]
        )
        version.record(files, [])
        return version.publish()
