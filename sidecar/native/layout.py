"""A copy's row groups: their size, and an order that lets DuckDB skip those a filter rules out.

Rows are only dealt into a few periods of the date that queries filter on most. Within each they
keep their order, and so most of what makes joins, grouping and lookups by a serial key quick.
"""

from collections import Counter
from itertools import chain

from pglake.predicates import And, Compare, Or, Predicate
from pglake.protocol import DataFile, Definition, Field

_MOST_PERIODS = 8
#: DuckDB's row group, and the vectors that it is made of.
USUAL_GROUP_ROWS, _VECTOR_ROWS = 122_880, 2048
#: As Parquet has them.
_MOST_GROUP_BYTES = 16 << 20
#: By Iceberg type, SQL for a value as its bounds count it.
_AS_NUMBER = {
    "date": "({} - DATE '1970-01-01')",
    "timestamp": "epoch_us({})",
    "timestamptz": "epoch_us({})",
}
#: As star schemas number the days from 1900 to 2100: as Julian days, or as 20240131.
_DATE_KEYS = (range(2_415_021, 2_488_071), range(19_000_101, 21_000_102))


def group_rows(files: list[DataFile]) -> int:
    """Threads share a scan by row groups, so wide rows get smaller ones."""
    rows, size = sum(file["rows"] for file in files), sum(file["size"] for file in files)
    vectors = _MOST_GROUP_BYTES * rows // max(size * _VECTOR_ROWS, 1)
    return min(max(vectors, 1) * _VECTOR_ROWS, USUAL_GROUP_ROWS)


def compared_columns(predicate: Predicate) -> set[int]:
    """The attnums of the columns that it compares with constants."""
    if isinstance(predicate, And | Or):
        return {attnum for term in predicate.terms for attnum in compared_columns(term)}
    is_selective = isinstance(predicate, Compare) and predicate.operator != "<>"
    return {predicate.attnum} if is_selective else set()


def period_sql(definition: Definition, files: list[DataFile], filters: Counter[int]) -> str | None:
    """What to order the rows by. `filters` counts the scans that have compared each attnum."""
    periods = min(sum(file["rows"] for file in files) // USUAL_GROUP_ROWS, _MOST_PERIODS)
    if periods < 2 or definition["sort"] or not (field := _date(definition, files, filters)):
        return None
    if not (spans := _spans(field, files)):
        return None
    start, end = min(low for low, _ in spans), max(high for _, high in spans)
    length = (end - start) // periods + 1
    if all(high - low <= length for low, high in spans):
        return None  # The files are such periods already.
    number = _AS_NUMBER.get(field["type"], "{}").format(f"c{field['attnum']}")
    return f"({number}::HUGEINT - {start:d}) // {length:d}"


def _date(definition: Definition, files: list[DataFile], filters: Counter[int]) -> Field | None:
    """The date that is compared most, or else a date key, which joins filter."""
    fields = sorted(definition["fields"], key=lambda field: -filters[field["attnum"]])
    if fields and filters[fields[0]["attnum"]] and fields[0]["type"] in _AS_NUMBER:
        return fields[0]
    return next((field for field in fields if _is_date_key(field, files)), None)


def _is_date_key(field: Field, files: list[DataFile]) -> bool:
    bounds = list(chain(*_spans(field, files))) if field["type"] in ("int", "long") else []
    return bool(bounds) and any(all(b in keys for b in bounds) for keys in _DATE_KEYS)


def _spans(field: Field, files: list[DataFile]) -> list[tuple[int, int]]:
    stats = (file["columns"].get(str(field["id"]), {}) for file in files)
    bounds = ((each.get("lower"), each.get("upper")) for each in stats)
    return [(low, high) for low, high in bounds if type(low) is int and type(high) is int]
