"""Standbys and restored backups read the original's files, and leave them alone."""

import psycopg
import pytest
from support.cluster import running_cluster
from support.files import NO_RETENTION, location, referenced, stored
from support.indexes import BY_INDEX, index_faults
from support.queries import column
from support.readers import assert_pyiceberg_reads_every_table, metadata_location
from support.replicas import base_backup, catch_up, recover
from support.waiting import wait_until

TABLES = """
    CREATE TABLE t USING iceberg AS SELECT generate_series(1, 10) a;
    CREATE TABLE buffered (a int) USING iceberg WITH (flush_interval = '1h')"""


@pytest.fixture(scope="module")
def primary():
    settings = {"wal_keep_size": "1GB", "full_page_writes": "on", "pglake.max_job_workers": "0"}
    with running_cluster(settings) as cluster:
        prefix = "pg_lake_iceberg.object_store_catalog_location_prefix"
        cluster.execute(f"ALTER ROLE ALL SET {prefix} = 'file://{cluster.scratch_folder()}'")
        yield cluster


def new_database(cluster, name):
    cluster.execute(f"CREATE DATABASE {name}")
    db = cluster.connect(name)
    db.execute("CREATE EXTENSION pglake CASCADE")
    db.execute(TABLES)
    return db


def rows(db, table="t"):
    assert referenced(db, table) <= stored(location(db, table))
    return column(db, f"SELECT a FROM {table} ORDER BY a")


def replace_rows(db, value):
    db.execute(NO_RETENTION)
    db.execute(f"TRUNCATE t; INSERT INTO t VALUES ({value})")
    db.execute("VACUUM (ICEBERG)")


def files(db):
    return {url for url in stored(location(db, "t")) if "/holds/" not in url}


def test_a_standby_answers_queries_and_takes_over(primary):
    with new_database(primary, "replicated") as db, base_backup(primary) as copy:
        recover(copy, "standby", primary_conninfo=primary.url())
        db.execute("DELETE FROM t WHERE a = 1; INSERT INTO buffered VALUES (1), (2)")
        db.execute("CREATE TABLE later USING iceberg AS SELECT 5 a")
        before = stored(f"{primary.folder}/warehouse")
        standby = copy.connect("replicated")
        catch_up(standby, db)

        assert copy.sidecar_pid() != primary.sidecar_pid()
        assert rows(standby) == list(range(2, 11))
        assert column(standby, "SELECT count(*) FROM lake_table.buffers") == [1]
        assert column(standby, "SELECT sum(a) FROM buffered JOIN t USING (a)") == [2]
        db.execute("INSERT INTO buffered VALUES (3)")
        catch_up(standby, db)
        assert rows(standby, "buffered") == [1, 2, 3]
        for write in (
            "INSERT INTO t VALUES (1)",
            "VACUUM (ICEBERG)",
            "SELECT lake_iceberg.flush('buffered')",
            "SELECT lake_iceberg.create_tag('t', 'x')",
            "SELECT lake_engine.flush_deletion_queue('t')",
            "SELECT lake_engine.adopt_files()",
            "SELECT lake_engine.fork_files()",
        ):
            with pytest.raises(psycopg.Error, match=r"recovery|read-only"):
                standby.execute(write)
        standby.execute("SELECT lake.set_credentials('s3://own', 'key', 'secret')")
        assert column(standby, "SELECT count(*) FROM lake_table.health") == [3]
        assert stored(f"{primary.folder}/warehouse") == before

        standby.execute("SELECT pg_promote()")
        wait_until(lambda: all(stored(f"{location(db, t)}/holds") for t in ("t", "later")))
        standby.execute("INSERT INTO buffered VALUES (4); SELECT lake_iceberg.flush('buffered')")
        assert rows(standby, "buffered") == [1, 2, 3, 4]
        replace_rows(standby, 8)
        assert rows(db) == list(range(2, 11))

        standby.execute("SELECT lake_engine.adopt_files()")
        replace_rows(standby, 9)
        assert files(standby) == referenced(standby, "t")
        assert_pyiceberg_reads_every_table(standby)
        standby.close()


