"""Lets DuckDB read, range by range, the files for which the cache has no room."""

import io
import json
import re
from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem

from pglake.errors import LakeError
from pglake.storage import Storage

_FAILURE = re.compile(r"storage failure ([0-9a-f]+)")


def remote_path(url: str, size: int, version: str = "") -> str:
    """In hex, so that neither DuckDB nor fsspec finds a pattern or a query string in it."""
    return f"{RemoteFiles.protocol}://v{version.encode().hex()}/{size}/{url.encode().hex()}"


def storage_failure(message: str) -> LakeError | None:
    """The error that a read raised, which comes back through DuckDB as text alone."""
    if not (found := _FAILURE.search(message)):
        return None
    return LakeError(**json.loads(bytes.fromhex(found[1])))


def _parse(path: str) -> tuple[str, int]:
    size, url = path.split("/")[-2:]
    return bytes.fromhex(url).decode(), int(size)


class _RemoteFile(io.RawIOBase):
    def __init__(self, storage: Storage, path: str) -> None:
        self._storage = storage
        self._url, self._size = _parse(path)
        self._position = 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = self._size if size < 0 else min(start + size, self._size)
        if start >= self._position:
            return b""
        try:
            return self._storage.get_range(self._url, start, self._position)
        except LakeError as error:
            raise OSError(f"storage failure {json.dumps(vars(error)).encode().hex()}") from None


class RemoteFiles(AbstractFileSystem):  # type: ignore[misc]
    protocol = "lake"
    cachable = False

    def __init__(self, storage: Storage) -> None:
        super().__init__()
        self._storage = storage

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": path, "size": _parse(path)[1], "type": "file"}

    def modified(self, path: str) -> datetime:
        # Data files never change, and DuckDB keeps in memory only what is old enough.
        return datetime(2000, 1, 1, tzinfo=UTC)

    def _open(self, path: str, **_: Any) -> _RemoteFile:
        return _RemoteFile(self._storage, path)
