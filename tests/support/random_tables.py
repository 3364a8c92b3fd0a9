"""A table of random column types, and random statements that read and change it."""

from itertools import count
from random import Random

from support.edge_values import EDGES, literal

#: Types that compare with each other.
FAMILIES = [
    [name for name in EDGES if name.startswith(prefixes) and not name.endswith("]")]
    for prefixes in (("int2", "int4", "int8", "float", "numeric"), ("date", "timestamp"))
] + [["text", "varchar(5)", "bpchar(3)", "bpchar(5)", "bpchar"]]
TRANSFORMS = {
    "int4": ["{}", "bucket(3, {})"],
    "int8": ["{}", "bucket(3, {})"],
    "numeric(15,2)": ["{}", "bucket(2, {})"],
    "text": ["{}", "bucket(3, {})", "truncate(1, {})"],
    "bpchar(3)": ["{}"],
    "bool": ["{}"],
    "uuid": ["bucket(2, {})"],
    "date": ["{}", "year({})", "month({})"],
    "timestamp": ["day({})", "year({})"],
    "timestamptz": ["hour({})", "month({})"],
}
OPERATORS = ["=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM"]
CONTROL = ["BEGIN", "COMMIT", "COMMIT", "ROLLBACK", "SAVEPOINT s", "ROLLBACK TO s", "VACUUM t"]
#: Of values that are equal but look different, only how many there are and their ids are shown.
QUERIES = [
    "SELECT * FROM t WHERE {where}",
    "SELECT id, {a}, {where} FROM t",
    "SELECT count(*), min(id) FROM t WHERE {where} GROUP BY {a}",
    "SELECT count(DISTINCT {a}), count({b}) FILTER (WHERE {where}) FROM t",
    "SELECT id, {b} FROM t WHERE {where} ORDER BY {a} {way}, id LIMIT 4",
    "SELECT id, rank() OVER (PARTITION BY {b} ORDER BY {a} {way}) FROM t",
    "SELECT x.id, y.id FROM (SELECT * FROM t WHERE {where}) x LEFT JOIN t y ON x.{a} = y.{alike}",
    "SELECT id FROM t WHERE {a} NOT IN (SELECT {alike} FROM t WHERE {where})",
    "SELECT id FROM t WHERE {a} >= (SELECT {alike} FROM t ORDER BY id LIMIT 1)",
]


def family(column_type):
    return next((types for types in FAMILIES if column_type in types), [column_type])


class RandomTable:
    def __init__(self, seed):
        self.random, self.ids = Random(seed), count()
        self.pick = self.random.choice
        self.columns = {f"c{n}": self.pick([*EDGES]) for n in range(self.random.randint(2, 7))}

    def create(self):
        listed = ", ".join(f"{name} {kind}" for name, kind in self.columns.items())
        return f"CREATE TABLE t (id int, {listed})"

    def layout(self):
        """Options for the Iceberg twin."""
        terms = [
            transform.format(name)
            for name, kind in self.columns.items()
            for transform in TRANSFORMS.get(kind, ())
        ]
        term = self.pick(["id", *terms, *terms])
        option = "partition_by" if "(" in term else self.pick(["partition_by", "sort_by"])
        return f"{option} = '{term}'"

    def value(self, kind):
        return literal(None if self.random.random() < 0.12 else self.pick(EDGES[kind]), kind)

    def column(self, kinds=EDGES):
        return self.pick([name for name, kind in self.columns.items() if kind in kinds])

    def condition(self, depth=2):
        name = self.column()
        kinds = family(self.columns[name])
        first, second = (
            self.value(self.pick([self.columns[name], self.pick(kinds)])) for _ in "ab"
        )
        if depth and self.random.random() < 0.3:
            joiner = self.pick(["AND", "OR", "AND NOT"])
            return f"({self.condition(depth - 1)} {joiner} {self.condition(depth - 1)})"
        tests = [f"{self.pick(OPERATORS)} {right}" for right in (first, second, self.column(kinds))]
        tests += [f"IN ({first}, {second})", f"BETWEEN {first} AND {second}"]
        return f"({name} {self.pick([*tests, 'IS NULL', 'IS NOT NULL'])})"

    def rows(self, ids):
        rows = (", ".join([str(n), *map(self.value, self.columns.values())]) for n in ids)
        return f"VALUES ({'), ('.join(rows)})"

    def insert(self):
        ids = [next(self.ids) for _ in range(self.random.randint(1, 12))]
        return f"INSERT INTO t {self.rows(ids)}"

    def change(self):
        name, where, last = self.column(), self.condition(), next(self.ids)
        kind, listed = self.columns[name], ", ".join(self.columns)
        source = f"({self.rows([self.random.randint(0, last)])}) s (id, {listed})"
        return self.pick(
            [
                *(self.insert(), self.insert(), self.insert()),
                f"UPDATE t SET {name} = {self.value(kind)} WHERE {where}",
                f"UPDATE t SET {name} = {self.column([kind])} WHERE {where} RETURNING *",
                f"UPDATE t SET {name} = {self.column(family(kind))} WHERE id % 5 = {last % 5}",
                f"DELETE FROM t WHERE {where}",
                f"""INSERT INTO t SELECT {-last - 1}, {listed} FROM t
                    WHERE {where} ORDER BY id LIMIT 1""",
                f"""MERGE INTO t USING {source} ON t.id = s.id
                    WHEN MATCHED THEN UPDATE SET {name} = s.{name}
                    WHEN NOT MATCHED THEN INSERT VALUES (s.*)""",
            ]
        )

    def query(self):
        a, b = self.column(), self.column()
        alike, way = self.column(family(self.columns[a])), self.pick(["", "DESC", "NULLS FIRST"])
        return self.pick(QUERIES).format(a=a, b=b, alike=alike, way=way, where=self.condition())

    def statement(self):
        kinds = [self.query, self.change, lambda: self.pick(CONTROL)]
        return self.random.choices(kinds, weights=(13, 5, 2))[0]()
