"""Where each database has files: what must outlive an abort, a crash or a dropped database.

A table is entered before its first file is written. A database deletes only the files that it
wrote itself. One that was copied, from a template or with its whole cluster, leaves a retention
marker in each table's `holds/` folder, which keeps the others from deleting what they wrote before
the copy. For a clone, which cannot tell that it is one, see `clone_heartbeats`.
"""

import json
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pglake.protocol import Definition, Request
from pglake.storage import Storage
from pglake.storage.clouds import place_of
from pglake_sidecar.access.clone_heartbeats import Heartbeats, machine_of
from pglake_sidecar.metadata.file_names import (
    FAILED,
    AttachedNames,
    FileNames,
    Origin,
    origin,
    version_number,
)

_RENEWAL_SECONDS = 3600
#: How long a twin is given to show itself.
_DOUBT_SECONDS = 3 * _RENEWAL_SECONDS


class Entry(NamedTuple):
    """Stored as JSON, under these names."""

    owner: str
    uuid: str
    location: str
    #: The transaction that made the entry.
    xid: int
    #: The databases that this one is known to be a copy of, however far back.
    forebears: Sequence[str] = ()
    #: Those that are gone, and whose files are this database's to delete as well.
    adopted: Sequence[str] = ()
    #: Whether all of them are.
    is_successor: bool = False
    #: When the table was first found to be gone, in seconds since the epoch.
    abandoned: float | None = None
    #: Where the entry was last used; see `machine_of`.
    machine: str = ""
    #: No file is written after this time without a new heartbeat.
    stamp_due: float | None = None
    #: Set when the machine changes. Until then nothing is deleted.
    doubted_until: float = 0
    #: Whether the location has been searched for a twin's versions since the machine changed.
    is_searched: bool = True
    #: A twin that has stopped may need the files of transactions before this one.
    held_before: int = 0


