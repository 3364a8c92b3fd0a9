"""Table options, locations, and who may use them."""

import psycopg.errors
import pytest
from support.queries import messages
from support.readers import open_with_pyiceberg, read_with_pyiceberg


def options(db):
    return db.execute("SELECT reloptions FROM pg_class WHERE relname = 't'").fetchone()[0]


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("colour = 'red'", "partition_by"),
        ("out_of_range_values = 'wrap'", "error, clamp"),
        ("max_snapshot_age = -1", "seconds"),
        ("autovacuum_enabled = 'maybe'", "true, false"),
        ("column_stats_mode = 'truncate(0)'", "truncate(N)"),
        ("compatibility_mode = 'oracle'", "snowflake"),
        ("unbounded_numeric = 'decimal(40,2)'", "up to 38"),
        ("catalog = 'hive'", "postgres"),
        ("location = 'bucket/folder'", "absolute path"),
        ("location = 's3://lake/a?b'", "?"),
        ("location = '/tmp/a/../b'", '".."'),
        ("location = 'ftp://host/a'", "s3"),
        ("partition_by = 'week(at)'", "bucket(N, column)"),
        ("partition_by = 'hour(id)'", "type integer"),
        ("partition_by = 'bucket(0, id)'", "positive"),
        ("partition_by = 'bucket(id)'", "arguments"),
        ("partition_by = 'id,'", "cannot read"),
        ("partition_by = 'id; DROP TABLE t'", "cannot read"),
        ("partition_by = 'day(at), year(at)'", "twice"),
        ("partition_by = 'missing'", '"missing"'),
        ("sort_by = 'tags'", "text[]"),
        ("sort_by = 'id', sort_by = 'at'", "more than once"),
    ],
)
def test_a_bad_option_says_what_is_valid(db, option, said):
    with pytest.raises(psycopg.Error) as error:
        db.execute(f"CREATE TABLE t (id int, at date, tags text[]) USING iceberg WITH ({option})")
    assert said in str(error.value)
    assert error.value.sqlstate[:2] in ("22", "42", "0A")
    assert "Traceback" not in str(error.value)


def test_changing_options(db):
    db.execute("CREATE TABLE t (a int) USING iceberg WITH (Out_Of_Range_Values = 'CLAMP')")
    db.execute("ALTER TABLE t SET (max_snapshot_age = 5, autovacuum_enabled = off), ADD b int")
    assert options(db) == [
        "out_of_range_values=clamp",
        "max_snapshot_age=5",
        "autovacuum_enabled=false",
    ]
    db.execute("ALTER TABLE t RESET (autovacuum_enabled, sort_by)")
    db.execute(
        "ALTER TABLE t OPTIONS (ADD partition_by 'b', SET max_snapshot_age '6',"
        " DROP out_of_range_values)"
    )
    assert options(db) == ["max_snapshot_age=6", "partition_by=b"]
    db.execute("BEGIN; ALTER TABLE t RESET (partition_by); ROLLBACK")
    for change in (
        "OPTIONS (ADD partition_by 'a')",
        "OPTIONS (DROP sort_by)",
        "SET (location = '/x')",
    ):
        with pytest.raises(psycopg.Error):
            db.execute(f"ALTER TABLE t {change}")
    assert options(db) == ["max_snapshot_age=6", "partition_by=b"]
    assert [field.name for field in open_with_pyiceberg(db, "t").spec().fields] == ["b"]


def test_options_follow_their_columns(db):
    db.execute(
        """CREATE TABLE t (a int, b date, c int) USING iceberg
           WITH (partition_by = 'Bucket( 4, A ), day(b)', sort_by = 'a desc')"""
    )
    db.execute("INSERT INTO t VALUES (1, '2020-01-01', 2)")
    db.execute('ALTER TABLE t RENAME a TO "New, a"')
    assert options(db) == ['partition_by=Bucket( 4, "New, a" ), day(b)', 'sort_by="New, a" desc']
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        db.execute("ALTER TABLE t DROP b")
    db.execute("ALTER TABLE t DROP b, RESET (partition_by)")
    assert read_with_pyiceberg(db, "t").to_pylist() == [{"New, a": 1, "c": 2}]


