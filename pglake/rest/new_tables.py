"""From a request to create a table to the updates that do it."""

import itertools

from pglake.iceberg.schemas import Json
from pglake.rest.calls import member, members, properties
from pglake.rest.failures import bad_request

_MAX_DEPTH = 32
_NESTED = {"list": ("element",), "map": ("key", "value")}


class _Numbering:
    """A client's field ids only link the parts of its request. Spark's even begin at 0."""

    def __init__(self) -> None:
        self._next = itertools.count(1)
        self._fresh: dict[int, int] = {}

    def of(self, given: int) -> int:
        if given not in self._fresh:
            raise bad_request(f"the schema has no field with the id {given}")
        return self._fresh[given]

    def _take(self, given: int) -> int:
        if given in self._fresh:
            raise bad_request(f"the schema has two fields with the id {given}")
        return self._fresh.setdefault(given, next(self._next))

    def struct(self, given: Json, depth: int = 0) -> Json:
        """Siblings before their members, which is the order that clients count on."""
        fields: list[Json] = members(given, "fields", dict)
        ids = [self._take(member(field, "id", int)) for field in fields]
        numbered = [
            field
            | {
                "id": field_id,
                "name": member(field, "name", str),
                "required": member(field, "required", bool),
                "type": self._type(field, "type", depth),
            }
            for field, field_id in zip(fields, ids, strict=True)
        ]
        return {"type": "struct", "fields": numbered}

    def _type(self, parent: Json, key: str, depth: int) -> str | Json:
        if isinstance(parent.get(key), str):
            return member(parent, key, str)
        given: Json = member(parent, key, dict)
        kind = member(given, "type", str)
        if depth >= _MAX_DEPTH:
            raise bad_request(f"types can nest {_MAX_DEPTH} deep")
        if kind == "struct":
            return self.struct(given, depth + 1)
        if kind not in _NESTED:
            raise bad_request(f'unknown type "{kind}"')
        ids = {f"{part}-id": self._take(member(given, f"{part}-id", int)) for part in _NESTED[kind]}
        return given | ids | {part: self._type(given, part, depth + 1) for part in _NESTED[kind]}


def check_schema(schema: Json) -> None:
    _Numbering().struct(schema)


def creation_updates(request: Json, uuid: str, location: str) -> list[Json]:
    numbering = _Numbering()
    given: Json = member(request, "schema", dict)
    schema = numbering.struct(given)
    if keys := members(given, "identifier-field-ids", int, []):
        schema["identifier-field-ids"] = [numbering.of(key) for key in keys]

    def fields(part: str, *names: str) -> list[Json]:
        return [
            {"source-id": numbering.of(member(field, "source-id", int))}
            | {name: member(field, name, str) for name in names}
            for field in members(member(request, part, dict, {}), "fields", dict, [])
        ]

    chosen = dict(properties(request, "properties"))
    if (version := chosen.pop("format-version", "2")) not in ("2", "3"):
        raise bad_request("only tables of format versions 2 and 3 can be created")
    order = fields("write-order", "transform", "direction", "null-order")
    return [
        {"action": "assign-uuid", "uuid": uuid},
        {"action": "upgrade-format-version", "format-version": int(version)},
        {"action": "set-location", "location": location},
        {"action": "add-schema", "schema": schema},
        {"action": "set-current-schema", "schema-id": -1},
        {"action": "add-spec", "spec": {"fields": fields("partition-spec", "name", "transform")}},
        {"action": "set-default-spec", "spec-id": -1},
        {"action": "add-sort-order", "sort-order": {"fields": order}},
        {"action": "set-default-sort-order", "sort-order-id": -1},
        {"action": "set-properties", "updates": chosen},
    ]
