"""Arithmetic, mathematical functions and casts between numbers."""

from pglake.translate.functions.rules import FLOAT, INTEGER, Call, folded, row, rule
from pglake.translate.tree import oids
from pglake.translate.tree.environment import Unpushable
from pglake.translate.values import estimates, numerics, variable_scale
from pglake.translate.values.sql import cast, checked, let, unless
from pglake.translate.values.value import Digits, Value
from pglake.types import decimal_of_typmod

_BITS = {oids.INT2: 15, oids.INT4: 31, oids.INT8: 63}


def _integer(call: Call, sql: str) -> str:
    """A cast to the result's type that checks its range. A smallint is carried as INTEGER."""
    narrowed = cast(sql, "SMALLINT") if call.type == oids.INT2 else sql
    return cast(narrowed, oids.DUCKDB_TYPES[call.type])


@rule("+ - * / %", f"{INTEGER} {INTEGER}", fallible=True)
def _integer_arithmetic(call: Call, left: Value, right: Value) -> str:
    sql = f"({left.sql} {'//' if call.name == '/' else call.name} {right.sql})"
    # The sign keeps DuckDB from turning `a + 1 > 5` into `a > 4`, which would hide an overflow.
    return _integer(call, sql) if call.type == oids.INT2 else f"(+{sql})"


@rule("- abs @", INTEGER, fallible=True)
def _integer_sign(call: Call, value: Value) -> str:
    return _integer(call, f"{'-' if call.name == '-' else 'abs'}({value.sql})")


@rule("int2", "int4|int8|float4|float8", fallible=True)
@rule("int4", "int8|float4|float8", fallible=True)
@rule("int8", FLOAT, fallible=True)
@rule("int4", "int2|bool")
@rule("int8", "int2|int4")
def _to_integer(call: Call, value: Value) -> Value | str:
    if value.type in oids.FLOATS:
        # DuckDB checks the range before it rounds.
        return _integer(call, cast(f"round_even({cast(value.sql, 'DOUBLE')}, 0)", "HUGEINT"))
    if value.constant is not None and abs(value.constant) < 2 ** _BITS[call.type]:
        return folded(call, value, int(value.constant))
    return _integer(call, value.sql)


for _type in INTEGER.split("|"):
    row("mod", f"{_type} {_type}", "({0} % {1})", fallible=True)
    row("& |", f"{_type} {_type}", "({0} {name} {1})")
    row("#", f"{_type} {_type}", "xor({0}, {1})")
row("~", INTEGER, "(~{0})")
row(">>", "int2|int4 int4", "({0} >> ({1} & 31))")
row(">>", "int8 int4", "({0} >> ({1} & 63))")
_SHIFTED = "{0} * (1::BIGINT << ({1} & 31))"
row("<<", "int4 int4", f"CAST((({_SHIFTED} + {2**31}) & {2**32 - 1}) - {2**31} AS INTEGER)")
row("bool", "int4", "({0} <> 0)")

# Floating point. Postgres raises an error where a result overflows, or underflows to zero.
_OVERFLOW = "isinf({r}) AND NOT isinf({0}) AND NOT isinf({1})"
_TROUBLE = {
    "+": _OVERFLOW,
    "-": _OVERFLOW,
    "*": _OVERFLOW + " OR {r} = 0 AND {0} <> 0 AND {1} <> 0",
    "/": _OVERFLOW + " OR {1} = 0 AND {0} IS NOT NULL OR {r} = 0 AND {0} <> 0 AND NOT isinf({1})",
}


@rule("+ - * /", f"{FLOAT} {FLOAT}", fallible=True)
def _float_arithmetic(call: Call, left: Value, right: Value) -> str:
    def body(a: str, b: str) -> str:
        result = f"({a} {call.name} {b})"
        return unless(_TROUBLE[call.name].format(a, b, r=result), result)

    return let(body, left.sql, right.sql)


