"""Expressions, by the kind of node. Other modules add the kinds that hold queries or rows."""

from collections.abc import Callable
from dataclasses import replace

from pglake.translate.expressions.correlation import check_outer_value
from pglake.translate.expressions.scope import Scope
from pglake.translate.functions import Call, arrays, containers, find_rule, is_allowed
from pglake.translate.tree import datums, oids
from pglake.translate.tree.catalog import Routine
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.nodes import Node
from pglake.translate.tree.queries import EXTERNAL_PARAM, GROUP, JOIN, SUBLINK_PARAM, meaning
from pglake.translate.values import comparisons, constants, forms, numerics
from pglake.translate.values.derived import derivation_of, derive
from pglake.translate.values.value import Value

Handler = Callable[[Scope, Node], Value | str]
_HANDLERS: dict[str, Handler] = {}

#: Some translations repeat an operand, so that nesting them doubles the SQL at every level.
_MOST_TERMS = 20_000
#: DuckDB plans an OR in time that grows with the square of its terms.
_MOST_ALTERNATIVES = 500
_CONSTRUCTS = {
    "COERCETODOMAIN": "cast to a domain",
    "NEXTVALUEEXPR": "identity column",
    "ROWEXPR": "ROW constructor",
    "SQLVALUEFUNCTION": "value of the session, such as CURRENT_DATE",
}
_TRUTH_TESTS = ("TRUE", "NOT TRUE", "FALSE", "NOT FALSE", "NULL", "NOT NULL")


def handles(*tags: str) -> Callable[[Handler], Handler]:
    """By tag, by an operator that looks into its operands, or by an extension's function.

    Plain SQL is a boolean.
    """

    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(tags, handler))
        return handler

    return register


def expression(scope: Scope, node: Node) -> Value:
    groups = scope.groups
    if groups and node.tag in groups.key_tags and (key := groups.keys.get(meaning(node))):
        return key
    handler = _HANDLERS.get(node.tag)
    if node.tag in ("FUNCEXPR", "OPEXPR"):
        handler = _HANDLERS.get(scope.context.catalog.extension_function(node), handler)
    if handler is None:
        raise Unpushable(_CONSTRUCTS.get(node.tag, f"expression of kind {node.tag}"))
    result = handler(scope, node)
    value = Value(result, oids.BOOL) if isinstance(result, str) else scope.context.note(result)
    sql = value.sql + (value.shown or "")
    if value.varies and sql.count("(") + sql.count("CASE") > _MOST_TERMS:
        raise Unpushable("expression that is too large")
    return value


def aliased(scope: Scope, var: Node) -> Node | None:
    """The expression behind a Var of this level that names a join's column or a group's key."""
    entry = scope.query.rtable[var.varno - 1]
    if var.varno in scope.sources or entry.rtekind not in (JOIN, GROUP):
        return None
    aliases = entry.joinaliasvars if entry.rtekind == JOIN else entry.groupexprs
    alias: Node = aliases[var.varattno - 1]
    return alias


@handles("VAR")
def _var(scope: Scope, node: Node) -> Value:
    if node.varattno == 0:
        raise Unpushable("reference to a whole row")
    if node.varlevelsup:
        value = expression(scope.up(node.varlevelsup), node.replace(varlevelsup=0))
        check_outer_value(scope, node, value)
        return value
    if alias := aliased(scope, node):
        return expression(scope, alias)
    if node.varno not in scope.sources:
        raise Unpushable("column of a relation that is not in the FROM clause")
    value = scope.sources[node.varno].column(node.varattno)
    if not scope.groups:
        return value if scope.may_derive else value._replace(derivation=None)
    # Not grouped by, so it depends on a primary key that is.
    if scope.query.groupingSets:
        raise Unpushable("column that depends on a key in grouping sets")
    return scope.groups.first(value)


@handles("CONST")
def _const(scope: Scope, node: Node) -> Value:
    return _constant(scope, node.consttype, node)


def _constant(scope: Scope, type_oid: int, const: Node | None) -> Value:
    """Without a Const, what to assume of a parameter while planning."""
    catalog = scope.context.catalog
    if type_oid not in datums.DECODABLE and catalog.type(type_oid).element:
        return arrays.constant(scope.context, catalog.base_type(type_oid), const)
    return constants.of_node(const, catalog) if const else constants.assumed(type_oid, catalog)


