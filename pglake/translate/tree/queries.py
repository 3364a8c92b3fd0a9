"""Reading and rearranging queries, whose nodes refer to enclosing queries by level."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pglake.translate.tree import oids
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.nodes import Node, Numbers, children, transform, walk, write

#: Marks in a Query's `querySource`, as in planner.h. The sidecar runs a fragment. Postgres runs
#: an input, which is part of a fragment, and sends its rows; each has a mark of its own.
FRAGMENT, FIRST_INPUT = 100, 101
#: In a Var's `vartypmod`, as in fragments.c.
_TYPE_TO_FILL_IN = -2

SELECT, UPDATE, INSERT, DELETE = 1, 2, 3, 4
#: The kinds of range table entries.
RELATION, SUBQUERY, JOIN, FUNCTION, VALUES, CTE, RESULT, GROUP = 0, 1, 2, 3, 5, 6, 8, 9
INNER_JOIN, LEFT_JOIN, FULL_JOIN, RIGHT_JOIN = range(4)
UNION, INTERSECT, EXCEPT = 1, 2, 3
WITH_TIES = 1
#: The kinds of sublinks, and of Params.
EXISTS, ALL, ANY, SCALAR = 0, 1, 2, 4
EXTERNAL_PARAM, SUBLINK_PARAM = 0, 2

_DENSE_RANK, _DEFAULT_FRAME = 3102, 0x422

_TESTS = {"BOOLEXPR", "BOOLEANTEST", "NULLTEST", "ROWCOMPAREEXPR", "SCALARARRAYOPEXPR"}
_TYPE_FIELDS = (
    *("aggtype", "array_typeid", "casetype", "coalescetype", "consttype", "funcresulttype"),
    *("minmaxtype", "opresulttype", "paramtype", "refrestype", "resulttype", "vartype"),
    "wintype",
)
#: Fields that do not change what an expression means.
_INCIDENTAL = re.compile(
    r" :(location|list_start|list_end|var\w+syn|\w+format|varnullingrels) (\(b[ \d]*\)|-?\d+)"
)
_LEVEL_FIELDS = {
    "VAR": "varlevelsup",
    "AGGREF": "agglevelsup",
    "GROUPINGFUNC": "agglevelsup",
    "RANGETBLENTRY": "ctelevelsup",
}


def is_input(query: Node | None) -> bool:
    return query is not None and query.querySource >= FIRST_INPUT


def level_of(node: Node) -> int:
    """How many queries out the node refers to, or -1 if it refers to none."""
    level: int = node.get(_LEVEL_FIELDS.get(node.tag, ""), -1)
    return level


def parts(query: Node) -> list[Node]:
    """The nodes directly in a query, which are at depth 0."""
    return list(children(query))


def with_depths(value: Any) -> Iterator[tuple[Node, int]]:
    """Every node, and how many queries lie between it and `value`'s own level."""
    stack = [(node, 0) for node in walk(value, lambda node: False)]
    while stack:
        node, depth = stack.pop()
        yield node, depth
        if node.tag != "RANGETBLENTRY" or node.rtekind != JOIN:
            stack += [(child, depth + (node.tag == "QUERY")) for child in children(node)]


def rewrite(value: Any, change: Callable[[Node, int], Any], depth: int = 0) -> Any:
    """Like `transform`, with each node's depth. Fragments are left as they are."""

    def visit(node: Node) -> Any:
        if (changed := change(node, depth)) is not None or node.tag != "QUERY":
            return changed
        return node if node.querySource == FRAGMENT else rewrite_query(node, change, depth + 1)

    return transform(value, visit)


def rewrite_query(query: Node, change: Callable[[Node, int], Any], depth: int = 0) -> Node:
    return Node("QUERY", **{k: rewrite(v, change, depth) for k, v in vars(query).items()})


def with_fields(node: Node, change: Callable[[Node], Node | None]) -> Node:
    """A copy of a node, with `transform` applied to each of its fields."""
    return Node(node.tag, **{name: transform(v, change) for name, v in vars(node).items()})


def refers_outside(query: Node) -> bool:
    return any(level_of(node) > depth for node, depth in with_depths(parts(query)))


def moved_down(query: Node, levels: int) -> Node:
    """A copy that means the same when it is nested that much deeper."""
    moved = rewrite_query(query, lambda node, depth: None)
    for node, depth in with_depths(parts(moved)):
        if level_of(node) > depth:
            setattr(node, _LEVEL_FIELDS[node.tag], level_of(node) + levels)
    return moved


