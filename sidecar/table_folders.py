"""Keeps a URL that a user names, directly or inside a file, out of the folders of tables.

Storage credentials reach every table of the cluster. Without this, `lake_read` and `lake_write`
would go around grants and row security.
"""

import re
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pglake_sidecar.conversation import Conversation
from pglake_sidecar.file_names import STEM, owner_of
from pglake_sidecar.server import handler

from pglake.errors import LakeError, SqlState
from pglake.protocol import Request
from pglake.storage import local_path
from pglake.storage.clouds import bucket_url, place_of
from pglake.storage.urls import redact

#: Not the whole location, which may be a bucket that has other things in it.
_FOLDER = re.compile(r"/(?:data|metadata|holds)(?=/|\Z)")
#: No table is in a folder whose listing fails in these ways.
_UNLISTABLE = (SqlState.INSUFFICIENT_PRIVILEGE, SqlState.FEATURE_NOT_SUPPORTED)


class _Claim(NamedTuple):
    """What it takes to reach one table's files. See `may_reach_table` in the backend."""

    database: str
    #: Or its start.
    uuid: str
    needs: str
    is_written_here: bool


def _standby_prefix() -> str | None:
    """If this server started in recovery: how the names of its primary's writers begin."""
    if not any(Path(f"{kind}.signal").exists() for kind in ("standby", "recovery")):
        return None
    system = int.from_bytes(Path("global/pg_control").read_bytes()[:8], sys.byteorder)
    return f"{system & 0xFFFF:04x}"


_STANDBY_PREFIX = _standby_prefix()


def _locations(place: str) -> list[str]:
    """Those that a table would have if this were one of its files."""
    return [place[: folder.start()] for folder in _FOLDER.finditer(place)]


def _writers(urls: Iterable[str]) -> set[tuple[str, str]]:
    """The owners, and the starts of tables' uuids, that the files' names show."""
    names = (re.search(STEM, url.rpartition("/")[2]) for url in urls)
    return {(name["owner"], name["table"]) for name in names if name}


def samples(urls: Iterable[str]) -> list[str]:
    """A few of the URLs, whose check stands for that of all."""
    alike = {(local_path(url) is None, *_locations(place_of(url))): url for url in urls}
    return list(alike.values())


class TableFolders:
    def __init__(
        self,
        talk: Conversation,
        role: int | None = None,
        *,
        own: str = "",
        write: bool = False,
        is_attached: bool = False,
    ) -> None:
        """For the caller, unless `role` is given. `own` is a location that it has a right to.

        What another catalog has lent credentials for is only for the tables attached from it.
        """
        self._talk, self.role, self._own = talk, role, place_of(own) if own else None
        self._write, self._is_attached = write, is_attached
        self._answers: dict[_Claim, bool] = {}
        self._listed: dict[str, set[tuple[str, str]]] = {}
        self._lock = threading.Lock()

    def check(self, urls: Iterable[str], named: str | None = None) -> None:
        """The error shows `named`, the pattern that led to the URLs, in place of a file's name."""
        for url in urls:
            if not self.permits(url):
                verb = "write" if self._write else "read"
                raise LakeError(
                    SqlState.INSUFFICIENT_PRIVILEGE,
                    f'permission denied to {verb} "{redact(named or url)}"',
                    detail="It reaches into the folder of an Iceberg table.",
                    hint="Change the table with SQL."
                    if self._write
                    else "That takes SELECT on all its columns and rows, in its database.",
                )

    def permits(self, url: str) -> bool:
        with self._lock:
            return all(map(self._is_met, self._claims(url)))

    def _is_met(self, claim: _Claim) -> bool:
        if claim not in self._answers:
            self._answers[claim] = self._talk.ask("may_reach_table", self.role, *claim)
        return self._answers[claim]

    def _claims(self, url: str) -> Iterator[_Claim]:
        services, place = self._talk.services, place_of(url)
        locations = {*_locations(place), place}
        may_borrow = self._is_attached or self._own in locations
        if not may_borrow and services.storage.credentials.is_lent(url):
            yield _Claim("", "", "superuser", False)
        for location in locations - {self._own}:
            # Even an owner who replaced a manifest could make it name another table's files.
            needs = "select" if not self._write else "owner" if location == place else "superuser"
            tables = {(entry.owner, entry.uuid) for entry in services.ledger.at(location)}
            if _STANDBY_PREFIX and not tables and location != place:
                found = _writers([url]) | self._writers_at(location, url)
                tables = {table for table in found if table[0].startswith(_STANDBY_PREFIX)}
            for owner, uuid in tables:
                yield _Claim(owner.partition("-")[2], uuid, needs, owner_of(url) == owner)

    def _writers_at(self, location: str, url: str) -> set[tuple[str, str]]:
        """The ledger is not replicated, so a standby knows newer tables by their files' names."""
        if location not in self._listed:
            root = bucket_url(url)
            folder = f"{root}/{location.partition('/')[2]}".rstrip("/") if root else location
            try:
                files = self._talk.services.storage.list(f"{folder}/metadata")
                self._listed[location] = _writers(file.url for file in files)
            except LakeError as error:
                if error.sqlstate not in _UNLISTABLE:
                    raise
                self._listed[location] = set()
        return self._listed[location]


@handler("check_table_folders")
def check_table_folders(request: Request, talk: Conversation) -> None:
    folders = TableFolders(talk, write=request["write"], is_attached=request["is_attached"])
    folders.check([request["url"]])
