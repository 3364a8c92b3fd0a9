"""The second tier of the cache: which native copies exist, and who is reading them.

No data file is in two copies. A copy that is given up stays on disk until its last reader is done.
"""

import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb
from pglake_sidecar.conversation import Conversation
from pglake_sidecar.file_sets import Mask
from pglake_sidecar.integrity import stamp_of
from pglake_sidecar.native_builder import Builder
from pglake_sidecar.native_copies import Copy, Coverage
from pglake_sidecar.tables import TableState

from pglake.protocol import DataFile, Field

if TYPE_CHECKING:
    from pglake_sidecar.services import Services

#: The part of the cache that copies may take. Parquet files have whatever they leave.
_SHARE = 0.75
#: Each is an open file and an attached database.
_MOST_COPIES = 500
#: Copies in recent use are not evicted for others, or two large tables would take turns for ever.
_IDLE_SECONDS = 600


class NativeTier:
    def __init__(self, folder: Path, services: "Services") -> None:
        self._services = services
        self._lock = threading.RLock()
        #: By table uuid. The lists are replaced, never changed.
        self._copies: dict[str, list[Copy]] = {}
        self.used = 0
        #: Files that queries found here, and did not.
        self.hits = self.misses = 0
        self.builder = Builder(folder.absolute(), self, services)

    def __len__(self) -> int:
        return len(self._all())

    @property
    def limit(self) -> int:
        return int(self._services.settings.cache_size * _SHARE)

    def copies_of(self, uuid: str) -> list[Copy]:
        return self._copies.get(uuid, [])

    def use(
        self,
        state: TableState,
        fields: list[Field],
        wanted: Mask,
        talk: Conversation,
        held: ExitStack,
    ) -> list[Coverage]:
        """The copies that have these fields of some wanted files, until `held` is closed."""
        found = []
        for copy in self.copies_of(state.definition["uuid"]):
            if not copy.has(fields) or not self._pin(copy):
                continue
            held.callback(self._unpin, copy)
            try:
                coverage = copy.coverage(state.files, self._services.deletes, talk)
            except duckdb.Error:
                self.discard([copy])
                continue
            if covered := int((coverage.files & wanted).sum()):
                self.hits += covered
                found.append(coverage)
                copy.last_used = time.monotonic()
                if state.is_current and (coverage.dead or len(coverage.deleted)):
                    self.builder.note_filtered_read(state, copy)
        return found

    def note_reads(self, state: TableState, files: list[DataFile]) -> None:
        """These files had to be read as Parquet."""
        self.misses += len(files)
        if state.is_current:
            self.builder.note_reads(state, files)

    def add(self, copy: Copy) -> bool:
        """It replaces every copy that shares a file with it, if there is room."""
        with self._lock:
            uuid, files = copy.contents["uuid"], copy.contents["files"].keys()
            self.used += copy.size
            self.discard(
                c for c in self.copies_of(uuid) if not files.isdisjoint(c.contents["files"])
            )
            fits = self.make_room(0)
            self._copies[uuid] = sorted([*self.copies_of(uuid), copy], key=lambda c: c.first_row)
            if not fits:
                self.discard([copy])
            self._share()
            return fits

    def discard(self, copies: Iterable[Copy]) -> None:
        with self._lock:
            for copy in copies:
                uuid = copy.contents["uuid"]
                if copy not in self.copies_of(uuid):
                    continue
                self._copies[uuid] = [other for other in self._copies[uuid] if other is not copy]
                if not self._copies[uuid]:
                    del self._copies[uuid]
                self.used -= copy.size
                if not copy.pins:
                    copy.remove()
            self._share()

    def forget(self, urls: set[str]) -> None:
        self.discard(copy for copy in self._all() if not urls.isdisjoint(copy.contents["files"]))

    def make_room(self, size: int, idle_seconds: float = _IDLE_SECONDS) -> bool:
        """Evicts nothing unless that makes the room."""
        with self._lock:
            copies = sorted(self._all(), key=lambda copy: copy.last_used)
            excess, surplus = self.used + size - self.limit, len(copies) + 1 - _MOST_COPIES
            victims: list[Copy] = []
            for copy in copies:
                is_enough = excess <= 0 and len(victims) >= surplus
                if is_enough or time.monotonic() - copy.last_used < idle_seconds:
                    break
                victims.append(copy)
                excess -= copy.size
            if excess > 0 or len(victims) < surplus:
                return False
            self.discard(victims)
            return True

    def fit_limit(self) -> None:
        """Shrinks both tiers to the size that the settings now allow."""
        self.make_room(0, idle_seconds=0)
        self._share()

    def _all(self) -> list[Copy]:
        with self._lock:
            return [copy for copies in self._copies.values() for copy in copies]

    def _share(self) -> None:
        self._services.cache.resize(max(self._services.settings.cache_size - self.used, 0))

    def _pin(self, copy: Copy) -> bool:
        if stamp_of(copy.path) != copy.stamp:
            self.discard([copy])
        with self._lock:
            is_kept = copy in self.copies_of(copy.contents["uuid"])
            copy.pins += is_kept
            return is_kept

    def _unpin(self, copy: Copy) -> None:
        with self._lock:
            copy.pins -= 1
            if not copy.pins and copy not in self.copies_of(copy.contents["uuid"]):
                copy.remove()
