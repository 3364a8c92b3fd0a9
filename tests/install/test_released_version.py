"""What was stored with the released version opens whole in this one, and goes on working."""

import psycopg
import pyarrow as pa
import pytest
from support.cluster import ClusterUnderTest, cluster_folder
from support.commands import pglake
from support.dumps import dump_and_restore
from support.edge_values import EDGES, TYPES, literal
from support.extension_objects import assert_same_objects
from support.files import NO_RETENTION
from support.indexes import index_faults
from support.peers.catalogs import their_column
from support.peers.clouds import MINIO_KEYS
from support.peers.seaweed import WAREHOUSE, seaweed
from support.pipelines import assert_rollup_equals, paused_pipeline
from support.queries import column, sorted_column, texts
from support.readers import assert_pyiceberg_reads_every_table, open_with_pyiceberg
from support.releases import VERSION, released_command, released_script
from support.waiting import wait_until

from pglake import __version__
from pglake.cli.ports import free_port

VALUES = EDGES | {
    "json": ['{"a":  1}'],
    "timetz": ["12:00+02"],
    "int4range": ["[1,5)", "empty"],
    "inet": ["10.0.0.1/8"],
    "positive": [1],
    "pair": ['(1,"{a,NULL}")', "(,)"],
    "pair[]": ['{"(1,{})",NULL}'],
}
NUMERIC = f"c{list(VALUES).index('numeric')}"
INGEST = "SELECT replayed FROM lake.ingest('loaded', 'first', 'SELECT 1 AS n')"
TOTALS = "SELECT n % 3 AS k, count(*), sum(n), max(n) FROM events GROUP BY 1"
STORED = (
    """CREATE TABLE events (gone int, n int CHECK (n > 0), note text DEFAULT 'new') USING iceberg
       WITH (partition_by = 'bucket(2, n)', sort_by = 'n DESC')""",
    "INSERT INTO events (n) SELECT generate_series(1, 100)",
    "SELECT lake_iceberg.create_tag('events', 'full')",
    "DELETE FROM events WHERE n = 7",
    "UPDATE events SET note = 'changed' WHERE n = 8",
    "ALTER TABLE events DROP gone, ADD later int",
    "CREATE TABLE buffered USING iceberg WITH (flush_interval = '24h') AS TABLE typed_heap",
    "INSERT INTO buffered TABLE typed_heap",
    "CREATE TABLE accounts (n int, balance int) USING iceberg WITH (flush_interval = '24h')",
    "INSERT INTO accounts SELECT generate_series(1, 50000), 0",
    "DELETE FROM accounts WHERE n % 1000 = 0",
    "INSERT INTO accounts VALUES (-1, 0), (-2, 0)",
    "CREATE TABLE parent (n int) PARTITION BY RANGE (n)",
    "CREATE TABLE child PARTITION OF parent FOR VALUES FROM (0) TO (9) USING iceberg",
    "INSERT INTO parent VALUES (1)",
    "CREATE MATERIALIZED VIEW summary USING iceberg AS SELECT count(*) FROM events",
    "CREATE TABLE dropped USING iceberg AS SELECT 1 AS n",
    "DROP TABLE dropped",
    "CREATE TABLE loaded (n int) USING iceberg",
    INGEST,
    "INSERT INTO iceberg_namespace_properties VALUES (current_database(), 'public', 'a', 'b')",
    "CREATE TABLE queue (n serial); INSERT INTO queue DEFAULT VALUES",
    "CREATE TABLE seen (pipeline text, n int) USING iceberg",
    f"SELECT lake.create_rollup('totals', '{TOTALS}', every => '1s')",
    "SELECT lake.create_endpoint('totals', 'total_of', 'wanted int', 'k = wanted')",
    "CREATE SCHEMA released",
    "CREATE TABLE released.attached USING iceberg WITH (catalog = 'far') AS SELECT 1 AS n",
    "SELECT lake.mirror('mirrored', 'far', 'released', every => '1s')",
    "SELECT lake.attach_catalog('far', 'far_', every => '1s')",
)
PIPELINES = {"events": {}, "queue": {"key_column": "n"}, "files": {}}
TABLES = "typed events buffered parent summary loaded seen totals total_of(1) files mirrored"
STATE = (
    *(f"SELECT t::text FROM {name} t" for name in TABLES.split()),
    "SELECT n FROM released.attached",
    "SELECT t::text FROM lake_iceberg.tags('events') t",
    "SELECT snapshot_id FROM lake_iceberg.snapshots('events')",
    "SELECT n FROM lake_iceberg.at(NULL::events, 'full')",
    "SELECT (table_name, row_count)::text FROM lake_table.buffers",
    "SELECT (table_name, batch_id, rows, snapshot_id, loaded_at)::text FROM lake.receipts",
    "SELECT (name, state, watermark)::text FROM lake.pipelines",
    "SELECT (uuid, table_name, dropped_at)::text FROM lake_iceberg.dropped_tables",
    "SELECT (prefix, options)::text FROM lake.credentials()",
    "SELECT prefix FROM lake.allowed_urls()",
    "SELECT (source, server, namespace, name)::text FROM lake.mirrors",
    "SELECT (server, role, schema_prefix, every)::text FROM lake.attached_catalogs",
    "SELECT p::text FROM iceberg_namespace_properties p WHERE namespace = 'public'",
)


