"""Metadata and deletes are held in memory whole, so are limited, however well they compress."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from pglake.errors import LakeError, SqlState

MAX_BYTES = 256 << 20
MAX_DELETES = 250_000_000


def check(size: int, what: str) -> None:
    if size > MAX_BYTES:
        message = f"{what} is larger than {MAX_BYTES >> 20} MB"
        raise LakeError(SqlState.PROGRAM_LIMIT_EXCEEDED, message)


def check_deletes(rows: int) -> None:
    if rows > MAX_DELETES:
        message = f"a delete file or deletion vector has more than {MAX_DELETES} rows"
        raise LakeError(SqlState.PROGRAM_LIMIT_EXCEEDED, message)


def joined(chunks: Iterable[bytes], what: str) -> bytes:
    kept, size = [], 0
    for chunk in chunks:
        kept.append(chunk)
        check(size := size + len(chunk), what)
    return b"".join(kept)


@contextmanager
def decompressing(codec: str, what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LakeError(SqlState.DATA_CORRUPTED, f"{what} is not valid {codec}") from error


def decompressed(data: bytes, codec: str, what: str) -> bytes:
    with decompressing(codec, what), pa.input_stream(pa.py_buffer(data), codec) as stream:
        return joined(iter(lambda: stream.read(1 << 20), b""), what)
