"""Handlers that split, translate and explain queries. docs/queries.md has the outline."""

import json
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

from pglake.predicates import all_of
from pglake.protocol import Request
from pglake.translate.clauses.query import to_sql
from pglake.translate.clauses.spatial_pruning import restriction
from pglake.translate.split.inputs import Survey
from pglake.translate.split.splitter import Splitter
from pglake.translate.tree.datums import decode
from pglake.translate.tree.environment import Translation, Unpushable, faults_as_unpushable
from pglake.translate.tree.nodes import Node, parse, text_of, write
from pglake.translate.tree.queries import SUBQUERY, Maker, conjuncts, from_clause, outputs
from pglake.translate.tree.row_security import as_plain_query
from pglake_sidecar.lru import Lru
from pglake_sidecar.query.samples import Samples
from pglake_sidecar.query.sources import QuerySources, UnknownValue
from pglake_sidecar.query.templates import from_template
from pglake_sidecar.services import Services
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler

_CACHED_BYTES = 16 << 20


class _Choice(NamedTuple):
    translation: Translation
    #: Why some filters are left to Postgres.
    reasons: list[str]
    size: int


_splits: Lru[Hashable, tuple[bytes, int]] = Lru(_CACHED_BYTES, lambda split: split[1])
_trees: Lru[str, tuple[Node, int]] = Lru(_CACHED_BYTES, lambda tree: tree[1])
_choices: Lru[Hashable, _Choice] = Lru(_CACHED_BYTES, lambda choice: choice.size)


def parsed(shape: str) -> Node:
    """Ready for the translator. It is shared, so nobody may change it."""
    if cached := _trees.get(shape):
        return cached[0]
    with faults_as_unpushable():
        return _trees.put(shape, (as_plain_query(parse(shape)), 4 * len(shape)))[0]


def _reply(**members: list[str]) -> bytes:
    """Unescaped, since a SQL_ASCII database cannot read escapes beyond ASCII."""
    return json.dumps(members, ensure_ascii=False).encode()


@handler("plan")
def plan(request: Request, services: Services, backend: Backend) -> bytes:
    """Answers with the statement in which fragments are marked, if it has any."""
    sources = QuerySources(request, services, backend)
    survey = Survey({}, {}, frozenset(request["volatile"]), {})
    for relid, with_children, rows in request["relations"]:
        if rows == "iceberg" and relid in sources.tables:
            # Rounded, so that a split stays cached while the table changes.
            rows = 1 << sources.tables[relid].live_rows.bit_length()
            survey.iceberg[relid, bool(with_children)] = rows
        elif isinstance(rows, int):
            survey.heap[relid, bool(with_children)] = rows
    key = request["shape"], request["families"], repr(survey), sources.signature
    if cached := _splits.get(key):
        return cached[0]
    for parent, *members in parse(request["families"]) or []:
        survey.families[decode(parent.consttype, parent.constvalue.data)] = members
    samples = Samples(sources, services.engine, backend.work)
    splitter = Splitter(sources, survey, Maker(parse(request["blanks"])), samples.distinct_share)
    try:
        with faults_as_unpushable():
            query = splitter.split(parse(request["shape"]))
            reply = _reply(query=[write(query)] if query else [], reasons=list(splitter.reasons))
    except Unpushable as reason:
        reply = _reply(reasons=[str(reason)])
    _splits.put(key, (reply, 2 * len(request["shape"])))
    return reply


@handler("filters")
def filters(request: Request, services: Services, backend: Backend) -> bytes:
    """For the planner: the positions of a scan's filters that the sidecar would apply."""
    sources = QuerySources(request, services, backend)

    def is_applied(term: Node) -> bool:
        with suppress(Unpushable):
            to_sql(scan.replace(jointree=from_clause(scan.jointree.fromlist, [term])), sources)
            return True
        return False

    scan = parsed(request["shape"])
    terms = enumerate(conjuncts(scan.jointree.quals))
    return _reply(applied=[str(position) for position, term in terms if is_applied(term)])


@handler("explain")
def explain(request: Request, services: Services, backend: Backend) -> bytes:
    sources = QuerySources(request, services, backend)
    try:
        translation, reasons, _ = choose(request, sources)
        query = sources.bind(translation)
    except Unpushable as reason:
        return _reply(reasons=[str(reason)])
    counts = [scan.counts(query.settings, backend.work.check_cancelled) for scan in query.scans]
    names = [text_of(scan.entry.eref.aliasname) for scan in translation.scans]
    files = [str(sum(column)) for column in zip(*counts, strict=True)]
    return _reply(sql=[translation.fill(names)], files=files, reasons=reasons)


def choose(request: Request, sources: QuerySources) -> _Choice:
    key = request["shape"], sources.signature
    if choice := _choices.get(key):
        return choice
    scan = parsed(request["shape"])

    def whole(scan: Node) -> Translation:
        return _with_filters(scan, sources, conjuncts(scan.jointree.quals))

    if translation := from_template(request["shape"], scan, sources, whole):
        choice = _Choice(translation, [], 0)
    else:
        choice = translate(scan, sources, may_fail=True)
    size = len(request["shape"]) + 4 * len(choice.translation.sql)
    return _choices.put(key, choice._replace(size=size)) if sources.is_cacheable else choice


def is_fragment(scan: Node) -> bool:
    return bool(scan.rtable[0].rtekind == SUBQUERY)


def _with_filters(scan: Node, sources: QuerySources, filters: list[Node]) -> Translation:
    has_all = len(filters) == len(conjuncts(scan.jointree.quals))
    query = scan.replace(
        jointree=from_clause(scan.jointree.fromlist, filters),
        limitCount=scan.limitCount if has_all else None,
    )
    fragment = scan.rtable[0].get("subquery")
    if fragment and not filters and len(outputs(fragment)) == len(outputs(scan)):
        query = query if query.limitCount else fragment
    return to_sql(query, sources)


def translate(
    scan: Node, sources: QuerySources, *, may_fail: bool, may_filter: bool = True
) -> _Choice:
    """A scan reads a table or a fragment, and offers filters that may be left out."""
    offered = conjuncts(scan.jointree.quals)
    reasons = []

    def accepts(term: Node) -> bool:
        try:
            return not _with_filters(scan, sources, [term]).fallible or may_fail
        except UnknownValue:
            return False
        except Unpushable as reason:
            reasons.append(str(reason))
            return False

    if may_fail and offered:
        try:
            return _Choice(_with_filters(scan, sources, offered), [], 0)
        except Unpushable:
            pass
    accepted = [term for term in offered if may_filter and accepts(term)]
    translation = _with_filters(scan, sources, accepted)
    if not is_fragment(scan):
        (table,) = translation.scans
        boxes = (restriction(term, sources) for term in offered if term not in accepted)
        table = table._replace(predicate=all_of(table.predicate, *boxes))
        translation = translation._replace(scans=[table])
    return _Choice(translation, reasons, 0)
