"""The sidecar's end of one socket. pglake/protocol.py describes what passes over it."""

import json
import socket
import struct
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from pglake.errors import LakeError, SqlState
from pglake.protocol import Frame, Request
from pglake_sidecar.wire import batches
from pglake_sidecar.wire.work import Cancelled, Work

_HEADER = struct.Struct("=II")
#: Process, user and group.
_PEER = struct.Struct("=iII")


class Backend:
    """The backend at the other end. It belongs to the thread that runs its requests."""

    def __init__(self, connection: socket.socket) -> None:
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
        self.pid: int = _PEER.unpack(peer)[0]
        self.work = Work()
        self._socket = connection
        self._input = connection.makefile("rb")
        self._on_disconnect: Callable[[], object] = lambda: None

    def ask(self, name: str, *arguments: Any) -> Any:
        """The answer of the backend's question of that name."""
        self.send(Frame.QUESTION, json.dumps([name, *arguments]).encode())
        return json.loads(self._receive(Frame.JSON))

    def receive_batch(self) -> memoryview:
        return memoryview(self._receive(Frame.BATCH))

    def send_batch(self, batch: pa.RecordBatch) -> None:
        """Blocks while the backend is behind."""
        self.work.state = "sending rows"
        self.send(Frame.BATCH, *batches.encode(batch))
        self.work.state = "running"

    def on_disconnect(self, action: Callable[[], object]) -> None:
        """Call `action` when the socket closes, even many requests later, in place of the last."""
        self._on_disconnect = action

    def next_request(self) -> Request:
        self.work = Work(is_cancelled=self.work.is_cancelled)
        request: Request = json.loads(self._receive(Frame.JSON))
        op, role = request.get("op", ""), request.get("role", 0)
        self.work = Work(op, role, is_cancelled=self.work.is_cancelled)
        return request

    def send(self, kind: Frame, *parts: Any) -> None:
        """The parts are bytes, or buffers of them."""
        size = sum(map(len, parts))
        try:
            self._socket.sendall(b"".join((_HEADER.pack(kind, size), *parts)))
        except ConnectionError:
            raise Cancelled from None

    def close(self) -> None:
        self._input.close()
        self._socket.close()
        self._on_disconnect()

    def _receive(self, expected: Frame) -> bytes:
        kind, size = _HEADER.unpack(self._read(_HEADER.size))
        if kind != expected:
            # Nothing after a frame out of turn can be trusted.
            self._socket.shutdown(socket.SHUT_RD)
            raise LakeError(SqlState.PROTOCOL_VIOLATION, f"expected a {expected.name} frame")
        return self._read(size)

    def _read(self, size: int) -> bytes:
        try:
            data = self._input.read(size)
        except ConnectionError:
            raise Cancelled from None
        if len(data) < size:
            raise Cancelled
        return data
