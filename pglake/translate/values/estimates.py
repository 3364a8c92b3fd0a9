"""Quotients in floating point, which settle most comparisons at a fraction of the exact cost.

An estimate is null where it cannot be trusted. The exact value then decides, or fails.
"""

from collections.abc import Sequence
from decimal import Decimal

from pglake.translate.values.sql import is_name, let
from pglake.translate.values.value import Estimate, Form, Value

#: Covers a cast or an operation on doubles, and Postgres's rounding of a quotient to 16 digits.
_ROUNDING = 1e-14
#: A sum that is this many times smaller than its terms has lost too many digits.
_CANCELLATION = 1000
_MOST_ERROR = 1e-3
#: So many numbers of 38 digits cannot be multiplied beyond the range of a double.
_MOST_TERMS = 7


def _of(value: Value) -> Estimate | None:
    if value.estimate:
        return value.estimate
    if value.null:
        return Estimate("NULL::DOUBLE", 0, 0)
    if value.form is Form.NATIVE and value.digits and "SELECT" not in value.sql:
        return Estimate(f"({value.sql})::DOUBLE", _ROUNDING, 1)
    if value.form is Form.VARIABLE_SCALE and is_name(value.sql):
        scale = f"CASE WHEN {value.sql}.k <= 38 THEN {value.sql}.k END"
        return Estimate(f"({value.sql}.m::DOUBLE / pow(10, {scale}))", _ROUNDING, 1)
    return None


def _bounded(sql: str, error: float, terms: int) -> Estimate | None:
    return Estimate(sql, error, terms) if error <= _MOST_ERROR and terms <= _MOST_TERMS else None


def arithmetic(operator: str, left: Value, right: Value) -> Estimate | None:
    if operator == "%" or not (a := _of(left)) or not (b := _of(right)):
        return None
    error, terms = a.error + b.error + _ROUNDING, a.terms + b.terms
    if operator in "*/":
        factor = f"nullif({b.sql}, 0)" if operator == "/" else b.sql
        return _bounded(f"({a.sql} {operator} {factor})", error, terms)
    result = f"{{0}} {operator} {{1}}"
    template = f"CASE WHEN abs({result}) * {_CANCELLATION} > abs({{0}}) THEN {result} END"
    return _bounded(let(template.format, a.sql, b.sql), error * (_CANCELLATION + 1), terms)


def with_sign(function: str, value: Value) -> Estimate | None:
    """For "-" and "abs"."""
    estimate = _of(value)
    return estimate and estimate._replace(sql=f"{function}({estimate.sql})")


def choice(conditions: Sequence[str], results: Sequence[Value]) -> Estimate | None:
    """Of a CASE whose last result has no condition."""
    arms = [arm for arm in map(_of, results) if arm]
    if len(arms) < len(results) or not conditions or any("SELECT" in c for c in conditions):
        return None
    whens = "".join(f"WHEN {c} THEN {arm.sql} " for c, arm in zip(conditions, arms, strict=False))
    error, terms = max(arm.error for arm in arms), max(arm.terms for arm in arms)
    return Estimate(f"CASE {whens}ELSE {arms[-1].sql} END", error, terms)


def _quick_or_exact(is_clear: str, quick: str, exact: str) -> str:
    """Not coalesce(): DuckDB works out for all rows what two of those have in common."""
    return f"CASE WHEN {is_clear} THEN {quick} ELSE {exact} END"


def comparison(value: Value, operator: str, constant: Decimal, exact: str) -> str:
    """`exact`, which is only worked out for rows that come close to the constant."""
    if not (estimate := _of(value)):
        return exact
    bound = f"'{float(constant)}'::DOUBLE"
    margin = f"'{2 * (estimate.error + _ROUNDING) * abs(float(constant))}'::DOUBLE"
    is_clear = f"abs({estimate.sql} - {bound}) > {margin}"
    return _quick_or_exact(is_clear, f"{estimate.sql} {operator} {bound}", exact)


def rounded(value: Value, scale: int, direction: str, exact: str) -> str:
    """A mantissa. `exact` is only worked out for rows that come close to a step."""
    if not (estimate := _of(value)):
        return exact
    distance = "abs({0} - floor({0}) - 0.5e0)" if direction == "round" else "abs({0} - round({0}))"
    margin = f"'{2 * (estimate.error + _ROUNDING)}'::DOUBLE * abs({{0}})"
    scaled = f"({estimate.sql} * 1e{scale})"
    is_clear = let(f"{distance} > {margin}".format, scaled)
    return _quick_or_exact(is_clear, f"{direction}({scaled})::BIGINT::HUGEINT", exact)


def of_mantissa(mantissa: str, scale: int) -> Estimate | None:
    return None if "SELECT" in mantissa else Estimate(f"({mantissa} / 1e{scale})", _ROUNDING, 1)


def of_float(number: str, digits: int) -> Estimate | None:
    """Of the numeric that has so many of its significant digits."""
    template = "CASE WHEN abs({0}) BETWEEN 1e-20 AND 1e20 THEN {0} END"
    sql = let(template.format, f"({number})::DOUBLE")
    return None if "SELECT" in number else Estimate(sql, 10.0 ** (1 - digits), 1)
