"""Whether we can write to a table that others made."""

from collections.abc import Iterator

from pglake.iceberg import transforms
from pglake.iceberg.metadata import current_schema
from pglake.iceberg.outlines import format_obstacle, partition_of
from pglake.iceberg.schemas import Json, schema_fields, walk
from pglake.protocol import Definition, Field
from pglake.types import TRANSFORMS, VARIANT


def _shape(column: Json) -> dict[int, str]:
    types = walk({"fields": [column]})
    return {i: t.replace(" ", "") if isinstance(t, str) else t["type"] for i, t in types}


def _is_same_type(field: Field, column: Json) -> bool:
    """With every member, and the same ids."""
    return _shape(schema_fields([field])[0]) == _shape(column)


def _needs_members(column: Json) -> bool:
    nested = [type_ for _, type_ in walk({"fields": [column]}) if not isinstance(type_, str)]
    return any(
        type_.get("element-required")
        or type_.get("value-required")
        or any(field["required"] for field in type_.get("fields", ()))
        for type_ in nested
    )


def obstacles(metadata: Json, definition: Definition, *, only_adds: bool = False) -> Iterator[str]:
    """Why rows of this definition, which has the table's field ids, are not rows of the table.

    New files can have the columns of an earlier schema. A rewritten file would lose values.
    """
    if obstacle := format_obstacle(metadata):
        yield obstacle
    fields = {field["id"]: field for field in definition["fields"]}
    schemas = metadata["schemas"] if only_adds else [current_schema(metadata)]

    def has_known_type(field: Field) -> bool:
        columns = (each for schema in schemas for each in schema["fields"])
        return any(each["id"] == field["id"] and _is_same_type(field, each) for each in columns)

    with_text = {f["counterpart"]["id"] for f in fields.values() if "counterpart" in f}
    for column in current_schema(metadata)["fields"]:
        name, field = column["name"], fields.get(column["id"])
        if column["id"] in with_text:
            yield f'Its column "{name}" has a type that the Postgres column does not write.'
        elif field is None:
            if column["required"] or not only_adds:
                yield f'It has a column "{name}" that the Postgres table lacks.'
        elif not has_known_type(field) or field.get("stored") == VARIANT:
            yield f'Its column "{name}" has a type that the Postgres column does not write.'
        elif _needs_members(column):
            yield f'Its column "{name}" has members that cannot be null.'
        elif column["required"] and not field["required"]:
            yield f'Its column "{name}" is required, but is not NOT NULL in Postgres.'
    for part in partition_of(metadata):
        if transforms.parse(part["transform"])[0] not in TRANSFORMS or part["source"] not in fields:
            yield f"It is partitioned by {part['transform']} of field {part['source']}."
