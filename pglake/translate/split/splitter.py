"""Finds the largest fragments of a statement that the sidecar can run, and marks them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile
from math import inf

from pglake.translate.clauses.ordering import target_of
from pglake.translate.clauses.query import to_sql
from pglake.translate.clauses.spatial_pruning import boxed_tables
from pglake.translate.expressions.scope import ROW_ID
from pglake.translate.split import common_tables, layers, subqueries
from pglake.translate.split.document_parts import with_document_parts
from pglake.translate.split.group_counts import LEAST_SHRINKING, DistinctShare, GroupCounts, Guess
from pglake.translate.split.inputs import Inputs, Survey
from pglake.translate.split.layers import Cut
from pglake.translate.split.lookups import Lookups, is_streamed
from pglake.translate.split.probe import Probe
from pglake.translate.split.reductions import Reducer, Reduction, is_reducible
from pglake.translate.tree import building
from pglake.translate.tree.catalog import Catalog
from pglake.translate.tree.environment import Environment, Translation, Unpushable
from pglake.translate.tree.equivalents import with_equivalent
from pglake.translate.tree.nodes import Node, walk
from pglake.translate.tree.queries import (
    DELETE,
    EXISTS,
    FRAGMENT,
    FULL_JOIN,
    INNER_JOIN,
    RELATION,
    SELECT,
    UPDATE,
    WITH_TIES,
    Maker,
    collation_of,
    conjuncts,
    contains,
    from_clause,
    members,
    own_vars,
    refers_outside,
    used_vars,
    with_fields,
)
from pglake.translate.tree.row_security import as_plain_query

#: From this many rows in a group on, a reduction is not compared with lookups.
_AMPLE_SHRINKING = 10
_MOST_REPEATED_GROUPS = 20_000
#: What the planner is told to expect of a LIMIT and its ties.
_FIRST_ROWS = 1000
_FEWEST_FIRST_KEYS = 20
_REGROUPING = ("hasAggs", "groupClause", "distinctClause", "windowClause")
#: Reductions and lookups translate each term several times, which would take seconds beyond this.
_MOST_FILTER_NODES = 2000


class Splitter:
    def __init__(
        self, environment: Environment, survey: Survey, make: Maker, distinct_share: DistinctShare
    ) -> None:
        self._environment = environment
        self._catalog = Catalog(environment)
        self._survey = survey
        self._make = make
        self._inputs = Inputs(survey, make, self._translate)
        self._probe = Probe(environment, make)
        self._counts = GroupCounts(survey, make, distinct_share)
        self._lookups = Lookups(
            survey, make, self._catalog, self._probe, self._counts, self._inputs
        )
        self._found = self._may_stop_early = False
        #: What keeps some of the statement's work in Postgres.
        self.reasons: dict[str, None] = {}

    def split(self, statement: Node) -> Node | None:
        """The statement with its fragments marked, or None if it has none."""
        self._may_stop_early = any(
            node.get("limitCount") or node.get("subLinkType") == EXISTS for node in walk(statement)
        )
        result = self._split(statement, is_top=True)
        return result if self._found else None

    def _split(self, query: Node, is_top: bool = False) -> Node:
        if query.querySource == FRAGMENT or not self._survey.reads_iceberg(query):
            return query
        is_select = query.commandType == SELECT and not query.rowMarks
        if is_select and is_top and layers.shows_quotients(query):
            for cut in islice(self._cuts(query), 1):
                with suppress(Unpushable):
                    lower, finish = cut()
                    return finish(self._fragment(lower))
        # Postgres merges a plain scan into the query above, whose filters then reach the sidecar.
        if is_select and (is_top or not _is_plain_scan(query)):
            with suppress(Unpushable):
                return self._fragment(query)
        query = common_tables.inlined(query, self._make, self._survey.is_pure)
        if is_select and (divided := self._divided(query, is_top) or self._unsorted(query)):
            if divided.querySource == FRAGMENT:
                return divided
            query = divided
        elif query.commandType in (SELECT, UPDATE, DELETE) and not query.rowMarks:
            query = self._split_joins(query, is_top)
        return with_fields(query, lambda node: self._split(node) if node.tag == "QUERY" else None)

    def _divided(self, query: Node, is_top: bool) -> Node | None:
        """The query with more than some of its joins in a fragment."""
        if layered := self._first_rows(query) or self._layered(self._cuts(query), self._fragment):
            return layered
        if query.hasModifyingCTE or not self._survey.is_pure([query.jointree, query.rtable]):
            return None
        if any(True for _ in islice(walk(query.jointree), _MOST_FILTER_NODES, None)):
            return None
        query = subqueries.merged(query, self._make, self._survey.reads_iceberg)
        reduction, guess = self._reduction(query)
        looked_up = partial(self._with_lookups, query, is_top)
        if not (reduction and guess.shrinks(LEAST_SHRINKING)):
            return looked_up(inf)
        # Lookups read the table twice, which pays only if Postgres then has far less to do.
        if not guess.shrinks(_AMPLE_SHRINKING) and (
            fewer := looked_up(guess.groups / _AMPLE_SHRINKING)
        ):
            return fewer
        return self._reduced(reduction, guess) or looked_up(inf)

    def _first_rows(self, query: Node) -> Node | None:
        """For a LIMIT and an order whose first keys need no collation: only their ties do."""
        if not query.limitCount or query.hasDistinctOn or query.hasTargetSRFs:
            return None
        with suppress(Unpushable):
            order = list(
                takewhile(partial(self._needs_no_collation, query), query.sortClause or [])
            )
            if order and order != query.sortClause and not self._has_many_ties(query, order):
                lower, finish = self._below_sorting(query)
                limit = {"limitCount": query.limitCount, "limitOption": WITH_TIES}
                first, _ = self._checked(lower.replace(sortClause=order, **limit))
                first = first.replace(limitCount=building.rows_needed(self._make, query))
                return finish(self._marked(with_equivalent(lower, first, self._make, _FIRST_ROWS)))
        return None

    def _has_many_ties(self, query: Node, order: list[Node]) -> bool:
        """Among rows of tables, which lookups or parallel workers would then sort sooner."""
        if not query.jointree.fromlist or any(map(query.get, _REGROUPING)):
            return False
        keys = [target_of(clause, query.targetList).expr for clause in order]
        return self._counts.guess(query, keys).groups < _FEWEST_FIRST_KEYS

    def _needs_no_collation(self, query: Node, clause: Node) -> bool:
        collation = collation_of(target_of(clause, query.targetList).expr)
        return not collation or self._catalog.collation(collation).byte_order

    def _unsorted(self, query: Node) -> Node | None:
        """All but the final sort, of a query whose parts would otherwise be joined in Postgres."""
        if not query.sortClause or query.hasTargetSRFs or _is_of_one_table(query):
            return None
        return self._layered([partial(self._below_sorting, query)], self._fragment)

    def _below_sorting(self, query: Node) -> Cut:
        return layers.below_sorting(query, self._make, self._catalog.collation)

    def _layered(
        self, cuts: Iterable[Callable[[], Cut]], as_fragment: Callable[[Node], Node]
    ) -> Node | None:
        for cut in cuts:
            with suppress(Unpushable):
                lower, finish = cut()
                return finish(as_fragment(lower))
        return None

    def _reduction(self, query: Node) -> tuple[Reduction | None, Guess]:
        """Of the FROM items that are joined with the largest table."""
        if is_reducible(query) and self._survey.is_pure([query.targetList, query.havingQual]):
            query = self._flattened(query)

            def size(group: tuple[list[Node], list[Node]]) -> float:
                return max(self._counts.rows(query.rtable[n - 1]) for n in members(group[0]))

            with suppress(Unpushable):
                for items, filters in sorted(self._groups(query), key=size)[-1:]:
                    reducer = Reducer(query, items, filters, self._probe, self._catalog, self._make)
                    reduction = reducer.reduction()
                    guess = self._counts.guess(reduction.grouped, reduction.keys)
                    # Postgres goes through all the groups again for each outer row.
                    if guess.groups <= _MOST_REPEATED_GROUPS or not refers_outside(query):
                        return reduction, guess
        return None, Guess(0, 0)

    def _reduced(self, reduction: Reduction, guess: Guess) -> Node | None:
        with suppress(Unpushable):
            grouped, translation = self._checked(reduction.grouped)
            rows = reduction.guarded if translation.fallible else reduction.ungrouped
            fragment = with_equivalent(rows, grouped, self._make, guess.groups)
            return reduction.finish(self._marked(fragment))
        return None

    def _with_lookups(self, query: Node, is_top: bool, most_groups: float) -> Node | None:
        def as_fragment(lower: Node) -> Node:
            equivalent, _ = self._checked(self._lookups.added_to(lower, most_groups))
            return self._marked(with_equivalent(lower, equivalent, self._make))

        # Postgres may be done long before the lookups have been through a whole table.
        may_stop = query.limitCount or (self._may_stop_early and not is_top)
        if may_stop and is_streamed(query):
            return None
        # A scan's other filters may leave so few rows that a second scan would double the time.
        filters = conjuncts(query.jointree.quals)
        if _is_plain_scan(query) and (not is_top or any(map(self._probe.is_pushable, filters))):
            return None
        cuts = list(self._cuts(query))
        if query.distinctClause or (query.setOperations and not query.setOperations.all):
            cuts.append(lambda: Cut(query, lambda fragment: fragment))
        if query.jointree.fromlist:
            items = query.jointree.fromlist
            cuts.append(partial(layers.below_joins, query, self._make, items, filters))
        return self._layered(cuts, as_fragment)

    def _cuts(self, query: Node) -> Iterator[Callable[[], Cut]]:
        """The ways to leave only the upper clauses to Postgres, the best first."""
        if query.hasModifyingCTE:
            return
        below_sorting = partial(self._below_sorting, query)
        if query.setOperations:
            yield from [below_sorting] if query.sortClause else []
            return
        is_ordered = query.sortClause or query.limitCount or query.windowClause
        # Postgres evaluates the select list for the rows that OFFSET skips.
        skips_effects = query.limitOffset and not self._survey.is_pure(query.targetList)
        if is_ordered and not (query.hasTargetSRFs or skips_effects):
            yield partial(layers.below_select_list, query, self._make)
        if query.sortClause and (query.distinctClause or query.windowClause):
            yield below_sorting
        if query.hasAggs or query.groupClause:
            terms = conjuncts(query.havingQual)
            pushed = [term for term in terms if self._can_filter_groups(query, term)]
            kept = [term for term in terms if term not in pushed]
            yield partial(layers.below_ordering, query, self._make, pushed, kept)

    def _can_filter_groups(self, query: Node, term: Node) -> bool:
        try:
            bare = query.replace(
                targetList=[t for t in query.targetList or [] if t.ressortgroupref]
            )
            return self._is_pushable(layers.below_ordering(bare, self._make, [term], []).lower)
        except Unpushable:
            return False

    def _split_joins(self, query: Node, is_top: bool) -> Node:
        """Make a fragment of each connected group of FROM items."""
        query = self._flattened(query)
        while True:
            for items, filters in self._groups(query):
                is_join = len(members(items)) > 1 or contains(filters, "SUBLINK")
                with suppress(Unpushable):
                    cut = None
                    if is_join or self._scan_may_be_fragment(query, is_top):
                        cut = with_document_parts(query, self._make, items, filters, self._probe)
                    if is_join and not cut:
                        cut = layers.below_joins(query, self._make, items, filters)
                    if cut:
                        query = cut.finish(self._fragment(cut.lower))
                        break
            else:
                return query

    def _scan_may_be_fragment(self, query: Node, is_top: bool) -> bool:
        """Not if Postgres could narrow it by a join's keys or an outer filter, or end it early."""
        if not _is_of_one_table(query) or (_is_plain_scan(query) and not is_top):
            return False
        return not (self._may_stop_early and is_streamed(query))

    def _flattened(self, query: Node) -> Node:
        """The query with its outermost inner joins as a FROM list."""
        named = {var.varno for var in used_vars(query)}
        entries, items = list(query.rtable or []), []
        filters, waiting = conjuncts(query.jointree.quals), list(query.jointree.fromlist or [])
        while waiting:
            item = waiting.pop(0)
            if item.tag == "JOINEXPR" and item.jointype == INNER_JOIN and item.rtindex not in named:
                waiting[:0] = [item.larg, item.rarg]
                filters += conjuncts(item.quals)
                entries[item.rtindex - 1] = self._make.unused_entry
            else:
                items.append(item)
        return query.replace(rtable=entries, jointree=from_clause(items, filters))

    def _groups(self, query: Node) -> list[tuple[list[Node], list[Node]]]:
        """The pushable FROM items that pushable filters connect, with those filters."""
        # Only a table's own scan skips files by their bounding boxes.
        boxed = boxed_tables(query, self._catalog)

        def can_push(items: list[Node], filters: list[Node]) -> bool:
            inside = members(items)
            entries = [query.rtable[index - 1] for index in inside]
            return (
                query.resultRelation not in inside
                and not inside & boxed
                and all(var.varno in inside for var in own_vars([items, filters, entries]))
                and not any(_is_fragment(entry) for entry in entries)
                and self._is_pushable(layers.select_from(query, self._make, items, filters))
            )

        items = [item for item in query.jointree.fromlist if can_push([item], [])]
        groups: list[tuple[list[Node], list[Node]]] = [([item], []) for item in items]
        for term in conjuncts(query.jointree.quals):
            read = {var.varno for var in own_vars(term)}
            touched = [item for item in items if members(item) & read]
            if touched and can_push(touched, [term]):
                joined = [group for group in groups if members(group[0]) & read]
                groups = [group for group in groups if group not in joined]
                filters = [other for group in joined for other in group[1]]
                groups.append(([item for group in joined for item in group[0]], [*filters, term]))
        return groups

    def _translate(self, query: Node) -> Translation:
        for node in walk(query):
            # Postgres ends an endless recursion once it has enough rows.
            if self._may_stop_early and node.get("hasRecursive"):
                raise Unpushable("recursive query beside LIMIT or EXISTS")
            # Postgres can plan one only if a filter further up makes another kind of join of it.
            if (
                node.get("jointype") == FULL_JOIN
                and node.tag == "JOINEXPR"
                and self._lacks_key(node)
            ):
                raise Unpushable("FULL JOIN without an equality of its two sides")
        translation = to_sql(as_plain_query(query), self._environment)
        if any(ROW_ID in scan.attnums for scan in translation.scans):
            raise Unpushable("ctid")
        return translation

    def _lacks_key(self, join: Node) -> bool:
        left, right = members(join.larg), members(join.rarg)

        def is_key(term: Node) -> bool:
            if term.tag != "OPEXPR" or self._catalog.operator(term.opno).name != "=":
                return False
            a, b = ({var.varno for var in own_vars(side)} for side in term.args)
            return bool(a and b) and ((a <= left and b <= right) or (a <= right and b <= left))

        return bool(own_vars(join.quals)) and not any(map(is_key, conjuncts(join.quals)))

    def _runnable(self, query: Node) -> tuple[Node, Translation]:
        """The query as the sidecar would run it, with inputs if it needs them."""
        if refers_outside(query):
            raise Unpushable("a reference to an outer query")
        try:
            return query, self._translate(query)
        except Unpushable:
            pass
        try:
            query = self._inputs.added_to(query)
            return query, self._translate(query)
        except Unpushable as reason:
            self.reasons[str(reason)] = None
            raise

    def _is_pushable(self, query: Node) -> bool:
        try:
            self._runnable(query)
        except Unpushable:
            return False
        return True

    def _checked(self, query: Node) -> tuple[Node, Translation]:
        query, translation = self._runnable(query)
        if not any(self._survey.is_iceberg(scan.entry) for scan in translation.scans):
            raise Unpushable("no Iceberg table")
        return query, translation

    def _marked(self, query: Node) -> Node:
        self._found = True
        return query.replace(querySource=FRAGMENT)

    def _fragment(self, query: Node) -> Node:
        return self._marked(self._checked(query)[0])


def _is_fragment(entry: Node) -> bool:
    return entry.get("subquery") is not None and entry.subquery.querySource == FRAGMENT


def _is_of_one_table(query: Node) -> bool:
    return [query.rtable[index - 1].rtekind for index in members(query.jointree)] == [RELATION]


def _is_plain_scan(query: Node) -> bool:
    more = ("sortClause", "limitCount", "setOperations", "hasSubLinks", "cteList")
    return len(members(query.jointree)) < 2 and not any(map(query.get, _REGROUPING + more))
