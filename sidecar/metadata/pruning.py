"""Which data files may hold a row that a predicate accepts. What is unknown keeps a file."""

import math
import operator
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pglake.iceberg import transforms
from pglake.predicates import (
    And,
    ColumnTest,
    Compare,
    In,
    IsNull,
    NotNull,
    Or,
    Overlaps,
    Predicate,
    StartsWith,
    Value,
)
from pglake.protocol import Bound, DataFile, Field
from pglake.types import TRANSFORMS, Form, is_float, kind_of
from pglake_sidecar.metadata.external_files import STORED_AS_BYTES
from pglake_sidecar.metadata.file_sets import Arrays, FileSet, Mask
from pglake_sidecar.parquet.external_footers import examine

#: How a value is converted, and the type of an array of them.
_HELD_AS: dict[Form, tuple[Callable[[Any], Any], DTypeLike]] = {
    Form.BOOLEAN: (int, np.int64),
    Form.INTEGER: (int, np.int64),
    Form.FLOAT: (float, np.float64),
    Form.UNSCALED: (int, object),
}
_INT64 = range(-(1 << 63), 1 << 63)
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

#: One file's least and greatest value, and whether it may have values, nulls and NaNs.
_Extent = tuple[Bound, Bound, bool, bool, bool]


class _Ranges(NamedTuple):
    """What each file may hold in one column. NaN does not count as a value."""

    lower: NDArray[Any]
    upper: NDArray[Any]
    unbounded: Mask
    values: Mask
    nulls: Mask
    nans: Mask


def _ranges(iceberg_type: str, extents: list[_Extent]) -> Arrays:
    convert, dtype = _HELD_AS.get(kind_of(iceberg_type).form, (str, object))
    bounds = [
        (convert(0), convert(0)) if low is None or high is None else (convert(low), convert(high))
        for low, high, *_ in extents
    ]
    lower, upper = np.array(bounds, dtype).reshape(-1, 2).T.copy()
    flags = [(low is None or high is None, *rest) for low, high, *rest in extents]
    unbounded, values, nulls, nans = np.array(flags, bool).reshape(-1, 4).T.copy()
    if is_float(iceberg_type):
        # Early writers let NaN into bounds.
        unbounded |= np.isnan(lower) | np.isnan(upper)
    return lower, upper, unbounded, values, nulls, nans & is_float(iceberg_type)


def _column_ranges(field: Field, files: Sequence[DataFile]) -> Arrays:
    key, extents = str(field["id"]), []
    for file in files:
        stats = file["columns"].get(key, {})
        nulls, nans = stats.get("nulls"), stats.get("nans")
        has_values = (nulls or 0) + (nans or 0) < file["rows"]
        has_nans = nans != 0 and nulls != file["rows"]
        extents.append((stats.get("lower"), stats.get("upper"), has_values, nulls != 0, has_nans))
    return _ranges(field["type"], extents)


def _partition_ranges(field: Field, transform: str, files: Sequence[DataFile]) -> Arrays:
    result_type = transforms.result_type(transform, field["type"])
    extents: list[_Extent] = []
    for file in files:
        for part in file["partition"]:
            if part["source"] == field["id"] and part["transform"] == transform:
                value = part["value"]
                is_nan = is_float(result_type) and value is not None and math.isnan(float(value))
                has_value = value is not None and not is_nan
                extents.append((value, value, has_value, value is None, is_nan))
                break
        else:
            extents.append((None, None, True, True, True))
    return _ranges(result_type, extents)


def _may_equal(ranges: _Ranges, values: Sequence[Value]) -> Mask:
    dtype, nans = ranges.lower.dtype, np.zeros_like(ranges.nans)
    if dtype == np.float64:
        nans = ranges.nans if any(math.isnan(float(value)) for value in values) else nans
        values = [float(value) for value in values if not math.isnan(float(value))]
    elif dtype == np.int64:
        values = [value for value in values if int(value) in _INT64]
    if not values:
        return nans
    wanted = np.array(sorted(values), dtype)
    within = ranges.lower <= wanted[-1:]
    within[within] = ranges.upper[within] >= wanted[:1]
    if len(wanted) > 1:
        nearest = wanted[np.searchsorted(wanted, ranges.lower[within])]
        within[within] = nearest <= ranges.upper[within]
    found: Mask = nans | ranges.values & (within | ranges.unbounded)
    return found


def _may_compare(ranges: _Ranges, sign: str, value: Any) -> Mask:
    if ranges.lower.dtype == np.float64:
        value = float(value)
        if math.isnan(value):
            below = ranges.values & (sign in ("<", "<=", "<>"))
            return below | ranges.nans & (sign in ("<=", ">="))
    # As an array, since numpy would drop the zero bytes that end a bare string.
    value = np.array([value], object) if ranges.lower.dtype == object else value
    within: Mask
    if sign == "<>":
        within = (ranges.lower != value) | (ranges.upper != value)
    else:
        within = _ORDER[sign](ranges.lower if sign[0] == "<" else ranges.upper, value)
    return np.asarray(
        ranges.values & (within | ranges.unbounded) | ranges.nans & (sign in (">", ">=", "<>"))
    )


