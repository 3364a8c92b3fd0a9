"""Faults on demand: a proxy on loopback that spoils requests to MinIO, and a full disk."""

import http.client
import subprocess
import threading
from collections import Counter, deque
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.minio import AWS_VARIABLES, PORT

#: The "late" ones come after the store has done what was asked.
FAULTS = ("500", "503", "late 500", "hang-up", "late hang-up", "cut reply", "silence")


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        store, length = self.server, int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        fault = store.next_fault(self.command)
        if fault == "silence":
            self.connection.settimeout(store.longest_silence)
            self.rfile.read(1)
        if fault in ("silence", "hang-up") or len(body) < length:
            raise ConnectionAbortedError
        if fault not in ("500", "503"):
            status, headers, content = self._forward(body)
        if fault == "late hang-up":
            raise ConnectionAbortedError
        if fault in ("500", "503", "late 500"):
            status, headers, content = int(fault[-3:]), [("Content-Length", "0")], b""
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if fault == "cut reply" else content)
        self.close_connection = fault == "cut reply"

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _forward(self, body):
        with closing(http.client.HTTPConnection("127.0.0.1", PORT)) as minio:
            minio.request(self.command, self.path, body, dict(self.headers))
            reply = minio.getresponse()
            content = reply.read()
        headers = [header for header in reply.getheaders() if header[0] != "Transfer-Encoding"]
        if reply.chunked:
            headers.append(("Content-Length", str(len(content))))
        return reply.status, headers, content

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()


class FaultyStore(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, longest_silence=None):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.longest_silence = longest_silence
        #: One for each of the next requests.
        self.coming = deque()
        self.spoiled = Counter()
        self.saw_write = threading.Event()
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def put_before(self, db, location):
        db.execute(
            """SELECT lake.set_credentials(%s, access_key_id => %s, secret_access_key => %s,
                                           region => 'us-east-1', endpoint => %s)""",
            [
                location,
                AWS_VARIABLES["AWS_ACCESS_KEY_ID"],
                AWS_VARIABLES["AWS_SECRET_ACCESS_KEY"],
                self.url,
            ],
        )

    def next_fault(self, method):
        if method == "PUT":
            self.saw_write.set()
        with self._lock, suppress(IndexError):
            fault = self.coming.popleft()
            self.spoiled[fault] += 1
            return fault
        return None


@contextmanager
def limit_file_size(cluster, size):
    """A full disk for the sidecar alone. Only its own account is sure to be allowed to set this."""
    owner, command = cluster.data_directory.stat(), ["prlimit", f"--pid={cluster.sidecar_pid()}"]
    account = {"user": owner.st_uid, "group": owner.st_gid}
    subprocess.run([*command, f"--fsize={size}:"], check=True, **account)
    try:
        yield
    finally:
        subprocess.run([*command, "--fsize=unlimited:"], check=True, **account)
