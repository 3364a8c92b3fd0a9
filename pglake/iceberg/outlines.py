"""What a table's metadata means for a Postgres table: its columns and the layout of its files."""

from collections.abc import Container
from uuid import UUID

from pglake import geometry
from pglake.errors import LakeError, unsupported
from pglake.iceberg import counterparts, recovery_properties, values
from pglake.iceberg.metadata import by_id, current_schema
from pglake.iceberg.schemas import Json, schema_fields, walk
from pglake.protocol import Field, Outline, PartitionField, SortField
from pglake.types import (
    KINDS,
    NATIVE_KINDS,
    NUMERIC_OID,
    VARIANT,
    decimal_digits,
    family,
    is_decimal,
    typmod_of_decimal,
)

#: The properties that tell other engines of the options column_stats_mode and max_snapshot_age.
METRICS, SNAPSHOT_AGE = "write.metadata.metrics.default", "history.expire.max-snapshot-age-ms"
#: In seconds: the most that the option takes.
_GREATEST_AGE = 10**10 - 1
#: Added to a member's id for the composite that wraps it, which Iceberg has no id for.
_WRAPPER = 1 << 31
_READ_AS = {VARIANT: "jsonb", **dict.fromkeys(geometry.SPATIAL_TYPES, "bytea")}


def fields_of(struct: Json, wanted: Container[int] | None = None) -> list[Field]:
    """The columns of a schema. Composites, arrays and geometries have no `pg_type`."""
    return list(map(_as_column, _members(struct, wanted)))


def _as_column(field: Field) -> Field:
    """Inside another type, a geometry stays bytes."""
    if not geometry.is_spatial(field.get("stored", "")):
        return field
    type_ = field.pop("stored")
    srid = geometry.srid_of_type(type_)
    return field | {"kind": "geometry", "type": type_, "pg_type": 0, "srid": srid}


def _members(struct: Json, wanted: Container[int] | None = None) -> list[Field]:
    members = [member for member in struct["fields"] if wanted is None or member["id"] in wanted]
    fields = []
    for attnum, member in enumerate(members, 1):
        field = _field(member["id"], member["name"], member["type"], attnum)
        field["required"] = member["required"]
        if (default := member.get("initial-default")) is not None:
            if not field["children"]:
                field["default"] = values.from_json(member["type"], default)
            elif field["type"] == "struct" and default == {}:
                field["has_default"] = True
            else:
                raise _refused(field["name"], "a default that is neither a single value nor {}")
        if (default := member.get("write-default")) is not None and not field["children"]:
            field["write_default"] = values.from_json(member["type"], default)
        fields.append(field)
    return fields


def _refused(name: str, what: str) -> LakeError:
    return unsupported(f'column "{name}" has {what}, which is not supported')


def _of_kind(field_id: int, name: str, kind: str, attnum: int, *children: Field) -> Field:
    oids = KINDS[kind].oids
    return Field(
        id=field_id,
        name=name,
        required=False,
        kind=kind,
        type=KINDS[kind].iceberg,
        children=list(children),
        attnum=attnum,
        pg_type=oids[0] if oids else 0,
        typmod=-1,
    )


def _field(field_id: int, name: str, type_: str | Json, attnum: int) -> Field:
    if isinstance(type_, str):
        return _primitive(field_id, name, type_, attnum)
    if type_["type"] == "struct":
        if not type_["fields"]:
            raise _refused(name, "a struct without fields")
        return _of_kind(field_id, name, "composite", attnum, *_members(type_))
    if type_["type"] == "map":
        key = _field(type_["key-id"], "key", type_["key"], 1)
        value = _field(type_["value-id"], "value", type_["value"], 2)
        entry = _of_kind(_WRAPPER + key["id"], "element", "composite", 1, key, value)
        return _of_kind(field_id, name, "array", attnum, entry) | {"stored": "map"}
    element = _field(type_["element-id"], "element", type_["element"], 1)
    if element["kind"] != "array":
        return _of_kind(field_id, name, "array", attnum, element)
    # Postgres has no arrays of arrays.
    wrapper = _of_kind(_WRAPPER + element["id"], "element", "composite", 1, element)
    return _of_kind(field_id, name, "array", attnum, wrapper) | {"stored": "list of lists"}


