"""The access method's own scan: a table's rows as they are stored."""

from contextlib import closing

import numpy as np

from pglake.protocol import Request
from pglake_sidecar.duck import results
from pglake_sidecar.metadata.file_sets import Ids
from pglake_sidecar.scan.engine import Engine, Query
from pglake_sidecar.scan.scans import ROW_ID, Scan
from pglake_sidecar.table.state import TableState
from pglake_sidecar.table.tables import Tables
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler

_SAMPLED_BYTES = 1 << 30
_SAMPLED_FILES = 1000


def _some_files(state: TableState) -> TableState:
    """The table with as many of its files, drawn at random, as a sample can afford to read."""
    files = state.files
    order = np.random.default_rng().permutation(len(files.data))[:_SAMPLED_FILES]
    sizes = files.sizes[order]
    data = [files.data[index] for index in order[np.cumsum(sizes) - sizes < _SAMPLED_BYTES]]
    return TableState(state.definition, files.only(data), state.pending)


def stored_rows(
    state: TableState, attnums: list[int], *, rows: Ids | None = None, sample: str = ""
) -> Query:
    columns = ", ".join("row_id" if attnum == ROW_ID else f"c{attnum}" for attnum in attnums)
    scan = Scan(state, attnums, rows=rows)
    return Query(lambda relations: f"SELECT {columns} FROM {relations[0]} {sample}", [scan])


@handler("rows")
def rows(request: Request, tables: Tables, engine: Engine, backend: Backend) -> None:
    """The first of the "attnums" is for the TID."""
    state, sample = tables.resolve(request["table"], backend), ""
    if "sample" in request:
        state = _some_files(state)
        percent = min(100 * request["sample"] / max(state.live_rows, 1), 100)
        sample = f"USING SAMPLE {percent:f}% (bernoulli)"
    query = stored_rows(state, request["attnums"], sample=sample)
    with closing(engine.stream(query, backend.work)) as batches:
        results.send((tables.tids.in_column(state, batch, 0) for batch in batches), backend)
