"""The parts of a URL, and what every kind of store offers."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

_ALIASES = {"s3a": "s3", "s3n": "s3", "gcs": "gs", "azure": "az"}
_ALIASES |= dict.fromkeys(("abfs", "wasb", "wasbs"), "abfss")


class Entry(NamedTuple):
    url: str
    size: int
    #: Seconds since the epoch.
    modified: float
    #: Differs once the file has been replaced. Where the store cannot tell, it differs every time.
    etag: str


class Store(Protocol):
    """`Storage` documents these. Each raises LakeError alone."""

    def get(self, url: str) -> bytes: ...
    def get_range(self, url: str, start: int, end: int) -> bytes: ...
    def chunks(self, url: str) -> Iterator[bytes]: ...
    def stat(self, url: str) -> Entry: ...
    def put(self, url: str, data: bytes) -> None: ...
    def upload(self, url: str, source: Path) -> None: ...
    def list(self, folder: str, deep: bool) -> Iterator[Entry]: ...
    def delete(self, urls: Sequence[str]) -> None: ...


def local_path(url: str) -> str | None:
    """The absolute path that a URL names on this machine, if it names one."""
    if url.startswith("file:///"):
        return url.removeprefix("file://")
    # Hadoop writes file:/path, and some writers leave the scheme out.
    path = url.removeprefix("file:")
    return path if path.startswith("/") and not path.startswith("//") else None


def canonical(url: str) -> str:
    """One spelling for a file on this machine."""
    path = local_path(url)
    return url if path is None else f"file://{os.path.normpath(path)}"


def split_url(url: str) -> tuple[str, str, str]:
    """The usual spelling of the scheme, the bucket and the key."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return _ALIASES.get(scheme, scheme), bucket, key


def is_within(url: str, prefix: str) -> bool:
    """Whole parts only: s3://a/b is within s3://a and s3://, but s3://ab is not within s3://a."""
    inner, outer = ("/".join(split_url(text)).rstrip("/") + "/" for text in (url, prefix))
    return inner.startswith(outer)


def redact(url: str) -> str:
    """Without the parts of a web address that may be secret."""
    return re.sub(r"(?is)^(https?://)(?:[^/?#]*@)?([^?#]*).*", r"\1\2", url)
