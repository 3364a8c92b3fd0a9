import psycopg
import pytest
from support.pipelines import assert_rollup_equals, paused_pipeline
from support.queries import sorted_column
from support.waiting import wait_until

COPY = "INSERT INTO target SELECT a FROM new_rows"
EVENTS = "CREATE TABLE events (id serial, at timestamptz DEFAULT now(), a int)"


@pytest.fixture(autouse=True)
def target(db):
    db.execute("CREATE TABLE target (a int) USING iceberg")


def run(db):
    db.execute("SELECT lake.run_pipeline('p')")
    return sorted_column(db, "TABLE target")


def state(db):
    return db.execute("SELECT state, error FROM lake.pipelines").fetchone()


@pytest.mark.parametrize("key", ["id", "at"])
def test_a_late_commit_is_not_skipped(db, connect, key):
    db.execute(EVENTS)
    paused_pipeline(db, "events", COPY, key_column=key)
    db.execute("INSERT INTO events (a) VALUES (1)")
    # A background worker's open transaction also holds a time key back.
    wait_until(lambda: run(db) == [1])
    late = connect(autocommit=False)
    ((number,),) = late.execute("SELECT nextval('events_id_seq')")
    db.execute("INSERT INTO events (a) VALUES (3)")
    assert run(db) == run(db) == [1]
    late.execute("INSERT INTO events VALUES (%s, now(), 2)", [number])
    next_writer = connect(autocommit=False)
    next_writer.execute("INSERT INTO events (a) VALUES (4)")
    late.commit()
    wait_until(lambda: run(db) == [1, 2, 3])
    next_writer.commit()
    wait_until(lambda: run(db) == [1, 2, 3, 4])


def test_targets_rollup_and_watermark_move_together(db):
    db.execute(f"{EVENTS}; CREATE TABLE other (a int CONSTRAINT small CHECK (a < 5))")
    second = "/* mine */ WITH own AS (TABLE new_rows) INSERT INTO other SELECT a FROM own"
    paused_pipeline(db, "events", COPY, second, key_column="id")
    db.execute("INSERT INTO events (a) VALUES (1)")
    run(db)
    query = "SELECT a, count(*) FROM events GROUP BY a"
    db.execute("INSERT INTO events (a) VALUES (1), (7)")
    db.execute("SELECT lake.create_rollup('r', %s, pipeline => 'p')", [query])
    db.execute("SELECT lake.resume_pipeline('p')")
    wait_until(lambda: state(db)[0] == "failing")
    assert '"small"' in state(db)[1]
    assert (sorted_column(db, "TABLE target"), db.execute("TABLE r").fetchall()) == ([1], [(1, 1)])
    db.execute("ALTER TABLE other DROP CONSTRAINT small")
    wait_until(lambda: state(db) == ("active", None))
    assert sorted_column(db, "TABLE target") == sorted_column(db, "TABLE other") == [1, 1, 7]
    assert_rollup_equals(db, "r", query)
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        db.execute("SELECT lake.drop_pipeline('p')")
    db.execute("DROP TABLE r; SELECT lake.drop_pipeline('p')")
    assert state(db) is None


def test_an_iceberg_source_keeps_the_snapshots_that_are_needed(db):
    db.execute("CREATE TABLE t USING iceberg WITH (max_snapshot_age = 0) AS SELECT 1 a")
    paused_pipeline(db, "t", "DELETE FROM target WHERE a IN (TABLE old_rows)", COPY)
    assert run(db) == [1]
    for change in ("INSERT INTO t VALUES (2)", "UPDATE t SET a = 3 WHERE a = 1", "VACUUM FULL t"):
        db.execute(change)
    assert run(db) == [2, 3]
    db.execute("VACUUM t")
    assert sorted_column(db, "SELECT count(*) FROM lake_iceberg.snapshots('t'::regclass)") == [1]


