"""Where each database has files: what must outlive an abort, a crash or a dropped database.

A table is entered before its first file is written. A database deletes only the files that it
wrote itself. One that was copied, from a template or with its whole cluster, leaves a hold in each
table's location, which keeps the others from deleting what they wrote before the copy. For
a copy that cannot tell that it is one, see `stamps`.
"""

import json
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pglake_sidecar.file_names import (
    STEM,
    AttachedNames,
    FileNames,
    Origin,
    is_inside,
    is_ours,
    origin,
)
from pglake_sidecar.maintenance.stamps import RENEWAL_SECONDS, Stamps

from pglake.protocol import Definition, Request
from pglake.storage import Storage
from pglake.storage.clouds import place_of

_HOLD = re.compile(STEM)


class Entry(NamedTuple):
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


class Ledger:
    def __init__(self, folder: Path, storage: Storage) -> None:
        self._folder, self._storage = folder.absolute(), storage
        self._lock = threading.Lock()
        #: By owner and uuid: the newest transaction to write, and the horizon of the last sweep.
        self._written: dict[tuple[str, str], int] = {}
        self._swept: dict[tuple[str, str], int] = {}
        self._stamped_at: dict[tuple[str, str], float] = {}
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

    def at(self, place: str) -> list[Entry]:
        with self._lock:
            return list(self._places.get(place, {}).values())

    def names(self, request: Request, definition: Definition) -> FileNames:
        """For a transaction that is about to write files."""
        if definition.get("is_attached"):
            # Without an entry, nothing in another catalog's table is ever swept.
            return AttachedNames(definition)
        writer, uuid = Origin.parse(request["writer"]), definition["uuid"]
        entry = self.enter(writer, uuid, definition["location"])
        if entry.abandoned is not None:  # it has been registered again
            self.save(entry._replace(abandoned=None, xid=writer.xid))
        with self._lock:
            key = writer.owner, uuid
            self._written[key] = max(self._written.get(key, 0), writer.xid)
        return FileNames(definition, request["writer"])

    def enter(self, writer: Origin, uuid: str, location: str) -> Entry:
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
        return self.save(Entry(writer.owner, uuid, location, writer.xid))

    def inherit(self, heir: Origin, original: Entry) -> None:
        entry = self.enter(heir, original.uuid, original.location)
        forebears = {*entry.forebears, *original.forebears, original.owner}
        self.save(entry._replace(forebears=sorted(forebears)))

    def save(self, entry: Entry) -> Entry:
        self._storage.put(
            str(self._path(entry.owner, entry.uuid)), json.dumps(entry._asdict()).encode()
        )
        return self._index(entry)

    def remove(self, entry: Entry) -> None:
        self._path(entry.owner, entry.uuid).unlink(missing_ok=True)
        with self._lock:
            for noted in (self._written, self._swept, self._stamped_at):
                noted.pop((entry.owner, entry.uuid), None)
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

    def holds(self, entry: Entry) -> dict[str, Origin]:
        """By URL."""
        folder = f"{entry.location}/holds/"
        urls = (file.url for file in self._storage.list(folder))
        found = ((url, _HOLD.fullmatch(url, len(folder))) for url in urls)
        return {
            url: Origin(hold["owner"], int(hold["xid"]))
            for url, hold in found
            if hold and hold["table"] == entry.uuid[:8]
        }

    def stamps(self, entry: Entry) -> Stamps:
        stem = f"{entry.location}/holds/{entry.uuid[:8]}-{entry.owner}."
        return Stamps(stem, self._path(entry.owner, entry.uuid).with_suffix(""), self._storage)

    def renew_stamp(self, entry: Entry) -> None:
        """If that is due. Only the scheduler's one worker asks."""
        key = entry.owner, entry.uuid
        if self._stamped_at.get(key, 0) + RENEWAL_SECONDS <= time.time():
            self.stamps(entry).renew()
            self._stamped_at[key] = time.time()

    def is_free(self, entry: Entry) -> Callable[[str], bool]:
        """A test of whether no other database can need a file, once this one does not."""
        if self.stamps(entry).of_twins():
            return lambda _: False
        holds = self.holds(entry).values()
        others = [hold.xid for hold in holds if hold.owner != entry.owner]
        held_before = max(others, default=0)
        is_alone = not holds or (entry.is_successor and not others)

        def is_free(url: str) -> bool:
            if (xid := own_transaction(entry, url)) is not None:
                return xid >= held_before
            # The names that other engines give do not tell which copy a file was written for.
            return is_alone and is_inside(url, entry.location) and not is_ours(url)

        return is_free

    def _path(self, owner: str, uuid: str) -> Path:
        return self._folder / f"{owner}.{uuid}.json"

    @staticmethod
    def _read(path: Path) -> Entry:
        return Entry(**json.loads(path.read_bytes()))


def own_transaction(entry: Entry, url: str) -> int | None:
    """The transaction that wrote a file, if the file is this database's to look after."""
    writer = origin(url, entry.location, entry.uuid)
    if writer is None:
        return None
    return writer.xid if writer.owner in (entry.owner, *entry.adopted) else None
