"""Which other databases and clones use a table's location, and so which files may be deleted."""

import re
import time
from functools import cached_property

from pglake.storage import Storage
from pglake_sidecar.access import borrowed_files
from pglake_sidecar.access.borrowed_files import Loan
from pglake_sidecar.access.location_registry import Entry, LocationRegistry, own_transaction
from pglake_sidecar.metadata.file_names import STEM, Origin, is_inside, is_ours

_MARKER = re.compile(STEM)
_BORROWED = re.compile(STEM + re.escape(borrowed_files.LIST))


def _is_list(url: str) -> bool:
    return url.endswith(borrowed_files.LIST)


class Sharing:
    """What one listing of `<location>/holds/` tells."""

    def __init__(self, entry: Entry, storage: Storage, registry: LocationRegistry) -> None:
        self._registry, self._storage = registry, storage
        self._entry = entry = registry.on_this_machine(entry)
        heartbeats, folder = registry.heartbeats(entry), f"{entry.location}/holds/"
        # A renewal may overtake the listing.
        self._own_heartbeats = heartbeats.own()
        self._urls = [file.url for file in storage.list(folder)]
        self._own_heartbeats |= heartbeats.own()
        found = ((url, _MARKER.fullmatch(url, len(folder))) for url in self._urls)
        #: By URL.
        self.markers = {
            url: Origin(marker["owner"], int(marker["xid"]))
            for url, marker in found
            if marker and marker["table"] == entry.uuid[:8]
        }
        #: Whether another machine writes under this database's name, or has had no time to show it.
        self.may_have_twin = (
            bool(self.heartbeats_of(entry.owner)) or time.time() < entry.doubted_until
        )
        others = [marker.xid for marker in self.markers.values() if marker.owner != entry.owner]
        self._retained_before = max([entry.held_before, *others])
        self._is_alone = not self._retained_before and (entry.is_successor or not self.markers)

    def heartbeats_of(self, owner: str) -> list[str]:
        """Less those that this database made."""
        heartbeats = self._registry.heartbeats(self._entry._replace(owner=owner))
        return [
            url
            for url in self._urls
            if heartbeats.is_heartbeat(url) and url not in self._own_heartbeats
        ]

    @cached_property
    def loans(self) -> list[Loan]:
        return borrowed_files.loans(self._entry.location, self._urls, self._storage)

    def borrowed_lists(self) -> dict[str, bool]:
        """Of a clone, those that this database looks after, and whether no other needs them."""
        owners, start = (self._entry.owner, *self._entry.adopted), len(self._entry.location)
        found = ((url, _BORROWED.fullmatch(url, start + len("/holds/"))) for url in self._urls)
        return {
            url: int(name["xid"]) >= self._retained_before and not self.may_have_twin
            for url, name in found
            if name and name["table"] == self._entry.uuid[:8] and name["owner"] in owners
        }

    def give_back(self, urls: list[str]) -> list[str]:
        """Those of these files that are other tables', unless another database needs them."""
        borrowed = [url for url in urls if not url.startswith(f"{self._entry.location}/")]
        lists = self.borrowed_lists()
        if not borrowed or sum(lists.values()) < sum(map(_is_list, self._urls)):
            return []
        for url in lists:
            borrowed_files.give_back(url, set(borrowed), self._storage)
        return borrowed

    def is_free(self, url: str) -> bool:
        """Whether no other database or clone can need a file, once this table does not."""
        if _is_list(url):
            return self.borrowed_lists().get(url, False)
        is_lent = any(loan.urls is None or url in loan.urls for loan in self.loans)
        return not is_lent and self.is_free_of_copies(url)

    def is_free_of_copies(self, url: str) -> bool:
        if self.may_have_twin:
            return False
        if (xid := own_transaction(self._entry, url)) is not None:
            return xid >= self._retained_before
        # The names that other engines give do not tell which copy a file was written for.
        return self._is_alone and is_inside(url, self._entry.location) and not is_ours(url)