def store_every_type(db):
    db.execute(f"{TYPES}; CREATE TYPE pair AS (a int, b text[])")
    columns = ", ".join(f"c{number} {name}" for number, name in enumerate(VALUES))
    db.execute(f"CREATE TABLE typed_heap ({columns})")
    for row in range(max(map(len, VALUES.values())) + 1):
        values = (literal(v[row] if row < len(v) else None, name) for name, v in VALUES.items())
        db.execute(f"INSERT INTO typed_heap VALUES ({', '.join(values)})")
    db.execute("CREATE TABLE typed USING iceberg AS TABLE typed_heap")


def store_everything(db, folder, location):
    store_every_type(db)
    db.execute("SELECT lake.allow_url(%s)", [seaweed().catalog_url])
    db.execute(
        "SELECT lake.set_credentials(%s, %s, %s, endpoint => %s)",
        [WAREHOUSE, *MINIO_KEYS.values(), seaweed().s3_url],
    )
    db.execute(
        f"""CREATE SERVER far TYPE 'rest' FOREIGN DATA WRAPPER iceberg_catalog
            OPTIONS (rest_endpoint '{seaweed().catalog_url}', warehouse '{WAREHOUSE}');
            CREATE TABLE mirrored USING iceberg WITH (location = '{location}') AS SELECT 1 AS n;
            COPY (SELECT 1 AS n) TO '{folder}/1.parquet' (FORMAT parquet);
            CREATE FOREIGN TABLE files () SERVER pg_lake
            OPTIONS (path '{folder}/*.parquet', filename 'true')"""
    )
    for statement in STORED:
        db.execute(statement)
    for source, options in PIPELINES.items():
        command = f"INSERT INTO seen SELECT '{source}', n FROM new_rows"
        paused_pipeline(db, source, command, name=source, **options)
        db.execute("SELECT lake.run_pipeline(%s)", [source])
    db.execute("INSERT INTO events VALUES (101); INSERT INTO queue DEFAULT VALUES")
    db.execute("SELECT lake.refresh_rollup('totals')")
    wait_until(lambda: column(db, "SELECT is_current FROM lake.mirrors") == [True])


def state(db):
    return {query: sorted_column(db, query) for query in STATE}


def check_the_releases_dump_restores(cluster, dump, original):
    cluster.execute("CREATE DATABASE older")
    cluster.psql("older", script=dump)
    with cluster.connect("older") as copy:
        assert texts(copy, "typed") == texts(original, "typed")
        assert column(copy, "SELECT state FROM lake.pipelines") == ["restored"] * 4
        copy.execute("SELECT lake.reset_pipeline('queue', false); SELECT lake.finish_restore()")
        copy.execute("DELETE FROM events WHERE n < 50")
        wait_until(lambda: column(copy, "SELECT sum(count) FROM totals") == [52])
    cluster.execute("DROP DATABASE older WITH (FORCE)")


def check_a_dump_restores(cluster, db):
    cluster.execute("CREATE DATABASE restored")
    dump_and_restore(cluster, db, "restored")
    with cluster.connect("restored") as copy:
        assert column(copy, INGEST) == [True]
        assert column(copy, "TABLE released.attached") == [1]
        check_each_row_is_seen_once(copy)
    cluster.execute("DROP DATABASE restored WITH (FORCE)")


def check_each_row_is_seen_once(db):
    for source in PIPELINES:
        db.execute("SELECT lake.run_pipeline(%s)", [source])
        seen = sorted_column(db, f"SELECT n FROM seen WHERE pipeline = '{source}'")
        assert seen == sorted_column(db, f"SELECT n FROM {source}")


def check_tables_go_on(db):
    db.execute("INSERT INTO typed TABLE typed_heap; INSERT INTO typed_heap TABLE typed_heap")
    db.execute("SELECT lake_iceberg.flush('buffered')")
    assert texts(db, "typed") == texts(db, "buffered") == texts(db, "typed_heap")
    db.execute("ALTER TABLE typed SET (autovacuum_enabled = true)")
    assert str(open_with_pyiceberg(db, "typed").schema().find_type(NUMERIC)) == "string"
    assert column(db, INGEST) == [True]
    assert column(db, "TABLE loaded") == [1]
    db.execute("SELECT lake_iceberg.restore_table('dropped')")
    assert column(db, "TABLE dropped") == [1]
    db.execute("REFRESH MATERIALIZED VIEW summary")
    assert column(db, "TABLE summary") == [100]


