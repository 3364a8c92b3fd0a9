"""A session on a branch reads and writes that branch, and publishing loses nothing of main's."""

import random

import pytest
from psycopg import errors
from support.files import NO_RETENTION
from support.queries import column, rows
from support.readers import assert_readers_agree, open_with_pyiceberg

REFUSED = errors.ObjectNotInPrerequisiteState
CREATE_EACH = "SELECT lake_iceberg.create_branch(name, 'work') FROM unnest(%s::regclass[]) name"


def numbers(db, table="t"):
    return column(db, f"SELECT n FROM {table} ORDER BY n")


@pytest.fixture
def work(connect):
    connection = connect()
    connection.execute("SET pglake.branch = 'work'")
    return connection


def test_write_audit_publish(db, work):
    db.execute(
        """CREATE TABLE t USING iceberg WITH (flush_interval = '1h')
           AS SELECT generate_series(1, 20) n;
           CREATE TABLE u (n int) USING iceberg; CREATE TABLE heap (n int);
           CREATE TABLE other (n int) USING iceberg WITH (flush_interval = '1h')"""
    )
    db.execute("INSERT INTO t VALUES (21); INSERT INTO other VALUES (1)")
    db.execute(CREATE_EACH, ["{t,u}"])
    db.execute("INSERT INTO t VALUES (22)")
    work.execute("DELETE FROM t WHERE n = 1; UPDATE t SET n = -n WHERE n = 2")
    work.execute("INSERT INTO u SELECT count(*) FROM t; INSERT INTO heap TABLE other")
    with work.cursor().copy("COPY u FROM STDIN") as copy:
        copy.write("7\n")
    on_branch = [-2, *range(3, 22)]
    assert (numbers(work), numbers(work, "u"), numbers(db, "heap")) == (on_branch, [7, 20], [1])
    assert (numbers(db), numbers(db, "u")) == ([*range(1, 23)], [])
    table = open_with_pyiceberg(db, "t")
    seen = table.scan(snapshot_id=table.snapshot_by_name("work").snapshot_id).to_arrow()
    assert sorted(seen["n"].to_pylist()) == on_branch
    for write in ("INSERT INTO other VALUES (2)", "DELETE FROM other"):
        with pytest.raises(errors.UndefinedObject, match='"other" has no branch "work"'):
            work.execute(write)
    for change in (
        "TRUNCATE t",
        "DROP TABLE t",
        "ALTER TABLE t DROP n",
        "CREATE TABLE new USING iceberg AS SELECT 1",
        "SELECT lake_iceberg.rollback_to_tag('t', 'work')",
        "INSERT INTO u VALUES (1); RESET pglake.branch; TABLE u",
        "INSERT INTO u VALUES (1); RESET pglake.branch; INSERT INTO u VALUES (2)",
    ):
        with pytest.raises(REFUSED):
            work.execute(change)
    db.execute("SET pglake.branch = 'work'; INSERT INTO u VALUES (8); RESET pglake.branch")
    with work.transaction():
        work.execute("SELECT lake_iceberg.publish_branch('t', 'work')")
        work.execute("SELECT lake_iceberg.publish_branch('u', 'work')")
        assert numbers(db, "u") == []
    assert (numbers(db), numbers(db, "u")) == ([*on_branch, 22], [7, 8, 20])
    assert numbers(work) == numbers(db)
    assert_readers_agree(db, "t")
    db.execute("SELECT lake_iceberg.drop_branch('t', 'work')")
    assert rows(db, "TABLE t") and not rows(db, "SELECT * FROM lake_iceberg.branches('t')")


