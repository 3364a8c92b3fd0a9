"""Finds and deletes files that nothing needs. `ledger` says whose they are.

In these requests, "horizon" is a transaction id below which every transaction had ended when the
backend read the catalog rows that it sends. "table" is a uuid and a location.
"""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pglake_sidecar.file_names import (
    DROPPED,
    FAILED,
    Origin,
    instance_of,
    is_ours,
    owner_of,
    version_number,
)
from pglake_sidecar.maintenance.copies import entry_of
from pglake_sidecar.maintenance.ledger import Entry, own_transaction
from pglake_sidecar.maintenance.reachability import Reach
from pglake_sidecar.server import Conversation, handler

from pglake.errors import LakeError, SqlState
from pglake.protocol import Request
from pglake.storage import local_path
from pglake.storage.urls import canonical

_DELETE_BATCH = 1000
_log = logging.getLogger(__name__)


def _delete(urls: Iterable[str], talk: Conversation) -> None:
    remaining = iter(urls)
    while batch := list(islice(remaining, _DELETE_BATCH)):
        talk.check_cancelled()
        talk.services.storage.delete(batch)
        talk.services.forget(batch)


def _is_after(url: str, version: str) -> bool:
    return url.endswith(".metadata.json") and 0 <= version_number(version) < version_number(url)


def _correct_marks(
    entry: Entry, version: str, orphans: dict[str, float], talk: Conversation
) -> None:
    """So that a recovery from the files alone takes `version`. New marks join the orphans.

    A later version is marked and not deleted, since a twin that is not yet known may have made it.
    """
    untrue = [url for url in (version + DROPPED, version + FAILED) if url in orphans]
    later = [url for url in orphans if owner_of(url) == entry.owner and _is_after(url, version)]
    if not (untrue or later):
        return
    is_free = talk.services.ledger.is_free(entry)
    for url in filter(is_free, untrue):
        talk.services.storage.delete([url])
        del orphans[url]
    if not talk.services.ledger.stamps(entry).of_twins():
        for url in later:
            if url + FAILED not in orphans:
                talk.services.storage.put(url + FAILED, b"")
                orphans[url + FAILED] = orphans[url]


@handler("find_orphans")
def find_orphans(request: Request, talk: Conversation) -> list[tuple[str, float]]:
    """What ended transactions wrote and the table does not reach, and when it was written."""
    entry, ledger = entry_of(request, talk), talk.services.ledger
    if request["only_if_written"] and not ledger.needs_sweep(entry):
        return []
    is_needed = Reach(talk.services.metadata, talk).needs(request["version"])
    orphans = {}
    for file in talk.services.storage.list(entry.location):
        talk.check_cancelled()
        xid = None if is_needed(file.url) else own_transaction(entry, file.url)
        if xid is not None and (xid < request["horizon"] or owner_of(file.url) != entry.owner):
            orphans[file.url] = file.modified
    _correct_marks(entry, request["version"], orphans, talk)
    ledger.note_sweep(entry, request["horizon"])
    return list(orphans.items())


@handler("delete_files")
def delete_files(request: Request, talk: Conversation) -> tuple[list[str], list[str]]:
    """Those of "paths" that it deletes, and those that the table's "version" has come to need."""
    is_needed = Reach(talk.services.metadata, talk).needs(request["table"]["version"])
    is_free = talk.services.ledger.is_free(entry_of(request, talk))
    free = [url for url in request["paths"] if is_free(url) and not is_needed(url)]
    _delete(free, talk)
    return free, list(filter(is_needed, request["paths"]))


@handler("mark_dropped")
def mark_dropped(request: Request, talk: Conversation) -> bool:
    """Not while the table may live on in another database, or its store is out of reach."""
    with suppress(LakeError):
        if talk.services.ledger.is_free(entry_of(request, talk))(request["version"]):
            talk.services.storage.put(request["version"] + DROPPED, b"")
            return True
    return False


