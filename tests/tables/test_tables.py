"""Creating, filling, measuring and dropping Iceberg tables."""

import psycopg.errors
import pytest
from support.readers import metadata_location, open_with_pyiceberg, read_with_pyiceberg


def access_method(db, table):
    query = "SELECT amname FROM pg_class c JOIN pg_am a ON a.oid = relam WHERE c.oid = %s::regclass"
    return db.execute(query, [table]).fetchone()[0]


@pytest.mark.parametrize("method", ["iceberg", "pg_lake_iceberg"])
def test_create_insert_select_drop(db, method):
    db.execute(f"CREATE TABLE t (id int, name text) USING {method}")
    db.execute("INSERT INTO t VALUES (1, 'one'), (2, NULL)")
    assert db.execute("SELECT * FROM t ORDER BY id").fetchall() == [(1, "one"), (2, None)]
    assert read_with_pyiceberg(db, "t").to_pydict() == {"id": [1, 2], "name": ["one", None]}
    assert open_with_pyiceberg(db, "t").format_version == 2
    db.execute("DROP TABLE t")
    assert db.execute("SELECT * FROM iceberg_tables").fetchall() == []


def test_defaults_sequences_and_generated_columns(twins):
    twins.same_as_heap(
        """CREATE TABLE t (
            a serial, b bigint GENERATED ALWAYS AS IDENTITY (START 10), c text DEFAULT 'none',
            d int NOT NULL CHECK (d > 0), e int GENERATED ALWAYS AS (d * 2) STORED)"""
    )
    twins.same_as_heap("INSERT INTO t (d) VALUES (1), (2) RETURNING *")
    for values in ("(d) VALUES (NULL)", "(d) VALUES (3), (0)", "(b, d) VALUES (1, 1)"):
        twins.same_error(f"INSERT INTO t {values}")
    twins.same_as_heap("INSERT INTO t (b, d) OVERRIDING SYSTEM VALUE VALUES (1, 5)")
    twins.same_as_heap("INSERT INTO t (d) VALUES (7) ON CONFLICT DO NOTHING")
    twins.same_as_heap("SELECT * FROM t")


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE t AS SELECT * FROM source",
        "CREATE TABLE t AS SELECT * FROM source WITH NO DATA",
        "CREATE TABLE t (x, y) AS VALUES (1, 'a')",
        "CREATE TABLE t (LIKE source INCLUDING ALL); INSERT INTO t (id) VALUES (1)",
        "SELECT * INTO t FROM source",
        "PREPARE p AS SELECT * FROM source; CREATE TABLE t AS EXECUTE p",
        "CREATE TABLE t (extra int) INHERITS (source); INSERT INTO t VALUES (1, 'a', 2)",
        "CREATE TYPE pair AS (a int, b text); CREATE TABLE t OF pair; INSERT INTO t VALUES (1,"
        " 'a')",
        "CREATE TABLE t (); DO $$ BEGIN ALTER TABLE t ADD a int; INSERT INTO t VALUES (1); END $$",
    ],
)
def test_ways_to_create(twins, statement):
    twins.same_as_heap("CREATE TABLE source (id int NOT NULL, name text DEFAULT 'x') USING heap")
    twins.same_as_heap("INSERT INTO source SELECT i, i::text FROM generate_series(1, 100) i")
    twins.same_as_heap(statement)
    assert access_method(twins.lake, "t") == "iceberg"
    twins.same_as_heap("SELECT * FROM t")


def test_options_reach_a_table_made_inside_another_statement(db):
    options = "USING iceberg WITH (partition_by = 'a')"
    db.execute(f"EXPLAIN ANALYZE CREATE TABLE t {options} AS SELECT 1 AS a")
    db.execute(f"CREATE SCHEMA s CREATE TABLE u (a serial) {options} CREATE TABLE v (b int)")
    for table in ("t", "s.u"):
        assert [field.name for field in open_with_pyiceberg(db, table).spec().fields] == ["a"]


