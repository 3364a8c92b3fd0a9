"""What a query needs of a table's rows, in the terms that file statistics can rule out.

A predicate is true of at least every row that the query's own filter accepts: it only prunes,
and the filter still runs. There is no NOT, so whatever cannot be said here becomes `ALWAYS`.

Values are in the column's stored form (`protocol.Bound`; a decimal is unscaled at the column's
scale) and compare as Postgres compares them: NaN above everything, text in byte order.
"""

from dataclasses import dataclass
from typing import Literal

Value = bool | int | float | str
Operator = Literal["=", "<>", "<", "<=", ">", ">="]


@dataclass(frozen=True, slots=True)
class Compare:
    attnum: int
    operator: Operator
    value: Value


@dataclass(frozen=True, slots=True)
class In:
    attnum: int
    values: tuple[Value, ...]


@dataclass(frozen=True, slots=True)
class StartsWith:
    attnum: int
    prefix: str


@dataclass(frozen=True, slots=True)
class IsNull:
    attnum: int


@dataclass(frozen=True, slots=True)
class NotNull:
    attnum: int


@dataclass(frozen=True, slots=True)
class Overlaps:
    """A geometry's bounding box has a point in common with this one."""

    attnum: int
    #: The least x and y, and the greatest.
    box: tuple[float, float, float, float]


@dataclass(frozen=True, slots=True)
class And:
    terms: tuple["Predicate", ...]


@dataclass(frozen=True, slots=True)
class Or:
    terms: tuple["Predicate", ...]


ColumnTest = Compare | In | StartsWith | IsNull | NotNull
Predicate = ColumnTest | Overlaps | And | Or

ALWAYS = And(())
NEVER = Or(())


def all_of(*terms: Predicate) -> Predicate:
    kept = tuple(term for term in terms if term != ALWAYS)
    return kept[0] if len(kept) == 1 else And(kept)


def any_of(*terms: Predicate) -> Predicate:
    if ALWAYS in terms:
        return ALWAYS
    return terms[0] if len(terms) == 1 else Or(terms)


def has_box(predicate: Predicate) -> bool:
    if isinstance(predicate, And | Or):
        return any(map(has_box, predicate.terms))
    return isinstance(predicate, Overlaps)
