"""Postgres's numeric arithmetic where the scale depends on the values, as it does in a quotient.

Every operand and result is SQL for a STRUCT(m HUGEINT, k INTEGER), which is m / 10^k shown with
k decimals. Whatever outgrows a HUGEINT raises an error.
"""

from pglake.translate.sql import cast, let, unless

#: The decimals that `sum` adds up, which leaves room for 10^10 rows.
SUM_SCALE = 28


def power_of_ten(exponent: str) -> str:
    return f"CAST(rpad('1', CAST({exponent} + 1 AS INTEGER), '0') AS HUGEINT)"


def pack(mantissa: str, scale: str) -> str:
    return let(
        lambda m, k: (
            f"CASE WHEN {m} IS NOT NULL "
            f"THEN struct_pack(m := {cast(m, 'HUGEINT')}, k := {cast(k, 'INTEGER')}) END"
        ),
        mantissa,
        scale,
    )


def _at_scale(number: str, scale: str) -> str:
    """The mantissa for a scale that is not smaller than the number's own."""
    return f"({number}.m * {power_of_ten(f'{scale} - {number}.k')})"


def _rounded_quotient(dividend: str, divisor: str) -> str:
    """Half away from zero, for a positive divisor."""
    return let(lambda n, d: f"(({n} + sign({n}) * ({d} >> 1)) // {d})", dividend, divisor)


def aligned(operator: str, left: str, right: str) -> str:
    """Addition, subtraction or remainder."""

    def body(a: str, b: str) -> str:
        scale = f"greatest({a}.k, {b}.k)"
        return pack(f"{_at_scale(a, scale)} {operator} {_at_scale(b, scale)}", scale)

    return let(body, left, right)


def multiply(left: str, right: str) -> str:
    return let(lambda a, b: pack(f"{a}.m * {b}.m", f"{a}.k + {b}.k"), left, right)


def with_mantissa(function: str, number: str) -> str:
    return let(lambda a: pack(f"{function}({a}.m)", f"{a}.k"), number)


def _quotient_scale(a: str, b: str, a_text: str, b_text: str) -> str:
    """select_div_scale: 16 significant digits, judged by the leading digits in base 10,000."""

    def exponent(number: str, text: str) -> str:
        return f"CASE WHEN {number}.m = 0 THEN 0 ELSE strlen({text}) - {number}.k - 1 END"

    def leading(text: str, exponent: str) -> str:
        return f"CAST(rpad({text}, CAST(({exponent} & 3) + 1 AS INTEGER), '0') AS INTEGER)"

    def body(e: str, f: str) -> str:
        smaller = f"CAST({leading(a_text, e)} <= {leading(b_text, f)} AS INTEGER)"
        return f"greatest(16 - 4 * (({e} >> 2) - ({f} >> 2) - {smaller}), {a}.k, {b}.k)"

    return let(body, exponent(a, a_text), exponent(b, b_text))


def _long_division(dividend: str, shift: str, divisor: str, room: str) -> str:
    """dividend * 10^shift / divisor, rounded, in three steps of at most `room` digits."""

    def step(number: int, quotient: str, rest: str) -> str:
        if number == 3:
            return f"({quotient} + CAST(2 * {rest} >= {divisor} AS INTEGER))"
        return let(
            lambda unit: let(
                lambda q, r: step(number + 1, q, r),
                f"{quotient} * {unit} + {rest} * {unit} // {divisor}",
                f"{rest} * {unit} % {divisor}",
            ),
            power_of_ten(f"least({room}, greatest({shift} - {number} * {room}, 0))"),
        )

    done = step(0, f"({dividend} // {divisor})", f"({dividend} % {divisor})")
    return unless(f"{shift} > 3 * {room}", done)


def divide(left: str, right: str, *, short_divisor: bool) -> str:
    """A divisor of up to 15 digits is short: the scaled dividend then fits a HUGEINT."""

    def unsigned(n: str, shift: str, d: str, n_digits: str, room: str) -> str:
        direct = f"({n} * {power_of_ten(shift)} + ({d} >> 1)) // {d}"
        if short_divisor:
            return f"({direct})"
        long = _long_division(n, shift, d, room)
        return f"CASE WHEN {n_digits} + {shift} <= 38 THEN {direct} ELSE {long} END"

    def with_texts(a: str, b: str, a_text: str, b_text: str) -> str:
        def with_scale(k: str) -> str:
            operands = f"abs({a}.m)", f"{k} + {b}.k - {a}.k", f"abs({b}.m)"
            quotient = let(unsigned, *operands, f"strlen({a_text})", f"38 - strlen({b_text})")
            return pack(f"{quotient} * sign({a}.m) * sign({b}.m)", k)

        return let(with_scale, _quotient_scale(a, b, a_text, b_text))

    def body(a: str, b: str) -> str:
        texts = cast(f"abs({a}.m)", "VARCHAR"), cast(f"abs({b}.m)", "VARCHAR")
        return let(lambda s, t: with_texts(a, b, s, t), *texts)

    return let(body, left, right)


