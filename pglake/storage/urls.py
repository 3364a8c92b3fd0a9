"""The parts of a URL, and what every kind of store offers."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol


class Entry(NamedTuple):
    url: str
    size: int
    #: Seconds since the epoch.
    modified: float


class Store(Protocol):
    """`Storage` documents these. Each raises LakeError alone."""

    def get(self, url: str) -> bytes: ...
    def get_range(self, url: str, start: int, end: int) -> bytes: ...
    def size(self, url: str) -> int: ...
    def put(self, url: str, data: bytes) -> None: ...
    def upload(self, url: str, source: Path) -> None: ...
    def list(self, folder: str) -> Iterator[Entry]: ...
    def delete(self, urls: Sequence[str]) -> None: ...


def local_path(url: str) -> str | None:
    """The absolute path that a URL names on this machine, if it names one."""
    if url.startswith("file:///"):
        return url.removeprefix("file://")
    # Hadoop writes file:/path, and some writers leave the scheme out.
    path = url.removeprefix("file:")
    return path if path.startswith("/") and not path.startswith("//") else None


def split_url(url: str) -> tuple[str, str, str]:
    """The scheme, the bucket and the key."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return scheme, bucket, key
