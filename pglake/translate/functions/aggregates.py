"""Aggregates and window functions."""

from pglake.translate.functions import arrays
from pglake.translate.functions.intervals import checked_interval, finite_months, scaled
from pglake.translate.functions.rules import FLOAT, INTEGER, MOMENT, Call, rule
from pglake.translate.tree import oids
from pglake.translate.tree.environment import Unpushable
from pglake.translate.values import comparisons, forms, numerics, variable_scale
from pglake.translate.values.sql import cast, let, unless
from pglake.translate.values.value import Digits, Value

#: No table has as many as 10^12 rows.
_ROW_DIGITS = 12
SPREADS = "variance var_samp var_pop stddev stddev_samp stddev_pop"


def _every_row(call: Call) -> None:
    assert call.rows
    if call.rows.distinct:
        raise Unpushable(f"{call.name}(DISTINCT) of this type")


@rule("count", "")
@rule("count", "any")
def _count(call: Call, value: Value | None = None) -> str:
    assert call.rows
    if value and call.rows.distinct:
        return call.fold(
            "count", comparisons.key(call.context, value, call.collation, ordered=False)
        )
    return call.fold("count", value.sql if value else "*")


@rule("sum", "int2|int4")
def _sum_integers(call: Call, value: Value) -> str:
    return cast(call.fold("sum", value.sql), "BIGINT")


def _sum_exact(call: Call, value: Value) -> Value:
    if value.type in oids.INTEGERS:
        digits = Digits(19 + _ROW_DIGITS, 0, 0)
        return numerics.decimal(cast(call.fold("sum", value.sql), "DECIMAL(38,0)"), digits)
    value = numerics.usable(value)
    if value.digits:
        # Not with FILTER, which takes DuckDB a millisecond to set up.
        counted = f"CASE WHEN {value.sql} IS NOT NULL THEN {value.shown} END"
        shown = value.shown and call.fold("max", counted)
        # At least as a bigint, or a product of two sums would be tried in 64 bits.
        whole = max(value.digits.whole + _ROW_DIGITS, 19 - value.digits.scale)
        digits = value.digits._replace(whole=whole)
        return call.context.note(numerics.decimal(call.fold("sum", value.sql), digits, shown))
    _every_row(call)
    wholes = call.fold("sum", variable_scale.whole_part(value.sql))
    fractions = call.fold("sum", variable_scale.fraction(value.sql))
    return value.at(
        variable_scale.from_sums(wholes, fractions, call.fold("max", f"({value.sql}).k"))
    )


rule("sum", "int8|numeric")(_sum_exact)


def _counted(call: Call, value: Value) -> Value:
    sql = numerics.usable(value).sql
    digits = Digits(_ROW_DIGITS, 0, 0)
    return numerics.decimal(cast(call.fold("count", sql), numerics.decimal_type(digits)), digits)


@rule("avg", f"{INTEGER}|numeric")
def _average(call: Call, value: Value) -> Value:
    return numerics.divide(_sum_exact(call, value), _counted(call, value))


@rule(SPREADS, f"{INTEGER}|numeric", fallible=True)
def _spread(call: Call, value: Value) -> Value:
    """(n * sum(x^2) - sum(x)^2) / (n * (n - 1)), or / n^2, as numeric_stddev_internal has it."""
    _every_row(call)
    value = numerics.from_integer(value) if value.type in oids.INTEGERS else numerics.usable(value)
    if not value.digits:
        raise Unpushable(f"{call.name} of quotients")
    wide = numerics.widen(value, value.digits._replace(whole=19))
    total, squares = _sum_exact(call, value), _sum_exact(call, numerics.multiply(wide, value))
    count = _counted(call, value)
    excess = numerics.aligned(
        "-", numerics.multiply(count, squares), numerics.multiply(total, total)
    )
    fewer = 0 if call.name.endswith("pop") else 1
    pairs = variable_scale.Parts(
        f"nullif({count.sql}::HUGEINT * ({count.sql}::HUGEINT - {fewer}), 0)", "0"
    )
    result = variable_scale.divide(numerics.as_variable_scale(excess), pairs, short_divisor=False)
    if call.name.startswith("stddev"):
        result = variable_scale.square_root(result)
    zero = variable_scale.pack(variable_scale.Parts("0::HUGEINT", "0"))
    return numerics.quotient(
        f"CASE WHEN {count.sql} > {fewer} AND {excess.sql} = 0 THEN {zero} ELSE {result} END"
    )


