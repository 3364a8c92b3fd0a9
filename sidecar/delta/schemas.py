"""A Delta schema as an Iceberg schema, and where each of its fields is in a data file."""

from collections.abc import Iterator
from itertools import count

import pyarrow as pa

from pglake.iceberg.name_mapping import FIELD_ID, members_of
from pglake.iceberg.schemas import Json
from pglake.protocol import Names

#: The others have the same name.
_TYPES = {
    **dict.fromkeys(("byte", "short", "integer"), "int"),
    "timestamp": "timestamptz",
    "timestamp_ntz": "timestamp",
    "void": "unknown",
}


def _type(delta: str | Json, ids: Iterator[int]) -> str | Json:
    if isinstance(delta, str):
        return _TYPES.get(delta, delta.replace(",", ", "))
    if delta["type"] == "array":
        element = {"element-id": next(ids), "element": _type(delta["elementType"], ids)}
        return {"type": "list", **element}
    if delta["type"] == "map":
        key = {"key-id": next(ids), "key": _type(delta["keyType"], ids)}
        return {
            "type": "map",
            **key,
            "value-id": next(ids),
            "value": _type(delta["valueType"], ids),
        }
    return {"type": "struct", "fields": [_field(field, ids) for field in delta["fields"]]}


def _field(delta: Json, ids: Iterator[int]) -> Json:
    mapping = delta["metadata"]
    return {
        "id": next(ids),
        "name": delta["name"],
        "required": False,
        "type": _type(delta["type"], ids),
        "physical-name": mapping.get("delta.columnMapping.physicalName", delta["name"]),
        "physical-id": mapping.get("delta.columnMapping.id"),
    }


def converted(delta: Json) -> Json:
    """Its fields also say how files name them. Their ids hold for this one version."""
    ids = count(1)
    return {"schema-id": 0, "fields": [_field(field, ids) for field in delta["fields"]]}


def key_of(field: Json, mode: str) -> str:
    """The name under which files and their statistics have it."""
    return str(field["name" if mode == "none" else "physical-name"])


def _members(type_: str | Json) -> list[Json]:
    if isinstance(type_, str):
        return []
    parts = [name for name in ("element", "key", "value") if name in type_]
    return type_.get("fields") or [
        {"id": type_[f"{name}-id"], "name": name, "physical-name": name, "type": type_[name]}
        for name in parts
    ]


def names_in(columns: list[pa.Field], type_: str | Json, mode: str) -> Names:
    """For a file with these columns. Delta's names do not depend on letter case."""
    by_name = {column.name.lower(): column for column in columns}
    by_id = {int(c.metadata[FIELD_ID]): c for c in columns if FIELD_ID in (c.metadata or {})}
    names = Names()
    for field in _members(type_):
        if mode == "id" and "physical-id" in field:
            column = by_id.get(field["physical-id"])
        else:
            column = by_name.get(key_of(field, mode).lower())
        if column:
            names[str(field["id"])] = (
                column.name,
                names_in(members_of(column.type), field["type"], mode),
            )
    return names
