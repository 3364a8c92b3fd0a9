"""Logging in to another catalog, and commits that meet failures and rivals."""

import json
import re
import time
import uuid
from urllib.parse import parse_qs

import pyarrow as pa
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from psycopg import errors
from support.peers.catalogs import is_commit, passing_on, their_column, their_table
from support.peers.clouds import MINIO_KEYS
from support.peers.seaweed import WAREHOUSE, seaweed
from support.queries import column

from pglake.rest.client import Catalog
from pglake.storage import Storage


@pytest.fixture
def table(db, space):
    db.execute(
        "CREATE TABLE t USING iceberg WITH (catalog = 'far') AS SELECT generate_series(1, 20) AS n"
    )


def once_for_a_commit(front, trouble):
    def answer(exchange):
        if not is_commit(exchange):
            return passing_on(exchange)
        front.answer = passing_on
        return trouble(exchange)

    front.answer = answer


def carry_out_unanswered(exchange):
    exchange.forward(seaweed().catalog_url)
    exchange.hang_up()


def test_a_commit_counts_once_whatever_becomes_of_the_answer(db, space, front, table):
    def their_append_comes_first(exchange):
        their_table(space).append(pa.table({"n": pa.array([99], pa.int32())}))
        passing_on(exchange)

    held = []
    troubles = [
        carry_out_unanswered,
        lambda exchange: (held.append(exchange), exchange.reply(503)),
        lambda exchange: (exchange.forward(seaweed().catalog_url), exchange.reply(409)),
        their_append_comes_first,
    ]
    for n, trouble in enumerate(troubles, 21):
        once_for_a_commit(front, trouble)
        db.execute("INSERT INTO t VALUES (%s)", [n])
    assert held[0].forward(seaweed().catalog_url)[0] == 409
    assert their_column(space) == [*range(1, 25), 99]


def test_a_commit_of_unknown_fate_can_be_repeated_safely(db, space, front, table):
    def carry_out_and_go_down(exchange):
        front.answer = lambda exchange: exchange.reply(501)
        carry_out_unanswered(exchange)

    once_for_a_commit(front, carry_out_and_go_down)
    db.execute("CREATE TABLE loads (n int)")
    work = "INSERT INTO t VALUES (21); INSERT INTO loads VALUES (21)"
    with pytest.raises(errors.TransactionResolutionUnknown) as raised:
        db.execute(work)
    front.answer = passing_on
    setting = re.search("SET LOCAL pglake.commit_id = '.*'", raised.value.diag.message_hint)[0]
    db.execute(f"{setting}; {work}")
    assert (their_column(space), column(db, "TABLE loads")) == ([*range(1, 22)], [21])


def test_a_commit_that_has_expired_unanswered_is_not_sent_again(db, space, front, table):
    def carry_out_and_expire(exchange):
        exchange.forward(seaweed().catalog_url)
        ours = their_table(space).current_snapshot().snapshot_id
        their_table(space).append(pa.table({"n": pa.array([99], pa.int32())}))
        their_table(space).maintenance.expire_snapshots().by_id(ours).commit()
        exchange.hang_up()

    once_for_a_commit(front, carry_out_and_expire)
    with pytest.raises(errors.TransactionResolutionUnknown):
        db.execute("INSERT INTO t VALUES (21)")
    assert their_column(space) == [*range(1, 22), 99]


def test_a_commit_id_owes_nothing_to_the_transaction_id(db, space, table):
    """After a crash Postgres gives that again, and the next commit would pass for a repetition."""
    with db.transaction():
        db.execute("INSERT INTO t VALUES (21)")
        (xid,) = column(db, "SELECT pg_current_xact_id()::text")
    assert not their_table(space).current_snapshot().summary["pglake.commit-id"].endswith(f"-{xid}")


