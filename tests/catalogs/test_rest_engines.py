"""pyiceberg and Spark read and write through the REST server, while Postgres writes too."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pyarrow as pa
import pytest
from pyiceberg.exceptions import CommitFailedException, ForbiddenError
from pyiceberg.types import StringType
from support.peers.duckdb_peer import DuckDbError, duckdb_peer
from support.peers.sql_catalog import append
from support.queries import column
from support.readers import assert_readers_agree


@contextmanager
def postgres_inserting(connection):
    """Yields the list of the ids, all negative, that it has committed to t meanwhile."""
    ids, done = [], threading.Event()

    def insert():
        for number in itertools.count(-1, -1):
            connection.execute("INSERT INTO t (id) VALUES (%s)", [number])
            ids.append(number)
            if done.wait(0.1) or len(ids) == 15:
                return

    with ThreadPoolExecutor() as pool:
        inserting = pool.submit(insert)
        try:
            yield ids
        finally:
            done.set()
        inserting.result()


def use_minio(db, minio):
    setting = f"pg_lake_iceberg.default_location_prefix = '{minio.location()}'"
    db.execute(f"ALTER DATABASE {db.info.dbname} SET {setting}")
    db.execute(f"SET {setting}")


def test_pyiceberg_works_with_lent_credentials(rest, db, minio):
    use_minio(db, minio)
    db.execute("CREATE ROLE rest_analyst IN ROLE lake_read_write")
    db.execute(f"GRANT CREATE ON DATABASE {db.info.dbname} TO rest_analyst")
    catalog = rest.pyiceberg(db, "rest_analyst")
    catalog.create_namespace("sales")
    rows = pa.table({"id": [1, 2, 3], "tags": [["a"], [], None]})
    with catalog.create_table_transaction("sales.staged", rows.schema) as staged:
        staged.append(rows)
        assert not catalog.table_exists("sales.staged")
    table = catalog.rename_table("sales.staged", "sales.t")
    assert "s3.session-token" in table.io.properties

    with table.update_schema() as change:
        change.add_column("note", StringType())
    with table.update_spec() as change:
        change.add_identity("note")
    table.delete("id = 2")
    db.execute("INSERT INTO sales.t VALUES (4, '{b}', 'postgres')")
    assert sorted(table.refresh().scan().to_arrow()["id"].to_pylist()) == [1, 3, 4]
    assert_readers_agree(db, "sales.t", spark=False)
    assert column(db, "SELECT tableowner FROM pg_tables WHERE tablename = 't'") == ["rest_analyst"]

    db.execute("CREATE TABLE log USING iceberg AS SELECT 1::bigint AS id")
    db.execute("GRANT SELECT, INSERT ON log TO rest_analyst")
    append(log := catalog.load_table("public.log"), (2,))
    with pytest.raises(ForbiddenError):
        log.delete("id = 1")
    catalog.drop_table("sales.t")
    catalog.drop_namespace("sales")
    assert catalog.list_namespaces() == [("public",)]


def test_pyiceberg_races_with_postgres(rest, db, connect, minio):
    use_minio(db, minio)
    db.execute("CREATE TABLE t (id bigint) USING iceberg")

    def write(ids):
        table = rest.pyiceberg(db).load_table("public.t")
        while ids:
            with suppress(CommitFailedException):
                append(table.refresh(), (ids[-1],))
                ids.pop()

    with postgres_inserting(connect()) as inserted, ThreadPoolExecutor() as pool:
        list(pool.map(write, [[1, 2, 3], [4, 5, 6]]))
    assert column(db, "SELECT id FROM t ORDER BY id") == [*sorted(inserted), 1, 2, 3, 4, 5, 6]
    assert_readers_agree(db, "t", spark=False)


@pytest.fixture
def outside(rest, cluster, db, spark):
    """Runs Spark SQL in which `{}` is the schema public."""
    name, folder = f"rest_{db.info.dbname}", cluster.scratch_folder()
    setting = f"pg_lake_iceberg.default_location_prefix = '{folder}'"
    db.execute(f"ALTER DATABASE {db.info.dbname} SET {setting}")
    db.execute(f"SET {setting}")
    settings = {
        "credential": rest.credential(),
        "oauth2-server-uri": rest.token_url(),
        "io-impl": "org.apache.iceberg.hadoop.HadoopFileIO",
    }
    spark.add_catalog(name, type="rest", uri=rest.url, warehouse=db.info.dbname, **settings)

    def outside(*statements):
        for statement in statements:
            rows = spark.sql(statement.format(f"{name}.public", catalog=name))
            for path in folder.rglob("*"):
                with suppress(FileNotFoundError):
                    cluster.account.take(path)
        return [tuple(row.values()) for row in rows]

    return outside


def test_spark_races_with_postgres(db, connect, outside):
    outside(
        """CREATE TABLE {}.t (id bigint, note string) USING iceberg TBLPROPERTIES (
           'commit.retry.num-retries' = '30', 'commit.retry.max-wait-ms' = '100',
           'write.merge.mode' = 'merge-on-read', 'write.merge.isolation-level' = 'snapshot')"""
    )
    db.execute("INSERT INTO t VALUES (0, 'postgres'), (1, 'postgres')")
    with postgres_inserting(connect()) as inserted:
        outside(
            "INSERT INTO {}.t VALUES (2, 'spark')",
            """MERGE INTO {}.t USING (SELECT id, 'merged' AS note FROM range(1, 4)) s ON t.id = s.id
               WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""",
        )
    expected = [(n, None) for n in sorted(inserted)] + [(0, "postgres")]
    expected += [(n, "merged") for n in (1, 2, 3)]
    assert db.execute("TABLE t ORDER BY id").fetchall() == expected
    outside("ALTER TABLE {}.t RENAME COLUMN note TO label", "ALTER TABLE {}.t RENAME TO public.u")
    assert outside("SELECT id, label FROM {}.u ORDER BY id") == expected
    assert outside("SHOW TABLES IN {}") == [("public", "u", False)]
    outside("DROP TABLE {}.u")
    assert column(db, "SELECT to_regclass('u')") == [None]


def test_spark_and_postgres_share_a_table_of_format_3(db, outside):
    def agree(expected):
        query = "SELECT id FROM {}.t ORDER BY id"
        assert column(db, query.format("public")) == [n for (n,) in outside(query)] == expected

    outside(
        """CREATE TABLE {}.t (id bigint, k bigint) USING iceberg PARTITIONED BY (k)
           TBLPROPERTIES ('format-version' = '3', 'write.delete.mode' = 'merge-on-read')"""
    )
    db.execute("INSERT INTO t SELECT n, n % 3 FROM generate_series(1, 90) n")
    outside("DELETE FROM {}.t WHERE id <= 3")
    vectors = "SELECT file_path FROM lake_iceberg.files('t') WHERE file_format = 'PUFFIN'"
    assert len(column(db, vectors)) == 3 > len(set(column(db, vectors)))
    db.execute("SELECT lake_iceberg.create_tag('t', 'shared')")
    db.execute("DELETE FROM t WHERE id IN (4, 5)")
    outside("DELETE FROM {}.t WHERE id IN (6, 7)")
    agree([*range(8, 91)])
    db.execute("SELECT lake_iceberg.rollback_to_tag('t', 'shared')")
    agree([*range(4, 91)])
    # Each engine keeps the row ids that the other gave, and sees the other's branches.
    lineage = "SELECT id, _row_id FROM {}.t ORDER BY id"
    ids, (start,) = outside(lineage), outside("SELECT snapshot_id FROM {}.t.refs LIMIT 1")[0]
    db.execute("UPDATE t SET k = 7 WHERE id = 10")
    outside("UPDATE {}.t SET k = 8 WHERE id IN (10, 11)")
    db.execute("VACUUM FULL t")
    db.execute("SELECT lake_iceberg.create_branch('t', 'work')")
    db.execute("SET LOCAL pglake.branch = 'work'; UPDATE t SET k = 9 WHERE id = 12")
    assert outside("SELECT k FROM {}.t VERSION AS OF 'work' WHERE id = 12") == [(9,)]
    db.execute("SELECT lake_iceberg.publish_branch('t', 'work')")
    assert outside(lineage) == ids
    changed = f"SELECT change || (data).id FROM lake_iceberg.changes(NULL::t, {start}) ORDER BY 1"
    sides = ("after", "before")
    assert column(db, changed) == [f"update_{side}{n}" for side in sides for n in (10, 11, 12)]


def test_ducklake_reads_what_spark_wrote_or_refuses(cluster, db, spark, outside):
    outside(
        "CREATE TABLE {}.t (id int, m map<string, int>, grid array<array<int>>) USING iceberg",
        "INSERT INTO {}.t VALUES (1, map('a', 1), array(array(1))), (2, NULL, NULL)",
    )
    db.execute("CREATE TABLE other USING iceberg AS SELECT 1")
    url = f"ducklake:postgres:{cluster.url(db.info.dbname)}"
    with duckdb_peer("ducklake", "postgres_scanner") as duck:
        duck(f"ATTACH '{url}' AS lake (METADATA_SCHEMA 'lake_ducklake', READ_ONLY)")
        spark.delete_equal(f"rest_{db.info.dbname}.public.t", [{"id": 2}])
        for query in ("FROM lake.public.t", "SELECT count(*) FROM lake.public.t"):
            with pytest.raises(DuckDbError):
                duck(query)
        assert "DuckLake cannot describe" in cluster.log(40)
        assert duck("SELECT count(*) FROM lake.public.other") == [(1,)]
        db.execute("VACUUM t")
        assert duck("FROM lake.public.t") == [(1, {"a": 1}, [[1]])]
