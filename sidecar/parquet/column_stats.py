"""What a data file's columns hold: mostly from its Parquet footer, the rest counted on the way."""

import math
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pglake.iceberg import metrics_modes, values
from pglake.protocol import ColumnStats, Field
from pglake.types import VARIANT, is_float
from pglake_sidecar.parquet.file_fields import file_fields
from pglake_sidecar.parquet.geospatial import Extents

Columns = dict[str, ColumnStats]


def _leaves(fields: list[Field], repeated: bool = False) -> Iterator[Field | None]:
    """In the order of Parquet's columns. None for those in a list, whose counts are not rows."""
    for field in fields:
        if field["children"]:
            yield from _leaves(field["children"], repeated or field["type"] in ("list", VARIANT))
        else:
            yield None if repeated else field


def count_digits(column: pa.ChunkedArray) -> list[int] | None:
    """`ColumnStats.digits` of numbers as text, not all null."""
    if pc.any(pc.or_(pc.ends_with(column, "NaN"), pc.ends_with(column, "Infinity"))).as_py():
        return None
    length, point = pc.binary_length(column), pc.find_substring(column, ".")
    has_point = pc.greater_equal(point, 0)
    signs = pc.starts_with(column, "-").cast(pa.int32())
    before = pc.max(pc.subtract(pc.if_else(has_point, point, length), signs))
    after = pc.min_max(pc.if_else(has_point, pc.subtract(length, pc.add(point, 1)), 0))
    return [before.as_py(), after["min"].as_py(), after["max"].as_py()]


def joined_digits(one: list[int] | None, other: list[int] | None) -> list[int] | None:
    if not (one and other):
        return None
    return [max(one[0], other[0]), min(one[1], other[1]), max(one[2], other[2])]


class StatsCollector:
    """Is given rows as their file has them."""

    def __init__(self, fields: list[Field]) -> None:
        self._fields = file_fields(fields)
        self._extents = Extents()
        self._nans: dict[int, int] = {}
        self._digits: dict[int, list[int] | None] = {}

    def add(self, table: pa.Table) -> None:
        if self._fields:  # otherwise its one column is a placeholder
            self._add(self._fields, table.columns)

    def _add(self, fields: list[Field], columns: list[pa.ChunkedArray]) -> None:
        for field, column in zip(fields, columns, strict=True):
            if field["type"] == "struct":
                self._add(field["children"], column.flatten())
            elif is_float(field["type"]):
                nans = pc.sum(pc.is_nan(column), min_count=0).as_py()
                self._nans[field["id"]] = self._nans.get(field["id"], 0) + nans
            elif field["kind"] == "numeric_text" and column.null_count < len(column):
                self._add_digits(field["id"], count_digits(column))
            elif field["kind"] == "geometry":
                self._extents.add(field["id"], column)

    def _add_digits(self, field_id: int, digits: list[int] | None) -> None:
        self._digits[field_id] = joined_digits(self._digits.get(field_id, digits), digits)

    def finish(self, footer: pq.FileMetaData) -> Columns:
        groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
        columns = {}
        for index, field in enumerate(_leaves(self._fields)):
            if field is None:
                continue
            chunks = [group.column(index).statistics for group in groups]
            stats = combine(field["type"], chunks, is_ours=True)
            if field["id"] in self._nans:
                stats["nans"] = self._nans[field["id"]]
            if digits := self._digits.get(field["id"]):
                stats["digits"] = digits
            if field["kind"] == "geometry":
                stats.pop("lower", None)
                stats.pop("upper", None)
            if box := self._extents.of(field["id"]):
                stats["box"] = box
            columns[str(field["id"])] = stats
        for field in self._fields:
            if "counterpart" in field and (other := columns.get(str(field["counterpart"]["id"]))):
                text = columns[str(field["id"])]
                text |= {"is_text_only": True} if other["nulls"] != text.get("nulls") else {}
        return columns


def combine(
    iceberg_type: str, chunks: list[pq.Statistics | None], *, is_ours: bool = False
) -> ColumnStats:
    known = [chunk for chunk in chunks if chunk is not None and chunk.has_null_count]
    if len(known) < len(chunks) or any(chunk.null_count < 0 for chunk in known):
        return {}
    stats = ColumnStats(nulls=sum(chunk.null_count for chunk in known))
    has_nans = is_float(iceberg_type)
    # Our floats lack bounds only where all are NaN. Other writers drop them for a single NaN.
    counting = [c for c in known if (c.has_min_max if has_nans and is_ours else c.num_values)]
    if not counting or not all(chunk.has_min_max for chunk in counting):
        return stats
    try:
        lows = [_bound(iceberg_type, chunk.min_raw) for chunk in counting]
        highs = [_bound(iceberg_type, chunk.max_raw) for chunk in counting]
    except UnicodeDecodeError:
        return stats  # cut in the middle of a character
    if has_nans and any(map(math.isnan, lows + highs)):
        return stats
    if not has_nans or math.isfinite(min(lows)):
        stats["lower"] = min(lows)
    if not has_nans or math.isfinite(max(highs)):
        stats["upper"] = max(highs)
    return stats


def _bound(iceberg_type: str, raw: Any) -> Any:
    return values.from_bytes(iceberg_type, raw) if isinstance(raw, bytes) else raw


def in_mode(columns: Columns, fields: list[Field], mode: str) -> Columns:
    """As much as `column_stats_mode` lets a table tell."""
    types = {
        str(field["id"]): field["type"] for field in filter(None, _leaves(file_fields(fields)))
    }
    limited = {key: metrics_modes.limited(s, types[key], mode) for key, s in columns.items()}
    return {key: stats for key, stats in limited.items() if stats}
