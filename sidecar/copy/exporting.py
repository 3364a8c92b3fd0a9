"""The sidecar's half of COPY TO. sql/hooks/copy/file_export.c is the other."""

import json
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq

from pglake.errors import unsupported
from pglake.file_formats import compression_of, format_of
from pglake.protocol import Field, Frame, Request
from pglake.translate.tree.environment import Unpushable
from pglake.types import KINDS, MAX_DECIMAL_PRECISION, Form, Layout
from pglake_sidecar.copy.export_folders import FolderExport, key_positions
from pglake_sidecar.copy.geoparquet import Geometries
from pglake_sidecar.copy.text_exports import compress, export_text
from pglake_sidecar.files.empty_rows import mark_rows_of_nulls
from pglake_sidecar.files.listing import scratch_path
from pglake_sidecar.parquet.column_stats import count_digits
from pglake_sidecar.parquet.geospatial import Extents
from pglake_sidecar.pending.appending import stored_batch
from pglake_sidecar.pending.fitting import have_room
from pglake_sidecar.pending.parquet_writer import PARQUET_OPTIONS, ROW_GROUP_ROWS, RowBuffer
from pglake_sidecar.query.queries import choose
from pglake_sidecar.query.sources import QuerySources
from pglake_sidecar.services import Services
from pglake_sidecar.wire import batches
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import Decline, handler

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


def _write(
    groups: Iterable[pa.Table], schema: pa.Schema, path: Path, compression: str, shapes: Geometries
) -> None:
    """One row group is written while the next is gathered."""
    options = {**PARQUET_OPTIONS, "compression": compression}
    with pq.ParquetWriter(path, schema, **options) as writer, ThreadPoolExecutor(1) as pool:
        writing, extents = None, Extents()
        for group in groups:
            if writing:
                writing.result()
            writing = pool.submit(writer.write_table, group.cast(schema))
            shapes.measure(group, extents)
        if writing:
            writing.result()
        if metadata := shapes.metadata(extents):
            writer.add_key_value_metadata(metadata)


class _Numerics:
    """Only at the end is it known which decimal holds a numeric of no stated precision."""

    def __init__(self, fields: list[Field]) -> None:
        #: The most digits before and after the point, while there is no NaN or infinity.
        self._digits = {f["name"]: (0, 0) for f in fields if f["kind"] == "numeric_text"}

    def counted(self, groups: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for group in groups:
            for name, (whole, scale) in list(self._digits.items()):
                if group[name].null_count == group.num_rows:
                    continue
                if digits := count_digits(group[name]):
                    self._digits[name] = max(whole, digits[0]), max(scale, digits[2])
                else:
                    del self._digits[name]
            yield group

    def as_decimals(self, schema: pa.Schema) -> pa.Schema:
        decimals = {
            name: pa.decimal128(MAX_DECIMAL_PRECISION, scale)
            for name, (whole, scale) in self._digits.items()
            if whole + scale <= MAX_DECIMAL_PRECISION
        }
        return pa.schema(field.with_type(decimals.get(field.name, field.type)) for field in schema)


@handler("export")
def export(request: Request, services: Services, backend: Backend) -> None:
    """Writes Parquet to the spool or to a folder: the rows that follow, or a query's ("shape")."""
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
    numerics, shapes = _Numerics(fields), Geometries(fields)
    groups = shapes.converted(numerics.counted(_row_groups(rows, group_size)))
    schema = shapes.schema(schema)
    with ExitStack() as resources:
        if "partition_by" in request:
            keys = key_positions(request, schema.names)
            kept = [position for position in range(len(fields)) if position not in keys]
            _check_keys([fields[position] for position in keys])
            schema = pa.schema(map(schema.field, kept))
            folder = FolderExport(schema, request, services, backend, resources)
            for group in groups:
                batch = pa.concat_batches(group.to_batches())
                folder.add(batch.select(kept).cast(schema), [_text(batch[at]) for at in keys])
            final = numerics.as_decimals(schema)
            folder.finish(
                lambda part, path: _write(
                    _row_groups(part.to_batches(), group_size), final, path, compression, shapes
                ),
                "parquet",
            )
            return
        _write(groups, schema, spool, compression, shapes)
        if (final := numerics.as_decimals(schema)) != schema:
            first = resources.enter_context(pq.ParquetFile(spool))
            draft = scratch_path(services.cache, resources)
            again = map(first.read_row_group, range(first.num_row_groups))
            _write(again, final, draft, compression, shapes)
            shutil.move(draft, spool)


def _check_keys(fields: list[Field]) -> None:
    for field in fields:
        kind = KINDS[field["kind"]]
        if kind.form is Form.NONE or kind.layout is Layout.BINARY:
            raise unsupported(
                f'cannot partition files by column "{field["name"]}", because of its type',
                hint="Cast it to text.",
            )


def _text(values: pa.Array) -> pa.Array:
    if values.type != pa.uuid():
        return values.cast(pa.string())
    distinct = values.storage.dictionary_encode()
    texts = [str(UUID(bytes=value)) for value in distinct.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(distinct.indices)


@handler("deliver")
def deliver(request: Request, services: Services, backend: Backend) -> None:
    """Compresses the spool, and stores it at the URL. Without one, the backend sends it on."""
    url, options, spool = request["url"], request["options"], Path(request["spool"])
    if "partition_by" in request:
        if options["format"] != "parquet":
            export_text(request, services, backend)
        return
    storage, cache, work = services.storage, services.cache, backend.work
    compression = compression_of(url or "", options)
    mark_rows_of_nulls(spool, request["csv"], cache)
    with ExitStack() as resources:
        draft = scratch_path(cache, resources)
        if compression == "none" or format_of(url or "", options) == "parquet":
            shutil.move(spool, draft)
            spool.touch()  # the backend expects to remove it
        else:
            compress(spool, draft, compression, work)
        if url is None:
            shutil.move(draft, spool)
        else:
            draft.chmod(0o644)  # as Postgres's own COPY leaves a file
            storage.upload(url, draft)
