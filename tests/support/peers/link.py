"""A network link on loopback that can be cut, or go silent."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Link(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, far_port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.port, self.far_port = self.server_address[1], far_port
        self.sockets, self.is_up = set(), threading.Event()
        self.is_up.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *unused):
        self.shutdown()
        self.cut()
        self.server_close()

    def cut(self):
        for each in (open_now := list(self.sockets)):
            _hang_up(each)
        return bool(open_now)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class _Connection(BaseRequestHandler):
    def handle(self):
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.far_port)) as far,
        ):
            self.server.sockets.add(far)
            threading.Thread(target=self._carry, args=(far, self.request), daemon=True).start()
            self._carry(self.request, far)
            self.server.sockets.remove(far)

    def _carry(self, sender, receiver):
        with suppress(OSError):
            receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := sender.recv(1 << 16):
                self.server.is_up.wait()
                receiver.sendall(data)
        _hang_up(sender)
        _hang_up(receiver)
