"""GROUP BY, grouping sets and the calls of aggregates."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain, combinations, product

from pglake.protocol import Field
from pglake.translate.clauses.ordering import equality_key, order_by, target_of
from pglake.translate.expressions.expression import aliased, expression, handles
from pglake.translate.expressions.quantifiers import condition
from pglake.translate.expressions.scope import Groups, Scope
from pglake.translate.functions import Call, find_rule, is_allowed
from pglake.translate.functions.aggregates import SPREADS
from pglake.translate.tree import oids
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.nodes import Node, walk
from pglake.translate.tree.queries import collation_of, meaning
from pglake.translate.values import comparisons, numerics
from pglake.translate.values.sql import cast
from pglake.translate.values.value import Form, Value

_EMPTY, _SIMPLE, _ROLLUP, _CUBE, _SETS = range(5)
_SUM_OF_INTEGERS, _COUNT = 2108, 2147
_CALCULATING = ("sum", "avg", "min", "max", *SPREADS.split())
#: The signs of int24pl and int24mi.
_SHIFTS = {178: 1, 182: -1}


def is_grouped(query: Node) -> bool:
    return bool(query.hasAggs or query.groupClause or query.groupingSets or query.havingQual)


def _sets(node: Node) -> list[list[int]]:
    if node.kind in (_EMPTY, _SIMPLE):
        return [list(node.content or ())]
    if node.kind == _SETS:
        return [refs for child in node.content for refs in _sets(child)]
    units = [child.content for child in node.content]
    sizes = range(len(units), -1, -1)
    if node.kind == _ROLLUP:
        return [list(chain(*units[:size])) for size in sizes]
    return [list(chain(*chosen)) for size in sizes for chosen in combinations(units, size)]


def _aliased(names: dict[str, str]) -> str:
    return ", ".join(f"{sql} AS {name}" for sql, name in names.items())


def _may_hold_floats(value: Value) -> bool:
    """DuckDB takes 0 and -0 to be equal, in arrays and composites too."""

    def has_floats(field: Field) -> bool:
        return field["type"] in ("float", "double") or any(map(has_floats, field["children"]))

    return value.form is Form.STORED and (not value.field or has_floats(value.field))


class Grouping:
    """Gives `scope` for what follows the grouping, and in the end the query that groups."""

    def __init__(self, rows: Scope) -> None:
        self._groups = Groups(rows.context)
        self._keys: dict[str, str] = {}
        self.scope = replace(rows, groups=self._groups)
        for clause in rows.query.groupClause or ():
            self._add_key(rows, clause)

    def _add_key(self, rows: Scope, clause: Node) -> None:
        node = target_of(clause, rows.query.targetList).expr
        while node.tag == "VAR" and not node.varlevelsup and (alias := aliased(rows, node)):
            node = alias
        if not clause.eqop:
            self._add_bytes(rows, node)
            return
        value = numerics.usable(expression(rows, node))
        key = equality_key(rows, clause, value, collation_of(node))
        plain, key = key == value.sql, self._groups.input(key)
        if rows.query.groupingSets:
            has_columns = any(part.tag == "VAR" and not part.varlevelsup for part in walk(node))
            if not has_columns or key in self._keys:
                raise Unpushable("grouping sets with a constant or a repeated key")
        name = self._keys.setdefault(key, rows.context.name("g"))
        self._groups.names[clause.tleSortGroupRef] = name
        if not value.varies:
            return
        if plain:
            value = value.at(name, value.shown and self._groups.first(value).shown)
        else:
            # Grouping sets make the key null, but not the rows that it came from.
            first = self._groups.first(value).sql
            value = value.at(f"CASE WHEN {name} IS NOT NULL THEN {first} END")
        self._groups.keys[meaning(node)] = value
        self._groups.key_tags.add(node.tag)

    def _add_bytes(self, rows: Scope, node: Node) -> None:
        """A key of a reduction, whose values are equal only if nothing can tell them apart."""

        def key(sql: str) -> str:
            return self._keys.setdefault(self._groups.input(sql), rows.context.name("g"))

        value = expression(rows, node)
        if _may_hold_floats(value):
            key(cast(value.sql, "VARCHAR"))
        elif value.type in oids.FLOATS:
            key(f"signbit({value.sql})")
        self._groups.keys[meaning(node)] = value.through(key)
        self._groups.key_tags.add(node.tag)

    def sql(self, source: str) -> str:
        """`source` is the FROM and WHERE clauses."""
        if self._groups.inputs:
            source = f" FROM (SELECT {_aliased(self._groups.inputs)}{source})"
        select = f"SELECT {_aliased(self._keys | self._groups.aggregates) or 'count(*)'}{source}"
        query = self.scope.query
        if not query.groupingSets:
            return f"{select} GROUP BY {', '.join(self._keys.values())}" if self._keys else select
        sets = [
            ", ".join(sorted({self._groups.names[ref] for ref in chain(*choice)}))
            for choice in product(*map(_sets, query.groupingSets))
        ]
        sets = list(dict.fromkeys(sets)) if query.groupDistinct else sets
        return f"{select} GROUP BY GROUPING SETS ({', '.join(f'({names})' for names in sets)})"


@dataclass
class FilteredRows:
    """`functions.rules.Rows`, for a group or a window's frame."""

    distinct: bool
    filter: str | None
    order: Callable[[], str]
    #: Makes SQL for the result out of the SQL of the call.
    finish: Callable[[str], str]

    def fold(self, function: str, *arguments: str, only: str = "", ordered: bool = False) -> str:
        distinct = "DISTINCT " if self.distinct and not function.startswith("arg_") else ""
        sql = f"{function}({distinct}{', '.join(arguments)}{self.order() if ordered else ''})"
        tests = " AND ".join(filter(None, (self.filter, only)))
        return self.finish(f"{sql} FILTER (WHERE {tests})" if tests else sql)