@handles("PARAM")
def _param(scope: Scope, node: Node) -> Value:
    if node.paramkind == SUBLINK_PARAM:
        return scope.sublink_columns[int(node.paramid) - 1]
    if node.paramkind != EXTERNAL_PARAM:
        raise Unpushable("value from another part of the plan")
    return _constant(scope, node.paramtype, scope.context.environment.parameter(node))


def apply(
    scope: Scope, routine: Routine, values: list[Value], result: int, collation: int
) -> Value:
    catalog = scope.context.catalog
    call = Call(scope.context, routine.name, values, catalog.base_type(result), collation)
    return find_rule(routine, call).apply(call)


def _arguments(scope: Scope, routine: Routine, nodes: list[Node] | None) -> list[Value]:
    if not is_allowed(routine):
        return []  # so that the routine is what gets refused, and not some argument
    return [expression(scope, node) for node in nodes or ()]


@handles("FUNCEXPR")
def _function(scope: Scope, node: Node) -> Value | str:
    routine = scope.context.catalog.function(node.funcid)
    if special := _HANDLERS.get(str(routine)):
        return special(scope, node)
    if node.funcvariadic:
        raise Unpushable(f"function {routine} with VARIADIC")
    values = _arguments(scope, routine, node.args)
    return apply(scope, routine, values, node.funcresulttype, node.inputcollid)


@handles("OPEXPR")
def _operator(scope: Scope, node: Node) -> Value | str:
    routine = scope.context.catalog.operator(node.opno)
    if special := _HANDLERS.get(str(routine)):
        return special(scope, node)
    values = _arguments(scope, routine, node.args)
    return apply(scope, routine, values, node.opresulttype, node.inputcollid)


def comparison_name(scope: Scope, operator: int) -> str:
    """The name of an operator that has to be one of the allowed comparisons."""
    routine = scope.context.catalog.operator(operator)
    if routine.name not in comparisons.MIRRORED or not is_allowed(routine):
        raise Unpushable(f"operator {routine}")
    return routine.name


@handles("DISTINCTEXPR", "NULLIFEXPR")
def _equality(scope: Scope, node: Node) -> Value | str:
    name = comparison_name(scope, node.opno)
    left, right = (expression(scope, argument) for argument in node.args)
    first, second = comparisons.operands(scope.context, name, left, right, node.inputcollid)
    if node.tag == "DISTINCTEXPR":
        return f"({first} IS DISTINCT FROM {second})"
    return left.at(f"CASE WHEN {first} = {second} THEN NULL ELSE {left.sql} END", left.shown)


@handles("ROWCOMPAREEXPR")
def _row_comparison(scope: Scope, node: Node) -> str:
    sql = ""
    columns = zip(node.opnos, node.largs, node.rargs, node.inputcollids, strict=True)
    for operator, left, right, collation in reversed(list(columns)):
        name = comparison_name(scope, operator)
        pair = expression(scope, left), expression(scope, right), collation
        if sql:
            before, same = (comparisons.compare(scope.context, op, *pair) for op in (name[0], "="))
            sql = f"({before} OR {same} AND {sql})"
        else:
            sql = comparisons.compare(scope.context, name, *pair)
    return sql


@handles("BOOLEXPR")
def _boolean(scope: Scope, node: Node) -> str:
    if node.boolop == "or" and len(node.args) > _MOST_ALTERNATIVES:
        raise Unpushable(f"OR with more than {_MOST_ALTERNATIVES} terms")
    terms = [expression(scope, argument).sql for argument in node.args]
    joined = f" {node.boolop.upper()} ".join(terms)
    return f"(NOT {joined})" if node.boolop == "not" else f"({joined})"


@handles("NULLTEST")
def _null_test(scope: Scope, node: Node) -> str:
    value, test = expression(scope, node.arg), "IS NOT NULL" if node.nulltesttype else "IS NULL"
    if node.argisrow:
        raise Unpushable(f"{test} of a row")
    return f"({value.sql} {test})"


@handles("BOOLEANTEST")
def _truth_test(scope: Scope, node: Node) -> str:
    return f"({expression(scope, node.arg).sql} IS {_TRUTH_TESTS[node.booltesttype]})"


@handles("CASEEXPR")
def _case(scope: Scope, node: Node) -> Value:
    testing = replace(scope, tested=expression(scope, node.arg)) if node.arg else scope
    conditions = [expression(testing, arm.expr).sql for arm in node.args]
    results = [*(arm.result for arm in node.args), node.defresult]
    return forms.choose(conditions, [expression(scope, result) for result in results])