def test_fill_from_a_query_that_could_run_in_parallel(db):
    db.execute("CREATE TABLE source AS SELECT i FROM generate_series(1, 700000) i")
    db.execute("SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0")
    db.execute("CREATE TABLE t USING iceberg AS SELECT * FROM source")
    db.execute("CREATE MATERIALIZED VIEW v USING iceberg AS SELECT * FROM source WITH NO DATA")
    db.execute("REFRESH MATERIALIZED VIEW v")
    assert db.execute("SELECT count(*) FROM t JOIN v USING (i)").fetchone() == (700000,)


def test_copy_through_psql(cluster, db):
    db.execute("CREATE TABLE t (id int, name text, extra int DEFAULT 7) USING iceberg")
    script = '\\copy t (id, name) from stdin csv\n1,"a,b"\n2,\n\\.\n\\copy t to stdout csv'
    assert cluster.psql(db, script=script) == '1,"a,b",7\n2,,7\n'


def test_a_bad_line_loads_nothing(db):
    db.execute("CREATE TABLE t (id int) USING iceberg")
    with (
        pytest.raises(psycopg.errors.InvalidTextRepresentation, match="line 500001"),
        db.cursor().copy("COPY t FROM STDIN") as copy,
    ):
        copy.write("1\n" * 500000 + "x\n")
    assert db.execute("SELECT count(*) FROM t").fetchone() == (0,)


def test_size_functions_give_the_size_of_the_data(cluster, db):
    db.execute(
        "CREATE TABLE t USING iceberg AS SELECT md5(i::text) FROM generate_series(1, 9000) i"
    )
    db.execute("CREATE TABLE h AS SELECT 1 AS a")
    size = sum(
        task.file.file_size_in_bytes for task in open_with_pyiceberg(db, "t").scan().plan_files()
    )
    functions = "pg_table_size pg_total_relation_size pg_relation_size lake_iceberg.table_size"
    for function in functions.split():
        assert db.execute(f"SELECT {function}('t')").fetchone() == (size,)
    assert db.execute("SELECT pg_table_size('h'), pg_relation_size(0)").fetchone() == (8192, None)
    (pretty,) = db.execute("SELECT pg_size_pretty(%s::bigint)", [size]).fetchone()
    assert f"|iceberg|{pretty}|" in cluster.psql(db, "-c", r"\dt+ t")
    with pytest.raises(psycopg.errors.WrongObjectType):
        db.execute("SELECT lake_iceberg.table_size('h')")


def test_a_temporary_table_is_refused_with_a_hint(db):
    with pytest.raises(psycopg.errors.FeatureNotSupported) as error:
        db.execute("CREATE TEMP TABLE u (a int) USING iceberg")
    assert "USING heap" in error.value.diag.message_hint


def test_some_tables_stay_heap_under_the_iceberg_default(db):
    db.execute("SET default_table_access_method = iceberg")
    db.execute("CREATE TEMP TABLE a (x int PRIMARY KEY); CREATE TABLE pg_temp.b AS SELECT 1 AS x")
    assert {access_method(db, table) for table in "ab"} == {"heap"}
    db.execute("CREATE TABLE t AS SELECT 1 AS x")
    assert access_method(db, "t") == "iceberg"


def test_odd_names_stay_names(twins):
    table = '"we/ird ""t"" ?#% é"'
    twins.same_as_heap(
        f'CREATE TABLE {table} ("A" int, a int, "1 x.y" text, "\'; --" int, file_row_number int)'
    )
    twins.same_as_heap(f"INSERT INTO {table} VALUES (1, 2, 'x', 3, 4)")
    twins.same_as_heap(f'SELECT * FROM {table} WHERE "A" = 1 AND a = 2')
    twins.same_as_heap(f"UPDATE {table} SET a = 5 RETURNING *")


