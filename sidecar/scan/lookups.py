"""Finds a row by its TID, and leaves its neighbours in blocks for the lookups that follow."""

from contextlib import closing
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pglake.protocol import PENDING_ROWS, Request
from pglake_sidecar.cache.blocks import CHUNK_ROWS, Blocks
from pglake_sidecar.lru import Lru
from pglake_sidecar.scan.engine import Engine
from pglake_sidecar.scan.rows import stored_rows
from pglake_sidecar.table.state import TableState
from pglake_sidecar.table.tables import Tables
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler

#: A second miss among so many TIDs reads them all, which takes little longer than one chunk.
_GROUP_ROWS = 128 * CHUNK_ROWS
#: Bytes that a lookup reads ahead: as files compress them, and at the very most.
_USUAL_BYTES, _MOST_BYTES = 8 << 20, 64 << 20

_missed: Lru[tuple[str, int], bool] = Lru(10_000)


def _neighbours(state: TableState, tid: int, prefix: str) -> range:
    row_bytes = state.files.size // max(int(state.files.rows.sum()), 1)
    count = _GROUP_ROWS if _missed.get((prefix, tid // _GROUP_ROWS)) else CHUNK_ROWS
    _missed.put((prefix, tid // _GROUP_ROWS), True)
    while count * row_bytes > _USUAL_BYTES:
        count //= 2
    count = count if prefix and count >= CHUNK_ROWS else 1
    return range(tid - tid % count, tid - tid % count + count)


def _keep(rows: list[pa.RecordBatch], prefix: str, blocks: Blocks) -> None:
    joined = pa.concat_batches(rows)
    if (np.diff(joined.column(0).to_numpy()) < 0).any():
        joined = joined.take(pc.sort_indices(joined.column(0)))
    chunks = joined.column(0).to_numpy() // CHUNK_ROWS
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(chunks)) + 1), len(joined)]):
        blocks.put(f"{prefix}-{chunks[start]}", pa.concat_batches([joined[start:end]]))


@handler("row")
def row(
    request: Request, tables: Tables, engine: Engine, blocks: Blocks, backend: Backend
) -> dict[str, list[str]]:
    """Sends the row, if the table has it. "blocks" is how its blocks' names begin, or empty."""
    table, tid, prefix = request["table"], request["row"], request["blocks"]
    table.pop("rows_from", None)
    state, reply = tables.resolve(table, backend), {"folder": [str(blocks.folder)]}

    def row_ids(wanted: range) -> np.ndarray:
        tids = np.arange(wanted.start, wanted.stop)
        pending = np.sort(state.pending.tids.positions_of(tids)) + PENDING_ROWS
        return np.concatenate([tables.tids.row_ids(state.files, tids), pending])

    if not len(row_ids(range(tid, tid + 1))):
        return reply
    wanted = _neighbours(state, tid, prefix if blocks.limit else "")
    found, kept, room = None, [], _MOST_BYTES
    query = stored_rows(state, request["attnums"], rows=row_ids(wanted))
    with closing(engine.stream(query, backend.work)) as rows:
        for batch in rows:
            batch = tables.tids.in_column(state, batch, 0)
            if (position := batch.column(0).index(tid).as_py()) >= 0:
                found = pa.concat_batches([batch[position : position + 1]])
            if (room := room - batch.nbytes) >= 0:
                kept.append(batch)
            elif found:
                break
    if found and kept and len(wanted) > 1:
        _keep(kept, prefix, blocks)
    if found:
        backend.send_batch(found)
    return reply