def nested(expression: Node, levels: int) -> Node:
    """The same for an expression without subqueries."""
    moved: Node = transform(expression, lambda node: None)
    for node in walk(moved):
        if level_of(node) >= 0:
            setattr(node, _LEVEL_FIELDS[node.tag], level_of(node) + levels)
    return moved


def own_vars(value: Any) -> list[Node]:
    """The Vars in an expression that belong to its own query."""
    return [n for n, depth in with_depths(value) if n.tag == "VAR" and n.varlevelsup == depth]


def used_vars(query: Node) -> list[Node]:
    """A query's own Vars, and those behind the columns of joins that it uses."""
    found = own_vars(parts(query))
    for var in found:
        if (entry := query.rtable[var.varno - 1]).rtekind == JOIN:
            aliases = entry.joinaliasvars
            found += own_vars(aliases[var.varattno - 1] if var.varattno else aliases)
    return found


def members(item: Any) -> set[int]:
    """The range table entries in a part of a FROM clause or of a set operation."""
    found = walk(item, lambda node: node.tag != "QUERY")
    return {node.rtindex for node in found if node.tag in ("RANGETBLREF", "JOINEXPR")}


def never_null_extended(item: Node) -> set[int]:
    """The members of a FROM item that are on no outer join's nullable side."""
    if item.tag == "FROMEXPR":
        sides = item.fromlist or []
    elif item.tag == "JOINEXPR":
        kept = {INNER_JOIN: [item.larg, item.rarg], LEFT_JOIN: [item.larg], RIGHT_JOIN: [item.rarg]}
        sides = kept.get(item.jointype, [])
    else:
        return {item.rtindex}
    return {index for side in sides for index in never_null_extended(side)}


def contains(value: Any, *tags: str) -> bool:
    return any(node.tag in tags for node in walk(value))


def conjuncts(condition: Any) -> list[Node]:
    if condition is None:
        return []
    if type(condition) is list:
        return [term for item in condition for term in conjuncts(item)]
    is_and = condition.tag == "BOOLEXPR" and condition.boolop == "and"
    return conjuncts(condition.args) if is_and else [condition]


def conjunction(terms: list[Node]) -> Node | None:
    if len(terms) > 1:
        return Node("BOOLEXPR", boolop="and", args=terms, location=-1)
    return terms[0] if terms else None


def from_clause(items: Iterable[Node], filters: list[Node]) -> Node:
    return Node("FROMEXPR", fromlist=list(items), quals=conjunction(filters))


def reference(index: int) -> Node:
    return Node("RANGETBLREF", rtindex=index)


def outputs(query: Node) -> list[Node]:
    return [target for target in query.targetList or [] if not target.resjunk]


def group_keys(query: Node) -> list[Node]:
    """The expressions of GROUP BY, which Postgres 18 keeps in a range table entry."""
    for entry in query.rtable or []:
        if entry.rtekind == GROUP:
            return list(entry.groupexprs)
    refs = {clause.tleSortGroupRef for clause in query.groupClause or []}
    return [target.expr for target in query.targetList or [] if target.ressortgroupref in refs]


def type_of(expression: Node) -> int:
    kind = expression.get("subLinkType")
    if expression.tag in _TESTS or kind in (EXISTS, ALL, ANY):
        return oids.BOOL
    if kind == SCALAR:
        return type_of(expression.subselect.targetList[0].expr)
    if expression.tag == "COLLATEEXPR":
        return type_of(expression.arg)
    for name in _TYPE_FIELDS:
        if type_oid := expression.get(name):
            return int(type_oid)
    raise Unpushable("a subquery's column of a kind that cannot be sent to the sidecar")


def collation_of(expression: Node) -> int:
    """exprCollation."""
    if expression.tag == "SUBLINK" and expression.subLinkType == SCALAR:
        return collation_of(expression.subselect.targetList[0].expr)
    for name, oid in vars(expression).items():
        if name.endswith("collid") and name != "inputcollid":
            return int(oid)
    return int(expression.get("collOid") or expression.get("collation") or 0)


def meaning(expression: Node) -> str:
    """A text that is the same for expressions that Postgres takes to be equal."""
    return _INCIDENTAL.sub("", write(expression))


