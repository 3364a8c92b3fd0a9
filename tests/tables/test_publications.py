"""Logical replication: a database that publishes all its tables, and one that subscribes."""

from support.cluster import running_cluster
from support.files import NO_RETENTION
from support.pipelines import assert_rollup_equals, paused_pipeline, paused_rollup
from support.queries import column
from support.waiting import wait_until


def test_a_publication_for_all_tables(db):
    db.execute(f"""CREATE PUBLICATION everything FOR ALL TABLES; {NO_RETENTION};
                   CREATE TABLE t (a int) USING iceberg WITH (flush_interval = '1s');
                   CREATE TABLE log (a int)""")
    query = "SELECT a % 2 AS odd, count(*) FROM t GROUP BY 1"
    paused_rollup(db, "r", query)
    paused_pipeline(db, "t", "INSERT INTO log TABLE new_rows")
    db.execute("INSERT INTO t VALUES (1), (2)")
    wait_until(lambda: not column(db, "TABLE lake_table.buffers"))
    db.execute("SELECT lake.ingest('t', 'batch', 'SELECT 3 AS a')")
    db.execute("ALTER TABLE t REPLICA IDENTITY FULL")
    db.execute("UPDATE t SET a = 5 WHERE a = 2; DELETE FROM t WHERE a = 1")
    db.execute("SELECT lake_iceberg.flush('t')")
    db.execute("VACUUM FULL t")
    db.execute("SELECT lake.refresh_rollup('r'), lake.run_pipeline('p')")
    assert_rollup_equals(db, "r", query)
    assert column(db, "SELECT a FROM log ORDER BY a") == [3, 5]
    db.execute("SELECT lake.drop_pipeline('p'); DROP TABLE r; DROP TABLE t")
    db.execute("VACUUM (ICEBERG)")


def test_a_subscription_into_a_table_without_a_key():
    with running_cluster({"wal_level": "logical"}) as cluster:
        cluster.execute("CREATE DATABASE source")
        with cluster.connect("source") as source, cluster.connect() as lake:
            source.execute(
                """CREATE TABLE t AS SELECT generate_series(1, 3) a, 'old' b;
                   ALTER TABLE t REPLICA IDENTITY FULL; CREATE PUBLICATION p FOR TABLE t"""
            )
            source.execute("SELECT pg_create_logical_replication_slot('s', 'pgoutput')")
            lake.execute("CREATE TABLE t (a int, b text) USING iceberg")
            lake.execute(
                f"""CREATE SUBSCRIPTION s CONNECTION '{cluster.url("source")}' PUBLICATION p
                    WITH (create_slot = false)"""
            )
            query = "SELECT t::text FROM t ORDER BY a"
            for change in (
                "INSERT INTO t VALUES (4, 'new')",
                "TRUNCATE t; INSERT INTO t VALUES (5), (5), (6)",
                "UPDATE t SET b = 'changed' WHERE a = 5",
                "DELETE FROM t WHERE a = 6",
            ):
                source.execute(change)
                wait_until(lambda: column(lake, query) == column(source, query))
