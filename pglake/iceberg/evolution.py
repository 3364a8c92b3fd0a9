"""The updates that bring a table's metadata in line with its definition."""

import re
from collections.abc import Collection
from itertools import takewhile
from typing import Any

from pglake.geometry import is_spatial
from pglake.iceberg import avro, counterparts, recovery_properties, transforms
from pglake.iceberg.metadata import by_id, current_schema, empty
from pglake.iceberg.outlines import METRICS, SNAPSHOT_AGE, sort_of
from pglake.iceberg.schemas import Json, can_read_as, schema_fields, walk
from pglake.protocol import Definition
from pglake.types import VARIANT

#: "<field id>:<sequence number>": a rewrite after that snapshot added the field or retyped it.
_REWRITTEN = "pglake.rewritten-fields"
#: Present while the identifier fields are those of a primary key, and not another engine's choice.
_PRIMARY_KEY = "pglake.has-primary-key"
_DERIVED = [METRICS, SNAPSHOT_AGE, _PRIMARY_KEY, counterparts.PROPERTY]


def definition_updates(base: Json | None, definition: Definition) -> list[Json]:
    """Schemas, specs and sort orders that the table has had before keep their ids."""
    version = int(definition["options"].get("format_version", 2))
    return [
        {"action": "assign-uuid", "uuid": definition["uuid"]},
        {"action": "upgrade-format-version", "format-version": version},
        {"action": "set-location", "location": definition["location"]},
        *schema_updates(base, definition),
        {"action": "add-spec", "spec": {"fields": _spec_fields(base or empty(), definition)}},
        {"action": "set-default-spec", "spec-id": -1},
        {"action": "add-sort-order", "sort-order": {"fields": _sort_fields(base, definition)}},
        {"action": "set-default-sort-order", "sort-order-id": -1},
        {"action": "remove-properties", "removals": _DERIVED},
        {"action": "set-properties", "updates": _properties(definition)},
    ]


def schema_updates(
    base: Json | None, definition: Definition, texts: Collection[int] = ()
) -> list[Json]:
    """`texts` are the ids of columns whose text is to take their counterpart's place."""
    schema = _schema(base, definition, counterparts.shown_as_text(base) | {*texts})
    return [
        {"action": "add-schema", "schema": schema, "last-column-id": definition["last_field_id"]},
        {"action": "set-current-schema", "schema-id": -1},
    ]


def _properties(definition: Definition) -> dict[str, str]:
    properties, options = recovery_properties.properties(definition), definition["options"]
    properties |= counterparts.properties(definition["fields"])
    if "column_stats_mode" in options:
        properties[METRICS] = options["column_stats_mode"]
    if "max_snapshot_age" in options:
        properties[SNAPSHOT_AGE] = str(1000 * int(options["max_snapshot_age"]))
    if "identifier_fields" in definition:
        properties[_PRIMARY_KEY] = "true"
    return properties


def _schema(base: Json | None, definition: Definition, texts: set[int]) -> Json:
    """What others have said of the columns, and a definition cannot say, stays."""
    earlier = current_schema(base) if base else {"fields": []}
    shown = counterparts.shown(definition["fields"], texts)
    fields = _like_before(schema_fields(shown), earlier["fields"])
    pairs = zip(definition["fields"], shown, strict=True)
    shown_ids = {own["id"]: other["id"] for own, other in pairs if other["type"] != VARIANT}
    keys: Any = [shown_ids.get(key) for key in definition.get("identifier_fields", ())]
    if base and not keys and _PRIMARY_KEY not in base["properties"]:
        keys = earlier.get("identifier-field-ids")
    if keys and set(keys) <= {field["id"] for field in fields if field["required"]}:
        return {"fields": fields, "identifier-field-ids": keys}
    return {"fields": fields}


def contradicts_primary_key(base: Json, metadata: Json) -> bool:
    """Whether another engine has changed the identifier fields, other than by dropping one."""
    schemas = current_schema(base), current_schema(metadata)
    before, after = (set(schema.get("identifier-field-ids") or ()) for schema in schemas)
    remain = before <= {field["id"] for field in schemas[1]["fields"]}
    return _PRIMARY_KEY in base["properties"] and bool(before) and remain and before != after


def _like_before(fields: list[Json], before: list[Json]) -> list[Json]:
    """In the order, and with the comments, that they had."""
    now = {field["id"]: field for field in fields}
    staying = [old for old in before if old["id"] in now]
    known, in_order = {old["id"] for old in staying}, iter(staying)
    result = []
    for field in fields:
        if field["id"] in known:
            old = next(in_order)
            field = now[old["id"]] | {key: old[key] for key in old.keys() & {"doc"}}
            field["type"] = _type_like_before(field["type"], old["type"])
        result.append(field)
    return result


