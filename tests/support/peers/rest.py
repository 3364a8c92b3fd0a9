"""The REST server as `pglake rest` runs it, and clients that check every reply."""

import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import quote

import httpx
from pyiceberg.catalog.rest import RestCatalog

from pglake.cli.ports import free_port
from support.cluster import database_name
from support.peers.rest_specification import check_reply

VENDED = {"X-Iceberg-Access-Delegation": "vended-credentials"}


class RestServer:
    def __init__(self, cluster, url):
        self.cluster, self.url = cluster, url
        self.http = httpx.Client(base_url=url, timeout=120, trust_env=False)

    def credential(self, role="postgres"):
        self.cluster.login_url("postgres", role)
        return f"{role}:{self.cluster.state.password}"

    def send(self, method, path, **options):
        reply = self.http.request(method, path, **options)
        check_reply(reply)
        return reply

    def log_in(self, role, password):
        form = {"grant_type": "client_credentials", "client_id": role, "client_secret": password}
        return self.send("POST", "/v1/oauth/tokens", data=form)

    def client(self, db, role="postgres"):
        reply = self.log_in(*self.credential(role).rsplit(":", 1))
        return Client(self, database_name(db), reply.raise_for_status().json()["access_token"])

    def pyiceberg(self, db, role="postgres", **properties):
        login = {"credential": self.credential(role), "oauth2-server-uri": self.token_url()}
        return RestCatalog("rest", uri=self.url, warehouse=database_name(db), **login | properties)

    def token_url(self):
        return f"{self.url}/v1/oauth/tokens"


class Client:
    """Paths begin after the prefix."""

    def __init__(self, server, database, token):
        self.server, self.token = server, token
        self.prefix = f"/v1/{quote(database, safe='')}"
        self.headers = {"Authorization": f"Bearer {token}"}

    def send(self, method, path, json=None, headers=None, **options):
        headers = self.headers | (headers or {})
        return self.server.send(method, self.prefix + path, json=json, headers=headers, **options)

    def ok(self, method, path, json=None, **options):
        reply = self.send(method, path, json, **options)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def error(self, method, path, json=None, **options):
        """The status and the type."""
        reply = self.send(method, path, json, **options)
        assert reply.is_error, reply.text
        return reply.status_code, reply.json()["error"]["type"]


@contextmanager
def rest_server(cluster, *options, url=None):
    command = [sys.executable, "-m", "pglake.cli", "rest"]
    command += [
        f"--url={url}" if url else f"--dir={cluster.folder}",
        f"--port={free_port()}",
        *options,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            server = RestServer(cluster, process.stdout.readline().split()[-1])
            with server.http:
                yield server
        finally:
            process.terminate()
