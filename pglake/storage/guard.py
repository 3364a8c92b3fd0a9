"""A proxy on loopback that connects to no internal address.

Every client of an address that a user chose goes through it. It connects to the very address that
it has checked, so neither a redirect nor a name whose answer changes gets past it.
"""

import socket
import threading
from contextlib import suppress
from functools import cache
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

from pglake.storage import addresses

#: How the proxy's answer is told from a server's own.
UNREACHABLE = "AddressUnreachableForPglake"

_CONNECT_SECONDS = 3


def _connect(found: list[str], port: int) -> socket.socket:
    for address in found[:-1]:
        with suppress(OSError):
            return socket.create_connection((address, port), _CONNECT_SECONDS)
    return socket.create_connection((found[-1], port), _CONNECT_SECONDS)


def _relay(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 18):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


class _Connection(StreamRequestHandler):
    """Its first request decides where it leads. Clients keep a connection to one host."""

    rbufsize = 0
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError):
            line = self.rfile.readline(1 << 16)
            is_tunnel = line.startswith(b"CONNECT ")
            try:
                target = urlsplit("//" * is_tunnel + line.split()[1].decode())
                found = addresses.resolve(target.hostname or "")
                if any(map(addresses.is_internal, found)):
                    self._answer(403, addresses.REFUSED)
                    return
                server = _connect(found, target.port or 80)
            except (OSError, ValueError, IndexError):
                self._answer(502, UNREACHABLE)
                return
            with server:
                server.settimeout(None)
                server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                if is_tunnel:
                    self._skip_headers()
                    self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    server.sendall(line)
                threading.Thread(target=_relay, args=(server, self.request), daemon=True).start()
                _relay(self.request, server)

    def _skip_headers(self) -> None:
        while self.rfile.readline(1 << 16).strip():
            pass

    def _answer(self, status: int, reason: str) -> None:
        head = f"HTTP/1.1 {status} {reason}\r\nConnection: close\r\nContent-Length: {len(reason)}"
        self.wfile.write(f"{head}\r\n\r\n{reason}".encode())
        # Closing with the request unread would reset the connection before the answer is read.
        while self.request.recv(1 << 18):
            pass


class _Proxy(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN


@cache
def proxy_url() -> str:
    proxy = _Proxy(("127.0.0.1", 0), _Connection)
    threading.Thread(target=proxy.serve_forever, args=(3600,), daemon=True).start()
    return f"http://127.0.0.1:{proxy.server_address[1]}"
