"""The requests of a transaction that is still writing."""

from contextlib import suppress

from pglake.errors import LakeError
from pglake.protocol import Frame, Request
from pglake.storage import Storage
from pglake_sidecar.access.reservations import Reservations
from pglake_sidecar.metadata.tid_runs import TidRuns
from pglake_sidecar.pending.buffers import BufferView
from pglake_sidecar.pending.streams import Streams
from pglake_sidecar.wire import batches
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler


@handler("begin")
def begin(
    request: Request,
    storage: Storage,
    reservations: Reservations,
    streams: Streams,
    backend: Backend,
) -> None:
    """The transaction lasts until its "end", or until this socket closes."""
    streams.begin(request["transaction"])
    backend.on_disconnect(lambda: _end(request, storage, reservations, streams))


@handler("end")
def end(
    request: Request,
    storage: Storage,
    reservations: Reservations,
    streams: Streams,
    backend: Backend,
) -> None:
    """Begins the backend's "next" transaction too, which saves that one a round trip."""
    begin({"transaction": request["next"]}, storage, reservations, streams, backend)
    _end(request, storage, reservations, streams)


def _end(request: Request, storage: Storage, reservations: Reservations, streams: Streams) -> None:
    versions = streams.end(request["transaction"])
    reservations.release(request["transaction"])
    # A recovery from the files alone would take these for committed. A sweep gets what stays.
    if request.get("aborted") and versions:
        with suppress(LakeError):
            storage.delete(versions)


@handler("claim")
def claim(request: Request, storage: Storage, reservations: Reservations, streams: Streams) -> bool:
    # Claimed before it is listed: a rival's files appear before its claim goes.
    location, transaction = request["location"], request["transaction"]
    streams.versions(transaction)  # fails unless it has begun, and so will be released
    if not reservations.claim(location, request["role"], transaction):
        return False
    if any(any(storage.list(f"{location}/{folder}")) for folder in ("metadata", "data")):
        reservations.release(transaction, location)
        return False
    return True


@handler("stage")
def stage(request: Request, streams: Streams, backend: Backend) -> None:
    payload = backend.receive_batch()
    stream = streams.open(request)
    stream.append(request["start"], batches.decode(payload, stream.schema))


@handler("show")
def show(request: Request, streams: Streams, backend: Backend) -> None:
    """Takes the TIDs of the buffered rows that a snapshot sees, and its tombstones."""
    shown, removals = TidRuns.of_spans(backend.receive_batch()).all(), backend.receive_batch()
    if not len(shown):
        streams.keep_view(request, BufferView(removals))
        return
    buffer = streams.buffer(request, shown)
    if len(lacking := buffer.lacking(shown)):
        backend.send(Frame.BATCH, TidRuns.of(lacking).as_spans())
        while payload := backend.receive_batch():
            rows = batches.decode(payload, buffer.stream.schema)
            buffer.add(rows, lacking[: len(rows)])
            lacking = lacking[len(rows) :]
        assert not len(lacking)
    streams.keep_view(request, BufferView.of(buffer, shown, removals))