@pytest.mark.parametrize(
    ("create", "options", "break_off"),
    [
        (EVENTS, {"key_column": "id"}, "TRUNCATE events RESTART IDENTITY"),
        ("CREATE TABLE events (a int) USING iceberg", {}, "ALTER TABLE events ADD b int DEFAULT 1"),
    ],
)
def test_a_break_in_the_source_needs_a_reset(db, create, options, break_off):
    db.execute(create)
    paused_pipeline(db, "events", COPY, **options)
    db.execute("INSERT INTO events (a) VALUES (1)")
    run(db)
    db.execute(break_off)
    db.execute("INSERT INTO events (a) VALUES (2), (2)")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="reset_pipeline"):
        run(db)
    db.execute("SELECT lake.reset_pipeline('p', backfill => false)")
    db.execute("INSERT INTO events (a) VALUES (3)")
    assert run(db) == [1, 3]
    db.execute("DROP TABLE events")
    with pytest.raises(psycopg.errors.UndefinedTable, match="has been dropped"):
        run(db)


def test_each_file_is_loaded_once(db, cluster):
    folder = cluster.scratch_folder()
    db.execute(
        f"""CREATE FOREIGN TABLE inbox (a int, _filename text) SERVER pg_lake
            OPTIONS (path '{folder}/*.csv', header 'false', filename 'true')"""
    )
    paused_pipeline(db, "inbox", COPY)
    db.execute("SELECT lake.create_rollup('r', 'SELECT sum(a) FROM inbox', 'p')")
    assert run(db) == []
    (folder / "b.csv").write_text("1\n2\n")
    assert run(db) == run(db) == [1, 2]
    (folder / "a'.csv").write_text("3\n")
    (folder / "b.csv").write_text("not read again\n")
    assert run(db) == [1, 2, 3]
    assert sorted_column(db, "TABLE r") == [6]


def test_a_bad_file_is_set_aside(db, cluster):
    folder = cluster.scratch_folder()
    db.execute(
        f"""CREATE FOREIGN TABLE inbox (a int, _filename text) SERVER pg_lake
            OPTIONS (path '{folder}/*.csv', header 'false', filename 'true');
            ALTER TABLE target ADD CONSTRAINT small CHECK (a < 9)"""
    )
    paused_pipeline(
        db, "inbox", COPY, "SELECT 1 / count(*) FROM pg_class WHERE relname = 'divisor'"
    )
    db.execute("SELECT lake.create_rollup('r', 'SELECT sum(a) FROM inbox', 'p')")
    for name, content in zip("abcde", ["1", "2\nx", "3", "4\n9", '5,6\n"7'], strict=True):
        (folder / f"{name}.csv").write_text(f"{content}\n")
    with pytest.raises(psycopg.errors.DivisionByZero):  # no file's fault
        run(db)
    db.execute("CREATE TABLE divisor ()")
    assert (run(db), sorted_column(db, "TABLE r")) == ([1, 3], [4])
    errors = dict(db.execute("SELECT right(path, 5), error FROM lake.bad_files"))
    assert errors.keys() == {"b.csv", "d.csv", "e.csv"}
    assert '"x"' in errors["b.csv"] and '"small"' in errors["d.csv"]
    (folder / "b.csv").write_text("2\n")
    (folder / "e.csv").unlink()
    assert run(db) == [1, 3]
    assert sorted_column(db, "SELECT lake.retry_files('p')") == [3]
    assert (run(db), sorted_column(db, "TABLE r")) == ([1, 2, 3], [6])
    assert sorted_column(db, "SELECT right(path, 5) FROM lake.bad_files") == ["d.csv"]


