"""Accepts backends, and runs each one's requests in a thread of its own."""

import json
import logging
import os
import select
import socket
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from pglake.errors import LakeError, SqlState
from pglake.protocol import Frame, Request
from pglake.storage import patience
from pglake.storage.local import file_error
from pglake.versions import require_same_as_library
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import BoundHandler, Decline
from pglake_sidecar.wire.work import Cancelled

_CANCEL_INTERVAL = 0.05
_log = logging.getLogger(__name__)


def _report(error: Exception, op: str) -> bytes:
    if isinstance(error, OSError) and error.errno:
        _log.exception('request "%s" failed', op)
        error = file_error("access", error.filename or "a temporary file", error)
    elif isinstance(error, MemoryError):
        error = LakeError(SqlState.OUT_OF_MEMORY, "the pglake sidecar is out of memory")
    elif not isinstance(error, LakeError):
        _log.exception('request "%s" failed', op)
        error = LakeError(
            SqlState.INTERNAL_ERROR,
            f'internal error in the pglake sidecar during "{op}"',
            hint="The server log has the details.",
        )
    fields = (error.sqlstate, error.message, error.detail, error.hint)
    return "".join(field.replace("\0", "") + "\0" for field in fields).encode(errors="replace")


def _answer(
    handlers: Mapping[str, BoundHandler], request: Request, backend: Backend
) -> tuple[Frame, bytes]:
    op = request.get("op", "")
    patience.cancellation.set(backend.work.check_cancelled)
    try:
        if "library" in request:
            require_same_as_library("sidecar", request["library"])
        if op not in handlers:
            raise LakeError(SqlState.PROTOCOL_VIOLATION, f'unknown sidecar request "{op}"')
        reply = handlers[op](request, backend)
        reply = b"null" if reply is None else reply
        return Frame.END, reply if isinstance(reply, bytes) else json.dumps(reply).encode()
    except Decline as reason:
        return Frame.DECLINE, str(reason).encode()
    except Exception as error:
        backend.work.check_cancelled()
        return Frame.ERROR, _report(error, op)


class Server:
    def __init__(self, handlers: Mapping[str, BoundHandler]) -> None:
        self._handlers = {**handlers, "activity": self._activity}
        self._hangups = select.epoll()
        self._lock = threading.Lock()
        self._open: dict[int, Backend] = {}

    def _activity(self, request: Request, backend: Backend) -> list[tuple[object, ...]]:
        """The rows of pglake_internal.requests."""
        with self._lock:
            others = [(each.pid, each.work) for each in self._open.values() if each is not backend]
        now = time.monotonic()
        return [
            (pid, work.op, work.state, now - work.started, work.files, work.bytes)
            for pid, work in others
            if work.op
        ]

    def listen(self, path: Path) -> socket.socket:
        """The socket appears only once it accepts connections."""
        draft = path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(draft))
        os.chmod(draft, 0o600)
        listener.listen(socket.SOMAXCONN)
        draft.replace(path)
        return listener

    def serve(self, listener: socket.socket) -> None:
        threading.Thread(target=self._cancel_abandoned_work, daemon=True).start()
        while True:
            try:
                connection, _ = listener.accept()
                threading.Thread(target=self._converse, args=(connection,), daemon=True).start()
            except (OSError, RuntimeError) as error:
                _log.warning("could not accept a connection: %s", error)
                time.sleep(0.1)

    def _converse(self, connection: socket.socket) -> None:
        # Room for a whole batch lets both sides work at once.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
        backend = Backend(connection)
        with self._lock:
            self._open[connection.fileno()] = backend
            self._hangups.register(connection, select.EPOLLRDHUP)
        try:
            while True:
                backend.send(*_answer(self._handlers, backend.next_request(), backend))
        except Cancelled:
            pass
        except (LakeError, ValueError, AttributeError, RecursionError) as error:
            _log.warning("closing a connection that sent a malformed request: %s", error)
        finally:
            with self._lock:
                self._hangups.unregister(connection)
                del self._open[connection.fileno()]
            backend.close()

    def _cancel_abandoned_work(self) -> None:
        """Cancels repeatedly, since DuckDB forgets an interrupt that comes between statements."""
        while True:
            self._hangups.poll()
            with self._lock:
                # Asked again under the lock, lest a descriptor be a new connection's by now.
                abandoned = [self._open[descriptor] for descriptor, _ in self._hangups.poll(0)]
            for backend in abandoned:
                backend.work.cancel()
            time.sleep(_CANCEL_INTERVAL)
