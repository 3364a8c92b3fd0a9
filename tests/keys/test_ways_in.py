"""Rows that come or go as whole files keep keys and indexes true, or are refused."""

from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import errors
from support.files import snapshot_ids
from support.indexes import index_faults
from support.peers.sql_catalog import sql_catalog
from support.queries import column, messages, rows
from support.waiting import blocked

TABLES = """CREATE TABLE kinds (kind int PRIMARY KEY) USING heap; INSERT INTO kinds VALUES (1), (2);
    CREATE TABLE t (id int PRIMARY KEY, kind int REFERENCES kinds, seat int, note text,
                    EXCLUDE USING hash (seat WITH =) WHERE (seat > 0));
    CREATE INDEX ON t (lower(note)) WHERE kind = 1;
    CREATE INDEX ON t USING gin (regexp_split_to_array(note, ''));
    CREATE TABLE child (id int REFERENCES t);
    INSERT INTO t SELECT n, 1, CASE WHEN n < 9 THEN n END, 'N' || n FROM generate_series(1, 2000) n;
    INSERT INTO child VALUES (5)"""
CONDITIONS = [
    "id > 0",
    "seat = 3 AND seat > 0",
    "lower(note) > '' AND kind = 1",
    "regexp_split_to_array(note, '') @> '{7}'",
]
SCHEMA = pa.schema(
    [
        pa.field("id", pa.int32(), nullable=False),
        ("kind", pa.int32()),
        ("seat", pa.int32()),
        ("note", pa.string()),
    ]
)
GOOD = [(3001, 1, 3001, "G7"), (3002, 2, 3002, "H7"), (3003, 1, None, None)]
BAD = [
    ([(4000, 1, 0, ""), (7, 1, 0, "")], errors.UniqueViolation),
    ([(4000, 1, 0, ""), (4000, 1, 0, "")], errors.UniqueViolation),
    ([(4000, 1, 3, "")], errors.ExclusionViolation),
    ([(4000, 1, 99, ""), (4001, 1, 99, "")], errors.ExclusionViolation),
    ([(4000, 9, 0, "")], errors.ForeignKeyViolation),
]


def arrow(values):
    return pa.Table.from_pylist([dict(zip(SCHEMA.names, v, strict=True)) for v in values], SCHEMA)


def insert(db, values):
    db.cursor().executemany("INSERT INTO t VALUES (%s, %s, %s, %s)", values)


def assert_true(twins):
    twins.same_as_heap("TABLE t")
    assert list(index_faults(twins.lake, "t", CONDITIONS)) == []


@pytest.mark.parametrize(
    "load", ["COPY t FROM '{}'", "SELECT lake_iceberg.add_files('t', '{}')"], ids=["copy", "add"]
)
def test_parquet_files(cluster, twins, lake, either_buffering, load):
    folder = cluster.scratch_folder()
    twins.same_as_heap(TABLES)
    twins.same_as_heap("UPDATE t SET note = 'changed' WHERE id = 7; DELETE FROM t WHERE id = 8")
    for number, (values, error) in enumerate(BAD):
        pq.write_table(arrow(values), folder / f"{number}.parquet")
        with pytest.raises(error):
            lake.execute(load.format(folder / f"{number}.parquet"))
    good = [*GOOD, (8, 1, 8, "the key is free again")]
    pq.write_table(arrow(good), folder / "good.parquet")
    lake.execute(load.format(folder / "good.parquet"))
    insert(twins.heap, good)
    assert_true(twins)
    twins.same_error("INSERT INTO t VALUES (3001)")
    twins.same_as_heap("INSERT INTO child VALUES (3002); UPDATE t SET seat = 0 WHERE id = 3001")
    assert_true(twins)


