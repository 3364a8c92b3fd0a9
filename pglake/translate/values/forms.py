"""Values on their way in from scans, between the arms of a choice, and out to Postgres."""

from collections.abc import Sequence

from pglake.protocol import Field
from pglake.translate.tree import oids
from pglake.translate.tree.environment import Reach, Unpushable
from pglake.translate.values import estimates, numerics
from pglake.translate.values.sql import cast, let
from pglake.translate.values.value import Digits, Form, Value
from pglake.types import decimal_digits

_FORM_OF_KIND = {
    "enum": Form.LABEL,
    "numeric_text": Form.DIGITS,
    **dict.fromkeys(("json", "jsonb", "geometry", "other"), Form.TEXT),
}


def interval(months: str, days: str, micros: str) -> str:
    """Null if the microseconds are."""
    struct = oids.DUCKDB_TYPES[oids.INTERVAL]
    return let(
        lambda m, d, u: f"CASE WHEN {u} IS NOT NULL THEN {cast(f'row({m}, {d}, {u})', struct)} END",
        months,
        days,
        micros,
    )


def stored(sql: str, field: Field, digits: Sequence[int] | None = None) -> Value:
    """A column, element or member, as a scan gives it."""
    kind, type_oid = field["kind"], field["pg_type"]
    if kind == "decimal":
        precision, scale = decimal_digits(field["type"])
        return Value(sql, type_oid, digits=Digits(precision - scale, scale, scale))
    if kind == "interval":
        members = (f"struct_extract_at({sql}, {position})" for position in (1, 2, 3))
        return Value(interval(*members), type_oid)
    if (kind, type_oid) == ("json", oids.JSONB):
        return Value(sql, type_oid, Form.RAW)
    if kind in _FORM_OF_KIND:
        bounds = Digits(digits[0], digits[1], digits[2]) if digits else None
        return Value(sql, type_oid, _FORM_OF_KIND[kind], bounds)
    if type_oid not in oids.DUCKDB_TYPES:
        return Value(sql, type_oid, Form.STORED, field=field)
    if type_oid in oids.MOMENTS:
        return Value(sql, type_oid, reach=Reach.UNKNOWN)
    padded = kind == "bpchar" and field["typmod"] > 4
    return Value(sql, type_oid, width=field["typmod"] - 4 if padded else None)


def _shape(field: Field | None) -> object:
    """Equal for fields that have one DuckDB type. A struct's members are named by their ids."""
    if field is None:
        return None
    members = [(field["type"] == "struct" and c["id"], _shape(c)) for c in field["children"]]
    return field["kind"], field["type"], field["typmod"], members


def in_common(values: Sequence[Value]) -> list[Value]:
    """Values of one Postgres type, in a form that any of them describes."""
    present = [value for value in values if not value.null] or [values[0]]
    first = present[0]
    if first.type == oids.NUMERIC and any(value.form is not Form.DIGITS for value in present):
        return numerics.in_common(values)
    if any(value.form is Form.RAW for value in present):
        return [Value(value.sql, oids.JSONB, Form.RAW) for value in values]
    # DuckDB would give the elements of two aggregated arrays one scale.
    untold = first.form is Form.STORED and not first.field and len(present) > 1
    if untold or any(
        (v.form, _shape(v.field)) != (first.form, _shape(first.field)) for v in present
    ):
        raise Unpushable("choice between values that are stored differently")
    bounds = [value.digits for value in present if value.digits]
    common = first._replace(
        digits=Digits.covering(bounds) if len(bounds) == len(present) else None,
        width=first.width if all(value.width == first.width for value in present) else None,
        reach=max(value.reach for value in present),
    )
    return [common.at("NULL" if v.null and not first.null else v.sql) for v in values]


def choose(conditions: Sequence[str], results: Sequence[Value]) -> Value:
    """CASE. The last result has no condition."""
    arms = in_common(results)

    def case(parts: Sequence[str | None]) -> str:
        whens = (f"WHEN {c} THEN {part} " for c, part in zip(conditions, parts, strict=False))
        return f"CASE {''.join(whens)}ELSE {parts[-1]} END" if conditions else f"{parts[-1]}"

    shown = case([arm.shown for arm in arms]) if arms[0].shown else None
    chosen = arms[0].at(case([arm.sql for arm in arms]), shown)
    if chosen.form is Form.VARIABLE_SCALE:
        return chosen._replace(estimate=estimates.choice(conditions, results))
    return chosen


def single(value: Value) -> Value:
    """The value in a form that is one SQL expression."""
    if not value.shown:
        return value
    return Value(numerics.to_text(value), oids.NUMERIC, Form.DIGITS, value.digits)


def output(value: Value) -> str:
    """What the C library converts to the declared type."""
    return (
        numerics.to_text(value) if value.shown or value.form is Form.VARIABLE_SCALE else value.sql
    )