class LocationRegistry:
    def __init__(self, folder: Path, storage: Storage) -> None:
        self._folder, self._storage = folder.absolute(), storage
        self._machine = machine_of(self._folder.parent)
        self._lock = threading.Lock()
        #: By owner and uuid: the newest transaction to write, and the horizon of the last sweep.
        self._written: dict[tuple[str, str], int] = {}
        self._swept: dict[tuple[str, str], int] = {}
        #: Those whose heartbeat has been renewed since the sidecar started.
        self._renewed: set[tuple[str, str]] = set()
        self._entry_locks: dict[tuple[str, str], threading.RLock] = {}
        #: The entries by the place of their location, and then by owner and uuid.
        self._places: dict[str, dict[tuple[str, str], Entry]] = {}
        for entry in self.entries():
            self._index(entry)

    def _index(self, entry: Entry) -> Entry:
        with self._lock:
            self._places.setdefault(place_of(entry.location), {})[entry.owner, entry.uuid] = entry
        return entry

    def has_any_in(self, folders: Iterable[str]) -> bool:
        starts = tuple(f"{place_of(folder)}/" for folder in folders)
        with self._lock:
            return any(its and f"{at}/".startswith(starts) for at, its in self._places.items())

    def places(self) -> dict[str, list[Entry]]:
        with self._lock:
            return {place: list(its.values()) for place, its in self._places.items() if its}

    def at(self, place: str) -> list[Entry]:
        with self._lock:
            return list(self._places.get(place, {}).values())

    def find(self, owner: str, uuid: str) -> Entry | None:
        with suppress(FileNotFoundError):
            return self._read(self._path(owner, uuid))
        return None

    def names(self, request: Request, definition: Definition) -> FileNames:
        """For a transaction that is about to write files."""
        if definition.get("is_attached"):
            # Without an entry, nothing in another catalog's table is ever swept.
            return AttachedNames(definition)
        writer, uuid = Origin.parse(request["origin"]), definition["uuid"]
        version = request.get("table", {}).get("version")
        entry = self.enter(writer, uuid, definition["location"], version)
        if entry.abandoned is not None:  # it has been registered again
            entry = self.update(entry, abandoned=None, xid=writer.xid)
        if _is_heartbeat_due(entry):
            self.renew_heartbeat(entry)
        with self._lock:
            key = writer.owner, uuid
            self._written[key] = max(self._written.get(key, 0), writer.xid)
        return FileNames(definition, request["origin"])

    def enter(self, writer: Origin, uuid: str, location: str, version: str | None = None) -> Entry:
        """`version` is the table's latest, if the request has one."""
        entry = self.on_this_machine(self._find_or_add(writer, uuid, location))
        return self._search_for_twin(entry, version) if version and not entry.is_searched else entry

    def _find_or_add(self, writer: Origin, uuid: str, location: str) -> Entry:
        """A table that has files but no entry yet came with a copy."""
        with suppress(FileNotFoundError):
            return self._read(self._path(writer.owner, uuid))
        if urls := [file.url for file in self._storage.list(f"{location}/metadata")]:
            # A new cluster that has registered the table counts its transactions from the start.
            writers = filter(None, (origin(url, location, uuid) for url in urls))
            xid = max([writer.xid, *(earlier.xid + 1 for earlier in writers)])
            self._storage.put(f"{location}/holds/{uuid[:8]}-{writer.owner}-{xid}", b"")
        with suppress(FileNotFoundError):  # another request may have been quicker
            return self._read(self._path(writer.owner, uuid))
        return self.save(
            Entry(writer.owner, uuid, location, writer.xid, stamp_due=0 if urls else None)
        )

    def on_this_machine(self, entry: Entry) -> Entry:
        """An entry that was last used elsewhere, or before a reboot, may have come with a clone."""
        if entry.machine == self._machine:
            return entry
        with self._lock_of(entry):
            entry = self._latest(entry)
            if entry.machine not in ("", self._machine):  # 0.1.0 did not note it
                until = time.time() + _DOUBT_SECONDS
                entry = entry._replace(doubted_until=until, is_searched=False, stamp_due=0)
            return self.save(entry._replace(machine=self._machine))

    def _search_for_twin(self, entry: Entry, version: str) -> Entry:
        """Before this machine's first commit, a later version may be a twin's that was committed.

        A commit that a power cut ended looks the same, so only what exists now is retained.
        """
        with self._lock_of(entry):
            if (entry := self._latest(entry)).is_searched:
                return entry
            urls = {file.url for file in self._storage.list(f"{entry.location}/metadata")}
            xids = {url: xid for url in urls if (xid := own_transaction(entry, url)) is not None}
            if any(is_after(url, version) and url + FAILED not in urls for url in xids):
                entry = entry._replace(held_before=max(entry.held_before, max(xids.values()) + 1))
            return self.save(entry._replace(is_searched=True))

    def inherit(self, heir: Origin, original: Entry) -> None:
        entry = self.enter(heir, original.uuid, original.location)
        forebears = {*entry.forebears, *original.forebears, original.owner}
        self.update(entry, forebears=sorted(forebears))

    def update(self, entry: Entry, **changes: Any) -> Entry:
        with self._lock_of(entry):
            return self.save(self._latest(entry)._replace(**changes))

    def save(self, entry: Entry) -> Entry:
        if entry.stamp_due is None:
            entry = entry._replace(stamp_due=time.time() + _RENEWAL_SECONDS)
        entry = entry._replace(machine=entry.machine or self._machine)
        self._storage.put(
            str(self._path(entry.owner, entry.uuid)), json.dumps(entry._asdict()).encode()
        )
        return self._index(entry)

    def remove(self, entry: Entry) -> None:
        self._path(entry.owner, entry.uuid).unlink(missing_ok=True)
        with self._lock:
            for noted in (self._written, self._swept, self._entry_locks):
                noted.pop((entry.owner, entry.uuid), None)
            self._renewed.discard((entry.owner, entry.uuid))
            self._places.get(place_of(entry.location), {}).pop((entry.owner, entry.uuid), None)

    def entries(self, owner: str = "*") -> Iterator[Entry]:
        for path in sorted(self._folder.glob(f"{owner}.*.json")):
            with suppress(FileNotFoundError):
                yield self._read(path)

    def needs_sweep(self, entry: Entry) -> bool:
        key = entry.owner, entry.uuid
        return self._written.get(key, 0) >= self._swept.get(key, 0)

    def note_sweep(self, entry: Entry, horizon: int) -> None:
        self._swept[entry.owner, entry.uuid] = horizon

    def heartbeats(self, entry: Entry) -> Heartbeats:
        stem = f"{entry.location}/holds/{entry.uuid[:8]}-{entry.owner}."
        return Heartbeats(stem, self._path(entry.owner, entry.uuid).with_suffix(""), self._storage)

    def renew_heartbeat(self, entry: Entry) -> None:
        """If that is due, and once after each start."""
        key = entry.owner, entry.uuid
        with self._lock_of(entry):
            entry = self.on_this_machine(self._latest(entry))
            is_in_use = self._path(*key).exists() and entry.abandoned is None
            if is_in_use and (key not in self._renewed or _is_heartbeat_due(entry)):
                self.heartbeats(entry).renew()
                self.update(entry, stamp_due=None)
                self._renewed.add(key)

    def leave(self, entry: Entry, is_cleared: bool) -> None:
        """The table is gone. Unless its files are too, the entry stays for the next purge."""
        with self._lock_of(entry):
            self.heartbeats(entry).withdraw()
            if is_cleared:
                self.remove(entry)
            elif entry.abandoned != 0:
                self.update(entry, abandoned=0, stamp_due=0)

    def _path(self, owner: str, uuid: str) -> Path:
        return self._folder / f"{owner}.{uuid}.json"

    def _lock_of(self, entry: Entry) -> threading.RLock:
        with self._lock:
            return self._entry_locks.setdefault((entry.owner, entry.uuid), threading.RLock())

    def _latest(self, entry: Entry) -> Entry:
        with suppress(FileNotFoundError):
            return self._read(self._path(entry.owner, entry.uuid))
        return entry

    @staticmethod
    def _read(path: Path) -> Entry:
        return Entry(**json.loads(path.read_bytes()))


def _is_heartbeat_due(entry: Entry) -> bool:
    return (entry.stamp_due or 0) <= time.time()


def is_after(url: str, version: str) -> bool:
    return url.endswith(".metadata.json") and 0 <= version_number(version) < version_number(url)


def own_transaction(entry: Entry, url: str) -> int | None:
    """The transaction that wrote a file, if the file is this database's to look after."""
    writer = origin(url, entry.location, entry.uuid)
    if writer is None:
        return None
    return writer.xid if writer.owner in (entry.owner, *entry.adopted) else None