def test_the_pointer_moves_once_a_transaction(db):
    db.execute("CREATE TABLE t (a int) USING iceberg")
    before = metadata_location(db, "t")
    with db.transaction():
        for number in range(1000):
            db.execute("INSERT INTO t VALUES (%s)", [number])
    row = db.execute("SELECT * FROM iceberg_tables").fetchone()
    assert row == (db.info.dbname, "public", "t", metadata_location(db, "t"), before, "TABLE")
    table = open_with_pyiceberg(db, "t")
    assert [task.file.record_count for task in table.scan().plan_files()] == [1000]


def test_analyze_and_row_estimates(db):
    db.execute(
        "CREATE TABLE t USING iceberg AS SELECT i, i % 3 AS k FROM generate_series(1, 90000) i"
    )
    (plan,) = db.execute("EXPLAIN (FORMAT JSON) SELECT to_postgres(i) FROM t").fetchone()[0]
    assert plan["Plan"]["Plan Rows"] == 90000
    db.execute("ANALYZE t")
    assert db.execute("SELECT reltuples FROM pg_class WHERE relname = 't'").fetchone() == (90000,)
    query = "SELECT n_distinct FROM pg_stats WHERE tablename = 't' ORDER BY attname"
    assert db.execute(query).fetchall() == [(-1,), (3,)]


def test_heap_work_starts_no_python(db):
    db.execute("CREATE TABLE h (a int); ALTER TABLE h ADD b text; INSERT INTO h VALUES (1)")
    db.execute("SELECT pg_table_size('h'), * FROM h")
    db.execute("VACUUM ANALYZE h")
    db.execute("DROP TABLE h")
    with open(f"/proc/{db.info.backend_pid}/maps") as maps:
        assert "plpython" not in maps.read()


def test_drop_extension_takes_its_tables_along(db):
    db.execute("CREATE TABLE t USING iceberg AS SELECT 1 AS a")
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        db.execute("DROP EXTENSION pglake")
    db.execute("DROP EXTENSION pglake CASCADE")
    db.execute("SET default_table_access_method = heap; CREATE EXTENSION pglake")
    db.execute("CREATE TABLE t USING iceberg AS SELECT 2 AS a")
    assert db.execute("SELECT * FROM t").fetchall() == [(2,)]


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_files_hold_utf8_whatever_the_database_does(cluster, encoding):
    name = f"encoded_{encoding.lower()}"
    cluster.execute(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE 'C' ENCODING '{encoding}'")
    with cluster.connect(name, client_encoding="UTF8") as db:
        db.execute("CREATE EXTENSION pglake CASCADE")
        db.execute("CREATE TABLE t (é text) USING iceberg; INSERT INTO t VALUES ('café'), ('z')")
        db.execute("CREATE TABLE h AS TABLE t")
        query = "SELECT é, length(é), upper(é) FROM {} WHERE é LIKE 'caf%' OR é = 'café'"
        assert db.execute(query.format("t")).fetchall() == db.execute(query.format("h")).fetchall()
        assert read_with_pyiceberg(db, "t").to_pydict() == {"é": ["café", "z"]}
        db.execute("VACUUM t")
        db.execute("DROP TABLE t")
    cluster.execute(f"DROP DATABASE {name} WITH (FORCE)")


def test_an_unlogged_table_is_made_a_logged_one(db):
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    db.execute("""
        CREATE UNLOGGED TABLE made USING iceberg AS SELECT 1 AS n; ALTER TABLE made SET UNLOGGED;
        CREATE UNLOGGED TABLE moved (n serial); INSERT INTO moved DEFAULT VALUES;
        ALTER TABLE moved SET ACCESS METHOD iceberg;
        CREATE TABLE back USING iceberg AS TABLE made;
        ALTER TABLE back SET ACCESS METHOD heap, SET UNLOGGED""")
    assert notices == [f'Iceberg table "{name}" is logged' for name in ("made", "made", "moved")]
    unlogged = "SELECT relname FROM pg_class WHERE relpersistence = 'u'"
    assert db.execute(unlogged).fetchall() == [("back",)]
    assert db.execute("SELECT * FROM made, moved, back").fetchall() == [(1, 1, 1)]
