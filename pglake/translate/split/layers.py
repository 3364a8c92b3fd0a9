"""Cuts a query in two: a lower layer for the sidecar, and the rest for Postgres above it."""

from collections.abc import Callable
from typing import NamedTuple

from pglake.translate.split import common_tables
from pglake.translate.tree.building import in_byte_order
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.nodes import Node, walk
from pglake.translate.tree.oids import INT8, NUMERIC
from pglake.translate.tree.queries import (
    Maker,
    collation_of,
    conjunction,
    conjuncts,
    contains,
    from_clause,
    level_of,
    meaning,
    members,
    outputs,
    reference,
    rewrite,
    rewrite_query,
)

_COUNT, _NUMERIC_DIVIDE, _BIGINT_TO_NUMERIC = 2147, 1727, 1781
#: For each exact avg(), the sum() that it divides and that sum's type.
_SUM_OF_AVERAGE = {
    2100: (2107, NUMERIC),
    2101: (2108, INT8),
    2102: (2109, INT8),
    2103: (2114, NUMERIC),
}
_ORDERING = ("sortClause", "distinctClause", "hasDistinctOn", "limitCount", "limitOffset")
_ABOVE_GROUPING = (*_ORDERING, "limitOption", "windowClause", "hasWindowFuncs", "hasTargetSRFs")


class Cut(NamedTuple):
    lower: Node
    #: Makes the upper layer, given the lower one as a fragment.
    finish: Callable[[Node], Node]


class _Columns:
    """The columns that the upper layer needs, of the lower one at place `index`."""

    def __init__(self, make: Maker, index: int) -> None:
        self._make = make
        self._index = index
        self._numbers: dict[str, int] = {}
        self.targets: list[Node] = []

    def column(self, expression: Node, depth: int = 0) -> Node:
        if depth:
            if expression.tag != "VAR":
                raise Unpushable("an outer aggregate in a subquery")
            expression = expression.replace(varlevelsup=0)
        number = self._numbers.setdefault(meaning(expression), len(self.targets) + 1)
        if number > len(self.targets):
            self.targets.append(self._make.target(expression, number))
        return self._make.var(self._index, number, expression, depth)

    def aggregate(self, call: Node, depth: int) -> Node:
        """An exact average is left to Postgres to divide, which is quicker at it."""
        if call.aggfnoid not in _SUM_OF_AVERAGE:
            return self.column(call, depth)
        function, result_type = _SUM_OF_AVERAGE[call.aggfnoid]
        total = self.column(call.replace(aggfnoid=function, aggtype=result_type), depth)
        rows = self.column(call.replace(aggfnoid=_COUNT, aggtype=INT8), depth)
        if result_type == INT8:
            total = self._make.call(_BIGINT_TO_NUMERIC, NUMERIC, total)
        rows = self._make.call(_BIGINT_TO_NUMERIC, NUMERIC, rows)
        return self._make.call(_NUMERIC_DIVIDE, NUMERIC, total, rows)


def _cut_above_grouping(query: Node, make: Maker, lower: Node, filters: list[Node]) -> Cut:
    """`lower` is the query without the clauses that move up. The select list always does."""
    clauses = [lower.groupClause, lower.sortClause, lower.distinctClause]
    for window in lower.windowClause or []:
        clauses += [window.partitionClause, window.orderClause]
    needed = {key.tleSortGroupRef for clause in clauses for key in clause or []}
    keys = [target for target in query.targetList or [] if target.ressortgroupref in needed]
    known = {meaning(key.expr) for key in keys if key.expr.tag not in ("CONST", "PARAM")}
    columns = _Columns(make, 1)

    def lift(node: Node, depth: int) -> Node | None:
        if level_of(node) == depth and node.tag != "RANGETBLENTRY":
            return (columns.aggregate if node.tag == "AGGREF" else columns.column)(node, depth)
        if depth == 0 and node.tag == "WINDOWFUNC" and lower.hasWindowFuncs:
            return columns.column(node)
        return columns.column(node) if depth == 0 and known and meaning(node) in known else None

    moved = {name: query.get(name) for name in _ABOVE_GROUPING if not lower.get(name)}
    stays_sorted = any(moved.get(name) for name in ("sortClause", "windowClause", "distinctClause"))
    upper = make.select([], [], from_clause([reference(1)], rewrite(filters, lift)), query)
    upper = upper.replace(**moved, canSetTag=query.canSetTag)
    upper.targetList = [
        target.replace(expr=rewrite(target.expr, lift))
        for target in (query.targetList if stays_sorted else outputs(query))
    ]
    targets = list(columns.targets)
    for key in keys:
        number = next((t.resno for t in targets if _is_free_for(t, key)), len(targets) + 1)
        is_junk = number > len(columns.targets)
        targets[number - 1 : number] = [key.replace(resno=number, resjunk=is_junk)]
    lower = common_tables.without_unused(lower.replace(targetList=targets), keep_writes=False)
    upper = disjoint(upper, lower)
    return Cut(lower, lambda fragment: upper.replace(rtable=[make.subquery_entry(fragment)]))