def test_publishing_checks_keys_and_constraints(db, work):
    db.execute(
        """CREATE TABLE p (n int PRIMARY KEY) USING iceberg; CREATE DOMAIN key AS int;
           CREATE TABLE t (n key REFERENCES p) USING iceberg;
           CREATE TABLE heap (n int REFERENCES p);
           INSERT INTO p VALUES (1), (2); INSERT INTO t VALUES (1)"""
    )
    db.execute(CREATE_EACH, ["{p,t}"])
    work.execute("INSERT INTO p VALUES (3); INSERT INTO t VALUES (3)")
    work.execute("DELETE FROM t WHERE n = 1; DELETE FROM p WHERE n = 1")
    with pytest.raises(REFUSED, match="while on branch"):
        work.execute("INSERT INTO heap VALUES (3)")
    publish = "SELECT lake_iceberg.publish_branch('t', 'work', together_with => '{p}')"
    for obstacle, error in (
        ("INSERT INTO heap VALUES (1)", errors.ForeignKeyViolation),
        ("ALTER TABLE t ADD CHECK (n < 3)", errors.CheckViolation),
        ("ALTER DOMAIN key ADD CHECK (VALUE < 3)", errors.CheckViolation),
    ):
        with pytest.raises(error):
            db.execute(f"{obstacle}; {publish}")
    db.execute(publish)
    assert (numbers(db, "p WHERE n = 3"), numbers(db, "p"), numbers(db)) == ([3], [2, 3], [3])
    work.execute("INSERT INTO p VALUES (4)")
    db.execute("INSERT INTO p VALUES (4)")
    with pytest.raises(errors.UniqueViolation):
        db.execute(publish)


@pytest.mark.parametrize("format_version", [2, 3])
def test_random_changes_on_both_sides(db, work, format_version):
    """Sets are the oracle. Only a publish after removals on both sides may fail."""
    chance, fresh = random.Random(format_version), iter(range(0, 10_000, 10))
    db.execute(f"CREATE TABLE t (n int) USING iceberg WITH (format_version = {format_version})")
    db.execute(f"{NO_RETENTION}; SELECT lake_iceberg.create_branch('t', 'work')")
    base, sides = set(), {db: set(), work: set()}
    for step in range(1, 41):
        side = chance.choice([db, work])
        if sides[side] and chance.random() < 0.35:
            gone = chance.choice(sorted(sides[side]))
            side.execute(f"DELETE FROM t WHERE n = {gone}")
            sides[side].remove(gone)
        else:
            first = next(fresh)
            side.execute(f"INSERT INTO t SELECT generate_series({first}, {first + 9})")
            sides[side].update(range(first, first + 10))
        if step % 7 == 0:
            db.execute("VACUUM t")
        if step % 5 == 0:
            try:
                db.execute("SELECT lake_iceberg.publish_branch('t', 'work')")
                base = (sides[db] | sides[work]) - (base - (sides[db] & sides[work]))
            except REFUSED:
                assert base - sides[db] and base - sides[work]
                db.execute("SELECT lake_iceberg.drop_branch('t', 'work')")
                db.execute("SELECT lake_iceberg.create_branch('t', 'work')")
                base = sides[db]
            sides = {db: set(base), work: set(base)}
        assert [numbers(each) for each in sides] == list(map(sorted, sides.values()))


def test_an_indexed_table_behaves_as_heap_does(twins):
    """Main's index leads to none of the branch's rows until they are published."""
    db = twins.lake
    twins.same_as_heap("CREATE TABLE t (n int PRIMARY KEY, x numeric, j jsonb)")
    twins.same_as_heap("INSERT INTO t SELECT n, n * 1.5, '{}' FROM generate_series(1, 3000) n")
    twins.same_as_heap("SET enable_seqscan = off; PREPARE one AS SELECT x FROM t WHERE n = 5")
    twins.same_as_heap("EXECUTE one")
    db.execute("SELECT lake_iceberg.create_branch('t', 'work'); SET pglake.branch = 'work'")
    for statement in (
        "UPDATE t SET x = 0.250 WHERE n = 5 RETURNING *",
        "EXECUTE one",
        "INSERT INTO t SELECT n + 5000, x, j FROM t",
        "DELETE FROM t WHERE n % 3 = 0",
        "BEGIN; SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; UPDATE t SET n = -n WHERE n < 3; COMMIT",
        "MERGE INTO t USING (VALUES (4), (6)) s (i) ON n = i"
        " WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (i)",
        "CREATE INDEX ON t (x)",
        "TABLE t",
    ):
        twins.same_as_heap(statement)
    with pytest.raises(errors.FeatureNotSupported):
        db.execute("INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING")
    db.execute("RESET pglake.branch")
    assert numbers(db, "t WHERE n IN (-1, 1, 3, 5001) OR x = 0.25") == [1, 3]
    db.execute("SELECT lake_iceberg.publish_branch('t', 'work')")
    twins.same_as_heap("SELECT * FROM t WHERE n IN (-1, 1, 3, 6, 5002) OR x = 0.25")
    twins.same_error("INSERT INTO t VALUES (5002)")
    # Queries stay as quick as over rows that were written to main.
    sql = """SELECT bool_and(strpos(file::text, 'digits') > 0 AND NOT raw_text)
             FROM pglake.files JOIN pglake.pointers USING (relid)
             WHERE (file ->> 'rows')::int > 1000 AND file ->> 'content' = '0'"""
    assert column(db, sql) == [True]


