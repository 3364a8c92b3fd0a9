"""What a filter says about the scans below it, as predicates that file statistics can test.

Only a filter that has been translated comes here, so its operators and collations are known to
compare as stored values do. Where a join can fill a column with nulls, a predicate has to be one
that null fails: the rows that pruning turns into such nulls are then filtered out as well.
"""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

from pglake.predicates import (
    ALWAYS,
    NEVER,
    Compare,
    In,
    IsNull,
    NotNull,
    Predicate,
    StartsWith,
    all_of,
    any_of,
)
from pglake.predicates import Value as Stored
from pglake.translate.expressions import late_terms
from pglake.translate.expressions.expression import aliased, expression
from pglake.translate.expressions.quantifiers import listed
from pglake.translate.expressions.scope import Origins, ScanSource, Scope
from pglake.translate.tree import oids
from pglake.translate.tree.datums import DAY
from pglake.translate.tree.nodes import Node, walk
from pglake.translate.values.comparisons import MIRRORED, ROUNDING
from pglake.translate.values.value import Form, Value
from pglake.types import KIND_OF_OID, KINDS

Found = dict[ScanSource, Predicate]


def column_origins(scope: Scope, node: Node) -> tuple[int, Origins]:
    """For a bare column of this level, its range table index and what it copies."""
    if node.tag == "RELABELTYPE" and node.resulttype != oids.BPCHAR:
        return column_origins(scope, node.arg)
    if node.tag != "VAR" or node.varlevelsup:
        return 0, []
    if alias := aliased(scope, node):
        return column_origins(scope, alias)
    return node.varno, scope.sources[node.varno].origins(node.varattno)


def _position(column: Value, constant: Value) -> Fraction | int | None:
    """A constant on the scale of a column that is stored as whole numbers."""
    if column.digits:
        return Fraction(constant.constant) * int(10**column.digits.scale)
    if column.type in oids.MOMENTS:
        micros = constant.constant * (DAY if constant.type == oids.DATE else 1)
        return Fraction(micros, DAY if column.type == oids.DATE else 1)
    whole = column.type in (*oids.INTEGERS, oids.OID, oids.TIME)
    return int(constant.constant) if whole else None


def _stored(column: Value, constant: Value) -> Stored | None:
    """A constant as a column of any other type would store it."""
    value: Stored = constant.constant
    if column.type == oids.BPCHAR:
        return None if column.width is None else str(value).rstrip(" ").ljust(column.width)
    if column.type in (oids.UUID, oids.BYTEA):
        return str(constant.constant.hex if column.type == oids.UUID else constant.constant.hex())
    return None if column.type == oids.INTERVAL else value


def _comparison(attnum: int, column: Value, operator: str, constant: Value) -> Predicate:
    if constant.null:
        return NEVER
    if constant.varies or constant.assumed:
        return ALWAYS
    if constant.is_infinity:
        end = KINDS[KIND_OF_OID[column.type]].infinity
        return Compare(attnum, operator, end if constant.constant > 0 else -end)  # type: ignore[arg-type]
    unordered = column.form is Form.LABEL or column.type == oids.BPCHAR
    if column.form not in (Form.NATIVE, Form.LABEL) or (unordered and operator in ROUNDING):
        return ALWAYS
    position = _position(column, constant)
    if position is None:
        stored = _stored(column, constant)
        return ALWAYS if stored is None else Compare(attnum, operator, stored)  # type: ignore[arg-type]
    if (column.type == oids.TIMESTAMPTZ) != (constant.type == oids.TIMESTAMPTZ):
        slack = 5 if column.type == oids.DATE else 5 * DAY  # more than any zone's offset
        after = Compare(attnum, ">=", math.floor(position) - slack)
        before = Compare(attnum, "<=", math.ceil(position) + slack)
        return {"=": all_of(after, before), "<>": ALWAYS}.get(operator) or (
            before if "<" in operator else after
        )
    if operator in ROUNDING:
        position = math.ceil(position) if ROUNDING[operator] == "ceil" else math.floor(position)
    elif position.denominator != 1:
        return NEVER if operator == "=" else ALWAYS
    return Compare(attnum, operator, int(position))  # type: ignore[arg-type]


def _one_of(attnum: int, column: Value, items: list[Value]) -> Predicate:
    tests = [_comparison(attnum, column, "=", item) for item in items]
    values = tuple(test.value for test in tests if isinstance(test, Compare))
    others = [test for test in tests if not isinstance(test, Compare) and test != NEVER]
    return any_of(*others, In(attnum, values) if values else NEVER)


