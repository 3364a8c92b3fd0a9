"""A web server on loopback whose answers a test decides."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # the client may be gone
            super().handle()

    def do_GET(self):
        length = int(self.headers.get("Content-Length", 0))
        self.body = self.read_body(length)
        if len(self.body) < length:
            raise ConnectionAbortedError
        self.server.requests.append((self.command, self.path, self.headers))
        self.server.answer(self)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def read_body(self, length):
        return self.rfile.read(length)

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=(), *, cut_at=None):
        self.send_response_only(status)
        headers = {"content-length": len(body)} | {k.lower(): v for k, v in dict(headers).items()}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut_at])
        self.close_connection = cut_at is not None

    def hang_up(self):
        self.close_connection = True

    def forward(self, origin):
        """What another server answers to this request, as the arguments of `reply`."""
        url = origin + httpx.URL(self.path).raw_path.decode()
        request = httpx.Request(self.command, url, headers=self.headers.items(), content=self.body)
        answer = self.server.client.send(request)
        dropped = ("transfer-encoding", "content-encoding")
        headers = {name: value for name, value in answer.headers.items() if name not in dropped}
        return answer.status_code, answer.content, headers


@contextmanager
def web_server(answer):
    """`answer(exchange)` replies. The server has .url, .answer and the .requests so far."""
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Exchange) as server,
        httpx.Client(timeout=60, verify=False) as client,
    ):
        server.answer, server.requests, server.client = answer, [], client
        server.socket.listen(128)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
