"""Results of queries over a handful of rows, for which starting DuckDB is nearly all the cost.

A result is kept under the query, its parameters and the versions of its tables, which fix it.
"""

from collections.abc import Hashable
from itertools import islice

from pglake_sidecar import batches, results
from pglake_sidecar.conversation import Conversation
from pglake_sidecar.engine import Query
from pglake_sidecar.lru import Lru

from pglake.protocol import Frame, Request

_MOST_ROWS_READ = 100
_LARGEST_RESULT = 64 << 10

#: A result as one frame, and about how much memory it takes with its key.
_results: Lru[Hashable, tuple[bytes, int]] = Lru(8 << 20, lambda result: result[1])


def _key(request: Request) -> Hashable:
    tables = request["database"], repr(request["tables"])
    return request["shape"], request["time_zone"], tables, *request["parameters"]


def send_known(request: Request, talk: Conversation) -> bool:
    known = _results.get(_key(request))
    if known and known[0]:
        talk.send(Frame.BATCH, known[0])
    return known is not None


def is_worth_keeping(request: Request, query: Query) -> bool:
    return (
        not query.inputs
        and all(table["version"] and not table["pending"] for table in request["tables"])
        and sum(scan.state.live_rows for scan in query.scans) <= _MOST_ROWS_READ
    )


def send_and_keep(request: Request, query: Query, talk: Conversation) -> None:
    with results.Spool(talk.services.cache.temp_path) as spool:
        with talk.services.engine.batches(query, talk) as reader:
            spool.fill(iter(reader))
        first, *more = [*islice(spool.batches(), 2)] or [None]
        if first is None or (not more and first.nbytes <= _LARGEST_RESULT):
            frame = b"" if first is None else b"".join(batches.encode(first))
            _results.put(key := _key(request), (frame, len(frame) + len(repr(key))))
        results.send(spool.batches(), talk)
