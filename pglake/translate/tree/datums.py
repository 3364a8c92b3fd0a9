"""The values of Const nodes, which hold Postgres's own bytes."""

import math
import struct
import sys
from collections.abc import Callable
from decimal import Decimal
from ipaddress import ip_interface
from typing import Any, NamedTuple
from uuid import UUID

from pglake.translate.tree import oids
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.jsonb_datums import PathItem, decode_jsonb, decode_jsonpath

DAY = 86_400_000_000
_EPOCH_DAYS = 10_957  # from 1970, where Iceberg and DuckDB count, to 2000, where Postgres does
#: The flags and the types of a geometry, as PostGIS has it on disk.
_HAS_Z_OR_M, _HAS_BOX, _HAS_MORE_FLAGS, _IS_SECOND_FORM = 0x03, 0x04, 0x10, 0x40
_POINT, _LINE, _MULTIPOINT, _MULTILINE = 1, 2, 4, 5


class Interval(NamedTuple):
    months: int
    days: int
    micros: int


def _numeric(data: bytes) -> Decimal:
    (header,) = struct.unpack_from("H", data)
    if header >= 0xC000:
        return Decimal({0xD000: "Infinity", 0xF000: "-Infinity"}.get(header, "NaN"))
    if header & 0x8000:
        negative, scale, start = header & 0x2000, (header >> 7) & 0x3F, 2
        weight = (header & 0x3F) - (header & 0x40)
    else:
        negative, scale, start = header & 0x4000, header & 0x3FFF, 4
        (weight,) = struct.unpack_from("h", data, 2)
    digits = "".join(f"{group:04}" for (group,) in struct.iter_unpack("h", data[start:]))
    length = max(4 * (weight + 1) + scale, 0)
    return Decimal(f"{'-' if negative else ''}0{digits.ljust(length, '0')[:length]}e-{scale}")


def _numeric_at(data: bytes, start: int) -> Decimal:
    return _numeric(_contents(data, start)[0])


def _moment(count: int, bits: int, unit: int) -> float:
    if count in (-(2**bits), 2**bits - 1):
        return math.copysign(math.inf, count)
    return count + _EPOCH_DAYS * unit


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise Unpushable("text constant that is not UTF-8") from None


#: The `struct` format of each type of fixed length, and what to make of its members.
_FIXED: dict[int, tuple[str, Callable[..., Any]]] = {
    oids.BOOL: ("?", bool),
    oids.INT2: ("h", int),
    oids.INT4: ("i", int),
    oids.INT8: ("q", int),
    oids.OID: ("I", int),
    oids.FLOAT4: ("f", float),
    oids.FLOAT8: ("d", float),
    oids.DATE: ("i", lambda days: _moment(days, 31, 1)),
    oids.TIME: ("q", int),
    oids.TIMESTAMP: ("q", lambda micros: _moment(micros, 63, DAY)),
    oids.TIMESTAMPTZ: ("q", lambda micros: _moment(micros, 63, DAY)),
    oids.INTERVAL: ("qii", lambda micros, days, months: Interval(months, days, micros)),
    oids.UUID: ("16s", lambda data: UUID(bytes=data)),
}
_VARYING: dict[int, Callable[[bytes], Any]] = {
    oids.BYTEA: bytes,
    oids.NUMERIC: _numeric,
    oids.INET: lambda data: ip_interface((data[2:], data[1])),
    **dict.fromkeys(oids.STRINGS, _text),
    oids.JSONB: lambda data: decode_jsonb(data, _numeric_at),
}
DECODABLE = frozenset({*_FIXED, *_VARYING, oids.UNKNOWN})


def _contents(data: bytes, start: int) -> tuple[bytes, int]:
    """The bytes after a variable-length header, and where they end."""
    if sys.byteorder != "little" or data[start] == 1 or data[start] & 3 == 2:
        raise Unpushable("constant that is compressed or stored out of line")
    if data[start] & 1:
        end = start + (data[start] >> 1)
        return data[start + 1 : end], end
    end = start + (struct.unpack_from("I", data, start)[0] >> 2)
    return data[start + 4 : end], end


def _read(type_oid: int, data: bytes, start: int) -> tuple[Any, int]:
    if type_oid in _FIXED:
        layout, build = _FIXED[type_oid]
        return build(*struct.unpack_from(layout, data, start)), start + struct.calcsize(layout)
    contents, end = _contents(data, start)
    return _VARYING[type_oid](contents), (end + 3) & ~3


def decode(type_oid: int, data: bytes) -> Any:
    """Dates are days and timestamps microseconds since 1970, or else infinite floats."""
    return _text(data[:-1]) if type_oid == oids.UNKNOWN else _read(type_oid, data, 0)[0]


def decode_path(data: bytes) -> PathItem:
    return decode_jsonpath(_contents(data, 0)[0], _numeric_at)


def decode_vector(data: bytes) -> list[float]:
    """Of pgvector's type."""
    return [number for (number,) in struct.iter_unpack("f", _contents(data, 0)[0][4:])]


def decode_bounding_box(data: bytes) -> list[float] | None:
    """Of PostGIS's geometry: the least x and y, and the greatest. None if it is empty."""
    contents = _contents(data, 0)[0]
    flags = contents[3]
    start = 12 if flags & _IS_SECOND_FORM and flags & _HAS_MORE_FLAGS else 4
    if flags & _HAS_BOX:
        left, right, bottom, top = struct.unpack_from("4f", contents, start)
        return [left, bottom, right, top]
    # Only a point and a line of two, alone or as the one part of a collection, go without.
    shape, count = struct.unpack_from("II", contents, start)
    if shape in (_MULTIPOINT, _MULTILINE) and count == 1:
        shape, count = struct.unpack_from("II", contents, start := start + 8)
    if shape not in (_POINT, _LINE) or not count:
        return None
    width = 2 + (flags & _HAS_Z_OR_M).bit_count()
    numbers = struct.unpack_from(f"{width * count}d", contents, start + 8)
    return [end(numbers[axis::width]) for end in (min, max) for axis in (0, 1)]


def is_plain_array(data: bytes) -> bool:
    """Whether it is empty, or has one dimension and starts at 1."""
    contents = _contents(data, 0)[0]
    (dimensions,) = struct.unpack_from("i", contents)
    return not dimensions or (dimensions, *struct.unpack_from("i", contents, 16)) == (1, 1)


def decode_array(element_oid: int, data: bytes) -> list[Any]:
    """The elements of an array of any shape, in storage order."""
    data = bytes(4) + _contents(data, 0)[0]
    dimensions, start = struct.unpack_from("ii", data, 4)
    count = math.prod(struct.unpack_from(f"{dimensions}i", data, 16)) if dimensions else 0
    header = 16 + 8 * dimensions
    present = data[header:start] if start else b"\xff" * count
    position = start or header
    elements = []
    for index in range(count):
        element = None
        if present[index >> 3] >> (index & 7) & 1:
            element, position = _read(element_oid, data, position)
        elements.append(element)
    return elements
