"""The footers of Parquet files that others wrote."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pglake.errors import LakeError, SqlState
from pglake.iceberg.name_mapping import FIELD_ID, members_of
from pglake.protocol import DataFile, Examiner, Names
from pglake.storage import Storage, patience
from pglake_sidecar.parquet import legacy_parquet, parquet_footer
from pglake_sidecar.parquet.parquet_footer import MALFORMED

_THREADS, _AT_ONCE = 8, 64


class Footer(NamedTuple):
    """As mended."""

    metadata: pq.FileMetaData
    columns: list[pa.Field]
    is_legacy: bool
    lost_bounds: bool
    #: Of the file.
    size: int

    def nanosecond_ids(self, names: Names | None) -> list[str]:
        """Of its timestamps in that unit. `names` are for a file that has no field ids."""
        leaves = enumerate(_leaves(self.columns, names))
        return [
            field_id
            for index, (field_id, type_) in leaves
            if field_id and pa.types.is_timestamp(type_) and type_.unit == "ns"
            if self.metadata.schema.column(index).physical_type == "INT64"
        ]


def _leaves(columns: list[pa.Field], names: Names | None) -> Iterator[tuple[str, pa.DataType]]:
    named = {name: (field_id, members) for field_id, (name, members) in (names or {}).items()}
    for column in columns:
        own_id = (column.metadata or {}).get(FIELD_ID, b"").decode()
        field_id, inner = (own_id, None) if names is None else named.get(column.name, ("", {}))
        members = members_of(column.type)
        yield from _leaves(members, inner) if members else [(field_id, column.type)]


def _read(storage: Storage, url: str, size: int) -> Footer:
    try:
        stored = parquet_footer.read_footer(partial(storage.get_range, url), size)
        footer, is_legacy, chunks = legacy_parquet.mended(stored)
        file = parquet_footer.opened(footer)
        return Footer(file.metadata, list(file.schema_arrow), is_legacy, bool(chunks), size)
    except (*MALFORMED, pa.ArrowException, OSError) as error:
        message = f'"{url}" is not a Parquet file of {size} bytes'
        raise LakeError(SqlState.DATA_CORRUPTED, message, detail=str(error)) from error


def _read_at_any_size(storage: Storage, url: str, stated: int) -> Footer:
    try:
        return _read(storage, url, stated)
    except LakeError:
        if (size := storage.size(url)) == stated:
            raise
        return _read(storage, url, size)


def is_legacy(storage: Storage, url: str, size: int) -> bool:
    """Whether its footer needs mending. Not if it has none, which the reader of its rows says."""
    try:
        footer = parquet_footer.read_footer(partial(storage.get_range, url), size)
        return legacy_parquet.mended(footer).is_legacy
    except MALFORMED:
        return False


def read_footers(
    storage: Storage,
    files: Sequence[tuple[str, int]],
    check_cancelled: Callable[[], None],
    *,
    any_size: bool = False,
) -> Iterator[Footer]:
    """For each URL and size, in order."""
    read = _read_at_any_size if any_size else _read
    with patience.waiting_for(files, check_cancelled), ThreadPoolExecutor(_THREADS) as pool:
        for start in range(0, len(files), _AT_ONCE):
            check_cancelled()
            yield from pool.map(lambda file: read(storage, *file), files[start : start + _AT_ONCE])


def examine(files: Iterable[DataFile], check_cancelled: Callable[[], None]) -> None:
    """Before they are read: completes those whose footers have not been looked at yet."""
    waiting: dict[Examiner, list[DataFile]] = {}
    for file in files:
        if examiner := file.get("examiner"):
            waiting.setdefault(examiner, []).append(file)
    for examiner, its_files in waiting.items():
        examiner(its_files, check_cancelled)
