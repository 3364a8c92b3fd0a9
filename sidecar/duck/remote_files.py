"""Lets DuckDB read by ranges the files for which the cache has no room, and mended files."""

import io
import json
import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

from fsspec import AbstractFileSystem

from pglake.errors import LakeError
from pglake.storage import Storage
from pglake.storage.local import LocalStore
from pglake_sidecar.lru import Lru
from pglake_sidecar.parquet import legacy_parquet, parquet_footer, split_streams

_FAILURE = re.compile(r"storage failure ([0-9a-f]+)")
_CACHED_FOOTER_BYTES = 16 << 20


def duckdb_path(
    url: str, size: int, local: str | None, *, version: str = "", is_legacy: bool = False
) -> str:
    """For a Parquet file, of which `local` is the path or a copy. A legacy one is seen mended."""
    if local and not is_legacy:
        return local
    if local:
        url = local
        with suppress(OSError):
            version = str(os.stat(local).st_ctime_ns)
    # In hex, so that neither DuckDB nor fsspec finds a pattern or a query string in it.
    host = ("m" if is_legacy else "v") + version.encode().hex()
    return f"{RemoteFiles.protocol}://{host}/{size}/{url.encode().hex()}"


def local_file(path: str) -> str | None:
    """The file on this machine behind a `duckdb_path`."""
    name = _parse(path)[0] if path.startswith(f"{RemoteFiles.protocol}://") else path
    return name if name.startswith("/") else None


def storage_failure(message: str) -> LakeError | None:
    """The error that a read raised, which comes back through DuckDB as text alone."""
    if not (found := _FAILURE.search(message)):
        return None
    return LakeError(**json.loads(bytes.fromhex(found[1])))


def _parse(path: str) -> tuple[str, int]:
    size, url = path.split("/")[-2:]
    return bytes.fromhex(url).decode(), int(size)


@contextmanager
def _failures_as_text() -> Iterator[None]:
    try:
        yield
    except LakeError as error:
        raise OSError(f"storage failure {json.dumps(vars(error)).encode().hex()}") from None


class _Mending:
    """Where a legacy file is seen to differ from its stored bytes."""

    def __init__(self, read: parquet_footer.ReadRange, size: int) -> None:
        mended = legacy_parquet.mended(parquet_footer.read_footer(read, size))
        footer, self._added = split_streams.as_plain(read, mended.footer, size)
        #: A reader finds the footer from the end, so a second one takes the place of the first.
        self.ending = parquet_footer.with_trailer(footer)
        self._ending_start = self._added[-1].end if self._added else size
        self.size = self._ending_start + len(self.ending)
        self._chunks = sorted(mended.chunks)
        self._headers = cache(partial(legacy_parquet.mended_headers, read))

    def applied(self, data: bytes, start: int) -> bytes:
        end, result = start + len(data), bytearray(data)
        first = bisect_right(self._chunks, start, key=lambda chunk: chunk[1])
        for chunk in self._chunks[first : bisect_left(self._chunks, (end, 0))]:
            for place, header in self._headers(chunk).items():
                if (low := max(place, start)) < (high := min(place + len(header), end)):
                    result[low - start : high - start] = header[low - place : high - place]
        return bytes(result)

    def appended(self, start: int, end: int) -> bytes:
        """The part of a range that lies after the stored bytes."""
        first = bisect_right(self._added, start, key=lambda chunk: chunk.end)
        chunks = self._added[first : bisect_left(self._added, end, key=lambda chunk: chunk.start)]
        low, high = (max(offset - self._ending_start, 0) for offset in (start, end))
        return b"".join([*(chunk.read(start, end) for chunk in chunks), self.ending[low:high]])


class _RemoteFile(io.RawIOBase):
    def __init__(
        self, read: parquet_footer.ReadRange, stored: int, mending: _Mending | None = None
    ) -> None:
        self._read, self._stored, self._mending = read, stored, mending
        self.size = mending.size if mending else stored
        self._position = 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, stored = self._position, self._stored
        end = self._position = self.size if size < 0 else min(start + size, self.size)
        with _failures_as_text():
            data = self._read(start, min(end, stored)) if start < min(end, stored) else b""
            if not self._mending:
                return data
            return self._mending.applied(data, start) + self._mending.appended(start, end)


class RemoteFiles(AbstractFileSystem):  # type: ignore[misc]
    protocol = "lake"
    cachable = False

    def __init__(self, storage: Storage | LocalStore) -> None:
        super().__init__()
        self._storage = storage
        self._mendings: Lru[str, _Mending] = Lru(_CACHED_FOOTER_BYTES, lambda m: len(m.ending))

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": path, "size": self._open(path).size, "type": "file"}

    def modified(self, path: str) -> datetime:
        # Data files never change, and DuckDB keeps in memory only what is old enough.
        return datetime(2000, 1, 1, tzinfo=UTC)

    def _open(self, path: str, **_: Any) -> _RemoteFile:
        url, size = _parse(path)
        read, path = partial(self._storage.get_range, url), self._strip_protocol(path)
        if not path.startswith("m"):
            return _RemoteFile(read, size)
        with _failures_as_text():
            mending = self._mendings.get(path) or self._mendings.put(path, _Mending(read, size))
        return _RemoteFile(read, size, mending)
