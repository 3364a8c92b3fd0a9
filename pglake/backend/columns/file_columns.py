"""Postgres's columns as those of a file, and the other way round."""

import plpy

from pglake.backend.columns import fields, stored_forms
from pglake.backend.runtime import postgres
from pglake.errors import LakeError
from pglake.protocol import Field

_TEXT = 25


def field_of_column(name: str, attnum: int, oid: int, typmod: int) -> Field:
    """A type that has no Iceberg form goes as its text."""
    try:
        field = fields.field_of_type(name, attnum, oid, typmod, {}, 0)
        return stored_forms.native(field, has_spatial_types=True)
    except LakeError:
        return {**fields.field_of_type(name, attnum, _TEXT, -1, {}, 0), "kind": "other"}


def columns_of(relid: int) -> list[Field]:
    columns = [
        field_of_column(row["attname"], row["attnum"], row["atttypid"], row["atttypmod"])
        for row in postgres.read_latest(lambda: fields.attributes(relid))
    ]
    fields.assign_ids(columns, [], 0)
    return columns


def declarations(columns: list[tuple[str, str]]) -> str:
    """SQL for these names and types."""
    return ", ".join(f"{plpy.quote_ident(name)} {type_name}" for name, type_name in columns)
