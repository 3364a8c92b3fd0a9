"""What the lake_iceberg functions show of a metadata file, as rows."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from pglake.errors import LakeError, SqlState, invalid
from pglake.iceberg import branches, history_files, snapshots, values
from pglake.iceberg.manifests import DATA
from pglake.iceberg.metadata import current_snapshot, serialize
from pglake.iceberg.schemas import primitive_types
from pglake.protocol import Request
from pglake.storage import Storage, local_path
from pglake_sidecar.access.protected_paths import ProtectedPaths
from pglake_sidecar.access.table_locations import TableLocations
from pglake_sidecar.metadata.external_files import GuardedStorage, distrusted
from pglake_sidecar.metadata.history_store import with_history
from pglake_sidecar.metadata.metadata_store import MetadataStore
from pglake_sidecar.metadata.reachability import Reach
from pglake_sidecar.table.attached_versions import metadata_of
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.wire.work import Work

Rows = Iterator[tuple[Any, ...]]

_CONTENTS = ("DATA", "POSITION_DELETES", "EQUALITY_DELETES")
#: Java's default age is the largest long.
_NEVER_MS = 1 << 47


def _confine(url: str, protected: ProtectedPaths, named: str) -> None:
    """The right to read a URL is none to read the server files that it names, nor the reverse."""
    if (local_path(named) is None) != (local_path(url) is None):
        message = f'metadata refers to "{named}", in another kind of storage'
        raise LakeError(SqlState.INSUFFICIENT_PRIVILEGE, message)
    protected.check([named])


def _metadata(url: str, store: MetadataStore, _: Work) -> Rows:
    yield (serialize(with_history(store, store.metadata(url))).decode(),)


def _snapshots(url: str, store: MetadataStore, _: Work) -> Rows:
    for snapshot in with_history(store, store.metadata(url))["snapshots"]:
        moment = str(np.datetime64(snapshot["timestamp-ms"], "ms"))
        yield (
            snapshot["sequence-number"],
            snapshot["snapshot-id"],
            moment,
            snapshot["manifest-list"],
            (snapshot.get("summary") or {}).get("operation"),
            *snapshots.row_counts(snapshot),
        )


def _tags(url: str, store: MetadataStore, _: Work) -> Rows:
    refs = store.metadata(url)["refs"].items()
    return ((name, ref["snapshot-id"]) for name, ref in refs if ref["type"] == "tag")


def _branches(url: str, store: MetadataStore, _: Work) -> Rows:
    metadata = with_history(store, store.metadata(url))
    for name in branches.names(metadata):
        head, base = branches.head(metadata, name), branches.base(metadata, name)
        end = branches.expiry_ms(metadata, name)
        moment = end and (f"{np.datetime64(end, 'ms')}Z" if end < _NEVER_MS else "infinity")
        yield name, head["snapshot-id"], base and base["snapshot-id"], moment


def _files(url: str, store: MetadataStore, work: Work) -> Rows:
    metadata = store.metadata(url)
    for manifest in store.manifests(current_snapshot(metadata)):
        work.check_cancelled()
        for entry in store.live_entries(metadata, manifest):
            file = entry["data_file"]
            yield (
                manifest["manifest_path"],
                _CONTENTS[file.get("content", DATA)],
                file["file_path"],
                file["file_format"],
                manifest["partition_spec_id"],
                file["record_count"],
                file["file_size_in_bytes"],
            )


def _data_file_stats(url: str, store: MetadataStore, work: Work) -> Rows:
    metadata = store.metadata(url)
    types = primitive_types(metadata["schemas"])

    def bounds(columns: dict[str, Any], key: str) -> str:
        known = ((i, stats[key]) for i, stats in columns.items() if key in stats)
        return json.dumps({i: values.to_json(types[int(i)], bound) for i, bound in known})

    manifests = store.manifests(current_snapshot(metadata))
    for file in store.listed(metadata, manifests, work.check_cancelled):
        if file["content"] == DATA:
            columns = file["columns"]
            yield file["path"], file["sequence"], bounds(columns, "lower"), bounds(columns, "upper")


def _referenced_files(url: str, store: MetadataStore, work: Work) -> Rows:
    return ((path,) for path in sorted(Reach(store, work.check_cancelled).referenced(url)))


_VIEWS: dict[str, Callable[[str, MetadataStore, Work], Rows]] = {
    "metadata": _metadata,
    "snapshots": _snapshots,
    "tags": _tags,
    "branches": _branches,
    "files": _files,
    "data_file_stats": _data_file_stats,
    "find_all_referenced_files": _referenced_files,
}


@handler("inspect")
def inspect(
    request: Request, storage: Storage, locations: TableLocations, backend: Backend
) -> list[str | None]:
    """Row after row. Nothing is remembered, as a file that a user names may yet change."""
    url = request["url"]
    if request["view"] not in _VIEWS:
        raise invalid(f'unknown view "{request["view"]}"')
    protected = ProtectedPaths(locations, backend, own=url.rpartition("/metadata/")[0])
    if loaded := request.get("loaded"):
        protected = ProtectedPaths(locations, backend, loaded["reader"], is_attached=True)
    check = partial(_confine, url, protected)
    store = MetadataStore(GuardedStorage(storage, check))
    with distrusted(f'"{url}"'):
        if loaded:
            store.remember_metadata(url, metadata_of(loaded, storage))
        for named in history_files.urls(store.metadata(url)):  # which may come from memory
            check(named)
        rows = _VIEWS[request["view"]](url, store, backend.work)
        return [None if value is None else str(value) for row in rows for value in row]
