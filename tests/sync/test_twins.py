"""lake.sync_table: an Iceberg twin of a heap table in the same database."""

import random
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from support.dumps import dump_and_restore
from support.queries import column, rows
from support.syncs import differences

TWINNED = "CREATE TABLE t (id int {}, v text, n numeric); SELECT lake.sync_table('t', 'twin')"
UNEQUAL = "(TABLE t EXCEPT ALL TABLE twin) UNION ALL (TABLE twin EXCEPT ALL TABLE t)"


def assert_equal(db):
    assert differences(db, db, "t", "twin") == []


def random_change(chance):
    low, n = chance.randrange(40), chance.choice(["1.0", "1.00", "NULL"])
    some = f"id BETWEEN {low} AND {low + chance.randrange(4)}"
    return chance.choice(
        [
            f"INSERT INTO t (id, n) SELECT generate_series({low}, {low + 5}), {n}"
            " ON CONFLICT DO NOTHING",
            f"UPDATE t SET n = {n}, v = md5(random()::text) WHERE {some}",
            f"UPDATE t SET id = -id WHERE {some}",
            f"DELETE FROM t WHERE {some} OR -{some}",
            f"SAVEPOINT s; DELETE FROM t WHERE {some}; ROLLBACK TO s",
            f"""MERGE INTO t USING (VALUES ({low}), ({low + 1})) s (id) ON t.id = s.id
                WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (s.id)""",
        ]
    )


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_it_is_equal_in_every_snapshot(connect, db, key):
    db.execute(TWINNED.format(key))

    def write(seed):
        chance, writer = random.Random(seed), connect()
        for _ in range(15):
            try:
                with writer.transaction():
                    writer.execute(f"{random_change(chance)}; {random_change(chance)}")
            except (psycopg.errors.DeadlockDetected, psycopg.errors.UniqueViolation):
                continue

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write, seed) for seed in (1, 2)]
        while not all(writer.done() for writer in writers):
            assert rows(db, UNEQUAL) == []
            db.execute("SELECT lake_iceberg.flush('twin'), pg_sleep(0.1)")
        for writer in writers:
            writer.result()
    assert column(db, "SELECT count(*) > 0 FROM t") == [True]
    assert_equal(db)


def test_it_follows_its_table(cluster, db, open_database):
    db.execute(TWINNED.format("PRIMARY KEY"))
    db.execute("CREATE ROLE twin_writer; GRANT ALL ON t TO twin_writer")
    for change in (
        "SET ROLE twin_writer; INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2); RESET ROLE",
        "INSERT INTO t VALUES (2), (3) ON CONFLICT (id) DO UPDATE SET v = 'upserted'",
        "ALTER TABLE t ADD at timestamptz DEFAULT now(), ADD twice numeric"
        " GENERATED ALWAYS AS (n * 2) STORED",
        "ALTER TABLE t RENAME v TO w; ALTER TABLE t ALTER id TYPE bigint USING id * 10",
        "ALTER TABLE t DROP at, DROP CONSTRAINT t_pkey; INSERT INTO t SELECT id, w, n FROM t",
        "ALTER TABLE t DISABLE TRIGGER ALL; DELETE FROM t WHERE id = 10;"
        " ALTER TABLE t ENABLE TRIGGER ALL",
        "SET session_replication_role = replica; UPDATE t SET n = 5; RESET ALL",
        "TRUNCATE t; INSERT INTO t VALUES (4); ALTER TABLE t ADD PRIMARY KEY (id)",
    ):
        db.execute(change)
        assert_equal(db)
    db.execute("DROP OWNED BY twin_writer; DROP ROLE twin_writer")
    assert column(db, "SELECT table_name FROM iceberg_tables") == ["twin"]

    restored = open_database()()
    dump_and_restore(cluster, db, restored)
    restored.execute("UPDATE t SET n = 6; INSERT INTO t VALUES (5)")
    assert_equal(restored)
    restored.execute("DROP TABLE twin; DELETE FROM t; SELECT lake.sync_table('t', 'twin')")
    with pytest.raises(psycopg.errors.DuplicateObject):
        db.execute("SELECT lake.sync_table('t', 'another')")
    db.execute("SELECT lake.unsync_table('t'); DELETE FROM t")
    assert (column(db, "SELECT id FROM twin"), rows(db, "TABLE lake.twins")) == ([4], [])
