"""Spark works on Postgres's tables through Java's JDBC catalog."""

from functools import partial

import pytest
from psycopg import errors
from support.files import NO_RETENTION
from support.indexes import index_faults
from support.queries import column
from support.readers import assert_readers_agree

# pyiceberg cannot read equality deletes.
pytestmark = pytest.mark.no_pyiceberg_check


@pytest.fixture
def outside(cluster, db, spark):
    """Runs Spark SQL in which `{}` is the schema public."""
    name, folder = db.info.dbname, cluster.scratch_folder()
    db.execute(f"SET pg_lake_iceberg.default_location_prefix = '{folder}'")
    login = {"jdbc.user": "postgres", "jdbc.password": db.info.password}
    uri = f"jdbc:postgresql://127.0.0.1:{db.info.port}/{name}"
    spark.add_catalog(name, type="jdbc", uri=uri, warehouse=f"file:{folder}", **login)

    def outside(*statements):
        for statement in statements:
            rows = spark.sql(statement.format(f"{name}.public", catalog=name))
        for path in folder.rglob("*"):
            cluster.account.take(path)
        return [tuple(row.values()) for row in rows]

    return outside


def test_spark_and_postgres_take_turns(db, spark, outside):
    def agree(expected):
        assert db.execute("TABLE t ORDER BY 1").fetchall() == expected
        assert outside("SELECT * FROM {}.t ORDER BY 1") == expected

    contents = partial(column, db, "SELECT content FROM lake_iceberg.files('t') ORDER BY 1")
    outside(
        """CREATE TABLE {}.t (id int, kind string) USING iceberg PARTITIONED BY (truncate(100, id))
           TBLPROPERTIES ('write.delete.mode' = 'merge-on-read',
                          'write.delete.granularity' = 'partition')""",
        "INSERT INTO {}.t SELECT id, 'spark' FROM range(0, 50)",
    )
    db.execute("INSERT INTO t SELECT generate_series(50, 149), 'postgres'")
    rows = [(n, "spark" if n < 50 else "postgres") for n in range(150)]
    for _ in range(4):
        db.execute("SELECT count(kind) FROM t")
    db.execute("SELECT lake_engine.cache_status(wait => true)")

    # One delete file for two data files, and then Postgres's own for one of them.
    outside("DELETE FROM {}.t WHERE id % 50 = 7 AND id < 100")
    assert contents().count("POSITION_DELETES") == 1
    db.execute("DELETE FROM t WHERE id = 8")
    spark.delete_equal(f"{db.info.dbname}.public.t", [{"id": 9}, {"id": 109}], {"id_trunc": 0})
    db.execute("INSERT INTO t VALUES (9, 'again')")
    rows = sorted([row for row in rows if row[0] not in (7, 57, 8, 9)] + [(9, "again")])
    agree(rows)

    db.execute(NO_RETENTION)
    db.execute("VACUUM t")
    assert "EQUALITY_DELETES" not in contents()
    agree(rows)

    outside(
        "ALTER TABLE {}.t ALTER COLUMN id TYPE bigint",
        "ALTER TABLE {}.t ADD COLUMN extra struct<a: int>",
        "ALTER TABLE {}.t DROP PARTITION FIELD truncate(100, id)",
        "CALL {catalog}.system.rewrite_data_files(table => 'public.t',"
        " options => map('rewrite-all', 'true'))",
        "CALL {catalog}.system.expire_snapshots('public.t', TIMESTAMP '2999-01-01 00:00:00')",
    )
    db.execute("UPDATE t SET extra = ROW(1) WHERE id = 1")
    db.execute("ALTER TABLE t RENAME kind TO source")
    assert column(db, "SELECT id FROM t ORDER BY 1") == [row[0] for row in rows]
    assert_readers_agree(db, "t")


