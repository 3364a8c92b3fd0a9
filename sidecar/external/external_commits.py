"""Commits of other engines: what one would change, and the catalog rows that follow from it.

A commit is the "url" of the next metadata file, or "updates" and "requirements". "version" is the
metadata file that it follows, or null for a new table.
"""

from collections.abc import Callable
from typing import Any

from pglake.errors import LakeError, invalid, unsupported
from pglake.iceberg import evolution, history_files, outlines, vectors
from pglake.iceberg.metadata import current_snapshot, empty, serialize
from pglake.iceberg.properties import is_gc_enabled
from pglake.iceberg.schemas import Json, with_plain_defaults
from pglake.iceberg.snapshots import lacking
from pglake.iceberg.updates import apply_updates
from pglake.protocol import DataFile, Outline, Published, Request
from pglake.storage import Storage
from pglake.storage.urls import canonical
from pglake_sidecar.access.location_registry import Entry
from pglake_sidecar.access.path_checks import PathCheck
from pglake_sidecar.access.protected_paths import ProtectedPaths
from pglake_sidecar.access.table_locations import TableLocations
from pglake_sidecar.metadata import external_files
from pglake_sidecar.metadata.file_names import FileNames, Origin, is_ours
from pglake_sidecar.metadata.history_store import VersionWriter, with_history
from pglake_sidecar.metadata.metadata_store import MetadataStore
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.pending.write_settings import WriteSettings
from pglake_sidecar.services import Services
from pglake_sidecar.table.external_tables import read_metadata
from pglake_sidecar.table.tables import Tables
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.writing.publishing import Step, outcome
from pglake_sidecar.writing.row_identity import identify_rows
from pglake_sidecar.writing.snapshot_writer import SnapshotWriter

#: What whoever may change a table's rows may change of its metadata. The rest is the owner's.
_ROW_KEYS = (
    "last-sequence-number",
    "last-updated-ms",
    "current-snapshot-id",
    "snapshots",
    "snapshot-log",
    "metadata-log",
    "refs",
    # Trino brings these up to date with every INSERT.
    "statistics",
    "partition-statistics",
    "location",
)


def _invalid(detail: str) -> LakeError:
    return invalid("invalid table commit", detail=detail)


def _base(request: Request, store: MetadataStore) -> Json | None:
    return store.metadata(request["version"]) if request["version"] else None


def _updated(request: Request, store: MetadataStore) -> tuple[Json | None, Json, bool]:
    """The metadata before and after "updates", and whether it took the history to apply them."""
    base, updates = _base(request, store), request["updates"]
    if has_history := bool(base and history_files.are_needed_for(updates, base)):
        base = base and with_history(store, base)
    metadata = apply_updates(base, updates, request["requirements"], request["version"])
    return base, metadata, has_history


def _comparable(base: Json, metadata: Json, store: MetadataStore) -> tuple[Json, Json]:
    """With their history, unless it is the same."""
    if history_files.listed(base) == history_files.listed(metadata):
        return base, metadata
    return with_history(store, base), with_history(store, metadata)


def _proposed(request: Request, storage: Storage, store: MetadataStore) -> tuple[Json | None, Json]:
    """The metadata before and after."""
    if "url" in request:
        return _base(request, store), read_metadata(request["url"], storage)
    return _updated(request, store)[:2]


def _check_lineage(base: Json, metadata: Json, url: str | None) -> None:
    if metadata["table-uuid"] != base["table-uuid"]:
        raise _invalid("The metadata is that of another table.")
    if canonical(metadata["location"]).rstrip("/") != canonical(base["location"]).rstrip("/"):
        raise unsupported("the location of an Iceberg table cannot be changed")
    counters = ("format-version", "last-sequence-number", "last-column-id", "next-row-id")
    is_earlier = any(entry["metadata-file"] == url for entry in base["metadata-log"])
    if is_earlier or any(metadata.get(key, 0) < base.get(key, 0) for key in counters):
        raise _invalid("The metadata is older than the table's.")


def _meaning(value: Any) -> Any:
    """Without what differs between writers that say the same."""
    if isinstance(value, dict):
        members = (with_plain_defaults(value) if "required" in value else value).items()
        return {key: _meaning(item) for key, item in members if item not in (None, [])}
    if isinstance(value, list):
        return list(map(_meaning, value))
    return value.replace(" ", "") if str(value).startswith("decimal(") else value


def _takes_owner(base: Json, metadata: Json) -> bool:
    def tags(of: Json) -> Json:
        return {name: ref for name, ref in of["refs"].items() if ref["type"] == "tag"}

    def owned(of: Json) -> Any:
        return _meaning([tags(of), *(of[key] for key in empty() if key not in _ROW_KEYS)])

    loses_history = lacking(base, metadata) or base["refs"].keys() - metadata["refs"].keys()
    return bool(loses_history) or owned(base) != owned(metadata)