def test_snowflake_mode_stores_nested_uuids_as_text(db):
    db.execute("SET pg_lake_iceberg.default_compatibility_mode = snowflake")
    db.execute("CREATE TABLE t USING iceberg AS SELECT u, ARRAY[u] AS us FROM gen_random_uuid() u")
    schema = open_with_pyiceberg(db, "t").schema()
    assert [str(field.field_type) for field in schema.fields] == ["uuid", "list<string>"]
    db.execute("ALTER TABLE t SET (compatibility_mode = auto)")
    assert db.execute("SELECT u = us[1] FROM t").fetchall() == [(True,)]


def test_tables_on_s3(db, minio):
    prefix, named = minio.location(), minio.location()
    db.execute(f"SET pg_lake_iceberg.default_location_prefix = '{prefix}/'")
    db.execute("CREATE TABLE t USING iceberg AS SELECT 1 AS a")
    db.execute(f"CREATE TABLE u USING iceberg WITH (location = '{named}') AS TABLE t")
    (oid,) = db.execute("SELECT 't'::regclass::oid").fetchone()
    assert open_with_pyiceberg(db, "t").location() == f"{prefix}/{db.info.dbname}/public/t/{oid}"
    assert any(url.startswith(f"{named}/data/") for url in minio.urls(named))
    assert options(db) is None


def test_two_tables_never_share_a_folder(cluster, connect):
    first, second = connect(), connect()
    create = (
        f"CREATE TABLE {{}} (a int) USING iceberg WITH (location = '{cluster.scratch_folder()}')"
    )
    with first.transaction():
        first.execute(create.format("t"))
        second.execute(create.format("u"))
    first.execute(create.format("v"))
    assert len({open_with_pyiceberg(first, table).location() for table in "tuv"}) == 3


def test_who_may_create_where(cluster, db, connect):
    db.execute("CREATE ROLE newcomer; GRANT ALL ON SCHEMA public TO newcomer")
    db.execute("CREATE TABLE private USING iceberg AS SELECT 1 AS a")
    user = connect("newcomer")
    user.execute("CREATE TABLE h (a int)")

    def refused(statement):
        with pytest.raises(psycopg.errors.InsufficientPrivilege) as error:
            user.execute(statement)
        return str(error.value)

    assert "lake_read_write" in refused("CREATE TABLE t (a int) USING iceberg")
    refused("ALTER TABLE h SET ACCESS METHOD iceberg")
    db.execute("GRANT lake_read_write TO newcomer")
    user.execute("CREATE TABLE t USING iceberg AS SELECT 1 AS a")
    on_server = (
        f"CREATE TABLE u (a int) USING iceberg WITH (location = '{cluster.scratch_folder()}')"
    )
    assert "pg_write_server_files" in refused(on_server)
    refused("SET pg_lake_iceberg.default_location_prefix = '/tmp'")
    refused("ALTER TABLE private SET (sort_by = 'a')")
    refused("TABLE private")
    refused("SELECT * FROM pglake.files")
    assert user.execute("SELECT table_name FROM iceberg_tables").fetchall() == [("t",)]
    db.execute("GRANT pg_write_server_files TO newcomer")
    user.execute(on_server)


@pytest.mark.parametrize("prefix", ["pglake", "pg_lake", "pg_lake_iceberg", "pg_lake_table"])
def test_a_misspelt_setting_is_refused(db, prefix):
    with pytest.raises(psycopg.errors.InvalidName):
        db.execute(f"SET {prefix}.target_file_size = 1")


def test_a_setting_of_pg_lake_without_an_effect_says_so(db):
    notices = messages(db)
    db.execute("SET pg_lake_iceberg.default_catalog = 'rest'")
    assert notices == ["this setting of pg_lake has no effect in pglake"]


def test_a_setting_gives_new_tables_their_flush_interval(db):
    db.execute("""
        SET default_table_access_method = iceberg; CREATE TABLE earlier (n int);
        SET pglake.default_flush_interval = '24h'; ALTER TABLE earlier ADD m int;
        CREATE TABLE t (n int); CREATE TABLE own (n int) WITH (flush_interval = '1h');
        CREATE MATERIALIZED VIEW summary AS SELECT 1 AS n""")
    db.execute("INSERT INTO t VALUES (1)")
    chosen = """SELECT relname, reloptions FROM pg_class
                WHERE relnamespace = 'public'::regnamespace AND reloptions IS NOT NULL"""
    assert dict(db.execute(chosen)) == {"t": ["flush_interval=24h"], "own": ["flush_interval=1h"]}
    assert db.execute("SELECT row_count FROM lake_table.buffers").fetchall() == [(1,)]
    db.execute("SELECT lake_iceberg.flush('t')")
