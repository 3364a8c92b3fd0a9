"""Other engines commit through iceberg_tables, or hand their updates to commit_table."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import errors
from pyiceberg import exceptions, transforms, types
from pyiceberg.schema import Schema
from support.files import NO_RETENTION, location, referenced, row_counts, stored
from support.peers.sql_catalog import append, sql_catalog
from support.queries import column
from support.readers import assert_readers_agree, metadata_location, open_with_pyiceberg
from support.waiting import wait_until

SCHEMA = Schema(
    types.NestedField(1, "id", types.IntegerType(), required=True, doc="the key"),
    types.NestedField(2, "name", types.StringType()),
    identifier_field_ids=[1],
)


@pytest.fixture
def catalog_of(cluster, db, minio):
    """On an object store, where the server and the client can both write."""
    warehouse, made = f"s3://{minio.bucket}/{db.info.dbname}", []
    db.execute(f"SET pg_lake_iceberg.default_location_prefix = '{warehouse}'")

    def catalog_of(role="postgres"):
        made.append(sql_catalog(cluster, db, warehouse, role))
        return made[-1]

    yield catalog_of
    for catalog in made:
        catalog.close()


@pytest.fixture
def catalog(catalog_of):
    return catalog_of()


@pytest.fixture
def t(db, catalog):
    db.execute("CREATE TABLE t (id int, name text) USING iceberg")
    db.execute("INSERT INTO t VALUES (1, 'one'), (2, 'two')")
    return catalog.load_table("public.t")


def rows(db, query="TABLE t ORDER BY 1"):
    return db.execute(query).fetchall()


def commit(db, requirements, updates, name="t"):
    query = "SELECT lake_iceberg.commit_table('public', %s, %s, %s)"
    return db.execute(query, [name, json.dumps(requirements), json.dumps(updates)]).fetchone()[0]


def role(db, name, grants=""):
    db.execute(f"DO $$ BEGIN CREATE ROLE {name}; EXCEPTION WHEN duplicate_object THEN END $$")
    if grants:
        db.execute(f"GRANT {grants} ON t TO {name}")
    return name


def test_commits_show_at_once_and_postgres_goes_on(db, t):
    append(t, (3, "three"), (4, "four"))
    assert column(db, "SELECT id FROM t ORDER BY 1") == [1, 2, 3, 4]
    t.delete("id = 1")
    db.execute("UPDATE t SET name = 'III' WHERE id = 3; INSERT INTO t VALUES (5, 'five')")
    assert rows(db) == [(2, "two"), (3, "III"), (4, "four"), (5, "five")]
    assert_readers_agree(db, "t", spark=False)
    t.refresh().overwrite(pa.Table.from_pylist([{"id": 9}], t.schema().as_arrow()))
    assert rows(db) == [(9, None)]


def test_a_table_made_outside_is_a_postgres_table(db, catalog):
    catalog.create_namespace("Sales", {"owner": "me"})
    table = catalog.create_table("Sales.t", SCHEMA, properties={"mine": "stays"})
    append(table, (1, "a"))
    db.execute("""INSERT INTO "Sales".t VALUES (2, 'b')""")
    with pytest.raises(errors.NotNullViolation):
        db.execute("""INSERT INTO "Sales".t VALUES (NULL, 'c')""")
    assert table.refresh().scan().to_arrow().num_rows == 2
    assert (table.schema(), table.properties["mine"]) == (SCHEMA, "stays")
    assert table.schema().find_field(1).doc == "the key"
    with pytest.raises(exceptions.TableAlreadyExistsError):
        catalog.create_table("Sales.t", SCHEMA)

    catalog.rename_table("Sales.t", "public.u")
    assert rows(db, "TABLE u ORDER BY 1") == [(1, "a"), (2, "b")]
    assert catalog.list_tables("public") == [("public", "u")]
    last = metadata_location(db, "u")
    catalog.drop_table("public.u")
    assert rows(db, "SELECT to_regclass('u')") == [(None,)]
    catalog.register_table("public.again", last)
    db.execute(NO_RETENTION)
    db.execute("VACUUM")
    assert len(rows(db, "TABLE again")) == 2


def test_namespaces_are_schemas(db, catalog):
    catalog.create_namespace("n", {"a": "1", "b": "2"})
    catalog.update_namespace_properties("n", removals={"a"}, updates={"b": "3"})
    assert catalog.load_namespace_properties("n") == {"b": "3", "exists": "true"}
    assert sorted(catalog.list_namespaces()) == [("n",), ("public",)]
    nested = pa.schema([("s", pa.struct([("x", pa.struct([("y", pa.int32())]))]))])
    catalog.create_table("n.t", nested)
    with pytest.raises(errors.DependentObjectsStillExist):
        db.execute("DELETE FROM iceberg_namespace_properties WHERE namespace = 'n'")
    catalog.drop_table("n.t")
    catalog.drop_namespace("n")
    assert rows(db, "SELECT to_regnamespace('n')") == [(None,)]


def test_schema_changes_keep_field_ids(db, catalog):
    point = pa.struct([("x", pa.int32()), ("y", pa.int32()), ("z", pa.int32())])
    columns = {"a": pa.int32(), "b": pa.string(), "c": pa.string(), "gone": pa.int32()}
    columns |= {"d": pa.decimal128(5, 2), "p": pa.list_(point), "l": pa.list_(pa.int32())}
    table = catalog.create_table("public.t", pa.schema(columns))
    append(table, (1, "b", "c", 7, Decimal("1.50"), [{"x": 1, "y": 2, "z": 3}], [4]))
    db.execute("CREATE VIEW v AS SELECT b FROM t")
    with table.update_schema() as change:
        change.rename_column("b", "was_b").rename_column("c", "b").delete_column("gone")
        change.update_column("a", types.LongType()).update_column("d", types.DecimalType(9, 2))
        change.update_column(("l", "element"), types.LongType())
        change.update_column(("p", "element", "x"), types.LongType())
        change.rename_column(("p", "element", "y"), "why").delete_column(("p", "element", "z"))
    with table.update_schema() as change:
        change.add_column("gone", types.DateType()).move_first("gone")
    query = "SELECT a, was_b, b, gone, d, (p[1]).x, (p[1]).why, l FROM t ORDER BY 1"
    assert rows(db, query) == [(1, "b", "c", None, Decimal("1.50"), 1, 2, [4])]
    assert rows(db, "TABLE v") == [("b",)]

    schema = table.schema()
    db.execute("INSERT INTO t (a, gone, l) VALUES (1e10, '2020-01-01', '{10000000000}')")
    assert table.refresh().schema() == schema
    found = table.scan("a > 1").to_arrow().to_pylist()
    assert [(row["gone"], row["l"]) for row in found] == [(date(2020, 1, 1), [10**10])]
    db.execute("ALTER TABLE t ADD later int")
    assert table.refresh().schema().find_field("later").field_id == schema.highest_field_id + 1


def test_partitioning_and_sort_order_become_options(db, t):
    with t.update_spec() as change:
        change.add_identity("name")
    with t.update_sort_order() as change:
        change.desc("id", transforms.IdentityTransform())
    options = column(db, "SELECT unnest(reloptions) FROM pg_class WHERE relname = 't'")
    assert sorted(options) == ["partition_by=name", "sort_by=id DESC NULLS LAST"]
    with t.update_sort_order() as change:
        change.asc("id", transforms.BucketTransform(4))
    spec, order = t.spec(), t.sort_order()
    db.execute("INSERT INTO t VALUES (3, 'x'), (4, 'y')")
    assert row_counts(db, "t") == [1, 1, 2]
    assert (t.refresh().spec(), t.sort_order()) == (spec, order)


def test_a_stale_commit_changes_nothing(db, t):
    old = t.metadata_location
    db.execute("INSERT INTO t VALUES (3, 'three')")
    query = "UPDATE iceberg_tables SET metadata_location = 'x' WHERE metadata_location = %s"
    assert db.execute(query, [old]).rowcount == 0
    stale = {"type": "assert-ref-snapshot-id", "ref": "main"}
    with pytest.raises(errors.SerializationFailure):
        commit(db, [stale | {"snapshot-id": t.current_snapshot().snapshot_id}], [])
    with pytest.raises(errors.InvalidParameterValue, match="invalid table commit"):
        db.execute("UPDATE iceberg_tables SET metadata_location = %s", [old])
    assert len(rows(db)) == 3


def test_racing_commits_lose_nothing(db, connect, catalog, t):
    def outside(numbers):
        for number in numbers:
            while True:
                try:
                    append(catalog.load_table("public.t"), (number, "outside"))
                    break
                except exceptions.CommitFailedException:
                    continue

    def inside(numbers):
        connection = connect()
        for number in numbers:
            connection.execute("INSERT INTO t VALUES (%s, 'inside')", [number])
            connection.execute("UPDATE t SET name = name || '!' WHERE id = 1")

    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(outside, range(3, 8)), pool.submit(inside, range(8, 18))]:
            job.result()
    assert column(db, "SELECT id FROM t ORDER BY 1") == list(range(1, 18))
    assert rows(db)[0] == (1, "one" + "!" * 10)


def test_only_removal_waits_for_an_open_update(db, connect, t):
    other = connect(autocommit=False)
    other.execute("UPDATE t SET name = 'new' WHERE id = 1")
    append(t, (3, "three"))
    with ThreadPoolExecutor() as pool:
        job = pool.submit(t.delete, "id = 2")
        wait_until(lambda: column(db, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        other.commit()
        is_refused = job.exception() is not None
    assert rows(db) == [(1, "new"), *[(2, "two")] * is_refused, (3, "three")]


def test_updates_create_and_change_a_table_in_the_callers_transaction(db):
    creation = [
        {"action": "add-schema", "schema": json.loads(SCHEMA.model_dump_json())},
        {"action": "set-current-schema", "schema-id": -1},
        {"action": "add-spec", "spec": {"fields": []}},
        {"action": "set-default-spec", "spec-id": -1},
        {"action": "add-sort-order", "sort-order": {"fields": []}},
        {"action": "set-default-sort-order", "sort-order-id": -1},
    ]
    with db.transaction(force_rollback=True):
        commit(db, [{"type": "assert-create"}], creation)
    created = commit(db, [{"type": "assert-create"}], creation)
    assert created == metadata_location(db, "t")
    with pytest.raises(errors.DuplicateTable):
        commit(db, [{"type": "assert-create"}], creation)
    db.execute("INSERT INTO t VALUES (1, 'a')")
    commit(db, [], [{"action": "remove-snapshot-ref", "ref-name": "main"}])
    assert rows(db) == []
    with pytest.raises(errors.UndefinedTable):
        commit(db, [], [], "missing")
    with pytest.raises(errors.FeatureNotSupported, match="location"):
        commit(db, [], [{"action": "set-location", "location": "/tmp"}])
    with pytest.raises(errors.InvalidParameterValue):
        commit(db, [], [{"action": "add-snapshot"}])


def test_commits_have_the_callers_privileges(db, catalog_of, t):
    reader = catalog_of(role(db, "catalog_reader", "SELECT")).load_table("public.t")
    appender = catalog_of(role(db, "catalog_appender", "SELECT, INSERT"))
    with pytest.raises(Exception, match="permission denied for table t"):
        append(reader, (3, "no"))
    append(appender.load_table("public.t"), (3, "yes"))
    with pytest.raises(Exception, match="permission denied for table t"):
        appender.load_table("public.t").delete("id = 3")
    with pytest.raises(Exception, match="must be owner"):
        appender.load_table("public.t").update_schema().delete_column("name").commit()
    with pytest.raises(Exception, match="must be owner"):
        appender.drop_table("public.t")
    with pytest.raises(Exception, match="permission denied for schema"):
        appender.create_table("public.u", SCHEMA)
    with pytest.raises(Exception, match="must be owner of schema"):
        appender.update_namespace_properties("public", updates={"a": "b"})
    assert len(rows(db)) == 3

    db.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    assert appender.list_tables("public") == []
    db.execute("ALTER TABLE t DISABLE ROW LEVEL SECURITY")
    assert catalog_of(role(db, "catalog_columns", "SELECT (id)")).list_tables("public") == []


def test_files_elsewhere_take_the_right_to_read_them(cluster, db, catalog_of, t):
    path = cluster.scratch_folder() / "secret.parquet"
    pq.write_table(pa.table({"id": pa.array([7], pa.int32())}), path)
    db.execute(f"ALTER TABLE t OWNER TO {role(db, 'catalog_owner')}")
    with pytest.raises(Exception, match="permission denied to read a server file"):
        catalog_of("catalog_owner").load_table("public.t").add_files([str(path)])
    t.refresh().add_files([str(path)])
    assert rows(db)[-1] == (7, None)
    db.execute(f"{NO_RETENTION}; DELETE FROM t WHERE id = 7")
    db.execute("VACUUM t")
    assert path.exists()


@pytest.mark.parametrize(
    ("declaration", "good", "bad"),
    [
        ("int CHECK (v > 0)", 1, 0),
        ("smallint", 1, 70_000),
        ("numeric CHECK (v > 0)", Decimal("0.5"), Decimal(0)),
        ("inet", "::1", "many"),
        ("varchar(2)", "ab", "abc"),
        ("jsonb", '{"b":1,"a":2}', "{"),
        ("int GENERATED ALWAYS AS (1) STORED", 1, 2),
    ],
)
def test_rows_from_outside_meet_the_tables_constraints(db, catalog, declaration, good, bad):
    db.execute(f"CREATE TABLE t (v {declaration}) USING iceberg")
    append(catalog.load_table("public.t"), (good,))
    with pytest.raises(Exception, match=r"violates|out of range|invalid input"):
        append(catalog.load_table("public.t"), (bad,))
    assert rows(db, "SELECT count(v::text) FROM t") == [(1,)]


def test_what_cannot_be_written_is_refused(db, catalog):
    with pytest.raises(Exception, match="format version 1"):
        catalog.create_table("public.t", SCHEMA, properties={"format-version": "1"})
    with pytest.raises(Exception, match="1 to 63 bytes"):
        catalog.create_table("public.t", pa.schema([("x" * 64, pa.int32())]))
    table = catalog.create_table("public.t", SCHEMA)
    with pytest.raises(Exception, match="another table"):
        catalog.create_table("public.u", SCHEMA, location=table.location())


def test_vacuum_clears_what_others_wrote(cluster, db):
    folder = cluster.scratch_folder()
    catalog = sql_catalog(cluster, db, f"file://{folder}")
    table = catalog.create_table("public.t", SCHEMA)
    for number in range(5):
        append(table, (number, "x"))
    catalog.close()
    for path in folder.rglob("*"):
        cluster.account.take(path)
    db.execute(NO_RETENTION)

    def is_clean():
        db.execute("VACUUM FULL t")
        return stored(location(db, "t")) == referenced(db, "t")

    wait_until(is_clean)
    assert row_counts(db, "t") == [5]
    assert len(list(Path(folder).rglob("*.parquet"))) == 1
    assert open_with_pyiceberg(db, "t").scan().to_arrow().num_rows == 5


def test_json_from_outside_reads_as_postgres_would_have_stored_it(db, catalog):
    db.execute("""CREATE TABLE t (v jsonb, n numeric, c char(3)) USING iceberg
                  WITH (unbounded_numeric = 'text')""")
    append(
        catalog.load_table("public.t"),
        ('{"b":1,"a":2}', "1e2", "x"),
        ('{"a": 2, "b": 1}', "100", "x  "),
    )
    assert rows(db, "SELECT DISTINCT v::text, n::text FROM t") == [('{"a": 2, "b": 1}', "100")]
    assert rows(db, "SELECT count(DISTINCT v), count(DISTINCT n), count(DISTINCT c) FROM t") == [
        (1, 1, 1)
    ]


def test_earlier_snapshots_open_no_file_elsewhere(cluster, db, connect, t):
    path = cluster.scratch_folder() / "secret.parquet"
    pq.write_table(pa.table({"id": pa.array([7], pa.int32())}), path)
    db.execute(f"ALTER TABLE t OWNER TO {role(db, 'catalog_historian')}")
    t.add_files([str(path)])
    query = f"SELECT id FROM lake_iceberg.at(NULL::t, {t.current_snapshot().snapshot_id}::bigint)"
    owner = connect("catalog_historian")
    assert 7 in column(owner, query)
    db.execute("TRUNCATE t")
    assert 7 in column(db, query)
    with pytest.raises(errors.InsufficientPrivilege):
        owner.execute(query)
    with pytest.raises(errors.InsufficientPrivilege):
        owner.execute(
            "SELECT lake_iceberg.rollback_to_snapshot('t', %s)", [t.current_snapshot().snapshot_id]
        )


def test_json_on_a_branch_is_distrusted_too(db, catalog):
    db.execute("CREATE TABLE t USING iceberg AS SELECT '1'::jsonb AS v")
    table = catalog.load_table("public.t")
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "b").commit()
    table.append(pa.table({"v": ['{"b":1,"a":2}', '{"a": 2, "b": 1}']}), branch="b")
    db.execute("SELECT lake_iceberg.rollback_to_snapshot('t', %s)", [table.refs()["b"].snapshot_id])
    assert rows(db, "SELECT count(DISTINCT v::text) FROM t") == [(2,)]


def test_a_schema_change_publishes_buffered_rows(db, catalog):
    db.execute("""CREATE TYPE pair AS (x int, y int);
                  CREATE TABLE t (a int, b text, gone int, p pair) USING iceberg
                  WITH (flush_interval = '1h')""")
    db.execute("INSERT INTO t VALUES (1, 'x', 0, (2, 3))")
    with catalog.load_table("public.t").update_schema() as update:
        update.update_column("a", types.LongType()).rename_column("b", "name")
        update.delete_column("gone").add_column("c", types.StringType())
        update.update_column(("p", "x"), types.LongType())
    assert rows(db, "SELECT a, name, c, (p).x, (p).y FROM t") == [(1, "x", None, 2, 3)]
    assert rows(db, "TABLE lake_table.buffers") == []
    assert open_with_pyiceberg(db, "t").scan().to_arrow()["p"].to_pylist() == [{"x": 2, "y": 3}]