def _prefix(attnum: int, operator: str, pattern: Value) -> Predicate:
    if pattern.constant is None or pattern.assumed:
        return ALWAYS
    prefix = re.split(r"[%_\\]", pattern.constant)[0] if operator == "~~" else pattern.constant
    return StartsWith(attnum, prefix) if prefix else ALWAYS


class _Pruner:
    def __init__(self, scope: Scope, nullable: dict[int, bool]) -> None:
        self._scope = scope
        self._nullable = nullable

    def _about(self, node: Node, test: Callable[[int, Value], Predicate]) -> Found:
        index, origins = column_origins(self._scope, node)
        if index not in self._nullable:
            return {}
        return {scan: test(attnum, scan.column(attnum)) for scan, attnum in origins}

    def _constant(self, node: Node) -> Value | None:
        simple = all(n.tag in ("CONST", "PARAM", "FUNCEXPR", "RELABELTYPE") for n in walk(node))
        return expression(self._scope, node) if simple else None

    def find(self, node: Node | list[Node]) -> Found:
        if isinstance(node, list):
            found: Found = {}
            for term in node:
                for scan, predicate in self.find(term).items():
                    found[scan] = all_of(found.get(scan, ALWAYS), predicate)
            return found
        match node.tag, node.get("boolop"):
            case "BOOLEXPR", "and":
                return self.find(node.args)
            case "BOOLEXPR", "or":
                arms = [self.find(arm) for arm in node.args]
                return {s: any_of(*(arm.get(s, ALWAYS) for arm in arms)) for s in arms[0]}
            case "BOOLEXPR", "not":
                return self._about(node.args[0], lambda attnum, _: Compare(attnum, "=", False))
            case late_terms.LATE, _:
                restriction = replace(self._scope), node.term, self._nullable
                late_terms.met.get().restrictions.append(restriction)
                return {}
            case "NULLTEST", _:
                return self._null_test(node)
            case "OPEXPR", _ if len(node.args) == 2:
                return self._operator(node)
            case "SCALARARRAYOPEXPR", _ if node.useOr:
                items = listed(self._scope, node.args[1])
                if (
                    items is not None
                    and self._scope.context.catalog.operator(node.opno).name == "="
                ):
                    return self._about(node.args[0], lambda a, column: _one_of(a, column, items))
        return self._about(node, lambda attnum, _: Compare(attnum, "=", True))

    def _null_test(self, node: Node) -> Found:
        if node.nulltesttype:
            return self._about(node.arg, lambda attnum, _: NotNull(attnum))
        index, _ = column_origins(self._scope, node.arg)
        if self._nullable.get(index, True) or not isinstance(
            self._scope.sources[index], ScanSource
        ):
            return {}
        return self._about(node.arg, lambda attnum, _: IsNull(attnum))

    def _operator(self, node: Node) -> Found:
        name = self._scope.context.catalog.operator(node.opno).name
        if name not in (*MIRRORED, "~~", "^@"):
            return {}
        left, right = node.args
        if name in MIRRORED and not column_origins(self._scope, left)[1]:
            name, left, right = MIRRORED[name], right, left
        if not column_origins(self._scope, left)[1] or not (constant := self._constant(right)):
            return {}
        if name in MIRRORED:
            return self._about(left, lambda a, column: _comparison(a, column, name, constant))
        return self._about(left, lambda attnum, _: _prefix(attnum, name, constant))


def restrictions(scope: Scope, quals: Node | list[Node], nullable: dict[int, bool]) -> Found:
    return _Pruner(scope, nullable).find(quals)


def comparing(
    scope: Scope, node: Node, operator: str, nullable: dict[int, bool]
) -> Callable[[Value], Found]:
    """The `restrictions` of `node operator constant`, for any constant."""
    index, origins = column_origins(scope, node)
    columns = [(scan, n, scan.column(n)) for scan, n in origins if index in nullable]
    return lambda constant: {
        scan: _comparison(attnum, column, operator, constant) for scan, attnum, column in columns
    }


def restrict(scope: Scope, quals: Node | list[Node], nullable: dict[int, bool]) -> None:
    """Narrows the scans of the range table entries in `nullable`, which says if each one is."""
    for scan, predicate in restrictions(scope, quals, nullable).items():
        scan.predicates.append(predicate)