@handles("CASETESTEXPR")
def _tested(scope: Scope, node: Node) -> Value:
    assert scope.tested
    return scope.tested


@handles("COALESCEEXPR")
def _coalesce(scope: Scope, node: Node) -> Value:
    values = forms.in_common([expression(scope, argument) for argument in node.args])
    choice = forms.choose([f"{value.sql} IS NOT NULL" for value in values[:-1]], values)
    sql = f"coalesce({', '.join(value.sql for value in values)})"
    return values[0].at(sql, choice.shown)


@handles("MINMAXEXPR")
def _extreme(scope: Scope, node: Node) -> Value:
    values = [numerics.usable(expression(scope, argument)) for argument in node.args]
    values = [scope.context.note(value) for value in forms.in_common(values)]
    keys = [comparisons.key(scope.context, v, node.inputcollid, ordered=True) for v in values]
    extreme = f"{'least' if node.op else 'greatest'}({', '.join(keys)})"
    choice = forms.choose([f"{key} = {extreme}" for key in keys[:-1]], values)
    # Of 0 and -0 Postgres keeps the first.
    plain = keys[0] == values[0].sql and values[0].type not in oids.FLOATS
    return choice.at(extreme, choice.shown) if plain else choice


@handles("COLLATEEXPR")
def _collate(scope: Scope, node: Node) -> Value:
    return expression(scope, node.arg)


def coerced(scope: Scope, value: Value, type_oid: int) -> Value:
    """An implicit cast that has no node, or none that calls a function."""
    catalog = scope.context.catalog
    target = catalog.base_type(type_oid)
    if value.type == target:
        return value
    if value.type in oids.STRINGS and target in oids.STRINGS:
        text = comparisons.trimmed(value) if value.type == oids.BPCHAR else value
        return text._replace(type=target, width=None)
    return scope.context.note(_cast(scope, value, target))


def _cast(scope: Scope, value: Value, target: int, prefix: str = "") -> Value:
    """Rules go by the names of types, which a user's type may share with one of Postgres's."""
    source, result = map(scope.context.catalog.type, (value.type, target))
    routine = Routine(prefix + result.name, ["anyenum" if source.is_enum else source.name])
    is_users = max(result.oid, 0 if source.is_enum else source.oid) >= oids.FIRST_USER_OID
    if is_users or not is_allowed(routine):
        raise Unpushable(f"cast from {source.name} to {result.name}")
    return apply(scope, routine, [value], target, 0)


@handles("RELABELTYPE")
def _relabel(scope: Scope, node: Node) -> Value:
    return coerced(scope, expression(scope, node.arg), node.resulttype)


@handles("COERCEVIAIO")
def _cast_through_text(scope: Scope, node: Node) -> Value:
    return cast_through_text(scope, expression(scope, node.arg), node.resulttype)


def cast_through_text(scope: Scope, value: Value, target: int) -> Value:
    if value.type not in oids.STRINGS or not derivation_of(value):
        return _cast(scope, value, target, "::")
    return derive(value, lambda text: _cast(scope, text, target, "::")._replace(fallible=True))


@handles("ARRAYEXPR")
def _array(scope: Scope, node: Node) -> Value:
    if node.multidims:
        raise Unpushable("array of several dimensions")
    items = [expression(scope, element) for element in node.elements or ()]
    return arrays.built(scope.context, node.array_typeid, items)


@handles("ARRAYCOERCEEXPR")
def _cast_array(scope: Scope, node: Node) -> Value:
    def cast(item: Value) -> Value:
        return expression(replace(scope, tested=item), node.elemexpr)

    return arrays.converted(expression(scope, node.arg), node.resulttype, cast)


@handles("SUBSCRIPTINGREF")
def _subscript(scope: Scope, node: Node) -> Value | str:
    if node.refcontainertype == oids.JSONB and not node.refassgnexpr:
        return _HANDLERS["subscript(jsonb)"](scope, node)
    if node.refassgnexpr or len(node.refupperindexpr) != 1:
        raise Unpushable("several subscripts, or an assignment to one")
    array, (upper,) = expression(scope, node.refexpr), node.refupperindexpr
    if not node.reflowerindexpr:
        return arrays.element(array, expression(scope, upper))
    (lower,) = node.reflowerindexpr
    return arrays.between(array, *(end and expression(scope, end) for end in (lower, upper)))


@handles("FIELDSELECT")
def _member(scope: Scope, node: Node) -> Value:
    return containers.member(expression(scope, node.arg), node.fieldnum)
