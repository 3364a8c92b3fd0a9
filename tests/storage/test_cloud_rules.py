"""What the hosted stores demand, and MinIO and Azurite do not."""

import base64
import json
import math
import re
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from psycopg import errors
from support.peers.clouds import MINIO_KEYS
from support.peers.strict_s3 import StrictS3
from support.peers.web import Exchange, web_server
from support.queries import column
from support.waiting import wait_until

from pglake.errors import LakeError, SqlState
from pglake.storage import Storage, credential_vending, guard, obstore_bucket, patience
from pglake.storage.credentials import VendedCredentials
from pglake.storage.obstore_bucket import Pace

pytestmark = pytest.mark.no_pyiceberg_check
ROOT = "s3://strict"
KMS_KEY = "arn:aws:kms:eu-west-1:123456789012:key/1"


def storage_for(store, root=ROOT, **options):
    storage = Storage()
    storage.credentials.set(root, store.options | options)
    return storage


def exercise(storage, folder, size=10):
    url, data = f"{folder}/a b+é", b"0123456789" * (size // 10)
    storage.put(url, data)
    assert [entry[:2] for entry in storage.list(folder)] == [(url, len(data))]
    assert (b"".join(storage.chunks(url)), storage.get_range(url, 2, 5)) == (data, b"234")
    assert storage.size(url) == len(data)
    storage.delete([url])
    with pytest.raises(LakeError, match="no such object"):
        storage.get(url)


def test_a_bucket_gets_its_region_its_key_and_its_payer():
    demands = {"sse": "kms", "sse_key": KMS_KEY, "requester_pays": "true"}
    with StrictS3("eu-west-1", requester_pays=True, kms_key=KMS_KEY) as store:
        for folder in ("plain", "odd//folder"):
            exercise(storage_for(store, **demands), f"{ROOT}/{folder}", 17 << 20)
        store.objects["a"] = b"x"
        for first in (Storage.get, Storage.stat, lambda storage, _: next(storage.list(ROOT))):
            assert first(storage := storage_for(store, **demands), f"{ROOT}/a")
            assert storage.region(ROOT) == "eu-west-1"
        for lacking in ("sse_key", "requester_pays"):
            storage = storage_for(store, **{k: v for k, v in demands.items() if k != lacking})
            with pytest.raises(LakeError, match="denied access"):
                storage.put(f"{ROOT}/b", b"")


def test_a_customer_key_goes_with_reads_and_writes():
    key = base64.b64encode(bytes(32)).decode()
    with StrictS3() as store:
        storage = storage_for(store, sse="custom", sse_key=key)
        for url in (f"{ROOT}/a", f"{ROOT}/a//b"):
            storage.put(url, b"x")
            assert storage.get(url) == b"x"
        name = "x-amz-server-side-encryption-customer-key"
        assert [headers[name] for *_, headers in store.server.requests] == [key] * 4
        for bad in ({"sse": "custom"}, {"sse": "s3", "sse_key": key}, {"sse_key": key}):
            with pytest.raises(LakeError, match="sse"):
                storage_for(store, **bad)


def test_odd_keys_are_listed_and_read_but_lead_nowhere_else():
    keys = ["t/-a", "t/-b", "t/-c", "t/-d", "t/../up", "t//x", "t/y//z", "t/z"]
    with StrictS3() as store:
        store.objects = {key: key.encode() for key in keys}
        storage = storage_for(store)
        assert [entry.url for entry in storage.list(f"{ROOT}/t")] == [f"{ROOT}/{k}" for k in keys]
        assert storage.get(f"{ROOT}/t//x") == b"t//x"
        for key in ("t/../up", "t//../up"):
            with pytest.raises(LakeError, match="not a valid object name"):
                storage.get(f"{ROOT}/{key}")


def test_a_catalog_signs_in_place_of_keys():
    def sign(asked):
        headers = {name: value for name, (value,) in asked["headers"].items()}
        request = AWSRequest(asked["method"], asked["uri"], headers)
        request.context["client_config"] = type(
            "Config", (), {"s3": {"payload_signing_enabled": False}}
        )
        S3SigV4Auth(Credentials(*MINIO_KEYS.values()), "s3", asked["region"]).add_auth(request)
        return {"uri": request.url, "headers": {k: [v] for k, v in request.headers.items()}}

    def vend(folder, signer):
        place = {"endpoint": store.server.url}
        storage.credentials.add_vended(
            VendedCredentials(folder, place, None, math.inf, int, signer)
        )

    with StrictS3() as store:
        storage = Storage()
        vend(f"{ROOT}/t", sign)
        with pytest.raises(LakeError, match="permission denied to reach"):
            storage.get(f"{ROOT}/t/a")
        storage.credentials.allow(store.server.url, True)
        exercise(storage, f"{ROOT}/t", 17 << 20)
        with web_server(lambda exchange: exchange.reply(200)) as other:
            vend(f"{ROOT}/u", lambda asked: sign(asked) | {"uri": other.url})
            with pytest.raises(LakeError, match="did not sign"):
                storage.get(f"{ROOT}/u/a")


def test_r2_takes_only_its_own_keys():
    with StrictS3("auto") as store:
        del store.options["region"]
        exercise(storage_for(store, "r2://strict"), "r2://strict/t")
    with pytest.raises(LakeError, match="no credentials are set"):
        Storage().get("r2://strict/a")


def test_onelake_deletes_within_one_item():
    def onelake(exchange):
        target = urlsplit(exchange.path)
        if exchange.headers["Authorization"] != "Bearer sesame":
            return exchange.reply(401)
        if "comp=batch" not in target.query:
            return exchange.reply(201, headers={"ETag": "1"})
        if target.path.count("/") != 2:
            return exchange.reply(400, b"Either WorkspaceId or ArtifactId are missing")
        paths = re.findall(r"DELETE (\S+)", exchange.body.decode())
        deleted.extend(path for path in paths if path.startswith(f"{target.path}/"))
        part = "--b\r\nContent-ID: {}\r\n\r\nHTTP/1.1 202 Accepted\r\n\r\n".format
        body = "".join(map(part, range(len(paths)))) + "--b--\r\n"
        return exchange.reply(202, body.encode(), {"Content-Type": "multipart/mixed; boundary=b"})

    deleted, root = [], "abfss://Sales@onelake.dfs.fabric.microsoft.com"
    keys = ["a.Lakehouse/Files/1", "a.Lakehouse/Files/2", "b.Lakehouse/Tables/3"]
    with web_server(onelake) as server:
        storage = Storage()
        storage.credentials.set(root, {"endpoint": server.url, "token": "sesame"})
        storage.put(f"{root}/{keys[0]}", b"x")
        storage.delete(f"{root}/{key}" for key in keys)
        assert server.requests[0][:2] == ("PUT", f"/Sales/{keys[0]}")
    assert deleted == [f"/Sales/{key}" for key in keys]


def test_a_throttled_commit_waits_and_can_be_cancelled(db, connect):
    with StrictS3() as store:
        named = ", ".join(f"{name} => '{value}'" for name, value in store.options.items())
        db.execute(f"SELECT lake.set_credentials('{ROOT}', {named}, requester_pays => true)")
        db.execute(f"CREATE TABLE t (n int) USING iceberg WITH (location = '{ROOT}/t')")
        # More than the quick tries of all the files of a commit.
        store.busy_next.extend([True] * 40)
        db.execute("INSERT INTO t VALUES (1)")
        assert not store.busy_next
        store.busy_until = math.inf
        with pytest.raises(errors.QueryCanceled), connect(options="-c statement_timeout=1s") as c:
            c.execute("BEGIN; INSERT INTO t VALUES (2); COMMIT")
        busy = "SELECT count(*) FROM lake_engine.activity"
        wait_until(lambda: column(db, busy) == [0])
        store.busy_until = 0
        assert column(db, "TABLE t") == [1]
        assert any("x-amz-request-payer" in headers for *_, headers in store.server.requests)


def test_throttled_reads_go_on_while_somebody_waits():
    with StrictS3() as store:
        store.objects = dict.fromkeys(keys := [f"t/{number}" for number in range(5)], b"x")
        storage, url = storage_for(store), f"{ROOT}/t/0"
        with patience.waiting_for([(url, 1), (f"{ROOT}/t", 0)], lambda: None):
            store.busy_next.extend([False] + [True] * 7)
            assert [entry.url for entry in storage.list(f"{ROOT}/t")] == [
                f"{ROOT}/{k}" for k in keys
            ]
        store.busy_next.extend([True] * 7)
        with pytest.raises(LakeError, match="stayed too busy"):
            storage.get(url)


def test_an_upload_times_out_on_silence_and_not_on_duration(monkeypatch):
    def read_slowly(exchange, length):
        parts = []
        for start in range(0, length, 1 << 16):
            parts.append(exchange.rfile.read(min(1 << 16, length - start)))
            time.sleep(0.03)
        return b"".join(parts)

    monkeypatch.setattr(Exchange, "read_body", read_slowly)
    monkeypatch.setattr(obstore_bucket, "_UPLOAD", Pace(0.3, 0.1))
    monkeypatch.setattr(obstore_bucket, "_WATCHED", Pace(1000, 0.1))
    monkeypatch.setattr(guard, "SILENCE_SECONDS", 1)
    with StrictS3() as store:
        storage, data = storage_for(store), bytes(5 << 20)
        storage.put(f"{ROOT}/slow", data)
        assert store.objects["slow"] == data
        store.server.answer = lambda exchange: exchange.rfile.read(1)
        with pytest.raises(LakeError, match="cannot be reached") as raised:
            storage.put(f"{ROOT}/silent", data[: 1 << 19])
        assert raised.value.sqlstate == SqlState.CONNECTION_FAILURE


def test_vended_keys_suit_the_partition_the_bucket_key_and_the_size_limit(monkeypatch):
    def sts(exchange):
        (policy,) = parse_qs(exchange.body.decode())["Policy"]
        if len(policy) > limit:
            return exchange.reply(400, b"<R><Error><Code>PackedPolicyTooLarge</Code></Error></R>")
        granted[:] = json.loads(policy)["Statement"]
        keys = "".join(f"<{n}>x</{n}>" for n in ("AccessKeyId", "SecretAccessKey", "SessionToken"))
        keys += "<Expiration>2100-01-01T00:00:00Z</Expiration>"
        result = f"<AssumeRoleResult><Credentials>{keys}</Credentials></AssumeRoleResult>"
        return exchange.reply(200, f"<R>{result}</R>".encode())

    def vend(folder):
        rights = {"write": True, "delete": True}
        return credential_vending.vend(
            storage, f"{ROOT}/{folder}", rights, f"12345678-{'?' * 12}-*"
        )

    granted, limit = [], 2048
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setattr(Storage, "region", lambda *_: "us-gov-west-1")
    with web_server(sts) as server:
        storage = Storage()
        role = {"role_arn": "arn:aws-us-gov:iam::123456789012:role/r", "sts_endpoint": server.url}
        storage.credentials.set(ROOT, role | MINIO_KEYS | {"sse": "kms", "sse_key": KMS_KEY})
        properties = vend("t")
        assert [properties[f"s3.{name}"] for name in ("sse.type", "sse.key", "region")] == [
            "kms",
            KMS_KEY,
            "us-gov-west-1",
        ]
        assert "arn:aws:" not in str(granted)
        assert ["kms:Decrypt", "kms:GenerateDataKey"] in [each["Action"] for each in granted]
        assert "s3:ListBucket" in str(granted)
        # The longest location that a table can have, and a limit that is known only afterwards.
        for folder, limit in (("x" * (699 - len(ROOT)), 2048), ("y" * 100, 1000)):  # noqa: B007
            assert vend(folder)
            assert f"{folder}/data/*" in str(granted)
            assert "s3:ListBucket" not in str(granted)
        with pytest.raises(LakeError) as raised:
            vend("z" * 600)
        assert "too long" in raised.value.detail
