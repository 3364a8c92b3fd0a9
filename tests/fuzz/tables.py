"""A table of random column types, and random statements that read and change it."""

from itertools import count
from random import Random

from support.edge_values import literal

from fuzz.column_types import PARTS, TRANSFORMS, VALUES, WIDER, family

OPERATORS = ["=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM"]
#: Of values that are equal but look different, only how many there are and their ids are shown.
QUERIES = [
    "SELECT * FROM t WHERE {where}",
    "SELECT id, {a}, {where} FROM t",
    "SELECT id, coalesce({a}, {same}), CASE WHEN {where} THEN {b} END FROM t",
    "SELECT count(*), min(id) FROM t WHERE {where} GROUP BY {a}",
    "SELECT count(DISTINCT {a}), count({b}) FILTER (WHERE {where}) FROM t",
    "SELECT array_agg({a} ORDER BY id) FILTER (WHERE {where}) FROM t WHERE {a}::text !~ '^{{'",
    "SELECT id, {b} FROM t WHERE {where} ORDER BY {a} {way}, id LIMIT 4",
    "SELECT id, rank() OVER (PARTITION BY {b} ORDER BY {a} {way}), lag({b}) OVER (ORDER BY id)"
    " FROM t",
    "SELECT x.id, y.id FROM (SELECT id, {a} AS k FROM t WHERE {where} AND id < 10000) x"
    " LEFT JOIN (SELECT id, {alike} AS k FROM t) y USING (k)",
    "SELECT id FROM t WHERE {a} NOT IN (SELECT {alike} FROM t WHERE {where}) IS NOT FALSE",
    "SELECT id FROM t WHERE {a} >= (SELECT {alike} FROM t ORDER BY id LIMIT 1) OR id % 3 = 0",
    "SELECT id, {a} FROM t WHERE {where} UNION ALL SELECT id, {same} FROM t",
    "SELECT id, {a}, n FROM t JOIN (SELECT 3 * n AS id, n FROM numbers) s USING (id)",
]
PARTITIONS = """ PARTITION BY HASH (id);
    CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 4, REMAINDER 1);
    CREATE TABLE t3 PARTITION OF t FOR VALUES WITH (MODULUS 4, REMAINDER 3) USING heap"""


class LakeOnly(str):
    """A statement that heap has no use for. It changes no answer."""