@rule("float4 float8", INTEGER)
@rule("float8", "float4")
def _to_float(call: Call, value: Value) -> Value | str:
    if value.constant is not None and call.type == oids.FLOAT8:
        return folded(call, value, float(value.constant))
    return cast(value.sql, oids.DUCKDB_TYPES[call.type])


@rule("power pow ^", "float8 float8", fallible=True)
def _power(call: Call, base: Value, exponent: Value) -> str:
    def body(a: str, b: str) -> str:
        result = f"pow({a}, {b})"
        odd = f"NOT isfinite({result} + {a} + {b}) OR {result} = 0 AND {a} <> 0"
        return unless(odd, result)

    return let(body, base.sql, exponent.sql)


_TO_REAL = "CAST({0} AS FLOAT)"
row("float4", "float8", unless(f"{_TO_REAL} = 0 AND {{0}} <> 0", _TO_REAL), fallible=True)
row("-", FLOAT, "(-{0})")
row("abs @", FLOAT, "abs({0})")
row("ceil ceiling floor trunc", "float8", "{name}({0})")
row(
    "round", "float8", "CASE WHEN {0} BETWEEN -0.5 AND 0.5 THEN {0} * 0 ELSE round_even({0}, 0) END"
)
row("sign", "float8", "CAST(sign({0}) AS DOUBLE)")
row("sqrt |/", "float8", unless("{0} < 0", "sqrt({0})"), fallible=True)
row("ln", "float8", unless("{0} <= 0", "ln({0})"), fallible=True)
row("log log10", "float8", unless("{0} <= 0", "log10({0})"), fallible=True)
row("exp", "float8", unless("abs({0}) > 700", "exp({0})"), fallible=True)
row("sin cos tan", "float8", unless("isinf({0})", "{name}({0})"), fallible=True)
row("asin acos", "float8", unless("abs({0}) > 1", "{name}({0})"), fallible=True)
_DEGREE = "0.0174532925199432957692e0"
row(
    "radians",
    "float8",
    unless("{0} <> 0 AND abs({0}) < 1e-300", f"({{0}} * {_DEGREE})"),
    fallible=True,
)
row("degrees", "float8", unless("abs({0}) > 1e300", f"({{0}} / {_DEGREE})"), fallible=True)
row("atan", "float8", "atan({0})")
row("atan2", "float8 float8", "atan2({0}, {1})")

rule("+ - %", "numeric numeric")(lambda call, a, b: numerics.aligned(call.name, a, b))
rule("mod", "numeric numeric")(lambda call, a, b: numerics.aligned("%", a, b))
rule("*", "numeric numeric")(lambda call, a, b: numerics.multiply(a, b))
rule("/", "numeric numeric")(lambda call, a, b: numerics.divide(a, b))
rule("numeric", INTEGER)(lambda call, a: numerics.from_integer(a))
rule("numeric", "float4")(lambda call, a: numerics.from_float(a, 6))
rule("numeric", "float8")(lambda call, a: numerics.from_float(a, 15))
rule("round trunc floor ceil", "numeric")(lambda call, a: numerics.rounded(a, 0, call.name))
rule("ceiling", "numeric")(lambda call, a: numerics.rounded(a, 0, "ceil"))
rule("round trunc", "numeric int4")(
    lambda call, a, _: numerics.rounded(a, call.constant(1), call.name)
)
rule("int2 int4 int8", "numeric", fallible=True)(
    lambda call, a: _integer(call, numerics.rounded(a, 0, "round").sql)
)


@rule("float4 float8", "numeric")
def _numeric_to_float(call: Call, value: Value) -> Value:
    if value.constant is not None and call.type == oids.FLOAT8:
        return folded(call, value, float(value.constant))
    sql = numerics.to_float(value, oids.DUCKDB_TYPES[call.type])
    if value.digits:
        return Value(sql, call.type, fallible=value.digits.whole > 37)
    # DuckDB makes infinity or zero of what is out of range.
    trouble = "NOT isfinite({0}) OR {0} = 0 AND regexp_matches({1}, '[1-9]')"
    sql = let(lambda f, t: unless(trouble.format(f, t), f), sql, numerics.to_text(value))
    return Value(sql, call.type, fallible=True)


