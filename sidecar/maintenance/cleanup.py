"""Finds and deletes files that nothing needs. The location registry says whose they are.

In these requests, "horizon" is a transaction id below which every transaction had ended when the
backend read the catalog rows that it sends. "table" is a uuid and a location.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pglake.errors import LakeError, SqlState
from pglake.iceberg.properties import is_clone, is_gc_enabled, is_unregistered
from pglake.protocol import Request
from pglake.storage import Storage, local_path
from pglake.storage.urls import canonical
from pglake_sidecar.access.location_registry import (
    Entry,
    LocationRegistry,
    is_after,
    own_transaction,
)
from pglake_sidecar.maintenance.database_copies import entry_of, logging_failure
from pglake_sidecar.maintenance.sharing import Sharing
from pglake_sidecar.metadata.file_names import (
    DROPPED,
    FAILED,
    Origin,
    instance_of,
    is_ours,
    owner_of,
    version_number,
)
from pglake_sidecar.metadata.metadata_store import MetadataStore
from pglake_sidecar.metadata.reachability import Reach
from pglake_sidecar.native.tier import NativeTier
from pglake_sidecar.services import Services
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.wire.work import Work

_DELETE_BATCH = 1000


def _delete(
    urls: Iterable[str], storage: Storage, native: NativeTier, check_cancelled: Callable[[], None]
) -> None:
    remaining = iter(urls)
    while batch := list(islice(remaining, _DELETE_BATCH)):
        check_cancelled()
        storage.delete(batch)
        native.forget(batch)


def _allows_deletion(version: str | None, store: MetadataStore, is_dropped: bool = False) -> bool:
    """A table whose files others may share says so in a property."""
    if not version:
        return True
    try:
        metadata = store.metadata(version)
        return is_gc_enabled(metadata) and not (is_dropped and is_unregistered(metadata))
    except LakeError as error:
        if error.sqlstate not in (SqlState.UNDEFINED_FILE, SqlState.DATA_CORRUPTED):
            raise
        return True


def _correct_marks(
    entry: Entry,
    version: str,
    orphans: dict[str, float],
    storage: Storage,
    registry: LocationRegistry,
) -> None:
    """So that a recovery from the files alone takes `version`. New marks join the orphans.

    A later version is marked and not deleted, since a twin that is not yet known may have made it.
    """
    untrue = [url for url in (version + DROPPED, version + FAILED) if url in orphans]
    later = [url for url in orphans if owner_of(url) == entry.owner and is_after(url, version)]
    if not (untrue or later):
        return
    sharing = Sharing(entry, storage, registry)
    for url in filter(sharing.is_free, untrue):
        storage.delete([url])
        del orphans[url]
    if not sharing.may_have_twin:
        for url in later:
            if url + FAILED not in orphans:
                storage.put(url + FAILED, b"")
                orphans[url + FAILED] = orphans[url]


@handler("find_orphans")
def find_orphans(request: Request, services: Services, backend: Backend) -> list[tuple[str, float]]:
    """What ended transactions wrote and the table does not reach, and when it was written."""
    entry, registry = entry_of(request, services.registry), services.registry
    if request["only_if_written"] and not registry.needs_sweep(entry):
        return []
    is_needed = Reach(services.metadata, backend.work.check_cancelled).needs(request["version"])
    orphans = {}
    for file in services.storage.list(entry.location):
        backend.work.check_cancelled()
        xid = None if is_needed(file.url) else own_transaction(entry, file.url)
        if xid is not None and (xid < request["horizon"] or owner_of(file.url) != entry.owner):
            orphans[file.url] = file.modified
    _correct_marks(entry, request["version"], orphans, services.storage, services.registry)
    services.strays.review(entry, request["horizon"], backend)
    registry.note_sweep(entry, request["horizon"])
    return list(orphans.items())


@handler("delete_files")
def delete_files(
    request: Request, services: Services, work: Work
) -> tuple[list[str], list[str]] | None:
    """Those of "paths" that it deletes, and those that are not to be deleted after all.

    The table's "version" has come to need those, or they are its source's.
    None if the table forbids deletion.
    """
    if not _allows_deletion(request["table"]["version"], services.metadata):
        return None
    is_needed = Reach(services.metadata, work.check_cancelled).needs(request["table"]["version"])
    sharing = Sharing(entry_of(request, services.registry), services.storage, services.registry)
    unneeded = [url for url in request["paths"] if not is_needed(url)]
    free = list(filter(sharing.is_free, unneeded))
    _delete(free, services.storage, services.native, work.check_cancelled)
    has_borrowed = is_clone(services.metadata.metadata(request["table"]["version"]))
    returned = sharing.give_back(unneeded) if has_borrowed else []
    return free, [*filter(is_needed, request["paths"]), *returned]


@handler("mark_dropped")
def mark_dropped(request: Request, storage: Storage, registry: LocationRegistry) -> bool:
    """Not while the table may live on in another database, or its store is out of reach."""
    with suppress(LakeError):
        if Sharing(entry_of(request, registry), storage, registry).is_free(request["version"]):
            storage.put(request["version"] + DROPPED, b"")
            return True
    return False


def clear_table(
    entry: Entry,
    services: Services,
    check_cancelled: Callable[[], None],
    version: str | None = None,
    others: Iterable[str] = (),
) -> list[str]:
    """Delete a table that is gone. Its entry stays while a copy retains some of its files."""
    urls = (file.url for file in services.storage.list(entry.location))
    own = {url for url in urls if own_transaction(entry, url) is not None}
    versions = (url for url in own if url.endswith(".metadata.json") and url + FAILED not in own)
    last = version or max(versions, key=version_number, default=None)
    if not _allows_deletion(last, services.metadata, is_dropped=True):
        own, others = set(), ()
    sharing = Sharing(entry, services.storage, services.registry)
    own.update(sharing.borrowed_lists())
    free = list(filter(sharing.is_free, [*sorted(others), *sorted(own)]))
    _delete(free, services.storage, services.native, check_cancelled)
    # A twin relies on the same retention markers.
    markers = [url for url, marker in sharing.markers.items() if marker.owner == entry.owner]
    is_retaining = bool(markers) and sharing.may_have_twin
    _delete(() if is_retaining else markers, services.storage, services.native, check_cancelled)
    services.strays.forget(entry)
    services.registry.leave(entry, is_cleared=own.issubset(free) and not is_retaining)
    if folder := local_path(entry.location):
        for name in ("data", "metadata", "holds", ""):
            with suppress(OSError):
                Path(folder, name).rmdir()
    return free


def _files_of_others(
    entry: Entry,
    request: Request,
    storage: Storage,
    store: MetadataStore,
    check_cancelled: Callable[[], None],
) -> set[str]:
    """What other engines committed to a table, less what its "heirs" at that location have."""
    reach = Reach(store, check_cancelled)
    stored = {file.url for file in storage.list(entry.location) if not is_ours(file.url)}
    if not stored:
        return set()
    try:
        had = {*request["queued"], *map(canonical, reach.referenced(request["table"]["version"]))}
        for version in request["heirs"]:
            had -= set(map(canonical, reach.referenced(version)))
    except LakeError as error:
        if error.sqlstate != SqlState.UNDEFINED_FILE:
            raise
        return set()  # the engine that dropped the table has purged it too
    return had & stored


@handler("purge_table")
def purge_table(request: Request, services: Services, work: Work) -> list[str]:
    entry, version = entry_of(request, services.registry), request["table"]["version"]
    return clear_table(
        entry,
        services,
        work.check_cancelled,
        version,
        _files_of_others(entry, request, services.storage, services.metadata, work.check_cancelled),
    )


def _purge_when_due(
    entries: Iterable[Entry],
    request: Request,
    services: Services,
    check_cancelled: Callable[[], None],
) -> int:
    """For tables of which the catalog has no trace. Retention counts from when that is noticed."""
    retention = int(request["settings"]["pg_lake_engine.orphaned_file_retention_period"])
    deleted = 0
    for entry in entries:
        if entry.xid >= request["horizon"]:
            continue
        since = time.time() if entry.abandoned is None else entry.abandoned
        with logging_failure("clear", entry.location, check_cancelled):
            if since + retention <= time.time():
                deleted += len(clear_table(entry, services, check_cancelled))
            elif entry.abandoned is None:
                services.registry.update(entry, abandoned=since)
    return deleted


@handler("purge_unknown_tables")
def purge_unknown_tables(request: Request, services: Services, work: Work) -> tuple[int, list[str]]:
    """Those of this database whose uuid is not among the "known".

    Returns the number of files that it has deleted, and the uuids of those that still have some.
    """
    known, owner = set(request["known"]), Origin.parse(request["origin"]).owner
    unknown = [entry for entry in services.registry.entries(owner) if entry.uuid not in known]
    deleted = _purge_when_due(unknown, request, services, work.check_cancelled)
    return deleted, [entry.uuid for entry in unknown if services.registry.find(owner, entry.uuid)]


@handler("review_databases")
def review_databases(request: Request, services: Services, work: Work) -> int:
    """Take over the entries that came with a copied cluster.

    With "purge" it then clears dropped databases, and otherwise renews the others' heartbeats.
    """
    registry, writer = services.registry, Origin.parse(request["origin"])
    instance = instance_of(writer.owner)
    existing = {f"{instance}-{database}" for database in request["databases"]}
    dropped = []
    for entry in registry.entries():
        if instance_of(entry.owner) != instance:
            heir = Origin(f"{instance}-{entry.owner.partition('-')[2]}", writer.xid)
            with logging_failure("retain", entry.location, work.check_cancelled):
                registry.inherit(heir, entry)
                registry.remove(entry)
        elif entry.owner not in existing:
            dropped.append(entry)
        elif not request["purge"]:
            with logging_failure("retain", entry.location, work.check_cancelled):
                registry.renew_heartbeat(entry)
    return (
        _purge_when_due(dropped, request, services, work.check_cancelled) if request["purge"] else 0
    )
