"""How the caches tell that a file is still what they wrote."""

import os
import zlib
from pathlib import Path

from pglake_sidecar.engine_errors import ReadError

from pglake.errors import SqlState

#: Size and modification time: cheap enough to compare before every use.
Stamp = tuple[int, int]


def stamp_of(path: str | Path) -> Stamp | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def fresh_stamp(path: Path) -> Stamp | None:
    """Dates the file back, so that even a change within this tick of the clock shows."""
    status = path.stat()
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns - 10**9))
    return stamp_of(path)


class Paths(list[str | None]):
    """Where to read some files. Parquet has no checksums: damage can pass for other values."""

    def __init__(self, paths: list[str | None]) -> None:
        super().__init__(paths)
        self.stamps: dict[str, Stamp | None] = {}

    def check(self) -> None:
        """Whether what has been read so far can be believed."""
        if any(stamp_of(path) != stamp for path, stamp in self.stamps.items()):
            message = "a cached file was damaged while it was being read"
            raise ReadError(SqlState.DATA_CORRUPTED, message, hint="Run the statement again.")


def checksum_of(path: str | Path) -> str:
    total = 0
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            total = zlib.crc32(chunk, total)
    return f"{total:08x}"
