"""After a dump and its restore, batches, pipelines, mirrors and attachments go on as before."""

import uuid

import psycopg
import pyarrow as pa
import pytest
from support.dumps import WAYS, dump_and_restore
from support.peers.catalogs import their_column, their_table
from support.peers.seaweed import seaweed
from support.pipelines import assert_rollup_equals, paused_pipeline, paused_rollup
from support.queries import column, rows, sorted_column, texts
from support.waiting import blocked, wait_until

INGEST = """
SELECT rows, replayed FROM lake.ingest('loaded', 'é', 'SELECT 1 AS n', mode => 'merge',
    key => '{n}', children => '[{"table": "parts", "query": "SELECT 1 AS n"}]')
UNION ALL SELECT rows, replayed FROM lake.ingest('loaded', 'plain', 'SELECT 2 AS n')"""
TOTALS = "SELECT n % 3 AS k, count(*), max(n) FROM {} GROUP BY 1"
#: Each source's log gets a row with a sign for every change, so the two must always agree.
SOURCES = {
    "lake": {},
    "buffered": {},
    "summary": {},
    "files": {},
    "sequenced": {"key_column": "id"},
    "timed": {"key_column": "at"},
}


@pytest.fixture
def databases(cluster, open_database):
    """Two of them, for a superuser or else for a new role that owns both."""

    def databases(is_superuser=True):
        role = "postgres" if is_superuser else f"owner_{uuid.uuid4().hex}"
        if not is_superuser:
            files = "pg_read_server_files, pg_write_server_files"
            cluster.execute(f"CREATE ROLE {role} IN ROLE lake_read_write, {files}")
        connections = [open_database()(role) for _ in range(2)]
        for db in connections:
            cluster.execute(f"ALTER DATABASE {db.info.dbname} OWNER TO {role}")
        return connections

    return databases


def logged(db, source, **options):
    db.execute(f"CREATE TABLE {source}_log (n int, sign int) USING iceberg")
    command = f"""INSERT INTO {source}_log
                  SELECT n, 1 FROM new_rows UNION ALL SELECT n, -1 FROM old_rows"""
    paused_pipeline(db, source, command, name=source, **options)


def run(db, *names):
    for name in names:
        db.execute("SELECT lake.run_pipeline(%s)", [name])


def is_logged_once(db, source):
    run(db, source)
    net = f"SELECT n, sum(sign) FROM {source}_log GROUP BY 1 HAVING sum(sign) <> 0 ORDER BY 1"
    return rows(db, net) == rows(db, f"SELECT n, count(*) FROM {source} GROUP BY 1 ORDER BY 1")


def change(db, folder, step):
    numbers = f"SELECT generate_series({step * 10}, {step * 10 + 11}) AS n"
    for table in ("lake", "buffered"):
        db.execute(f"DELETE FROM {table} WHERE n IN ({step}, {step * 10 - 1})")
    for table in ("lake", "buffered", "sequenced", "timed"):
        db.execute(f"INSERT INTO {table} (n) {numbers}")
    db.execute(f"COPY ({numbers}) TO '{folder}/{step}.parquet' (FORMAT parquet)")
    db.execute("REFRESH MATERIALIZED VIEW summary")


