"""The manual's set-up for each service, and what the specification lets any catalog ask for."""

import re

import pytest
from psycopg import errors
from support.manual import DOCS, code_blocks
from support.peers.services import SERVICES, Rules, plain_service, service
from support.queries import column

from pglake.rest.client import Catalog
from pglake.rest.namespace_names import levels_of, name_of
from pglake.rest.vended_credentials import vended_options
from pglake.storage import Storage

SET_UPS = {
    re.search(r"CREATE SERVER (\w+)", block)[1]: block
    for block in code_blocks(DOCS / "catalog-services.md", "sql")
}


def their_rows(double, name="t", namespace="public"):
    return sorted(double.table(namespace, name).scan().to_arrow()["n"].to_pylist())


def test_each_set_up_of_the_manual_works(db, minio):
    assert SET_UPS.keys() == SERVICES.keys()
    for name, rules in SERVICES.items():
        with service(db, minio, rules) as double:
            set_up = re.sub(r"https://[\w.-]+", double.url, SET_UPS[name])
            set_up = set_up.replace("s3://bucket/warehouse", double.warehouse)
            db.execute(set_up.replace('{"type": "service_account", ...}', double.google_key()))
            steps = db.execute("SELECT step, error FROM lake.test_connection(%s)", [name])
            assert (name, [step for step in steps if step[1]], double.tables) == (name, [], {})
            db.execute(
                f"""CREATE TABLE t USING iceberg WITH (catalog = '{name}')
                    AS SELECT generate_series(1, 100) AS n"""
            )
            if rules.login != "bearer":
                double.tokens.clear()
            db.execute("ALTER TABLE t ADD later int; UPDATE t SET n = -n WHERE n = 1")
            assert column(db, "TABLE t ORDER BY n") == their_rows(double) == [-1, *range(2, 101)]
            db.execute("DROP TABLE t")


def test_a_catalog_that_chooses_no_location_gets_the_namespaces(db, minio):
    with plain_service(db, minio, location="required") as double:
        create = "CREATE TABLE t USING iceberg WITH (catalog = 'far') AS SELECT 1 AS n"
        with pytest.raises(errors.InvalidParameterValue, match="location_prefix"):
            db.execute(create)
        double.namespaces["public",] = {"location": f"{double.warehouse}/db/"}
        db.execute(create)
        assert double.table("public", "t").location().startswith(f"{double.warehouse}/db/t-")


def test_a_create_whose_answer_is_lost_is_not_sent_again(db, minio):
    with plain_service(db, minio, has_table_tokens=True, storage="signing") as double:

        def losing(exchange):
            if exchange.command == "POST" and exchange.path.endswith("/tables"):
                exchange.reply = lambda *_: exchange.hang_up()
            double.answer(exchange)

        double.server.answer = losing
        db.execute("CREATE TABLE t USING iceberg WITH (catalog = 'far') AS SELECT 1 AS n")
        sent = [request[:2] for request in double.server.requests]
        assert (sent.count(("POST", "/v1/namespaces/public/tables")), their_rows(double)) == (
            1,
            [1],
        )


def test_a_level_of_a_namespace_may_have_a_dot(db, minio):
    with plain_service(db, minio, separator=",") as double:
        double.namespaces["x.y",] = {}
        for n, namespace in enumerate(["a.b", '"a.b".c', "x.y"]):
            db.execute(
                f"""CREATE TABLE t{n} USING iceberg
                    WITH (catalog = 'far', catalog_namespace = '{namespace}') AS SELECT {n} AS n"""
            )
        assert [levels for levels, _ in double.tables] == [("a", "b"), ("a.b", "c"), ("x.y",)]
        db.execute("DROP TABLE t0, t1; SELECT lake.attach_catalog('far')")
        assert column(db, 'TABLE "a.b".t0 UNION ALL TABLE "a.b.c".t1') == [0, 1]
        assert column(db, """SELECT to_regnamespace('"x.y"')""") == [None]
    for levels in (["a"], ['"a"', 'b"'], ['a."', "..", "b"], ['"', "c.d"], ['"a', 'b"']):
        assert levels_of(name_of(levels)) == levels


def test_googles_default_credentials_are_for_a_superusers_server(db, minio, tmp_path, monkeypatch):
    with service(db, minio, Rules(login="google", token_path="/token")) as double:
        (tmp_path / "key.json").write_text(double.google_key())
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
        (storage := Storage()).credentials.allow(double.url, True)
        options = {"rest_endpoint": double.url, "rest_auth_type": "google"}
        assert list(Catalog("far", options, storage).namespaces()) == []
        role, wrapper = f"googler_{db.info.dbname}", "FOREIGN DATA WRAPPER iceberg_catalog"
        db.execute(
            f"""CREATE ROLE {role} IN ROLE lake_read_write; GRANT USAGE ON {wrapper} TO {role};
                SET ROLE {role}; CREATE SERVER far {wrapper}
                OPTIONS (rest_endpoint '{double.url}', rest_auth_type 'google')"""
        )
        with pytest.raises(errors.InsufficientPrivilege, match="owned by a superuser"):
            db.execute("SELECT lake.test_connection('far')")
        db.execute("""CREATE USER MAPPING FOR USER SERVER far
                      OPTIONS (service_account_key '{"private_key": "sesame"}')""")
        (error,) = column(db, "SELECT error FROM lake.test_connection('far')")
        assert error.startswith("Google gave no OAuth token")
        assert "sesame" not in error
        for option in (""""header.Host" 'a'""", """"header.a b" 'a'""", """"header.a" 'a\nb'"""):
            with pytest.raises(errors.InvalidParameterValue):
                db.execute(f"ALTER SERVER far OPTIONS (ADD {option})")
        db.execute("RESET ROLE")


def test_vended_settings_choose_the_url_style_and_the_encryption():
    config = {"s3.path-style-access": "false", "s3.sse.type": "KMS", "s3.sse.key": "alias/a"}
    expected = {"url_style": "vhost", "sse": "kms", "sse_key": "alias/a"}
    assert vended_options(config, "s3://a/b") == expected
    assert vended_options({"s3.sse.type": "none", "s3.sse.key": "a"}, "s3://a/b") == {}
