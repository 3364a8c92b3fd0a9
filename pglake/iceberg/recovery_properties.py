"""The table properties that say what a table was in Postgres."""

import re
from collections.abc import Iterator

import orjson

from pglake.iceberg.schemas import Json
from pglake.protocol import Definition, Field, Key, RecoveryProperties

#: "<field id>:<type OID>:<type modifier>" for each field. Iceberg's own types are coarser.
POSTGRES_TYPES = "pglake.postgres-types"
#: `RecoveryProperties` in JSON.
POSTGRES_TABLE = "pglake.table"


def type_entries(fields: list[Field]) -> Iterator[str]:
    for field in fields:
        yield f"{field['id']}:{field['pg_type']}:{field['typmod']}"
        yield from type_entries(field["children"])


def properties(definition: Definition) -> dict[str, str]:
    stated = {POSTGRES_TYPES: " ".join(type_entries(definition["fields"]))}
    if "label" in definition:
        stated[POSTGRES_TABLE] = orjson.dumps(definition["label"]).decode()
    return stated


def postgres_types(metadata: Json) -> dict[str, list[int]]:
    text = metadata["properties"].get(POSTGRES_TYPES, "")
    entries = re.findall(r"\b(\d+):(\d{1,10}):(-1|\d{1,9})\b", text)
    return {field_id: [int(oid), int(typmod)] for field_id, oid, typmod in entries}


def _key(stated: Json) -> Key:
    return Key(
        is_primary=bool(stated["is_primary"]),
        fields=list(map(int, stated["fields"])),
        nulls_are_equal=bool(stated["nulls_are_equal"]),
        is_deferrable=bool(stated["is_deferrable"]),
        is_deferred=bool(stated["is_deferred"]),
    )


def read(metadata: Json) -> RecoveryProperties | None:
    """None also if they are damaged: the table can do without."""
    try:
        stated = orjson.loads(metadata["properties"][POSTGRES_TABLE])
        return RecoveryProperties(
            schema=str(stated["schema"]),
            name=str(stated["name"]),
            options={name: str(value) for name, value in stated["options"].items()},
            columns={
                field_id: {
                    "type": list(map(str, column["type"])),
                    "typmod": int(column["typmod"]),
                    "collation": list(map(str, column["collation"] or ())),
                }
                for field_id, column in stated["columns"].items()
            },
            keys=list(map(_key, stated.get("keys", ()))),
        )
    except (LookupError, TypeError, ValueError, AttributeError):
        return None
