"""How a row of the allow-list is written. The tests try every row against a heap table."""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple, Protocol

from pglake.translate.tree import oids
from pglake.translate.tree.catalog import Routine
from pglake.translate.tree.environment import Unpushable
from pglake.translate.values import comparisons, constants, moments
from pglake.translate.values.context import Context
from pglake.translate.values.derived import derive
from pglake.translate.values.sql import let
from pglake.translate.values.value import Value

INTEGER = "int2|int4|int8"
FLOAT = "float4|float8"
MOMENT = "date|timestamp|timestamptz"
#: Beside aggregates, which only pick or count them.
_FOR_ANY_MOMENT = {*comparisons.MIRRORED, "isfinite"}


class Rows(Protocol):
    """The rows of an aggregate or window function: its group or frame, filtered."""

    distinct: bool

    def fold(self, function: str, *arguments: str, only: str = "", ordered: bool = False) -> str:
        """A DuckDB aggregate over them, or over those for which `only` holds."""


class Call(NamedTuple):
    context: Context
    name: str
    arguments: list[Value]
    #: The result's type.
    type: int
    collation: int
    rows: Rows | None = None

    def constant(self, position: int, assumed: Any = None) -> Any:
        """An argument that has to be a constant, and what to assume of it while planning."""
        argument = self.arguments[position]
        if argument.constant is None:
            raise Unpushable(f"{self.name} whose argument {position + 1} is not a constant")
        return assumed if argument.assumed and assumed is not None else argument.constant

    def fold(self, function: str, *arguments: str, only: str = "", ordered: bool = False) -> str:
        assert self.rows
        return self.rows.fold(function, *arguments, only=only, ordered=ordered)


#: Takes the call and then its arguments. SQL stands for a native value of the result's type.
Build = Callable[..., Value | str]


class Rule(NamedTuple):
    build: Build
    fallible: bool
    #: Whether a native copy should keep its result, for a column and some constants.
    is_derived: bool

    def apply(self, call: Call) -> Value:
        if not self.is_derived or any(value.varies for value in call.arguments[1:]):
            return self._computed(call)
        first, *rest = call.arguments
        return derive(first, lambda v: self._computed(call._replace(arguments=[v, *rest])))

    def _computed(self, call: Call) -> Value:
        if not call.rows and call.name not in _FOR_ANY_MOMENT:
            given = [moments.ordinary(call.context, value, call.name) for value in call.arguments]
            call = call._replace(arguments=given)
        result = self.build(call, *call.arguments)
        value = Value(result, call.type) if isinstance(result, str) else result
        call.context.fallible |= self.fallible and value.varies
        return value


#: By name and argument types. A cast through text is named "::" and its result type.
RULES: dict[tuple[str, ...], Rule] = {}


def rule(
    names: str, arguments: str, *, fallible: bool = False, derived: bool = False
) -> Callable[[Build], Build]:
    """Allows each of the names with each choice among the argument types, as in "int4|int8"."""

    def register(build: Build) -> Build:
        for key in product(names.split(), *(types.split("|") for types in arguments.split())):
            RULES[key] = Rule(build, fallible, derived)
        return build

    return register


def row(
    names: str, arguments: str, template: str, *, fallible: bool = False, derived: bool = False
) -> None:
    """A rule whose SQL is a template over {0}, {1}, the {name} and the result's {type}."""

    def build(call: Call, *values: Value) -> str:
        def fill(*operands: str) -> str:
            return template.format(*operands, name=call.name, type=oids.DUCKDB_TYPES[call.type])

        operands = [value.sql for value in values]
        repeats = any(template.count(f"{{{i}}}") > 1 for i in range(len(operands)))
        return let(fill, *operands) if repeats else fill(*operands)

    rule(names, arguments, fallible=fallible, derived=derived)(build)


def is_allowed(routine: Routine) -> bool:
    return (routine.name, *routine.arguments) in RULES


def find_rule(routine: Routine, call: Call) -> Rule:
    found = RULES.get((routine.name, *routine.arguments))
    if found is None:
        kind = "function" if routine.name[0].isalpha() else "operator"
        raise Unpushable(f"{kind} {routine}")
    computes = call.name not in comparisons.MIRRORED and not call.rows
    if computes and any(argument.type in oids.STRINGS for argument in call.arguments):
        call.context.catalog.require_utf8()
    return found


def folded(call: Call, value: Value, constant: Any) -> Value:
    """The call's result, worked out from a constant argument."""
    return constants.literal(call.type, constant)._replace(assumed=value.assumed)


def _compare(call: Call, left: Value, right: Value) -> str:
    return comparisons.compare(call.context, call.name, left, right, call.collation)


def is_comparison(routine: Routine) -> bool:
    """Whether `comparisons.compare` is all that there is to it."""
    return is_allowed(routine) and RULES[routine.name, *routine.arguments].build is _compare


for _types in (
    *(INTEGER, FLOAT, MOMENT, "numeric", "bool", "text", "bpchar"),
    *("bytea", "uuid", "time", "interval", "oid", "anyenum"),
):
    rule(" ".join(comparisons.MIRRORED), f"{_types} {_types}")(_compare)