def test_added_files_wait_for_a_writer_and_follow_their_transaction(cluster, connect, twins, lake):
    other, path = connect(options="-c search_path=iceberg"), cluster.scratch_folder() / "a.parquet"
    add = f"SELECT lake_iceberg.add_files('t', '{path}')"
    pq.write_table(arrow(GOOD), path)
    twins.same_as_heap(TABLES)
    lake.execute("BEGIN; INSERT INTO t VALUES (3001)")
    with blocked(twins.heap, other, add) as added:
        lake.execute("COMMIT")
        assert isinstance(added.exception(), errors.UniqueViolation)
    lake.execute("DELETE FROM t WHERE id = 3001")
    lake.execute(f"BEGIN; SAVEPOINT s; {add}; ROLLBACK TO s; {add}")
    insert(twins.heap, GOOD)
    twins.same_as_heap("UPDATE t SET note = 'U7' WHERE id IN (1, 3002) RETURNING *")
    with blocked(twins.heap, other, "INSERT INTO t VALUES (3001)") as inserted:
        lake.execute("COMMIT")
        assert isinstance(inserted.exception(), errors.UniqueViolation)
    assert_true(twins)


def test_a_rollback(twins, lake):
    def roll_back(snapshot):
        lake.execute("SELECT lake_iceberg.rollback_to_snapshot('t', %s)", [snapshot])

    twins.same_as_heap(TABLES)
    twins.same_as_heap("DELETE FROM t WHERE id % 100 = 0")
    earlier = snapshot_ids(lake, "t")[-1]
    lake.execute("DELETE FROM t WHERE id IN (3, 17); UPDATE t SET note = 'x' WHERE id = 5")
    insert(lake, [*GOOD, (100, 2, 3, "in the place of others")])
    roll_back(earlier)
    assert_true(twins)

    lake.execute("DELETE FROM t WHERE id > 1000")
    lake.execute("VACUUM FULL t")
    lake.execute("INSERT INTO t VALUES (5000); INSERT INTO child VALUES (5000)")
    with pytest.raises(errors.ForeignKeyViolation):
        roll_back(earlier)
    lake.execute("DELETE FROM child WHERE id = 5000; CREATE UNIQUE INDEX late ON t ((id % 1500))")
    with pytest.raises(errors.UniqueViolation):
        roll_back(earlier)
    lake.execute("DROP INDEX late")
    roll_back(earlier)
    assert_true(twins)
    twins.same_error("INSERT INTO t VALUES (1999)")
    twins.same_as_heap("INSERT INTO t VALUES (5000); DELETE FROM t WHERE id IN (17, 1999)")
    lake.execute("VACUUM t")
    assert_true(twins)


def test_a_published_branch(twins, lake):
    def on_branch(statement):
        lake.execute("SET pglake.branch = 'b'")
        lake.execute(statement)
        lake.execute("RESET pglake.branch")

    twins.same_as_heap(TABLES)
    lake.execute("SELECT lake_iceberg.create_branch('t', 'b')")
    change = "UPDATE t SET note = 'B7' WHERE id IN (5, 6); INSERT INTO t VALUES (3000, 1)"
    on_branch(change)
    twins.same_as_heap("INSERT INTO t VALUES (3000, 2)")
    with pytest.raises(errors.UniqueViolation):
        lake.execute("SELECT lake_iceberg.publish_branch('t', 'b')")
    on_branch("UPDATE t SET id = 3001 WHERE id = 3000")
    lake.execute("SELECT lake_iceberg.publish_branch('t', 'b')")
    twins.heap.execute(change.replace("3000", "3001"))
    assert_true(twins)


def test_a_restored_table(twins, lake, either_buffering):
    twins.same_as_heap(TABLES)
    twins.same_as_heap("DROP TABLE child; UPDATE t SET note = 'changed' WHERE id = 7")
    twins.same_as_heap("DELETE FROM t WHERE id % 100 = 0")
    lake.execute("SELECT lake_iceberg.flush('t')")
    lake.execute("DROP TABLE t")
    notices = messages(lake)
    lake.execute("SELECT lake_iceberg.restore_table('t')")
    assert notices == []
    assert_true(twins)
    for values, error in BAD:
        with pytest.raises(error), lake.transaction():
            insert(lake, values)
    twins.same_as_heap("INSERT INTO t VALUES (100); DELETE FROM t WHERE id = 7")
    assert_true(twins)


