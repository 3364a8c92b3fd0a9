"""Reads rows back for rewriting, in the table's present schema."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa

from pglake.errors import LakeError, SqlState
from pglake.iceberg.columns import repeated
from pglake.iceberg.name_mapping import FIELD_ID, members_of
from pglake.protocol import DataFile, Names
from pglake.storage import Storage
from pglake_sidecar.cache.file_cache import FileCache
from pglake_sidecar.duck.errors import ReadError
from pglake_sidecar.metadata.file_sets import Ids, Mask
from pglake_sidecar.parquet.external_footers import examine
from pglake_sidecar.writing.parquet_reader import read_batches

_DOWNLOAD_CHUNK = 16 << 20


def rows_of(
    file: DataFile,
    deleted: Ids,
    storage: Storage,
    cache: FileCache,
    check_cancelled: Callable[[], None],
) -> Iterator[pa.RecordBatch]:
    """Without those at the sorted positions given."""
    examine([file], check_cancelled)
    start = 0
    try:
        for batch in _sound_batches(file, storage, cache, check_cancelled):
            yield _completed(batch, file).filter(is_kept(start, batch.num_rows, deleted))
            start += batch.num_rows
    except (pa.ArrowInvalid, OSError) as error:
        if getattr(error, "errno", None):
            raise
        message = f'could not read data file "{file["path"]}"'
        raise LakeError(SqlState.DATA_CORRUPTED, message, detail=str(error)) from error
    if start != file["rows"]:
        raise LakeError(SqlState.DATA_CORRUPTED, f'data file "{file["path"]}" has been changed')


def _completed(batch: pa.RecordBatch, file: DataFile) -> pa.RecordBatch:
    """With the field ids and the partition columns that a file of others may lack."""
    if "names" in file:
        fields = _with_ids(list(batch.schema), file["names"])
        columns = [
            column.view(field.type) if field.type.num_fields else column
            for column, field in zip(batch.columns, fields, strict=True)
        ]
        batch = pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields))
    for field_id, constant in file.get("constants", {}).items():
        column = repeated(*constant, batch.num_rows)
        batch = batch.append_column(
            pa.field("", column.type, metadata={FIELD_ID: field_id}), column
        )
    return batch


def _with_ids(fields: list[pa.Field], names: Names) -> list[pa.Field]:
    known = {name: (field_id, members) for field_id, (name, members) in names.items()}
    with_ids = []
    for field in fields:
        field_id, members = known.get(field.name, ("-1", {}))
        type_, children = field.type, _with_ids(members_of(field.type), members)
        if pa.types.is_struct(type_):
            type_ = pa.struct(children)
        elif pa.types.is_list(type_):
            type_ = pa.list_(*children)
        elif pa.types.is_map(type_):
            type_ = pa.map_(*children)
        elif pa.types.is_large_list(type_):
            type_ = pa.large_list(*children)
        with_ids.append(field.with_type(type_).with_metadata({FIELD_ID: field_id}))
    return with_ids


def is_kept(start: int, rows: int, deleted: Ids) -> Mask:
    low, high = np.searchsorted(deleted, [start, start + rows])
    kept = np.ones(rows, np.bool_)
    kept[deleted[low:high] - start] = False
    return kept


def _sound_batches(
    file: DataFile, storage: Storage, cache: FileCache, check_cancelled: Callable[[], None]
) -> Iterator[pa.RecordBatch]:
    """These rows will be written again, so a cached file is believed only with its checksum."""
    url, size, done = file["path"], file["size"], 0
    cache.distrust([url])
    with suppress(ReadError), cache.pinned([(url, size)], check_cancelled) as paths:
        if paths[0]:
            for batch in read_batches(paths[0], url):
                paths.check()
                yield batch
                done += 1
            return
    path = cache.temp_path()
    try:
        with path.open("wb") as download:
            for start in range(0, size, _DOWNLOAD_CHUNK):
                check_cancelled()
                download.write(storage.get_range(url, start, min(start + _DOWNLOAD_CHUNK, size)))
        yield from islice(read_batches(str(path), url), done, None)
    finally:
        path.unlink(missing_ok=True)