def _primitive(field_id: int, name: str, type_: str, attnum: int) -> Field:
    plain = family(type_)
    if plain == "decimal":
        precision, scale = decimal_digits(type_)
        if not is_decimal(precision, scale):
            raise _refused(name, f"type {type_}")
        return _of_kind(field_id, name, "decimal", attnum) | {
            "type": f"decimal({precision}, {scale})",
            "pg_type": NUMERIC_OID,
            "typmod": typmod_of_decimal(precision, scale),
        }
    if (kind := NATIVE_KINDS.get(plain) or _READ_AS.get(plain)) is None:
        raise _refused(name, f"type {type_}")
    field = _of_kind(field_id, name, kind, attnum)
    return field if field["type"] == type_ else field | {"stored": type_}


def narrowed(fields: list[Field], ids: Container[int]) -> list[Field]:
    """Only the fields with these ids, and the composites that they are in."""
    kept = []
    for field in fields:
        if field["id"] in ids:
            kept.append(field)
        elif field["kind"] == "composite" and (members := narrowed(field["children"], ids)):
            kept.append(field | {"children": members})
    return kept


def partition_of(metadata: Json) -> list[PartitionField]:
    spec = by_id(metadata["partition-specs"], "spec-id", metadata["default-spec-id"])
    return [
        {"source": field["source-id"], "transform": field["transform"]}
        for field in spec["fields"]
        if field["transform"] != "void"
    ]


def sort_of(metadata: Json) -> list[SortField] | None:
    """None for an order that a table's options cannot state."""
    order = by_id(metadata["sort-orders"], "order-id", metadata["default-sort-order-id"])
    columns = {field["id"] for field in current_schema(metadata)["fields"]}
    columns -= {*counterparts.ids(metadata).values()} if order["fields"] else set()
    if any(f["transform"] != "identity" or f["source-id"] not in columns for f in order["fields"]):
        return None
    return [
        {
            "source": field["source-id"],
            "descending": field["direction"] == "desc",
            "nulls_first": field["null-order"] == "nulls-first",
        }
        for field in order["fields"]
    ]


def _options(metadata: Json) -> dict[str, str]:
    properties = metadata["properties"]
    options = {"column_stats_mode": properties[METRICS]} if METRICS in properties else {}
    if (age_ms := properties.get(SNAPSHOT_AGE, "")).isdecimal():
        options["max_snapshot_age"] = str(min(-(-int(age_ms) // 1000), _GREATEST_AGE))
    if metadata["format-version"] == 3:
        options["format_version"] = "3"
    return options


def format_obstacle(metadata: Json) -> str | None:
    if metadata["format-version"] == 1:
        return "It has format version 1, and only 2 and 3 can be written."
    return None


def _obstacle(fields: list[Field], partition: list[PartitionField]) -> str | None:
    waiting, sources = list(fields), {part["source"] for part in partition}
    for field in waiting:
        if "stored" in field and not field["children"]:
            return f'Column "{field["name"]}" has type {field["stored"]}.'
        if field.get("stored") == "map" and field["children"][0]["children"][0]["children"]:
            return f'The keys of map "{field["name"]}" are not single values.'
        if "counterpart" in field and field["counterpart"]["id"] in sources:
            return f'It is partitioned by "{field["name"]}", a numeric without a precision.'
        waiting += field["children"]
    if any(part["source"] not in [field["id"] for field in fields] for part in partition):
        return "It is partitioned by a member of a struct."
    return None


def outline(metadata: Json) -> Outline:
    fields, partition = fields_of(current_schema(metadata)), partition_of(metadata)
    fields = counterparts.as_defined(fields, metadata)
    ids = [field_id for field_id, _ in walk({"fields": schema_fields(fields)})]
    ids += [field_id for field in fields for field_id in counterparts.hidden_ids(field)]
    if len(set(ids)) < len(ids) or not all(0 <= i <= metadata["last-column-id"] for i in ids):
        raise ValueError("field ids")
    obstacle = format_obstacle(metadata) or _obstacle(fields, partition)
    return Outline(
        uuid=str(UUID(metadata["table-uuid"])),
        location=metadata["location"].rstrip("/"),
        fields=fields,
        last_field_id=int(metadata["last-column-id"]),
        partition=[] if obstacle else partition,
        sort=[] if obstacle else sort_of(metadata) or [],
        options=_options(metadata),
        postgres_types=recovery_properties.postgres_types(metadata),
        recovery_properties=recovery_properties.read(metadata),
        unwritable=obstacle,
    )
