"""Sends each URL to the store that holds it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from obstore.store import ObjectStore

from pglake.errors import LakeError, SqlState
from pglake.storage.local import LocalStore
from pglake.storage.remote import RemoteStore
from pglake.storage.s3 import open_s3
from pglake.storage.urls import Entry, Store, local_path, split_url

_SCHEMES: dict[str, Callable[[str], ObjectStore]] = {"s3": open_s3, "s3a": open_s3}


class Storage:
    """Safe to share between threads. Every failure is a LakeError, 58P01 for a missing file."""

    def __init__(self) -> None:
        self._local = LocalStore()
        self._buckets: dict[tuple[str, str], Store] = {}

    def _store(self, url: str) -> Store:
        if local_path(url) is not None:
            return self._local
        scheme, bucket, _ = split_url(url)
        if scheme not in _SCHEMES or not bucket:
            raise LakeError(
                SqlState.INVALID_PARAMETER_VALUE,
                f'"{url}" is not a supported location',
                hint="Use file:///path or s3://bucket/path.",
            )
        if (scheme, bucket) not in self._buckets:
            self._buckets[scheme, bucket] = RemoteStore(_SCHEMES[scheme](bucket))
        return self._buckets[scheme, bucket]

    def get(self, url: str) -> bytes:
        return self._store(url).get(url)

    def get_range(self, url: str, start: int, end: int) -> bytes:
        """The bytes from `start` up to, and without, `end`."""
        return self._store(url).get_range(url, start, end)

    def size(self, url: str) -> int:
        return self._store(url).size(url)

    def put(self, url: str, data: bytes) -> None:
        """Write a whole file, atomically and durably."""
        self._store(url).put(url, data)

    def upload(self, url: str, source: Path) -> None:
        """As `put`, from a file: a local store takes it away, another reads it in parts."""
        self._store(url).upload(url, source)

    def list(self, folder: str) -> Iterator[Entry]:
        """Every file at any depth under a folder, which need not exist, a page at a time."""
        return self._store(folder).list(folder.rstrip("/"))

    def delete(self, urls: Iterable[str]) -> None:
        """Remove files, of which some may be gone already."""
        by_store: dict[Store, list[str]] = defaultdict(list)
        for url in urls:
            by_store[self._store(url)].append(url)
        for store, its_urls in by_store.items():
            store.delete(its_urls)
