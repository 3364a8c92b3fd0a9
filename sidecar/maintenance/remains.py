"""The steps of a purge that concern a table's location: who else has files there, and its caches.

In these requests, "uuid" is a table's, live or dropped, and "known" has the uuids of all that the
catalog knows. "databases" has this cluster's names by OID. "horizon" is as in cleanup.py.
"""

import time
from collections.abc import Callable, Iterator

from pglake.errors import LakeError, SqlState
from pglake.protocol import Request
from pglake.storage import Storage
from pglake.storage.clouds import place_of
from pglake.storage.urls import canonical
from pglake_sidecar.access.location_registry import Entry, own_transaction
from pglake_sidecar.maintenance.cleanup import clear_table
from pglake_sidecar.maintenance.sharing import Sharing
from pglake_sidecar.metadata.file_names import Origin, instance_of, is_ours, origin
from pglake_sidecar.metadata.reachability import Reach
from pglake_sidecar.services import Services
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.wire.work import Work


def _entry_of(request: Request, services: Services) -> Entry | None:
    owner = Origin.parse(request["origin"]).owner
    return services.registry.find(owner, request["uuid"])


def _is_gone(entry: Entry, request: Request) -> bool:
    """Its table was dropped or never committed, or its database was dropped."""
    own = Origin.parse(request["origin"]).owner
    if entry.owner == own:
        return entry.uuid not in request["known"] and entry.xid < request["horizon"]
    instance, _, database = entry.owner.partition("-")
    return instance == instance_of(own) and database not in request["databases"]


@handler("clear_the_gone")
def clear_the_gone(request: Request, services: Services, work: Work) -> int:
    """The files of all that are gone among a table, its copies and its borrowers. Counts them."""
    if not (own := _entry_of(request, services)):
        return 0
    registry = services.registry
    borrowers = [loan.location for loan in Sharing(own, services.storage, registry).loans]
    entries = [entry for location in borrowers for entry in registry.at(place_of(location))]
    entries += [entry for entry in registry.at(place_of(own.location)) if entry.uuid == own.uuid]
    gone = [entry for entry in entries if _is_gone(entry, request)]
    # A copy's markers must go before its original's files can.
    gone.sort(key=lambda entry: (entry.uuid == own.uuid, entry.owner == own.owner))
    return sum(len(clear_table(entry, services, work.check_cancelled)) for entry in gone)


def _database(owner: str, entry: Entry, request: Request) -> tuple[str, str]:
    instance, _, database = owner.partition("-")
    if instance == instance_of(entry.owner) and database in request["databases"]:
        return "database", request["databases"][database]
    return "cluster", owner


def _holders_of(
    url: str, entry: Entry, sharing: Sharing, request: Request
) -> Iterator[tuple[str, str]]:
    """Of a data file that the table has no use for."""
    loans = [loan for loan in sharing.loans if loan.urls is None or url in loan.urls]
    yield from (("borrower", loan.location) for loan in loans)
    if sharing.is_free_of_copies(url):
        yield from () if loans else [("file", url)]
    elif time.time() < entry.doubted_until:
        yield "reboot", ""
    elif sharing.may_have_twin or entry.held_before:
        yield "twin", ""
    else:
        writer = origin(url, entry.location, entry.uuid)
        owners = {marker.owner for marker in sharing.markers.values()}
        owners |= {writer.owner} if writer else set(entry.forebears)
        others = [_database(owner, entry, request) for owner in owners - {entry.owner}]
        yield from others or [("file", url)]


def _exists(url: str, storage: Storage) -> bool:
    try:
        storage.stat(url)
    except LakeError as error:
        return error.sqlstate != SqlState.UNDEFINED_FILE
    return True


def _clear_caches(
    request: Request, is_needed: Callable[[str], bool], services: Services, work: Work
) -> None:
    """Deletion does this too, but not for a file that was in use just then, or is another's."""
    database = Origin.parse(request["origin"]).owner.partition("-")[2]
    services.blocks.discard(f"{database}-")
    services.streams.forget_buffers(f"{database}-")
    native, folder = services.native, f"{request['location']}/"
    native.builder.cancel(request["uuid"], work.check_cancelled)
    copies = native.copies_of(request["uuid"])
    native.discard(copy for copy in copies if not all(map(is_needed, copy.contents["files"])))
    for url, _, _ in services.cache.contents():
        if (canonical(url).startswith(folder) or url in request["strays"]) and not is_needed(url):
            services.cache.evict(url)


@handler("find_remains")
def find_remains(request: Request, services: Services, work: Work) -> dict[str, object]:
    """The kind and name of each holder of files that no table at the "location" needs.

    The files in "recent" were let go of after the purge. "strays" are former files elsewhere.
    """
    reach = Reach(services.metadata, work.check_cancelled)
    tests = [reach.needs(version) for version in request["versions"]]

    def is_needed(url: str) -> bool:
        return any(test(url) for test in tests)

    _clear_caches(request, is_needed, services, work)
    strays = [url for url in request["strays"] if _exists(url, services.storage)]
    holders = {("file", url) for url in strays}
    if entry := _entry_of(request, services):
        sharing, recent = (
            Sharing(entry, services.storage, services.registry),
            set(request["recent"]),
        )
        for url in (file.url for file in services.storage.list(f"{entry.location}/data/")):
            work.check_cancelled()
            is_new = (own_transaction(entry, url) or 0) >= request["horizon"] or url in recent
            is_anothers = is_ours(url) and not origin(url, entry.location, entry.uuid)
            if not (is_new or is_anothers or is_needed(url)):
                holders.update(_holders_of(url, entry, sharing, request))
    return {"holders": sorted(holders), "gone": sorted(set(request["strays"]) - set(strays))}
