"""A scan's ctid is a row id in DuckDB, and must reach Postgres as a TID."""

from contextlib import closing

from pglake.translate.tree.nodes import Node
from pglake.translate.tree.queries import RELATION, outputs
from pglake_sidecar.duck.results import Batches
from pglake_sidecar.scan.engine import Query
from pglake_sidecar.scan.scans import ROW_ID
from pglake_sidecar.table.state import TableState
from pglake_sidecar.table.tids import Tids


def with_tids(scan: Node, query: Query, batches: Batches, tids: Tids) -> Batches:
    """A ctid is the last column of a table's scan, and in no fragment."""
    if scan.rtable[0].rtekind != RELATION or not (columns := outputs(scan)):
        return batches
    if columns[-1].expr.get("varattno") != ROW_ID:
        return batches
    return _mapped(query.scans[0].state, batches, len(columns) - 1, tids)


def _mapped(state: TableState, batches: Batches, column: int, tids: Tids) -> Batches:
    with closing(batches):
        for batch in batches:
            yield tids.in_column(state, batch, column)
