"""Tables of another catalog, with pyiceberg on the other side."""

import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pyarrow as pa
import pytest
from psycopg import errors
from pyiceberg.types import LongType, StringType
from support.peers.catalogs import their_column, their_table
from support.peers.rest import rest_server
from support.peers.seaweed import seaweed
from support.plans import IN_WORKERS, steps, workers
from support.queries import column
from support.waiting import wait_until

from pglake.cli.programs import run

ATTACHED = "USING iceberg WITH (catalog = 'far')"


def make_theirs(space, name="t", rows=None):
    rows = pa.table({"n": pa.array([1, 2, 3], pa.int32())}) if rows is None else rows
    table = seaweed().pyiceberg().create_table((space, name), rows.schema)
    table.append(rows)
    return table


def test_a_table_is_created_and_changed_there(db, space):
    db.execute(
        """CREATE TABLE t (n int NOT NULL, tags text[], day date, price numeric(8, 2)) USING iceberg
           WITH (catalog = 'far', partition_by = 'month(day)')"""
    )
    db.execute(
        "INSERT INTO t SELECT n, '{a}', '2020-01-01'::date + n FROM generate_series(1, 60) n"
    )
    db.execute("DELETE FROM t WHERE n = 5")
    db.execute("UPDATE t SET n = -n WHERE n > 40")
    expected = sorted(n if n <= 40 else -n for n in range(1, 61) if n != 5)
    assert column(db, "SELECT n FROM t ORDER BY n") == their_column(space) == expected
    assert steps(db, "SELECT count(*) FROM t") == ["Query Pushdown"]
    assert column(db, "SELECT table_name FROM iceberg_tables") == []
    with db.transaction(force_rollback=True):
        db.execute("INSERT INTO t VALUES (100)")
        assert column(db, "SELECT max(n) FROM t") == [100]
    assert their_column(space) == expected
    db.execute("TRUNCATE t")
    db.execute("CREATE TABLE u USING iceberg WITH (catalog = 'far') AS SELECT 7 AS n")
    assert (their_column(space), their_column(space, "u")) == ([], [7])


def test_parallel_workers_keep_to_the_version_of_their_transaction(db, space):
    theirs = make_theirs(space)
    db.execute(f"""CREATE TABLE t () {ATTACHED}; CREATE TABLE plain AS SELECT 1 AS k; {IN_WORKERS};
        CREATE FUNCTION counted(int) RETURNS bigint STABLE PARALLEL SAFE LANGUAGE plpgsql
        AS 'BEGIN RETURN (SELECT count(*) FROM t); END'""")
    with db.transaction():
        assert column(db, "SELECT count(*) FROM t") == [3]
        theirs.append(pa.table({"n": pa.array([4], pa.int32())}))
        assert workers(db, "SELECT counted(k) FROM plain")
        assert column(db, "SELECT counted(k) FROM plain") == [3]
    assert column(db, "SELECT counted(k) FROM plain") == [4]


def test_both_sides_change_a_table_that_they_made(db, space):
    schema = pa.schema([("gone", pa.int32()), pa.field("n", pa.int64(), False), ("d", pa.date32())])
    theirs = seaweed().pyiceberg().create_table((space, "t"), schema)
    with theirs.update_schema() as change:
        change.delete_column("gone")
    with theirs.update_spec() as change:
        change.add_identity("d")
    db.execute(f"CREATE TABLE t () {ATTACHED}")
    rng, expected = random.Random(1), []
    for turn in range(8):
        new, day = list(range(turn * 30, turn * 30 + 30)), date(2020, rng.randint(1, 2), 1)
        if turn % 2:
            theirs.refresh().append(pa.table([new, [day] * 30], schema.remove(0)))
        else:
            db.execute("INSERT INTO t SELECT unnest(%s), %s", [new, day])
        expected += new
        gone = rng.sample(expected, rng.choice([1, 12]))
        db.execute("DELETE FROM t WHERE n = ANY (%s)", [gone])
        expected = [n for n in expected if n not in gone]
    assert column(db, "SELECT n FROM t ORDER BY n") == their_column(space) == expected
    in_january = column(db, "SELECT count(*) FROM t WHERE d = '2020-01-01'")
    assert [len(theirs.refresh().scan("d = '2020-01-01'").to_arrow())] == in_january
    with pytest.raises(errors.NotNullViolation):
        db.execute("INSERT INTO t VALUES (NULL)")


