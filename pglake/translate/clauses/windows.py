"""Window functions and their frames."""

from collections.abc import Callable

from pglake.translate.clauses.grouping import FilteredRows, filtered
from pglake.translate.clauses.ordering import direction, equality_keys, order_by, target_of
from pglake.translate.expressions.expression import expression, handles
from pglake.translate.expressions.quantifiers import condition
from pglake.translate.expressions.scope import Scope
from pglake.translate.functions import Call, find_rule
from pglake.translate.tree import oids
from pglake.translate.tree.datums import DAY
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.nodes import Node
from pglake.translate.values import moments, numerics
from pglake.translate.values.sql import cast
from pglake.translate.values.value import Value

# The bits of WindowClause.frameOptions. Each bit for an end is the next after that for a start.
_EXPLICIT = 0x1
_MODES = {0x2: "RANGE", 0x4: "ROWS", 0x8: "GROUPS"}
_BOUNDS = {
    0x20: "UNBOUNDED PRECEDING",
    0x80: "UNBOUNDED FOLLOWING",
    0x200: "CURRENT ROW",
    0x800: "{} PRECEDING",
    0x2000: "{} FOLLOWING",
}
_EXCLUSIONS = {0x8000: " EXCLUDE CURRENT ROW", 0x10000: " EXCLUDE GROUP", 0x20000: " EXCLUDE TIES"}


def _chosen(choices: dict[int, str], options: int) -> str:
    return next((text for bit, text in choices.items() if options & bit), "")


def _offset(scope: Scope, node: Node) -> Value:
    value = expression(scope, node)
    parts = value.constant if value.type == oids.INTERVAL else [value.constant]
    if value.constant is None or not all(0 <= part < 2**62 for part in parts):
        raise Unpushable("window frame whose offset is negative or not a constant")
    return value


def _measured(scope: Scope, key: Value, offsets: list[Value]) -> list[str]:
    """The key and the offsets of a RANGE frame, in one type in which none of them overflows."""
    if key.type in oids.INTEGERS:
        return [cast(value.sql, "HUGEINT") for value in (key, *offsets)]
    if key.type == oids.NUMERIC:
        values = numerics.in_common([key, *offsets])
        if digits := values[0].digits:
            return [numerics.widen(v, digits._replace(whole=digits.whole + 1)).sql for v in values]
    if key.type in oids.MOMENTS:
        key = moments.ordinary(scope.context, key, "RANGE frame")
        spans = [offset.constant for offset in offsets]
        if not any(span.months or (span.days and key.type == oids.TIMESTAMPTZ) for span in spans):
            micros = [f"epoch_us({key.sql})", *(str(s.days * DAY + s.micros) for s in spans)]
            return [cast(count, "HUGEINT") for count in micros]
    raise Unpushable("RANGE frame with an offset of this type")


def _window(scope: Scope, clause: Node) -> str:
    targets, options = scope.query.targetList, clause.frameOptions

    def value_of(target: Node) -> Value:
        return expression(scope, target.expr)

    keys = equality_keys(scope, clause.partitionClause or [], targets, value_of)
    partition = f"PARTITION BY {', '.join(keys)}" if keys else ""
    order = order_by(scope, clause.orderClause, targets, value_of)
    if not options & _EXPLICIT:
        return partition + order
    mode = _chosen(_MODES, options)
    values = [_offset(scope, node) for node in (clause.startOffset, clause.endOffset) if node]
    offsets = [str(value.constant) for value in values]
    if mode == "RANGE" and values:
        (sort,) = clause.orderClause
        key, *offsets = _measured(scope, value_of(target_of(sort, targets)), values)
        order = f" ORDER BY {key}{direction(scope, sort)}"
        scope.context.fallible = True
    elif mode == "GROUPS" and not order:
        raise Unpushable("GROUPS frame ordered by a constant")
    bounds = f"{_chosen(_BOUNDS, options)} AND {_chosen(_BOUNDS, options >> 1)}".format(*offsets)
    return f"{partition}{order} {mode} BETWEEN {bounds}{_chosen(_EXCLUSIONS, options)}"


def window_of(scope: Scope, call: Node) -> Node:
    clause: Node = next(c for c in scope.query.windowClause if c.winref == call.winref)
    return clause


def spans_partition(clause: Node) -> bool:
    return not (clause.orderClause or clause.frameOptions & _EXPLICIT)


def window_function(scope: Scope, node: Node, named: Callable[[str], str] = str) -> Value:
    """`named` gives what stands for each of DuckDB's window functions."""
    context = scope.context
    routine = context.catalog.function(node.winfnoid)
    window = _window(scope, window_of(scope, node))
    only = node.aggfilter and condition(scope, node.aggfilter)
    frame = FilteredRows(False, only, str, lambda sql: named(f"({sql} OVER ({window}))"))
    arguments = [filtered(expression(scope, argument), only) for argument in node.args or ()]
    result = context.catalog.base_type(node.wintype)
    call = Call(context, routine.name, arguments, result, node.inputcollid, frame)
    return find_rule(routine, call).apply(call)


handles("WINDOWFUNC")(window_function)
