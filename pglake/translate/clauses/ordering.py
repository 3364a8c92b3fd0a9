"""The keys of ORDER BY, PARTITION BY and DISTINCT."""

from collections.abc import Callable

from pglake.translate.expressions.expression import comparison_name
from pglake.translate.expressions.scope import Scope
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.nodes import Node
from pglake.translate.tree.queries import collation_of
from pglake.translate.values import comparisons
from pglake.translate.values.value import Value


def target_of(clause: Node, targets: list[Node]) -> Node:
    return next(target for target in targets if target.ressortgroupref == clause.tleSortGroupRef)


def equality_key(scope: Scope, clause: Node, value: Value, collation: int) -> str:
    key = comparisons.key(scope.context, value, collation, ordered=False)
    comparison_name(scope, clause.eqop)
    return key


def equality_keys(
    scope: Scope, clauses: list[Node], targets: list[Node], value_of: Callable[[Node], Value]
) -> list[str]:
    chosen = [(clause, target_of(clause, targets)) for clause in clauses]
    return [equality_key(scope, c, value_of(t), collation_of(t.expr)) for c, t in chosen]


def direction(scope: Scope, clause: Node) -> str:
    if not clause.sortop:
        raise Unpushable("type without an order")
    descending = " DESC" if comparison_name(scope, clause.sortop) == ">" else ""
    return f"{descending} NULLS {'FIRST' if clause.nulls_first else 'LAST'}"


def order_keys(
    scope: Scope, clauses: list[Node] | None, targets: list[Node], value_of: Callable[[Node], Value]
) -> dict[str, str]:
    """Each key with its direction. A key that comes again decides nothing."""
    keys: dict[str, str] = {}
    for clause in clauses or ():
        target = target_of(clause, targets)
        if (value := value_of(target)).varies:
            key = comparisons.key(scope.context, value, collation_of(target.expr), ordered=True)
            keys.setdefault(key, direction(scope, clause))
    return keys


def order_by(
    scope: Scope, clauses: list[Node] | None, targets: list[Node], value_of: Callable[[Node], Value]
) -> str:
    """The clause with a space before it, or nothing."""
    keys = order_keys(scope, clauses, targets, value_of)
    return f" ORDER BY {', '.join(map(''.join, keys.items()))}" if keys else ""
