"""A subquery that needs only the last row before a value of the outer query, or the first after.

DuckDB would pair each outer row with all rows on that side of it, where Postgres can use an index.
Its ASOF JOIN finds just the nearest.
"""

from pglake.translate.clauses.grouping import is_grouped
from pglake.translate.clauses.ordering import order_by, target_of
from pglake.translate.expressions.expression import comparison_name, expression
from pglake.translate.expressions.operands import Comparison, is_correlated, with_outer_query
from pglake.translate.expressions.quantifiers import condition
from pglake.translate.expressions.scope import Scope
from pglake.translate.tree import oids, queries
from pglake.translate.tree.nodes import Node, walk
from pglake.translate.tree.queries import conjuncts, contains, meaning
from pglake.translate.values import comparisons

_NEED_ALL_ROWS = (
    *("groupClause", "groupingSets", "distinctClause", "windowClause"),
    *("hasTargetSRFs", "limitOffset"),
)


def _has_own_rows(scope: Scope, entry: Node) -> bool:
    """Whether they are the same for every outer row."""
    if entry.rtekind == queries.CTE:
        return scope.up(entry.ctelevelsup).parent is None
    if entry.rtekind == queries.SUBQUERY:
        return not (queries.refers_outside(entry.subquery) or scope.reads_sorted_rows)
    return bool(entry.rtekind == queries.RELATION)


def _needs_only_nearest(scope: Scope, bound: Comparison) -> bool:
    query, own, is_before = scope.query, meaning(bound.operands[0]), "<" in bound.operator
    if is_grouped(query):
        calls = [
            node for node in walk([query.targetList, query.havingQual]) if node.get("aggfnoid")
        ]
        return all(
            scope.context.catalog.function(call.aggfnoid).name == ("max" if is_before else "min")
            and not call.aggfilter
            and meaning(call.args[0].expr) == own
            for call in calls
        )
    if not (query.sortClause and query.limitCount):
        return False
    keys = [target_of(clause, query.targetList).expr for clause in query.sortClause]
    return (
        meaning(keys[0]) == own
        and not (is_correlated(keys) or contains(keys, "SUBLINK"))
        and (comparison_name(scope, query.sortClause[0].sortop) == ">") == is_before
        and query.limitOption != queries.WITH_TIES
        and expression(scope, query.limitCount).constant == 1
    )


def _keeps_order(scope: Scope, bound: Comparison) -> bool:
    """A local time that the clocks skip is a later instant than those just after it."""
    types = [expression(scope, operand).type for operand in bound.operands]
    return types != [oids.TIMESTAMP, oids.TIMESTAMPTZ]


def nearest_row(scope: Scope, index: int, item: str) -> str | None:
    """FROM and WHERE of a query whose one FROM item is this range table entry."""
    query = scope.query
    terms, tests = conjuncts(query.jointree.quals), scope.parent and with_outer_query(scope)
    if not tests or any(test.operator == "<>" for test in tests.values()):
        return None
    if any(map(query.get, _NEED_ALL_ROWS)) or not _has_own_rows(scope, query.rtable[index - 1]):
        return None
    equalities = [test for test in tests.values() if test.operator == "="]
    bounds = {term: test for term, test in tests.items() if test.operator != "="}
    bound = next((test for test in bounds.values() if _needs_only_nearest(scope, test)), None)
    if not bound or not _keeps_order(scope, bound):
        return None
    # If the nearest row is past a limit on the other side, then so are all.
    limits = {term: test for term, test in bounds.items() if test is not bound}
    if any(
        meaning(test.operands[0]) != meaning(bound.operands[0])
        or test.operator[0] == bound.operator[0]
        or not _keeps_order(scope, test)
        for test in limits.values()
    ):
        return None
    before = [term for term in terms if not is_correlated(term)]
    after = [term for term in terms if term in limits or not (term in tests or term in before)]
    rows = f"{item} WHERE {condition(scope, before)}" if before else item
    joined = _as_of(scope, rows, scope.sources[index].alias, [*equalities, bound])
    return f" FROM {joined}" + (f" WHERE {condition(scope, after)}" if after else "")


def _as_of(scope: Scope, rows: str, alias: str, tests: list[Comparison]) -> str:
    """The last test is the bound."""
    context, probe = scope.context, scope.context.name("t")
    names = [context.name("k") for _ in tests]
    own, outer = zip(*(test.keys(scope) for test in tests), strict=True)
    if order := _order_of_ties(scope, tests[-1], own[-1]):
        rows += f" QUALIFY row_number() OVER (PARTITION BY {', '.join(own)}{order}) = 1"
    own_keys, outer_keys = (", ".join(map("{} AS {}".format, side, names)) for side in (own, outer))
    on = (f"{alias}.{k} {test.operator} {probe}.{k}" for k, test in zip(names, tests, strict=True))
    return (
        f"(SELECT {outer_keys}) {probe} "
        f"ASOF JOIN (SELECT *, {own_keys} FROM {rows}) {alias} ON {' AND '.join(on)}"
    )


def _order_of_ties(scope: Scope, bound: Comparison, key: str) -> str:
    """Values that differ can have one key, if it is rounded to compare with the outer value."""
    query, value = scope.query, expression(scope, bound.operands[0])
    if len(query.sortClause or ()) > 1 and not is_grouped(query):
        targets = query.targetList
        return order_by(scope, query.sortClause, targets, lambda t: expression(scope, t.expr))
    exact = comparisons.key(scope.context, value, bound.collation, ordered=True)
    return "" if exact == key else f" ORDER BY {exact}{' DESC' * ('<' in bound.operator)}"