def filtered(value: Value, only: str | None) -> Value:
    """DuckDB evaluates an argument for all rows, and FILTER may be there to avoid an error."""
    if not only or not value.varies:
        return value
    return value.through(lambda sql: f"CASE WHEN {only} THEN {sql} END" if "(" in sql else sql)


def _groups_of(scope: Scope, node: Node) -> Groups:
    if node.agglevelsup or not scope.groups:
        raise Unpushable("aggregate that belongs to an outer query")
    return scope.groups


def _shifted_sum(scope: Scope, node: Node) -> Value | None:
    """sum(smallint + constant) cannot overflow, so such sums can share one sum and one count."""
    if node.aggfnoid != _SUM_OF_INTEGERS or node.aggdistinct:
        return None
    term = node.args[0].expr
    if term.get("opfuncid") not in _SHIFTS or (shift := term.args[1]).tag != "CONST":
        return None
    if (amount := expression(scope, shift).constant) is None or abs(amount) > 2**20:
        return None
    plain = node.replace(args=[node.args[0].replace(expr=term.args[0])], aggorder=None)
    total, count = (expression(scope, call) for call in (plain, plain.replace(aggfnoid=_COUNT)))
    return Value(f"({total.sql} + {count.sql} * {_SHIFTS[term.opfuncid] * amount})", oids.INT8)


def _counted_row(scope: Scope, node: Node) -> Value:
    """For count(DISTINCT (a, b)), a value that is equal where the row is, and never null."""
    if node.tag != "ROWEXPR" or not node.args or node.row_typeid != oids.RECORD:
        return expression(scope, node)
    keys = (
        comparisons.key(scope.context, expression(scope, each), collation_of(each), ordered=False)
        for each in node.args
    )
    return Value(f"row({', '.join(keys)})", oids.RECORD)


@handles("AGGREF")
def _aggregate(scope: Scope, node: Node) -> Value:
    if shifted := _shifted_sum(scope, node):
        return shifted
    context, groups, rows = scope.context, _groups_of(scope, node), replace(scope, groups=None)
    routine, targets = context.catalog.function(node.aggfnoid), node.args or []
    if not is_allowed(routine):
        raise Unpushable(f"function {routine}")
    only = node.aggfilter and condition(rows, node.aggfilter)

    def as_input(value: Value) -> Value:
        if value.form is Form.DIGITS and routine.name in _CALCULATING:
            value = numerics.usable(value)  # here, where a native copy may have it parsed
        value = filtered(value, only)
        return value.through(groups.input) if value.varies else value

    argument = _counted_row if node.aggfnoid == _COUNT and node.aggdistinct else expression
    values = {target.resno: as_input(argument(rows, target.expr)) for target in targets}

    def order() -> str:
        clauses = node.aggdistinct or node.aggorder
        if not clauses and scope.reads_sorted_rows:
            raise Unpushable(f"{routine.name} that takes its order from a subquery")
        return order_by(scope, clauses, targets, lambda target: values[target.resno])

    group = FilteredRows(
        bool(node.aggdistinct), only and groups.input(only), order, groups.aggregate
    )
    arguments = [expression(scope, direct) for direct in node.aggdirectargs or ()]
    arguments += [values[target.resno] for target in targets if not target.resjunk]
    result = context.catalog.base_type(node.aggtype)
    call = Call(context, routine.name, arguments, result, node.inputcollid, group)
    return find_rule(routine, call).apply(call)


@handles("GROUPINGFUNC")
def _grouping_bits(scope: Scope, node: Node) -> Value:
    groups = _groups_of(scope, node)
    if not scope.query.groupingSets:
        return Value("0::INTEGER", oids.INT4)
    bits = f"grouping({', '.join(groups.names[ref] for ref in node.refs)})"
    return Value(cast(groups.aggregate(bits), "INTEGER"), oids.INT4)