def _is_free_for(target: Node, key: Node) -> bool:
    return not target.ressortgroupref and meaning(target.expr) == meaning(key.expr)


def disjoint(upper: Node, lower: Node) -> Node:
    upper = common_tables.without_unused(upper, keep_writes=True)
    if common_tables.names(upper) & common_tables.names(lower):
        raise Unpushable("a CTE that is also used outside the sidecar")
    return upper


def shows_quotients(query: Node) -> bool:
    """Whether the select list has an exact division, which takes DuckDB milliseconds to plan."""
    shown = [target.expr for target in query.targetList or [] if not target.ressortgroupref]
    found = list(walk(shown, lambda node: node.tag != "AGGREF"))
    return not (query.distinctClause or contains([shown, query.havingQual], "SUBLINK")) and any(
        node.get("opfuncid") == _NUMERIC_DIVIDE or node.get("aggfnoid") in _SUM_OF_AVERAGE
        for node in found
    )


def below_select_list(query: Node, make: Maker) -> Cut:
    """Postgres only computes the output expressions, of rows that are sorted and limited."""
    return _cut_above_grouping(query, make, query, [])


def below_ordering(query: Node, make: Maker, pushed: list[Node], kept: list[Node]) -> Cut:
    """The sidecar groups, and applies the `pushed` terms of HAVING."""
    blank = make.select([], [], query.jointree)
    cleared = {name: blank.get(name) for name in _ABOVE_GROUPING}
    having = conjunction(pushed)
    return _cut_above_grouping(query, make, query.replace(**cleared, havingQual=having), kept)


def below_sorting(query: Node, make: Maker, is_deterministic: Callable[[int], object]) -> Cut:
    """Postgres only sorts and limits the rows of a DISTINCT, a window or a set operation."""
    if contains([query.limitCount, query.limitOffset], "VAR", "QUERY"):
        raise Unpushable("LIMIT or OFFSET that is negative or not a constant")
    blank = make.select([], [], query.jointree)
    moved = ("sortClause", "limitCount", "limitOffset", "limitOption")
    lower = query.replace(**{name: blank.get(name) for name in moved})
    lower.targetList = [target.replace(resjunk=False) for target in query.targetList]
    if query.hasDistinctOn:
        # Which texts are equal does not depend on the collation, so any order brings them together.
        keys = {clause.tleSortGroupRef for clause in query.distinctClause}
        for target in list(lower.targetList):
            if target.ressortgroupref in keys and (collation := collation_of(target.expr)):
                is_deterministic(collation)
                key = target.replace(expr=in_byte_order(target.expr), resjunk=True)
                lower.targetList.append(key.replace(resno=len(lower.targetList) + 1))
                target.ressortgroupref = 0
        lower.sortClause = query.sortClause
    targets = [t.replace(expr=make.var(1, t.resno, t.expr)) for t in query.targetList]
    upper = blank.replace(**{name: query.get(name) for name in (*moved, "canSetTag")})
    upper = upper.replace(targetList=targets, jointree=from_clause([reference(1)], []))
    return Cut(lower, lambda fragment: upper.replace(rtable=[make.subquery_entry(fragment)]))


def select_from(query: Node, make: Maker, items: list[Node], filters: list[Node]) -> Node:
    """Some of a query's FROM items and filters as a query of their own, without columns."""
    inside = members(items)
    entries = [e if n in inside else make.unused_entry for n, e in enumerate(query.rtable, 1)]
    lower = make.select([], entries, from_clause(items, filters), query)
    return common_tables.without_unused(lower, keep_writes=False)


def below_joins(
    query: Node,
    make: Maker,
    items: list[Node],
    filters: list[Node],
    is_computed: Callable[[Node], bool] = lambda _: False,
) -> Cut:
    """The sidecar joins these members of the query's FROM list, under these terms of WHERE.

    It sends their columns, and the expressions of the query's own level that `is_computed` picks.
    """
    inside, index = members(items), len(query.rtable) + 1
    columns = _Columns(make, index)

    def lift(node: Node, depth: int) -> Node | None:
        is_inside = node.tag == "VAR" and node.varlevelsup == depth and node.varno in inside
        return (
            columns.column(node, depth) if is_inside or (not depth and is_computed(node)) else None
        )

    others = [item for item in query.jointree.fromlist if item not in items]
    kept = [term for term in conjuncts(query.jointree.quals) if term not in filters]
    entries = [make.unused_entry if n in inside else e for n, e in enumerate(query.rtable, 1)]
    tree = from_clause([reference(index), *others], kept)
    upper = rewrite_query(query.replace(rtable=entries, jointree=tree), lift)
    lower = select_from(query, make, items, filters).replace(targetList=columns.targets or None)
    upper = disjoint(upper, lower)
    return Cut(
        lower, lambda fragment: upper.replace(rtable=[*upper.rtable, make.subquery_entry(fragment)])
    )
