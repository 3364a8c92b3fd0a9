"""The sidecar sends the parts of jsonb that a query reads, so that Postgres parses no more."""

from pglake.translate.split import layers
from pglake.translate.split.probe import FROM_ROWS, Probe
from pglake.translate.tree import oids
from pglake.translate.tree.nodes import Node, walk
from pglake.translate.tree.queries import SELECT, Maker, members, outputs, own_vars, parts


def with_document_parts(
    query: Node, make: Maker, items: list[Node], filters: list[Node], probe: Probe
) -> layers.Cut | None:
    """As `layers.below_joins`, if no whole document is then needed."""
    inside = members(items)

    def is_document(node: Node) -> bool:
        is_own = node.tag == "VAR" and not node.varlevelsup and node.varno in inside
        return is_own and node.vartype == oids.JSONB

    def is_part(node: Node) -> bool:
        """It must not fail, since Postgres might not have reached it for every row."""
        if node.tag not in ("OPEXPR", "FUNCEXPR", "SUBSCRIPTINGREF"):
            return False
        below = list(walk(node))
        columns = [each for each in below if each.tag in FROM_ROWS]
        is_of_documents = bool(columns) and all(map(is_document, columns))
        makes_rows = any(each.get("funcretset") for each in below)
        return is_of_documents and not makes_rows and probe.cannot_fail(node)

    if query.commandType != SELECT or query.groupingSets or query.hasModifyingCTE:
        return None
    if not any(map(is_document, own_vars(parts(query)))):
        return None
    cut = layers.below_joins(query, make, items, filters, is_part)
    sent = [target.expr for target in outputs(cut.lower)]
    return cut if any(map(is_part, sent)) and not any(map(is_document, sent)) else None