@pytest.mark.parametrize(
    ("way", "is_superuser"),
    [*zip(WAYS, [False, True, True, True, False], strict=True)],
)
def test_every_row_counts_once(cluster, databases, way, is_superuser):
    (db, copy), folder = databases(is_superuser), cluster.scratch_folder()
    db.execute(
        f"""CREATE TABLE lake (gone int, n int) USING iceberg; ALTER TABLE lake DROP gone;
            CREATE TABLE buffered (n int) USING iceberg WITH (flush_interval = '24h');
            CREATE MATERIALIZED VIEW summary USING iceberg AS SELECT n / 2 AS n FROM lake;
            CREATE TABLE sequenced (id serial, n int);
            CREATE TABLE timed (at timestamptz DEFAULT now(), n int);
            CREATE FOREIGN TABLE files (n int, _filename text) SERVER pg_lake
            OPTIONS (path '{folder}/*.parquet', filename 'true');
            CREATE TABLE loaded (n int) USING iceberg; CREATE TABLE parts (n int) USING iceberg"""
    )
    assert rows(db, INGEST) == [(1, False)] * 2
    change(db, folder, 0)
    for source, options in SOURCES.items():
        logged(db, source, **options)
    for source in ("lake", "sequenced"):
        query = TOTALS.format(source)
        db.execute("SELECT lake.create_rollup(%s, %s, %s)", [f"{source}_totals", query, source])
    paused_rollup(db, "totals", TOTALS.format("lake"))
    run(db, *SOURCES)
    change(db, folder, 1)

    dump_and_restore(cluster, db, copy, way, db.info.user)
    assert set(column(copy, "SELECT state FROM lake.pipelines")) == {"restored"}
    assert rows(copy, INGEST) == [(1, True)] * 2
    assert texts(copy, "loaded") == ["(1)", "(2)"]
    with pytest.raises(psycopg.errors.UniqueViolation):
        copy.execute("SELECT lake.ingest('loaded', 'plain', 'SELECT 3 AS n')")
    db.execute("SELECT lake_iceberg.flush('buffered')")
    change(copy, folder, 2)
    copy.execute("SELECT lake.finish_restore()")
    assert set(column(copy, "SELECT state FROM lake.pipelines")) == {"paused"}
    change(copy, folder, 3)
    assert column(copy, "SELECT lake_iceberg.flush('buffered')") == [12 + 2]

    # Any open transaction holds a time key back.
    wait_until(lambda: is_logged_once(copy, "timed"))
    assert [source for source in SOURCES if not is_logged_once(copy, source)] == []
    # No row that had been passed on was taken back and passed on again.
    assert sorted_column(copy, "SELECT n FROM lake_log WHERE sign < 0") == [1, 2, 3, 9, 19]
    run(copy, "public.totals")
    assert_rollup_equals(copy, "totals", TOTALS.format("lake"))
    for source in ("lake", "sequenced"):
        assert_rollup_equals(copy, f"{source}_totals", TOTALS.format(source))
    copy.execute("DROP TABLE totals")
    assert column(copy, "SELECT to_regclass('totals_state')") == [None]


@pytest.fixture
def lagging(db):
    """A pipeline that has passed on the row 1, and not yet the row 2."""
    db.execute("CREATE TABLE t USING iceberg AS SELECT 1 AS n")
    logged(db, "t")
    run(db, "t")
    db.execute("INSERT INTO t VALUES (2)")


def test_an_active_pipeline_runs_once_the_restore_is_finished(cluster, db, open_database, lagging):
    db.execute("SELECT lake.resume_pipeline('t')")
    dump_and_restore(cluster, db, copy := open_database()())
    copy.execute("INSERT INTO t VALUES (3); SELECT lake.finish_restore()")
    wait_until(lambda: sorted_column(copy, "SELECT n FROM t_log") == [1, 2, 3])


def test_schema_and_data_restore_apart_with_triggers_off(cluster, db, open_database, lagging):
    cluster.psql(copy := open_database()(), script=cluster.pg_dump(db, "--schema-only"))
    cluster.psql(copy, script=cluster.pg_dump(db, "--data-only", "--disable-triggers"))
    run(copy, "t")
    assert texts(copy, "t_log") == ["(1,1)", "(2,1)"]


def test_a_restored_database_can_be_dumped_at_once(cluster, db, open_database, lagging):
    dump_and_restore(cluster, db, first := open_database()())
    first.execute("UPDATE t SET n = n + 10")
    dump_and_restore(cluster, first, second := open_database()())
    assert is_logged_once(second, "t")
    assert texts(second, "t_log") == ["(1,-1)", "(1,1)", "(11,1)", "(12,1)"]


def test_waiting_rows_keep_their_values(cluster, db, open_database):
    db.execute(
        """CREATE TABLE "T t" (r text, parsed float8, row_text jsonb, i interval, a int[])
           USING iceberg;
           CREATE TABLE seen (LIKE "T t"); INSERT INTO "T t" DEFAULT VALUES"""
    )
    paused_pipeline(db, '"T t"', "INSERT INTO seen TABLE new_rows", name="it's")
    run(db, "it's")
    db.execute(
        r"""INSERT INTO "T t" VALUES (E'é"\\\n,)', '-0', 'null', '-1 day +1 us', '{NULL}'),
                                     ('', 0.1::float8 + 0.2, '{"a": 1.50}', '1 mon', '{}');
            INSERT INTO "T t" (r) SELECT repeat('x', 5000) FROM generate_series(1, 500)"""
    )
    dump_and_restore(cluster, db, copy := open_database()())
    run(copy, "it's")
    assert texts(copy, "seen") == texts(db, '"T t"')


