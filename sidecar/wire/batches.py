"""Between Arrow batches and the flat buffers of sql/hooks/arrow/arrow.h."""

import struct
from typing import Any

import pyarrow as pa

from pglake.protocol import Field
from pglake.types import KINDS, Layout, decimal_digits

_BATCH_HEADER = struct.Struct("=2q")
_ARRAY_HEADER = struct.Struct("=6q")
_PADDING = bytes(8)
_NAMED_TYPES = {"uuid": pa.uuid(), "timestamptz": pa.timestamp("us", "UTC")}

#: By Arrow type id: the layout, and the bits that each value takes in the data buffer.
_LAYOUTS = {
    arrow_type.id: (layout, bits)
    for arrow_type, layout, bits in (
        (pa.bool_(), Layout.BOOL, 1),
        (pa.int16(), Layout.INT16, 16),
        (pa.int32(), Layout.INT32, 32),
        (pa.date32(), Layout.INT32, 32),
        (pa.int64(), Layout.INT64, 64),
        (pa.time64("us"), Layout.INT64, 64),
        (pa.timestamp("us"), Layout.INT64, 64),
        (pa.float32(), Layout.FLOAT32, 32),
        (pa.float64(), Layout.FLOAT64, 64),
        (pa.decimal128(1), Layout.DECIMAL128, 128),
        (pa.binary(16), Layout.BYTES16, 128),
        (pa.month_day_nano_interval(), Layout.INTERVAL, 128),
        (pa.string(), Layout.STRING, 0),
        (pa.binary(), Layout.BINARY, 0),
        (pa.list_(pa.null()), Layout.LIST, 0),
        (pa.struct([]), Layout.STRUCT, 0),
    )
}


def arrow_field(field: Field) -> pa.Field:
    name = KINDS[field["kind"]].arrow
    children = [arrow_field(child) for child in field["children"]]
    if name == "list":
        arrow_type = pa.list_(children[0])
    elif name == "struct":
        arrow_type = pa.struct(children)
    elif name == "decimal128":
        arrow_type = pa.decimal128(*decimal_digits(field["type"]))
    else:
        arrow_type = _NAMED_TYPES.get(name) or pa.type_for_alias(name)
    metadata = {"PARQUET:field_id": str(field["id"])}
    return pa.field(field["name"], arrow_type, not field["required"], metadata)


def arrow_schema(fields: list[Field]) -> pa.Schema:
    return pa.schema([arrow_field(field) for field in fields])


def decode(payload: bytes | bytearray | memoryview, schema: pa.Schema) -> pa.RecordBatch:
    """The batch shares the payload's memory."""
    rows, count = _BATCH_HEADER.unpack_from(payload)
    position = _BATCH_HEADER.size + count * _ARRAY_HEADER.size
    if position > len(payload):
        raise ValueError("the batch is cut short")
    headers = _ARRAY_HEADER.iter_unpack(memoryview(payload)[_BATCH_HEADER.size : position])
    whole = pa.py_buffer(payload)

    def read(arrow_type: pa.DataType) -> pa.Array:
        nonlocal position
        layout, _, length, *sizes = next(headers)
        buffers = []
        for size in sizes:
            buffers.append(whole.slice(position, size))
            position += size + -size % 8
        validity, offsets, data = buffers
        own = [validity if validity.size else None]
        own += [offsets] if offsets.size else []
        own += [] if layout in (Layout.LIST, Layout.STRUCT) else [data]
        children = [read(arrow_type.field(i).type) for i in range(arrow_type.num_fields)]
        return pa.Array.from_buffers(arrow_type, length, own, children=children or None)

    if not schema:
        return pa.RecordBatch.from_struct_array(pa.Array.from_buffers(pa.struct([]), rows, [None]))
    return pa.RecordBatch.from_arrays([read(field.type) for field in schema], schema=schema)


def encode(batch: pa.RecordBatch) -> list[Any]:
    """The pieces of a BATCH frame, which share the batch's memory."""
    headers: list[bytes] = []
    buffers: list[Any] = []
    for column in batch.columns:
        _add_array(column, headers, buffers)
    return [_BATCH_HEADER.pack(batch.num_rows, len(headers)) + b"".join(headers), *buffers]


def _plain(array: pa.Array) -> pa.Array:
    """The same values in a layout that C reads, starting at the start of their buffers."""
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if array.type.id not in _LAYOUTS:
        array = array.cast(pa.int64() if pa.types.is_integer(array.type) else pa.string())
    return pa.concat_arrays([array]) if array.offset else array


def _add_array(array: pa.Array, headers: list[bytes], pieces: list[Any]) -> None:
    type_ = array.type
    if array.offset or type_.id not in _LAYOUTS:
        array = _plain(array)
        type_ = array.type
    layout, bits = _LAYOUTS[type_.id]
    length, buffers = len(array), array.buffers()
    validity = (length + 7) // 8 if array.null_count else 0
    offsets = data = 0
    children = []
    if bits:
        data = (length * bits + 7) // 8
    elif layout == Layout.STRUCT:
        children = [array.field(i) for i in range(type_.num_fields)]
    else:
        offsets = 4 * (length + 1)
        buffers[1] = buffers[1] if length else bytes(4)
        (end,) = struct.unpack_from("=i", buffers[1], 4 * length)
        if layout == Layout.LIST:
            children = [array.values[:end]]
        else:
            data = end
    parameter = type_.scale if layout == Layout.DECIMAL128 else len(children)
    headers.append(_ARRAY_HEADER.pack(layout, parameter, length, validity, offsets, data))
    for buffer, size in zip(
        buffers, (validity, data) if bits else (validity, offsets, data), strict=False
    ):
        if size:
            pieces.append(memoryview(buffer)[:size])
            if size % 8:
                pieces.append(_PADDING[size % 8 :])
    for child in children:
        _add_array(child, headers, pieces)
