"""Two tables with keys and indexes, and random statements that try to break those.

No statement's outcome depends on the order in which a table is scanned.
"""

from fuzz.tables import LakeOnly, RandomTable

KEYS = 40
ACTIONS = ["NO ACTION", "RESTRICT", "CASCADE", "CASCADE", "SET NULL"]
INDEXES = {
    "by_amount": "owners (amount DESC) INCLUDE (id)",
    "by_tags": "owners USING gin (tags)",
    "by_code": "owners USING hash (code)",
    "by_parity": "owners ((amount % 2), id) WHERE amount > 3",
    "by_block": "owners USING brin (id)",
    "by_owner": "items (owner)",
}
#: For the check at the end. Each has an index that is never dropped, or one of `INDEXES`.
CONDITIONS = {
    "owners": [
        *("id > -1", "code IS NULL", "amount >= 0", "tags @> '{1}'", "code = 'c1'"),
        "amount % 2 = 1 AND amount > 3",
    ],
    "items": ["id > -1", "owner > -1", "span && '[0,)'"],
}
PARTITIONS = """ PARTITION BY RANGE (id);
    CREATE TABLE owners0 PARTITION OF owners FOR VALUES FROM (MINVALUE) TO (15);
    CREATE TABLE owners1 PARTITION OF owners FOR VALUES FROM (15) TO (25) USING heap;
    CREATE TABLE owners2 PARTITION OF owners DEFAULT"""


class KeyedTables(RandomTable):
    def start(self):
        pick = self.pick
        # A partitioned table's keys must have its partition key.
        self.second_key = "code, id" if self.is_parent else "code"
        self.leaves = ["items", "owners0" if self.is_parent else "owners"]
        yield f"""CREATE TABLE owners (id int PRIMARY KEY, code text, amount int, tags int[],
            UNIQUE ({self.second_key})){PARTITIONS * self.is_parent}"""
        yield f"""CREATE TABLE items (
            id int PRIMARY KEY {pick(["", "DEFERRABLE INITIALLY DEFERRED"])},
            owner int REFERENCES owners ON DELETE {pick(ACTIONS)} ON UPDATE {pick(ACTIONS)}
                      {pick(["", "DEFERRABLE INITIALLY DEFERRED"])},
            span int4range, EXCLUDE USING gist (span WITH &&))"""
        yield from (self.layout() for _ in range(self.random.randrange(4)))
        yield f"INSERT INTO owners {self.owners(20)} ON CONFLICT DO NOTHING"
        yield from (self.index(name) for name in INDEXES if self.chance(0.6))

    def finish(self):
        yield from map(self.index, INDEXES)

    def index(self, name):
        return f"CREATE INDEX IF NOT EXISTS {name} ON {INDEXES[name]}"

    def layout(self):
        options = ["partition_by = 'bucket(2, id)'", "sort_by = 'id DESC'"]
        option = self.pick([*options, *["flush_interval = '1s'"] * 2])
        return LakeOnly(f"ALTER TABLE {self.pick(self.leaves)} SET ({option})")

    def key(self):
        return self.random.randrange(KEYS)

    def owners(self, count=None):
        def row(key):
            code = "NULL" if self.chance(0.3) else f"'c{self.random.randrange(4 * KEYS)}'"
            return f"({key}, {code}::text, {self.key() % 9}, ARRAY[{key % 3}, {self.key() % 5}])"

        keys = self.random.sample(range(KEYS), count or self.random.randint(1, 4))
        return f"VALUES {', '.join(map(row, keys))}"

    def where(self):
        key = self.key()
        return self.pick(
            [
                *[f"id = {key}"] * 2,
                f"id BETWEEN {key} AND {key + 3}",
                f"id IN ({key}, {self.key()}) OR code = 'c{key}'",
                f"tags @> '{{{key % 5}}}' AND amount = {key % 9}",
                f"amount % 2 = 1 AND amount > 3 AND id > {key}",
            ]
        )

    def change(self):
        key, other, where, rows = self.key(), self.key(), self.where(), self.owners()
        upsert = f"INSERT INTO owners AS o {rows} ON CONFLICT"
        add = "DO UPDATE SET amount = (o.amount + excluded.amount) % 9"
        new = 100 * next(self.ids)
        return self.pick(
            [
                f"INSERT INTO owners {self.owners(1)}",
                f"{upsert} DO NOTHING RETURNING *",
                f"{upsert} (id) {add} RETURNING *",
                f"{upsert} ON CONSTRAINT owners_pkey {add}, tags = '{{1}}' WHERE o.amount < 5",
                f"{upsert} ({self.second_key}) {add}",
                f"UPDATE owners SET amount = (amount + 1) % 9 WHERE {where} RETURNING *",
                f"UPDATE owners SET id = {other} WHERE id = {key}",
                f"UPDATE owners SET code = 'c{other}' WHERE id = {key}",
                f"DELETE FROM owners WHERE {where}",
                f"MERGE INTO owners o USING ({rows}) s (id) ON o.id = s.id"
                " WHEN MATCHED AND amount > 6 THEN DELETE WHEN MATCHED THEN UPDATE SET amount = 7"
                " WHEN NOT MATCHED THEN INSERT VALUES (s.*)",
                f"INSERT INTO items VALUES ({key}, {other}, '[{key},{key + other % 3}]')",
                f"INSERT INTO items SELECT {new} + id, id FROM owners WHERE {where}",
                f"UPDATE items SET owner = {other} WHERE owner = {key}",
                f"DELETE FROM items WHERE owner < {key} AND id % 3 = {other % 3}",
            ]
        )

    def query(self):
        where, key = self.where(), self.key()
        return self.pick(
            [
                f"SELECT * FROM owners WHERE {where}",
                f"SELECT * FROM owners WHERE {where} FOR {self.pick(['UPDATE', 'KEY SHARE'])}",
                f"SELECT id FROM owners WHERE id < {key} ORDER BY id DESC LIMIT 3",
                "SELECT min(id), max(id), max(amount), count(*) FROM owners",
                f"SELECT * FROM items WHERE span && '[{key},{key + 9})' OR owner = {key}",
                f"SELECT * FROM items JOIN (SELECT id FROM owners WHERE {where}) o ON o.id = owner",
                f"SET enable_seqscan = {self.pick(['on', 'off'])}",
            ]
        )

    def upkeep(self):
        name, leaf = self.pick([*INDEXES]), self.pick(self.leaves)
        alone = [f"VACUUM {leaf}", f"VACUUM FULL {leaf}", f"REINDEX TABLE CONCURRENTLY {leaf}"]
        return self.pick(
            [
                *alone * (not self.saved),
                *(self.index(name), f"DROP INDEX IF EXISTS {name}", f"REINDEX TABLE {leaf}"),
                *(f"ANALYZE {leaf}", "TRUNCATE items"),
                f"ALTER TABLE items ADD c{next(self.names)} int DEFAULT 1",
            ]
        )

    def statement(self):
        weights = {self.change: 50, self.query: 30, self.control: 12, self.upkeep: 6}
        return self.random.choices([*weights], [*weights.values()])[0]()
