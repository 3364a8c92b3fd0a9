"""An aggregate in two steps: the sidecar's over each group of inputs, and Postgres's over those."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from pglake.translate.tree import building
from pglake.translate.tree.catalog import Catalog
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.nodes import Node, Numbers
from pglake.translate.tree.oids import (
    FIRST_USER_OID,
    FLOAT4,
    FLOAT8,
    INT2,
    INT4,
    INT8,
    INTERVAL,
    NUMERIC,
)
from pglake.translate.tree.queries import Maker, collation_of, type_of

_COUNT_ROWS, _COUNT, _BOOL_TO_INT4 = 2803, 2147, 2558
#: A row that comes twice makes no difference to these.
_IDEMPOTENT = ("min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or")
_CASTS = {
    (INT2, INT8): 754,
    (INT4, INT8): 481,
    (NUMERIC, INT8): 1779,
    (INT8, NUMERIC): 1781,
    (INT8, FLOAT8): 482,
    (FLOAT4, FLOAT8): 311,
}
_MULTIPLY = {INT8: 465, NUMERIC: 1726, FLOAT8: 216}
_DIVIDE = {NUMERIC: 1727, FLOAT8: 217}
_ADD_FLOATS = 218


class _Sum(NamedTuple):
    function: int
    type: int


#: By the type that is added up. Postgres adds up reals in single precision, and so in its order.
_SUMS = {
    INT2: _Sum(2109, INT8),
    INT4: _Sum(2108, INT8),
    INT8: _Sum(2107, NUMERIC),
    NUMERIC: _Sum(2114, NUMERIC),
    FLOAT8: _Sum(2111, FLOAT8),
    INTERVAL: _Sum(2113, INTERVAL),
}
_ARGUMENT_TYPES = {
    "int2": INT2,
    "int4": INT4,
    "int8": INT8,
    "numeric": NUMERIC,
    "float4": FLOAT4,
    "float8": FLOAT8,
    "interval": INTERVAL,
}


class Lower(Protocol):
    """The sidecar's layer. With `lazy`, Postgres would evaluate the node for some rows only."""

    def can_compute(self, node: Node, *, lazy: bool) -> bool: ...

    def over_keys(self, node: Node, *, lazy: bool) -> Node:
        """The expression for Postgres, whose inputs the sidecar now groups by."""

    def partial(self, call: Node, of_one_row: Node) -> Node:
        """The column for an aggregate."""


