"""The steps of a purge that concern snapshots: forgetting them, and examining those that stay."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from pglake.errors import LakeError, SqlState
from pglake.iceberg import branches, snapshots, streaming_writers, vectors
from pglake.iceberg.metadata import MAIN, by_id, current_snapshot
from pglake.iceberg.properties import is_gc_enabled
from pglake.iceberg.schemas import Json
from pglake.protocol import DataFile, Request
from pglake.storage.urls import canonical
from pglake_sidecar.metadata.file_sets import FileSet
from pglake_sidecar.metadata.history_store import with_history
from pglake_sidecar.metadata.reachability import Reach
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.scan.engine import Query
from pglake_sidecar.scan.scans import Scan
from pglake_sidecar.services import Services
from pglake_sidecar.table import history
from pglake_sidecar.table.state import TableState
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.writing.branches import only_appends, snapshot_after
from pglake_sidecar.writing.publishing import NextVersion


def _needed_from(request: Request) -> float:
    return float(request["needed_sequence"] or "inf")


@handler("branches_to_spare")
def branches_to_spare(request: Request, services: Services, backend: Backend) -> list[str]:
    """Those that could no longer be published if main's files with deleted rows were rewritten."""
    table, store = request["table"], services.metadata
    files_of = partial(services.tables.of_snapshot, table, backend=backend)
    metadata = with_history(store, history.metadata_of(table, store))
    return [
        name
        for name in branches.names(metadata)
        if (base := files_of(branches.base(metadata, name))).deletes
        and only_appends(base, files_of(current_snapshot(metadata)))
        and not only_appends(base, files_of(branches.head(metadata, name)))
    ]


def _remove_snapshots(version: NextVersion, needed_from: float) -> None:
    metadata = version.metadata
    kept = {ref["snapshot-id"] for ref in metadata["refs"].values()}
    kept.update(snapshots.noted_bases(metadata).values())
    old = {s["snapshot-id"] for s in metadata["snapshots"] if s["sequence-number"] < needed_from}
    version.metadata, going = streaming_writers.before_removal(metadata, old - kept)
    version.apply([{"action": "remove-snapshots", "snapshot-ids": going}])


def _tells_of_removed_files(snapshot: Json, services: Services) -> bool:
    """Their entries have their column bounds and partition values."""
    return any(each["deleted_files_count"] for each in services.metadata.manifests(snapshot))


def _renew_branches(version: NextVersion, services: Services) -> None:
    """With new snapshots, so that a writer who has begun on the old manifests must start again."""
    for name in sorted(version.metadata["refs"], key=lambda name: name != MAIN):
        ref = version.metadata["refs"][name]
        head = by_id(version.metadata["snapshots"], "snapshot-id", ref["snapshot-id"])
        if ref["type"] == "branch" and _tells_of_removed_files(head, services):
            writer = snapshot_after(version, head)
            writer.forget_removed_files()
            addition, *following, _ = writer.finish(same_rows=True)
            moved = branches.move(version.metadata, name, writer.snapshot["snapshot-id"])
            version.apply([addition, *following, moved])


def _without_removed_files(snapshot: Json, version: NextVersion, services: Services) -> Json:
    if not _tells_of_removed_files(snapshot, services):
        return snapshot
    writer = snapshot_after(version, snapshot)
    writer.snapshot = dict(snapshot)
    writer.forget_removed_files()
    writer.finish(same_rows=True)
    return snapshot | {"manifest-list": writer.snapshot["manifest-list"]}


@handler("forget_history")
def forget_history(request: Request, services: Services, backend: Backend) -> dict[str, Any]:
    """Under the pointer lock. All that the table lets go of is "unreferenced", wherever it is.

    Main's snapshots from the sequence number "clean_from" on have none of the rows to erase. The
    others that stay are "spared".
    """
    with Uploads() as uploads:
        version = NextVersion(request, uploads, services, backend)
        if not is_gc_enabled(version.metadata):
            return {"published": None, "snapshots": 0, "spared": []}
        version.load_history()
        version.apply(branches.before_expiry(version.metadata))
        _renew_branches(version, services)
        _remove_snapshots(version, _needed_from(request))
        kept = [_without_removed_files(s, version, services) for s in version.metadata["snapshots"]]
        emptied: Json = {"statistics": [], "partition-statistics": [], "metadata-log": []}
        version.metadata = version.metadata | emptied | {"snapshots": kept}
        published, previous = version.publish(), request["table"]["version"]
        released = Reach(services.metadata, backend.work.check_cancelled).released(
            previous, published["version"], version.base, version.metadata
        )
    published["unreferenced"] = sorted(set(map(canonical, [*released, previous])))
    before, after = ({s["snapshot-id"] for s in some} for some in (version.base["snapshots"], kept))
    line = snapshots.lineage(kept, version.metadata["current-snapshot-id"])
    clean = {s["snapshot-id"] for s in line if s["sequence-number"] >= request["clean_from"]}
    spared = sorted(after - clean)
    return {"published": published, "snapshots": len(before - after), "spared": spared}