def _may_match(ranges: _Ranges, test: ColumnTest) -> Mask:
    match test:
        case IsNull():
            return ranges.nulls
        case NotNull():
            return ranges.values | ranges.nans
        case In(_, values):
            return _may_equal(ranges, values)
        case Compare(_, "=", value):
            return _may_equal(ranges, [value])
        case Compare(_, sign, value):
            return _may_compare(ranges, sign, value)
        case StartsWith(_, prefix):
            found = _may_compare(ranges, ">=", prefix)
            starts = np.array([lower[: len(prefix)] for lower in ranges.lower[found]], object)
            found[found] = (starts <= prefix) | ranges.unbounded[found]
            return found


def _project(test: ColumnTest, transform: str, iceberg_type: str) -> ColumnTest | None:
    """A test that a row's partition value passes whenever the row passes `test`."""
    name, width = transforms.parse(transform)
    if name not in TRANSFORMS:
        return None

    def apply(value: Value) -> Any:
        return transforms.apply(transform, iceberg_type, value)

    match test:
        case _ if name == "identity":
            return test
        case IsNull() | NotNull():
            return test
        case In(attnum, values):
            return In(attnum, tuple(map(apply, values)))
        case Compare(attnum, "=", value):
            return Compare(attnum, "=", apply(value))
        case Compare(attnum, sign, value) if sign != "<>" and transforms.preserves_order(transform):
            if isinstance(value, int):
                value += {"<": -1, ">": 1}.get(sign, 0)
            return Compare(attnum, "<=" if sign[0] == "<" else ">=", apply(value))
        case StartsWith(attnum, prefix) if name == "truncate":
            return StartsWith(attnum, prefix[:width])
    return None


def _boxes(field: Field, files: Sequence[DataFile]) -> Arrays:
    anywhere = [-math.inf, -math.inf, math.inf, math.inf]
    boxes = [file["columns"].get(str(field["id"]), {}).get("box", anywhere) for file in files]
    return (np.array(boxes, np.float64).reshape(-1, 4),)


def _may_overlap(files: FileSet, field: Field, box: Sequence[float]) -> Mask:
    (boxes,) = files.arrays(("boxes", field["id"]), partial(_boxes, field))
    return np.asarray(((boxes[:, :2] <= box[2:]) & (boxes[:, 2:] >= box[:2])).all(axis=1))


def _is_on(settings: Mapping[str, str], name: str) -> bool:
    return settings.get(f"pg_lake_table.{name}", "on") == "on"


def matching_files(
    files: FileSet,
    fields: Mapping[int, Field],
    predicate: Predicate,
    settings: Mapping[str, str],
    check_cancelled: Callable[[], None] = lambda: None,
) -> Mask:
    """A mask over `files.data`. `fields` are the table's columns by attnum."""
    found = _matching(files, fields, predicate, settings, ())
    if files.may_have_old_files:
        # Only its footer tells whether such a file's bounds were found in the right order.
        possible = _matching(files, fields, predicate, settings, STORED_AS_BYTES)
        doubted = (possible & ~found).nonzero()[0].tolist()
        examine((f for i in doubted if "may_be_old" in (f := files.data[i])), check_cancelled)
        found[doubted] = ["may_be_old" in files.data[index] for index in doubted]
    return found


def _matching(
    files: FileSet,
    fields: Mapping[int, Field],
    predicate: Predicate,
    settings: Mapping[str, str],
    doubted: Container[Form],
) -> Mask:
    found = np.full(len(files.data), not isinstance(predicate, Or))
    if isinstance(predicate, And | Or):
        combine = np.logical_and if isinstance(predicate, And) else np.logical_or
        for term in predicate.terms:
            combine(found, _matching(files, fields, term, settings, doubted), out=found)
        return found
    field = fields[predicate.attnum]
    if isinstance(predicate, Overlaps):
        is_on = _is_on(settings, "enable_data_file_pruning")
        return _may_overlap(files, field, predicate.box) if is_on else found
    if field["children"]:
        return found
    if _is_on(settings, "enable_data_file_pruning") and kind_of(field["type"]).form not in doubted:
        arrays = files.arrays(
            ("bounds", field["id"], field["type"]), partial(_column_ranges, field)
        )
        found &= _may_match(_Ranges(*arrays), predicate)
    if _is_on(settings, "enable_partition_pruning"):
        for source, transform in files.partitioning:
            if source != field["id"]:
                continue
            try:
                test = _project(predicate, transform, field["type"])
            except OverflowError:
                continue  # a value beyond the column's type has no partition
            if test:
                key = ("partition", source, transform, field["type"])
                arrays = files.arrays(key, partial(_partition_ranges, field, transform))
                found &= _may_match(_Ranges(*arrays), test)
    return found
