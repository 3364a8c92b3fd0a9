"""Who gets what from the REST server: logins, privileges, storage credentials, connections."""

import itertools
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import boto3
import httpx
import pytest
from botocore.exceptions import ClientError
from support.peers.rest import VENDED, rest_server
from support.queries import column
from support.waiting import wait_until

from pglake.storage import Storage, web

TABLES = "/namespaces/public/tables"
FORBIDDEN = 403, "ForbiddenException"
UNAUTHORIZED = 401, "NotAuthorizedException"
NOTE = {"requirements": [], "updates": [{"action": "set-properties", "updates": {"a": "b"}}]}
SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "id", "required": False, "type": "int"}]}
role_numbers = itertools.count()


@pytest.fixture
def new_role(db):
    def new_role(*grants):
        name = f"rest_{next(role_numbers)}"
        db.execute(f"CREATE ROLE {name}")
        for grant in grants:
            db.execute(f"GRANT {grant} TO {name}")
        return name

    return new_role


def test_logging_in(rest, db, new_role):
    role, password = rest.credential(new_role()).split(":")
    for wrong in [(role, "guess"), ("nobody", password), (role, ""), (role, password + "\0x")]:
        reply = rest.log_in(*wrong)
        assert (reply.status_code, reply.json()["error"]) == (401, "invalid_client")

    def grant(auth=None, **form):
        return rest.send("POST", "/v1/oauth/tokens", data=form, auth=auth)

    assert grant(grant_type="password").json()["error"] == "unsupported_grant_type"
    token = grant((role, password), grant_type="client_credentials").json()["access_token"]
    exchange = "urn:ietf:params:oauth:grant-type:token-exchange"
    assert grant(grant_type=exchange, subject_token="x").status_code == 401
    token = grant(grant_type=exchange, subject_token=token).json()["access_token"]

    def status(authorization):
        return rest.send("GET", "/v1/config", headers={"Authorization": authorization}).status_code

    assert status(f"Bearer {token}") == 200
    assert [status(wrong) for wrong in ("", "Bearer", f"Bearer {token[:-1]}")] == [401] * 3


@pytest.mark.parametrize("change", ["PASSWORD 'new'", "NOLOGIN", "VALID UNTIL '2001-01-01'"])
def test_a_changed_login_ends_its_tokens_at_once(rest, db, new_role, change):
    client = rest.client(db, role := new_role())
    client.ok("GET", "/namespaces")
    db.execute(f"ALTER ROLE {role} CREATEDB")
    client.ok("GET", "/namespaces")
    db.execute(f"ALTER ROLE {role} {change}")
    assert client.error("GET", "/namespaces") == UNAUTHORIZED


def test_a_role_needs_connect(rest, db, new_role):
    client = rest.client(db, new_role())
    client.ok("GET", "/namespaces")
    db.execute(f"REVOKE CONNECT ON DATABASE {db.info.dbname} FROM PUBLIC")
    assert client.error("GET", "/namespaces") == FORBIDDEN


def test_trust_does_not_let_any_password_in(rest, cluster, new_role):
    rest.credential(role := new_role())
    rules = cluster.data_directory / "pg_hba.conf"
    before = rules.read_text()
    try:
        rules.write_text(f"host all {role} 127.0.0.1/32 trust\n{before}")
        cluster.execute("SELECT pg_reload_conf()")
        wait_until(lambda: "pg_hba.conf" in rest.log_in(role, "guess").json()["error_description"])
    finally:
        rules.write_text(before)
        cluster.execute("SELECT pg_reload_conf()")


def test_only_whole_tables_are_handed_out(rest, db, new_role):
    db.execute("CREATE SCHEMA closed")
    for name in ("open", "secret", "columns", "policy", "closed.t"):
        db.execute(f"CREATE TABLE {name} (id int) USING iceberg")
    db.execute("ALTER TABLE policy ENABLE ROW LEVEL SECURITY")
    role = new_role("SELECT ON open, policy, closed.t", "SELECT (id) ON columns")
    client, owner = rest.client(db, role), rest.client(db)
    assert [each["name"] for each in client.ok("GET", TABLES)["identifiers"]] == ["open"]
    assert client.ok("GET", "/namespaces")["namespaces"] == [["public"]]
    hidden = [f"{TABLES}/{name}" for name in ("secret", "columns", "policy")]
    for path in [*hidden, "/namespaces/closed/tables/t"]:
        owner.ok("GET", path)  # which leaves it in the server's memory
        assert client.error("GET", path) == client.error("GET", f"{path}/credentials") == FORBIDDEN

    table = {"namespace": ["public"], "name": "open"}
    for request in [
        ("POST", f"{TABLES}/open", NOTE),
        ("DELETE", f"{TABLES}/open"),
        ("POST", "/tables/rename", {"source": table, "destination": table | {"name": "u"}}),
        ("POST", TABLES, {"name": "u", "schema": SCHEMA}),
        ("POST", TABLES, {"name": "u", "schema": SCHEMA, "stage-create": True}),
        ("POST", "/namespaces", {"namespace": ["mine"]}),
        ("POST", "/namespaces/public/properties", {"updates": {"a": "b"}}),
        ("DELETE", "/namespaces/public"),
    ]:
        assert client.error(*request) == FORBIDDEN, request
    client.ok("GET", f"{TABLES}/open")
    db.execute(f"REVOKE SELECT ON open FROM {role}")
    assert client.error("GET", f"{TABLES}/open") == FORBIDDEN