def _type_like_before(type_: str | Json, before: str | Json) -> str | Json:
    if isinstance(type_, str) or isinstance(before, str) or type_["type"] != before["type"]:
        return type_
    if inner := {"list": "element", "map": "value"}.get(type_["type"]):
        return type_ | {inner: _type_like_before(type_[inner], before[inner])}
    return type_ | {"fields": _like_before(type_["fields"], before["fields"])}


def _sort_fields(base: Json | None, definition: Definition) -> list[Json]:
    """An order of others that no option can state stays, for as long as its columns do."""
    if base and not definition["sort"] and sort_of(base) is None:
        order = by_id(base["sort-orders"], "order-id", base["default-sort-order-id"])
        shown = counterparts.shown(definition["fields"], counterparts.shown_as_text(base))
        present = dict(walk({"fields": schema_fields(shown)}))
        if all(field["source-id"] in present for field in order["fields"]):
            return list(order["fields"])
    # The specification has no order of its spatial types.
    spatial = {field["id"] for field in definition["fields"] if is_spatial(field["type"])}
    return [
        {
            "transform": "identity",
            "source-id": field["source"],
            "direction": "desc" if field["descending"] else "asc",
            "null-order": "nulls-first" if field["nulls_first"] else "nulls-last",
        }
        for field in takewhile(lambda key: key["source"] not in spatial, definition["sort"])
    ]


def _spec_fields(metadata: Json, definition: Definition) -> list[Json]:
    """A field of an earlier spec keeps its id and name. A new one has neither in use yet."""
    earlier = [field for spec in metadata["partition-specs"] for field in spec["fields"]]
    known = {(field["source-id"], field["transform"]): field for field in earlier}
    columns = {field["id"]: field["name"] for field in definition["fields"]}
    for field in definition["partition"]:
        source, transform = key = field["source"], field["transform"]
        if key not in known:
            name = _free_name(source, transform, columns, list(known.values()))
            known[key] = {"name": name, "transform": transform, "source-id": source}
    return [known[field["source"], field["transform"]] for field in definition["partition"]]


def _free_name(source: int, transform: str, columns: dict[int, str], others: list[Json]) -> str:
    kind, parameter = transforms.parse(transform)
    name = columns[source]
    if kind != "identity":
        name += f"_{kind}_{parameter}" if parameter else f"_{kind}"
    taken = {avro.legal_name(other["name"]) for other in others}
    taken |= {avro.legal_name(column) for i, column in columns.items() if i != source}
    while avro.legal_name(name) in taken:
        name += "_"
    return name


def without_name_clashes(metadata: Json, definition: Definition) -> Json:
    """Rename partition fields whose name another column has since been given.

    The reference implementation cannot load such a table, and no update changes an old spec.
    """
    columns = {field["id"]: field["name"] for field in definition["fields"]}
    owners = {name: field_id for field_id, name in columns.items()}

    def renamed(field: Json) -> Json:
        name = field["name"]
        while owners.get(name, field["source-id"]) != field["source-id"]:
            name += f"_{field['field-id']}"
        return field | {"name": name}

    specs = [s | {"fields": list(map(renamed, s["fields"]))} for s in metadata["partition-specs"]]
    return metadata | {"partition-specs": specs}


def _rewritten(metadata: Json) -> dict[int, int]:
    pairs = re.findall(r"(\d+):(\d+)", metadata["properties"].get(_REWRITTEN, ""))
    return {int(field_id): int(sequence) for field_id, sequence in pairs}


def rewrite_updates(base: Json, definition: Definition) -> list[Json]:
    """Note the fields whose values in earlier snapshots a rewrite has made wrong."""
    before = set(base["properties"].get(recovery_properties.POSTGRES_TYPES, "").split())
    fields = _rewritten(base)
    for entry in recovery_properties.type_entries(definition["fields"]):
        if before and entry not in before:
            fields[int(entry.partition(":")[0])] = base["last-sequence-number"]
    text = " ".join(f"{field_id}:{sequence}" for field_id, sequence in fields.items())
    return [{"action": "set-properties", "updates": {_REWRITTEN: text}}] if text else []


def unfit_column(metadata: Json, snapshot: Json, definition: Definition) -> str | None:
    """A column of the definition that would misrepresent the snapshot's rows, if there is one."""
    if snapshot.get("summary", {}).get("total-data-files") == "0":
        return None
    schema_id: Any = snapshot.get("schema-id", metadata["current-schema-id"])
    then = dict(walk(by_id(metadata["schemas"], "schema-id", schema_id)))
    then |= {text: "string" for text, other in counterparts.ids(metadata).items() if other in then}
    rewritten = _rewritten(metadata)
    for column in schema_fields(definition["fields"]):
        if column["required"] and column["id"] not in then and "initial-default" not in column:
            return str(column["name"])
        for field_id, type_ in walk({"fields": [column]}):
            if (
                field_id > metadata["last-column-id"]
                or snapshot["sequence-number"] <= rewritten.get(field_id, -1)
                or not can_read_as(then.get(field_id, type_), type_)
            ):
                return str(column["name"])
    return None