def test_columns_are_matched_by_name_and_refreshed(db, space):
    rows = pa.table({"n": pa.array([1], pa.int32()), "old": ["x"], "s": [{"a": 1}]})
    theirs = make_theirs(space, rows=rows)
    db.execute(f"CREATE TABLE t () {ATTACHED}")
    db.execute("INSERT INTO t VALUES (2, 'y', ROW(5))")
    with theirs.refresh().update_schema() as change:
        change.add_column("extra", StringType())
    assert column(db, "SELECT (s).a FROM t ORDER BY n") == [1, 5]
    with pytest.raises(errors.FeatureNotSupported, match='"extra" that the Postgres table lacks'):
        db.execute("UPDATE t SET n = 3")
    with theirs.update_schema() as change:
        change.rename_column("old", "new").update_column("n", LongType())
    with pytest.raises(errors.DatatypeMismatch):
        db.execute("SELECT * FROM t")
    assert column(db, "SELECT lake.refresh_table('t') FROM generate_series(1, 2)") == [True, False]
    db.execute("UPDATE t SET n = n + 3000000000, extra = new")
    assert their_column(space, field="extra") == ["x", "y"]
    for change in ("ADD other int DEFAULT 1", "ALTER n TYPE text", "RESET (catalog)"):
        with pytest.raises(errors.FeatureNotSupported):
            db.execute(f"ALTER TABLE t {change}")
    db.execute("ALTER TABLE t RENAME extra TO more; ALTER TABLE t DROP new, ADD tier int")
    db.execute("ALTER TABLE t SET (partition_by = 'tier'); INSERT INTO t (n, tier) VALUES (0, 1)")
    rows = theirs.refresh().scan("tier IS NULL").to_arrow().sort_by("n")
    assert (rows.column_names, rows["more"].to_pylist()) == (["n", "s", "more", "tier"], ["x", "y"])
    assert [field.name for field in theirs.spec().fields] == ["tier"]


def test_nothing_here_removes_their_data(db, space):
    theirs = make_theirs(space)
    with pytest.raises(errors.FeatureNotSupported, match="exists in its catalog"):
        db.execute(f"CREATE TABLE t {ATTACHED} AS SELECT 9 AS n")
    db.execute(f"CREATE TABLE t (n int) {ATTACHED}")
    db.execute("INSERT INTO t VALUES (4)")
    db.execute("ALTER TABLE t RENAME TO renamed")
    db.execute("SET pg_lake_engine.orphaned_file_retention_period = 0")
    version = theirs.refresh().metadata_location
    db.execute("VACUUM (FULL, ANALYZE) renamed")
    assert column(db, "SELECT sum(n) FROM renamed") == [10]
    with pytest.raises(errors.FeatureNotSupported):
        db.execute("SELECT lake_iceberg.create_tag('renamed', 'v1')")
    with pytest.raises(errors.DependentObjectsStillExist):
        db.execute("DROP SERVER far")
    db.execute("DROP TABLE renamed")
    db.execute("VACUUM (ICEBERG)")
    assert (theirs.refresh().metadata_location, their_column(space)) == (version, [1, 2, 3, 4])


def test_a_read_only_table_refuses_every_change(db, space):
    make_theirs(space)
    db.execute("CREATE TABLE t () USING iceberg WITH (catalog = 'far', read_only = true)")
    for change in ("INSERT INTO t VALUES (1)", "UPDATE t SET n = 0", "DELETE FROM t", "TRUNCATE t"):
        with pytest.raises(errors.WrongObjectType, match="read-only"):
            db.execute(change)
    with pytest.raises(errors.UndefinedObject, match="does not exist"):
        db.execute("CREATE TABLE no (n int) USING iceberg WITH (catalog = 'far', read_only = true)")
    db.execute("SET default_transaction_read_only = on")
    assert column(db, "SELECT sum(n) FROM t") == [6]


@pytest.mark.parametrize("form", ["--no-comments", "--inserts"])
def test_a_restore_writes_no_rows_back(db, space, front, cluster, open_database, form):
    make_theirs(space)
    db.execute(f"CREATE TABLE t () {ATTACHED}")
    front.requests.clear()
    dump, rows_only, copy = cluster.pg_dump(db, form), cluster.pg_dump(db, "-a"), open_database()()
    cluster.psql(copy, "--single-transaction", "--file=-", script=dump)
    cluster.psql(db, script=rows_only)
    assert front.requests == []
    copy.execute(f"INSERT INTO {space}.t VALUES (4)")
    assert column(db, "SELECT n FROM t ORDER BY n") == [1, 2, 3, 4]


def test_a_parallel_restore_truncates_nothing(db, space, cluster, open_database, tmp_path):
    make_theirs(space)
    db.execute(f"CREATE TABLE t () {ATTACHED}")
    copy, archive = open_database()(), tmp_path / "dump"
    cluster.pg_dump(db, "--format=custom", f"--file={archive}")
    run(
        cluster.client("pg_restore"),
        "--jobs=2",
        f"--dbname={cluster.url(copy.info.dbname)}",
        archive,
    )
    assert column(copy, f"SELECT n FROM {space}.t ORDER BY n") == [1, 2, 3]