def test_a_standby_uses_indexes_and_keeps_keys_once_promoted(primary):
    def assert_same_rows():
        catch_up(standby, db)
        for table in ("t", "buffered"):
            assert rows(standby, table) == rows(db, table)
            assert list(index_faults(standby, table, ["a > 0"])) == []

    with new_database(primary, "indexed") as db, base_backup(primary) as copy:
        recover(copy, "standby", primary_conninfo=primary.url(), hot_standby_feedback="on")
        standby = copy.connect("indexed")
        db.execute("""CREATE EXTENSION amcheck; ALTER TABLE t ADD PRIMARY KEY (a);
            CREATE UNIQUE INDEX ON buffered (a); INSERT INTO t SELECT generate_series(11, 3000);
            INSERT INTO buffered VALUES (1), (2), (3)""")
        assert_same_rows()
        reader = copy.connect("indexed")
        reader.execute(f"{BY_INDEX}; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        wait_until(lambda: any(column(db, "SELECT backend_xmin FROM pg_stat_replication")))
        for table in ("t", "buffered"):
            db.execute(f"SELECT lake_iceberg.flush('{table}')")
            db.execute(f"DELETE FROM {table} WHERE a = 1; UPDATE {table} SET a = 5000 WHERE a = 2")
            db.execute(f"VACUUM FULL {table}")
        assert_same_rows()
        for table in ("t", "buffered"):
            assert column(reader, f"SELECT a FROM {table} WHERE a < 4 ORDER BY a") == [1, 2, 3]
        reader.close()

        standby.execute("SELECT pg_promote()")
        for table in ("t", "buffered"):
            with pytest.raises(psycopg.errors.UniqueViolation):
                standby.execute(f"INSERT INTO {table} VALUES (5000)")
            standby.execute(f"INSERT INTO {table} VALUES (1)")
            assert list(index_faults(standby, table, ["a > 0"])) == []
        standby.close()


def test_a_restore_to_a_point_in_time_and_its_fork(primary):
    with new_database(primary, "restored") as db, base_backup(primary) as copy:
        db.execute("UPDATE t SET a = 0 WHERE a = 1; INSERT INTO buffered VALUES (1)")
        db.execute("SELECT pg_create_restore_point('before')")
        db.execute("DELETE FROM t WHERE a > 2")
        db.execute("SELECT pg_switch_wal()")
        recover(
            copy,
            "recovery",
            restore_command=f"cp {primary.data_directory}/pg_wal/%f %p",
            recovery_target_name="before",
            recovery_target_action="promote",
        )
        restored, then = copy.connect("restored"), [0, *range(2, 11)]
        wait_until(lambda: stored(f"{location(db, 't')}/holds"))
        assert rows(restored) == then

        originals = files(db)
        restored.execute(NO_RETENTION)
        restored.execute("INSERT INTO t VALUES (11)")
        restored.execute("VACUUM (ICEBERG, FULL)")
        assert originals <= files(db) and rows(db) == [0, 2]
        replace_rows(db, 8)
        assert rows(restored) == [*then, 11]

        restored.execute("SELECT lake_engine.fork_files()")
        holds = f"{location(db, 't')}/holds"
        # The hold stays while a background job's transaction is older than the fork.
        wait_until(lambda: restored.execute("VACUUM (ICEBERG)") and not stored(holds))
        replace_rows(db, 9)
        assert files(db) == referenced(db, "t")
        assert (rows(restored), rows(restored, "buffered")) == ([*then, 11], [1])
        restored.execute("SELECT lake_iceberg.flush('buffered')")
        assert_pyiceberg_reads_every_table(restored)
        restored.close()


def test_an_owner_takes_only_the_files_of_its_forebears(primary):
    new_database(primary, "first").close()
    primary.execute("CREATE DATABASE heir TEMPLATE first")
    with primary.connect("heir") as heir:
        heir.execute("SELECT lake_engine.adopt_files()")
        replace_rows(heir, 1)
    with primary.connect("first") as first:
        assert rows(first) == list(range(1, 11))
    primary.execute("DROP DATABASE first")
    with primary.connect("heir") as heir:
        heir.execute("SELECT lake_engine.adopt_files()")
        replace_rows(heir, 2)
        assert files(heir) == referenced(heir, "t")

        with base_backup(primary) as copy:
            recover(copy, "standby")
            with copy.connect("heir") as staging:
                staging.execute("SELECT pg_promote()")
                replace_rows(staging, 3)
                for value in range(4, 9):
                    heir.execute("SELECT lake_engine.adopt_files()")
                    replace_rows(heir, value)
                assert rows(staging) == [3]


def test_a_copy_leaves_the_object_store_catalog_to_the_original(primary):
    def listed():
        query = "SELECT metadata_location FROM lake_iceberg.list_object_store_tables('listed')"
        return column(db, query)

    with new_database(primary, "listed") as db:
        db.execute("ALTER TABLE t SET (catalog = 'object_store')")
        db.execute("SELECT lake_iceberg.force_push_object_store_catalog()")
        with base_backup(primary) as copy:
            recover(copy, "standby", **{"pglake.max_job_workers": "1"})
            with copy.connect("listed") as clone:
                clone.execute("SELECT pg_promote()")
                clone.execute("INSERT INTO t VALUES (11); UPDATE pglake.jobs SET due_at = now()")
                wait_until(
                    lambda: "another cluster" in str(column(clone, "SELECT error FROM pglake.jobs"))
                )
                assert listed() == [metadata_location(db, "t")]
                clone.execute("SELECT lake_engine.adopt_files()")
                assert listed() == [metadata_location(clone, "t")]


def test_a_renamed_database(primary):
    new_database(primary, "old_name").close()
    primary.execute("ALTER DATABASE old_name RENAME TO new_name")
    with primary.connect("new_name") as db:
        assert set(column(db, "SELECT catalog_name FROM iceberg_tables")) == {"new_name"}
        assert rows(db) == list(range(1, 11))
        replace_rows(db, 1)
        assert stored(location(db, "t")) == referenced(db, "t")
        assert_pyiceberg_reads_every_table(db)
