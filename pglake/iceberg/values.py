"""Single values: the specification's binary form of a `Bound`, and shortened bounds."""

import math
import struct
import sys
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Context, Decimal

import numpy as np

from pglake.protocol import Bound
from pglake.types import Form, Layout, decimal_digits, family, is_float, kind_of

_SURROGATES = range(0xD800, 0xE000)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_bytes(iceberg_type: str, value: Bound) -> bytes:
    assert value is not None
    kind = kind_of(iceberg_type)
    match kind.form:
        case Form.INTEGER:
            width = 4 if kind.layout is Layout.INT32 else 8
            return int(value).to_bytes(width, "little", signed=True)
        case Form.FLOAT:
            return struct.pack("<f" if kind.layout is Layout.FLOAT32 else "<d", float(value))
        case Form.UNSCALED:
            unscaled = int(value)
            return unscaled.to_bytes(max(unscaled, ~unscaled).bit_length() // 8 + 1, signed=True)
        case Form.BOOLEAN:
            return bytes([bool(value)])
        case Form.HEX:
            return bytes.fromhex(str(value))
    return str(value).encode()


def from_bytes(iceberg_type: str, data: bytes) -> Bound:
    """Numbers go by their length, as they may date from before the column was widened."""
    match kind_of(iceberg_type).form:
        case Form.INTEGER:
            return int.from_bytes(data, "little", signed=True)
        case Form.FLOAT:
            return float(struct.unpack("<f" if len(data) == 4 else "<d", data)[0])
        case Form.UNSCALED:
            return int.from_bytes(data, signed=True)
        case Form.BOOLEAN:
            return data != b"\0"
        case Form.HEX:
            return data.hex()
    return data.decode()


def to_json(iceberg_type: str, value: Bound) -> Bound:
    """The specification's JSON form."""
    name = family(iceberg_type)
    if name == "uuid":
        return str(uuid.UUID(str(value)))
    if not isinstance(value, int):
        return value
    if name == "decimal":
        return f"{Decimal(f'{value}e-{decimal_digits(iceberg_type)[1]}'):f}"
    if value and abs(value) == kind_of(iceberg_type).infinity:
        return "infinity" if value > 0 else "-infinity"
    if name == "date":
        return str(np.datetime64(value, "D"))
    if name in ("time", "timestamp", "timestamptz"):
        moment = str(np.datetime64(value, "us")) + ("+00:00" if name == "timestamptz" else "")
        return moment.partition("T")[2] if name == "time" else moment
    return value


def from_json(iceberg_type: str, value: Bound) -> Bound:
    """From the specification's JSON form, or that as text. Nanoseconds are cut off."""
    name, text = family(iceberg_type), str(value)
    if name == "boolean":
        return {"true": True, "false": False}[text.lower()]
    if name in ("int", "long"):
        return int(text)
    if is_float(name):
        return float_bound(float(np.float32(text) if name == "float" else text))
    if name == "decimal":
        return int(Decimal(text).scaleb(decimal_digits(iceberg_type)[1], Context(prec=80)))
    if name == "date":
        return (date.fromisoformat(text) - _EPOCH.date()).days
    if name.startswith("time"):
        moment = datetime.fromisoformat(f"1970-01-01T{text}" if name == "time" else text)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    return bytes.fromhex(text.replace("-", "")).hex() if kind_of(name).form is Form.HEX else text


def float_bound(value: float) -> float | str:
    """JSON has no NaN or infinity, so those are spelled out as `float` reads them."""
    return value if math.isfinite(value) else repr(value)


def shorten_lower(iceberg_type: str, value: str, width: int) -> str:
    return value[: width if iceberg_type == "string" else 2 * width]


def shorten_upper(iceberg_type: str, value: str, width: int) -> str | None:
    """A value of at most `width` characters or bytes that is not less, if there is one."""
    prefix = shorten_lower(iceberg_type, value, width)
    if prefix == value:
        return value
    if iceberg_type != "string":
        data = bytes.fromhex(prefix).rstrip(b"\xff")
        return (data[:-1] + bytes([data[-1] + 1])).hex() if data else None
    prefix = prefix.rstrip(chr(sys.maxunicode))
    if not prefix:
        return None
    following = ord(prefix[-1]) + 1
    return prefix[:-1] + chr(_SURROGATES.stop if following in _SURROGATES else following)
