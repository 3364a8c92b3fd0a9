"""Adds a query's result to a transaction's stream, without its rows leaving the sidecar."""

from collections import deque

from pglake.protocol import Frame, Request
from pglake.translate.clauses.query import to_sql
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.queries import conjuncts, from_clause
from pglake.translate.tree.row_security import as_plain_query
from pglake.types import clamps
from pglake_sidecar.duck.results import Batches
from pglake_sidecar.pending.appending import append_rows
from pglake_sidecar.pending.fitting import are_ordinary, have_room
from pglake_sidecar.query.queries import parsed
from pglake_sidecar.query.sources import QuerySources
from pglake_sidecar.query.tid_columns import with_tids
from pglake_sidecar.services import Services
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import Decline, handler


@handler("write")
def write(request: Request, services: Services, backend: Backend) -> None:
    """The query gives the columns of a row for the stream "into", and a ctid if it "deletes".

    After a refusal or an error the backend rolls these rows back and writes them itself.
    """
    sources = QuerySources(request, services, backend)
    try:
        query = parsed(request["shape"])
        tree = from_clause(query.jointree.fromlist, conjuncts(query.jointree.quals))
        translation = to_sql(as_plain_query(query.replace(jointree=tree)), sources)
        into = request.get("into")
        if into and sources.may_pass_raw_text(translation, into["definition"]):
            raise Unpushable("jsonb or numeric text that another program wrote")
        bound = sources.bind(translation)
    except Unpushable as reason:
        raise Decline(str(reason)) from None
    with services.engine.batches(bound, backend.work) as reader:
        result = with_tids(query, bound, (batch for batch in reader), sources.tids)
        if "deletes" in request:
            result = _deleting(result, backend)
        if into:
            in_range = are_ordinary if clamps(into["definition"]["options"]) else have_room
            append_rows(result, request, services.streams, backend, in_range)
        else:
            deque(result, maxlen=0)


def _deleting(result: Batches, backend: Backend) -> Batches:
    """Passes the batches on, and the TIDs in their last column to the backend to claim."""
    for batch in result:
        backend.send(Frame.BATCH, batch.columns[-1].to_numpy().tobytes())
        yield batch