def test_a_refused_commit_undoes_the_transaction(db, space, front, table):
    db.execute("CREATE TABLE own (n int) USING iceberg")
    once_for_a_commit(front, lambda exchange: exchange.reply(403))
    with pytest.raises(errors.InsufficientPrivilege):
        db.execute("INSERT INTO own VALUES (1); DELETE FROM t")
    db.execute(
        "CREATE TABLE same () USING iceberg WITH (catalog = 'far', catalog_table_name = 't')"
    )
    for ending in ("PREPARE TRANSACTION 'p'", "INSERT INTO same VALUES (1); COMMIT"):
        with pytest.raises(errors.FeatureNotSupported):
            db.execute(f"BEGIN; DELETE FROM t; {ending}")
    assert (len(their_column(space)), column(db, "TABLE own")) == (20, [])


def test_rival_deletes_conflict_and_appends_do_not(db, space, connect, table):
    rival = connect()
    for statement, error in [("INSERT INTO t VALUES (21)", None), ("DELETE FROM t WHERE n = 3", 1)]:
        db.execute("BEGIN")
        before = column(db, "SELECT count(*) FROM t")
        rival.execute(statement)
        assert column(db, "SELECT count(*) FROM t") == before
        db.execute("UPDATE t SET n = -n WHERE n = %s", [3 if error else 1])
        if error:
            with pytest.raises(errors.SerializationFailure):
                db.execute("COMMIT")
        else:
            db.execute("COMMIT")
    assert their_column(space) == [-1, 2, *range(4, 22)]


def test_oauth_and_the_prefix_are_used_and_secrets_kept(db, space, front, table, cluster):
    tokens = []

    def guarded(exchange):
        if exchange.path == "/v1/oauth/tokens":
            if parse_qs(exchange.body.decode())["client_secret"] != ["sesame"]:
                return exchange.reply(
                    401, b'{"error": "invalid_client", "echo": "%s"}' % exchange.body
                )
            tokens.append(uuid.uuid4().hex)
            return exchange.reply(200, json.dumps({"access_token": tokens[-1]}).encode())
        if exchange.headers["Authorization"] != f"Bearer {tokens and tokens[-1]}":
            said = {"error": {"message": f"no {exchange.headers['Authorization']}"}}
            return exchange.reply(401, json.dumps(said).encode())
        if exchange.path.startswith("/v1/config"):
            assert parse_qs(exchange.path.partition("?")[2]) == {"warehouse": [WAREHOUSE]}
            return exchange.reply(200, b'{"overrides": {"prefix": "a%3Ab/c"}}')
        assert exchange.path.startswith("/v1/a%3Ab/c/")
        exchange.path = exchange.path.replace("/a%3Ab/c", "")
        return passing_on(exchange)

    front.answer, mapping = guarded, "USER MAPPING FOR PUBLIC SERVER far"
    for options in ("token 'sesame!'", "client_id 'me', client_secret 'sesame!'"):
        db.execute("DROP USER MAPPING IF EXISTS FOR PUBLIC SERVER far")
        db.execute(f"CREATE {mapping} OPTIONS ({options})")
        with pytest.raises(errors.InsufficientPrivilege, match="401") as raised:
            db.execute("TABLE t")
        assert "sesame" not in str(raised.value)
    db.execute(f"ALTER {mapping} OPTIONS (SET client_secret 'sesame')")
    db.execute("INSERT INTO t VALUES (21)")
    assert len(tokens) == 1
    tokens.append("a token that has replaced ours")
    assert column(db, "SELECT count(*) FROM t") == [21]
    with pytest.raises(errors.InvalidParameterValue):
        db.execute(f"ALTER {mapping} OPTIONS (ADD secret 'sesame')")
    shown = column(db, "EXPLAIN (VERBOSE) SELECT * FROM t")
    assert "sesame" not in cluster.log(1000) + str(shown)


