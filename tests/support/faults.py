"""Faults on demand: a proxy on loopback that spoils requests to MinIO, and a full disk."""

import subprocess
import threading
from collections import Counter, deque
from contextlib import ExitStack, contextmanager, suppress

from support.peers.minio import AWS_VARIABLES, Minio
from support.peers.web import web_server

#: The "late" ones come after the store has done what was asked.
FAULTS = ("500", "503", "late 500", "hang-up", "late hang-up", "cut reply", "silence")


def route_through(endpoint, db, location):
    """Requests for a location in MinIO go to a proxy."""
    db.execute(
        """SELECT lake.set_credentials(%s, access_key_id => %s, secret_access_key => %s,
                                       region => 'us-east-1', endpoint => %s)""",
        [
            location,
            AWS_VARIABLES["AWS_ACCESS_KEY_ID"],
            AWS_VARIABLES["AWS_SECRET_ACCESS_KEY"],
            endpoint,
        ],
    )


class FaultyStore(ExitStack):
    def __init__(self, longest_silence=None):
        super().__init__()
        self.longest_silence = longest_silence
        #: One for each of the next requests.
        self.coming = deque()
        self.spoiled = Counter()
        self.saw_write = threading.Event()
        self._lock = threading.Lock()
        self.url = self.enter_context(web_server(self._answer)).url

    def put_before(self, db, location):
        route_through(self.url, db, location)

    def _answer(self, exchange):
        fault = self._next_fault(exchange.command)
        if fault not in ("500", "503", "hang-up", "silence"):
            status, content, headers = exchange.forward(Minio.endpoint)
        match fault:
            case None:
                exchange.reply(status, content, headers)
            case "cut reply":
                exchange.reply(status, content, headers, cut_at=len(content) // 2)
            case "500" | "503" | "late 500":
                exchange.reply(int(fault[-3:]))
            case "hang-up" | "late hang-up":
                exchange.hang_up()
            case "silence":
                exchange.hang_up()
                exchange.connection.settimeout(self.longest_silence)
                exchange.rfile.read(1)

    def _next_fault(self, method):
        if method == "PUT":
            self.saw_write.set()
        with self._lock, suppress(IndexError):
            fault = self.coming.popleft()
            self.spoiled[fault] += 1
            return fault
        return None


def set_limit(cluster, pid, resource, value):
    """On a process of the server. Only its own account is sure to be allowed to."""
    owner, command = cluster.data_directory.stat(), ["prlimit", f"--pid={pid}"]
    account = {"user": owner.st_uid, "group": owner.st_gid}
    subprocess.run([*command, f"--{resource}={value}:"], check=True, **account)


@contextmanager
def limit_sidecar(cluster, resource, value):
    pid = cluster.sidecar_pid()
    set_limit(cluster, pid, resource, value)
    try:
        yield
    finally:
        set_limit(cluster, pid, resource, "unlimited")


def limit_file_size(cluster, size):
    """A full disk for the sidecar alone."""
    return limit_sidecar(cluster, "fsize", size)