def _has_other_rows(
    stored: list[list[DataFile]], table: TableState, services: Services, backend: Backend
) -> bool:
    """Whether some lists of data files hold, deleted or not, a row that the table lacks."""
    theirs = {f["path"]: f for files in stored for f in files if f["path"] not in table.files.paths}
    if not theirs:
        return False
    common = set.intersection(*({file["path"] for file in files} for files in stored))
    own = table.files.only([file for file in table.files.data if file["path"] not in common])
    unnumbered = [file.copy() for file in theirs.values()]
    for file in unnumbered:
        file.pop("first_row", None)
    sides = (TableState(table.definition, files) for files in (FileSet(unnumbered), own))
    query = Query(
        lambda relations: f"FROM (FROM {relations[0]} EXCEPT FROM {relations[1]}) LIMIT 1",
        [Scan(side, list(side.fields)) for side in sides],
    )
    try:
        with services.engine.batches(query, backend.work) as reader:
            return bool(reader.read_all().num_rows)
    except LakeError as error:
        if error.sqlstate == SqlState.QUERY_CANCELED:
            raise
        return True  # its columns have changed too much for a comparison


def _keepers(metadata: Json, request: Request) -> Iterator[tuple[str, str, list[Json]]]:
    """The kind and name of each, and the snapshots with main's earlier rows that it keeps."""
    explained = {metadata["current-snapshot-id"]}
    for name, ref in metadata["refs"].items():
        head = by_id(metadata["snapshots"], "snapshot-id", ref["snapshot-id"])
        base = branches.base(metadata, name) if name in branches.names(metadata) else None
        explained |= {head["snapshot-id"], (base or head)["snapshot-id"]}
        if name != MAIN:
            yield ref["type"], name, [base or head]
    ids, needed_from = set(request["spared"]), _needed_from(request)
    spared = [each for each in metadata["snapshots"] if each["snapshot-id"] in ids]
    yield "pipeline", "", [each for each in spared if each["sequence-number"] >= needed_from]
    others = (each for each in spared if each["snapshot-id"] not in explained)
    yield "stream", "", [each for each in others if each["sequence-number"] < needed_from]


@handler("find_keepers")
def find_keepers(request: Request, services: Services, backend: Backend) -> list[tuple[str, str]]:
    """The kind and name of each that keeps a snapshot with deleted rows."""
    table, store = request["table"], services.metadata
    metadata = with_history(store, history.metadata_of(table, store))
    if not is_gc_enabled(metadata):
        return [("gc", "")]
    state, found = services.tables.resolve(table, backend), []
    for kind, name, kept in _keepers(metadata, request):
        stored = [services.tables.of_snapshot(table, snapshot, backend).data for snapshot in kept]
        head = branches.head(metadata, name) if kind == "branch" else None
        has_deletes = head and services.tables.of_snapshot(table, head, backend).deletes
        if has_deletes or _has_other_rows(stored, state, services, backend):
            found.append((kind, name))
    return found


@handler("clone_has_other_rows")
def clone_has_other_rows(request: Request, services: Services, backend: Backend) -> bool:
    """In any snapshot, other than those it has appended. Without a "table", any row counts."""
    clone, store = request["clone"], services.metadata
    live = services.tables.resolve(clone, backend).files.data
    appended = {vectors.url_of(file) for file in live if "is_appended" in file}
    kept = with_history(store, history.metadata_of(clone, store))["snapshots"]
    if any(_tells_of_removed_files(each, services) for each in kept):
        return True
    stored = [
        [
            f
            for f in services.tables.of_snapshot(clone, each, backend).data
            if f["path"] not in appended
        ]
        for each in kept
    ]
    if not request["table"]:
        return any(stored)
    state = services.tables.resolve(request["table"], backend)
    return _has_other_rows(stored, state, services, backend)
