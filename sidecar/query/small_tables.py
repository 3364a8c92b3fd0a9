"""Tables so small that Postgres is done with their rows before DuckDB has planned a query.

A query of them is not split. Postgres asks for plain scans, and applies the filters to
all of their rows itself, so one answer that is kept in memory serves every query and constant.
"""

import weakref
from collections.abc import Hashable

from pglake.protocol import Frame, Request
from pglake.small_tables import is_small
from pglake.translate.clauses.query import to_sql
from pglake.translate.tree.nodes import Node
from pglake.translate.tree.queries import from_clause, outputs
from pglake_sidecar.duck import results
from pglake_sidecar.lru import Lru
from pglake_sidecar.query.sources import QuerySources
from pglake_sidecar.query.tid_columns import with_tids
from pglake_sidecar.scan.engine import Engine
from pglake_sidecar.wire import batches
from pglake_sidecar.wire.backends import Backend

_CACHED_BYTES = 64 << 20
_KEY_BYTES = 1 << 10

_scans: Lru[Hashable, list[bytes]] = Lru(
    _CACHED_BYTES, lambda frames: _KEY_BYTES + sum(map(len, frames))
)


def is_small_scan(request: Request, sources: QuerySources) -> bool:
    """Whether it reads little, and nothing but the committed rows of its table."""
    [state], [table] = sources.tables.values(), request["tables"]
    return (
        state.is_current
        and is_small(
            rows=state.files.live_rows,
            files=len(state.files.data),
            size=state.files.size,
            most_rows=int(request["settings"]["pglake.small_table_rows"]),
        )
        and not table["pending"]
        # That is how a query names an earlier version, which may be of any size.
        and "{TABLESAMPLECLAUSE" not in request["shape"]
    )


def send_all_rows(scan: Node, sources: QuerySources, engine: Engine, backend: Backend) -> None:
    """The scan's columns, whatever its filters and limit."""
    [state] = sources.tables.values()
    if not state.files.data:
        return
    attnums = tuple(target.expr.varattno for target in outputs(scan))
    key = weakref.ref(state.files), state.definition["token"], attnums
    if (frames := _scans.get(key)) is not None:
        for frame in frames:
            backend.send(Frame.BATCH, frame)
        return
    whole = scan.replace(jointree=from_clause(scan.jointree.fromlist, []), limitCount=None)
    frames, room = [], results.BATCH_BYTES
    query = sources.bind(to_sql(whole, sources))
    with engine.batches(query, backend.work) as reader:
        for batch in with_tids(scan, query, (batch for batch in reader), sources.tids):
            results.send([batch], backend)
            if (room := room - batch.nbytes) >= 0:
                frames.append(b"".join(batches.encode(batch)))
    if room >= 0:
        _scans.put(key, frames)
