"""Newer versions of Postgres and of pglake, and dumps by ordinary roles."""

import psycopg
import pytest
from support.cluster import SETTINGS, ClusterUnderTest, cluster_folder
from support.commands import pglake
from support.files import NO_RETENTION, location, referenced, stored
from support.peers.environments import program
from support.queries import column
from support.readers import assert_pyiceberg_reads_every_table
from support.waiting import wait_until

from pglake import __version__
from pglake.cli.ports import free_port

EVERYTHING = """
CREATE TYPE mood AS ENUM ('sad', 'ok');
CREATE SCHEMA s;
CREATE TABLE s.t (gone int, id int GENERATED ALWAYS AS IDENTITY, m mood, n numeric CHECK (n > 0))
USING iceberg WITH (partition_by = 'bucket(2, id)', sort_by = 'id DESC');
INSERT INTO s.t (m, n) SELECT 'ok', i / 3.0 FROM generate_series(1, 20) i;
CREATE TABLE buffered (a int, m mood) USING iceberg WITH (flush_interval = '1h');
CREATE TABLE parent (a int) PARTITION BY RANGE (a);
CREATE TABLE child PARTITION OF parent FOR VALUES FROM (0) TO (9) USING iceberg;
INSERT INTO parent VALUES (1);
CREATE MATERIALIZED VIEW summary USING iceberg WITH (sort_by = 'total')
AS SELECT count(*) total FROM s.t;
CREATE TABLE seen (id int) USING iceberg;
CREATE TABLE dropped USING iceberg AS SELECT 1 a;
INSERT INTO iceberg_namespace_properties VALUES (current_database(), 's', 'owner', 'me');
"""
LATER = (
    "ALTER TABLE s.t DROP gone",
    "DELETE FROM s.t WHERE id = 1",
    "INSERT INTO buffered VALUES (1, 'sad')",
    "REFRESH MATERIALIZED VIEW summary",
    "DROP TABLE dropped",
    """SELECT lake.create_pipeline(
           'p', 's.t', 'INSERT INTO seen SELECT id FROM new_rows', every => '1s')""",
    "SELECT lake.create_rollup('counts', 'SELECT m, count(*) FROM s.t GROUP BY m', 'p')",
)
STATE = (
    *(f"SELECT t::text FROM {t} t" for t in ("s.t", "buffered", "parent", "summary", "counts")),
    "SELECT (relname, reloptions)::text FROM pg_class JOIN pglake.tables ON relid = oid",
    "SELECT (namespace, property_key, property_value)::text FROM iceberg_namespace_properties",
    "SELECT (table_name, row_count)::text FROM lake_table.buffers",
    "SELECT (name, state)::text FROM lake.pipelines",
)


def fill(db):
    for statement in (EVERYTHING, *LATER):
        db.execute(statement)
    wait_until(lambda: column(db, "SELECT count(*) FROM seen") == [19])


def state(db):
    return [sorted(column(db, query)) for query in STATE]


@pytest.mark.installation
def test_pg_upgrade_from_15_to_18():
    with cluster_folder() as folder:
        # Both from one source: pg_upgrade may not know a later minor release of the old version.
        old = ClusterUnderTest(folder)
        old.up(free_port(), pg_config=str(program("postgres-15", "pg_config")), settings=SETTINGS)
        with old.connect() as db:
            fill(db)
            csv = old.scratch_folder() / "rows.csv"
            db.execute(f"COPY (SELECT 7 a) TO '{csv}' (FORMAT csv, HEADER)")
            db.execute(f"CREATE FOREIGN TABLE f () SERVER pg_lake OPTIONS (path '{csv}')")
            db.execute("SELECT lake.set_credentials('s3://kept', 'key', 'secret')")
            before = state(db)
        pglake("upgrade", "--dir", old.folder, "--pg-config", program("postgres-18", "pg_config"))

        with ClusterUnderTest(old.folder).connect() as db:
            assert db.info.server_version // 10000 == 18
            assert state(db) == before
            assert column(db, "SELECT a FROM f") == [7]
            assert column(db, "SELECT prefix FROM lake.credentials()") == ["s3://kept"]
            db.execute("INSERT INTO s.t (m, n) VALUES ('sad', 1)")
            wait_until(lambda: column(db, "SELECT count(*) FROM counts") == [2])
            assert column(db, "SELECT id FROM seen ORDER BY id") == list(range(2, 22))
            db.execute(
                "SELECT lake_iceberg.flush('buffered'), lake_iceberg.restore_table('dropped')"
            )
            db.execute("SELECT lake_engine.adopt_files(); TRUNCATE child")
            db.execute(NO_RETENTION)
            child = location(db, "child")
            wait_until(
                lambda: (
                    db.execute("VACUUM child")
                    and stored(child) - stored(f"{child}/holds") == referenced(db, "child")
                )
            )
            assert_pyiceberg_reads_every_table(db)
            db.execute("DROP EXTENSION pglake CASCADE")


@pytest.mark.no_pyiceberg_check
def test_an_ordinary_owner_can_dump(cluster, open_database):
    connect, target = open_database(), open_database()()
    admin = connect()
    admin.execute("CREATE ROLE dumper IN ROLE lake_read_write")
    admin.execute(f"ALTER DATABASE {admin.info.dbname} OWNER TO dumper")
    owner = connect("dumper")
    fill(owner)
    cluster.psql(target, script=cluster.pg_dump(owner, role="dumper"))
    assert state(target)[:-2] == state(admin)[:-2]


def test_an_extension_of_another_version_says_so_and_can_be_updated(cluster, connect):
    connect().execute(
        """CREATE TABLE t USING iceberg AS SELECT 1 a;
           UPDATE pg_extension SET extversion = 'old' WHERE extname = 'pglake'"""
    )
    db = connect()
    with pytest.raises(psycopg.Error, match=f"version old in this database.* {__version__}"):
        db.execute("SELECT * FROM t")
    (control,) = (cluster.folder / "postgres").rglob("pglake.control")
    control.with_name(f"pglake--old--{__version__}.sql").write_text("")
    db.execute("ALTER EXTENSION pglake UPDATE")
    assert column(db, "SELECT a FROM t") == [1]
    assert column(
        db, "SELECT default_version FROM pg_available_extensions WHERE name = 'pglake'"
    ) == [__version__]