class RandomTable:
    """Tell it of a statement that failed, with `recover`."""

    def __init__(self, seed):
        self.random, self.ids, self.names = Random(seed), count(), count()
        self.pick = self.random.choice
        self.columns = {self.name(): self.kind() for _ in range(self.random.randint(2, 7))}
        self.is_parent = self.chance(0.2)
        #: The columns at BEGIN and at each savepoint, and before the last statement.
        self.saved, self.before = [], self.columns
        #: Columns that an option has named, which may keep them from being altered.
        self.arranged = set()
        #: The type of each prepared statement's parameter.
        self.prepared = {}

    def chance(self, probability):
        return self.random.random() < probability

    def name(self):
        return f"c{next(self.names)}"

    def kind(self):
        return self.pick([*VALUES, *TRANSFORMS])

    def start(self):
        listed = ", ".join(f"{name} {kind}" for name, kind in self.columns.items())
        yield f"CREATE TABLE t (id int, {listed}){PARTITIONS * self.is_parent}"
        yield "CREATE TABLE numbers USING heap AS SELECT generate_series(0, 50) AS n"
        if self.chance(0.7):
            yield self.layout()
        yield self.insert(12)
        if self.chance(0.1):
            # More than DuckDB handles at a time, and enough for it to compress.
            copies = f"10000 * n + id, {', '.join(self.columns)} FROM t, generate_series(1, 250) n"
            yield f"INSERT INTO t SELECT {copies} ORDER BY {self.pick(['id', 'n'])}"

    def layout(self):
        choices = [(n, t) for n, kind in self.columns.items() for t in TRANSFORMS.get(kind, ())]
        name, transform = self.pick([("id", "bucket(2, {})"), *choices, *choices])
        self.arranged.add(name)
        option = self.pick(
            [f"partition_by = '{transform.format(name)}'"] * 4
            + [f"sort_by = '{name} {self.pick(['ASC', 'DESC'])}'", "flush_interval = '1s'"]
        )
        return LakeOnly(f"ALTER TABLE {'t0' if self.is_parent else 't'} SET ({option})")

    def value(self, kind):
        return literal(None if self.chance(0.1) else self.pick(VALUES[kind]), kind)

    def column(self, kinds=VALUES):
        return self.pick([name for name, kind in self.columns.items() if kind in kinds])

    def operand(self, kinds=VALUES):
        """A column or a part of one, and its type."""
        choices = [
            (form.format(name), its_kind)
            for name, kind in self.columns.items()
            for form, its_kind in {"{}": kind, **PARTS.get(kind, {})}.items()
        ]
        return self.pick([choice for choice in choices if choice[1] in kinds])

    def condition(self, depth=2):
        if depth and self.chance(0.3):
            joiner = self.pick(["AND", "OR", "OR", "AND NOT"])
            return f"({self.condition(depth - 1)} {joiner} {self.condition(depth - 1)})"
        left, kind = self.operand()
        first, second = (self.value(self.pick([kind, self.pick(family(kind))])) for _ in "ab")
        other, _ = self.operand(family(kind))
        tests = [f"{self.pick(OPERATORS)} {right}" for right in (first, second, other)]
        tests += [f"IN ({first}, {second})", f"BETWEEN SYMMETRIC {first} AND {second}"]
        return f"({left} {self.pick([*tests, 'IS NULL', 'IS NOT NULL'])})"

    def rows(self, ids):
        rows = (", ".join([str(n), *map(self.value, self.columns.values())]) for n in ids)
        return f"VALUES ({'), ('.join(rows)})"

    def insert(self, rows=None):
        ids = [next(self.ids) for _ in range(rows or self.random.randint(1, 12))]
        return f"INSERT INTO t {self.rows(ids)}"

    def change(self):
        name, where, last = self.column(), self.condition(), next(self.ids)
        kind, listed = self.columns[name], ", ".join(self.columns)
        some = self.random.sample(range(last + 1), 3)
        source = f"({self.rows(some)}) s (id, {listed})"
        few = f"id % 4 = {last % 4}"
        return self.pick(
            [
                *(self.insert(), self.insert(), self.insert()),
                f"UPDATE t SET {name} = {self.value(kind)} WHERE {where} AND {few}",
                f"UPDATE t SET {name} = {self.column([kind])} WHERE {where} RETURNING *",
                f"UPDATE t SET {name} = {self.column(family(kind))} WHERE {few}",
                f"UPDATE t SET {name} = s.{name} FROM {source} WHERE t.id = s.id",
                f"UPDATE t SET id = {-last - 1} WHERE id = (SELECT max(id) FROM t WHERE {where})",
                f"DELETE FROM t WHERE {where} AND id % 3 <> 0{self.pick(['', ' RETURNING *'])}",
                f"DELETE FROM t USING numbers WHERE id = 7 * n + {last % 7}",
                f"INSERT INTO t SELECT {-last - 1}, {listed} FROM t WHERE {where}"
                " ORDER BY id LIMIT 1",
                f"MERGE INTO t USING {source} ON t.id = s.id"
                f" WHEN MATCHED AND t.{few} THEN DELETE"
                f" WHEN MATCHED THEN UPDATE SET {name} = s.{name}"
                " WHEN NOT MATCHED THEN INSERT VALUES (s.*)",
            ]
        )

    def query(self, where=None):
        (a, kind), (b, _) = self.operand(), self.operand()
        return self.pick(QUERIES).format(
            a=a,
            b=b,
            same=self.operand([kind])[0],
            alike=self.operand(family(kind))[0],
            way=self.pick(["", "DESC", "NULLS FIRST"]),
            where=where or self.condition(),
        )

    def prepared_statement(self):
        """These outlive changes, rollbacks and new layouts."""
        if len(self.prepared) < 3:
            (left, kind), name = self.operand(), f"q{next(self.names)}"
            where = f"({left} {self.pick(OPERATORS)} $1)"
            change = f"UPDATE t SET id = id WHERE {where} RETURNING id"
            self.prepared[name] = kind = self.pick(family(kind))
            return f"PREPARE {name} ({kind}) AS {change if self.chance(0.2) else self.query(where)}"
        name, kind = self.pick([*self.prepared.items()])
        return f"EXECUTE {name} ({self.value(kind)})"

    def alteration(self):
        name, new, kind = self.column(), self.name(), self.kind()
        old_kind, others = self.columns[name], {n: k for n, k in self.columns.items() if n != name}
        added, alter = self.columns | {new: kind}, f"ALTER TABLE t ALTER {name} TYPE"
        choices = [
            (f"ALTER TABLE t ADD {new} {kind}", added),
            (f"ALTER TABLE t ADD {new} {kind} DEFAULT {self.value(kind)}", added),
        ]
        if name not in self.arranged:
            renamed = {new if n == name else n: k for n, k in self.columns.items()}
            choices += [(f"ALTER TABLE t RENAME {name} TO {new}", renamed)]
            choices += [(f"ALTER TABLE t DROP {name}", others)] * min(len(others), 2)
            for target in ("text", self.pick(family(old_kind))):
                choices += [(f"{alter} {target}", self.columns | {name: target})]
        if wider := WIDER.get(old_kind):
            choices += [(f"{alter} {wider}", self.columns | {name: wider})] * 4
        statement, self.columns = self.pick(choices)
        return statement

    def upkeep(self):
        choices = ["VACUUM t", "VACUUM t", "VACUUM FULL t"] * (not self.saved)
        return self.pick([*choices, "ANALYZE t", f"TRUNCATE t; {self.insert(9)}"])

    def control(self):
        if not self.saved:
            self.saved.append(self.columns)
            return "BEGIN"
        inner = ["ROLLBACK TO s", "ROLLBACK TO s", "RELEASE s"] * (len(self.saved) > 1)
        return self._controlled(self.pick(["COMMIT", "ROLLBACK", *["SAVEPOINT s"] * 2, *inner]))

    def _controlled(self, statement):
        if statement.startswith("ROLLBACK"):
            self.columns = self.saved[0 if statement == "ROLLBACK" else -1]
        self.saved = {
            "SAVEPOINT s": [*self.saved, self.columns],
            "ROLLBACK TO s": self.saved,
            "RELEASE s": self.saved[:-1],
        }.get(statement, [])
        return statement

    def recover(self):
        """What to run after an error, if anything."""
        self.columns = self.before
        if not self.saved:
            return None
        return self._controlled("ROLLBACK TO s" if len(self.saved) > 1 else "ROLLBACK")

    def statement(self):
        if self.columns != self.before:
            self.prepared.clear()
        self.before = self.columns
        weights = {self.query: 46, self.prepared_statement: 14, self.change: 25, self.control: 9}
        weights |= {self.alteration: 2.5, self.upkeep: 2.5, self.layout: 1}
        return self.random.choices([*weights], [*weights.values()])[0]()
