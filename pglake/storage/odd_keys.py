"""obstore refuses a key with an empty part, such as `a//b`, and any listing that has one."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from pglake.storage.buckets import Bucket, Cause, Failure, Item


def _is_odd(key: str) -> bool:
    return "//" in f"/{key}"


def checked(key: str) -> str:
    """A server may take dots for a way out of the bucket."""
    if {".", ".."} & {*key.split("/")}:
        raise Failure(Cause.ODD_KEY)
    return key


class WithOddKeys:
    """Leaves those keys to a second client, which is slower and is opened only for them."""

    def __init__(self, quick: Bucket, open_general: Callable[[], Bucket]) -> None:
        self._quick, self._general = quick, cache(open_general)

    def _client(self, key: str) -> Bucket:
        return self._general() if _is_odd(key) else self._quick

    def read(self, key: str, start: int, end: int, etag: str | None) -> bytes:
        return self._client(key).read(key, start, end, etag)

    def read_whole(self, key: str, limit: float) -> bytes | Item:
        return self._client(key).read_whole(key, limit)

    def head(self, key: str) -> Item:
        return self._client(key).head(key)

    def write(self, key: str, content: bytes | Path, size: int) -> None:
        self._client(key).write(key, content, size)

    def list(self, folder: str, deep: bool) -> Iterator[Item]:
        """It may begin again, and repeat what it has given."""
        try:
            yield from self._client(folder).list(folder, deep)
        except Failure as failure:
            if failure.cause != Cause.ODD_KEY or _is_odd(folder):
                raise
            yield from self._general().list(folder, deep)

    def delete(self, keys: Sequence[str]) -> None:
        if odd := [key for key in keys if _is_odd(key)]:
            self._general().delete(odd)
        if plain := [key for key in keys if not _is_odd(key)]:
            self._quick.delete(plain)
