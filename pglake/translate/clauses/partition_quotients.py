"""An exact avg or stddev over a whole partition, divided once and not for each of its rows.

The division goes into a subquery, which DuckDB runs once for each distinct input.
"""

from collections.abc import Callable
from dataclasses import replace

from pglake.translate.clauses.windows import spans_partition, window_function, window_of
from pglake.translate.expressions.expression import expression
from pglake.translate.expressions.scope import Groups, Relation, Scope, select_list
from pglake.translate.functions.aggregates import SPREADS
from pglake.translate.tree import oids
from pglake.translate.tree.nodes import Node, walk
from pglake.translate.tree.queries import contains, meaning
from pglake.translate.values.value import Value

_OF_ROWS = ("VAR", "WINDOWFUNC")


def _is_quotient(scope: Scope, node: Node) -> bool:
    if node.tag != "WINDOWFUNC" or node.wintype != oids.NUMERIC:
        return False
    name = scope.context.catalog.function(node.winfnoid).name
    return name in ("avg", *SPREADS.split()) and spans_partition(window_of(scope, node))


def has_quotient(scope: Scope, target: Node) -> bool:
    return not contains(target, "SUBLINK") and any(_is_quotient(scope, n) for n in walk(target))


class _Layer:
    """A subquery that gets its columns as the query above it asks for them."""

    def __init__(self, scope: Scope) -> None:
        self._alias, self._columns = scope.context.name("t"), list[Value]()

    def column(self, value: Value) -> Value:
        self._columns.append(value)
        return value.column(f"{self._alias}.c{len(self._columns)}")

    def over(self, source: str) -> str:
        return f" FROM (SELECT {select_list(self._columns)}{source}) {self._alias}"


def divided_once(
    scope: Scope, targets: list[Node], source: str, present: Callable[[Value], Value]
) -> Relation:
    windows, quotients = _Layer(scope), _Layer(scope)
    known = Groups(scope.context, key_tags=set(_OF_ROWS))

    def lifted(node: Node) -> Value:
        if not _is_quotient(scope, node):
            return quotients.column(windows.column(expression(scope, node)))
        value = window_function(scope, node, lambda sql: windows.column(Value(sql, 0)).sql)
        return quotients.column(scope.context.note(value).through("(SELECT {})".format))

    def result(target: Node) -> Value:
        if not has_quotient(scope, target):
            return lifted(target)
        for node in walk(target, lambda node: node.tag not in _OF_ROWS):
            if node.tag in _OF_ROWS and meaning(node) not in known.keys:
                known.keys[meaning(node)] = lifted(node)
        return expression(replace(scope, groups=known), target)

    columns = [present(result(target)) for target in targets]
    sql = f"SELECT {select_list(columns)}{quotients.over(windows.over(source))}"
    return Relation(sql, columns, [])