# Not sum(real): Postgres adds those in single precision, and loses digits that DuckDB keeps.
@rule("sum", "float8", fallible=True)
def _sum_floats(call: Call, value: Value) -> str:
    """DuckDB starts from 0, so it would never arrive at -0."""
    total, negative = call.fold("sum", value.sql), call.fold("bool_and", f"signbit({value.sql})")
    return let(
        lambda s, n: unless(f"isinf({s})", f"CASE WHEN {n} THEN -abs({s}) ELSE {s} END"),
        total,
        f"{negative} AND {total} = 0",
    )


@rule("avg", FLOAT, fallible=True)
def _average_floats(call: Call, value: Value) -> str:
    """Postgres also adds up the squares, which may overflow."""
    huge = call.fold("bool_or", f"abs({value.sql}::DOUBLE) BETWEEN 1e145 AND 'inf'::DOUBLE")
    return unless(huge, call.fold("avg", value.sql))


@rule(SPREADS, FLOAT, fallible=True)
@rule("covar_pop covar_samp", "float8 float8", fallible=True)
def _statistic(call: Call, *values: Value) -> str:
    result = call.fold(call.name, *(value.sql for value in values))
    huge = call.fold("bool_or", " OR ".join(f"abs({value.sql}::DOUBLE) > 1e70" for value in values))
    return unless(f"{huge} OR isnan({result})", result)


def _sum_intervals(call: Call, value: Value) -> str:
    _every_row(call)
    parts = finite_months(f"({value.sql}).months"), f"({value.sql}).days", f"({value.sql}).micros"
    return checked_interval(*(call.fold("sum", part) for part in parts))


rule("sum", "interval", fallible=True)(_sum_intervals)


@rule("avg", "interval", fallible=True)
def _average_intervals(call: Call, value: Value) -> str:
    count = cast(f"nullif({call.fold('count', value.sql)}, 0)", "DOUBLE")
    return scaled(_sum_intervals(call, value), "/", count)


@rule("min max", f"{INTEGER}|{FLOAT}|{MOMENT}|numeric|text|bpchar|time|interval|oid|anyenum")
def _extreme(call: Call, value: Value) -> Value:
    value = numerics.usable(value)
    key = comparisons.key(call.context, value, call.collation, ordered=True)
    shown = value.shown and call.fold(f"arg_{call.name}", value.shown, key)
    if key == value.sql:
        return value.at(call.fold(call.name, key), shown)
    return value.at(call.fold(f"arg_{call.name}", value.sql, key))


@rule("bool_and bool_or every", "bool")
@rule("bit_and bit_or bit_xor", INTEGER)
def _alike(call: Call, value: Value) -> str:
    return call.fold("bool_and" if call.name == "every" else call.name, value.sql)


@rule("string_agg", "text text")
def _string_agg(call: Call, value: Value, separator: Value) -> str:
    call.constant(1)
    return call.fold("string_agg", value.sql, separator.sql, ordered=True)


@rule("array_agg", "anynonarray")
def _array_agg(call: Call, value: Value) -> Value:
    assert call.rows
    if call.rows.distinct and value.sql != comparisons.key(
        call.context, value, call.collation, ordered=True
    ):
        _every_row(call)
    items = call.fold("list", forms.output(value), ordered=True)
    return arrays.of(items, call.type, value.type)


@rule("row_number rank dense_rank percent_rank cume_dist", "")
def _ranking(call: Call) -> str:
    return call.fold(call.name)


@rule("ntile", "int4", fallible=True)
def _ntile(call: Call, buckets: Value) -> str:
    if call.constant(0) <= 0:
        raise Unpushable("ntile without buckets")
    return cast(call.fold("ntile", buckets.sql), "INTEGER")


@rule("first_value last_value lag lead", "anyelement")
@rule("nth_value lag lead", "anyelement int4")
@rule("lag lead", "anycompatible int4 anycompatible")
def _other_row(call: Call, value: Value, *rest: Value) -> Value:
    if rest and call.constant(1) < (1 if call.name == "nth_value" else 0):
        raise Unpushable(f"{call.name} with a position that is not positive")
    value, *default = map(forms.single, forms.in_common([value, *rest[1:]]))
    call.context.note(value)
    return value.at(call.fold(call.name, *(v.sql for v in (value, *rest[:1], *default))))
