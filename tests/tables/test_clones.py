"""A clone begins with its source's files, and neither can harm the other."""

from pathlib import Path

import pytest
from psycopg import errors
from support.files import NO_RETENTION
from support.queries import column, messages, rows
from support.readers import assert_readers_agree
from support.waiting import wait_until

PATHS = "SELECT path FROM lake_table.files WHERE table_name = %s::regclass ORDER BY 1"


def numbers(db, table):
    return column(db, f"SELECT n FROM {table} ORDER BY n")


def exist(paths):
    return [Path(path.removeprefix("file://")).exists() for path in paths]


def vacuum(db, how=""):
    db.execute(NO_RETENTION)
    db.execute("SET pg_lake_iceberg.max_snapshot_age = 0")
    for _ in range(3):
        db.execute(f"VACUUM {how}")


def test_each_side_goes_its_own_way_and_the_last_one_frees_the_files(db):
    db.execute("CREATE TABLE t (gone int, n serial CHECK (n > 0), k int) USING iceberg")
    db.execute("INSERT INTO t (k) SELECT generate_series(1, 20)")
    db.execute("ALTER TABLE t DROP gone; DELETE FROM t WHERE n = 1")
    shared = column(db, PATHS, "t")
    assert column(db, "SELECT lake_iceberg.clone_table('t', 'a')::text") == ["a"]
    db.execute("SELECT lake_iceberg.clone_table('a', 'b')")
    assert column(db, PATHS, "a") == column(db, PATHS, "b") == shared
    db.execute("INSERT INTO a (k) VALUES (0); DELETE FROM a WHERE n = 2; DELETE FROM t WHERE n > 3")
    with pytest.raises(errors.CheckViolation):
        db.execute("INSERT INTO b VALUES (0)")
    vacuum(db, "FULL t")
    assert (numbers(db, "t"), numbers(db, "a")) == ([2, 3], [*range(3, 22)])
    assert_readers_agree(db, "a")
    db.execute("DROP TABLE t, a")
    vacuum(db)
    assert all(exist(shared))
    assert_readers_agree(db, "b", spark=False)
    vacuum(db, "FULL b")
    wait_until(lambda: vacuum(db) or not any(exist(shared)))
    assert numbers(db, "b") == [*range(2, 21)]


def test_a_reader_clones_the_past_and_needs_no_more_rights_on_the_source(db):
    db.execute(
        """CREATE ROLE cloner IN ROLE lake_read_write; GRANT CREATE ON SCHEMA public TO cloner;
           CREATE TABLE t USING iceberg WITH (format_version = 3) AS SELECT 1 AS n;
           GRANT SELECT ON t TO cloner"""
    )
    db.execute("SELECT lake_iceberg.create_tag('t', 'first'); ALTER TABLE t ADD k int DEFAULT 5")
    db.execute("UPDATE t SET n = 2")
    db.execute("SET ROLE cloner; SELECT lake_iceberg.clone_table('t', 'c', tag => 'first')")
    db.execute("SELECT lake_iceberg.create_tag('c', 'start')")
    db.execute("RESET ROLE; REVOKE ALL ON t FROM cloner; SET ROLE cloner; DELETE FROM c")
    db.execute("SELECT lake_iceberg.rollback_to_tag('c', 'start')")
    assert rows(db, "TABLE c") == [(1, 5)]


def test_a_schema_with_partitions(db):
    db.execute(
        """CREATE SCHEMA live;
           CREATE TABLE live.sales (n int GENERATED ALWAYS AS IDENTITY, y int)
           PARTITION BY LIST (y);
           CREATE TABLE live.sales_1 PARTITION OF live.sales FOR VALUES IN (1) USING iceberg;
           CREATE TABLE live.sales_2 PARTITION OF live.sales DEFAULT;
           CREATE TABLE live.empty (n int) USING iceberg; CREATE TABLE live.plain (n int);
           INSERT INTO live.sales (y) VALUES (1), (2)"""
    )
    said = messages(db)
    cloned = column(db, "SELECT lake_iceberg.clone_schema('live', 'draft')::text")
    assert (cloned, said) == (["draft.empty", "draft.sales"], ['did not clone "plain"'])
    db.execute(
        "INSERT INTO draft.sales (y) VALUES (1); SELECT lake_iceberg.clone_table('live.sales', 'x')"
    )
    assert (numbers(db, "draft.sales_1"), numbers(db, "draft.sales_2")) == ([1, 3], [2])
    assert numbers(db, "live.x") == numbers(db, "live.sales") == [1, 2]


def test_a_copy_of_the_database_keeps_what_its_clone_needs(db, cluster, rest):
    name = db.info.dbname
    db.execute("CREATE TABLE t USING iceberg AS SELECT 1 AS n")
    db.execute("SELECT lake_iceberg.clone_table('t', 'c'); DROP TABLE t")
    vacuum(db)
    assert rest.pyiceberg(db).list_tables("public") == [("public", "c")]
    db.execute(f"CREATE DATABASE {name}_copy TEMPLATE {name} STRATEGY file_copy")
    try:
        db.execute("DROP TABLE c")
        vacuum(db)
        assert rest.pyiceberg(db).list_tables("public") == []
        with cluster.connect(f"{name}_copy") as copy:
            assert all(exist(column(copy, PATHS, "c"))) and numbers(copy, "c") == [1]
    finally:
        db.execute(f"DROP DATABASE {name}_copy WITH (FORCE)")
