"""Lets the sidecar look up what only Postgres can work out, in an input with a row for each value.

The input has the distinct values of an expression's operands in one table, and its result for
each. For an order of text, the result is a rank. All else stays in the sidecar, whatever it is.
The query that comes of this is an equivalent, since it evaluates more than the statement may.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from pglake.translate.split.group_counts import LEAST_SHRINKING, GroupCounts
from pglake.translate.split.inputs import Inputs, Survey, own_filters
from pglake.translate.split.probe import Probe, is_whole
from pglake.translate.tree import building, oids
from pglake.translate.tree.catalog import Catalog
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.nodes import Node, transform, walk
from pglake.translate.tree.queries import (
    EXISTS,
    FRAGMENT,
    GROUP,
    Maker,
    collation_of,
    conjuncts,
    contains,
    from_clause,
    group_keys,
    meaning,
    members,
    nested,
    never_null_extended,
    own_vars,
    parts,
    reference,
    type_of,
    with_fields,
)

#: A lookup costs a second scan, and its rows go to Postgres and back.
_SHRINKING = 8
#: The operators = and < of the types whose equal values cannot be told apart.
_OPERATORS = {
    oids.BOOL: (91, 58),
    oids.BYTEA: (1955, 1957),
    oids.INT2: (94, 95),
    oids.INT4: (96, 97),
    oids.INT8: (410, 412),
    oids.TEXT: (98, 664),
    oids.VARCHAR: (98, 664),
    oids.DATE: (1093, 1095),
    oids.TIME: (1108, 1110),
    oids.TIMESTAMP: (2060, 2062),
    oids.TIMESTAMPTZ: (1320, 1322),
    oids.UUID: (2972, 2974),
}
#: The same, if a column's modifier gives all its values one scale or one length.
_OPERATORS_WITH_TYPMOD = {oids.NUMERIC: (1752, 1754), oids.BPCHAR: (1054, 1058)}
_ENUM_OPERATORS = (3516, 3518)
_TEXT_EXTREMES = (2129, 2145)
_CONCATENATE, _SUBSTR, _BIGINT_TO_INT4 = 1258, 883, 480
#: No input has 10 to this power of rows.
_RANK_DIGITS = 10
_NOT_OF_ONE_ROW = ("SUBLINK", "AGGREF", "WINDOWFUNC", "GROUPINGFUNC")
_CHANGE_ROW_COUNT = ("distinctClause", "groupClause", "groupingSets", "hasAggs", "windowClause")


class _Attempt(NamedTuple):
    most_groups: float
    #: By the meaning of their queries.
    inputs: dict[str, Node]


class Lookups:
    def __init__(
        self,
        survey: Survey,
        make: Maker,
        catalog: Catalog,
        probe: Probe,
        counts: GroupCounts,
        inputs: Inputs,
    ) -> None:
        self.survey, self.make, self.catalog = survey, make, catalog
        self.probe, self.counts, self.inputs = probe, counts, inputs

    def added_to(self, query: Node, most_groups: float) -> Node:
        """What cannot be looked up, or has too many distinct operands, stays as it is."""
        attempt = _Attempt(most_groups, {})
        result = _Level(self, query, attempt).rewritten()
        if not attempt.inputs:
            raise Unpushable("nothing to look up")
        return result


def is_streamed(query: Node) -> bool:
    """Whether Postgres has its first rows before it has read them all."""
    return not any(map(query.get, ("sortClause", "hasAggs", "groupClause")))


class _Level:
    """One level of the query."""

    def __init__(
        self, lookups: Lookups, query: Node, attempt: _Attempt, *, joins: bool = True
    ) -> None:
        self._lookups, self._query, self._attempt = lookups, query, attempt
        #: Inputs with their join conditions. An ON clause would not see them, and has subqueries.
        self._joined: dict[tuple[Any, ...], list[Node]] | None = {} if joins else None
        self._make, self._probe = lookups.make, lookups.probe
        self._resolved: dict[str, Node] = {}

    def rewritten(self) -> Node:
        query = self._query
        if query.querySource >= FRAGMENT or (query.limitCount and is_streamed(query)):
            return query
        keys = {meaning(key): self._resolve(key) for key in group_keys(query)}

        def above_grouping(node: Node) -> Node | None:
            if node.tag in ("AGGREF", "SUBLINK"):
                return self._resolve(node)
            return keys.get(meaning(node))

        def of_rows(node: Node) -> Node | None:
            return None if node.tag == "TARGETENTRY" else self._resolve(node)

        in_joins = _Level(self._lookups, query, self._attempt, joins=False)

        def item(node: Node) -> Node:
            if node.tag != "JOINEXPR":
                return node
            quals = node.quals and in_joins._resolve(node.quals)
            return node.replace(larg=item(node.larg), rarg=item(node.rarg), quals=quals)

        def entry(node: Node) -> Node:
            if node.rtekind == GROUP:
                return node.replace(groupexprs=[keys[meaning(key)] for key in node.groupexprs])
            return (
                node.replace(subquery=self._below(node.subquery)) if node.get("subquery") else node
            )

        is_grouped = query.hasAggs or query.groupClause
        result = query.replace(
            cteList=query.cteList
            and [cte.replace(ctequery=self._below(cte.ctequery)) for cte in query.cteList],
            rtable=[entry(node) for node in query.rtable or []],
            jointree=from_clause(
                map(item, query.jointree.fromlist or []),
                [self._resolve(term) for term in conjuncts(query.jointree.quals)],
            ),
            targetList=transform(query.targetList, above_grouping if is_grouped else of_rows),
            havingQual=transform(query.havingQual, above_grouping),
        )
        if not (is_grouped or query.setOperations) and query.targetList:
            targets, ranked = query.targetList, result.targetList
            result.sortClause = self._by_ranks(query.sortClause, targets, ranked, is_result=True)
            result.windowClause = query.windowClause and [
                window.replace(orderClause=self._by_ranks(window.orderClause, targets, ranked))
                for window in query.windowClause
            ]
        self._join_inputs(result)
        return result

    def _join_inputs(self, result: Node) -> None:
        """Each row that the query needs has one match. Some inputs have turned out to be unused."""
        used = {var.varno for var in own_vars(parts(result))}
        items, filters = result.jointree.fromlist, conjuncts(result.jointree.quals)
        for index, ((source, *_), tests) in enumerate(
            (self._joined or {}).items(), len(result.rtable) + 1
        ):
            if index in used:
                items, filters = [*items, reference(index)], filters + tests
            result.rtable.append(
                self._make.subquery_entry(source) if index in used else self._make.unused_entry
            )
        result.jointree = from_clause(items, filters)

    def _below(self, query: Node) -> Node:
        return _Level(self._lookups, query, self._attempt).rewritten()

    def _resolve(self, node: Node) -> Node:
        key = meaning(node)
        if key not in self._resolved:
            self._resolved[key] = self._with_lookups(node)
        return self._resolved[key]

    def _with_lookups(self, node: Node) -> Node:
        """The smallest expressions that will do are looked up, as they have the fewest operands."""
        if node.tag == "QUERY":
            return self._below(node)
        if not contains(node, "VAR") or node.tag == "VAR":
            return node
        if node.tag == "SUBLINK" and node.subLinkType == EXISTS and not own_vars(node):
            return node
        if not contains(node, *_NOT_OF_ONE_ROW) and self._probe.is_pushable(node):
            return node
        function = node.get("aggfnoid", node.get("winfnoid"))
        if function in _TEXT_EXTREMES and not node.get("agglevelsup"):
            with suppress(Unpushable):
                return self._extreme(node)
        result = with_fields(node, self._resolve)
        if node.tag == "AGGREF" and node.aggorder and not (node.aggdistinct or node.aggdirectargs):
            result.aggorder = self._by_ranks(node.aggorder, node.args, result.args)
        if self._probe.is_pushable(result):
            return result
        with suppress(Unpushable):
            return self._value_of(node)
        return result

    def _value_of(self, node: Node) -> Node:
        type_of(node)
        keys, distinct, value = self._operands(node, _SHRINKING)
        return self._lookup(keys, self._beside(distinct, value))

    def _operands(self, node: Node, shrinking: int) -> tuple[list[Node], Node, Node]:
        """The keys, the query for their distinct values, and the expression over that query."""
        index, keys = self._entry_of(node), dict[str, Node]()

        def over_keys(inner: Node) -> Node | None:
            if not contains(inner, "VAR"):
                return inner
            if inner.tag != "VAR" and not self._is_key(inner, index):
                return None
            keys.setdefault(meaning(inner), inner)
            return self._make.typed_var(1, list(keys).index(meaning(inner)) + 1, inner)

        value = transform(node, over_keys)
        return list(keys.values()), self._distinct(index, list(keys.values()), shrinking), value

    def _extreme(self, call: Node) -> Node:
        """min or max of texts, each with its rank written before it."""
        make, is_window = self._make, call.tag == "WINDOWFUNC"
        text = call.args[0] if is_window else call.args[0].expr
        padded = building.plus(make, make.dense_rank, building.bigint(make, 10**_RANK_DIGITS))

        def prefixed(value: Node) -> Node:
            both = make.call(_CONCATENATE, oids.TEXT, building.as_text(padded), value)
            return both.replace(funccollid=building.C_COLLATION)

        ranked = self._rank_of(text, make.key(0, *_OPERATORS[oids.TEXT]), prefixed)
        call = call.replace(
            args=[ranked if is_window else make.target(ranked, 1)],
            inputcollid=building.C_COLLATION,
            aggfilter=call.aggfilter and self._resolve(call.aggfilter),
        )
        if not is_window:
            call.aggdistinct = call.aggorder = None
        start = make.call(_BIGINT_TO_INT4, oids.INT4, building.bigint(make, _RANK_DIGITS + 2))
        return make.call(_SUBSTR, oids.TEXT, call, start).replace(funccollid=collation_of(call))

    def _by_ranks(
        self, order: Any, targets: list[Node], ranked: list[Node], *, is_result: bool = False
    ) -> list[Node] | None:
        """An ORDER BY with ranks for texts. Their targets are added to `ranked`."""
        result: list[Node] = []
        for clause in order or []:
            text = next(t.expr for t in targets if t.ressortgroupref == clause.tleSortGroupRef)
            with suppress(Unpushable):
                rank = self._rank_of(text, clause, is_first=is_result and not result)
                number = 1 + max(target.ressortgroupref for target in ranked)
                target = self._make.target(rank, len(ranked) + 1)
                ranked.append(target.replace(ressortgroupref=number, resjunk=True))
                clause = self._make.key(number, *_OPERATORS[oids.INT8])
            result.append(clause)
        return result or None

    def _rank_of(
        self,
        text: Node,
        clause: Node,
        shown: Callable[[Node], Node] | None = None,
        *,
        is_first: bool = False,
    ) -> Node:
        """`shown` makes what is looked up from the text, if that is more than its rank."""
        make, collation = self._make, collation_of(text)
        if not collation or self._lookups.catalog.collation(collation).byte_order:
            raise Unpushable("an order that needs no ranks")
        index, order = self._entry_of(text), [clause.replace(tleSortGroupRef=1)]
        limit = is_first and self._is_key(text, index) and self._rows_needed(index)
        keys, distinct, value = self._operands(text, LEAST_SHRINKING if limit else _SHRINKING)
        if limit:
            # The other texts get no rank, and so come last.
            distinct = distinct.replace(sortClause=order, limitCount=limit)
        ranks = self._beside(distinct, shown(value) if shown else make.dense_rank)
        sorted_by = make.target(value, len(ranks.targetList) + 1)
        ranks.targetList.append(sorted_by.replace(ressortgroupref=1, resjunk=True))
        ranks = ranks.replace(windowClause=[make.window(order)], hasWindowFuncs=True)
        return self._lookup(keys, ranks)

    def _rows_needed(self, index: int) -> Node | None:
        """A limit on the entry's rows, if each row that passes its filters is one of the result."""
        query = self._query
        is_alone = members(query.jointree) == {index} and not any(map(query.get, _CHANGE_ROW_COUNT))
        if not is_alone or self._filters(index) != conjuncts(query.jointree.quals):
            return None
        if not query.limitCount or contains([query.limitCount, query.limitOffset], "VAR", "QUERY"):
            return None
        return building.rows_needed(self._make, query)

    def _entry_of(self, node: Node) -> int:
        """The table on whose single rows the expression depends."""
        survey, query = self._lookups.survey, self._query
        places = {(n.varno, n.varlevelsup, n.varattno > 0) for n in walk(node) if n.tag == "VAR"}
        returns_set = any(n.get("funcretset") or n.get("opretset") for n in walk(node))
        if len(places) != 1 or contains(node, *_NOT_OF_ONE_ROW) or returns_set:
            raise Unpushable("an expression that is not of one table's rows")
        [(index, levels, is_column)] = places
        if levels or not (is_column and is_whole(node) and survey.is_pure(node)):
            raise Unpushable("an expression that cannot be looked up")
        entry = query.rtable[index - 1]
        if not (survey.is_iceberg(entry) or survey.is_parent(entry) or survey.is_dimension(entry)):
            raise Unpushable("an expression of a subquery, or of a large heap table")
        if entry.tablesample and not survey.is_iceberg(entry):
            raise Unpushable("TABLESAMPLE")
        if any(n.get("relkind") == "f" for n in walk([entry, survey.families.get(entry.relid)])):
            raise Unpushable("a foreign table, whose files may change between two scans")
        return int(index)

    def _operators(self, key: Node) -> tuple[int, int]:
        catalog, type_oid = self._lookups.catalog, type_of(key)
        if collation := collation_of(key):
            catalog.collation(collation)
        if type_oid in _OPERATORS:
            return _OPERATORS[type_oid]
        if type_oid in _OPERATORS_WITH_TYPMOD and key.get("vartypmod", -1) > 0:
            return _OPERATORS_WITH_TYPMOD[type_oid]
        if catalog.type(type_oid).is_enum and catalog.type(type_oid).oid == type_oid:
            return _ENUM_OPERATORS
        raise Unpushable("a type whose equal values may differ")

    def _is_key(self, node: Node, index: int) -> bool:
        """Of the rows that an outer join adds, only the plain columns are known: all are null."""
        is_plain = node.tag == "VAR" or index in never_null_extended(self._query.jointree)
        try:
            return is_plain and self._probe.is_pushable(node) and bool(self._operators(node))
        except Unpushable:
            return False

    def _filters(self, index: int) -> list[Node]:
        terms = own_filters(self._query, index, self._lookups.survey)
        return [term for term in terms if self._probe.is_pushable(term)]

    def _distinct(self, index: int, keys: list[Node], shrinking: int) -> Node:
        """The query for the distinct values of some keys."""
        make, query = self._make, self._query
        clauses = [make.key(n, *self._operators(key)) for n, key in enumerate(keys, 1)]
        alone = query.replace(jointree=from_clause([reference(index)], []))
        guess = self._lookups.counts.guess(alone, keys)
        if not guess.shrinks(shrinking) or guess.groups > self._attempt.most_groups:
            raise Unpushable("values that are mostly distinct")

        def renumber(node: Node) -> Node | None:
            return make.var(1, node.varattno, node) if node.tag == "VAR" else None

        entry = query.rtable[index - 1]
        if contains(entry.securityQuals, "SUBLINK"):
            raise Unpushable("row security with a subquery")
        entry = entry.replace(securityQuals=transform(entry.securityQuals, renumber))
        tree = from_clause([reference(1)], transform(self._filters(index), renumber))
        rows = make.select(transform(keys, renumber), [entry], tree, query)
        rows = rows.replace(cteList=None, hasRecursive=False, hasSubLinks=False)
        if index not in never_null_extended(query.jointree):
            nulls = make.select(
                [building.null_like(make, k) for k in keys], [], from_clause([], [])
            )
            rows = make.select_all(make.union_all([rows, nulls]))
        for target in rows.targetList:
            target.ressortgroupref = target.resno
        return rows.replace(groupClause=clauses)

    def _beside(self, distinct: Node, value: Node) -> Node:
        """The keys, and then the value."""
        query = self._make.select_all(distinct)
        query.targetList.append(self._make.target(value, len(query.targetList) + 1))
        return query

    def _lookup(self, keys: list[Node], rows: Node) -> Node:
        make, inputs = self._make, self._attempt.inputs
        if meaning(rows) not in inputs:
            inputs[meaning(rows)] = self._lookups.inputs.as_input(make.select_all(rows))
        source = inputs[meaning(rows)]

        def matched(index: int, sought: list[Node]) -> tuple[Node, list[Node]]:
            *columns, value = (t.expr.replace(varno=index) for t in source.targetList)
            return value, list(map(building.is_not_distinct, columns, sought))

        if self._joined is None:
            value, tests = matched(1, [nested(key, 1) for key in keys])
            tree = from_clause([reference(1)], tests)
            return building.scalar_subquery(
                make.select([value], [make.subquery_entry(source)], tree)
            )
        join = source, *map(meaning, keys)
        index = len(self._query.rtable) + 1 + [*self._joined, join].index(join)
        value, tests = matched(index, keys)
        self._joined[join] = tests
        return value
