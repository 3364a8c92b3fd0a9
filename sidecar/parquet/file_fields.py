"""The columns of a table's data files, which may be more than the table's own."""

from pglake.iceberg import counterparts
from pglake.protocol import Field
from pglake.types import KINDS, VARIANT


def _plain_field(field_id: int, name: str, kind: str) -> Field:
    return Field(
        id=field_id,
        name=name,
        required=False,
        kind=kind,
        type=KINDS[kind].iceberg,
        children=[],
        attnum=0,
        pg_type=0,
        typmod=-1,
    )


def srid_field(field: Field) -> Field:
    return _plain_field(field["srid_id"], f"_srid_{field['id']}", "int")


def file_fields(fields: list[Field]) -> list[Field]:
    """The table's, in their places, and then those that go with some of them."""
    own, more = [], []
    for field in fields:
        if "counterpart" in field:
            other = counterparts.of(field) | {"required": False}
            if other["type"] == VARIANT:
                other["children"] = [_plain_field(0, n, "bytea") for n in ("metadata", "value")]
            more.append(other)
        more += [srid_field(field)] if "srid_id" in field else []
        own.append(field | {"name": f"_text_{field['id']}"} if "counterpart" in field else field)
    return own + more
