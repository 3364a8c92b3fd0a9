"""Schemas in the specification's JSON form, and the primitive fields in them."""

from collections.abc import Iterable, Iterator
from typing import Any

from pglake.iceberg import values
from pglake.protocol import Field
from pglake.types import can_promote

Json = dict[str, Any]
#: By their keys in a schema: their keys in a `Field`.
DEFAULTS = {"initial-default": "default", "write-default": "write_default"}


def schema_fields(fields: list[Field]) -> list[Json]:
    return [
        {"id": f["id"], "name": f["name"], "required": f["required"], "type": _type_of(f)}
        | _defaults_of(dict(f))
        for f in fields
    ]


def _defaults_of(field: Json) -> Json:
    present = ((key, field[name]) for key, name in DEFAULTS.items() if name in field)
    of_struct: Json = {"initial-default": {}} if "has_default" in field else {}
    return of_struct | {key: values.to_json(field["type"], bound) for key, bound in present}


def with_plain_defaults(member: Json) -> Json:
    """A field of a schema with each default as a `Bound`, which all writers spell alike."""
    if not isinstance(member.get("type"), str):
        return member
    stated = (key for key in DEFAULTS if member.get(key) is not None)
    return member | {key: values.from_json(member["type"], member[key]) for key in stated}


def _type_of(field: Field) -> str | Json:
    if field["type"] == "struct":
        return {"type": "struct", "fields": schema_fields(field["children"])}
    if field["type"] == "list":
        (element,) = field["children"]
        if field.get("stored") == "map":
            key, value = element["children"]
            keys = {"type": "map", "key-id": key["id"], "key": _type_of(key)}
            return keys | {
                "value-id": value["id"],
                "value": _type_of(value),
                "value-required": False,
            }
        if "stored" in field:
            (element,) = element["children"]
        return {
            "type": "list",
            "element-id": element["id"],
            "element": _type_of(element),
            "element-required": element["required"],
        }
    return field["type"]


def walk(struct: Json) -> Iterator[tuple[int, str | Json]]:
    """The id and type of everything nested in a schema or type, parents first."""
    members = [(field["id"], field["type"]) for field in struct.get("fields", ())]
    members += [(struct[f"{k}-id"], struct[k]) for k in ("element", "key", "value") if k in struct]
    for field_id, type_ in members:
        yield field_id, type_
        if not isinstance(type_, str):
            yield from walk(type_)


def primitive_types(schemas: Iterable[Json]) -> dict[int, str]:
    """By field id. Later schemas win."""
    return {i: type_ for schema in schemas for i, type_ in walk(schema) if isinstance(type_, str)}


def can_read_as(stored: str | Json, wanted: str | Json) -> bool:
    """Whether the specification lets files of one type be read as the other, members aside."""
    if isinstance(stored, str) and isinstance(wanted, str):
        return can_promote(stored, wanted)
    return (
        isinstance(stored, dict) and isinstance(wanted, dict) and stored["type"] == wanted["type"]
    )
