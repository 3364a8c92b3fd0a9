"""Ordered-set aggregates and linear regression."""

from collections.abc import Callable

from pglake.translate.functions import arrays
from pglake.translate.functions.intervals import combined, scaled
from pglake.translate.functions.rules import Call, rule
from pglake.translate.tree import oids
from pglake.translate.tree.environment import Unpushable
from pglake.translate.values import comparisons, numerics
from pglake.translate.values.sql import let, unless
from pglake.translate.values.value import Form, Value


def _single(call: Call, value: Value) -> None:
    if value.shown or not value.varies:
        raise Unpushable(f"{call.name} of a constant, or of numerics that differ in scale")


def _percentiles(call: Call, value: Value, pick: Callable[[str, str], str]) -> Value:
    """`pick` takes a fraction and the list of the values, in the order of WITHIN GROUP."""
    _single(call, value)
    asked = call.constant(0)
    fractions = asked if isinstance(asked, tuple) else [asked]
    if not fractions or not all(f is not None and 0 <= f <= 1 for f in fractions):
        raise Unpushable("percentile that is not between 0 and 1")
    values = call.fold("list", value.sql, only=f"{value.sql} IS NOT NULL", ordered=True)

    def body(items: str) -> str:
        picked = ", ".join(pick(f"'{fraction}'::DOUBLE", items) for fraction in fractions)
        return (
            f"CASE WHEN {items} IS NOT NULL THEN [{picked}] END" if fractions is asked else picked
        )

    if fractions is not asked:
        return value.at(let(body, values))
    if value.form is Form.VARIABLE_SCALE:
        raise Unpushable("array of percentiles of this type")
    return arrays.of(let(body, values), call.type, value.type)


@rule("percentile_disc", "float8|_float8 anyelement")
def _discrete_percentile(call: Call, _: Value, value: Value) -> Value:
    return _percentiles(call, value, "{1}[greatest(ceil({0} * len({1})), 1)::BIGINT]".format)


@rule("percentile_cont", "float8|_float8 float8")
@rule("percentile_cont", "float8|_float8 interval", fallible=True)
def _continuous_percentile(call: Call, _: Value, value: Value) -> Value:
    """Not DuckDB's quantile_cont, which rounds differently."""

    def pick(fraction: str, values: str) -> str:
        position = f"({fraction} * (len({values}) - 1))"
        low, high = (f"{values}[{way}({position})::BIGINT + 1]" for way in ("floor", "ceil"))
        share = f"({position} - floor({position}))"
        between = f"{low} + {share} * ({high} - {low})"
        if value.type == oids.INTERVAL:
            between = combined(scaled(combined(high, "-", low), "*", share), "+", low)
        return f"CASE WHEN {position} = floor({position}) THEN {low} ELSE {between} END"

    return _percentiles(call, value, pick)


@rule("mode", "anyelement")
def _mode(call: Call, value: Value) -> Value:
    """Of values that are equally frequent, the first in order."""
    _single(call, value := numerics.usable(value))
    if comparisons.key(call.context, value, call.collation, ordered=False) != value.sql:
        raise Unpushable("mode of this type")
    if value.type not in oids.STRINGS or call.context.catalog.collation(call.collation).byte_order:
        return value.at(call.fold("mode", value.sql, ordered=True))

    def winner(counts: str, most: str) -> str:
        ties = f"len(list_filter(map_values({counts}), lambda n: n = {most})) > 1"
        return unless(ties, f"map_keys({counts})[list_position(map_values({counts}), {most})]")

    call.context.fallible = True  # only a tie needs the collation
    counts = call.fold("histogram", value.sql)
    return value.at(let(winner, counts, f"list_max(map_values({counts}))"))


_SLOPE = "{xy} / {xx}"
_REGRESSION = {
    "regr_avgx": "{x}",
    "regr_avgy": "{y}",
    "regr_sxx": "{n} * {xx}",
    "regr_syy": "{n} * {yy}",
    "regr_sxy": "{n} * {xy}",
    "regr_slope": f"CASE WHEN {{xx}} <> 0 THEN {_SLOPE} END",
    "regr_intercept": f"CASE WHEN {{xx}} <> 0 THEN {{y}} - {{x}} * {_SLOPE} END",
    "regr_r2": "CASE WHEN {xx} <> 0 THEN coalesce({xy} * {xy} / nullif({xx} * {yy}, 0), 1) END",
    "corr": "CASE WHEN {xx} <> 0 AND {yy} <> 0 THEN {xy} / sqrt({xx} * {yy}) END",
}

rule("regr_count", "float8 float8")(lambda call, y, x: call.fold("count", f"{y.sql} + {x.sql}"))


@rule(" ".join(_REGRESSION), "float8 float8", fallible=True)
def _regression(call: Call, y: Value, x: Value) -> str:
    """Over the rows that have both. The divisors have to be zero exactly where Postgres's are."""
    assert call.rows
    if call.rows.distinct:
        raise Unpushable(f"{call.name}(DISTINCT)")
    terms = {
        "xy": call.fold("covar_pop", y.sql, x.sql),
        "n": call.fold("count", f"{y.sql} + {x.sql}"),
    }
    troubles = []
    for name, own, other in (("x", x.sql, y.sql), ("y", y.sql, x.sql)):
        paired = f"CASE WHEN {other} IS NOT NULL THEN {own} END"
        low, high, terms[name], terms[2 * name] = (
            call.fold(f, paired) for f in ("min", "max", "avg", "var_pop")
        )
        # Postgres's rounding may find a spread in many equal values, unless they are whole.
        is_rounded = f"{terms['n']} > 2 AND ({low} <> trunc({low}) OR abs({low}) > 1e6)"
        is_narrow = f"{high} - {low} < 1e-9 * abs({high}) + 1e-60"
        troubles.append(f"CASE WHEN {low} = {high} THEN {is_rounded} ELSE {is_narrow} END")
        troubles.append(f"NOT abs({low}) + abs({high}) < 1e60")
    return unless(" OR ".join(troubles), _REGRESSION[call.name].format(**terms))
