"""Tests against many values: IN, ANY and ALL over lists, arrays and subqueries, and EXISTS."""

from dataclasses import replace

from pglake.translate.expressions.expression import apply, comparison_name, expression, handles
from pglake.translate.expressions.operands import with_outer_query
from pglake.translate.expressions.scope import Scope
from pglake.translate.functions import arrays
from pglake.translate.tree import oids
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.nodes import Node
from pglake.translate.tree.queries import (
    ALL,
    ANY,
    EXISTS,
    EXTERNAL_PARAM,
    SCALAR,
    conjuncts,
    contains,
    from_clause,
)
from pglake.translate.values import comparisons, constants, forms
from pglake.translate.values.sql import let
from pglake.translate.values.value import Value

_MOST_TERMS = 200
_COUNT_ROWS = ("hasAggs", "groupingSets", "havingQual", "limitCount", "limitOffset", "cteList")
_EXTREMES = {"<": ["min"], "<=": ["min"], ">": ["max"], ">=": ["max"], "<>": ["min", "max"]}


def listed(scope: Scope, array: Node) -> list[Value] | None:
    """The elements of an array that is written out, or constant and not null."""
    if array.tag not in ("CONST", "PARAM"):
        return _elements(scope, array)
    if id(array) not in scope.lists:
        scope.lists[id(array)] = _elements(scope, array)
    return scope.lists[id(array)]


def _elements(scope: Scope, array: Node) -> list[Value] | None:
    catalog = scope.context.catalog
    if array.tag == "PARAM" and array.paramkind == EXTERNAL_PARAM:
        if not (const := scope.context.environment.parameter(array)):
            return [constants.assumed(catalog.type(array.paramtype).element, catalog)]
        array = const
    if array.tag == "CONST" and not array.constisnull:
        return constants.elements(array, catalog)
    if array.tag == "ARRAYEXPR" and not array.multidims:
        return [expression(scope, element) for element in array.elements or ()]
    if array.tag == "ARRAYCOERCEEXPR" and (items := listed(scope, array.arg)) is not None:
        return [expression(replace(scope, tested=item), array.elemexpr) for item in items]
    return None


@handles("SCALARARRAYOPEXPR")
def _array_test(scope: Scope, node: Node) -> str:
    context, collation = scope.context, node.inputcollid
    left, items = expression(scope, node.args[0]), listed(scope, node.args[1])
    if items is None:
        name, array = comparison_name(scope, node.opno), expression(scope, node.args[1])
        if array.null:
            return "NULL::BOOLEAN"
        return arrays.quantified(context, name, left, array, collation, every=not node.useOr)
    if not items:
        return "false" if node.useOr else "true"
    routine = context.catalog.operator(node.opno)
    if routine.name == ("=" if node.useOr else "<>"):
        comparison_name(scope, node.opno)
        test = comparisons.is_in(context, left, items, collation)
        return test if node.useOr else f"(NOT {test})"
    if len(items) > _MOST_TERMS:
        raise Unpushable(f"operator {routine} with more than {_MOST_TERMS} values")
    tests = [context.note(apply(scope, routine, [left, i], oids.BOOL, collation)) for i in items]
    return f"({(' OR ' if node.useOr else ' AND ').join(test.sql for test in tests)})"


def _is_member(scope: Scope, item: Value, array: Value, collation: int) -> str:
    """True where `item = ANY (array)` is."""
    if arrays.are_searchable(scope.context, collation, item, array):
        return f"list_contains({array.sql}, {item.sql})"
    return arrays.quantified(scope.context, "=", item, array, collation, every=False)


@handles(*(f"{name}(anyarray, anyarray)" for name in ("@>", "<@", "&&")))
def _containment(scope: Scope, node: Node) -> str:
    """Listed values are sought one by one, which suits every type. Nulls are in no array."""
    context, name = scope.context, scope.context.catalog.operator(node.opno).name
    whole, part = reversed(node.args) if name == "<@" else node.args
    items = listed(scope, part)
    if items is None or len(items) > _MOST_TERMS:
        values = [expression(scope, argument) for argument in node.args]
        return apply(
            scope, context.catalog.operator(node.opno), values, oids.BOOL, node.inputcollid
        ).sql
    array = expression(scope, whole)
    tests = [f"({_is_member(scope, item, array, node.inputcollid)} IS TRUE)" for item in items]
    result = " OR ".join(["false", *tests]) if name == "&&" else " AND ".join(["true", *tests])
    return f"CASE WHEN {array.sql} IS NOT NULL THEN {result} END"