def test_requests_are_signed_and_listings_paged(front):
    def aws(exchange):
        names = re.search("SignedHeaders=([^,]*)", exchange.headers["Authorization"])[1].split(";")
        request = AWSRequest(
            "GET", front.url + exchange.path, {n: exchange.headers[n] for n in names}
        )
        request.context["timestamp"] = exchange.headers["X-Amz-Date"]
        signer = SigV4Auth(Credentials(*MINIO_KEYS.values()), "glue", "eu-west-1")
        text = signer.string_to_sign(request, signer.canonical_request(request))
        if not exchange.headers["Authorization"].endswith(signer.signature(text, request)):
            return exchange.reply(403)
        first = "pageToken" not in exchange.path
        page = {"identifiers": [{"name": str(first)}], "next-page-token": "a b+" if first else None}
        return exchange.reply(200, json.dumps(page).encode())

    front.answer, storage = aws, Storage()
    storage.credentials.allow(front.url, True)
    options = {"rest_endpoint": front.url, "rest_auth_type": "sigv4", **MINIO_KEYS}
    options |= {"signing_name": "glue", "signing_region": "eu-west-1"}
    assert Catalog("far", options, storage).tables("a.b/é") == ["True", "False"]
    assert front.requests[2][1] == "/v1/namespaces/a%1Fb%2F%C3%A9/tables"


def test_vended_credentials_reach_the_storage(db, space, front, table):
    def vending(exchange):
        status, body, _ = exchange.forward(seaweed().catalog_url)
        if exchange.headers["X-Iceberg-Access-Delegation"] and b"metadata-location" in body:
            keys = {f"s3.{name.replace('_', '-')}": value for name, value in MINIO_KEYS.items()}
            keys["s3.session-token-expires-at-ms"] = str(int(time.time() + 3600) * 1000)
            vended = [{"prefix": WAREHOUSE, "config": keys}]
            body = json.dumps(json.loads(body) | {"storage-credentials": vended}).encode()
        exchange.reply(status, body)

    front.answer = vending
    db.execute(
        "SELECT lake.set_credentials(%s, 'wrong', 'wrong', endpoint => %s)",
        [WAREHOUSE, seaweed().s3_url],
    )
    with pytest.raises(errors.InsufficientPrivilege, match="denied access"):
        db.execute("INSERT INTO t VALUES (21)")
    db.execute("ALTER SERVER far OPTIONS (ADD enable_vended_credentials 'true')")
    db.execute("INSERT INTO t VALUES (21)")
    assert len(their_column(space)) == 21
    db.execute(f"CREATE ROLE {space} IN ROLE lake_read; SET ROLE {space}")
    with pytest.raises(errors.InsufficientPrivilege, match="folder of an Iceberg table"):
        db.execute("SELECT lake_file.list(%s)", [f"{their_table(space).location()}/data/"])
    db.execute("RESET ROLE")


def test_a_connection_test_names_the_half_that_fails(db, space, front):
    def failures():
        steps = db.execute("SELECT * FROM lake.test_connection('far', %s)", [space]).fetchall()
        assert seaweed().pyiceberg().list_tables(space) == []
        return [(step, part) for step, part, ok, _ in steps if not ok], len(steps)

    assert failures() == ([], 7)
    db.execute(
        "SELECT lake.set_credentials(%s, 'wrong', 'wrong', endpoint => %s)",
        [WAREHOUSE, seaweed().s3_url],
    )
    assert failures() == ([("write", "storage")], 4)
    db.execute("SELECT lake.disallow_url(%s)", [front.url])
    front.requests.clear()
    assert (failures(), front.requests) == (([("connect", "catalog")], 1), [])


@pytest.mark.parametrize(
    "body", [b"<html>", b"[]", b"{}", b'{"metadata-location": 1, "metadata": 2}']
)
def test_a_senseless_answer_is_a_clear_error(db, front, body):
    front.answer = lambda exchange: exchange.reply(
        200, b"{}" if "config" in exchange.path else body
    )
    with pytest.raises((errors.IoError, errors.DataCorrupted), match='catalog "far"'):
        db.execute("CREATE TABLE t () USING iceberg WITH (catalog = 'far')")
