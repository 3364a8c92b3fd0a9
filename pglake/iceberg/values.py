"""Single values: the specification's binary form of a `Bound`, and shortened bounds."""

import math
import struct
import sys
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Context, Decimal

import numpy as np

from pglake.iceberg.schemas import family
from pglake.protocol import Bound
from pglake.types import decimal_digits

_INTEGER_WIDTHS = {"int": 4, "date": 4, "long": 8, "time": 8, "timestamp": 8, "timestamptz": 8}
_INTEGER_WIDTHS |= {"timestamp_ns": 8, "timestamptz_ns": 8}
_FLOAT_FORMATS = {"float": "<f", "double": "<d"}
_SURROGATES = range(0xD800, 0xE000)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
HEX_TYPES = ("binary", "fixed", "uuid")


def to_bytes(iceberg_type: str, value: Bound) -> bytes:
    assert value is not None
    name = family(iceberg_type)
    if name in _INTEGER_WIDTHS:
        return int(value).to_bytes(_INTEGER_WIDTHS[name], "little", signed=True)
    if name in _FLOAT_FORMATS:
        return struct.pack(_FLOAT_FORMATS[name], float(value))
    if name == "decimal":
        unscaled = int(value)
        return unscaled.to_bytes(max(unscaled, ~unscaled).bit_length() // 8 + 1, signed=True)
    if name == "boolean":
        return bytes([bool(value)])
    return bytes.fromhex(str(value)) if name in HEX_TYPES else str(value).encode()


def from_bytes(iceberg_type: str, data: bytes) -> Bound:
    """Numbers go by their length, as they may date from before the column was widened."""
    name = family(iceberg_type)
    if name in _INTEGER_WIDTHS:
        return int.from_bytes(data, "little", signed=True)
    if name in _FLOAT_FORMATS:
        return float(struct.unpack("<f" if len(data) == 4 else "<d", data)[0])
    if name == "decimal":
        return int.from_bytes(data, signed=True)
    if name == "boolean":
        return data != b"\0"
    return data.hex() if name in HEX_TYPES else data.decode()


def to_json(iceberg_type: str, value: Bound) -> Bound:
    """The specification's JSON form."""
    name = family(iceberg_type)
    if name == "uuid":
        return str(uuid.UUID(str(value)))
    if not isinstance(value, int):
        return value
    if name == "decimal":
        return f"{Decimal(f'{value}e-{decimal_digits(iceberg_type)[1]}'):f}"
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
    if name in _FLOAT_FORMATS:
        return float_bound(float(text))
    if name == "decimal":
        return int(Decimal(text).scaleb(decimal_digits(iceberg_type)[1], Context(prec=80)))
    if name == "date":
        return (date.fromisoformat(text) - _EPOCH.date()).days
    if name.startswith("time"):
        moment = datetime.fromisoformat(f"1970-01-01T{text}" if name == "time" else text)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    return bytes.fromhex(text.replace("-", "")).hex() if name in HEX_TYPES else text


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
