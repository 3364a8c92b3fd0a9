"""Adds rows that the sidecar has produced to a stream, if the backend would store them alike."""

import json
from binascii import unhexlify
from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from pglake import grammar
from pglake.protocol import Field, Frame, Request
from pglake_sidecar.duck import results
from pglake_sidecar.pending import fitting
from pglake_sidecar.pending.row_streams import RowStream
from pglake_sidecar.pending.streams import Streams
from pglake_sidecar.wire import batches
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import Decline

#: Which dates and times to accept.
InRange = Callable[[pa.Array, Field], bool]


def append_rows(
    result: Iterable[pa.RecordBatch],
    request: Request,
    streams: Streams,
    backend: Backend,
    in_range: InRange = fitting.are_ordinary,
) -> None:
    """To the stream in "into". Columns after the table's are left out."""
    into = request["into"]
    stream, start = streams.open(into), into["start"]
    # A NOT NULL that old rows need not meet is not in the definition.
    fields = [
        field | {"required": field["attnum"] in request["not_null"]}
        for field in into["definition"]["fields"]
    ]
    for batch in result:
        rows = stored_batch(batch, fields, stream.schema, in_range)
        append_announced(stream, start, [rows], {"rows": [str(batch.num_rows)]}, backend)
        send_keys([rows], into, backend)
        start += batch.num_rows


def append_announced(
    stream: RowStream,
    start: int,
    rows: list[pa.RecordBatch],
    announcement: object,
    backend: Backend,
) -> None:
    """The backend counts the rows first. If it is then cancelled, its next request must wait."""
    with stream.lock:
        backend.send(Frame.JSON, json.dumps(announcement).encode())
        backend.receive_batch()
        for batch in rows:
            stream.append(start, batch)
            start += batch.num_rows


def send_keys(rows: list[pa.RecordBatch], into: Request, backend: Backend) -> None:
    """The columns of appended rows that the table's indexes need, if it has any."""
    if "keys" in into:
        fields = into["definition"]["fields"]
        columns = [index for index, field in enumerate(fields) if field["attnum"] in into["keys"]]
        results.send((batch.select(columns) for batch in rows if len(batch)), backend)


def stored_batch(
    batch: pa.RecordBatch, fields: list[Field], schema: pa.Schema, in_range: InRange
) -> pa.RecordBatch:
    if not fields:
        return batch.select([])  # which keeps the number of rows
    columns = [_stored(*pair, in_range) for pair in zip(batch.columns, fields, strict=False)]
    if [column.type for column in columns] == schema.types and not any(
        f["children"] for f in fields
    ):
        return pa.RecordBatch.from_arrays(columns, schema=schema)
    rows = pa.RecordBatch.from_arrays(columns, batch.schema.names[: len(fields)])
    # Through the flat form, which gives nested members their names.
    return batches.decode(b"".join(batches.encode(rows)), schema)


def _is_exact_number(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(arrow_type) or pa.types.is_decimal(arrow_type))


def _storage(arrow_type: pa.DataType) -> pa.DataType:
    return getattr(arrow_type, "storage_type", arrow_type)


def _stored(
    values: pa.Array, field: Field, in_range: InRange, *, may_convert: bool = True
) -> pa.Array:
    """The values in the field's layout. Declines whatever the backend would refuse or change."""
    wanted, kind = batches.arrow_field(field).type, field["kind"]
    if may_convert and values.null_count == len(values):
        values = pa.nulls(len(values), wanted)
    elif may_convert and kind == "uuid" and pa.types.is_string(values.type):
        values = _uuid_bytes(values)
    is_number = _is_exact_number(wanted) or kind == "numeric_text"
    if may_convert and is_number and _is_exact_number(values.type):
        if pa.types.is_decimal(wanted) and fitting.may_wrap(values, wanted):
            raise Decline("a number that does not fit its column")
        try:
            values = values.cast(wanted)
        except pa.ArrowInvalid:
            raise Decline("a number that does not fit its column") from None
    if field["children"] and values.type.id == wanted.id:
        members = [values.flatten()] if field["type"] == "list" else values.flatten()
        for member, child in zip(members, field["children"], strict=True):
            _stored(member, child, in_range, may_convert=False)
    elif _storage(values.type) != _storage(wanted):
        raise Decline(f"{values.type} for a column of {wanted}")
    if (field["required"] and values.null_count) or not _are_valid(values, field, in_range):
        raise Decline("a value that its column cannot hold")
    return values


def _uuid_bytes(texts: pa.Array) -> pa.Array:
    digits = pc.replace_substring(texts.fill_null("0" * 32), "-", "").buffers()[2]
    data = pa.py_buffer(unhexlify(digits[: 32 * len(texts)]))
    return pa.Array.from_buffers(pa.binary(16), len(texts), [texts.is_valid().buffers()[1], data])


def _are_valid(values: pa.Array, field: Field, in_range: InRange) -> bool:
    if values.null_count == len(values):
        return True
    if field["kind"] == "numeric_text":
        return fitting.all_match(values, grammar.PRINTED_NUMERIC)
    return in_range(values, field)
