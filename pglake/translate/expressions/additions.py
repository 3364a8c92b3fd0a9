"""Derived values that a subquery works out for the query above, which alone knows what it needs.

So a key of a document comes from a native copy also through a view, a CTE or a function in FROM.
"""

from pglake.translate.tree.environment import HOLE, filled
from pglake.translate.values.context import Context
from pglake.translate.values.derived import derivation_of
from pglake.translate.values.value import Derivation, Value


class Additions:
    """The end of one select list, which stays a hole until the translation ends."""

    def __init__(self, context: Context, element: Value | None = None) -> None:
        """`element` is the one column of a set-returning function, and is itself an addition."""
        self._context, self._element = context, element
        self.hole = f"{HOLE}{context.name('more')}{HOLE}"
        self._names: dict[str, str] = {}

    def offered(self, inner: Value, column: Value, alias: str) -> Value:
        """`column` is what the query above sees of `inner`."""
        if not (origin := derivation_of(inner)):
            return column

        def keep(expression: str) -> str:
            name = self._names.setdefault(origin.keep(expression), self._context.name("x"))
            return f"({alias}.{name})"

        if self._element:
            column = column.at(keep(origin.expression))
        return column._replace(derivation=Derivation(column.sql, origin.expression, keep, True))

    def filled_in(self, sql: str) -> str:
        """With those that the SQL reads. The select lists above must have been filled."""
        items = (f", {item} AS {name}" for item, name in self._names.items() if f".{name})" in sql)
        least = f", {self._element.sql}" if self._element else ""
        return filled(sql, {self.hole: "".join(items) or least})
