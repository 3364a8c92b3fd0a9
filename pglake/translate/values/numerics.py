"""Exact numeric. Postgres keeps a scale with every value, DuckDB one with every type.

A numeric is a DECIMAL while its scale has a known bound, with `Value.shown` beside it if rows
differ. A quotient has no such bound, and has a `variable_scale`.
"""

import math
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

from pglake.translate.tree import oids
from pglake.translate.tree.environment import Unpushable
from pglake.translate.values import estimates, variable_scale
from pglake.translate.values.derived import derive
from pglake.translate.values.sql import cast, checked, let
from pglake.translate.values.value import Digits, Estimate, Form, Value
from pglake.types import MAX_DECIMAL_PRECISION as WIDEST

#: The widest DECIMAL that DuckDB keeps in 64 bits.
_NARROW = 18
#: A product stays in 64 bits, checked for overflow, if that leaves it this many whole digits.
_ROOMY = 12
#: An expression of fewer characters is cheap to repeat.
_SHORT_SQL = 100
_INTEGER_DIGITS = {oids.INT2: 5, oids.INT4: 10, oids.INT8: 19}


def decimal_type(digits: Digits) -> str:
    return f"DECIMAL({max(digits.whole + digits.scale, 1)},{digits.scale})"


def decimal(sql: str, digits: Digits, shown: str | None = None) -> Value:
    """A DECIMAL result. It can fail if its bound exceeds what DuckDB holds."""
    room = WIDEST - digits.scale
    if room < min(digits.whole, 6):
        raise Unpushable(f"numeric of more than {WIDEST} digits")
    return Value(
        sql,
        oids.NUMERIC,
        digits=digits._replace(whole=min(digits.whole, room)),
        shown=shown if digits.ragged else None,
        fallible=digits.whole > room,
    )


def quotient(sql: str, estimate: Estimate | None = None) -> Value:
    return Value(sql, oids.NUMERIC, Form.VARIABLE_SCALE, fallible=True, estimate=estimate)


def literal(number: Decimal) -> Value:
    if not number.is_finite():
        raise Unpushable(f"numeric constant {number}")
    whole, _, decimals = f"{number.copy_abs():f}".partition(".")
    digits = Digits(len(whole.lstrip("0")), len(decimals), len(decimals))
    if digits.whole + digits.scale > WIDEST:
        raise Unpushable(f"numeric of more than {WIDEST} digits")
    return decimal(f"'{number:f}'::{decimal_type(digits)}", digits)._replace(constant=number)


def from_integer(value: Value) -> Value:
    if value.constant is not None:
        return literal(Decimal(value.constant))._replace(assumed=value.assumed)
    digits = Digits(_INTEGER_DIGITS[value.type], 0, 0)
    return decimal(cast(value.sql, decimal_type(digits)), digits)


def from_float(value: Value, digits: int) -> Value:
    estimate = estimates.of_float(value.sql, digits)
    return quotient(variable_scale.from_float(value.sql, digits), estimate)


def usable(value: Value) -> Value:
    """A numeric as a DECIMAL or of variable scale, to calculate with. Other types stay."""
    if value.form is Form.STORED and value.type == oids.NUMERIC:
        raise Unpushable("numeric stored as a double")
    if value.form is not Form.DIGITS:
        return value
    if value.digits is None or value.digits.whole + value.digits.scale > WIDEST:
        raise Unpushable(f"numeric that may be NaN, infinite or of more than {WIDEST} digits")
    digits = value.digits

    def parsed(text: Value) -> Value:
        sql = cast(text.sql, decimal_type(digits))
        return decimal(sql, digits, variable_scale.decimals_in(text.sql))

    return derive(value, parsed)


def shown(value: Value) -> str:
    assert value.digits
    return value.shown or str(value.digits.scale)


def as_variable_scale(value: Value) -> variable_scale.Number:
    value = usable(value)
    if not value.digits:
        return value.sql
    whole, scale = value.digits.whole, value.digits.scale
    if value.constant is not None:
        mantissa = f"'{value.constant:f}'::HUGEINT".replace(".", "")
    elif scale == 0:
        mantissa = cast(value.sql, "HUGEINT")
    elif whole + 2 * scale < _NARROW:
        mantissa = f"({value.sql} * {10**scale})::BIGINT::HUGEINT"
    else:
        mantissa = variable_scale.without_point(cast(value.sql, "VARCHAR"))
    if value.shown:
        return variable_scale.with_scale(variable_scale.Parts(mantissa, str(scale)), value.shown)
    return variable_scale.Parts(mantissa, shown(value))


def from_mantissa(mantissa: str, scale: int) -> Value:
    if not 0 <= scale < WIDEST:
        raise Unpushable(f"numeric with scale {scale}")
    sql = cast(mantissa, f"DECIMAL({WIDEST},0)")
    if scale:
        sql = f"({sql} * {literal(Decimal(1).scaleb(-scale)).sql})"
    return decimal(sql, Digits(WIDEST + 1, scale, scale))