@handles("SUBLINK")
def _sublink(scope: Scope, node: Node) -> Value | str:
    if node.subLinkType == EXISTS:
        return _exists(scope, node.subselect)
    if node.subLinkType == SCALAR:
        return _scalar(scope, node.subselect)
    if node.subLinkType not in (ALL, ANY):
        raise Unpushable("subquery that gives an array or a row")
    return _quantified(scope, node, null_is_false=False)


def _exists(scope: Scope, query: Node) -> str:
    uses_targets = ("setOperations", "groupClause", "distinctClause", "sortClause", "windowClause")
    if not (query.hasTargetSRFs or any(map(query.get, uses_targets))):
        query = query.replace(targetList=None)
        if not any(map(query.get, _COUNT_ROWS)) and (sql := _by_extremes(scope, query)):
            return sql
    return f"EXISTS ({scope.translate(query, scope).sql})"


def _by_extremes(scope: Scope, query: Node) -> str | None:
    """Where a value must only differ from an outer one, the least and the greatest decide.

    DuckDB would go through all pairs of rows with equal keys, where Postgres stops at the first.
    """
    inner = scope.below(query)
    unequal = [pair for pair in (with_outer_query(inner) or {}).items() if pair[1].operator != "="]
    if len(unequal) != 1:
        return None
    [(term, test)], context, tree = unequal, scope.context, query.jointree
    own, outer = test.operands
    target = Node("TARGETENTRY", expr=own, resno=1, ressortgroupref=0, resjunk=False)
    others = from_clause(tree.fromlist, [t for t in conjuncts(tree.quals) if t is not term])
    rows = scope.translate(query.replace(targetList=[target], jointree=others), scope)
    source, value = rows.named(context.name("t")), expression(inner, outer)
    key, bound = comparisons.operands(
        context, test.operator, source.column(1), value, test.collation
    )
    extremes = ", ".join(f"{name}({key})" for name in _EXTREMES[test.operator])

    def body(found: str, other: str) -> str:
        first, last = (f"{found}[{place}] {test.operator} {other}" for place in (1, -1))
        return f"coalesce({first} OR {last}, false)"

    return let(body, f"(SELECT [{extremes}] FROM {source.sql})", bound)


def _scalar(scope: Scope, query: Node) -> Value:
    rows = scope.translate(query, scope).named(scope.context.name("t"))
    value = forms.single(rows.columns[0])
    one_row = query.hasAggs and not (query.groupClause or query.groupingSets)
    scope.context.fallible |= not one_row
    return value.at(f"(SELECT {value.sql} FROM {rows.sql})")


def _quantified(scope: Scope, node: Node, *, null_is_false: bool) -> str:
    rows = scope.translate(node.subselect, scope).named(scope.context.name("t"))
    testing, test = replace(scope, sublink_columns=rows.columns), node.testexpr
    every = node.subLinkType == ALL
    if test.tag == "OPEXPR":
        name = comparison_name(scope, test.opno)
        left, right = (expression(testing, argument) for argument in test.args)
        first, second = comparisons.operands(scope.context, name, left, right, test.inputcollid)
        quantified = f"{name} {'ALL' if every else 'ANY'}"
        return f"({first} {quantified} (SELECT {second} FROM {rows.sql}))"
    if contains(test, "WINDOWFUNC"):
        raise Unpushable("window function in a row that is compared with a subquery")
    holds = expression(testing, test).sql
    decided = f"EXISTS (SELECT 1 FROM {rows.sql} WHERE {'NOT ' if every else ''}{holds})"
    if null_is_false and not every:
        return decided
    unknown = f"EXISTS (SELECT 1 FROM {rows.sql} WHERE {holds} IS NULL)"
    return f"CASE WHEN {decided} THEN {not every} WHEN {unknown} THEN NULL ELSE {every} END"


def condition(scope: Scope, node: Node | list[Node]) -> str:
    """An expression that filters rows, so that null and false need not be told apart."""
    if isinstance(node, list):
        return " AND ".join(condition(scope, term) for term in node)
    if scope.groups is None:
        if node.tag == "BOOLEXPR" and node.boolop == "and":
            return condition(scope, node.args)
        if node.tag == "SUBLINK" and node.subLinkType == ANY:
            return _quantified(scope, node, null_is_false=True)
        if node.get("boolop") == "not" and (test := node.args[0]).tag == "DISTINCTEXPR":
            # DuckDB joins on this, but not on a NOT.
            name, sides = comparison_name(scope, test.opno), test.args
            left, right = (expression(scope, side) for side in sides)
            pair = comparisons.operands(scope.context, name, left, right, test.inputcollid)
            return f"({' IS NOT DISTINCT FROM '.join(pair)})"
    return expression(scope, node).sql