@pytest.mark.parametrize("write", ["INSERT INTO {} VALUES (4)", "DELETE FROM {}", "TRUNCATE {}"])
def test_a_write_after_a_restore_in_its_session_is_refused(db, space, cluster, write):
    make_theirs(space)
    db.execute(f"CREATE TABLE t () {ATTACHED}")
    db.execute("SET check_function_bodies = off; SET row_security = off")
    db.execute("INSERT INTO t VALUES (0)")
    for line in cluster.pg_dump(db, "--schema-only").splitlines():
        if line.startswith("SET "):
            db.execute(line)
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="while restoring a dump"):
        db.execute(write.format(f"{space}.t"))
    assert their_column(space) == [0, 1, 2, 3]
    db.execute("RESET ALL")
    db.execute(write.format(f"{space}.t"))
    assert their_column(space) != [0, 1, 2, 3]


def test_a_namespace_is_imported(db, space):
    for name in ("a", "b", "c"):
        make_theirs(space, name)
    db.execute(f"IMPORT FOREIGN SCHEMA {space} EXCEPT (b) FROM SERVER far INTO public")
    db.execute(
        f"""IMPORT FOREIGN SCHEMA {space} LIMIT TO (b) FROM SERVER far INTO {space}
            OPTIONS (read_only 'true')"""
    )
    assert column(db, "SELECT count(*) FROM public.a, b, public.c") == [27]
    assert column(db, "SELECT to_regclass('public.b')") == [None]
    with pytest.raises(errors.WrongObjectType):
        db.execute("CREATE FOREIGN TABLE f (n int) SERVER far")


def test_new_tables_and_columns_of_a_catalog_appear(db, space, front):
    def only_our_space(exchange):
        if exchange.path.endswith("/namespaces"):
            return exchange.reply(200, f'{{"namespaces": [["{space}"]]}}'.encode())
        return exchange.reply(*exchange.forward(seaweed().catalog_url))

    front.answer, theirs = only_our_space, make_theirs(space)
    db.execute("SELECT lake.attach_catalog('far', 'far_', every => '1s')")
    assert column(db, f"SELECT count(*) FROM far_{space}.t") == [3]
    make_theirs(space, "x" * 70)
    with theirs.update_schema() as change:
        change.add_column("extra", StringType())
    make_theirs(space, "later")
    wait_until(lambda: column(db, f"SELECT to_regclass('far_{space}.later')")[0])
    wait_until(lambda: len(db.execute(f"TABLE far_{space}.t", prepare=False).description) == 2)
    assert "too long" in column(db, "SELECT problems[1] FROM lake.attached_catalogs")[0]
    db.execute("SELECT lake.detach_catalog('far')")
    assert column(db, f"SELECT count(*) FROM far_{space}.later") == [3]


def test_a_table_is_used_with_its_owners_rights(db, space, connect):
    make_theirs(space)
    owner, reader = (f"user_{uuid.uuid4().hex}" for _ in range(2))
    db.execute(f"CREATE ROLE {owner} IN ROLE lake_read_write; CREATE ROLE {reader}")
    db.execute(f"GRANT ALL ON SCHEMA {space} TO PUBLIC")
    with pytest.raises(errors.InsufficientPrivilege, match="foreign server"):
        connect(owner).execute(f"CREATE TABLE t () {ATTACHED}")
    db.execute(f"GRANT USAGE ON FOREIGN SERVER far TO {owner}")
    connect(owner).execute(f"CREATE TABLE t () {ATTACHED}; GRANT SELECT ON t TO {reader}")
    assert column(connect(reader), "SELECT count(*) FROM t") == [3]
    for call in ("refresh_table('t')", "attach_catalog('far')", "test_connection('far')"):
        with pytest.raises(errors.InsufficientPrivilege):
            connect(reader).execute(f"SELECT lake.{call}")
    db.execute(f"REVOKE USAGE ON FOREIGN SERVER far FROM {owner}")
    with pytest.raises(errors.InsufficientPrivilege):
        db.execute("SELECT count(*) FROM t")


