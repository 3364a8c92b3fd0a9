"""Columns that files hold twice: as Postgres's text, and as a decimal or variant for other engines.

Only the second, the counterpart, is in the table's schema. Once a number is written that the
decimal cannot hold, the text takes its place there for good. Our files all have the text, so that
rewrites nothing.
"""

from collections.abc import Container
from decimal import Decimal
from typing import Any

import orjson

from pglake.iceberg import values
from pglake.iceberg.metadata import current_schema
from pglake.iceberg.schemas import DEFAULTS, Json
from pglake.protocol import DataFile, Field
from pglake.types import KINDS, NUMERIC_OID, VARIANT, decimal_digits, family

#: In JSON, by a field's id: what a schema cannot say of it, as in `Field`.
PROPERTY = "pglake.hidden-columns"
_HIDDEN = ("counterpart", "srid_id")


def properties(fields: list[Field]) -> dict[str, str]:
    hidden = {
        str(field["id"]): {k: v for k, v in field.items() if k in (*_HIDDEN, *DEFAULTS.values())}
        for field in fields
        if field.keys() & _HIDDEN
    }
    return {PROPERTY: orjson.dumps(hidden).decode()} if hidden else {}


def _stated(metadata: Json) -> dict[int, Json]:
    text = metadata.get("properties", {}).get(PROPERTY, "{}")
    return {int(field_id): stated for field_id, stated in orjson.loads(text).items()}


def ids(metadata: Json) -> dict[int, int]:
    """By the id of a column's text, that of its counterpart."""
    stated = _stated(metadata).items()
    return {text: int(each["counterpart"]["id"]) for text, each in stated if "counterpart" in each}


def of(field: Field) -> Field:
    """The counterpart, as a field of its own."""
    field_id, type_ = field["counterpart"]["id"], field["counterpart"]["type"]
    own: Any = {key: value for key, value in field.items() if key != "counterpart"}
    for key in own.keys() & DEFAULTS.values():
        own[key] = values.from_json(type_, own[key])
    form = {"stored": VARIANT} if type_ == VARIANT else {"kind": "decimal"}
    result: Field = own | form | {"id": field_id, "type": type_}
    return result


def shown_as_text(metadata: Json | None) -> set[int]:
    """The ids of the columns whose text has taken their counterpart's place."""
    if not metadata or PROPERTY not in metadata["properties"]:
        return set()
    return ids(metadata).keys() & {column["id"] for column in current_schema(metadata)["fields"]}


def shown(fields: list[Field], texts: Container[int]) -> list[Field]:
    """As other engines see them."""
    return [of(f) if "counterpart" in f and f["id"] not in texts else f for f in fields]


def only_as_text(files: list[DataFile], fields: list[Field]) -> set[int]:
    """The ids of the columns whose counterpart lacks a value in one of these files."""
    return {
        field["id"]
        for field in fields
        if "counterpart" in field
        and any("is_text_only" in file["columns"].get(str(field["id"]), ()) for file in files)
    }


def _default_text(stated: str | None, counterpart: Field, bound: Any) -> str:
    """With its own number of decimals, unless another engine has changed it."""
    text = str(values.to_json(counterpart["type"], bound))
    if stated and Decimal(stated) == Decimal(text):
        return stated
    return text.rstrip("0").rstrip(".") if "." in text else text


def _defined(field: Field, text_id: int, stated: Json) -> Field:
    if "counterpart" not in stated:
        return field | {"srid_id": int(stated["srid_id"]), "srid": 0}
    type_ = str(stated["counterpart"]["type"])
    kind = {VARIANT: "jsonb", "decimal": "numeric_text"}[family(type_)]
    text: Any = {key: value for key, value in field.items() if key != "stored"}
    if field["id"] != text_id:
        type_ = field.get("stored", field["type"])
        for key in text.keys() & DEFAULTS.values():
            text[key] = _default_text(stated.get(key), field, text[key])
    result: Field = text | {
        "id": text_id,
        "kind": kind,
        "type": KINDS[kind].iceberg,
        "pg_type": (*KINDS[kind].oids, NUMERIC_OID)[0],
        "typmod": -1,
        "counterpart": {"id": int(stated["counterpart"]["id"]), "type": _checked(type_)},
    }
    return result


def _checked(type_: str) -> str:
    """Anyone may have written the property, and a type goes into SQL."""
    return type_ if type_ == VARIANT else "decimal({}, {})".format(*decimal_digits(type_))


def as_defined(fields: list[Field], metadata: Json) -> list[Field]:
    """The reverse of `shown`, for the fields of this metadata's schema."""
    stated = _stated(metadata)
    owners = {i: i for i in stated} | {other: i for i, other in ids(metadata).items()}
    return [
        _defined(field, text_id, stated[text_id]) if (text_id := owners.get(field["id"])) else field
        for field in fields
    ]


def hidden_ids(field: Field) -> list[int]:
    """Of the columns that files have beside the field's own."""
    ids = [field["counterpart"]["id"]] if "counterpart" in field else []
    return [*ids, field["srid_id"]] if "srid_id" in field else ids
