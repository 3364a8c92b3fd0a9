"""Remote files, cached on this machine. The least recently used go first.

Data files never change. Any other file goes by its `versioned` URL, which changes when it does.

A cached file is named by its URL's hash and its content's checksum. It is checked against that once
in each run of the sidecar, and again whenever its fingerprint changes or a read of it has failed. A
reader learns of a change that comes while it reads.
"""

import hashlib
import logging
import math
import os
import secrets
import shutil
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from pglake.errors import LakeError, SqlState
from pglake.storage import Storage, local_path
from pglake.storage.patience import waiting_for
from pglake.storage.urls import redact
from pglake_sidecar.cache.integrity import (
    Fingerprint,
    Paths,
    checksum_of,
    fingerprint_of,
    fresh_fingerprint,
)
from pglake_sidecar.duck.errors import ReadError
from pglake_sidecar.groups import groups_of

_CHUNK = 4 << 20
_CHUNKS_AHEAD = 8
_DOWNLOADS = 8
#: For files up to this size the wait is for the store's answer, and not for their bytes.
_SMALL_FILE, _SMALL_DOWNLOADS = 1 << 20, 32
_FILES_AHEAD, _BYTES_AHEAD = 256, 256 << 20
_REMEMBERED_KEYS = 10_000
_log = logging.getLogger(__name__)
_Item = TypeVar("_Item")


@dataclass(eq=False)
class _Entry:
    key: str
    size: int
    #: For people to read. A link beside the entry keeps it across restarts.
    url: str
    last_used: float = field(default_factory=time.time)
    #: None until the file is complete.
    path: str | None = None
    #: From when the content was last known to be right.
    fingerprint: Fingerprint | None = None
    is_suspect: bool = False
    pins: int = 0
    filling: Future[None] | None = None

    def is_intact(self) -> bool:
        path, known = self.path, self.fingerprint
        return bool(path and known and not self.is_suspect and known == fingerprint_of(path))


def versioned(url: str, version: str) -> str:
    return f"{url}\0{version}"


def _shown(url: str) -> str:
    return redact(url.partition("\0")[0])


@lru_cache(_REMEMBERED_KEYS)
def _key(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:32]


def _finishes(work: Future[None], deadline: float, check_cancelled: Callable[[], None]) -> bool:
    while not work.done():
        if time.monotonic() > deadline:
            return False
        wait([work], timeout=0.1)
        check_cancelled()
    work.result()
    return True


def _await_paths(
    entries: dict[int, _Entry], paths: Paths, deadline: float, check_cancelled: Callable[[], None]
) -> None:
    for index, entry in entries.items():
        is_ready = not entry.filling or _finishes(entry.filling, deadline, check_cancelled)
        if is_ready and (path := entry.path):
            paths[index], paths.fingerprints[path] = path, entry.fingerprint


