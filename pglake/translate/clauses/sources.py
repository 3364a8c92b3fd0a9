"""FROM and WHERE: scans, subqueries, VALUES, functions and the joins between them."""

from typing import NamedTuple

from pglake.translate.clauses.pruning import restrict
from pglake.translate.expressions import jsonb
from pglake.translate.expressions.expression import expression
from pglake.translate.expressions.quantifiers import condition
from pglake.translate.expressions.scope import Relation, ScanSource, Scope, Subquery, select_list
from pglake.translate.tree import oids, queries
from pglake.translate.tree.environment import HOLE, Filter, Unpushable
from pglake.translate.tree.nodes import Node, text_of, walk
from pglake.translate.values import forms
from pglake.translate.values.derived import derivation_of
from pglake.translate.values.sql import cast
from pglake.translate.values.value import Value

#: The keyword, and whether the left and the right side keep all their rows.
_JOINS = {
    queries.INNER_JOIN: ("JOIN", False, False),
    queries.LEFT_JOIN: ("LEFT JOIN", True, False),
    queries.FULL_JOIN: ("FULL JOIN", True, True),
    queries.RIGHT_JOIN: ("RIGHT JOIN", False, True),
}
_MOST_VALUES = 2000


class _Item(NamedTuple):
    sql: str
    #: The range table entries in it, and whether a join in it can make each one null.
    nullable: dict[int, bool]


def from_where(scope: Scope) -> str:
    """Both clauses, each with a space before it."""
    return _from_where(scope, scope.query.jointree).sql


def _from_where(scope: Scope, tree: Node) -> _Item:
    items = [_item(scope, node) for node in tree.fromlist or ()]
    nullable = {index: null for item in items for index, null in item.nullable.items()}
    sql = f" FROM {', '.join(item.sql for item in items)}" if items else ""
    if tree.quals:
        sql += _where(scope, tree.quals, [scope.sources[index] for index in nullable])
        restrict(scope, tree.quals, nullable)
    return _Item(sql, nullable)


def _where(scope: Scope, quals: Node, sources: list[ScanSource | Subquery]) -> str:
    """That of a lone table is left to the caller, who can apply it as the rows are read."""
    sql = condition(scope, quals)
    match sources:
        case [ScanSource() as scan] if scan.entry.rtekind == queries.RELATION and _is_own(quals):
            scan.filter = Filter(scan.alias, sql)
            return f"{HOLE}{scope.scans.index(scan)} WHERE{HOLE}"
    return f" WHERE {sql}"


def _is_own(quals: Node) -> bool:
    return not any(
        node.tag == "SUBLINK"
        or (node.tag == "VAR" and node.varattno < 1)
        or queries.level_of(node) > 0
        for node in walk(quals)
    )


def _item(scope: Scope, node: Node) -> _Item:
    if node.tag == "RANGETBLREF":
        return _Item(_entry(scope, node.rtindex), {node.rtindex: False})
    if node.tag != "JOINEXPR" or node.jointype not in _JOINS:
        raise Unpushable("join that the planner has rewritten")
    keyword, keeps_left, keeps_right = _JOINS[node.jointype]
    left, right = _item(scope, node.larg), _item(scope, node.rarg)
    is_lateral = any(scope.query.rtable[index - 1].lateral for index in right.nullable)
    if is_lateral and queries.contains(node.quals, "SUBLINK"):
        raise Unpushable("subquery in the condition of a LATERAL join")
    on = condition(scope, node.quals) if node.quals else "true"
    if node.quals:
        filtered = ({} if keeps_left else left.nullable) | ({} if keeps_right else right.nullable)
        restrict(scope, node.quals, filtered)
    nullable = {index: null or keeps_right for index, null in left.nullable.items()}
    nullable |= {index: null or keeps_left for index, null in right.nullable.items()}
    return _Item(f"({left.sql} {keyword} {right.sql} ON {on})", nullable)


