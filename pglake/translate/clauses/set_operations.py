"""UNION, INTERSECT and EXCEPT."""

from collections.abc import Callable

from pglake.translate.clauses.ordering import equality_key
from pglake.translate.clauses.sources import relation_of
from pglake.translate.expressions.expression import coerced
from pglake.translate.expressions.scope import Relation, Scope, Subquery, select_list
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.nodes import Node
from pglake.translate.tree.queries import EXCEPT, INTERSECT, UNION
from pglake.translate.values import forms, numerics
from pglake.translate.values.value import Value
from pglake.types import MAX_DECIMAL_PRECISION

_OPERATORS = {UNION: "UNION", INTERSECT: "INTERSECT", EXCEPT: "EXCEPT"}


def _arms(node: Node) -> list[Node]:
    """The operands, with those of a chain of UNION ALL side by side, however long it is."""
    arms, left = [node.rarg], node.larg
    if node.op != UNION:
        return [left, node.rarg]
    while (left.get("op"), left.get("all"), left.get("colTypes")) == (UNION, True, node.colTypes):
        arms.append(left.rarg)
        left = left.larg
    return [left, *reversed(arms)]


def _keys(scope: Scope, node: Node, columns: list[Value]) -> list[str] | None:
    """What duplicates are found by, unless that is the columns themselves."""
    if not node.groupClauses:
        return None
    each = zip(node.groupClauses, columns, node.colCollations, strict=True)
    keys = [equality_key(scope, *column) for column in each]
    plain = all(k == value.sql and not value.shown for k, value in zip(keys, columns, strict=True))
    return None if plain else keys


def _operand(scope: Scope, node: Node, types: list[int] | None) -> Subquery:
    """Postgres leaves the casts to the common types for its planner to add."""
    arm = set_operation(scope, node).named(scope.context.name("t"))
    columns = [coerced(scope, *pair) for pair in zip(arm.columns, types or (), strict=True)]
    origins = [arm.origins(n) * (arm.column(n) is value) for n, value in enumerate(columns, 1)]
    return arm._replace(columns=columns, column_origins=origins)


def _aligned(scope: Scope, node: Node, arms: list[Subquery]) -> list[list[Value]]:
    """The columns of each arm, in the same forms."""
    columns = []
    for values in zip(*(arm.columns for arm in arms), strict=True):
        values = tuple(map(numerics.usable, values)) if node.groupClauses else values
        columns.append([scope.context.note(value) for value in forms.in_common(values)])
    return [[column[n] for column in columns] for n in range(len(arms))]


def _combined(operator: str, arms: list[Subquery], columns: list[list[Value]]) -> str:
    selects = (
        f"(SELECT {select_list(c)} FROM {arm.sql})" for arm, c in zip(arms, columns, strict=True)
    )
    return f" {operator} ".join(selects)


def set_operation(scope: Scope, node: Node) -> Relation:
    if node.tag == "RANGETBLREF":
        return relation_of(scope, scope.query.rtable[node.rtindex - 1])
    arms = [_operand(scope, arm, node.colTypes) for arm in _arms(node)]
    columns = _aligned(scope, node, arms)
    operator = _OPERATORS[node.op]
    origins = [
        [origin for arm in arms for origin in arm.origins(n)] if node.op == UNION else []
        for n in range(1, len(columns[0]) + 1)
    ]
    if not _keys(scope, node, columns[0]):
        sql = _combined(f"{operator} ALL" if node.all else operator, arms, columns)
        return Relation(sql, columns[0], origins, node.all and any(arm.is_sorted for arm in arms))
    if operator != "UNION":
        raise Unpushable(f"{operator} of values that can be equal without being the same")
    rows = Relation(_combined("UNION ALL", arms, columns), columns[0], origins)
    both = rows.named(scope.context.name("t"))
    keys = ", ".join(_keys(scope, node, both.columns) or ())
    return rows._replace(sql=f"SELECT DISTINCT ON ({keys}) * FROM {both.sql}")


def recursive_union(scope: Scope, node: Node, announce: Callable[[list[Value]], None]) -> Relation:
    """`announce` is told the columns of the first arm, before the second one refers to them."""
    start = _operand(scope, node.larg, node.colTypes)
    columns = [scope.context.note(_roomy(value)) for value in start.columns]
    announce(columns)
    arms = [start._replace(columns=columns), _operand(scope, node.rarg, node.colTypes)]
    aligned = _aligned(scope, node, arms)
    if _keys(scope, node, aligned[0]) or [*map(_form, aligned[0])] != [*map(_form, columns)]:
        raise Unpushable("recursive query whose columns change their scale or form")
    return Relation(_combined("UNION ALL" if node.all else "UNION", arms, aligned), columns, [])


def _roomy(value: Value) -> Value:
    """The first rows of a recursion fix its types, so they must leave room for the rest."""
    value = numerics.usable(value)
    if not value.digits:
        return value
    return numerics.widen(value, value.digits._replace(whole=MAX_DECIMAL_PRECISION))


def _form(value: Value) -> object:
    return value.form, value.digits, value.width, value.reach