def to_text(value: Value) -> str:
    if value.form is Form.DIGITS:
        return value.sql
    value = usable(value)
    if not value.digits:
        return variable_scale.to_text(value.sql)
    # DuckDB writes no zero before the point when the type has no digit there.
    whole, scale = value.digits.whole, value.digits.scale
    if scale == WIDEST:
        raise Unpushable(f"text of a numeric with {WIDEST} decimals")
    text = cast(cast(value.sql, decimal_type(Digits(max(whole, 1), 0, scale))), "VARCHAR")
    if not value.shown:
        return text
    point = "" if scale else " || '.'"
    template = (
        f"rtrim(rpad({{0}}{point}, (strlen({{0}}) + {{1}} - ({scale or -1}))::INTEGER, '0'), '.')"
    )
    return let(template.format, text, value.shown)


def in_common(values: Sequence[Value]) -> list[Value]:
    """The values in one form and type. If any then has `shown`, all have."""
    values = [usable(value) for value in values]
    bounds = [value.digits for value in values if value.digits and not value.null]
    if any(value.form is Form.VARIABLE_SCALE for value in values):
        return [
            quotient(
                "NULL::" + variable_scale.TYPE
                if v.null
                else variable_scale.pack(as_variable_scale(v))
            )
            for v in values
        ]
    if not bounds:
        return values
    common = Digits.covering(bounds)
    return [widen(value, common) for value in values]


def widen(value: Value, digits: Digits) -> Value:
    result = decimal(value.sql, digits, shown(value))
    assert result.digits
    if decimal_type(result.digits) == decimal_type(value.digits or digits):
        return result
    return result._replace(sql=cast(value.sql, decimal_type(result.digits)))


def aligned(operator: str, left: Value, right: Value) -> Value:
    """Addition, subtraction or remainder."""
    left, right = usable(left), usable(right)
    if not (a := left.digits) or not (b := right.digits):
        sql = variable_scale.aligned(operator, as_variable_scale(left), as_variable_scale(right))
        return quotient(sql, estimates.arithmetic(operator, left, right))
    digits = Digits(max(a.whole, b.whole) + 1, max(a.least, b.least), max(a.scale, b.scale))
    digits = digits._replace(padded=a.padded or b.padded)
    decimals = f"greatest({shown(left)}, {shown(right)})"
    if operator == "%" or digits.whole + digits.scale > WIDEST:
        left, right = widen(left, digits), widen(right, digits)
    result = decimal(f"({left.sql} {operator} {right.sql})", digits, decimals)
    return result._replace(fallible=result.fallible or operator == "%")


def multiply(left: Value, right: Value) -> Value:
    left, right = usable(left), usable(right)
    if not (a := left.digits) or not (b := right.digits):
        sql = variable_scale.multiply(as_variable_scale(left), as_variable_scale(right))
        return quotient(sql, estimates.arithmetic("*", left, right))
    digits = Digits(a.whole + b.whole, a.least + b.least, a.scale + b.scale, a.padded or b.padded)
    exceeds = digits.whole + digits.scale > _NARROW
    narrow = max(a.whole + a.scale, b.whole + b.scale) <= _NARROW
    widened = exceeds and digits.scale > _NARROW - _ROOMY
    factor = cast(left.sql, f"DECIMAL({WIDEST},{a.scale})") if widened else left.sql
    result = decimal(f"({factor} * {right.sql})", digits, f"({shown(left)} + {shown(right)})")
    if exceeds and narrow and not widened:
        digits = digits._replace(whole=_NARROW - digits.scale)
        sql = cast(result.sql, decimal_type(digits))
        return result._replace(sql=sql, digits=digits, fallible=True)
    return result