def test_an_audit_finds_duplicate_keys(db, work):
    db.execute(
        """CREATE TABLE t (n int PRIMARY KEY) USING iceberg;
           SELECT lake_iceberg.create_branch('t', 'work')"""
    )
    work.execute("INSERT INTO t VALUES (1), (1)")
    work.execute("SET pg_lake_table.enable_full_query_pushdown = off")
    assert column(work, "SELECT count(*) FROM (VALUES (1), (2)) v (n) LEFT JOIN t USING (n)") == [3]


def test_no_change_of_columns_strands_a_branch(db, work):
    db.execute("CREATE TABLE t USING iceberg AS SELECT 1 AS n")
    db.execute("SELECT lake_iceberg.create_branch('t', 'work')")
    work.execute("INSERT INTO t VALUES (2)")
    for change in ("ADD k int DEFAULT 7", "ALTER n TYPE int USING -n", "ALTER n TYPE text"):
        with pytest.raises(errors.DependentObjectsStillExist, match='has branch "work"'):
            db.execute(f"ALTER TABLE t {change}")
    db.execute("ALTER TABLE t ALTER n TYPE bigint; ALTER TABLE t SET (format_version = 3)")
    db.execute("ALTER TABLE t ADD k int DEFAULT 7")
    db.execute("SELECT lake_iceberg.publish_branch('t', 'work')")
    assert rows(db, "TABLE t ORDER BY n") == [(1, 7), (2, 7)]


def test_a_twin_follows_its_heap_table_from_a_branch(db, work):
    db.execute("CREATE TABLE heap (n int PRIMARY KEY); SELECT lake.sync_table('heap', 't')")
    work.execute("INSERT INTO heap VALUES (1), (2)")
    db.execute("SELECT lake_iceberg.create_branch('t', 'work')")
    work.execute("INSERT INTO heap VALUES (3); DELETE FROM heap WHERE n = 1")
    assert (numbers(db), numbers(db, "t WHERE n = 3"), numbers(work)) == ([2, 3], [3], [1, 2])


def test_rivals_on_a_branch_and_its_age(db, work, connect):
    db.execute("CREATE TABLE t USING iceberg AS SELECT generate_series(1, 20) n")
    db.execute("SELECT lake_iceberg.create_branch('t', 'work')")
    db.execute("SELECT lake_iceberg.create_branch('t', 'brief', '1 ms')")
    rival = connect()
    rival.execute("SET pglake.branch = 'work'")
    with work.transaction():
        work.execute("DELETE FROM t WHERE n = 1")
        rival.execute("INSERT INTO t VALUES (21)")
    with pytest.raises(errors.SerializationFailure), work.transaction():
        work.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; TABLE t")
        rival.execute("DELETE FROM t WHERE n < 10")
        work.execute("DELETE FROM t WHERE n = 2")
    db.execute("VACUUM t")
    assert column(db, "SELECT name FROM lake_iceberg.branches('t')") == ["work"]
    db.execute("SELECT lake_iceberg.create_branch('t', 'x')")
    work.execute("SELECT lake_iceberg.clone_table('t', 'c')")
    assert numbers(db, "c") == numbers(work) == [*range(10, 22)]
