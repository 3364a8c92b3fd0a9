"""Postgres's numeric arithmetic where the scale depends on the values, as it does in a quotient.

A number is m / 10^k, shown with k decimals. Results are SQL for a value of `TYPE`.
Whatever outgrows a HUGEINT raises an error. Every operator, cast and lambda costs DuckDB some
20 microseconds of planning on each run, so these are written with as few as will do.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from pglake.translate.values.sql import cast, is_literal, let, unless

TYPE = "STRUCT(m HUGEINT, k INTEGER)"
#: The decimals that a sum is added up with, which leaves room for 10^10 rows.
_SUM_SCALE = 28
#: Takes away more than two casts to DOUBLE and a division can add.
_A_LITTLE_LESS = "0.999999999999998e0"
#: Room for a digit in base 10,000.
_DIGIT_BITS = 14
_WIDEST = 38


class Parts(NamedTuple):
    m: str
    k: str


#: The SQL of a struct, or that of its two members.
Number = str | Parts
#: The most digits of a dividend and a divisor, if both have a known scale and fit 64 bits.
_Lengths = tuple[int, int] | None


def _over(body: Callable[..., str], *numbers: Number) -> str:
    """`body` over the Parts of each number, which it may repeat."""

    def unpacked(*names: str) -> str:
        name = iter(names).__next__
        return body(
            *(
                Parts(name(), name())
                if isinstance(n, Parts)
                else Parts(f"{(s := name())}.m", f"{s}.k")
                for n in numbers
            )
        )

    return let(unpacked, *(sql for n in numbers for sql in (n if isinstance(n, Parts) else [n])))


def _sum(*terms: str, less: Sequence[str] = ()) -> str:
    """Of scales and lengths, with those that are known added up here."""
    signed = [*(("+", term) for term in terms), *(("-", term) for term in less)]
    known = sum(int(sign + term) for sign, term in signed if term.isdecimal())
    rest = [f"{sign} {term}" for sign, term in signed if not term.isdecimal()]
    if known:
        rest.append(f"{'-' if known < 0 else '+'} {abs(known)}")
    return " ".join(rest).removeprefix("+ ") or "0"


def power_of_ten(exponent: str) -> str:
    return f"('1e' || ({exponent}))::HUGEINT"


def _listed_power(exponent: str, most: int = _SUM_SCALE) -> str:
    """Eight times as quick for a row as `power_of_ten`, but null beyond `most`."""
    powers = ",".join(f"1e{n}" for n in range(most + 1))
    return f"('[{powers}]'::HUGEINT[])[{exponent} + 1]"


def _struct(mantissa: str, scale: str, *operands: Parts) -> str:
    """Null if an operand is."""
    known = " AND ".join(f"{a.m} IS NOT NULL" for a in operands if not is_literal(a.m))
    struct = f"struct_pack(m := {mantissa}, k := ({scale})::INTEGER)"
    return f"CASE WHEN {known} THEN {struct} END" if known else struct


def pack(number: Number) -> str:
    return number if isinstance(number, str) else _over(lambda a: _struct(*a, a), number)


def _at_scale(a: Parts, scale: str) -> str:
    """The mantissa for a scale that is not smaller than the number's own."""
    return f"({a.m} * {power_of_ten(f'{scale} - {a.k}')})"


def aligned(operator: str, left: Number, right: Number) -> str:
    """Addition, subtraction or remainder."""

    def body(a: Parts, b: Parts) -> str:
        scale = f"greatest({a.k}, {b.k})"
        return _struct(f"{_at_scale(a, scale)} {operator} {_at_scale(b, scale)}", scale, a, b)

    return _over(body, left, right)


def multiply(left: Number, right: Number) -> str:
    return _over(lambda a, b: _struct(f"{a.m} * {b.m}", f"{a.k} + {b.k}", a, b), left, right)


def with_mantissa(function: str, number: Number) -> str:
    return _over(lambda a: _struct(f"{function}({a.m})", a.k, a), number)


def _digits(a: Parts) -> str:
    return f"abs({a.m})::VARCHAR"


def with_scale(number: Parts, scale: str) -> str:
    """The same number with zeros added or taken away."""

    def body(a: Parts, b: Parts) -> str:
        up, down = (power_of_ten(f"greatest({x.k} - {y.k}, 0)") for x, y in ((b, a), (a, b)))
        return _struct(f"{a.m} * {up} // {down}", b.k, a)

    return _over(body, number, Parts("0", scale))


def _magnitude(a: Parts) -> str:
    """In base 10,000: the weight of the first digit, shifted by `_DIGIT_BITS`, plus that digit."""

    def body(e: str, digits: str) -> str:
        return f"({e} >> 2) * {1 << _DIGIT_BITS} + left({digits} || '000', ({e} & 3) + 1)::INTEGER"

    exponent = _sum(f"strlen({_digits(a)})", less=[a.k, "1"])
    return let(body, f"CASE WHEN {a.m} = 0 THEN 0 ELSE {exponent} END", _digits(a))


