"""Hash keys for joins on `x = ANY (array)`, or on one equality OR another.

DuckDB would test every pair of rows, where Postgres can use an index. So a row is repeated for
each key by which it may match, and the join is on that key.
"""

from contextlib import suppress
from typing import NamedTuple

from pglake.translate.expressions.expression import expression
from pglake.translate.expressions.operands import Comparison, Places, across
from pglake.translate.expressions.scope import Scope
from pglake.translate.functions import arrays
from pglake.translate.tree import oids
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.nodes import Node
from pglake.translate.values import comparisons
from pglake.translate.values.sql import cast


class Alternatives(NamedTuple):
    """Stands in for one term of a join's condition."""

    term: Node
    #: By place, a FROM item that has the keys of each of its rows.
    keys: dict[int, str]
    equality: str
    #: Leaves one match of a pair of rows.
    rest: str = "true"


def alternatives(scope: Scope, terms: list[Node], places: Places) -> list[Alternatives]:
    """One for each pair of places that no plain equality joins."""
    found = [key for term in terms if (key := _comparisons_in(scope, term, places))]
    if not found:
        return []
    plain = (across(scope, term, places) for term in terms)
    joined = [set(each.places) for each in plain if each and each.operator == "="]
    result = []
    for term, arms in found:
        if (pair := set(arms[0].places)) in joined:
            continue
        with suppress(Unpushable):
            result.append(
                _of_arms(scope, term, arms) if arms[1:] else _of_array(scope, term, *arms)
            )
            joined.append(pair)
    return result


def _comparisons_in(
    scope: Scope, term: Node, places: Places
) -> tuple[Node, list[Comparison]] | None:
    if term.get("useOr"):
        arms = [across(scope, term, places, "SCALARARRAYOPEXPR")]
    elif term.get("boolop") == "or":
        arms = [across(scope, arm, places) for arm in term.args]
    else:
        return None
    equalities = [arm for arm in arms if arm and arm.operator == "="]
    is_of_one_pair = len({frozenset(arm.places) for arm in equalities}) == 1
    return (term, equalities) if equalities == arms and is_of_one_pair else None


def _of_array(scope: Scope, term: Node, test: Comparison) -> Alternatives:
    context = scope.context
    sought, array = (expression(scope, operand) for operand in test.operands)
    if sought.type in oids.FLOATS:
        raise Unpushable("0 and -0, which would be two keys")
    item = arrays.item_of(array)
    key, item_key = comparisons.operands(context, "=", sought, item, test.collation)
    items = array.sql
    if item_key != item.sql:
        items = f"list_transform({items}, lambda {item.sql}: {item_key})"
    alias = context.name("t")
    keys = f"(SELECT unnest(list_distinct({items})) AS key) {alias}"
    return Alternatives(term, {test.places[1]: keys}, f"{key} = {alias}.key")


def _as_text(scope: Scope, arm: Comparison, keys: tuple[str, str]) -> list[str]:
    """Keys that are equal if the operands are, and of one type for all arms."""
    values = [expression(scope, operand) for operand in arm.operands]
    for value in values:
        if value.type != oids.BPCHAR and not comparisons.is_plain(
            scope.context, value, arm.collation
        ):
            raise Unpushable("a type whose equal values may be printed differently")
    is_moment = values[0].type in oids.MOMENTS
    return [cast(cast(key, "TIMESTAMP") if is_moment else key, "VARCHAR") for key in keys]


def _of_arms(scope: Scope, term: Node, arms: list[Comparison]) -> Alternatives:
    places = arms[0].places
    arms = [arm.starting_at(places[0]) for arm in arms]
    pairs = [arm.keys(scope) for arm in arms]
    texts = (_as_text(scope, arm, pair) for arm, pair in zip(arms, pairs, strict=True))
    sides = zip(*texts, strict=True)
    first, second = aliases = scope.context.name("t"), scope.context.name("t")
    numbers = list(range(len(arms)))
    keys = {
        place: f"(SELECT unnest([{', '.join(side)}]) AS key, unnest({numbers}) AS arm) {alias}"
        for place, side, alias in zip(places, sides, aliases, strict=True)
    }
    equality = f"{first}.key = {second}.key AND {first}.arm = {second}.arm"
    cases = (f"WHEN {left} = {right} THEN {n}" for n, (left, right) in enumerate(pairs))
    return Alternatives(term, keys, equality, f"{first}.arm = CASE {' '.join(cases)} END")