def _purge(entry: Entry, talk: Conversation) -> list[str]:
    """Delete a table that is gone. Its entry stays while a copy holds some of its files."""
    ledger = talk.services.ledger
    urls = (file.url for file in talk.services.storage.list(entry.location))
    own = [url for url in urls if own_transaction(entry, url) is not None]
    free = list(filter(ledger.is_free(entry), own))
    _delete(free, talk)
    _delete([url for url, hold in ledger.holds(entry).items() if hold.owner == entry.owner], talk)
    ledger.stamps(entry).withdraw()
    if len(free) == len(own):
        ledger.remove(entry)
    if folder := local_path(entry.location):
        for name in ("data", "metadata", "holds", ""):
            with suppress(OSError):
                Path(folder, name).rmdir()
    return free


def _files_of_others(entry: Entry, request: Request, talk: Conversation) -> list[str]:
    """What other engines committed to a table, less what its "heirs" at that location have."""
    reach = Reach(talk.services.metadata, talk)
    stored = {
        file.url for file in talk.services.storage.list(entry.location) if not is_ours(file.url)
    }
    if not stored:
        return []
    try:
        had = {*request["queued"], *map(canonical, reach.referenced(request["table"]["version"]))}
        for version in request["heirs"]:
            had -= set(map(canonical, reach.referenced(version)))
    except LakeError as error:
        if error.sqlstate != SqlState.UNDEFINED_FILE:
            raise
        return []  # the engine that dropped the table has purged it too
    return sorted(filter(talk.services.ledger.is_free(entry), had & stored))


@handler("purge_table")
def purge_table(request: Request, talk: Conversation) -> list[str]:
    entry = talk.services.ledger.save(entry_of(request, talk)._replace(abandoned=0.0))
    others = _files_of_others(entry, request, talk)
    _delete(others, talk)
    return others + _purge(entry, talk)


def _purge_when_due(entries: Iterable[Entry], request: Request, talk: Conversation) -> int:
    """For tables of which the catalog has no trace. Retention counts from when that is noticed."""
    retention = int(request["settings"]["pg_lake_engine.orphaned_file_retention_period"])
    deleted = 0
    for entry in entries:
        if entry.xid >= request["horizon"]:
            continue
        if entry.abandoned is None:
            entry = talk.services.ledger.save(entry._replace(abandoned=time.time()))
        if (entry.abandoned or 0) + retention <= time.time():
            try:
                deleted += len(_purge(entry, talk))
            except LakeError as error:
                talk.check_cancelled()
                _log.warning('could not clear "%s": %s', entry.location, error.message)
    return deleted


@handler("purge_unknown_tables")
def purge_unknown_tables(request: Request, talk: Conversation) -> int:
    """Those of this database whose uuid is not among the "known"."""
    known, owner = set(request["known"]), Origin.parse(request["writer"]).owner
    unknown = (entry for entry in talk.services.ledger.entries(owner) if entry.uuid not in known)
    return _purge_when_due(unknown, request, talk)


@handler("review_databases")
def review_databases(request: Request, talk: Conversation) -> int:
    """Take over the entries that came with a copied cluster, and clear dropped databases."""
    ledger, writer = talk.services.ledger, Origin.parse(request["writer"])
    instance = instance_of(writer.owner)
    existing = {f"{instance}-{database}" for database in request["databases"]}
    dropped = []
    for entry in ledger.entries():
        if instance_of(entry.owner) != instance:
            heir = Origin(f"{instance}-{entry.owner.partition('-')[2]}", writer.xid)
            try:
                ledger.inherit(heir, entry)
                ledger.remove(entry)
            except LakeError as error:
                _log.warning('could not hold "%s": %s', entry.location, error.message)
        elif entry.owner not in existing:
            dropped.append(entry)
    return _purge_when_due(dropped, request, talk) if request["purge"] else 0
