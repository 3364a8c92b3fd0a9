"""The columns that are stored otherwise than as their text, so that other engines can use them.

A column keeps the form that it has, until its type or the option for that form changes.
"""

from decimal import Decimal
from typing import Any

from pglake import geometry
from pglake.backend.columns import fields
from pglake.backend.runtime import postgres
from pglake.errors import invalid, unsupported
from pglake.protocol import Field
from pglake.types import KINDS, MAX_DECIMAL_PRECISION, VARIANT, decimal_digits, family, scale_of

_REAL, _FIRST_USER_OID = 700, 16384
#: What Postgres gives a quotient that is not below 0.0001, and so an average.
_COUNTERPART_SCALE = 20
#: Only a superuser can make a type with one of these input functions.
_EXTENSION_TYPES = """
SELECT t.oid::int8, format_type(t.oid, NULL) AS sql, known.name
FROM pg_type t JOIN pg_proc p ON p.oid = typinput
JOIN (VALUES ('vector', '$libdir/vector', 'vector_in'),
             ('geometry', '$libdir/postgis-%', 'LWGEOM_in'),
             ('geography', '$libdir/postgis-%', 'geography_in')) known (name, library, symbol)
     ON probin LIKE library AND prosrc = symbol
"""
_OPTIONS = {"numeric_text": "unbounded_numeric", "jsonb": "jsonb_storage"}
_FORM = ("kind", "type", "children", "srid", "srid_id", "counterpart")


def _extension_type(field: Field) -> str | None:
    if field["kind"] != "other" or field["pg_type"] < _FIRST_USER_OID:
        return None
    found = postgres.rows(f"{_EXTENSION_TYPES} WHERE t.oid = $1::oid", field["pg_type"])
    return found[0]["name"] if found else None


def spatial_type(name: str) -> str | None:
    """As SQL, if PostGIS is installed. The name may be followed by a type modifier."""
    found = postgres.rows(f"{_EXTENSION_TYPES} WHERE known.name = $1", family(name))
    return found[0]["sql"] + name.removeprefix(family(name)) if found else None


def native(field: Field, *, has_spatial_types: bool = False) -> Field:
    """pgvector's vector as a list of floats, and PostGIS's geometry or geography as WKB."""
    name = _extension_type(field)
    if name is None:
        return field
    if name == "vector":
        element = fields.field_of_type("element", 1, _REAL, -1, {}, 1)
        return field | {"kind": name, "type": KINDS[name].iceberg, "children": [element]}
    srid = geometry.srid_of_typmod(name, field["typmod"])
    stored = geometry.iceberg_type(name, srid) if has_spatial_types else KINDS["geometry"].iceberg
    return field | {"kind": "geometry", "type": stored, "srid": srid}


def as_found(field: Field, found: Field) -> Field:
    """In the form that a table's metadata has for it."""
    if found["type"] != "string":
        field = native(field)
    if found["kind"] == "geometry" and field["kind"] != "geometry":
        message = f'column "{found["name"]}" has type {found["type"]}, which needs PostGIS'
        raise unsupported(message, hint="Run CREATE EXTENSION postgis.")
    keys = ("type", "srid", "srid_id") if field["kind"] == "geometry" else ("counterpart",)
    form: Any = {key: value for key, value in found.items() if key in keys}
    result: Field = field | form
    return result


def _wanted(field: Field, chosen: dict[str, str], may_hide: bool) -> Field:
    """Its hidden columns have no ids yet."""
    field = native(field, has_spatial_types=chosen.get("format_version") == "3")
    kind = field["kind"]
    if kind == "geometry" and not field["srid"] and may_hide:
        return field | {"srid_id": 0}
    if kind == "numeric_text" and may_hide and chosen.get(_OPTIONS[kind], "auto") == "auto":
        scale = _COUNTERPART_SCALE if (declared := scale_of(field)) is None else max(declared, 0)
        decimal = f"decimal({MAX_DECIMAL_PRECISION}, {min(scale, MAX_DECIMAL_PRECISION - 1)})"
        return field | {"counterpart": {"id": 0, "type": decimal}}
    if kind == "jsonb" and chosen.get(_OPTIONS[kind]) == VARIANT:
        return field | {"counterpart": {"id": 0, "type": VARIANT}}
    return field


def choose(
    columns: list[Field],
    before: list[Field],
    chosen: dict[str, str],
    earlier: dict[str, str],
    *,
    is_managed: bool,
) -> list[Field]:
    """For a table with these options, which had the columns `before` and the options `earlier`."""
    if chosen.get("jsonb_storage") == VARIANT:
        if not is_managed:
            raise invalid("jsonb_storage = 'variant' is only for tables in Postgres's own catalog")
        if chosen.get("format_version") != "3":
            raise invalid("jsonb_storage = 'variant' needs format_version = 3")
    known = {field["attnum"]: field for field in before}

    def form(new: Field) -> Field:
        old, option = known.get(new["attnum"]), _OPTIONS.get(new["kind"], "")
        if new["kind"] not in ("other", *_OPTIONS):
            return new
        is_same = old and (old["pg_type"], old["typmod"]) == (new["pg_type"], new["typmod"])
        if not (old and is_same and chosen.get(option) == earlier.get(option)):
            return _wanted(new, chosen, is_managed)
        kept: Any = {key: value for key, value in old.items() if key in _FORM}
        result: Field = new | kept | {"children": [member.copy() for member in old["children"]]}
        return result

    return list(map(form, columns))


def _can_state(iceberg_type: str, text: str) -> bool:
    if family(iceberg_type) != "decimal" or not (number := Decimal(text)).is_finite():
        return False
    precision, scale = decimal_digits(iceberg_type)
    return number.adjusted() < precision - scale and len(text.partition(".")[2]) <= scale


def drop_unstatable_defaults(columns: list[Field]) -> None:
    """The schema has the counterpart's default. Without an initial one, the table is rewritten."""
    for field in columns:
        for key in ("default", "write_default") if "counterpart" in field else ():
            if key in field and not _can_state(field["counterpart"]["type"], str(field[key])):
                del field[key]
