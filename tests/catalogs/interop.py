"""Trino, DuckDB, Spark on S3 and PgBouncer use the REST server. `make interop` runs these."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support.peers.duckdb_peer import DuckDbError, duckdb_peer
from support.peers.environments import program
from support.peers.pgbouncer import pgbouncer
from support.peers.rest import rest_server
from support.peers.spark import Spark
from support.peers.trino import TrinoError, trino
from support.readers import assert_readers_agree


@pytest.fixture(autouse=True)
def analyst(db, minio):
    """A role that can create tables, and read and change the table `orders` but not `secret`."""
    role, setting = f"analyst_{db.info.dbname}", "pg_lake_iceberg.default_location_prefix"
    location = minio.location()
    db.execute(f"""
        ALTER DATABASE {db.info.dbname} SET {setting} = '{location}';
        SET {setting} = '{location}';
        CREATE ROLE {role} IN ROLE lake_read_write;
        CREATE TABLE secret USING iceberg AS SELECT 1 AS id;
        CREATE TABLE orders USING iceberg WITH (partition_by = 'bucket(2, id)')
            AS SELECT i AS id, 'postgres' AS writer FROM generate_series(1, 100) i;
        GRANT CREATE ON DATABASE {db.info.dbname} TO {role};
        GRANT SELECT, INSERT, DELETE ON orders TO {role}""")
    db.execute("DELETE FROM orders WHERE id = 50")
    return role


def test_trino_reads_and_writes(rest, db, analyst, tmp_path):
    catalog = {
        "iceberg.catalog.type": "rest",
        "iceberg.rest-catalog.uri": rest.url,
        "iceberg.rest-catalog.warehouse": db.info.dbname,
        "iceberg.rest-catalog.security": "OAUTH2",
        "iceberg.rest-catalog.oauth2.credential": rest.credential(analyst),
    }
    with trino(tmp_path, catalog, "orders") as sql:

        def agree(table, count):
            query = f"SELECT * FROM {table} ORDER BY id"
            assert sql(query) == db.execute(query).fetchall()
            assert len(sql(query)) == count
            assert_readers_agree(db, table, spark=False)

        assert sql("SHOW TABLES") == [("orders",)]
        with pytest.raises(TrinoError):
            sql("SELECT * FROM secret")
        agree("orders", 99)
        sql("ANALYZE orders")
        sql("INSERT INTO orders VALUES (101, 'trino')")
        sql("UPDATE orders SET writer = 'trino' WHERE id IN (1, 2)")
        db.execute("DELETE FROM orders WHERE id IN (2, 3)")
        sql("DELETE FROM orders WHERE id = 4")
        agree("orders", 97)

        sql("CREATE SCHEMA mine")
        sql("""CREATE TABLE mine.copied WITH (partitioning = ARRAY['writer'])
               AS SELECT * FROM orders""")
        sql("ALTER TABLE mine.copied ADD COLUMN tier integer")
        sql("ALTER TABLE mine.copied RENAME TO mine.t")
        db.execute("INSERT INTO mine.t VALUES (0, 'postgres', 1)")
        sql("ANALYZE mine.t")
        sql("ALTER TABLE mine.t EXECUTE optimize")
        agree("mine.t", 98)
        sql("DROP TABLE mine.t")
        sql("DROP SCHEMA mine")
        assert db.execute("SELECT to_regnamespace('mine')").fetchone() == (None,)


def test_duckdb_attaches_and_reads_with_lent_credentials(rest, db, analyst, monkeypatch):
    role, password = rest.credential(analyst).split(":")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    with duckdb_peer("httpfs", "avro", "iceberg") as sql:
        monkeypatch.undo()
        sql(f"""ATTACH '{db.info.dbname}' AS lake (TYPE iceberg, ENDPOINT '{rest.url}',
                CLIENT_ID '{role}', CLIENT_SECRET '{password}',
                OAUTH2_SERVER_URI '{rest.token_url()}')""")
        for change in (
            "ALTER TABLE orders ADD tier int",
            "UPDATE orders SET tier = 1 WHERE id = 7",
        ):
            db.execute(change)
            expected = db.execute("TABLE orders ORDER BY id").fetchall()
            assert sql("FROM lake.public.orders ORDER BY id") == expected
        with pytest.raises(DuckDbError, match="403"):
            sql("FROM lake.public.secret")


def test_spark_writes_to_s3_with_lent_credentials(rest, db, analyst, monkeypatch):
    """Spark's package has no AWS client, so it borrows Trino's."""
    plugin = program("trino", "java").parents[1] / "opt/trino-server/plugin/iceberg"
    patterns = ("*-2.21.29.jar", "reactive-streams-*", "eventstream-*")
    jars = [str(jar) for pattern in patterns for jar in plugin.glob(pattern)]
    with monkeypatch.context() as environment:
        environment.setenv("SPARK_DIST_CLASSPATH", ":".join(jars))
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            environment.delenv(name)
        spark = Spark()
    settings = {
        "credential": rest.credential(analyst),
        "oauth2-server-uri": rest.token_url(),
        "header.X-Iceberg-Access-Delegation": "vended-credentials",
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        # The usual one needs clients for other AWS services too.
        "s3.client-factory-impl": "org.apache.iceberg.aws.s3.DefaultS3FileIOAwsClientFactory",
    }
    with closing(spark):
        spark.add_catalog("lake", type="rest", uri=rest.url, warehouse=db.info.dbname, **settings)
        spark.sql("INSERT INTO lake.public.orders VALUES (101, 'spark')")
        spark.sql("CREATE NAMESPACE lake.mine")
        spark.sql("CREATE TABLE lake.mine.t USING iceberg AS SELECT * FROM lake.public.orders")
        for bound in (10, 100):
            query = f"SELECT id FROM lake.mine.t WHERE id > {bound}"
            spark.sql(f"CREATE OR REPLACE VIEW lake.mine.v AS {query}")
        spark.sql("ALTER VIEW lake.mine.v SET TBLPROPERTIES ('a' = 'b')")
        spark.sql("ALTER VIEW lake.mine.v RENAME TO lake.mine.w")
        spark.sql("CREATE TABLE lake.mine.u USING iceberg AS SELECT * FROM lake.mine.w")
        spark.sql("DROP VIEW lake.mine.w")
    assert db.execute("SELECT id, to_regclass('mine.w') FROM mine.u").fetchall() == [(101, None)]
    assert db.execute("SELECT count(*), max(id) FROM mine.t").fetchone() == (100, 101)


def test_clients_log_in_through_pgbouncer(cluster, db, analyst):
    cluster.login_url(db, analyst)
    name, table = db.info.dbname, "/namespaces/public/tables/orders"
    databases = {name: "", "forced": f"dbname={name} user=postgres"}
    with pgbouncer(cluster, databases, [analyst, "postgres"]) as url:
        with rest_server(cluster, url=f"{url}/{name}") as rest:
            assert rest.log_in(analyst, "guess").status_code == 401
            client, orders = rest.client(db, analyst), "public.orders"
            with ThreadPoolExecutor(4) as pool:
                assert all(pool.map(lambda _: client.ok("GET", table), range(20)))
            theirs = rest.pyiceberg(db, analyst, **{"s3.region": "us-east-1"}).load_table(orders)
            theirs.delete()
            assert db.execute("SELECT count(*) FROM orders").fetchone() == (0,)
            fields = [{"id": 1, "name": "n", "required": False, "type": "int"}]
            new = {"name": "t", "schema": {"type": "struct", "fields": fields}}
            client.ok("POST", "/namespaces", {"namespace": ["mine"]})
            client.ok("POST", "/namespaces/mine/tables", new)
            client.ok("DELETE", "/namespaces/mine/tables/t")
            assert client.error("GET", "/namespaces/public/tables/secret")[0] == 403
            assert rest.client("forced", analyst).error("GET", table)[0] == 401
            assert rest.client("absent", analyst).error("GET", table)[0] == 404
            db.execute(f"ALTER ROLE {analyst} NOLOGIN")
            assert client.error("GET", table)[0] == 401
        with rest_server(cluster, url=f"{url}/absent") as rest:
            assert rest.log_in("postgres", "guess").status_code in (401, 404)  # by its version