def test_spark_keeps_keys_and_indexes_true(db, spark, outside):
    outside(
        """CREATE TABLE {}.t (id int NOT NULL, kind string) USING iceberg
           TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')"""
    )
    db.execute("""CREATE EXTENSION amcheck; ALTER TABLE t ADD PRIMARY KEY (id);
        CREATE INDEX ON t (kind); CREATE TABLE child (id int REFERENCES t);
        INSERT INTO t SELECT generate_series(1, 50), 'postgres'; INSERT INTO child VALUES (1)""")
    for refused in ("INSERT INTO {}.t VALUES (7, 'twice')", "DELETE FROM {}.t WHERE id = 1"):
        with pytest.raises(Exception, match=r"violates (unique|foreign key) constraint"):
            outside(refused)
    outside("DELETE FROM {}.t WHERE id = 7", "INSERT INTO {}.t VALUES (7, 'spark')")
    spark.delete_equal(f"{db.info.dbname}.public.t", [{"id": 8}, {"id": 9}])
    db.execute("INSERT INTO t VALUES (9, 'again'); DELETE FROM t WHERE id = 10")
    for upkeep in (
        partial(
            outside,
            "CALL {catalog}.system.rewrite_data_files(table => 'public.t',"
            " options => map('rewrite-all', 'true'))",
        ),
        partial(db.execute, "VACUUM FULL t"),
    ):
        assert list(index_faults(db, "t", ["id > 0", "kind > 'b'"])) == []
        upkeep()
    assert column(db, "SELECT kind FROM t WHERE id BETWEEN 7 AND 10 ORDER BY id") == [
        "spark",
        "again",
    ]
    assert list(index_faults(db, "t", ["id > 0", "kind > 'b'"])) == []


def test_maps_and_lists_of_lists_stay_what_they_are(db, outside):
    outside(
        "CREATE TABLE {}.t (id int, m map<string, struct<x: int>>, ll array<array<int>>)"
        " USING iceberg",
        "INSERT INTO {}.t VALUES (1, map('a', struct(1)), array(array(1), NULL)), (2, NULL, NULL)",
        "ALTER TABLE {}.t RENAME COLUMN m.value.x TO y",
    )
    with db.transaction():
        db.execute("""INSERT INTO t VALUES (3, '{"(b,\\"(2)\\")","(c,)"}', '{"({})"}')""")
        assert column(db, "SELECT (value).y FROM t, unnest(m) ORDER BY key") == [1, 2, None]
    db.execute("INSERT INTO t SELECT 4, m, ll FROM t WHERE id = 1")
    with pytest.raises(errors.DataException, match="keys of a map"):
        db.execute("INSERT INTO t SELECT 5, m || m FROM t")
    with pytest.raises(errors.FeatureNotSupported):
        db.execute("ALTER TYPE t_m DROP ATTRIBUTE key")
    db.execute("VACUUM FULL t")
    first = {"a": {"y": 1}}, [[1], None]
    third = {"b": {"y": 2}, "c": None}, [[]]
    assert outside("SELECT m, ll FROM {}.t ORDER BY id") == [first, (None, None), third, first]


def test_spark_changes_a_table_that_postgres_made(db, outside):
    db.execute("CREATE TABLE t (id int NOT NULL, price numeric(9, 2)) USING iceberg")
    db.execute("INSERT INTO t VALUES (1, 1), (2, 2)")
    outside(
        "UPDATE {}.t SET price = 2.5 WHERE id = 2",
        "CREATE NAMESPACE {catalog}.other",
        "CREATE TABLE {0}.copy USING iceberg AS SELECT * FROM {0}.t",
    )
    outside("ALTER TABLE {}.copy RENAME TO other.moved")
    assert column(db, "SELECT sum(price)::text FROM other.moved") == ["3.50"]
    assert sorted(outside("SHOW NAMESPACES IN {catalog}")) == [("other",), ("public",)]
    outside("DROP TABLE {catalog}.other.moved", "DROP NAMESPACE {catalog}.other")
    assert column(db, "SELECT to_regnamespace('other')") == [None]
    assert_readers_agree(db, "t")