class Lent:
    """What the credentials in a reply let their holder do."""

    def __init__(self, reply):
        (loan,) = reply["storage-credentials"]
        config = loan["config"]
        self.s3 = boto3.client(
            "s3",
            endpoint_url=config["s3.endpoint"],
            aws_access_key_id=config["s3.access-key-id"],
            aws_secret_access_key=config["s3.secret-access-key"],
            aws_session_token=config["s3.session-token"],
        )

    def can(self, verb, url):
        _, _, bucket, key = url.split("/", 3)
        try:
            getattr(self.s3, f"{verb}_object")(Bucket=bucket, Key=key)
        except ClientError as error:
            assert error.response["Error"]["Code"] == "AccessDenied"
            return False
        return True


def test_lent_credentials_match_the_role_and_the_table(rest, db, minio, new_role):
    location = minio.location()
    for name, where in [("t", location), ("beside", f"{location}2"), ("inside", f"{location}/in")]:
        db.execute(f"CREATE TABLE {name} USING iceberg WITH (location = '{where}') AS SELECT 1")
    files = "SELECT path FROM lake_table.files ORDER BY table_name"
    (ours, *others), new = column(db, files), f"{location}/data/new.parquet"
    for privileges, puts, deletes in [
        ("SELECT", False, False),
        ("SELECT, INSERT", True, False),
        ("ALL", True, True),
    ]:
        client = rest.client(db, new_role(f"{privileges} ON t"))
        lent = Lent(client.ok("GET", f"{TABLES}/t", headers=VENDED))
        assert lent.can("get", ours)
        assert (lent.can("put", new), lent.can("delete", new)) == (puts, deletes)
        assert not lent.can("put", ours) and not lent.can("delete", ours)
        assert not any(lent.can(verb, url) for verb in ("get", "put") for url in others)
    assert Lent(client.ok("GET", f"{TABLES}/t/credentials")).can("get", ours)
    assert client.ok("GET", f"{TABLES}/t")["config"] == {}

    creator = rest.client(db, new_role("lake_read_write", "CREATE ON SCHEMA public"))
    staged = {"name": "u", "schema": SCHEMA, "stage-create": True, "location": minio.location()}
    lent = Lent(creator.ok("POST", TABLES, staged, headers=VENDED))
    assert lent.can("put", f"{staged['location']}/data/a") and not lent.can("get", ours)
    for taken, status in ((location, 403), (staged["location"], 400), ("s3://lake", 400)):
        answer = creator.error("POST", TABLES, staged | {"location": taken}, headers=VENDED)
        assert answer[0] == status


def test_a_table_is_served_where_nothing_can_be_lent(rest, db, minio):
    db.execute(f"CREATE TABLE t (id int) USING iceberg WITH (location = '{minio.location()}*')")
    client = rest.client(db)
    assert client.ok("GET", f"{TABLES}/t", headers=VENDED)["config"] == {}
    assert "no credentials can be vended" in client.send("GET", f"{TABLES}/t/credentials").text


def test_a_hundred_clients_share_few_connections(cluster, db, new_role):
    db.execute("CREATE TABLE t (id int) USING iceberg; GRANT SELECT ON t TO PUBLIC")
    roles = [new_role() for _ in range(6)]
    db.execute(f"ALTER ROLE {roles[0]} CONNECTION LIMIT 1")
    count = """SELECT count(*) FROM pg_stat_activity
               WHERE application_name = 'pglake rest' AND datname = current_database()"""
    with rest_server(cluster, "--connections=4") as server, ThreadPoolExecutor(100) as pool:
        clients = [server.client(db, role) for role in roles]
        loads = pool.map(lambda n: clients[n % 6].ok("GET", f"{TABLES}/t"), range(100))
        assert len({load["metadata-location"] for load in loads}) == 1
        wait_until(lambda: column(db, count) <= [4])
        db.execute(count.replace("count(*)", "pg_terminate_backend(pid, 10000)"))
        for client in clients:
            client.ok("GET", f"{TABLES}/t")


def test_waiting_commits_do_not_hold_up_readers(rest, db, connect):
    db.execute("CREATE TABLE t (id int) USING iceberg; CREATE TABLE u (id int) USING iceberg")
    client, locker = rest.client(db), connect()
    waiting = """SELECT count(*) FROM pg_stat_activity
                 WHERE wait_event_type = 'Lock' AND datname = current_database()"""
    with ThreadPoolExecutor(20) as pool:
        with locker.transaction():
            locker.execute("LOCK t")
            commits = [pool.submit(client.ok, "POST", f"{TABLES}/t", NOTE) for _ in range(20)]
            wait_until(lambda: column(db, waiting) == [8])
            client.ok("GET", f"{TABLES}/u")
        assert all(commit.result()["metadata"]["properties"]["a"] == "b" for commit in commits)


def test_tls(cluster, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    with rest_server(cluster, f"--tls-cert={certificate}", f"--tls-key={key}") as server:
        assert server.url.startswith("https://127.0.0.1:")
        trusting = ssl.create_default_context(cafile=certificate)
        with httpx.Client(base_url=server.url, verify=trusting, trust_env=False) as server.http:
            server.client("postgres").ok("GET", "/namespaces")

        def ask_as_our_client():
            web._authorities.cache_clear()
            (storage := Storage()).credentials.allow(server.url, True)
            return storage.web.call(httpx.Request("GET", f"{server.url}/v1/config"), 1)

        with monkeypatch.context() as system:
            system.setenv("SSL_CERT_FILE", str(certificate))
            assert ask_as_our_client().status_code == 401
        with pytest.raises(web.Unreachable) as refusal:
            ask_as_our_client()
        assert "certificate is not trusted" in refusal.value.message + refusal.value.detail