def _difference(
    base: Json,
    metadata: Json,
    path_check: PathCheck,
    storage: Storage,
    store: MetadataStore,
    check_cancelled: Callable[[], None],
) -> tuple[list[DataFile], list[str]]:
    """The files that come and the paths that go. Manifests that stay are not read."""
    before = {m["manifest_path"]: m for m in store.manifests(current_snapshot(base))}
    fresh = lacking(metadata, base)
    path_check.check(snapshot["manifest-list"] for snapshot in fresh)
    listed = store.manifests(current_snapshot(metadata))
    after = {manifest["manifest_path"]: manifest for manifest in listed}
    going = [manifest for url, manifest in before.items() if after.get(url) != manifest]
    coming = [manifest for manifest in listed if before.get(manifest["manifest_path"]) != manifest]
    old = {file["path"]: file["sequence"] for file in store.listed(base, going, check_cancelled)}

    # Any snapshot can be queried, and not only the current one.
    for url in {m["manifest_path"] for s in fresh for m in store.manifests(s)} - before.keys():
        check_cancelled()
        path_check.check([url])
        path_check.check(store.live_paths(url))
    files = store.listed(metadata, coming, check_cancelled)
    new = {file["path"]: file["sequence"] for file in files}
    path_check.check(map(vectors.url_of, files))
    if len(new) < len(files) or len(after) < len(listed):
        raise _invalid("Its snapshot has a file twice.")
    if any(sequence > metadata["last-sequence-number"] for sequence in new.values()):
        raise _invalid("A file has a sequence number that the table has not reached.")
    added = [file for file in files if old.get(file["path"]) != file["sequence"]]
    if metadata["format-version"] < 3 and any("span" in file for file in added):
        raise _invalid("Format version 2 has no deletion vectors.")
    external_files.check_footers(metadata, added, storage, check_cancelled)
    return added, [path for path, sequence in old.items() if new.get(path) != sequence]


def _with_merged_manifests(
    metadata: Json,
    request: Request,
    names: FileNames,
    uploads: Uploads,
    store: MetadataStore,
    locations: TableLocations,
    tables: Tables,
    backend: Backend,
) -> Json:
    """Streaming writers and pyiceberg never merge, so each manifest list would be longer.

    A mirror, in which "gc.enabled" is false, stays as it was sent.
    """
    definition = tables.definition(request["table"], backend)
    settings = WriteSettings(request, definition)
    if settings.merge_on_write and is_gc_enabled(metadata):
        base = _base(request, store) or empty()
        PathCheck(definition["location"], locations, backend).check_manifests(base, store)
        writer = SnapshotWriter(
            metadata, names, settings, uploads, store, backend.work.check_cancelled
        )
        if writer.merge(settings.manifests_to_merge):
            return apply_updates(metadata, writer.finish(same_rows=True))
    return metadata


@handler("outline")
def outline(request: Request, storage: Storage, store: MetadataStore) -> Outline:
    """Of a table that is not yet in the catalog."""
    with external_files.distrusted("the commit"):
        return outlines.outline(_proposed(request | {"version": None}, storage, store)[1])


@handler("examine_commit")
def examine_commit(
    request: Request,
    storage: Storage,
    store: MetadataStore,
    locations: TableLocations,
    backend: Backend,
) -> dict[str, Any]:
    """Needs no lock. "location" is the table's."""
    path_check = PathCheck(request["location"], locations, backend)
    if request["version"] is None:
        ProtectedPaths(locations, backend, write=True).check([request["location"]])
    with external_files.distrusted("the commit"):
        path_check.check([request["url"]] if "url" in request else [])
        base, metadata = _proposed(request, storage, store)
        shape = outlines.outline(metadata)
        if shape["unwritable"]:
            return {"outline": shape}
        if base:
            _check_lineage(base, metadata, request.get("url"))
            if evolution.contradicts_primary_key(base, metadata):
                raise unsupported(
                    "the identifier fields of a table with a primary key cannot be changed",
                    hint="Change the primary key in Postgres.",
                )
        before, after = base or empty(), metadata
        if "url" in request:
            path_check.check(history_files.urls(metadata))
            before, after = _comparable(before, after, store)
        added, removed = _difference(
            before, after, path_check, storage, store, backend.work.check_cancelled
        )
        if "url" in request:
            store.remember_metadata(request["url"], metadata)
        return {
            "outline": shape,
            "reshapes": bool(
                base and shape != outlines.outline(base) | {"location": shape["location"]}
            ),
            "takes_owner": bool(base and _takes_owner(base, metadata)),
            "has_other_snapshots": any(
                snapshot["snapshot-id"] != metadata["current-snapshot-id"]
                for snapshot in lacking(after, before)
            ),
            "added": added,
            "removed": removed,
        }


@handler("accept_commit")
def accept_commit(request: Request, services: Services, backend: Backend) -> Published:
    """Under the pointer lock, with the "changes" that "examine_commit" has found."""
    previous = request["table"]["version"]
    request = request | {"version": previous}
    definition = services.tables.definition(request["table"], backend)
    if version := request.get("url"):
        metadata = services.metadata.metadata(version)
    else:
        base, metadata, has_history = _updated(request, services.metadata)
    if not (previous or metadata["metadata-log"] or (version and is_ours(version))):
        # Made for this catalog, so it shares its files with no other.
        writer = Origin.parse(request["origin"])
        services.registry.save(
            Entry(writer.owner, definition["uuid"], definition["location"], writer.xid)
        )
    names = services.registry.names(request, definition)
    changes = request["changes"]
    identified = identify_rows(changes, request, services, backend)
    with external_files.distrusted("the commit"), Uploads() as uploads:
        if version:
            both = _comparable(
                _base(request, services.metadata) or empty(), metadata, services.metadata
            )
            step = Step(previous, version, *both, len(serialize(metadata)))
        else:
            if previous and changes["added"]:
                metadata = _with_merged_manifests(
                    metadata,
                    request,
                    names,
                    uploads,
                    services.metadata,
                    services.locations,
                    services.tables,
                    backend,
                )
            written = services.streams.versions(request["transaction"])
            files = VersionWriter(
                written,
                previous,
                names,
                uploads,
                services.storage,
                services.metadata,
                backend.work.check_cancelled,
            )
            files.write(metadata, has_history)
            step = Step(previous, files.url, base or empty(), metadata, files.size)
        result = outcome(
            step, definition, identified, services.metadata, backend.work.check_cancelled
        )
    services.tables.advance(request["table"]["relid"], previous, result)
    return result
