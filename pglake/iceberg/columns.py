"""Partition transforms of whole Arrow columns."""

from decimal import Context, Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglake.errors import LakeError, SqlState
from pglake.iceberg import transforms
from pglake.iceberg.values import float_bound, to_json
from pglake.protocol import Bound
from pglake.types import MAX_DECIMAL_PRECISION, Form, kind_of


def plain(column: pa.Array) -> pa.Array:
    """Dates and times as integers, and uuids as bytes."""
    if isinstance(column, pa.ExtensionArray):
        return column.storage
    if pa.types.is_temporal(column.type):
        return column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return column


def bounds_of(column: pa.Array) -> list[Bound]:
    values = plain(column).to_pylist()
    if pa.types.is_decimal(column.type):
        exact = Context(prec=2 * MAX_DECIMAL_PRECISION)
        return [v if v is None else int(v.scaleb(column.type.scale, exact)) for v in values]
    if pa.types.is_floating(column.type):
        return [v if v is None else float_bound(v) for v in values]
    return [v.hex() if isinstance(v, bytes) else v for v in values]


def repeated(iceberg_type: str, bound: Bound, rows: int) -> pa.Array:
    """A column of one value, as `plain` has it."""
    kind = kind_of(iceberg_type)
    if bound is None:
        return pa.nulls(rows)
    if kind.form is Form.UNSCALED:
        return pa.repeat(Decimal(str(to_json(iceberg_type, bound))), rows)
    if kind.form is Form.HEX:
        data = bytes.fromhex(str(bound))
        return pa.repeat(pa.scalar(data, pa.binary(16 if kind.iceberg == "uuid" else -1)), rows)
    if kind.form is Form.FLOAT:
        return pa.repeat(float(bound), rows)
    return pa.repeat(pa.scalar(bound, pa.int32() if kind.iceberg == "date" else None), rows)


def apply(transform: str, iceberg_type: str, column: pa.Array) -> pa.Array:
    """The partition value of each row, as `plain` has it."""
    name, parameter = transforms.parse(transform)
    column = plain(column)
    if name == "identity":
        return column
    if name == "truncate" and iceberg_type == "string":
        return pc.utf8_slice_codeunits(column, 0, parameter)
    if name == "truncate" and iceberg_type == "binary":
        return pc.binary_slice(column, 0, parameter)
    if not pa.types.is_integer(column.type):
        return _by_distinct_value(transform, iceberg_type, column)

    numbers = column.fill_null(0).to_numpy().astype(np.int64)
    if name == "bucket":
        results = (_hash_longs(numbers) & 0x7FFFFFFF) % parameter
    elif name == "truncate":
        results = numbers - numbers % parameter
        if ((results > numbers) | (results < -(1 << column.type.bit_width - 1))).any():
            raise _out_of_range(transform, iceberg_type)
    else:
        results = transforms.periods(name, iceberg_type, numbers)
    return pa.array(results, pa.int64(), mask=column.is_null().to_numpy(zero_copy_only=False))


def _by_distinct_value(transform: str, iceberg_type: str, column: pa.Array) -> pa.Array:
    encoded = column.dictionary_encode()
    results = [transforms.apply(transform, iceberg_type, v) for v in bounds_of(encoded.dictionary)]
    if transform.startswith("bucket"):
        return pa.array(results, pa.int64()).take(encoded.indices)
    if any(abs(int(unscaled or 0)) >= 10**column.type.precision for unscaled in results):
        raise _out_of_range(transform, iceberg_type)
    unscaled = pa.array(results, pa.decimal128(column.type.precision, 0))
    return unscaled.view(column.type).take(encoded.indices)


def _out_of_range(transform: str, iceberg_type: str) -> LakeError:
    return LakeError(
        SqlState.NUMERIC_VALUE_OUT_OF_RANGE,
        f"partition value of {transform} is out of range for type {iceberg_type}",
        detail="Truncation rounds down, past the least value of the type.",
    )


def _hash_longs(numbers: NDArray[np.int64]) -> NDArray[np.uint32]:
    """32-bit Murmur3 of eight bytes: mmh3 takes one value a call."""

    def rotate(words: NDArray[np.uint32], bits: int) -> NDArray[np.uint32]:
        return (words << np.uint32(bits)) | (words >> np.uint32(32 - bits))

    state = np.zeros(len(numbers), np.uint32)
    for half in (numbers.astype(np.uint32), (numbers >> 32).astype(np.uint32)):
        state ^= rotate(half * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
        state = rotate(state, 13) * np.uint32(5) + np.uint32(0xE6546B64)
    state ^= np.uint32(8)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ (state >> np.uint32(shift))) * np.uint32(factor)
    return state
