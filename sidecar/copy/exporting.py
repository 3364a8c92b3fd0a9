"""The sidecar's half of COPY TO. sql/hooks/copy/file_export.c is the other."""

import json
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pglake.file_formats import compression_of, format_of
from pglake.protocol import Frame, Request
from pglake.storage import Storage
from pglake.translate.tree.environment import Unpushable
from pglake.types import MAX_DECIMAL_PRECISION
from pglake_sidecar.cache.file_cache import FileCache
from pglake_sidecar.files.empty_rows import mark_rows_of_nulls
from pglake_sidecar.files.listing import scratch_path
from pglake_sidecar.parquet.column_stats import count_digits
from pglake_sidecar.pending.appending import stored_batch
from pglake_sidecar.pending.fitting import have_room
from pglake_sidecar.pending.parquet_writer import PARQUET_OPTIONS, ROW_GROUP_ROWS, RowBuffer
from pglake_sidecar.query.queries import choose
from pglake_sidecar.query.sources import QuerySources
from pglake_sidecar.services import Services
from pglake_sidecar.wire import batches
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import Decline, handler
from pglake_sidecar.wire.work import Work

_ROW_GROUP_BYTES = 64 << 20


def _received(schema: pa.Schema, backend: Backend) -> Iterator[pa.RecordBatch]:
    while payload := backend.receive_batch():
        yield batches.decode(payload, schema)


def _computed(
    request: Request, schema: pa.Schema, services: Services, backend: Backend
) -> Iterator[pa.RecordBatch]:
    sources = QuerySources(request, services, backend)
    try:
        query = sources.bind(choose(request, sources).translation)
    except Unpushable as reason:
        raise Decline(str(reason)) from None
    with services.engine.batches(query, backend.work) as reader:
        for batch in reader:
            yield stored_batch(batch, request["fields"], schema, have_room)
            backend.send(Frame.JSON, json.dumps({"rows": [str(batch.num_rows)]}).encode())


def _row_groups(rows: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    buffer = RowBuffer()
    for batch in rows:
        buffer.add(batch)
        if buffer.rows >= ROW_GROUP_ROWS or buffer.size >= size:
            yield buffer.table()
            buffer = RowBuffer()
    if buffer.rows:
        yield buffer.table()


def _write(groups: Iterable[pa.Table], schema: pa.Schema, path: Path, compression: str) -> None:
    """One row group is written while the next is gathered."""
    options = {**PARQUET_OPTIONS, "compression": compression}
    with pq.ParquetWriter(path, schema, **options) as writer, ThreadPoolExecutor(1) as pool:
        writing = None
        for group in groups:
            if writing:
                writing.result()
            writing = pool.submit(writer.write_table, group.cast(schema))
        if writing:
            writing.result()


def _decimal_for(file: pq.ParquetFile, name: str) -> pa.DataType | None:
    """The decimal that holds a column of numbers as text, if one does."""
    whole = scale = 0
    for group in range(file.num_row_groups):
        column = file.read_row_group(group, [name]).column(0)
        if column.null_count < len(column):
            if (digits := count_digits(column)) is None:
                return None
            whole, scale = max(whole, digits[0]), max(scale, digits[2])
    fits = whole + scale <= MAX_DECIMAL_PRECISION
    return pa.decimal128(MAX_DECIMAL_PRECISION, scale) if fits else None


@handler("export")
def export(request: Request, services: Services, backend: Backend) -> None:
    """Writes Parquet to the spool: the rows that follow, or those of a query in "shape"."""
    fields, spool = request["fields"], Path(request["spool"])
    schema = batches.arrow_schema(fields)
    rows = (
        _computed(request, schema, services, backend)
        if "shape" in request
        else _received(schema, backend)
    )
    compression = compression_of(request["url"] or "", request["options"], "snappy")
    for position, field in enumerate(fields):
        if field["kind"] in ("json", "jsonb"):
            schema = schema.set(position, schema.field(position).with_type(pa.json_()))
    group_size = min(services.engine.settings.buffer_memory // 2, _ROW_GROUP_BYTES)
    _write(_row_groups(rows, group_size), schema, spool, compression)
    # Only now is it known which decimal holds a numeric of no stated precision.
    with pq.ParquetFile(spool) as first, ExitStack() as resources:
        final = schema
        for position, field in enumerate(fields):
            if field["kind"] == "numeric_text" and (decimal := _decimal_for(first, field["name"])):
                final = final.set(position, final.field(position).with_type(decimal))
        if final != schema:
            draft = scratch_path(services.cache, resources)
            _write(
                map(first.read_row_group, range(first.num_row_groups)), final, draft, compression
            )
            shutil.move(draft, spool)


@handler("deliver")
def deliver(request: Request, storage: Storage, cache: FileCache, work: Work) -> None:
    """Compresses the spool, and stores it at the URL. Without one, the backend sends it on."""
    url, options, spool = request["url"], request["options"], Path(request["spool"])
    compression = compression_of(url or "", options)
    mark_rows_of_nulls(spool, request["csv"], cache)
    with ExitStack() as resources:
        draft = scratch_path(cache, resources)
        if compression == "none" or format_of(url or "", options) == "parquet":
            shutil.move(spool, draft)
            spool.touch()  # the backend expects to remove it
        else:
            with spool.open("rb") as plain, pa.output_stream(draft, compression) as packed:
                while chunk := plain.read(1 << 20):
                    work.check_cancelled()
                    packed.write(chunk)
        if url is None:
            shutil.move(draft, spool)
        else:
            draft.chmod(0o644)  # as Postgres's own COPY leaves a file
            storage.upload(url, draft)
