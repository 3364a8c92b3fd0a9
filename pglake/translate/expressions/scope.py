"""One level of a query while it is being translated: what its Vars and CTE names stand for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from pglake.predicates import Predicate
from pglake.protocol import Field
from pglake.translate.expressions.additions import Additions
from pglake.translate.tree import oids
from pglake.translate.tree.environment import SOURCE, Derived, Filter, Unpushable
from pglake.translate.tree.nodes import Node
from pglake.translate.tree.queries import RELATION
from pglake.translate.values import forms
from pglake.translate.values.context import Context
from pglake.translate.values.derived import derivation_of
from pglake.translate.values.value import Derivation, Form, Value

ROW_ID = -1
#: Beside numerics, the types that are stored as text and have costly expressions.
_DERIVED_FROM = (oids.JSONB, oids.TEXT, oids.VARCHAR, *oids.NETWORKS)


@dataclass(eq=False)
class ScanSource:
    """A range table entry whose rows the caller supplies."""

    context: Context
    entry: Node
    fields: dict[int, Field]
    alias: str
    used: dict[int, Value] = field(default_factory=dict)
    predicates: list[Predicate] = field(default_factory=list)
    filter: Filter | None = None
    #: Not all of them need end up in the SQL.
    derived: dict[str, Derived] = field(default_factory=dict)

    def column(self, attnum: int) -> Value:
        if attnum not in self.used:
            self.used[attnum] = self._read(attnum)
        return self.used[attnum]

    def _read(self, attnum: int) -> Value:
        if attnum == ROW_ID:
            return Value(f"{self.alias}.row_id", oids.TID, Form.STORED)
        if attnum not in self.fields:
            raise Unpushable("system column")
        stored = self.fields[attnum]
        as_text = stored["kind"] == "numeric_text"
        digits = self.context.environment.digits(self.entry, attnum) if as_text else None
        value = forms.stored(f"{self.alias}.c{attnum}", stored, digits)
        if value.reach:
            return value._replace(reach=self.context.environment.reach(self.entry, attnum))
        is_text = as_text or value.type in _DERIVED_FROM
        if not is_text or self.entry.rtekind != RELATION:
            return value
        return value._replace(derivation=Derivation(value.sql, SOURCE, partial(self._keep, attnum)))

    def _keep(self, attnum: int, expression: str) -> str:
        column = Derived(self.alias, attnum, expression)
        self.derived[column.hole] = column
        return f"({column.hole})"

    def derived_in(self, sql: str) -> list[Derived]:
        """Those that the query's SQL or this scan's filter reads."""
        sql += self.filter.sql if self.filter else ""
        return [column for hole, column in self.derived.items() if hole in sql]

    def origins(self, attnum: int) -> "Origins":
        return [(self, attnum)] if attnum in self.fields else []


#: The scanned columns that a column copies, where a filter on it may drop their rows too.
Origins = list[tuple[ScanSource, int]]


class Relation(NamedTuple):
    """A translated query. Its columns are named c1, c2 and so on."""

    sql: str
    columns: list[Value]
    origins: list[Origins]
    #: Whether the rows come in the order of an ORDER BY, its own or one further down.
    is_sorted: bool = False
    additions: Additions | None = None

    def named(self, alias: str) -> "Subquery":
        columns = [value.column(f"{alias}.c{n}") for n, value in enumerate(self.columns, 1)]
        return Subquery(f"({self.sql}) {alias}", alias, columns, self.origins, self.is_sorted)

    def in_from(self, alias: str) -> "Subquery":
        """As `named`, for a query that may add derived columns to this one."""
        subquery = self.named(alias)
        if not self.additions:
            return subquery
        pairs = zip(self.columns, subquery.columns, strict=True)
        return subquery._replace(columns=[self.additions.offered(*pair, alias) for pair in pairs])


class Subquery(NamedTuple):
    """A relation as an item of a FROM clause."""

    sql: str
    alias: str
    columns: list[Value]
    column_origins: list[Origins]
    is_sorted: bool

    def column(self, attnum: int) -> Value:
        return self.columns[attnum - 1]

    def origins(self, attnum: int) -> Origins:
        return self.column_origins[attnum - 1] if self.column_origins and attnum > 0 else []


def select_list(columns: list[Value]) -> str:
    items = [item for n, value in enumerate(columns, 1) for item in value.selected(f"c{n}")]
    return ", ".join(items) or "NULL AS c0"


@dataclass
class Groups:
    """The select list of a GROUP BY. All that follows reads it as a subquery."""

    context: Context
    #: By the text that `trees.meaning` gives for them.
    keys: dict[str, Value] = field(default_factory=dict)
    key_tags: set[str] = field(default_factory=set)
    #: The names of what is grouped by, by sort group reference.
    names: dict[int, str] = field(default_factory=dict)
    #: The name of each value worked out for a row before grouping, and of each aggregate.
    inputs: dict[str, str] = field(default_factory=dict)
    aggregates: dict[str, str] = field(default_factory=dict)

    def input(self, sql: str) -> str:
        return self.inputs.get(sql) or self.inputs.setdefault(sql, self.context.name("p"))

    def aggregate(self, sql: str) -> str:
        return self.aggregates.get(sql) or self.aggregates.setdefault(sql, self.context.name("a"))

    def first(self, value: Value) -> Value:
        """A value of the group's first row."""
        return value.through(lambda sql: self.aggregate(f"first({self.input(sql)})"))