def _short_magnitude(a: Parts, length: int) -> str:
    """The same without printing, for a known scale and a mantissa that fits 64 bits."""
    scale, arms = int(a.k), []
    for weight in range((length - scale - 1) // 4, -scale // 4 - 1, -1):
        zeros = 4 * weight + scale
        digit = f"{{0}} // {10**zeros}" if zeros > 0 else f"{{0}} * {10**-zeros}"
        arms.append(f"WHEN {{0}} >= {10 ** max(zeros, 0)} THEN {digit} + {weight << _DIGIT_BITS}")
    return let(f"CASE {' '.join(arms)} ELSE 0 END".format, f"abs({a.m}::BIGINT)")


def _quotient_scale(a: Parts, b: Parts, shown: Sequence[str], lengths: _Lengths) -> str:
    """select_div_scale: 16 significant digits, judged by the leading digits in base 10,000."""
    first, second = map(_short_magnitude, (a, b), lengths) if lengths else map(_magnitude, (a, b))
    weight = f"({first} - ({second}) - 1) >> {_DIGIT_BITS}"
    return f"greatest(16 - 4 * ({weight})::INTEGER, {', '.join(shown)})"


def _roughly(dividend: str, divisor: str) -> str:
    return f"({dividend}::DOUBLE / {divisor}::DOUBLE)::HUGEINT"


def _rounded_quotient(a: Parts, b: Parts, dividend: str, unit: str = "") -> str:
    """dividend * unit / b, where the product may outgrow a HUGEINT.

    DuckDB divides HUGEINTs bit by bit, so an estimate that is never too large goes first.
    """
    guess = f"trunc({dividend}::DOUBLE / {b.m}::DOUBLE * {_A_LITTLE_LESS})::HUGEINT"
    times = unit and f" * {unit}"
    rest = f"({dividend} - {guess} * {b.m}){times} + sign({a.m}) * (abs({b.m}) >> 1)"
    return f"{guess}{times} + ({rest}) // {b.m}"


def divide(
    left: Number,
    right: Number,
    shown: Sequence[str | None] = (None, None),
    lengths: _Lengths = None,
    *,
    short_divisor: bool,
) -> str:
    """Rounded half away from zero. Only a divisor of over 15 digits needs a longer dividend.

    `shown` has the decimals that each operand shows, where its scale does not say.
    """

    def at_scale(a: Parts, b: Parts, scale: str) -> str:
        shift, unit = _sum(scale, b.k, less=[a.k]), []
        if lengths:
            most = _WIDEST - lengths[0]
            power = _listed_power(f"least({shift}, {most})", most)
            beyond = power_of_ten(f"{shift} - {most}")
            unit = [f"CASE WHEN {shift} > {most} THEN {beyond} ELSE 1 END"]
        elif short_divisor:
            power = power_of_ten(shift)
        else:
            room = f"greatest({_WIDEST} - strlen({_digits(a)}), 0)"
            power = power_of_ten(f"least({shift}, {room})")
            unit = [power_of_ten(f"greatest({shift} - {room}, 0)")]
        mantissa = let(partial(_rounded_quotient, a, b), f"{a.m} * {power}", *unit)
        return _struct(mantissa, scale, a, b)

    def body(a: Parts, b: Parts, given: Parts) -> str:
        decimals = [given.m if shown[0] else a.k, given.k if shown[1] else b.k]
        return let(partial(at_scale, a, b), _quotient_scale(a, b, decimals, lengths))

    return _over(body, left, right, Parts(*(sql or "0" for sql in shown)))


def square_root(number: Number) -> str:
    """Rounded to the number's own scale: one step of Newton's from the root in floating point."""

    def guess(a: Parts) -> str:
        root = f"sqrt({a.m}::DOUBLE * pow(10, {a.k}))::HUGEINT"
        top = f"{a.m} * (1 + 9 * ({a.k} & 1))"
        return let(residue, root, power_of_ten(f"{a.k} >> 1"), top, a.k)

    def residue(root: str, unit: str, top: str, scale: str) -> str:
        # m * 10^k - root^2 for root = high * unit + low, in an order that keeps every term small.
        high = _roughly(root, unit)
        low = f"({root} - {high} * {unit})"
        rest = f"(({top} - {high} * {high}) * {unit} - 2 * {high} * {low}) * {unit} - {low} * {low}"
        return f"struct_pack(q := {root}, r := {rest}, k := {scale})"

    def improve(s: str) -> str:
        step = _roughly(f"{s}.r", f"greatest(2 * {s}.q, 1)")
        rest = f"{s}.r - {step} * (2 * {s}.q + {step})"
        return f"struct_pack(q := {s}.q + {step}, r := {rest}, k := {s}.k)"

    def nearest(s: str) -> str:
        root, rest = f"{s}.q", f"{s}.r"
        fix = f"({rest} > {root})::INTEGER - ({rest} < 0 AND {rest} <= -{root})::INTEGER"
        exact = unless(f"abs({rest}) > 2.9 * {root}::DOUBLE", f"{root} + {fix}")
        return _struct(exact, f"{s}.k", Parts(root, ""))

    return let(nearest, let(improve, _over(guess, number)))


def rescale(number: Number, scale: int, direction: str) -> str:
    """The mantissa at another scale. The direction is "round", "trunc", "floor" or "ceil"."""

    def body(a: Parts) -> str:
        unit = power_of_ten(f"{a.k} - ({scale})")
        nudge = {
            "round": f"sign({a.m}) * ({unit} >> 1)",
            "trunc": "0",
            "floor": f"CASE WHEN {a.m} < 0 THEN 1 - {unit} ELSE 0 END",
            "ceil": f"CASE WHEN {a.m} > 0 THEN {unit} - 1 ELSE 0 END",
        }[direction]
        smaller = f"({a.m} + {nudge}) // {unit}"
        return f"CASE WHEN {a.k} > {scale} THEN {smaller} ELSE {_at_scale(a, str(scale))} END"

    return _over(body, number)


def key(number: Number) -> str:
    """What sorts and compares as the number does: its magnitude, then its digits from the left."""

    def body(a: Parts) -> str:
        length = f"strlen({_digits(a)})"
        magnitude = f"sign({a.m}) * ({length} - {a.k} + {2**31})"
        digits = unless(f"{length} > 38", f"{a.m} * {power_of_ten(f'38 - {length}')}")
        return f"CASE WHEN {a.m} IS NOT NULL THEN struct_pack(e := {magnitude}, m := {digits}) END"

    return _over(body, number)


def _near_whole(a: Parts) -> str:
    """DuckDB divides HUGEINTs bit by bit, and a sum needs only some whole number that is close."""
    exact = f"{a.m} // {power_of_ten(a.k)}"
    template = f"CASE WHEN {{0}} BETWEEN -1e15 AND 1e15 THEN {{0}}::BIGINT ELSE {exact} END"
    return let(template.format, f"({a.m}::DOUBLE / pow(10, {a.k}))")


def whole_part(number: Number) -> str:
    return _over(_near_whole, number)


def fraction(number: Number) -> str:
    """What `whole_part` leaves, times 10^_SUM_SCALE."""

    def body(a: Parts) -> str:
        rest = f"({a.m} - {_near_whole(a)} * {_listed_power(a.k)})"
        return unless(f"{a.k} > {_SUM_SCALE}", f"{rest} * {_listed_power(f'{_SUM_SCALE} - {a.k}')}")

    return _over(body, number)


def from_sums(wholes: str, fractions: str, scale: str) -> str:
    """The sum of some numbers, from the sums of their `whole_part` and `fraction`."""

    def body(w: str, f: str, k: str) -> str:
        mantissa = f"{w} * {power_of_ten(k)} + {f} // {power_of_ten(f'{_SUM_SCALE} - {k}')}"
        return _struct(mantissa, k, Parts(w, k))

    return let(body, wholes, fractions, scale)


def to_text(number: Number) -> str:
    def body(a: Parts) -> str:
        padded = f"repeat('0', {a.k} + 1 - strlen({_digits(a)})) || {_digits(a)}"
        template = f"rtrim(left({{0}}, strlen({{0}}) - {a.k}) || '.' || right({{0}}, {a.k}), '.')"
        return let(template.format, f"CASE WHEN {a.m} < 0 THEN '-' ELSE '' END || {padded}")

    return _over(body, number)


def decimals_in(text: str) -> str:
    return f"strlen(split_part({text}, '.', 2))::INTEGER"


def without_point(text: str) -> str:
    return f"replace({text}, '.', '')::HUGEINT"


def from_text(text: str) -> str:
    """For digits with at most a sign and a point."""
    return let(lambda t: _struct(without_point(t), decimals_in(t), Parts(t, "")), text)


def from_float(number: str, digits: int) -> str:
    """Postgres prints that many significant digits, and drops the zeros at their end."""

    def body(text: str) -> str:
        significand = f"rtrim(split_part({text}, 'e', 1), '0')"
        scale = f"({decimals_in(significand)} - split_part({text}, 'e', 2)::INTEGER)"
        mantissa = f"{without_point(significand)} * {power_of_ten(f'greatest(-{scale}, 0)')}"
        return _struct(mantissa, f"greatest({scale}, 0)", Parts(text, ""))

    return let(body, f"printf('%.{digits - 1}e', {cast(number, 'DOUBLE')})")
