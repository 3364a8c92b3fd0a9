"""Tables and clients unlike TPC-H's, against heap."""

from statistics import median
from typing import NamedTuple

from bench.harness import timed
from bench.queries import best_time

STATEMENTS = 10_000
CONNECTIONS = 15


class Shape(NamedTuple):
    rows: int
    #: Of `n`, the row's number.
    columns: str
    query: str
    options: str = ""


_DAY = "date '2020-01-01' + n % 1000"
SHAPES = {
    "500 columns": Shape(
        50_000,
        ", ".join(f"(n * {number}) % 1009 AS c{number}" for number in range(500)),
        "SELECT c1 % 10, sum(c250), max(c499) FROM {} GROUP BY 1",
    ),
    "long strings": Shape(
        10_000,
        "(SELECT string_agg(md5((n * i)::text), ' ') FROM generate_series(1, 300) i) AS body",
        "SELECT count(*) FROM {} WHERE body LIKE '%abcde%'",
    ),
    "jsonb": Shape(
        500_000,
        "jsonb_build_object('kind', 'k' || n % 20, 'n', n, 'tags', ARRAY[n % 7, n % 11]) AS body",
        "SELECT body ->> 'kind', sum((body ->> 'n')::int) FROM {} GROUP BY 1",
    ),
    "jsonb, whole": Shape(
        500_000,
        "jsonb_build_object('kind', 'k' || n % 20, 'n', n, 'tags', ARRAY[n % 7, n % 11]) AS body",
        "SELECT max(jsonb_hash(jsonb_strip_nulls(body))) FROM {}",
    ),
    "arrays": Shape(
        1_000_000,
        "ARRAY[n, n % 100, n % 7] AS numbers, ARRAY['t' || n % 50, 'u'] AS tags",
        "SELECT numbers[3], count(*) FROM {} WHERE 't7' = ANY (tags) GROUP BY 1",
    ),
    "unbounded numeric": Shape(
        2_000_000,
        "n % 100 AS k, (n % 99991) * 0.01 AS amount",
        "SELECT k, sum(amount), avg(amount) FROM {} GROUP BY 1",
    ),
    "1,000 partitions": Shape(
        2_000_000,
        f"{_DAY} AS day, n, md5(n::text) AS note",
        "SELECT day, max(n) FROM {} WHERE day >= '2022-01-01' GROUP BY 1",
        "WITH (partition_by = 'day(day)')",
    ),
    "ICU text": Shape(
        2_000_000,
        """('Name ' || n % 5000) COLLATE "en-US-x-icu" AS name, n""",
        "SELECT name, sum(n) FROM {} WHERE name <> 'Name 1' GROUP BY 1 ORDER BY 1 LIMIT 10",
    ),
}


def shapes(bench):
    for name, shape in bench.chosen(SHAPES).items():
        series = f"generate_series(1, {max(int(shape.rows * min(bench.scale, 1)), 1)}) n"
        with bench.database() as db:
            db.execute(f"CREATE TABLE source AS SELECT {shape.columns} FROM {series}")
            db.execute("VACUUM source")
            loads = (
                timed(db.execute, f"CREATE TABLE {table} AS TABLE source")
                for table in (f"lake USING iceberg {shape.options}", "heap")
            )
            bench.report(f"{name}: load", *loads, "heap")
            db.execute("VACUUM ANALYZE heap")
            ours, theirs = (shape.query.format(table) for table in ("lake", "heap"))
            best_time(db, ours)
            bench.settle(db)
            bench.report(f"{name}: query", best_time(db, ours), best_time(db, theirs), "heap")
            if sorted(db.execute(ours)) != sorted(db.execute(theirs)):
                bench.fault(f"{name}: the answer differs from heap")


def clients(bench):
    with bench.database() as db:
        for table, method in (("lake", "iceberg"), ("heap", "heap")):
            db.execute(f"CREATE TABLE {table} (id int, note text) USING {method}")

        def insert_many(table):
            with db.transaction(), db.cursor() as cursor:
                rows = [(number, "a note") for number in range(STATEMENTS)]
                cursor.executemany(f"INSERT INTO {table} VALUES (%s, %s)", rows)

        def first_query(table):
            with bench.connect(db.info.dbname) as new:
                new.execute(f"SELECT max(id) FROM {table}")

        times = (timed(insert_many, table) for table in ("lake", "heap"))
        bench.report(f"executemany of {STATEMENTS:,} rows", *times, "heap")
        times = (
            median(timed(first_query, table) for _ in range(CONNECTIONS))
            for table in ("lake", "heap")
        )
        bench.report("Connecting and a first query", *times, "heap")
