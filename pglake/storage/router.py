"""Sends each URL to the store that holds it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from pglake.errors import invalid
from pglake.storage.clouds import bucket_url, open_bucket
from pglake.storage.credentials import CredentialStore, Signer
from pglake.storage.http import HttpStore
from pglake.storage.local import LocalStore
from pglake.storage.remote import RemoteStore
from pglake.storage.s3 import S3Bucket
from pglake.storage.urls import Entry, Store, local_path, redact, split_url
from pglake.storage.web import Web

_OPEN_BUCKETS = 256


class Storage:
    """Safe to share between threads. Every failure is a LakeError, 58P01 for a missing file."""

    def __init__(self, credentials: CredentialStore | None = None) -> None:
        self.credentials = credentials or CredentialStore()
        self.web = Web(self.credentials)
        self._local = LocalStore()
        self._http = HttpStore(self.web, self.credentials)
        self._bucket = lru_cache(_OPEN_BUCKETS)(self._open_bucket)

    def _open_bucket(
        self, root: str, options: frozenset[tuple[str, str]], guarded: bool, signer: Signer | None
    ) -> Store:
        return RemoteStore(root, open_bucket(root, dict(options), guarded, signer, self.web))

    def _store(self, url: str) -> Store:
        if local_path(url) is not None:
            return self._local
        if split_url(url)[0] in ("http", "https"):
            return self._http
        if (root := bucket_url(url)) is None:
            raise invalid(
                f'"{redact(url)}" is not a supported location',
                hint="Use /path, s3://bucket/path, gs://bucket/path, r2://bucket/path, "
                "az://container/path, "
                "abfss://container@account.dfs.core.windows.net/path or https://host/path.",
            )
        _, options, guarded, signer = self.credentials.find(url)
        return self._bucket(root, frozenset(options.items()), guarded, signer)

    def region(self, url: str) -> str | None:
        """That of a bucket on S3, as far as its answers have shown it."""
        bucket = store.bucket if isinstance(store := self._store(url), RemoteStore) else None
        return bucket.region if isinstance(bucket, S3Bucket) else None

    def get(self, url: str) -> bytes:
        return self._store(url).get(url)

    def get_range(self, url: str, start: int, end: int) -> bytes:
        """The bytes from `start` up to, and without, `end`."""
        return self._store(url).get_range(url, start, end)

    def size(self, url: str) -> int:
        return self.stat(url).size

    def stat(self, url: str) -> Entry:
        return self._store(url).stat(url)

    def chunks(self, url: str) -> Iterator[bytes]:
        """A file from start to end. It is an error if the file is replaced meanwhile."""
        return self._store(url).chunks(url)

    def download(self, url: str, target: Path, check_cancelled: Callable[[], None]) -> None:
        with target.open("wb") as file:
            for chunk in self.chunks(url):
                check_cancelled()
                file.write(chunk)

    def put(self, url: str, data: bytes) -> None:
        """Write a whole file, atomically and durably."""
        self._store(url).put(url, data)

    def upload(self, url: str, source: Path) -> None:
        """As `put`, from a file: a local store takes it away, another reads it in parts."""
        self._store(url).upload(url, source)

    def list(self, folder: str, *, deep: bool = True) -> Iterator[Entry]:
        """The files in a folder, which need not exist. If `deep`, those at any depth."""
        return self._store(folder).list(folder.rstrip("/"), deep)

    def delete(self, urls: Iterable[str]) -> None:
        """Remove files, of which some may be gone already."""
        by_store: dict[Store, list[str]] = defaultdict(list)
        for url in urls:
            by_store[self._store(url)].append(url)
        for store, its_urls in by_store.items():
            store.delete(its_urls)