class Maker:
    """Makes nodes from blank ones, which the backend supplies with its version's fields."""

    def __init__(self, blanks: list[Node]) -> None:
        self._subquery, unused, self._query, self._var, self._target, self._call = blanks[:6]
        self.null, self._key, self._window, rank = blanks[6:]
        #: Over the window that `window` makes.
        self.dense_rank = rank.replace(winfnoid=_DENSE_RANK, wintype=oids.INT8, winref=1)
        self.unused_entry = unused.replace(eref=Node("ALIAS", aliasname="unused", colnames=None))

    def var(self, index: int, attnum: int, like: Node, depth: int = 0) -> Node:
        """Unless `like` is a Var, the type is left for the backend to fill in."""
        var = self._var.replace(varno=index, varattno=attnum, varlevelsup=depth, location=-1)
        var.vartypmod, var.varcollid = _TYPE_TO_FILL_IN, collation_of(like)
        if like.tag == "VAR":
            var.vartype, var.vartypmod = like.vartype, like.vartypmod
        return var

    def typed_var(self, index: int, attnum: int, like: Node, depth: int = 0) -> Node:
        """Only the type's modifier may be left to the backend."""
        return self.var(index, attnum, like, depth).replace(vartype=type_of(like))

    def key(self, ref: int, equality: int = 0, less: int = 0) -> Node:
        """For GROUP BY or ORDER BY. Without operators, an equivalent groups by the bytes."""
        return self._key.replace(
            tleSortGroupRef=ref, eqop=equality, sortop=less, hashable=bool(equality)
        )

    def window(self, order: list[Node]) -> Node:
        return self._window.replace(orderClause=order, frameOptions=_DEFAULT_FRAME, winref=1)

    def target(self, expression: Node, number: int) -> Node:
        return self._target.replace(expr=expression, resno=number, resname=f"c{number}")

    def call(self, function: int, result_type: int, *arguments: Node) -> Node:
        return self._call.replace(
            funcid=function, funcresulttype=result_type, args=list(arguments), location=-1
        )

    def subquery_entry(self, query: Node) -> Node:
        names = [f'"c{target.resno}"' for target in outputs(query)]
        alias = Node("ALIAS", aliasname="fragment", colnames=names or None)
        return self._subquery.replace(subquery=query, eref=alias, inFromCl=True)

    def select_all(self, query: Node) -> Node:
        columns = [self.typed_var(1, target.resno, target.expr) for target in outputs(query)]
        return self.select(columns, [self.subquery_entry(query)], from_clause([reference(1)], []))

    def union_all(self, branches: list[Node]) -> Node:
        """Of queries whose columns are Vars or nulls, of the same types in each."""
        columns = [target.expr for target in branches[0].targetList]
        prefixes = [(c, "var" if c.tag == "VAR" else "const") for c in columns]
        types, typmods, collations = (
            Numbers(kind, [column.get(prefix + name) for column, prefix in prefixes])
            for kind, name in (("o", "type"), ("i", "typmod"), ("o", "collid"))
        )

        def union(first: int, last: int) -> Node:
            if first == last:
                return reference(first)
            middle = (first + last) // 2
            sides = {"larg": union(first, middle), "rarg": union(middle + 1, last)}
            shape = {"colTypes": types, "colTypmods": typmods, "colCollations": collations}
            return Node("SETOPERATIONSTMT", op=UNION, all=True, **sides, **shape, groupClauses=None)

        result = [
            self._var.replace(varno=1, varattno=n, vartype=oid, vartypmod=typmod, varcollid=collid)
            for n, (oid, typmod, collid) in enumerate(
                zip(types, typmods, collations, strict=True), 1
            )
        ]
        entries = [self.subquery_entry(branch) for branch in branches]
        if len(branches) == 1:
            return self.select(result, entries, from_clause([reference(1)], []))
        query = self.select(result, entries, from_clause([], []))
        return query.replace(setOperations=union(1, len(branches)))

    def select(
        self, columns: Iterable[Node], entries: list[Node], tree: Node, within: Node | None = None
    ) -> Node:
        """A plain SELECT. Entries taken from the query `within` need its privileges and CTEs."""
        query = self._query.replace(
            commandType=SELECT,
            canSetTag=True,
            rtable=entries,
            jointree=tree,
            targetList=[self.target(column, n) for n, column in enumerate(columns, 1)] or None,
        )
        for field in ("rteperminfos", "cteList", "hasSubLinks", "hasRecursive"):
            if within and within.get(field):
                setattr(query, field, within.get(field))
        return query