def check_tables_take_keys_without_a_rewrite(db):
    files = "SELECT file_path FROM lake_iceberg.files('accounts')"
    before = sorted_column(db, files)
    db.execute("CREATE EXTENSION amcheck; ALTER TABLE accounts ADD PRIMARY KEY (n)")
    assert set(before) <= set(column(db, files))
    upsert = """INSERT INTO accounts VALUES (-1, 1), (7, 1), (1000, 1)
        ON CONFLICT (n) DO UPDATE SET balance = 2 RETURNING balance"""
    assert column(db, upsert) == [2, 2, 1]
    db.execute("DELETE FROM accounts WHERE n IN (-2, 8)")
    for step in ("SELECT", "SELECT lake_iceberg.flush('accounts')", "VACUUM FULL accounts"):
        db.execute(step)
        assert db.execute("SELECT count(*), sum(balance) FROM accounts").fetchone() == (49951, 5)
        assert list(index_faults(db, "accounts", ["n < 1100"])) == []


def check_pipelines_go_on(db, folder):
    db.execute(f"COPY (SELECT 2 AS n) TO '{folder}/2.parquet' (FORMAT parquet)")
    db.execute("INSERT INTO events VALUES (102); INSERT INTO queue DEFAULT VALUES")
    check_each_row_is_seen_once(db)
    db.execute("DELETE FROM events WHERE n IN (9, 100)")
    wait_until(lambda: column(db, "SELECT sum(count) FROM totals") == [99])
    assert_rollup_equals(db, "totals", TOTALS)


def check_catalogs_go_on(db):
    db.execute("INSERT INTO released.attached VALUES (2)")
    db.execute("INSERT INTO mirrored VALUES (2)")
    wait_until(lambda: column(db, "SELECT is_current FROM lake.mirrors") == [True])
    assert their_column("released", "attached") == their_column("released", "mirrored") == [1, 2]
    rows = pa.table({"n": [3]})
    seaweed().pyiceberg().create_table("released.later", rows.schema).append(rows)
    wait_until(lambda: column(db, "SELECT to_regclass('far_released.later')") != [None])
    assert column(db, "TABLE far_released.later") == [3]


def check_vacuum_keeps_what_is_needed(db):
    before = state(db)
    db.execute(NO_RETENTION)
    for _ in range(2):
        db.execute("VACUUM events, typed, buffered")
    assert {query for query, rows in state(db).items() if rows != before[query]} <= {
        query for query in STATE if "snapshots" in query or "lake.pipelines" in query
    }
    db.execute("SELECT lake_iceberg.rollback_to_tag('events', 'full')")
    assert sorted_column(db, "SELECT n FROM events") == [*range(1, 101)]
    assert_pyiceberg_reads_every_table(db)


@pytest.mark.installation
@pytest.mark.timeout(900)
def test_everything_that_the_release_stored_goes_on_working(minio):
    with cluster_folder() as home:
        up = "up", "--dir", str(home), "--port", str(free_port())
        with released_command() as released:
            released(*up, "--set", "fsync=off")
            cluster = ClusterUnderTest(home)
            folder = cluster.scratch_folder()
            with cluster.connect() as db:
                assert column(db, "SELECT lake.version()") == [VERSION]
                db.execute("DROP EXTENSION IF EXISTS pg_cron")  # it restores into no other database
                store_everything(db, folder, minio.location())
                before = state(db)
                old_dump = cluster.pg_dump(db)
            released("down", "--dir", str(home))

        pglake(*up)
        cluster.execute("CREATE DATABASE fresh")
        with cluster.connect() as db, cluster.connect("fresh") as fresh:
            db.execute("DROP EXTENSION IF EXISTS pg_cron")
            assert column(db, "SELECT lake.version()") == [__version__]
            fresh.execute("CREATE EXTENSION pglake CASCADE")
            assert_same_objects(db, fresh)
            check_the_releases_dump_restores(cluster, old_dump, db)
            assert state(db) == before
            assert all(before.values())
            with pytest.raises(psycopg.errors.CheckViolation):
                db.execute("INSERT INTO events VALUES (0)")
            check_a_dump_restores(cluster, db)
            check_tables_go_on(db)
            check_tables_take_keys_without_a_rewrite(db)
            check_pipelines_go_on(db, folder)
            check_catalogs_go_on(db)
            check_vacuum_keeps_what_is_needed(db)
            db.execute("SELECT lake.pause_pipeline('public.totals'), lake.detach_catalog('far')")
            db.execute("SELECT lake.unmirror('mirrored')")
            db.execute("DROP EXTENSION pglake CASCADE")


def test_the_update_script_makes_the_objects_of_a_fresh_installation(cluster, db, open_database):
    (control,) = (cluster.folder / "postgres").rglob("pglake.control")
    control.with_name(f"pglake--{VERSION}.sql").write_text(released_script())
    updated = open_database()()
    updated.execute("DROP EXTENSION pglake")
    with updated.transaction():
        updated.execute(f"CREATE EXTENSION pglake VERSION '{VERSION}'")
        updated.execute("ALTER EXTENSION pglake UPDATE")
    assert_same_objects(updated, db)
