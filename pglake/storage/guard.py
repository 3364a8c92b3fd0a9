"""Proxies on loopback: a guard that connects to no internal address, and a watch on silence.

Every client of an address that a user chose goes through the guard. It connects to the very address
that it has checked, so neither a redirect nor a name whose answer changes gets past it.
"""

import socket
import threading
import time
from contextlib import suppress
from functools import cache
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies, proxy_bypass

from pglake.storage import addresses

#: How the proxy's answer is told from a server's own.
UNREACHABLE = "AddressUnreachableForPglake"

#: After this long without a byte in either direction, a watched connection is closed.
SILENCE_SECONDS = 30.0

_CONNECT_SECONDS = 3
#: Where the clouds' default credentials come from. They refuse what has come through a proxy.
_METADATA_SERVICES = "169.254.169.254,metadata.google.internal"


def _connect(found: list[str], port: int) -> socket.socket:
    for address in found[:-1]:
        with suppress(OSError):
            return socket.create_connection((address, port), _CONNECT_SECONDS)
    return socket.create_connection((found[-1], port), _CONNECT_SECONDS)


def _next_proxy(scheme: str) -> SplitResult | None:
    """The one that the environment names."""
    url = (named := getproxies()).get(scheme) or named.get("all")
    return urlsplit(url if "://" in url else f"//{url}") if url else None


class _Connection(StreamRequestHandler):
    """Its first request decides where it leads. Clients keep a connection to one host."""

    server: "_Proxy"
    rbufsize = 0
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError):
            line = self.rfile.readline(1 << 16)
            is_tunnel = line.startswith(b"CONNECT ")
            try:
                target = urlsplit("//" * is_tunnel + line.split()[1].decode())
                onward = None
                if not (self.server.is_guard or proxy_bypass(target.netloc)):
                    onward = _next_proxy("https" if is_tunnel else "http")
                found = addresses.resolve((onward or target).hostname or "")
                if self.server.is_guard and any(map(addresses.is_internal, found)):
                    self._answer(403, addresses.REFUSED)
                    return
                server = _connect(found, (onward or target).port or 80)
            except (OSError, ValueError, IndexError):
                self._answer(502, UNREACHABLE)
                return
            with server:
                server.settimeout(SILENCE_SECONDS if self.server.is_watched else None)
                server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                if self.server.is_watched:
                    # What waits in the kernel would leave unseen.
                    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 1 << 17)
                if is_tunnel and not onward:
                    self._skip_headers()
                    self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    server.sendall(line)
                self._moved = time.monotonic()
                back = threading.Thread(target=self._relay, args=(server, self.request))
                back.daemon = True
                back.start()
                self._relay(self.request, server)

    def _relay(self, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while data := memoryview(self._receive(source)):
                while data:
                    data = data[target.send(data) :]
                    self._moved = time.monotonic()
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def _receive(self, source: socket.socket) -> bytes:
        while True:
            try:
                return source.recv(1 << 18)
            except TimeoutError:
                if not self.server.is_watched or time.monotonic() - self._moved > SILENCE_SECONDS:
                    raise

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
    is_guard = is_watched = False


@cache
def proxy_url(is_guard: bool = True, *, is_watched: bool = False) -> str:
    proxy = _Proxy(("127.0.0.1", 0), _Connection)
    proxy.is_guard, proxy.is_watched = is_guard, is_watched
    threading.Thread(target=proxy.serve_forever, args=(3600,), daemon=True).start()
    return f"http://127.0.0.1:{proxy.server_address[1]}"


def client_options(is_guard: bool, *, is_watched: bool) -> dict[str, str]:
    """For obstore."""
    url = proxy_url(is_guard, is_watched=is_watched)
    if is_guard:
        return {"proxy_url": url}
    # The login to the next proxy passes through.
    if (onward := _next_proxy("https")) and "@" in onward.netloc:
        url = url.replace("//", f"//{onward.netloc.rpartition('@')[0]}@")
    return {"proxy_url": url, "proxy_excludes": _METADATA_SERVICES}