def square_root(number: str) -> str:
    """Rounded to the number's own scale: one step of Newton's from the root in floating point."""

    def refine(a: str, guess: str, unit: str) -> str:
        # m * 10^k - guess^2, in an order that keeps every term small.
        high, low = f"({guess} // {unit})", f"({guess} % {unit})"
        top = f"{a}.m * {power_of_ten(f'({a}.k & 1)')} - {high} * {high}"
        residue = f"(({top}) * {unit} - 2 * {high} * {low}) * {unit} - {low} * {low}"
        return let(lambda r: let(lambda d: finish(guess, r, d), f"{r} // (2 * {guess})"), residue)

    def finish(guess: str, residue: str, step: str) -> str:
        def nearest(root: str, rest: str) -> str:
            fix = f"CAST({rest} > {root} AS INTEGER) - CAST({rest} <= -{root} AS INTEGER)"
            return unless(f"abs({rest}) > 2.9 * CAST({root} AS DOUBLE)", f"{root} + {fix}")

        return let(nearest, f"{guess} + {step}", f"{residue} - {step} * (2 * {guess} + {step})")

    def body(a: str) -> str:
        guess = cast(f"sqrt({cast(f'{a}.m', 'DOUBLE')} * pow(10, {a}.k))", "HUGEINT")
        root = let(lambda g, unit: refine(a, g, unit), guess, power_of_ten(f"({a}.k >> 1)"))
        return pack(f"CASE WHEN {a}.m = 0 THEN 0 ELSE {root} END", f"{a}.k")

    return let(body, number)


def rescale(number: str, scale: int, direction: str) -> str:
    """The mantissa at another scale. The direction is "round", "trunc", "floor" or "ceil"."""

    def shrink(mantissa: str, unit: str) -> str:
        if direction == "round":
            return _rounded_quotient(mantissa, unit)
        rest = f"{mantissa} % {unit}"
        fix = {
            "floor": f" - CAST({rest} < 0 AS INTEGER)",
            "ceil": f" + CAST({rest} > 0 AS INTEGER)",
        }
        return f"({mantissa} // {unit}{fix.get(direction, '')})"

    def body(a: str) -> str:
        smaller = let(shrink, f"{a}.m", power_of_ten(f"{a}.k - ({scale})"))
        return f"CASE WHEN {a}.k > {scale} THEN {smaller} ELSE {_at_scale(a, str(scale))} END"

    return let(body, number)


def whole_part(number: str) -> str:
    return let(lambda a: f"({a}.m // {power_of_ten(f'{a}.k')})", number)


def fraction(number: str, scale: int) -> str:
    """The part after the point, with the number's sign, times 10^scale."""

    def body(a: str) -> str:
        digits = f"{a}.m % {power_of_ten(f'{a}.k')} * {power_of_ten(f'{scale} - {a}.k')}"
        return unless(f"{a}.k > {scale}", digits)

    return let(body, number)


def from_sums(wholes: str, fractions: str, scale: str) -> str:
    """The sum of some numbers, from those of their `whole_part` and `fraction` at `SUM_SCALE`."""
    return let(
        lambda w, f, k: pack(
            f"{w} * {power_of_ten(k)} + {f} // {power_of_ten(f'{SUM_SCALE} - {k}')}", k
        ),
        wholes,
        fractions,
        scale,
    )


def key(number: str) -> str:
    """What sorts and compares as the number does, whatever its scale."""
    return let(
        lambda a: (
            f"CASE WHEN {a} IS NOT NULL "
            f"THEN struct_pack(w := {whole_part(a)}, f := {fraction(a, 38)}) END"
        ),
        number,
    )


def to_text(number: str) -> str:
    def with_digits(a: str, digits: str) -> str:
        padded = f"repeat('0', {a}.k + 1 - strlen({digits})) || {digits}"
        point = f"left({padded}, -{a}.k) || '.' || right({padded}, {a}.k)"
        unsigned = f"CASE WHEN {a}.k = 0 THEN {digits} ELSE {point} END"
        return f"(CASE WHEN {a}.m < 0 THEN '-' ELSE '' END || {unsigned})"

    return let(lambda a: let(lambda d: with_digits(a, d), cast(f"abs({a}.m)", "VARCHAR")), number)


def decimals_in(text: str) -> str:
    return f"CAST(strlen(split_part({text}, '.', 2)) AS INTEGER)"


def from_text(text: str) -> str:
    """For digits with at most a sign and a point."""
    return let(lambda t: pack(f"replace({t}, '.', '')", decimals_in(t)), text)


def from_float(number: str, digits: int) -> str:
    """Postgres prints that many significant digits, and drops the zeros at their end."""

    def body(text: str) -> str:
        significand = f"rtrim(split_part({text}, 'e', 1), '0')"
        exponent = f"CAST(split_part({text}, 'e', 2) AS INTEGER)"
        return let(
            lambda m, k: pack(f"{m} * {power_of_ten(f'greatest(-{k}, 0)')}", f"greatest({k}, 0)"),
            f"CAST(replace({significand}, '.', '') AS HUGEINT)",
            f"{decimals_in(significand)} - {exponent}",
        )

    return let(body, f"printf('%.{digits - 1}e', {cast(number, 'DOUBLE')})")