class Partials:
    """Rewrites one call of an aggregate."""

    def __init__(self, call: Node, lower: Lower, catalog: Catalog, make: Maker) -> None:
        self._call = call
        self._lower = lower
        self._catalog = catalog
        self._make = make

    def combined(self) -> Node:
        call = self._call
        if call.aggdistinct:
            return self._over_keys()
        if call.aggfnoid >= FIRST_USER_OID:
            raise Unpushable("a user's aggregate")
        name, types = self._catalog.function(call.aggfnoid)
        if call.aggorder:
            raise Unpushable(f"{name} with an order")
        argument = call.args[0].expr if call.args else None
        if name == "count":
            return self._count(argument)
        if name in _IDEMPOTENT:
            return self._idempotent()
        type_oid = _ARGUMENT_TYPES.get(types[0])
        if argument and name == "sum" and type_oid in _SUMS:
            return self._sum(argument, type_oid)
        if argument and name == "avg" and type_oid == FLOAT8:
            return self._unless_overflowing(argument, self._average(argument, type_oid))
        if argument and name == "avg" and type_oid and type_oid != INTERVAL:
            return self._average(argument, type_oid)
        raise Unpushable(f"{name}, which cannot be worked out in two steps")

    def _over_keys(self) -> Node:
        call = self._call
        if call.aggdirectargs:
            raise Unpushable("an ordered-set aggregate")
        lazy = call.aggfilter is not None
        arguments = [t.replace(expr=self._lower.over_keys(t.expr, lazy=lazy)) for t in call.args]
        return call.replace(args=arguments, aggfilter=self._upper_filter())

    def _upper_filter(self) -> Node | None:
        only: Node | None = self._call.aggfilter
        return only and self._lower.over_keys(only, lazy=False)

    def _idempotent(self) -> Node:
        call = self._call
        if not self._lower.can_compute(call, lazy=False):
            return self._over_keys()
        column = self._partial(call, building.without_typmod(call.args[0].expr))
        return call.replace(args=[call.args[0].replace(expr=column)], aggfilter=None)

    def _count(self, argument: Node | None) -> Node:
        zero = building.bigint(self._make, 0)
        if argument is None:
            call = self._aggregate(_COUNT_ROWS, INT8, None)
            return building.coalesce(self._total(call, INT8, self._ones, self._rows), zero)

        def weighted(value: Node | None) -> Node:
            assert value
            return building.null_unless(self._make, building.is_not_null(value), self._rows(None))

        call = self._aggregate(_COUNT, INT8, argument)
        return building.coalesce(self._total(call, INT8, self._ones, weighted), zero)

    def _sum(self, argument: Node, type_oid: int) -> Node:
        function, result = _SUMS[type_oid]

        def alone(value: Node | None) -> Node:
            assert value
            return building.without_typmod(self._cast(value, type_oid, result))

        def weighted(value: Node | None) -> Node:
            assert value
            if result not in _MULTIPLY:
                raise Unpushable("a sum of intervals that only Postgres can work out")
            factors = (
                self._cast(value, type_oid, result),
                self._cast(self._rows(None), INT8, result),
            )
            return self._make.call(_MULTIPLY[result], result, *factors)

        return self._total(self._aggregate(function, result, argument), result, alone, weighted)

    def _average(self, argument: Node, type_oid: int) -> Node:
        if type_oid == FLOAT4:
            argument, type_oid = self._cast(argument, FLOAT4, FLOAT8), FLOAT8
        result = self._call.aggtype
        total = self._cast(self._sum(argument, type_oid), _SUMS[type_oid].type, result)
        if result == FLOAT8:  # unlike a sum, an average starts from 0 and so is never -0
            zero = self._cast(building.bigint(self._make, 0), INT8, FLOAT8)
            total = self._make.call(_ADD_FLOATS, FLOAT8, total, zero)
        count = self._cast(self._count(argument), INT8, result)
        return self._make.call(_DIVIDE[result], result, total, count)

    def _unless_overflowing(self, argument: Node, average: Node) -> Node:
        """Postgres's avg also adds up squares, and whether those overflow depends on every row.

        The sidecar's avg declines large values. Each row is then a group, and Postgres's sees all.
        """
        lower, own, only = self._lower, self._call, None
        if not lower.can_compute(own, lazy=False):
            own, only = own.replace(aggfilter=None), self._upper_filter()
            if not (lower.can_compute(argument, lazy=True) and lower.can_compute(own, lazy=False)):
                raise Unpushable("an average of floats that only Postgres can work out")
        averages = self._partial(own, building.without_typmod(argument))
        of_groups = self._aggregate(own.aggfnoid, FLOAT8, averages, FLOAT8).replace(aggfilter=only)
        return building.null_unless(self._make, building.is_not_null(of_groups), average)

    def _total(
        self,
        call: Node,
        result: int,
        alone: Callable[[Node | None], Node],
        weighted: Callable[[Node | None], Node],
    ) -> Node:
        """The sum of each group's share in a count or a sum.

        `alone` gives one row's share from the argument, and `weighted` that of a group in which
        the argument is the same for all rows.
        """
        lower, only = self._lower, self._call.aggfilter

        def share(value: Node | None, lazy: bool) -> Node:
            own = call if value is None else call.replace(args=[self._make.target(value, 1)])
            if value is None or (
                lower.can_compute(value, lazy=lazy) and lower.can_compute(own, lazy=False)
            ):
                return self._partial(own, alone(value))
            if value.tag != "CASEEXPR":
                return weighted(lower.over_keys(value, lazy=lazy))
            # So that only the conditions are keys in sum(CASE WHEN f(kind) THEN amount END).
            arms = [
                arm.replace(
                    expr=lower.over_keys(arm.expr, lazy=lazy or arm is not value.args[0]),
                    result=share(arm.result, True),
                )
                for arm in value.args
            ]
            otherwise = share(value.defresult, True)
            tested = value.arg and lower.over_keys(value.arg, lazy=lazy)
            return value.replace(
                casetype=result, casecollid=0, arg=tested, args=arms, defresult=otherwise
            )

        argument = call.args[0].expr if call.args else None
        if only and lower.can_compute(whole := call.replace(aggfilter=only), lazy=False):
            shares, only = self._partial(whole, alone(argument)), None
        else:
            shares, only = share(argument, only is not None), self._upper_filter()
        function, type_oid = _SUMS[result]
        total = self._aggregate(function, type_oid, shares, result).replace(aggfilter=only)
        return self._cast(total, type_oid, result)

    def _partial(self, call: Node, alone: Node) -> Node:
        if call.aggfilter:
            alone = building.null_unless(self._make, call.aggfilter, alone)
        return self._lower.partial(call, alone)

    def _rows(self, _: Node | None) -> Node:
        return self._partial(self._aggregate(_COUNT_ROWS, INT8, None), self._ones(None))

    def _ones(self, counted: Node | None) -> Node:
        if counted is None:
            return building.bigint(self._make, 1)
        counts = self._make.call(_BOOL_TO_INT4, INT4, building.is_not_null(counted))
        return self._cast(counts, INT4, INT8)

    def _aggregate(self, function: int, result: int, argument: Node | None, of: int = 0) -> Node:
        return self._call.replace(
            aggfnoid=function,
            aggtype=result,
            aggcollid=0,
            inputcollid=collation_of(argument) if argument else 0,
            aggargtypes=argument and Numbers("o", [of or type_of(argument)]),
            args=argument and [self._make.target(argument, 1)],
            aggstar=argument is None,
            aggfilter=None,
        )

    def _cast(self, value: Node, source: int, target: int) -> Node:
        return value if source == target else self._make.call(_CASTS[source, target], target, value)