@dataclass
class Scope:
    context: Context
    query: Node
    parent: "Scope | None"
    #: Translates a query below the given scope.
    translate: Callable[[Node, "Scope"], Relation]
    #: All scans of the whole translation, in the order of their holes.
    scans: list[ScanSource]
    #: Of the whole translation too, the innermost first.
    additions: list[Additions] = field(default_factory=list)
    sources: dict[int, ScanSource | Subquery] = field(default_factory=dict)
    #: Gives the relation for a reference to a CTE of this level, by its name.
    ctes: dict[str, Callable[[], Relation]] = field(default_factory=dict)
    #: Set for what is evaluated after grouping.
    groups: Groups | None = None
    #: What a CaseTestExpr stands for, and the Params of the sublink being tested.
    tested: Value | None = None
    sublink_columns: list[Value] = field(default_factory=list)
    #: False where the scans can be given no more columns.
    may_derive: bool = True
    #: The elements of constant arrays, by the node's identity: pruning needs them again.
    lists: dict[int, list[Value] | None] = field(default_factory=dict)

    @property
    def reads_sorted_rows(self) -> bool:
        """Postgres keeps a subquery's order wherever it can, and people rely on that."""
        return any(isinstance(item, Subquery) and item.is_sorted for item in self.sources.values())

    def up(self, levels: int) -> "Scope":
        scope = self
        for _ in range(levels):
            if scope.parent is None:
                raise Unpushable("reference to an outer query")
            scope = scope.parent
        return scope

    def below(self, query: Node) -> "Scope":
        return Scope(self.context, query, self, self.translate, self.scans, self.additions)

    def selecting(self, columns: list[Value], source: str) -> Relation:
        """A plain SELECT, to which the query above can add what it derives from the columns."""
        if not any(map(derivation_of, columns)):
            return Relation(f"SELECT {select_list(columns)}{source}", columns, [])
        self.additions.append(more := Additions(self.context))
        sql = f"SELECT {select_list(columns)}{more.hole}{source}"
        return Relation(sql, columns, [], additions=more)

    def unnesting(self, element: Value) -> Relation:
        """Whatever is derived from the elements makes their rows too, so they may go unread."""
        self.additions.append(more := Additions(self.context, element))
        return Relation(f"SELECT NULL AS c0{more.hole}", [element], [], additions=more)