def _scan(scope: Scope, entry: Node) -> ScanSource | None:
    fields = scope.context.environment.fields(entry)
    if fields is None:
        return None
    by_attnum = {field["attnum"]: field for field in fields}
    return ScanSource(scope.context, entry, by_attnum, scope.context.name("t"))


def _entry(scope: Scope, index: int) -> str:
    entry = scope.query.rtable[index - 1]
    if entry.securityQuals:
        raise Unpushable("row-level security")
    if entry.get("tablesample"):
        raise Unpushable("TABLESAMPLE")
    if scan := _scan(scope, entry):
        scope.sources[index] = scan
        scope.scans.append(scan)
        return f"{HOLE}{len(scope.scans) - 1}{HOLE} {scan.alias}"
    subquery = scope.sources[index] = relation_of(scope, entry).in_from(scope.context.name("t"))
    return f"LATERAL {subquery.sql}" if entry.lateral else subquery.sql


def relation_of(scope: Scope, entry: Node) -> Relation:
    if entry.rtekind == queries.SUBQUERY:
        if entry.security_barrier:
            raise Unpushable("security barrier view")
        return scope.translate(entry.subquery, scope)
    if entry.rtekind == queries.CTE:
        return scope.up(entry.ctelevelsup).ctes[text_of(entry.ctename)]()
    if entry.rtekind == queries.VALUES:
        return _values(scope, entry.values_lists)
    if entry.rtekind == queries.FUNCTION:
        return _function(scope, entry)
    if entry.rtekind == queries.RESULT:
        return Relation(f"SELECT {select_list([])}", [], [])
    raise Unpushable(f'"{text_of(entry.eref.aliasname)}", which is not an Iceberg table')


def _values(scope: Scope, rows: list[list[Node]]) -> Relation:
    if not rows[0]:
        raise Unpushable("VALUES without columns")
    if len(rows) * len(rows[0]) > _MOST_VALUES:
        raise Unpushable(f"VALUES with more than {_MOST_VALUES} values")
    columns = [
        [forms.single(scope.context.note(value)) for value in forms.in_common(values)]
        for values in ([expression(scope, n) for n in nodes] for nodes in zip(*rows, strict=True))
    ]
    listed = (f"({', '.join(value.sql for value in row)})" for row in zip(*columns, strict=True))
    names = ", ".join(f"c{n}" for n in range(1, len(columns) + 1))
    sql = f"SELECT * FROM (VALUES {', '.join(listed)}) v({names})"
    return Relation(sql, [column[0] for column in columns], [])


def _function(scope: Scope, entry: Node) -> Relation:
    call = entry.functions[0].funcexpr
    if len(entry.functions) > 1 or call.tag != "FUNCEXPR":
        raise Unpushable("ROWS FROM")
    routine, source = scope.context.catalog.function(call.funcid), ""
    is_counting = routine.name == "generate_series" and routine.arguments in (
        ["int4"] * 2,
        ["int8"] * 2,
    )
    if is_counting and not entry.funcordinality:
        # Of any length, since it makes no list.
        bounds = ", ".join(expression(scope, argument).sql for argument in call.args)
        columns = [Value(cast("item", oids.DUCKDB_TYPES[call.funcresulttype]), call.funcresulttype)]
        source = f" FROM generate_series({bounds}) s(item)"
    elif call.funcretset and queries.contains(call, "VAR"):
        columns = jsonb.columns_in_from(scope, entry.functions[0]) or [expression(scope, call)]
        if entry.funcordinality:
            positions = f"unnest(range(1, len({scope.context.unnested[-1]}) + 1))"
            columns.append(Value(positions, oids.INT8))
        elif routine.name == "jsonb_array_elements" and derivation_of(columns[0]):
            return scope.unnesting(columns[0])
    else:
        raise Unpushable(f"function {routine} in FROM")
    return scope.selecting(columns, source)