class FileCache:
    def __init__(self, folder: Path, storage: Storage, limit: int) -> None:
        self._folder = folder.absolute()
        self._drafts = self._folder / "drafts"
        self._storage = storage
        self._limit = limit
        self._lock = threading.Lock()
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._downloads = ThreadPoolExecutor(_DOWNLOADS, "download")
        self._small_downloads = ThreadPoolExecutor(_SMALL_DOWNLOADS, "download")
        self._ranges = ThreadPoolExecutor(2 * _DOWNLOADS, "range")
        self.used = 0
        #: Remote files that were found here when they were wanted, and were not.
        self.hits = self.misses = 0
        shutil.rmtree(self._drafts, ignore_errors=True)
        self._drafts.mkdir(parents=True, exist_ok=True)
        for path in sorted(self._folder.glob("*.parquet"), key=os.path.getatime):
            key, status = path.name.partition("-")[0], path.stat()
            url = os.readlink(self._url_link(key)) if self._url_link(key).is_symlink() else ""
            self._add(_Entry(key, status.st_size, url, status.st_atime, str(path)))
        self.resize(limit)

    def __len__(self) -> int:
        return len(self._entries)

    def resize(self, limit: int) -> None:
        with self._lock:
            self._limit = limit
            self._make_room(0)

    def temp_path(self) -> Path:
        """A name for a new local file. What is still there at the next start is removed."""
        self._drafts.mkdir(parents=True, exist_ok=True)
        return self._drafts / f"{secrets.token_hex(12)}.parquet"

    def store(self, url: str, path: Path) -> None:
        """Make the file durable at `url`, and keep it if there is room. On success it is gone."""
        self._storage.upload(url, path)
        if local_path(url) is not None:
            return
        entry = _Entry(_key(url), path.stat().st_size, _shown(url))
        checksum = checksum_of(path)
        with self._lock:
            if self._make_room(entry.size):
                self._add(entry)
                self._install(entry, path, checksum)
            else:
                path.unlink()

    def forget(self, urls: Iterable[str]) -> None:
        """Drop the entries of files that were deleted, unless they are in use."""
        with self._lock:
            for url in urls:
                if (entry := self._entries.get(_key(url))) and not entry.pins:
                    self._remove(entry)

    def contents(self) -> list[tuple[str, int, float]]:
        """Each entry's URL, size and time of last use."""
        with self._lock:
            return [(e.url, e.size, e.last_used) for e in self._entries.values() if e.path]

    def evict(self, url: str) -> bool:
        """Drop every version of a file that is not in use. False if there is none."""
        with self._lock:
            entries = [e for e in self._entries.values() if e.url == _shown(url) and not e.pins]
            for entry in entries:
                self._remove(entry)
        return bool(entries)

    def distrust(self, urls: Iterable[str]) -> None:
        """Have these entries checked again before their next use."""
        with self._lock:
            for url in urls:
                if entry := self._entries.get(_key(url)):
                    entry.is_suspect = True

    @contextmanager
    def pinned(
        self,
        files: Sequence[tuple[str, int]],
        check_cancelled: Callable[[], None],
        patience: float = math.inf,
    ) -> Iterator[Paths]:
        """For each URL and size, a local path that stays valid.

        None stands for a file that has no room, or is still on its way after `patience` seconds.
        The block ends with a ReadError if an entry has changed meanwhile.
        """
        paths = Paths([local_path(url) for url, _ in files])
        remote = {index: file for index, file in enumerate(files) if paths[index] is None}
        with waiting_for(files, check_cancelled):
            entries = self._pin(remote) if remote else {}
            try:
                _await_paths(entries, paths, time.monotonic() + patience, check_cancelled)
                try:
                    yield paths
                except Exception as error:
                    if isinstance(error, ReadError):
                        self.distrust(url for url, _ in files)
                    paths.check()
                    raise
                paths.check()
            finally:
                if entries:
                    self._unpin(entries.values())

    def fetching_ahead(
        self,
        items: Iterable[_Item],
        files_of: Callable[[_Item], list[tuple[str, int]]],
        check_cancelled: Callable[[], None],
    ) -> Iterator[_Item]:
        """For a reader that takes them one by one. The files of the next ones come meanwhile."""

        def size_of(item: _Item) -> int:
            return sum(size for _, size in files_of(item))

        for group in groups_of(items, size_of, _FILES_AHEAD, _BYTES_AHEAD):
            remote = [f for item in group for f in files_of(item) if local_path(f[0]) is None]
            with waiting_for(remote, check_cancelled):
                wanted = dict(enumerate(remote if len(remote) > 1 else ()))
                entries = self._pin(wanted, is_counted=False)
                try:
                    yield from group
                finally:
                    self._unpin(entries.values())

    def _pin(self, files: dict[int, tuple[str, int]], is_counted: bool = True) -> dict[int, _Entry]:
        keys = {index: _key(url) for index, (url, _) in files.items()}
        pinned = {}
        with self._lock:
            has_room = True
            # Cached files first, or a table larger than the cache would evict its own.
            for index in sorted(files, key=lambda index: keys[index] not in self._entries):
                url, size = files[index]
                entry = self._entries.get(keys[index])
                if entry and entry.path:
                    self.hits += is_counted
                else:
                    self.misses += is_counted
                if entry is None:
                    if size > self._limit or not (has_room := has_room and self._make_room(size)):
                        continue
                    entry = self._add(_Entry(keys[index], size, _shown(url)))
                entry.pins, entry.last_used = entry.pins + 1, time.time()
                pinned[index] = entry
                self._entries.move_to_end(entry.key)
        # Without the lock, since each check is a system call that all other queries would wait for.
        for index in [index for index, entry in pinned.items() if not entry.is_intact()]:
            with self._lock:
                entry = pinned[index]
                if entry.filling is None or entry.filling.done():
                    pool = self._downloads if entry.size > _SMALL_FILE else self._small_downloads
                    entry.filling = pool.submit(self._fill, entry, *files[index])
        return pinned

    def _unpin(self, entries: Iterable[_Entry]) -> None:
        with self._lock:
            for entry in entries:
                entry.pins -= 1
                if entry.pins:
                    continue
                if entry.filling is None or entry.filling.done() or entry.filling.cancel():
                    entry.filling = None
                    if entry.path is None:
                        self._remove(entry)
            self._make_room(0)

    def _fill(self, entry: _Entry, url: str, size: int) -> None:
        entry.is_suspect = False
        if entry.path and self._verify(entry, entry.path):
            return
        try:
            self._download(entry, url, size)
        except OSError as error:
            _log.warning('could not cache "%s": %s', entry.url, error)

    def _verify(self, entry: _Entry, path: str) -> bool:
        fingerprint = fingerprint_of(path)
        try:
            if fingerprint and path.endswith(f"-{checksum_of(path)}.parquet"):
                entry.fingerprint = fingerprint
                return True
            os.unlink(path)
        except OSError as error:
            _log.warning('could not read "%s": %s', path, error)
        entry.path = None
        return False

    def _download(self, entry: _Entry, url: str, size: int) -> None:
        draft = self.temp_path()
        try:
            with draft.open("wb") as file:
                for chunk in self._chunks(url, size):
                    file.write(chunk)
                if file.tell() != size:
                    raise LakeError(SqlState.DATA_CORRUPTED, f'file "{entry.url}" is cut short')
            checksum = checksum_of(draft)
            with self._lock:
                if self._entries.get(entry.key) is entry:
                    self.used += size - entry.size
                    entry.size = size
                    self._install(entry, draft, checksum)
        finally:
            draft.unlink(missing_ok=True)

    def _chunks(self, url: str, size: int) -> Iterator[bytes]:
        """Several at a time, since one connection to an object store is slow."""
        if "\0" in url:
            # Ranges of a file that is being replaced could be of different versions.
            yield from self._storage.chunks(url.partition("\0")[0])
            return
        if 0 < size <= _SMALL_FILE:
            yield self._storage.get_range(url, 0, size)
            return
        ahead: deque[Future[bytes]] = deque()
        for start in range(0, size, _CHUNK):
            end = min(start + _CHUNK, size)
            ahead.append(self._ranges.submit(self._storage.get_range, url, start, end))
            if len(ahead) == _CHUNKS_AHEAD:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()

    def _install(self, entry: _Entry, draft: Path, checksum: str) -> None:
        path = draft.replace(self._folder / f"{entry.key}-{checksum}.parquet")
        entry.fingerprint, entry.path = fresh_fingerprint(path), str(path)
        with suppress(OSError):
            self._url_link(entry.key).symlink_to(entry.url)

    def _url_link(self, key: str) -> Path:
        return self._folder / f"{key}.url"

    def _add(self, entry: _Entry) -> _Entry:
        if entry.key in self._entries:
            self._remove(self._entries[entry.key])
        self._entries[entry.key] = entry
        self.used += entry.size
        return entry

    def _remove(self, entry: _Entry) -> None:
        if self._entries.get(entry.key) is entry:
            del self._entries[entry.key]
            self.used -= entry.size
            self._url_link(entry.key).unlink(missing_ok=True)
            if entry.path:
                Path(entry.path).unlink(missing_ok=True)

    def _make_room(self, size: int) -> bool:
        """Evicts nothing for a file that would not fit even so."""
        excess, victims = self.used + size - self._limit, []
        for entry in self._entries.values():
            if excess <= 0:
                break
            if not entry.pins:
                victims.append(entry)
                excess -= entry.size
        if excess <= 0 or size == 0:
            for entry in victims:
                self._remove(entry)
        return excess <= 0
