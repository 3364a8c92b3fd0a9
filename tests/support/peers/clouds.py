"""Stand-ins for Azure and Google Cloud Storage, on loopback."""

import atexit
import base64
import hmac
import json
import os
import socket
import subprocess
import tempfile
import uuid
from email.utils import formatdate
from functools import cache
from pathlib import Path

import httpx

from pglake.cli.ports import free_port
from pglake.cli.programs import state_folder
from support.peers.environments import program
from support.peers.minio import AWS_VARIABLES
from support.waiting import wait_until

ACCOUNT, ACCOUNT_KEY = "testaccount", base64.b64encode(b"azure test key").decode()
MINIO_KEYS = {
    "access_key_id": AWS_VARIABLES["AWS_ACCESS_KEY_ID"],
    "secret_access_key": AWS_VARIABLES["AWS_SECRET_ACCESS_KEY"],
}


def serve(command, port, **env):
    """Runs until the tests end."""
    folder = tempfile.TemporaryDirectory()
    log = Path(folder.name, "output")
    with log.open("w") as output:
        process = subprocess.Popen(
            [str(part).replace("{folder}", folder.name) for part in command],
            env=os.environ | env,
            cwd=folder.name,
            stdout=output,
            stderr=output,
        )
    atexit.register(lambda: (process.kill(), process.wait(), folder.cleanup()))

    def is_listening():
        assert process.poll() is None, f"{command[0]} has exited:\n{log.read_text()[-2000:]}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(is_listening)
    return f"http://127.0.0.1:{port}"


@cache
def azurite():
    """The endpoint of an account with the container `lake`."""
    port = free_port()
    command = [state_folder() / "azurite/node_modules/.bin/azurite-blob", "--blobHost", "127.0.0.1"]
    command += ["--blobPort", port, "--inMemoryPersistence", "--disableTelemetry"]
    command += ["--skipApiVersionCheck"]
    endpoint = f"{serve(command, port, AZURITE_ACCOUNTS=f'{ACCOUNT}:{ACCOUNT_KEY}')}/{ACCOUNT}"
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    signed = "PUT" + "\n" * 12 + "".join(f"{name}:{value}\n" for name, value in headers.items())
    signed += f"/{ACCOUNT}/{ACCOUNT}/lake\nrestype:container"
    signature = hmac.digest(base64.b64decode(ACCOUNT_KEY), signed.encode(), "sha256")
    headers["Authorization"] = f"SharedKey {ACCOUNT}:{base64.b64encode(signature).decode()}"
    httpx.put(f"{endpoint}/lake?restype=container", headers=headers, timeout=60).raise_for_status()
    return endpoint


@cache
def gcs_emulator():
    """Of Google's XML interface it has only reading and writing whole objects."""
    port = free_port()
    command = [program("gcs", "gcp-storage-emulator"), "start", "-H", "127.0.0.1", "--port", port]
    return serve([*command, "--in-memory", "--default-bucket", "lake"], port)


def open_bucket(minio):
    """One that takes unsigned requests, which in Google's XML interface are the same as S3's."""
    if "open" not in [bucket["Name"] for bucket in minio.client.list_buckets()["Buckets"]]:
        minio.client.create_bucket(Bucket="open")
        resources = ["arn:aws:s3:::open", "arn:aws:s3:::open/*"]
        anyone = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
        policy = {"Version": "2012-10-17", "Statement": [anyone]}
        minio.client.put_bucket_policy(Bucket="open", Policy=json.dumps(policy))
    return "open"


def cloud_location(request, kind):
    """A prefix that nothing has used, and its credentials."""
    folder = uuid.uuid4().hex
    if kind in ("az", "abfss", "wasbs"):
        host = f"{ACCOUNT}.{'blob' if kind == 'wasbs' else 'dfs'}.core.windows.net"
        root = "az://lake" if kind == "az" else f"{kind}://lake@{host}"
        options = {"account_name": ACCOUNT, "account_key": ACCOUNT_KEY, "endpoint": azurite()}
        return f"{root}/{folder}", options
    minio = request.getfixturevalue("minio")
    if kind == "gs":
        options = {"endpoint": minio.endpoint, "anonymous": "true"}
        return f"gs://{open_bucket(minio)}/{folder}", options
    options = {"endpoint": minio.endpoint, "region": "us-east-1", **MINIO_KEYS}
    return f"{kind[:2]}://{minio.bucket}/{folder}", options
