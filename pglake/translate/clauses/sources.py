"""FROM and WHERE: scans, subqueries, VALUES, functions and the joins between them."""

from typing import NamedTuple

from pglake.translate.clauses.alternatives import Alternatives, alternatives
from pglake.translate.clauses.nearest_rows import nearest_row
from pglake.translate.clauses.pruning import restrict
from pglake.translate.expressions import jsonb
from pglake.translate.expressions.expression import expression
from pglake.translate.expressions.operands import OUTSIDE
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
    tree = scope.query.jointree
    items = [_item(scope, node) for node in tree.fromlist or ()]
    nullable = {index: null for item in items for index, null in item.nullable.items()}
    listed = [item.sql for item in items]
    if not tree.quals:
        return _from(listed)
    terms, places = queries.conjuncts(tree.quals), list(map(queries.members, tree.fromlist or ()))
    if len(nullable) == 1 and (nearest := nearest_row(scope, min(nullable), listed[0])):
        sql = nearest
    elif keys := alternatives(scope, terms, places):
        outer = [key.keys[OUTSIDE] for key in keys if OUTSIDE in key.keys]
        listed = outer + [_with_keys(item, keys, place) for place, item in enumerate(listed)]
        tests = [key.equality for key in keys] + _beside_keys(scope, terms, keys)
        sql = f"{_from(listed)} WHERE {' AND '.join(tests)}"
    else:
        sql = _from(listed) + _where(
            scope, tree.quals, [scope.sources[index] for index in nullable]
        )
    restrict(scope, tree.quals, nullable)
    return sql


def _from(items: list[str]) -> str:
    return f" FROM {', '.join(items)}" if items else ""


def _with_keys(item: str, keys: list[Alternatives], place: int) -> str:
    for key in keys:
        if place in key.keys:
            item = f"({item} CROSS JOIN LATERAL {key.keys[place]})"
    return item


def _beside_keys(scope: Scope, terms: list[Node], keys: list[Alternatives]) -> list[str]:
    rests = {key.term: key.rest for key in keys}
    return [rests.get(term) or condition(scope, term) for term in terms]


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
    sql = None if is_lateral else _by_keys(scope, node, left.sql, right.sql)
    if not sql:
        on = condition(scope, node.quals) if node.quals else "true"
        sql = f"({left.sql} {keyword} {right.sql} ON {on})"
    if node.quals:
        filtered = ({} if keeps_left else left.nullable) | ({} if keeps_right else right.nullable)
        restrict(scope, node.quals, filtered)
    nullable = {index: null or keeps_right for index, null in left.nullable.items()}
    nullable |= {index: null or keeps_left for index, null in right.nullable.items()}
    return _Item(sql, nullable)


def _by_keys(scope: Scope, join: Node, left: str, right: str) -> str | None:
    """A side that keeps all its rows must not repeat them, so its keys go to the other side."""
    if join.jointype == queries.FULL_JOIN or queries.contains(join.quals, "SUBLINK"):
        return None
    places, terms = [*map(queries.members, (join.larg, join.rarg))], queries.conjuncts(join.quals)
    if join.jointype == queries.RIGHT_JOIN:
        if any(scope.query.rtable[index - 1].lateral for index in places[0]):
            return None
        left, right, places = right, left, places[::-1]
    keys = [key for key in alternatives(scope, terms, places) if OUTSIDE not in key.keys][:1]
    if not keys:
        return None
    [key], right, tests = keys, _with_keys(right, keys, 1), _beside_keys(scope, terms, keys)
    keyword = "JOIN" if join.jointype == queries.INNER_JOIN else "LEFT JOIN"
    if keyword == "JOIN" or 0 not in key.keys:
        left, tests = _with_keys(left, keys, 0), [key.equality, *tests]
    else:
        right = f"({key.keys[0]} JOIN {right} ON {key.equality})"
    return f"({left} {keyword} {right} ON {' AND '.join(tests)})"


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
    if columns := _record(scope, index):
        alias = scope.context.name("t")
        scope.sources[index] = row = Subquery(f"(SELECT NULL) {alias}", alias, columns, [], False)
        return row.sql
    subquery = scope.sources[index] = relation_of(scope, entry).in_from(scope.context.name("t"))
    return f"LATERAL {subquery.sql}" if entry.lateral else subquery.sql


def _record(scope: Scope, index: int) -> list[Value] | None:
    """A function of one row is only its columns. A lateral join would group by its argument."""
    entry = scope.query.rtable[index - 1]
    if entry.rtekind != queries.FUNCTION or entry.funcordinality or entry.functions[1:]:
        return None
    if entry.functions[0].funcexpr.get("funcretset", True):
        return None
    is_always_there = index in queries.never_null_extended(scope.query.jointree)
    return jsonb.columns_in_from(scope, entry.functions[0]) if is_always_there else None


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