def test_a_forked_table(cluster, twins, lake):
    twins.same_as_heap(TABLES)
    lake.execute("ALTER TABLE t SET (flush_interval = '1h', sort_by = 'note')")
    twins.same_as_heap("UPDATE t SET note = 'U7' WHERE id = 7; DELETE FROM t WHERE id = 8")
    lake.execute(f"SET pg_lake_iceberg.default_location_prefix = '{cluster.scratch_folder()}'")
    lake.execute("SELECT lake_engine.fork_files('t')")
    twins.same_as_heap("INSERT INTO t VALUES (8); DELETE FROM t WHERE id = 9")
    assert_true(twins)


def test_a_recovered_table_has_its_keys(cluster, open_database):
    lost, new, folder = open_database()(), open_database()(), cluster.scratch_folder()
    key = "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 't'::regclass"
    key += " AND contype <> 'n' ORDER BY 1"
    lost.execute(f"SET pg_lake_iceberg.default_location_prefix = '{folder}'")
    lost.execute("""CREATE TABLE t (a int, "B b" float8, note text,
                                    PRIMARY KEY ("B b", a) DEFERRABLE)
                    USING iceberg WITH (sort_by = 'note');
                    INSERT INTO t SELECT n, n % 3, md5(n::text) FROM generate_series(1, 3000) n""")
    lost.execute("DELETE FROM t WHERE a % 100 = 0; UPDATE t SET note = '' WHERE a = 7")
    lost.execute("ALTER TABLE t ADD UNIQUE NULLS NOT DISTINCT (note) INITIALLY DEFERRED")
    new.execute(f"CREATE EXTENSION amcheck; SELECT lake_iceberg.recover_tables('{folder}')")
    assert column(new, key) == column(lost, key)
    assert rows(new, "TABLE t ORDER BY a") == rows(lost, "TABLE t ORDER BY a")
    with pytest.raises(errors.UniqueViolation):
        new.execute("INSERT INTO t VALUES (7, 1)")
    new.execute("INSERT INTO t VALUES (100, 1); DELETE FROM t WHERE a = 7")
    assert list(index_faults(new, "t", ['"B b" = 1'])) == []


@pytest.fixture(params=["rest", "sql"])
def catalog(request, cluster, lake, minio):
    warehouse = f"s3://{minio.bucket}/{lake.info.dbname}"
    lake.execute(f"SET pg_lake_iceberg.default_location_prefix = '{warehouse}'")
    if request.param == "rest":
        yield request.getfixturevalue("rest").pyiceberg(lake)
    else:
        with closing(sql_catalog(cluster, lake, warehouse)) as catalog:
            yield catalog


def test_commits_of_another_engine(twins, lake, catalog):
    def table():
        return catalog.load_table("iceberg.t")

    twins.same_as_heap(TABLES)
    assert table().schema().identifier_field_names() == {"id"}
    for values, _ in BAD:
        with pytest.raises(Exception, match=r"violates \w+ (key )?constraint"):
            table().append(arrow(values))
    with pytest.raises(Exception, match="violates foreign key constraint"):
        table().delete("id = 5")
    table().append(arrow(GOOD))
    insert(twins.heap, GOOD)
    table().delete("id >= 1990 AND id <= 3001")
    table().upsert(arrow([(5, 2, 5, "U7"), (1995, 1, 0, "U7")]))
    twins.heap.execute("""DELETE FROM t WHERE id BETWEEN 1990 AND 3001;
        UPDATE t SET kind = 2, note = 'U7' WHERE id = 5; INSERT INTO t VALUES (1995, 1, 0, 'U7')""")
    assert_true(twins)

    lake.execute("ALTER TABLE t SET (flush_interval = '1h')")
    twins.same_as_heap("INSERT INTO t VALUES (4000); DELETE FROM t WHERE id = 9")
    with pytest.raises(Exception, match="violates unique constraint"):
        table().append(arrow([(4000, 1, 0, "")]))
    with pytest.raises(Exception, match="concurrent update"):
        table().overwrite(table().scan().to_arrow())
    lake.execute("SELECT lake_iceberg.flush('t')")
    table().overwrite(table().scan().to_arrow())
    assert_true(twins)
