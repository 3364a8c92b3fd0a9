"""An analysed Postgres query as DuckDB SQL that gives the same rows, or else `Unpushable`."""

from collections.abc import Callable

from pglake.predicates import all_of
from pglake.translate.clauses.grouping import Grouping, is_grouped
from pglake.translate.clauses.ordering import equality_keys, order_by, order_keys
from pglake.translate.clauses.partition_quotients import divided_once, has_quotient
from pglake.translate.clauses.pruning import column_origins
from pglake.translate.clauses.set_operations import set_operation
from pglake.translate.clauses.sources import from_where
from pglake.translate.clauses.with_clause import With
from pglake.translate.expressions import extensions
from pglake.translate.expressions.expression import expression
from pglake.translate.expressions.quantifiers import condition
from pglake.translate.expressions.scope import Relation, Scope, Subquery, select_list
from pglake.translate.tree.environment import (
    Environment,
    Scan,
    Translation,
    Unpushable,
    faults_as_unpushable,
)
from pglake.translate.tree.nodes import Node, walk
from pglake.translate.tree.queries import SELECT, WITH_TIES, contains
from pglake.translate.values import forms
from pglake.translate.values.comparisons import LONGEST_LIST
from pglake.translate.values.context import Context
from pglake.translate.values.value import Value

#: `extensions` is imported for the handlers that it registers.
__all__ = ["extensions", "to_sql"]

_MORE_THAN_A_SCAN = ("hasAggs", "groupClause", "distinctClause", "windowClause", "hasSubLinks")
_REFUSED = {
    "hasModifyingCTE": "WITH query that changes data",
    "rowMarks": "FOR UPDATE or FOR SHARE",
}


def to_sql(query: Node, environment: Environment) -> Translation:
    scope = Scope(Context(environment), query, None, _subquery, [])
    with faults_as_unpushable():
        sql = _select(scope, lambda value: Value(forms.output(value), value.type)).sql
    for additions in reversed(scope.additions):
        sql = additions.filled_in(sql)
    scans = [Scan(s.entry, sorted(s.used), all_of(*s.predicates), s.filter) for s in scope.scans]
    return Translation(sql, scans, scope.context.fallible, [s.derived_in(sql) for s in scope.scans])


def _subquery(query: Node, parent: Scope) -> Relation:
    return _select(parent.below(query), _as_it_is)


def _as_it_is(value: Value) -> Value:
    return value


def _select(scope: Scope, present: Callable[[Value], Value]) -> Relation:
    """`present` puts each column in the form that the reader needs."""
    query = scope.query
    if query.commandType != SELECT:
        raise Unpushable("statement that changes data")
    for flag, construct in _REFUSED.items():
        if query.get(flag):
            raise Unpushable(construct)
    ctes, targets = With(scope), query.targetList or []
    limited = query.limitCount or query.limitOffset
    layered = query.sortClause or limited or any(target.resjunk for target in targets)
    if not (layered or query.setOperations or query.distinctClause):
        rows = _rows(scope, present)
        return rows._replace(sql=ctes.sql() + rows.sql)
    rows = _combined(scope) if query.setOperations else _rows(scope, _as_it_is)
    if query.distinctClause:
        rows = _distinct(scope, rows)
    kept = [n for n, target in enumerate(targets) if not target.resjunk]
    origins = [rows.origins[n] for n in kept] if rows.origins and not limited else []
    source = rows.named(scope.context.name("t"))
    order = order_by(scope, query.sortClause, targets, lambda t: source.column(t.resno))
    rest = _ordered_and_limited(scope, source, order)
    columns = [source.columns[n] for n in kept]
    if limited and any(present(value).sql != value.sql for value in columns):
        # So that only the rows within the limit are turned into text.
        source = Relation(f"SELECT {select_list(columns)}{rest}", columns, []).named("kept")
        columns, rest = source.columns, f" FROM {source.sql}"
    columns = [present(value) for value in columns]
    sql = f"{ctes.sql()}SELECT {select_list(columns)}{rest}"
    return Relation(sql, columns, origins, bool(order) or rows.is_sorted)


def _rows(scope: Scope, present: Callable[[Value], Value]) -> Relation:
    """Every target, junk too, before DISTINCT, ORDER BY and LIMIT."""
    query = scope.query
    source, targets = from_where(scope), [target.expr for target in query.targetList or ()]
    if query.hasTargetSRFs:
        _check_set_returning(scope)
    if not is_grouped(query):
        may_reorder = query.windowClause and not scope.reads_sorted_rows
        if may_reorder and any(has_quotient(scope, target) for target in targets):
            return divided_once(scope, targets, source, present)
        columns = [present(expression(scope, target)) for target in targets]
        origins = [] if query.windowClause else [column_origins(scope, t)[1] for t in targets]
        if scope.reads_sorted_rows and (construct := _loses_order(scope)):
            raise Unpushable(f"{construct} that takes its order from a subquery")
        rows = scope.selecting(columns, source)
        return rows._replace(origins=origins, is_sorted=scope.reads_sorted_rows)
    grouping = Grouping(scope)
    columns = [present(expression(grouping.scope, target)) for target in targets]
    having = f" WHERE {condition(grouping.scope, query.havingQual)}" if query.havingQual else ""
    sql = f"SELECT {select_list(columns)} FROM ({grouping.sql(source)}){having}"
    return Relation(sql, columns, [])


