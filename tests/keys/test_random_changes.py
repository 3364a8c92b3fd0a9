"""Random statements on tables with keys and indexes, against heap twins."""

import random

import pytest
from support.indexes import index_faults

TABLE = """CREATE TABLE t (id int PRIMARY KEY, code int UNIQUE, part int, tags int[], note text);
    CREATE INDEX ON t (lower(note)) WHERE part = 1; CREATE INDEX ON t USING gin (tags);
    CREATE INDEX ON t USING hash (part); CREATE INDEX ON t USING brin (id);
    CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE ON UPDATE CASCADE, n int)"""
CONDITIONS = ["id > 0", "code > 0", "lower(note) > '' AND part = 1", "tags && '{1,2}'", "part = 2"]
KINDS = {
    "plain": "",
    "buffered": "flush_interval = '1h'",
    "clustered": "flush_interval = '1h', partition_by = 'part', sort_by = 'note'",
}


def statement(chance):
    key, count = chance.randrange(1, 3000), chance.choice([1, 1, 3, 40, 700])
    rows = f"""SELECT n, n + {chance.choice([0, 0, 0, 1])}, n % 3, ARRAY[n % 5, {key}], md5(n::text)
               FROM generate_series({key}, {key + count - 1}) n"""
    some = chance.choice(
        [f"id = {key}", f"id BETWEEN {key} AND {key + count}", f"id % 97 = {key % 97}"]
    )
    return chance.choice(
        [
            f"INSERT INTO t {rows}",
            f"INSERT INTO t {rows} ON CONFLICT DO NOTHING",
            f"INSERT INTO t {rows} ON CONFLICT DO NOTHING",
            f"""INSERT INTO t {rows} ON CONFLICT (id) DO UPDATE SET note = upper(t.note)
                WHERE t.id % 7 > 0 RETURNING id, xmax = 0""",
            f"UPDATE t SET part = (part + 1) % 3, tags = tags || 1 WHERE {some} RETURNING *",
            f"UPDATE t SET id = id + 10000 * {key} WHERE {some} AND id < 10000",
            f"DELETE FROM t WHERE {some}",
            f"DELETE FROM t WHERE {some} RETURNING note",
            f"INSERT INTO child SELECT id, {key} FROM t WHERE {some}",
            f"INSERT INTO child VALUES ({key}, 0)",
            f"UPDATE child SET n = n + 1 WHERE {some}",
            f"SELECT * FROM t WHERE {some} FOR UPDATE",
            f"SELECT * FROM t JOIN child USING (id) WHERE {some}",
            f"""MERGE INTO t USING ({rows}) s (id) ON t.id = s.id
                WHEN MATCHED AND s.id % 2 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET part = 1""",
        ]
    )


def upkeep(chance):
    return chance.choice(
        [
            "VACUUM t",
            "VACUUM FULL t",
            "REINDEX TABLE t",
            "REINDEX INDEX CONCURRENTLY t_pkey",
            "CLUSTER t USING t_pkey",
            f"ALTER TABLE t ADD IF NOT EXISTS extra int DEFAULT {chance.randrange(9)}",
            "ALTER TABLE t DROP IF EXISTS extra",
            f"ALTER TABLE t ALTER code TYPE {chance.choice(['int', 'bigint'])}",
        ]
    )


def run_transaction(twins, chance):
    twins.same_as_heap("BEGIN")
    for _ in range(chance.randrange(1, 6)):
        twins.same_as_heap("SAVEPOINT s")
        change = upkeep(chance) if chance.random() < 0.05 else statement(chance)
        if twins.same_outcome(change).sqlstate or chance.random() < 0.15:
            twins.same_as_heap("ROLLBACK TO s")
    twins.same_as_heap("COMMIT" if chance.random() < 0.9 else "ROLLBACK")


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS)))
def test_random_transactions(twins, lake, seed, kind):
    chance = random.Random(seed)
    twins.same_as_heap(TABLE)
    for table, options in (("t", KINDS[kind]), ("child", KINDS[kind].split(",")[0])):
        if options:
            lake.execute(f"ALTER TABLE {table} SET ({options})")
    for _ in range(25):
        run_transaction(twins, chance)
        if chance.random() < 0.2:
            twins.same_as_heap(upkeep(chance))
        if chance.random() < 0.3:
            lake.execute(f"SELECT lake_iceberg.flush('{chance.choice(['t', 'child'])}')")
        twins.same_as_heap("TABLE t")
    twins.same_as_heap("TABLE child")
    assert list(index_faults(lake, "t", CONDITIONS)) == []
