"""With Postgres gone, the files alone bring the tables back."""

import json
from pathlib import Path

import psycopg
import pytest
from psycopg.rows import namedtuple_row
from support.files import NO_RETENTION, location, referenced, stored
from support.queries import column
from support.readers import metadata_location
from support.waiting import wait_until

TYPES = "CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE DOMAIN code AS varchar(3)"
SHOP = """
CREATE TYPE place AS (city varchar(9), size smallint);
CREATE SCHEMA "Sales dept";
CREATE TABLE "Sales dept"."größe" (
    id smallint NOT NULL, total numeric, exact numeric(9,2), doc jsonb, took interval, ip inet,
    name char(4) COLLATE "POSIX", tags varchar(5)[], m mood, c code, grid mood[][], p place
) USING iceberg WITH (partition_by = 'bucket(2, id)', out_of_range_values = 'clamp');
INSERT INTO "Sales dept"."größe"
SELECT i, i / 7.0, i, to_jsonb(i), i * interval '1 day', '::1', 'ab', '{x}', 'ok', 'abc',
       '{{ok}}', ROW('Bern', i)::place FROM generate_series(1, 20) i;
DELETE FROM "Sales dept"."größe" WHERE id = 3;
CREATE TABLE model USING iceberg AS SELECT 1 a;
CREATE TABLE gone USING iceberg AS SELECT 1 a;
"""
REBUILD = """CREATE TABLE tmp USING iceberg AS SELECT 2 a;
             ALTER TABLE model RENAME TO backup; ALTER TABLE tmp RENAME TO model"""
COLUMNS = """SELECT format_type(atttypid, atttypmod), attnotnull, attcollation::regcollation::text
             FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum"""


def stored_under(db, prefix):
    db.execute("SELECT set_config('pg_lake_iceberg.default_location_prefix', %s, false)", [prefix])
    return prefix


def recover(db, *arguments):
    query = f"SELECT * FROM lake_iceberg.recover_tables({', '.join(['%s'] * len(arguments))})"
    found = db.cursor(row_factory=namedtuple_row).execute(query, arguments)
    return {row.table_name: row for row in found}


def fail_at_commit(db, write):
    """After Iceberg's files are written, when the pointer is about to move."""
    db.execute(
        """CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
           CREATE TRIGGER fail BEFORE UPDATE ON pglake.pointers EXECUTE FUNCTION fail()"""
    )
    with pytest.raises(psycopg.errors.RaiseException):
        db.execute(write)
    db.execute("DROP FUNCTION fail CASCADE")


def test_a_whole_prefix_comes_back_as_it_was(open_database, minio):
    lost, new = open_database()(), open_database()()
    prefix, table = stored_under(lost, minio.location()), '"Sales dept"."größe"'
    for statements in (TYPES, SHOP, REBUILD, "DROP TABLE gone, backup", "VACUUM (ICEBERG)"):
        lost.execute(statements)
    versions = {url for url in minio.urls(prefix) if url.endswith(".json")}
    fail_at_commit(lost, "INSERT INTO model VALUES (3)")
    fail_at_commit(lost, "CREATE TABLE unborn USING iceberg AS SELECT 1 a")
    wait_until(lambda: versions == {url for url in minio.urls(prefix) if url.endswith(".json")})

    new.execute(TYPES)
    outcomes = {name: (row.registered, row.note) for name, row in recover(new, prefix).items()}
    dropped = (False, "It was dropped.")
    assert outcomes == {
        "größe": (True, None),
        "model": (True, None),
        "gone": dropped,
        "backup": dropped,
    }
    assert column(new, "SELECT a FROM model") == [2]
    every = f"SELECT t::text FROM {table} t ORDER BY id"
    assert column(new, every) == column(lost, every)
    assert (
        new.execute(COLUMNS, [table]).fetchall()[:-1]
        == lost.execute(COLUMNS, [table]).fetchall()[:-1]
    )
    assert column(new, f"SELECT DISTINCT pg_typeof((p).size)::text FROM {table}") == ["smallint"]
    options = f"SELECT unnest(reloptions) FROM pg_class WHERE oid = '{table}'::regclass ORDER BY 1"
    assert column(new, options) == column(lost, options)

    new.execute(f"UPDATE {table} SET total = 0.5 WHERE id = 1")
    assert not any(row.registered for row in recover(new, prefix).values())


def test_what_a_crash_left_is_passed_over(open_database, cluster):
    lost, new = open_database()(), open_database()()
    prefix = stored_under(lost, str(cluster.scratch_folder()))
    lost.execute("CREATE TABLE t USING iceberg AS SELECT 1 a")

    def found():
        return column(new, "SELECT metadata_location FROM lake_iceberg.find_tables(%s)", prefix)

    def leave_a_failed_commit():
        with lost.transaction(), pytest.raises(ZeroDivisionError), lost.transaction():
            lost.execute("SELECT lake_iceberg.create_tag('t', 'never')")
            raise ZeroDivisionError
        assert found() != [metadata_location(lost, "t")]

    leave_a_failed_commit()
    lost.execute("INSERT INTO t VALUES (2)")
    assert found() == [metadata_location(lost, "t")]
    leave_a_failed_commit()
    wait_until(lambda: lost.execute("VACUUM t") and found() == [metadata_location(lost, "t")])