def _check_set_returning(scope: Scope) -> None:
    """DuckDB makes the rows before it groups and sorts, and Postgres only if they are keys."""
    query, context = scope.query, scope.context
    clauses = query.groupClause if is_grouped(query) else query.sortClause
    keys = {clause.tleSortGroupRef for clause in clauses or ()}
    if query.windowClause or query.groupingSets or query.hasDistinctOn or scope.reads_sorted_rows:
        raise Unpushable("set-returning function beside a window, grouping sets or an order")
    for target in query.targetList:
        calls = [
            node for node in walk(target, lambda n: n.tag != "QUERY") if node.get("funcretset")
        ]
        if calls and (clauses or is_grouped(query)) and target.ressortgroupref not in keys:
            raise Unpushable("set-returning function that follows grouping or sorting")
        for call in calls:
            if not contains(call, "VAR") or any(node.get("funcretset") for node in walk(call.args)):
                raise Unpushable("set-returning function of constants, or of another one")
            expression(scope, call)
            if context.unnested[-1] not in expression(scope, target.expr).sql:
                raise Unpushable("set-returning function whose result is not used")


def _loses_order(scope: Scope) -> str | None:
    """What Postgres does in the order in which the rows come, and DuckDB in any order."""
    query = scope.query
    if query.hasDistinctOn and len(query.sortClause or ()) <= len(query.distinctClause):
        return "DISTINCT ON"
    if any(not window.orderClause for window in query.windowClause or ()):
        return "window"
    # After a join the order is open in Postgres too. DuckDB makes a join of a long list.
    joins = contains([query.targetList, query.jointree], "SUBLINK") or any(
        len(items or ()) > LONGEST_LIST for items in scope.lists.values()
    )
    return "result" if joins and len(scope.sources) == 1 and not query.sortClause else None


def _combined(scope: Scope) -> Relation:
    rows = set_operation(scope, scope.query.setOperations)
    wanted = [target.expr.get("varattno") for target in scope.query.targetList or ()]
    if wanted != list(range(1, len(rows.columns) + 1)):
        raise Unpushable("set operation with a select list of its own")
    return rows


def _distinct(scope: Scope, rows: Relation) -> Relation:
    query, source = scope.query, rows.named(scope.context.name("t"))

    def value_of(target: Node) -> Value:
        return source.column(target.resno)

    keys = ", ".join(equality_keys(scope, query.distinctClause, query.targetList, value_of))
    if not query.hasDistinctOn:
        plain = keys == ", ".join(part for v in source.columns for part in (v.sql, v.shown) if part)
        return rows._replace(
            sql=f"SELECT DISTINCT{'' if plain else f' ON ({keys})'} * FROM {source.sql}"
        )
    order = order_by(scope, query.sortClause, query.targetList, value_of)
    first = f"row_number() OVER (PARTITION BY {keys}{order}) = 1"
    return Relation(f"SELECT * FROM {source.sql} QUALIFY {first}", rows.columns, [])


def _row_count(scope: Scope, node: Node | None) -> int | None:
    if node is None or (value := expression(scope, node)).null:
        return None
    if value.constant is None or not 0 <= value.constant < 2**61:
        raise Unpushable("LIMIT or OFFSET that is negative or not a constant")
    return int(value.constant)


def _ordered_and_limited(scope: Scope, source: Subquery, order: str) -> str:
    """From FROM on."""
    query = scope.query
    count, offset = _row_count(scope, query.limitCount), _row_count(scope, query.limitOffset)
    skip = f" OFFSET {offset}" if offset else ""
    if count and query.limitOption == WITH_TIES:
        rows = _with_ties(scope, source, f"{order} LIMIT {count + (offset or 0)}")
        return f" FROM {rows}{order}{skip}"
    return f" FROM {source.sql}{order}" + ("" if count is None else f" LIMIT {count}") + skip


def _with_ties(scope: Scope, source: Subquery, limit: str) -> str:
    """The rows whose keys are those of the first ones. A rank() would have to sort them all."""
    query, name, alias = scope.query, scope.context.name("w"), source.alias
    keys = order_keys(scope, query.sortClause, query.targetList, lambda t: source.column(t.resno))
    if not keys:
        return source.sql
    listed = ", ".join(f"{key} AS k{n}" for n, key in enumerate(keys))
    same = " AND ".join(f"{key} IS NOT DISTINCT FROM firsts.k{n}" for n, key in enumerate(keys))
    # A table gives the same rows again, and then decodes little more than their keys.
    kinds = [query.rtable[index - 1].get("relkind") for index in scope.sources]
    is_read_twice = kinds == ["r"] and not any(map(query.get, _MORE_THAN_A_SCAN))
    return (
        f"(WITH {name} AS {'NOT ' * is_read_twice}MATERIALIZED (FROM {source.sql}) "
        f"FROM {name} {alias} SEMI JOIN (SELECT {listed} FROM {name} {alias}{limit}) firsts "
        f"ON {same}) {alias}"
    )
