"""Partition transforms of single values. `columns` has them for whole columns."""

import mmh3
import numpy as np
from numpy.typing import NDArray

from pglake.iceberg.values import shorten_lower, to_bytes
from pglake.protocol import Bound
from pglake.types import DAY, Form, kind_of

#: numpy's units, which count from 1970 and round down as the transforms do.
TIME_UNITS = {"year": "Y", "month": "M", "day": "D", "hour": "h"}
_MOST_HOURS = 2**31 - 1


def parse(transform: str) -> tuple[str, int]:
    """The name and the parameter, or 0: ("bucket", 16) for `bucket[16]`."""
    name, _, parameter = transform.removesuffix("]").partition("[")
    return name, int(parameter or 0)


def result_type(transform: str, iceberg_type: str) -> str:
    name, _ = parse(transform)
    if name == "day":
        return "date"  # an int, which the reference implementation labels so
    return "int" if name == "bucket" or name in TIME_UNITS else iceberg_type


def preserves_order(transform: str) -> bool:
    return parse(transform)[0] not in ("bucket", "void")


def hash_value(iceberg_type: str, value: Bound) -> int:
    widened = "long" if iceberg_type in ("int", "date") else iceberg_type
    return mmh3.hash(to_bytes(widened, value))


def periods(name: str, iceberg_type: str, moments: NDArray[np.int64]) -> NDArray[np.int64]:
    """Years, months, days or hours since 1970. The last hours that an int has take all beyond."""
    if name == "hour":
        return np.clip(moments // (DAY // 24), -_MOST_HOURS, _MOST_HOURS)
    days = moments if iceberg_type == "date" else moments // DAY
    return days.view("datetime64[D]").astype(f"datetime64[{TIME_UNITS[name]}]").view(np.int64)


def apply(transform: str, iceberg_type: str, value: Bound) -> Bound:
    name, parameter = parse(transform)
    if value is None or name == "void":
        return None
    if name == "identity":
        return value
    if name == "bucket":
        return (hash_value(iceberg_type, value) & 0x7FFFFFFF) % parameter
    if name == "truncate":
        if kind_of(iceberg_type).form in (Form.TEXT, Form.HEX):
            return shorten_lower(iceberg_type, str(value), parameter)
        return int(value) - int(value) % parameter
    return int(periods(name, iceberg_type, np.array([int(value)], np.int64))[0])
