"""How the caches tell that a file is still what they wrote."""

import os
import zlib
from pathlib import Path

#: Size and modification time: cheap enough to compare before every use.
Stamp = tuple[int, int]


def stamp_of(path: str | Path) -> Stamp | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def checksum_of(path: str | Path) -> str:
    total = 0
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            total = zlib.crc32(chunk, total)
    return f"{total:08x}"
