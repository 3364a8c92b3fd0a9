"""Whether the sidecar can work out one expression, apart from the query that it is in."""

from contextlib import suppress

from pglake.translate.clauses.query import to_sql
from pglake.translate.tree.environment import Environment, Translation, Unpushable
from pglake.translate.tree.nodes import Node, children, transform
from pglake.translate.tree.queries import (
    EXTERNAL_PARAM,
    FIRST_INPUT,
    Maker,
    from_clause,
    meaning,
    reference,
    type_of,
)

#: These take their value from rows, and are tried as if they were columns.
FROM_ROWS = ("VAR", "SUBLINK", "AGGREF", "WINDOWFUNC", "GROUPINGFUNC")


class Probe:
    def __init__(self, environment: Environment, make: Maker) -> None:
        self._environment = environment
        self._make = make
        self._tried: dict[str, Translation | None] = {}

    def is_pushable(self, expression: Node) -> bool:
        return expression.tag == "VAR" or self._translation(expression) is not None

    def cannot_fail(self, expression: Node) -> bool:
        """Whether it is pushable, and may be evaluated for rows that the query leaves out."""
        if expression.tag == "VAR":
            return True
        translation = self._translation(expression)
        return translation is not None and not translation.fallible

    def _translation(self, expression: Node) -> Translation | None:
        key = meaning(expression)
        if key not in self._tried:
            self._tried[key] = None
            with suppress(Unpushable):
                if is_whole(expression):
                    self._tried[key] = to_sql(self._query(expression), self._environment)
        return self._tried[key]

    def _query(self, expression: Node) -> Node:
        """Each column comes from an input of its own, whose layout is then asked for only once."""
        make, entries = self._make, []

        def as_column(node: Node) -> Node | None:
            if node.tag not in FROM_ROWS or (node is expression and node.tag == "AGGREF"):
                return None
            column = make.var(1, 1, node).replace(vartype=type_of(node))
            column.vartypmod = max(column.vartypmod, -1)
            source = make.select([column], [], from_clause([], []))
            entries.append(make.subquery_entry(source.replace(querySource=FIRST_INPUT)))
            return column.replace(varno=len(entries))

        target = transform(expression, as_column)
        tree = from_clause(map(reference, range(1, len(entries) + 1)), [])
        return make.select([target], entries, tree).replace(hasAggs=expression.tag == "AGGREF")


def is_whole(node: Node, *, in_case: bool = False) -> bool:
    """Whether it means anything without the CASE or the test of a subquery that it is in."""
    if node.tag == "CASETESTEXPR":
        return in_case
    if node.tag == "PARAM":
        return bool(node.paramkind == EXTERNAL_PARAM)
    if node.tag == "SUBLINK":
        return True
    binds = node.tag == "ARRAYCOERCEEXPR" or (node.tag == "CASEEXPR" and node.arg is not None)
    return all(
        is_whole(child, in_case=in_case or (binds and child is not node.arg))
        for child in children(node)
    )
