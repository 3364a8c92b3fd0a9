"""The options `partition_by` and `sort_by`.

The backend has no SQL parser, and these two need little of one: names, numbers and calls.
"""

import re

from pglake.backend.runtime import postgres
from pglake.errors import LakeError, SqlState, invalid
from pglake.protocol import Field, PartitionField, SortField
from pglake.types import KINDS, TRANSFORMS

_NAME = r'"(?:[^"]|"")+"|[^\W\d][\w$]*'
_END = r"\s*(?:,(?!\s*$)|$)"
_PARTITION = re.compile(
    rf"\s*(?:(?P<transform>\w+)\s*\(\s*(?:(?P<width>\d{{1,10}})\s*,\s*)?(?P<name>{_NAME})\s*\)"
    rf"|(?P<bare>{_NAME})){_END}"
)
_SORT = re.compile(
    rf"\s*(?P<name>{_NAME})(?:\s+(?P<order>asc|desc))?(?:\s+nulls\s+(?P<nulls>first|last))?{_END}",
    re.IGNORECASE,
)
_EXAMPLES = {
    "partition_by": "Write a list such as 'day(created_at), bucket(16, id), region'. The transforms"
    " are identity, year, month, day, hour, bucket(N, column) and truncate(N, column).",
    "sort_by": "Write a list such as 'region, created_at DESC NULLS LAST'.",
}


def _invalid(option: str, cause: str) -> LakeError:
    return invalid(f'invalid value for option "{option}": {cause}', hint=_EXAMPLES[option])


def _items(option: str, pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    items, position, text = [], 0, text.strip()
    while position < len(text):
        item = pattern.match(text, position)
        if item is None:
            raise _invalid(option, f'cannot read "{text[position:].strip()}"')
        items.append(item)
        position = item.end()
    return items


def _column(option: str, name: str, fields: list[Field]) -> Field:
    name = postgres.value("SELECT (parse_ident($1))[1]::name::text", name)
    for field in fields:
        if field["name"] == name:
            return field
    message = f'column "{name}" in option "{option}" does not exist'
    raise LakeError(SqlState.UNDEFINED_COLUMN, message)


def _type_of(field: Field) -> str:
    sql = "SELECT format_type($1::oid, $2::int)"
    return (
        f'column "{field["name"]}" of type {postgres.value(sql, field["pg_type"], field["typmod"])}'
    )


def parse_partition(text: str, fields: list[Field]) -> list[PartitionField]:
    spec: list[PartitionField] = []
    seen = set()
    for item in _items("partition_by", _PARTITION, text):
        transform, width = (item["transform"] or "identity").lower(), item["width"]
        field = _column("partition_by", item["name"] or item["bare"], fields)
        if transform not in TRANSFORMS:
            raise _invalid("partition_by", f'unknown transform "{transform}"')
        if (transform in ("bucket", "truncate")) != (width is not None):
            raise _invalid("partition_by", f"wrong arguments for {transform}")
        if width is not None and not 0 < int(width) < 2**31:
            raise _invalid("partition_by", f"the N of {transform} must be a positive integer")
        if transform not in KINDS[field["kind"]].transforms:
            raise _invalid("partition_by", f"{transform} cannot take {_type_of(field)}")
        # Iceberg counts two time transforms of one column as redundant.
        family = "time" if transform in ("year", "month", "day", "hour") else transform
        if (field["id"], family) in seen:
            raise _invalid("partition_by", f'column "{field["name"]}" is partitioned twice alike')
        seen.add((field["id"], family))
        spelling = f"{transform}[{int(width)}]" if width else transform
        spec.append({"source": field["id"], "transform": spelling})
    return spec


def parse_sort(text: str, fields: list[Field]) -> list[SortField]:
    order: list[SortField] = []
    for item in _items("sort_by", _SORT, text):
        field = _column("sort_by", item["name"], fields)
        if not KINDS[field["kind"]].is_sortable or "counterpart" in field:
            raise _invalid("sort_by", f"files cannot be sorted by {_type_of(field)}")
        descending = (item["order"] or "").lower() == "desc"
        nulls_first = item["nulls"].lower() == "first" if item["nulls"] else descending
        order.append({"source": field["id"], "descending": descending, "nulls_first": nulls_first})
    return order


def apply_renames(option: str, text: str, before: list[Field], fields: list[Field]) -> str:
    """The option with each column under its new name. A column that it needs cannot go."""
    names = {field["attnum"]: field["name"] for field in fields}
    text = text.strip()
    for item in reversed(_items(option, _SORT if option == "sort_by" else _PARTITION, text)):
        group = "name" if item["name"] else "bare"
        old = _column(option, item[group], before)
        if old["attnum"] not in names:
            raise LakeError(
                SqlState.DEPENDENT_OBJECTS_STILL_EXIST,
                f'cannot drop column "{old["name"]}", which option "{option}" uses',
                hint=f"Change or reset {option} first.",
            )
        if names[old["attnum"]] != old["name"]:
            quoted = postgres.value("SELECT quote_ident($1)", names[old["attnum"]])
            text = text[: item.start(group)] + quoted + text[item.end(group) :]
    return text