def test_a_pipeline_gets_no_rows_that_are_hidden_from_its_owner(cluster, connect, open_database):
    cluster.execute("CREATE ROLE sees_odd_rows IN ROLE lake_read_write")
    db, owner = connect(), connect("sees_odd_rows")
    db.execute(
        """CREATE TABLE t USING iceberg AS SELECT 1 AS n; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
           CREATE POLICY odd ON t USING (n % 2 = 1); GRANT SELECT ON t TO PUBLIC;
           GRANT CREATE ON SCHEMA public TO PUBLIC"""
    )
    logged(owner, "t")
    run(owner, "t")
    db.execute("INSERT INTO t VALUES (2), (3)")
    dump_and_restore(cluster, db, copy := open_database()())
    run(copy, "t")
    assert sorted_column(copy, "SELECT n FROM t_log") == [1, 3]


@pytest.mark.parametrize(
    ("option", "before", "after", "detail"),
    [
        ("--exclude-table-data=t", "", "", "the dump's 2 rows"),
        ("--no-comments", "ALTER TABLE t ALTER n TYPE text", "", "did not hold the watermark"),
        ("--no-comments", "", "ALTER TABLE t ADD m int", "no longer those in the dump"),
    ],
)
def test_a_pipeline_that_cannot_go_on_asks_for_a_reset(
    cluster, db, open_database, lagging, option, before, after, detail
):
    db.execute(before)
    cluster.psql(copy := open_database()(), script=cluster.pg_dump(db, option))
    copy.execute(after)
    copy.execute("SELECT lake.finish_restore()")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match=detail):
        run(copy, "t")
    copy.execute("SELECT lake.reset_pipeline('t', backfill => false)")
    run(copy, "t")
    assert column(copy, "SELECT n FROM t_log") == [1]


def test_what_concerns_a_table_that_was_left_out_is_left_out(cluster, db, open_database, lagging):
    db.execute("SELECT lake.ingest('t', 'a', 'SELECT 3 AS n')")
    cluster.psql(copy := open_database()(), script=cluster.pg_dump(db, "--exclude-table=t"))
    assert rows(copy, "SELECT FROM lake.pipelines UNION ALL SELECT FROM lake.receipts") == []


def test_only_its_owner_restores_what_concerns_a_table(cluster, db, connect, lagging):
    db.execute("SELECT lake.ingest('t', 'a', 'SELECT 3 AS n')")
    dumped = rows(db, "SELECT kind, subject, content::text FROM pglake_internal.dump_state()")
    db.execute("SELECT lake.drop_pipeline('t'); CREATE ROLE not_the_owner")
    stranger = connect("not_the_owner")
    for row in [row for row in dumped if row[0] in ("pipeline", "receipts")]:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            stranger.execute("INSERT INTO lake_engine.dumped_state VALUES (%s, %s, %s)", row)
    assert len(dumped) == 3


def mirror_state(db):
    return rows(db, "SELECT is_current, error FROM lake.mirrors")[0]


def mirror(db, minio):
    db.execute(
        f"""CREATE TABLE t (gone int, n int) USING iceberg WITH (location = '{minio.location()}');
            INSERT INTO t VALUES (0, 1)"""
    )
    db.execute("ALTER TABLE t DROP gone, SET (partition_by = 'n')")
    db.execute("SELECT lake.mirror('t', 'far', every => '1s')")
    wait_until(lambda: mirror_state(db)[0])