def test_the_new_database_can_become_the_owner(open_database, cluster):
    new = open_database()()
    cluster.execute("CREATE DATABASE vanished")
    with cluster.connect("vanished") as lost:
        lost.execute("CREATE EXTENSION pglake CASCADE; CREATE TYPE mood AS ENUM ('ok')")
        prefix = stored_under(lost, str(cluster.scratch_folder()))
        lost.execute("CREATE TABLE t USING iceberg AS SELECT 'ok'::mood a")
    recover(new, prefix)
    assert column(new, "SELECT pg_typeof(a)::text FROM t") == ["text"]
    cluster.execute("DROP DATABASE vanished")
    new.execute("SELECT lake_engine.adopt_files(); TRUNCATE t")
    new.execute(NO_RETENTION)
    new.execute("VACUUM t")
    assert stored(prefix) - stored(f"{location(new, 't')}/holds") == referenced(new, "t")


@pytest.mark.parametrize(
    "label",
    [
        "[",
        {"schema": "s", "name": "t", "options": [], "columns": 1},
        {
            "schema": "public",
            "name": "t",
            "options": {"location": "/", "a) --": "b", "flush_interval": "never"},
            "columns": {"1": {"type": ["pg_catalog", "text"], "typmod": 5, "collation": ["'"]}},
        },
    ],
)
def test_a_wrong_label_is_ignored(open_database, cluster, label):
    lost, new = open_database()(), open_database()()
    prefix = stored_under(lost, str(cluster.scratch_folder()))
    lost.execute("CREATE TABLE t USING iceberg AS SELECT 1 a")
    path = Path(metadata_location(lost, "t").removeprefix("file://"))
    metadata = json.loads(path.read_text())
    metadata["properties"]["pglake.table"] = label if isinstance(label, str) else json.dumps(label)
    path.with_name("00001-edited.metadata.json").write_text(json.dumps(metadata))
    Path(prefix, "junk/metadata").mkdir(parents=True)
    Path(prefix, "junk/metadata/v1.metadata.json").write_text("junk")

    outcomes = recover(new, prefix)
    assert "not Iceberg table metadata" in outcomes[None].note
    assert outcomes["t"].metadata_location.endswith("edited.metadata.json")
    assert column(new, "SELECT a FROM t") == [1]
    assert column(new, "SELECT reloptions FROM pg_class WHERE relname = 't'") == [None]


def test_it_takes_the_right_to_read_the_prefix(db, connect, cluster):
    db.execute("CREATE ROLE no_recoverer")
    for call in ("lake_iceberg.recover_tables('/tmp')", "lake_engine.fork_files()"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connect("no_recoverer").execute(f"SELECT {call}")


def test_a_fork_needs_nothing_of_its_old_location(db, cluster):
    old = cluster.scratch_folder()
    db.execute(
        f"""CREATE TABLE t USING iceberg WITH (location = '{old}', partition_by = 'bucket(2, a)')
            AS SELECT generate_series(1, 50) a; CREATE TABLE empty (a int) USING iceberg"""
    )
    db.execute("SELECT lake_iceberg.create_tag('t', 'early')")
    db.execute("DELETE FROM t WHERE a = 50")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match='tag "early"'):
        db.execute("SELECT lake_engine.fork_files('t')")
    db.execute("SELECT lake_iceberg.drop_tag('t', 'early'), lake_iceberg.create_tag('t', 'now')")
    db.execute(
        """CREATE TABLE seen (a int); SELECT lake.create_pipeline(
               'p', 't', 'INSERT INTO seen SELECT * FROM new_rows', every => '1h');
           SELECT lake.pause_pipeline('p')"""
    )
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="pipeline"):
        db.execute("SELECT lake_engine.fork_files('t')")
    db.execute("SELECT lake.run_pipeline('p')")
    assert column(db, "SELECT * FROM lake_engine.fork_files()") == []
    db.execute("SELECT lake_engine.fork_files('t'), lake_engine.fork_files('empty')")
    db.execute(NO_RETENTION)
    wait_until(lambda: db.execute("VACUUM (ICEBERG)") and not stored(str(old)))
    db.execute("UPDATE t SET a = 0 WHERE a = 49")
    assert column(db, "SELECT a FROM t ORDER BY a") == list(range(49))
    db.execute("SELECT lake.run_pipeline('p')")
    assert column(db, "SELECT a FROM seen ORDER BY a") == list(range(50))
    assert column(db, "SELECT max(a) FROM lake_iceberg.at(NULL::t, 'now')") == [49]