@rule("- abs @", "numeric")
def _numeric_sign(call: Call, value: Value) -> Value:
    value, function = numerics.usable(value), "-" if call.name == "-" else "abs"
    if value.digits:
        return value.at(f"({function}({value.sql}))", value.shown)
    return numerics.quotient(
        variable_scale.with_mantissa(function, value.sql), estimates.with_sign(function, value)
    )


@rule("sign", "numeric")
def _sign(call: Call, value: Value) -> Value:
    value = numerics.usable(value)
    number = value.sql if value.digits else f"({value.sql}).m"
    return numerics.decimal(cast(f"sign({number})", "DECIMAL(1,0)"), Digits(1, 0, 0))


@rule("numeric", "numeric int4", fallible=True)
def _to_typmod(call: Call, value: Value, _: Value) -> Value:
    if not (size := decimal_of_typmod(call.constant(1))):
        raise Unpushable("cast to a numeric of more than 38 digits")
    precision, scale = size
    result = numerics.rounded(value, scale, "round")
    limit = 10 ** (precision - scale)
    sql = checked(result.sql, lambda number: f"abs({number}) >= {limit}::HUGEINT")
    digits = Digits(precision - scale, scale, scale)
    return numerics.decimal(cast(sql, numerics.decimal_type(digits)), digits)


def _bucket(value: str, low: str, high: str, count: str, inside: str) -> str:
    """`inside` is the bucket of a value between the bounds, which may go down."""
    before = f"CASE WHEN {low} < {high} THEN {value} < {low} ELSE {value} > {low} END"
    after = f"CASE WHEN {low} < {high} THEN {value} >= {high} ELSE {value} <= {high} END"
    known = " AND ".join(f"{name} IS NOT NULL" for name in (value, low, high, count))
    bucket = f"CASE WHEN {before} THEN 0 WHEN {after} THEN {count} + 1 ELSE {inside} END"
    trouble = f"{low} = {high} OR {count} NOT BETWEEN 1 AND 10000000"
    return f"CASE WHEN {known} THEN {unless(trouble, cast(bucket, 'INTEGER'))} END"


@rule("width_bucket", "float8 float8 float8 int4", fallible=True)
def _float_bucket(call: Call, *values: Value) -> str:
    def body(value: str, low: str, high: str, count: str) -> str:
        if call.context.catalog.version < 16:
            inside = f"trunc({count} * ({value} - {low}) / ({high} - {low}) + 1)"
        else:
            inside = f"least(trunc({count} * (({value} - {low}) / ({high} - {low}))) + 1, {count})"
        huge = f"NOT abs({value}) + abs({low}) + abs({high}) < 1e300"
        return unless(huge, _bucket(value, low, high, count, inside))

    return let(body, *(value.sql for value in values))


@rule("width_bucket", "numeric numeric numeric int4", fallible=True)
def _numeric_bucket(call: Call, *values: Value) -> str:
    numbers = numerics.in_common(values[:3])
    if not numbers[0].digits:
        raise Unpushable("width_bucket of quotients")

    def body(value: str, low: str, high: str, count: str) -> str:
        number, start, end = (
            n.at(name, "0") for n, name in zip(numbers, (value, low, high), strict=True)
        )
        buckets = values[3] if values[3].constant is not None else values[3].at(count)
        share = numerics.multiply(
            numerics.aligned("-", number, start), numerics.from_integer(buckets)
        )
        return _bucket(
            value, low, high, count, let(inside, share.sql, numerics.aligned("-", end, start).sql)
        )

    def inside(share: str, width: str) -> str:
        """Some versions round the quotient to twelve decimals or more before they cut it off."""
        rest = f"({share} % {width})"
        whole = f"round(({share} - {rest})::DOUBLE / {width}::DOUBLE) + 1"
        return unless(f"{rest}::DOUBLE / {width}::DOUBLE > 0.99999999999e0", whole)

    return let(body, *(value.sql for value in (*numbers, values[3])))