@pytest.mark.no_pyiceberg_check
@pytest.mark.parametrize(("way", "role"), [("plain", "postgres"), ("parallel", "restoring_owner")])
def test_mirrors_and_attachments_go_on(cluster, db, open_database, space, minio, way, role):
    copy, theirs, one = open_database()(), seaweed().pyiceberg(), pa.table({"n": [1]})
    if role != "postgres":
        db.execute(f"CREATE ROLE {role} IN ROLE lake_read_write")
        for each in (db, copy):
            each.execute(f"ALTER DATABASE {each.info.dbname} OWNER TO {role}")
            each.execute(f"GRANT USAGE ON FOREIGN DATA WRAPPER iceberg_catalog TO {role}")
        db.execute(f"ALTER SERVER far OWNER TO {role}; ALTER SCHEMA {space} OWNER TO {role}")
        db.execute(f"SET ROLE {role}")
    theirs.create_table((space, "followed"), one.schema).append(one)
    db.execute("CREATE TABLE single USING iceberg WITH (catalog = 'far') AS SELECT 1 AS n")
    db.execute("SELECT lake.attach_catalog('far', 'far_', every => '1s')")
    mirror(db, minio)
    wait_until(lambda: column(db, f"SELECT to_regclass('far_{space}.t')") != [None])

    dump_and_restore(cluster, db, copy, way, role)
    db.execute("SELECT lake.unmirror('t'), lake.detach_catalog('far'); RESET ROLE")
    copy.execute(f"SET search_path = {space}; SET ROLE {role}")
    assert mirror_state(copy) == (False, "waiting for lake.finish_restore()")
    copy.execute("INSERT INTO t VALUES (2); SELECT lake.finish_restore()")
    wait_until(lambda: mirror_state(copy) == (True, None))
    assert their_column(space) == [1, 2]
    their_table(space).append(pa.table({"n": pa.array([3], pa.int32())}))
    wait_until(lambda: sorted_column(copy, "TABLE t") == [1, 2, 3])

    for table in ("single", f"far_{space}.followed"):
        copy.execute(f"INSERT INTO {table} VALUES (2)")
        assert sorted_column(copy, f"TABLE {table}") == [1, 2]
    theirs.create_table((space, "later"), one.schema)
    wait_until(lambda: column(copy, f"SELECT to_regclass('far_{space}.later')") != [None])


@pytest.mark.no_pyiceberg_check
def test_a_mirror_keeps_what_others_wrote_after_the_dump(cluster, db, open_database, space, minio):
    mirror(db, minio)
    dump_and_restore(cluster, db, copy := open_database()())
    db.execute("SELECT lake.unmirror('t')")
    their_table(space).append(pa.table({"n": pa.array([2], pa.int32())}))
    copy.execute("SELECT lake.finish_restore()")
    assert "the dump did not have" in wait_until(lambda: mirror_state(copy)[1])
    assert their_column(space) == [1, 2]
    copy.execute(f"SELECT lake.mirror('{space}.t', 'far', overrule => true)")
    wait_until(lambda: mirror_state(copy)[0])
    assert their_column(space) == [1]


@pytest.mark.no_pyiceberg_check
def test_no_settings_hide_the_rows_of_an_attached_table(cluster, db, space):
    db.execute("CREATE TABLE t USING iceberg WITH (catalog = 'far') AS SELECT 424242 AS n")
    for option in ("--data-only", f"--table={space}.t", f"--schema={space}", "--inserts"):
        assert "424242" not in cluster.pg_dump(db, option).replace(space, "")
    settings = """SET statement_timeout = 0; SET lock_timeout = 0; SET row_security = off;
                  SET idle_in_transaction_session_timeout = 0; SET extra_float_digits = 3;
                  SET synchronize_seqscans = off; SET application_name = pg_dump;
                  BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;"""
    assert cluster.psql(db, script=f"{settings} TABLE t; COPY t TO stdout") == "424242\n" * 2
    db.execute("DROP TABLE t")
    listed = "SELECT extconfig::regclass[]::text FROM pg_extension WHERE extname = 'pglake'"
    assert column(db, listed) == ["{lake_engine.dumped_state}"]


@pytest.mark.no_pyiceberg_check
def test_tables_attached_at_the_same_time_are_both_dumped_without_rows(cluster, db, connect, space):
    first, second = connect(autocommit=False), connect()
    second.execute("SET default_transaction_isolation = 'repeatable read'")
    attach = "CREATE TABLE {} USING iceberg WITH (catalog = 'far') AS SELECT 'their row' AS a"
    first.execute(attach.format("one"))
    with blocked(db, second, attach.format("two")) as waiting:
        first.commit()
        waiting.result()
    assert "their row" not in cluster.pg_dump(db)
