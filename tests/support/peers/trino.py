"""A one-node Trino on loopback with one Iceberg catalog, `lake`."""

import subprocess
from contextlib import contextmanager, suppress

import httpx

from pglake.cli.ports import free_port
from support.peers.environments import program
from support.peers.minio import AWS_VARIABLES
from support.waiting import wait_until

STORAGE = {
    "fs.hadoop.enabled": "false",
    "fs.native-s3.enabled": "true",
    "s3.endpoint": AWS_VARIABLES["AWS_ENDPOINT_URL"],
    "s3.region": AWS_VARIABLES["AWS_REGION"],
    "s3.path-style-access": "true",
    "s3.aws-access-key": AWS_VARIABLES["AWS_ACCESS_KEY_ID"],
    "s3.aws-secret-key": AWS_VARIABLES["AWS_SECRET_ACCESS_KEY"],
}


class TrinoError(Exception):
    pass


def write_properties(path, properties):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))


def run(http, statement):
    page, rows = http.post("/v1/statement", content=statement).raise_for_status().json(), []
    while "nextUri" in page:
        page = http.get(page["nextUri"]).raise_for_status().json()
        rows += map(tuple, page.get("data", []))
    if "error" in page:
        raise TrinoError(page["error"]["message"])
    return rows


@contextmanager
def trino(folder, catalog, table):
    """Yields a function from SQL to a list of tuples, once it can read the table."""
    java, port = program("trino", "java"), free_port()
    home, url = java.parents[1] / "opt/trino-server", f"http://127.0.0.1:{port}"
    (folder / "plugin").mkdir()
    (folder / "plugin/iceberg").symlink_to(home / "plugin/iceberg")
    connector = {"connector.name": "iceberg", **STORAGE, **catalog}
    write_properties(folder / "catalog/lake.properties", connector)
    node = {
        "coordinator": "true",
        "node.environment": "test",
        "node.bind-ip": "127.0.0.1",
        "node.internal-address": "127.0.0.1",
        "http-server.http.port": port,
        "http-server.log.enabled": "false",
        "discovery.uri": url,
        "plugin.dir": folder / "plugin",
        "catalog.config-dir": folder / "catalog",
    }
    write_properties(folder / "config.properties", node)
    command = [java, "-Xmx1G", "-XX:TieredStopAtLevel=1", "-XX:+UseG1GC"]
    command += ["-Djdk.attach.allowAttachSelf=true", "-Dconfig=config.properties"]
    command += ["-cp", f"{home}/lib/*", "io.trino.server.TrinoServer"]
    session = {"X-Trino-User": "test", "X-Trino-Catalog": "lake", "X-Trino-Schema": "public"}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
        httpx.Client(base_url=url, headers=session, timeout=120, trust_env=False) as http,
    ):

        def is_ready():
            assert process.poll() is None, (folder / "log").read_text()[-3000:]
            with suppress(httpx.HTTPError, TrinoError):
                # The node announces its catalog a while after itself.
                return run(http, f"SELECT * FROM {table}")

        try:
            wait_until(is_ready, 240)
            yield lambda statement: run(http, statement)
        finally:
            process.kill()
