"""Which FROM item each operand of a comparison belongs to."""

from collections.abc import Sequence
from typing import NamedTuple

from pglake.translate.expressions.expression import comparison_name, expression
from pglake.translate.expressions.scope import Scope
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.nodes import Node, walk
from pglake.translate.tree.queries import conjuncts, contains, members, own_vars
from pglake.translate.values import comparisons

#: The place of an operand that has only columns of outer queries.
OUTSIDE = -1
#: The range table entries of each FROM item.
Places = Sequence[set[int]]


class Comparison(NamedTuple):
    """Of operands from two places."""

    operator: str
    operands: tuple[Node, Node]
    places: tuple[int, int]
    collation: int

    def starting_at(self, place: int) -> "Comparison":
        if self.places[0] == place:
            return self
        operator = comparisons.MIRRORED[self.operator]
        return Comparison(operator, self.operands[::-1], self.places[::-1], self.collation)

    def keys(self, scope: Scope) -> tuple[str, str]:
        left, right = (expression(scope, operand) for operand in self.operands)
        return comparisons.operands(scope.context, self.operator, left, right, self.collation)


def is_correlated(value: Node | list[Node]) -> bool:
    """Of expressions without subqueries."""
    return any(node.tag == "VAR" and node.varlevelsup for node in walk(value))


def _place_of(operand: Node, places: Places) -> int | None:
    if contains(operand, "SUBLINK") or not contains(operand, "VAR"):
        return None
    if not (entries := {var.varno for var in own_vars(operand)}):
        return OUTSIDE
    return next((number for number, place in enumerate(places) if entries <= place), None)


def across(scope: Scope, term: Node, places: Places, tag: str = "OPEXPR") -> Comparison | None:
    if term.tag != tag or len(term.args) != 2:
        return None
    first, second = (_place_of(operand, places) for operand in term.args)
    if first is None or second is None or first == second:
        return None
    try:
        name = comparison_name(scope, term.opno)
    except Unpushable:
        return None
    return Comparison(name, (term.args[0], term.args[1]), (first, second), term.inputcollid)


def with_outer_query(scope: Scope) -> dict[Node, Comparison] | None:
    """The terms of WHERE that have columns of this query and of an outer one, if all compare them.

    This query's operand comes first.
    """
    tree, found = scope.query.jointree, {}
    if contains(tree.quals, "SUBLINK"):
        return None
    for term in conjuncts(tree.quals):
        if is_correlated(term) and own_vars(term):
            test = across(scope, term, [members(tree)])
            if not test or is_correlated(test.starting_at(0).operands[0]):
                return None
            found[term] = test.starting_at(0)
    return found
