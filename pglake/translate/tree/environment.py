"""What the translator needs from its caller, and what it gives back."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from hashlib import blake2b
from itertools import chain
from typing import Any, NamedTuple, Protocol

from pglake.predicates import Predicate
from pglake.protocol import Field
from pglake.translate.tree.nodes import Node


class Unpushable(Exception):
    """DuckDB might not give Postgres's answer. The text names what is in the way, for users."""


@contextmanager
def faults_as_unpushable() -> Iterator[None]:
    """A tree that the translator cannot follow is still a query that Postgres can answer."""
    try:
        yield
    except RecursionError:
        raise Unpushable("a query that is nested too deeply") from None
    except (AttributeError, LookupError, TypeError, ValueError):
        logging.getLogger(__name__).exception("could not translate a query")
        raise Unpushable("a fault in the translation") from None


class Reach(IntEnum):
    """How far some dates or timestamps go. Any can be compared, but only ordinary ones computed."""

    #: Within the `limits` of `pglake.types`, or computed from such.
    ORDINARY = 0
    UNKNOWN = 1
    #: Some are infinite, or beyond those limits.
    EXTREME = 2


class Environment(Protocol):
    #: The session's TimeZone setting.
    time_zone: str
    #: A place to keep catalog facts, which may last as long as the database does.
    facts: dict[Any, Any]

    def ask(self, question: str, /, *arguments: Any) -> Any:
        """The backend's answer to one of the questions in `pglake.backend.facts`."""

    def fields(self, entry: Node, /) -> Sequence[Field] | None:
        """The columns of a range table entry of any kind, if the caller supplies its rows."""

    def digits(self, entry: Node, attnum: int, /) -> Sequence[int] | None:
        """`ColumnStats.digits` over all rows of a numeric stored as text; None if unknown.

        While planning, answer (1, 0, 0).
        """

    def reach(self, entry: Node, attnum: int, /) -> Reach:
        """Over all rows of a column of dates or timestamps."""

    def parameter(self, param: Node, /) -> Node | None:
        """A Const with the value of an external Param. None while planning."""


class Filter(NamedTuple):
    """A WHERE clause that reads nothing but one scan's columns, under this alias."""

    alias: str
    sql: str


#: Stands on both sides of a scan's number, of that and `WHERE` for its filter, or of the name of a
#: derived column. No Postgres text can hold it.
HOLE = "\0"
#: In the expression of a derived column, the column that it is derived from.
SOURCE = HOLE


class Derived(NamedTuple):
    """A costly expression over one column of a scan, which is null where the column is.

    Rows may come with its value as the column `name`. Those that do not, because nobody has worked
    it out or because that fails, then have their source in the column `rest`.
    """

    #: Of the scan.
    alias: str
    attnum: int
    expression: str

    @property
    def name(self) -> str:
        return f"d{self.attnum}_{blake2b(self.expression.encode(), digest_size=12).hexdigest()}"

    @property
    def rest(self) -> str:
        return f"{self.name}_rest"

    def over(self, source: str) -> str:
        return self.expression.replace(SOURCE, source)

    @property
    def hole(self) -> str:
        return f"{HOLE}{self.alias}.{self.name}{HOLE}"

    @property
    def computed(self) -> str:
        return self.over(f"{self.alias}.c{self.attnum}")


class Scan(NamedTuple):
    entry: Node
    #: The relation that fills the hole has a column `c<attnum>` for each, and `row_id` for -1.
    attnums: list[int]
    #: Rows that fail this cannot change the result. The SQL filters by itself too.
    predicate: Predicate
    filter: Filter | None


def filled(sql: str, fillings: Mapping[str, str]) -> str:
    """Holes that have no filling stay."""
    parts = sql.split(HOLE)
    parts[1::2] = [fillings.get(hole := f"{HOLE}{name}{HOLE}", hole) for name in parts[1::2]]
    return "".join(parts)


def as_computed(columns: Iterable[Derived]) -> dict[str, str]:
    """Fillings for rows that come without these."""
    return {column.hole: column.computed for column in columns}


class Translation(NamedTuple):
    #: Gives one column for each target entry that is not junk.
    sql: str
    scans: list[Scan]
    #: Whether some data can make DuckDB raise an error. Postgres must then run the query itself.
    fallible: bool
    #: For each scan.
    derived: Sequence[Sequence[Derived]] = ()

    def fill(self, relations: Sequence[str], *, are_filtered: bool = False) -> str:
        """The SQL with a table name, or a query in parentheses, for each scan.

        With `are_filtered`, the relations apply their scans' filters themselves, and the holes of
        derived columns are left to the caller.
        """
        fillings = {f"{HOLE}{number}{HOLE}": relation for number, relation in enumerate(relations)}
        for number, scan in enumerate(self.scans):
            if scan.filter:
                where = "" if are_filtered else f" WHERE {scan.filter.sql}"
                fillings[f"{HOLE}{number} WHERE{HOLE}"] = where
        sql = filled(self.sql, fillings)
        return sql if are_filtered else filled(sql, as_computed(chain(*self.derived)))
