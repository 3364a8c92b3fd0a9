"""The footers of Parquet files that others wrote."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pglake.errors import LakeError, SqlState
from pglake.storage import Storage

_FIRST_READ = 64 << 10
_THREADS, _AT_ONCE = 8, 64
_MAGIC = b"PAR1"


class Footer(NamedTuple):
    metadata: pq.FileMetaData
    columns: list[pa.Field]


def _read(storage: Storage, url: str, size: int) -> Footer:
    tail = storage.get_range(url, max(size - _FIRST_READ, 0), size) if size else b""
    length = int.from_bytes(tail[-8:-4], "little") + 8
    try:
        if tail[-4:] != _MAGIC or length > size:
            raise pa.ArrowInvalid("It does not end as one does.")
        if length > len(tail):
            tail = storage.get_range(url, size - length, size)
        file = pq.ParquetFile(pa.BufferReader(_MAGIC + tail[-length:]))
        return Footer(file.metadata, list(file.schema_arrow))
    except (pa.ArrowException, OSError) as error:
        message = f'"{url}" is not a Parquet file of {size} bytes'
        raise LakeError(SqlState.DATA_CORRUPTED, message, detail=str(error)) from error


def read_footers(
    storage: Storage, files: Sequence[tuple[str, int]], check_cancelled: Callable[[], None]
) -> Iterator[Footer]:
    """For each URL and size, in order."""
    with ThreadPoolExecutor(_THREADS, "footer") as pool:
        for start in range(0, len(files), _AT_ONCE):
            check_cancelled()
            yield from pool.map(lambda file: _read(storage, *file), files[start : start + _AT_ONCE])