def test_ingest_reads_the_new_rows_and_a_good_run_clears_the_error(db, connect):
    db.execute(
        f"""{EVENTS}; ALTER TABLE target ADD id int, ADD CONSTRAINT small CHECK (a < 5);
            CREATE ROLE merger; GRANT ALL ON events, target TO merger"""
    )
    merge = "SELECT lake.ingest('target', 'b', 'SELECT a, id FROM new_rows', 'merge', '{a}', 'id')"
    paused_pipeline(connect("merger"), "events", merge, key_column="id", every="1h")
    db.execute("INSERT INTO events (a) VALUES (1), (2), (1)")
    assert run(db) == [1, 2]
    db.execute("INSERT INTO events (a) VALUES (2), (7); SELECT lake.resume_pipeline('p')")
    wait_until(lambda: state(db)[0] == "failing")
    with db.transaction():
        db.execute("ALTER TABLE target DROP CONSTRAINT small; SELECT lake.run_pipeline('p')")
        assert state(db) == ("active", None)
    assert db.execute("TABLE target ORDER BY a").fetchall() == [(1, 3), (2, 4), (7, 5)]
    assert sorted_column(db, "SELECT nspname FROM pg_namespace WHERE nspname ~ 'batch'") == []


def test_commands_run_as_the_owner_and_stay_so(db, connect):
    db.execute(f"{EVENTS}; CREATE ROLE plumber; CREATE ROLE bystander")
    plumber = connect("plumber")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        paused_pipeline(plumber, "events", key_column="id")
    db.execute("GRANT SELECT ON events TO plumber; GRANT INSERT ON target TO plumber")
    db.execute("INSERT INTO events (a) VALUES (1)")
    paused_pipeline(plumber, "events", "SELECT set_config('role', 'none', true)", key_column="id")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="role"):
        run(db)
    assert state(connect("bystander")) is None
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        connect("bystander").execute("SELECT lake.drop_pipeline('p')")
    plumber.execute("SELECT lake.drop_pipeline('p')")
    named = "INSERT INTO target SELECT length(current_user) FROM new_rows"
    plumber.execute(f"SELECT lake.create_pipeline('p', 'events', '{named}', 'id', every => '1s')")
    wait_until(lambda: sorted_column(db, "TABLE target") == [len("plumber")])


def test_bad_definitions_are_refused(db):
    db.execute(EVENTS)
    for command, options, message in [
        (COPY, {}, "needs a key_column"),
        (COPY, {"key_column": "a"}, "cannot tell which rows are new"),
        (COPY, {"key_column": "z"}, "does not exist"),
        (COPY, {"key_column": "id", "every": "10 ms"}, "from a second"),
        ("INSERT INTO nowhere TABLE new_rows", {"key_column": "id"}, "nowhere"),
    ]:
        with pytest.raises(psycopg.Error, match=message):
            paused_pipeline(db, "events", command, **options)
    assert state(db) is None


def test_a_restored_pipeline_can_be_told_where_to_start(db, cluster, open_database):
    db.execute(f"{EVENTS}; INSERT INTO events (a) VALUES (1)")
    paused_pipeline(db, "events", COPY, key_column="id")
    run(db)
    query = "SELECT a, count(*) FROM target GROUP BY a"
    db.execute("SELECT lake.create_rollup('r', %s, every => '1s')", [query])
    copy = open_database()()
    cluster.psql(copy, script=cluster.pg_dump(db))
    assert sorted_column(copy, "SELECT state FROM lake.pipelines") == ["restored", "restored"]
    copy.execute("SELECT lake.reset_pipeline('p', backfill => false)")
    copy.execute("SELECT lake.resume_pipeline(name) FROM lake.pipelines")
    copy.execute("INSERT INTO events (a) VALUES (2)")
    assert run(copy) == [1, 2]
    wait_until(lambda: sorted_column(copy, "SELECT count FROM r") == [1, 1])
    copy.execute("DROP TABLE r")
    assert sorted_column(copy, "SELECT to_regclass('r_state')") == [None]


def test_a_dump_needs_no_superuser(db, cluster):
    paused_pipeline(db, "target")
    db.execute("CREATE ROLE pipeline_dumper; GRANT SELECT ON target TO pipeline_dumper")
    assert "public.target" in cluster.pg_dump(db, role="pipeline_dumper")
