"""Describes rows that a backend sends to the sidecar as a query's input or for a file."""

from pglake.backend.columns.batch_layout import writer_spec
from pglake.backend.columns.fields import assign_ids, field_of_type
from pglake.backend.columns.stored_forms import native
from pglake.errors import LakeError
from pglake.protocol import Field


def layout(fields: list[Field]) -> tuple[list[Field], str]:
    """The fields with ids, and a writer's spec."""
    assign_ids(fields, [], 0)
    return fields, writer_spec(fields)


def input_columns(types: list[list[int]]) -> tuple[list[Field], str] | None:
    """The layout of these (number, type, modifier), if Arrow can hold them."""
    try:
        fields = [
            field_of_type(f"c{number}", number, oid, typmod, {}, 0) for number, oid, typmod in types
        ]
    except LakeError:
        return None
    fields, spec = layout(list(map(native, fields)))
    _name_members_by_id(fields)
    return fields, spec


def _name_members_by_id(fields: list[Field]) -> None:
    """As a scan of a table does. DuckDB matches the members of two structs by their names."""
    for field in fields:
        for member in field["children"]:
            member["name"] = f"f{member['id']}"
        _name_members_by_id(field["children"])
