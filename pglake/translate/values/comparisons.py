"""Equality and order as Postgres has them, in forms that DuckDB pushes into its scans."""

import json
from collections.abc import Sequence
from decimal import Context as Precision
from decimal import Decimal

from pglake.translate.tree import oids
from pglake.translate.tree.datums import DAY
from pglake.translate.tree.environment import Unpushable
from pglake.translate.values import (
    addresses,
    constants,
    estimates,
    forms,
    jsonb,
    moments,
    numerics,
    variable_scale,
)
from pglake.translate.values.context import Context
from pglake.translate.values.sql import cast, let, quote
from pglake.translate.values.value import Digits, Form, Value

MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
#: Which way to round y onto x's grid so that `x operator y` keeps its answer.
ROUNDING = {"<": "ceil", ">=": "ceil", "<=": "floor", ">": "floor"}
#: A longer list is sent as one string, which DuckDB parses much faster.
LONGEST_LIST = 200
_EXACT = Precision(prec=100)
_ENDS = ("infinity", "-infinity")


def key(context: Context, value: Value, collation: int, *, ordered: bool) -> str:
    """SQL that is equal, and if asked also sorts, as rows of this one value do in Postgres."""
    if value.type == oids.NUMERIC:
        value = numerics.usable(value)
        return value.sql if value.digits else variable_scale.key(value.sql)
    if value.form is Form.LABEL:
        if not ordered:
            return value.sql
        labels = ", ".join(map(quote, context.catalog.labels(value.type).values()))
        return f"list_position([{labels}]::VARCHAR[], {value.sql})"
    if not ordered and value.type == oids.JSONB:
        context.catalog.require_utf8()
        return context.note(jsonb.equality_key(value)).sql
    if not ordered and value.type in oids.NETWORKS:
        return addresses.printed(context, value)
    if not ordered and _is_plain_array(context, value, collation):
        return value.sql
    if value.form is not Form.NATIVE:
        raise Unpushable(f"comparison of type {context.catalog.type(value.type).name}")
    if value.type in oids.STRINGS:
        context.catalog.collation(collation)
        if ordered:
            context.catalog.require_byte_order(collation)
        # Padding would sort after a tab, where the end of the text sorts before it.
        if value.type == oids.BPCHAR and (ordered or value.width is None):
            return trimmed(value).sql
    if value.type == oids.INTERVAL:
        return let(
            lambda i: f"(CAST({i}.months * 30 + {i}.days AS HUGEINT) * {DAY} + {i}.micros)",
            value.sql,
        )
    return value.sql


def is_plain(context: Context, value: Value, collation: int) -> bool:
    """Whether DuckDB's own equality is right for it, so that it can be looked for in a list."""
    if value.type in (oids.TEXT, oids.VARCHAR):
        context.catalog.collation(collation)
    special = (oids.NUMERIC, oids.BPCHAR, oids.INTERVAL, *oids.FLOATS)
    return value.form in (Form.NATIVE, Form.LABEL) and value.type not in special


def _is_plain_array(context: Context, value: Value, collation: int) -> bool:
    if not value.field or value.field["kind"] != "array":
        return False
    return is_plain(context, forms.stored("item", value.field["children"][0]), collation)


def trimmed(value: Value) -> Value:
    """A char(n) as text."""
    if value.constant is not None:
        text = constants.literal(oids.TEXT, value.constant.rstrip(" "))
        return text._replace(assumed=value.assumed)
    # Text that fills its column, as codes and phone numbers do, is spared the slow rtrim.
    template = "CASE WHEN suffix({0}, ' ') THEN rtrim({0}, ' ') ELSE {0} END"
    return Value(let(template.format, value.sql), oids.TEXT)


def as_moment(context: Context, value: Value, type_oid: int) -> Value:
    """A date or timestamp as a type further along `oids.MOMENTS`."""
    if value.type == type_oid:
        return value
    offset = context.zone.offset if type_oid == oids.TIMESTAMPTZ else 0
    if value.null or (value.constant is not None and (value.is_infinity or offset is not None)):
        unit = DAY if value.type == oids.DATE else 1
        micros = None if value.null else value.constant * unit - (offset or 0)
        return constants.literal(type_oid, micros)
    if value.reach:
        return _as_moment_or_infinity(context, value, type_oid)
    sql = cast(value.sql, "TIMESTAMP") if value.type == oids.DATE else value.sql
    if type_oid == oids.TIMESTAMP:
        return Value(sql, type_oid)
    return context.note(Value(context.zone.instant(sql), type_oid, fallible=True))


def _as_moment_or_infinity(context: Context, value: Value, type_oid: int) -> Value:
    def body(name: str) -> str:
        ends = (
            f"WHEN {name} = '{end}' THEN '{end}'::{oids.DUCKDB_TYPES[type_oid]}" for end in _ENDS
        )
        finite = as_moment(context, moments.guarded(context, value.at(name)), type_oid)
        return f"CASE {' '.join(ends)} ELSE {finite.sql} END"

    return Value(let(body, value.sql), type_oid, reach=value.reach, fallible=True)