def _quotient_scale(left: Value, divisor: Value) -> str:
    """select_div_scale for a constant divisor: it falls by 4 at every 10,000-fold dividend."""
    assert left.digits
    weight = divisor.constant.adjusted() // 4
    above_divisor = int(abs(Fraction(divisor.constant)) / Fraction(10_000) ** weight) + 1
    whole, scale = left.digits.whole, left.digits.scale
    arms = []
    for n in range((whole + 3) // 4, -(scale // 4) - 3, -1):
        units = math.ceil(above_divisor * Fraction(10) ** (4 * n + scale))
        if units < 10 ** (whole + scale):
            below = f"{Decimal(f'{units - 1}e-{scale}'):f}'::{decimal_type(left.digits)}"
            arms.append(
                f"WHEN {{0}} NOT BETWEEN '-{below} AND '{below} THEN {16 - 4 * (n - weight)}"
            )
            if units == 1:
                break
    of_zero = 20 + 4 * weight
    by_size = f"CASE {' '.join(arms)} ELSE {of_zero} END" if arms else str(of_zero)
    # With a lambda or abs() in an aggregate, DuckDB no longer groups before it joins.
    sql = by_size.format(left.sql) if len(left.sql) < _SHORT_SQL else let(by_size.format, left.sql)
    return f"greatest({sql}, {shown(left)}, {shown(divisor)})"


def _by_reciprocal(left: Value, right: Value) -> Value | None:
    """A division by a constant such as 2 or 100 is exact, and so as cheap as a product.

    Only the zeros shown after it take Postgres's rule, and only if they are shown at all.
    """
    if not (left.digits and left.varies and right.constant):
        return None
    ratio = 1 / Fraction(right.constant)
    places = next((n for n in range(7) if (ratio * 10**n).denominator == 1), None)
    if places is None or (scale := left.digits.scale + places) > 12:
        return None
    # Postgres keeps 4 decimals fewer for each 4 digits more, and at some size would round.
    limit = 4 * ((16 - scale) // 4 + right.constant.adjusted() // 4 + 1)
    if left.digits.whole > limit:
        if limit < 16:
            return None
        small = checked(left.sql, lambda number: f"abs({number}) >= {10**limit}::HUGEINT")
        left = left.at(small, left.shown)
    product = multiply(left, literal(Decimal(f"{ratio * 10**places}e-{places}")))
    assert product.digits and left.digits
    decimals = _quotient_scale(left, right)
    fallible = product.fallible or left.digits.whole > limit
    digits = product.digits._replace(padded=True)
    return product._replace(digits=digits, shown=decimals, fallible=fallible)


def _for_division(value: Value) -> tuple[variable_scale.Number, str | None]:
    """A DECIMAL of fewer digits than any quotient can keep its type's scale."""
    if value.shown and value.digits and value.digits.whole + value.digits.scale <= 15:
        return as_variable_scale(value._replace(shown=None)), value.shown
    return as_variable_scale(value), None


def _length(value: Value, number: variable_scale.Number) -> int | None:
    """Of a mantissa that fits 64 bits and has its type's scale."""
    if not value.digits or isinstance(number, str):
        return None
    length = value.digits.whole + value.digits.scale
    return length if length <= _NARROW else None


def divide(left: Value, right: Value) -> Value:
    left, right = usable(left), usable(right)
    if exact := _by_reciprocal(left, right):
        return exact
    short = right.digits is not None and right.digits.whole + right.digits.scale <= 15
    short = short and not (right.digits and right.digits.padded)
    (dividend, divisor), decimals = zip(*map(_for_division, (left, right)), strict=True)
    # Sums are never that narrow, and for their few quotients only the time of planning counts.
    a, b = _length(left, dividend), _length(right, divisor)
    lengths = (a, b) if a and b else None
    sql = variable_scale.divide(dividend, divisor, decimals, lengths, short_divisor=short)
    return quotient(sql, estimates.arithmetic("/", left, right))


def rounded(value: Value, scale: int, direction: str) -> Value:
    """To that many decimals, by the DuckDB function "round", "trunc", "floor" or "ceil"."""
    value = usable(value)
    if abs(scale) > 30:
        raise Unpushable(f"rounding to {scale} decimals")
    digits = value.digits
    if digits and scale >= digits.scale:
        return widen(value, Digits(digits.whole, scale, scale))
    if digits and scale >= 0 and direction == "round":
        # Not round(), which keeps the width even where 9.99 becomes 10.0.
        return widen(value, Digits(digits.whole + 1, scale, scale))
    if digits and scale == 0:
        whole = Digits(digits.whole + 1, 0, 0)
        return decimal(cast(f"{direction}({value.sql})", decimal_type(whole)), whole)
    mantissa = variable_scale.rescale(as_variable_scale(value), scale, direction)
    mantissa = estimates.rounded(value, scale, direction, mantissa)
    return from_mantissa(
        mantissa if scale >= 0 else f"{mantissa} * {10**-scale}::HUGEINT", max(scale, 0)
    )


def to_float(value: Value, duckdb_type: str) -> str:
    """Correctly rounded, as DuckDB's own cast is only while the digits fit a double."""
    digits = value.digits if value.form is Form.NATIVE else None
    if digits and digits.whole + digits.scale <= 15 and duckdb_type == "DOUBLE":
        return cast(value.sql, duckdb_type)
    if digits and digits.scale <= 15 and duckdb_type == "DOUBLE":
        fits = f"abs({{0}}::DOUBLE) < 9e{15 - digits.scale}"
        template = f"CASE WHEN {fits} THEN {{0}}::DOUBLE ELSE {{0}}::VARCHAR::DOUBLE END"
        return let(template.format, value.sql)
    return cast(cast(value.sql, "VARCHAR") if digits else to_text(value), duckdb_type)
