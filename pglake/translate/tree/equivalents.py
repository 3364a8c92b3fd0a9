"""A fragment may carry an equivalent: another query, which the sidecar runs in its place.

If the sidecar declines, Postgres runs the fragment itself. So an equivalent is free to evaluate
expressions for rows that the statement never reaches: no error of its own is ever seen. Postgres
never plans it, so it may also use what only the translator knows, such as grouping by bytes.
"""

from pglake.translate.tree.nodes import Node, token_of
from pglake.translate.tree.queries import Maker

#: A mark in `querySource`, beside those of fragments and inputs, as in query.h.
_EQUIVALENT = 99


def with_equivalent(query: Node, equivalent: Node, make: Maker, rows: float = 0) -> Node:
    """It goes in a range table entry that nothing refers to, which Postgres ignores.

    The entry's alias tells the planner how many rows to expect, if not those of the query.
    """
    entry = make.subquery_entry(equivalent.replace(querySource=_EQUIVALENT))
    entry.alias = Node("ALIAS", aliasname=token_of(str(int(rows))), colnames=None) if rows else None
    return query.replace(rtable=[*query.rtable, entry])


def equivalent_of(node: Node) -> Node | None:
    """With the fragment's mark, so that a query over it is not taken to carry an equivalent."""
    last = node.rtable[-1].get("subquery") if node.tag == "QUERY" and node.rtable else None
    is_carried = last and last.querySource == _EQUIVALENT
    return last.replace(querySource=node.querySource) if last and is_carried else None