def test_the_object_store_catalog_is_published_and_attached(db, minio, open_database, cluster):
    other, setting = open_database()(), "pg_lake_iceberg.object_store_catalog_location_prefix"
    with pytest.raises(errors.ObjectNotInPrerequisiteState):
        db.execute("CREATE TABLE t (n int) USING iceberg WITH (catalog = 'object_store')")
    prefix = minio.location()
    for each in (db, other):
        each.execute(f"ALTER DATABASE {each.info.dbname} SET {setting} = '{prefix}'")
        each.execute(f"SET {setting} = '{prefix}'")
    db.execute("CREATE TABLE private USING iceberg AS SELECT 1 AS n")
    db.execute("CREATE TABLE t USING iceberg WITH (catalog = 'object_store') AS SELECT 1 AS n")
    wait_until(lambda: minio.urls(prefix))
    listed = "SELECT catalog_table_name FROM lake_iceberg.list_object_store_tables(%s)"
    assert column(other, listed, db.info.dbname) == ["t"]
    other.execute(
        f"""CREATE TABLE t () USING iceberg
            WITH (catalog = 'object_store', read_only = true, catalog_name = '{db.info.dbname}')"""
    )
    db.execute("INSERT INTO t VALUES (2)")
    db.execute("SELECT lake_iceberg.force_push_object_store_catalog()")
    assert column(other, "SELECT n FROM t ORDER BY n") == [1, 2]
    role = f"attacher_{other.info.dbname}"
    other.execute(f"CREATE ROLE {role} IN ROLE lake_read_write, pg_read_server_files")
    other.execute(f"ALTER TABLE t OWNER TO {role}")
    with pytest.raises(errors.InsufficientPrivilege, match="folder of an Iceberg table"):
        other.execute("TABLE t")


def test_every_way_of_writing_reaches_their_table(db, space, connect):
    rows = pa.table({"n": [1], "m": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int32()))})
    make_theirs(space, rows=rows)
    with db.transaction():
        db.execute(f"CREATE TABLE t () {ATTACHED}")
        with db.cursor().copy("COPY t (n) FROM STDIN") as copy:
            copy.write("2\n3\n")
        with db.transaction(force_rollback=True):
            db.execute("DELETE FROM t")
        db.execute("INSERT INTO t SELECT n + 10, m FROM t")
        db.execute(
            "MERGE INTO t USING (VALUES (1)) s (n) ON t.n = s.n WHEN MATCHED THEN UPDATE SET n = -1"
        )
    assert their_column(space) == [-1, 2, 3, 11, 12, 13]
    assert their_table(space).scan("n = 11").to_arrow()["m"].to_pylist() == [[("a", 1)]]

    def insert(n):
        connect().execute("INSERT INTO t VALUES (%s)", [n])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(insert, range(100, 108)))
    assert their_column(space)[6:] == [*range(100, 108)]


def test_a_prepared_statement_follows_a_replaced_table(db, space):
    make_theirs(space)
    db.execute(f"CREATE TABLE t () {ATTACHED}")
    for _ in range(2):
        db.execute("INSERT INTO t VALUES (4)", prepare=True)
        assert db.execute("SELECT sum(n) FROM t WHERE n > 1", prepare=True).fetchone() == (9,)
        seaweed().pyiceberg().drop_table((space, "t"))
        theirs = make_theirs(space, rows=pa.table({"x": [0], "n": pa.array([5], pa.int32())}))
        with theirs.update_schema() as change:
            change.delete_column("x")


def test_our_own_server_is_a_catalog_too(db, cluster, minio, open_database):
    other = open_database()()
    other.execute(
        f"""CREATE TABLE t USING iceberg WITH (location = '{minio.location()}')
            AS SELECT generate_series(1, 10) AS n"""
    )
    with rest_server(cluster) as server:
        db.execute("SELECT lake.allow_url(%s)", [server.url])
        db.execute(
            f"""CREATE SERVER far FOREIGN DATA WRAPPER iceberg_catalog
                OPTIONS (rest_endpoint '{server.url}', warehouse '{other.info.dbname}',
                         location_prefix '{minio.location()}', enable_vended_credentials 'on');
                CREATE USER MAPPING FOR PUBLIC SERVER far
                OPTIONS (client_id 'postgres', client_secret '{cluster.state.password}')"""
        )
        assert column(db, "SELECT error FROM lake.test_connection('far') WHERE NOT ok") == []
        db.execute("IMPORT FOREIGN SCHEMA public FROM SERVER far INTO public")
        db.execute("UPDATE t SET n = 0 WHERE n = 10")
        db.execute(f"CREATE TABLE u {ATTACHED} AS SELECT * FROM t")
        other.execute("DELETE FROM u WHERE n > 1")
        assert column(db, "SELECT sum(n) FROM u") == [1]
        db.execute("ALTER TABLE t RENAME n TO m; ALTER TABLE t ADD n int; UPDATE t SET n = 2 * m")
    assert column(other, "SELECT sum(m + n) FROM t") == [135]