def like_column(column: Value, constant: Value) -> Value | None:
    """An equal constant of the column's own type and form, if there is one."""
    if constant.constant is None or column.form is not Form.NATIVE:
        return None
    if column.type == oids.BPCHAR and column.width is not None:
        return constants.literal(column.type, constant.constant.rstrip(" ").ljust(column.width))
    if column.digits and constant.digits and constant.digits.whole <= column.digits.whole:
        number = _EXACT.quantize(constant.constant, Decimal(1).scaleb(-column.digits.scale))
        if number == constant.constant:
            sql = f"'{number:f}'::{numerics.decimal_type(column.digits)}"
            return column.at(sql)._replace(constant=number)
    midnight = constant.type == oids.TIMESTAMP and constant.constant % DAY == 0
    if column.type == oids.DATE and midnight:
        return constants.literal(oids.DATE, constant.constant // DAY)
    return None


def _numerics(operator: str, left: Value, right: Value) -> tuple[Value, Value]:
    if left.digits and right.digits:
        if left.digits.scale == right.digits.scale:
            return left, right
        left, right = numerics.in_common([left, right])
        return left, right
    if left.digits and operator in ROUNDING:
        return left, numerics.rounded(right, left.digits.scale, ROUNDING[operator])
    if right.digits and operator in ROUNDING:
        return _numerics(MIRRORED[operator], right, left)[::-1]
    left, right = numerics.in_common([left, right])
    return left, right


def _alike(context: Context, operator: str, left: Value, right: Value) -> tuple[Value, Value]:
    """Both operands in forms whose keys compare with each other."""
    if left.type == oids.NUMERIC:
        left, right = numerics.usable(left), numerics.usable(right)
    if constant := like_column(left, right):
        right = constant
    elif constant := like_column(right, left):
        left = constant
    if left.type == oids.NUMERIC:
        return _numerics(operator, left, right)
    if left.type == oids.BPCHAR and left.width != right.width:
        return trimmed(left), trimmed(right)
    if left.type != right.type and left.type in oids.MOMENTS:
        later = max(left.type, right.type)
        return as_moment(context, left, later), as_moment(context, right, later)
    return left, right


def operands(
    context: Context, operator: str, left: Value, right: Value, collation: int
) -> tuple[str, str]:
    """What to put on either side of DuckDB's operator of the same name."""
    left, right = map(context.note, _alike(context, operator, left, right))
    ordered = operator in ROUNDING
    return (
        key(context, left, collation, ordered=ordered),
        key(context, right, collation, ordered=ordered),
    )


def compare(context: Context, operator: str, left: Value, right: Value, collation: int) -> str:
    # Only with a constant: DuckDB could no longer join on any other comparison.
    if left.form is Form.VARIABLE_SCALE and right.constant is not None:
        return _compare_quotient(context, operator, left, right)
    if right.form is Form.VARIABLE_SCALE and left.constant is not None:
        return _compare_quotient(context, MIRRORED[operator], right, left)
    first, second = operands(context, operator, left, right, collation)
    return f"({first} {operator} {second})"


def _compare_quotient(context: Context, operator: str, value: Value, constant: Value) -> str:
    if constant.constant == 0:
        first, second = f"({context.note(value).sql}).m", "0"
    else:
        first, second = operands(context, operator, value._replace(estimate=None), constant, 0)
    exact = f"({first} {operator} {second})"
    if constant.constant == 0 and not value.estimate:
        return exact
    return estimates.comparison(value, operator, constant.constant, exact)


def is_in(context: Context, left: Value, items: Sequence[Value], collation: int) -> str:
    """IN, for a list that is not empty."""
    if len(items) > LONGEST_LIST and (sql := _is_in_long_list(context, left, items, collation)):
        return sql
    lists: dict[str, list[str]] = {}
    for item in (item for item in items if not item.null):
        first, second = operands(context, "=", left, item, collation)
        lists.setdefault(first, []).append(second)
    tests = [f"{first} IN ({', '.join(listed)})" for first, listed in lists.items()]
    # DuckDB fails when it holds a listed null against the bounds of a struct's member.
    tests += ["NULL::BOOLEAN"] * any(item.null for item in items)
    return f"({' OR '.join(tests)})"


def _is_in_long_list(
    context: Context, left: Value, items: Sequence[Value], collation: int
) -> str | None:
    if left.type in (oids.INTERVAL, oids.JSONB):
        return None
    if any(i.varies or i.type != items[0].type for i in items):
        return None
    if left.type == oids.NUMERIC:
        left = numerics.usable(left)
        if not left.digits:
            return None
        digits = Digits.covering([value.digits for value in (left, *items) if value.digits])
        left = context.note(numerics.widen(left, digits))
    elif left.type == oids.BPCHAR:
        left, items = trimmed(left), [item if item.null else trimmed(item) for item in items]
    elif left.type in oids.MOMENTS and left.type != items[0].type:
        return None
    element = oids.DUCKDB_TYPES.get(items[0].type, "VARCHAR")
    texts = json.dumps([None if item.null else constants.text_of(item) for item in items])
    listed = f"""unnest(from_json({quote(texts)}, '["VARCHAR"]'))"""
    listed = cast(listed, numerics.decimal_type(left.digits) if left.digits else element)
    return f"({key(context, left, collation, ordered=False)} IN (SELECT {listed}))"
