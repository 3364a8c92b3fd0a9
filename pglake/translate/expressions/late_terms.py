"""Terms of a filter that have parameters, and are left as holes until their values are known."""

from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from pglake.translate.expressions.expression import expression, handles
from pglake.translate.expressions.quantifiers import condition
from pglake.translate.expressions.scope import Scope
from pglake.translate.tree import oids
from pglake.translate.tree.environment import HOLE, Unpushable
from pglake.translate.tree.nodes import Node, transform, walk
from pglake.translate.tree.queries import EXTERNAL_PARAM, conjunction, conjuncts, level_of
from pglake.translate.values.context import Context

LATE = "LATE"


@dataclass
class LateTerms:
    """Those that one translation has met, each with its scope."""

    by_hole: dict[str, tuple[Scope, Node]] = field(default_factory=dict)
    #: With what `pruning.restrict` was told.
    restrictions: list[tuple[Scope, Node, dict[int, bool]]] = field(default_factory=list)


met: ContextVar[LateTerms] = ContextVar("late terms")


def _can_wait(term: Node) -> bool:
    """Whether its translation changes nothing else. That of jsonb adds columns to a scan."""
    nodes = list(walk(term))
    kinds = {node.paramkind for node in nodes if node.tag == "PARAM"}
    return kinds == {EXTERNAL_PARAM} and not any(
        node.tag == "SUBLINK" or level_of(node) > 0 or node.get("vartype") == oids.JSONB
        for node in nodes
    )


def with_late_terms(tree: Any) -> Any:
    def change(node: Node) -> Node | None:
        if node.tag not in ("FROMEXPR", "JOINEXPR") or not node.quals:
            return None
        terms = [
            Node(LATE, term=term) if _can_wait(term) else with_late_terms(term)
            for term in conjuncts(node.quals)
        ]
        rest: Node = with_late_terms(node.replace(quals=None))
        return rest.replace(quals=conjunction(terms))

    return transform(tree, change)


def _derives(scope: Scope, term: Node) -> bool:
    def sql(may_derive: bool) -> str:
        context = Context(scope.context.environment)
        return condition(replace(scope, context=context, lists={}, may_derive=may_derive), term)

    return sql(True) != sql(False)


@handles(LATE)
def _hole(scope: Scope, node: Node) -> str:
    # The scans must have these columns, whatever the values will be.
    columns = [expression(scope, var) for var in walk(node) if var.tag == "VAR"]
    if any(column.derivation for column in columns) and _derives(scope, node.term):
        raise Unpushable("parameter beside a derived column")
    terms = met.get().by_hole
    terms[hole := f"{HOLE}late {len(terms)}{HOLE}"] = replace(scope, may_derive=False), node.term
    return hole
