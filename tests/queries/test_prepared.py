"""A query that comes again with other constants is answered and pruned as a new one would be."""

import random

import pytest
from support.plans import plan_nodes

TABLE = """
    CREATE TABLE t {} AS
    SELECT n::int2 AS n, n / 10 AS part, nullif(n % 7, 0) * 1.25::numeric(6, 2) AS loose,
           (n / 8.0)::numeric(6, 2) AS price, ('k' || n % 13)::char(4) AS code, 'w' || n AS word,
           date '2020-03-01' + n AS day, timestamptz '2020-03-01' + n * interval '20 hours' AS at
    FROM generate_series(0, 59) n"""
MOMENTS = ["2020-03-09", "2020-03-29 02:30", "2020-04-20 12:00", "infinity", "-infinity"]
VALUES = {
    "bigint": ["0", "3", "25", "-1", "40000", str(2**63 - 1)],
    "numeric": ["2.5", "2.50", "2.501", "-0.1", "7", "1e30", "1e-50", "NaN"],
    "text": ["w1", "w1%", "w_", "", "it's", "k1", "w\\", "$1", "é"],
    "bpchar": ["k1", "k1  ", "k1      ", "k12x5", ""],
    "timestamp": MOMENTS,
    "timestamptz": MOMENTS,
    "int[]": ["{}", "{1}", "{1,NULL}", "{5,15,70000}", str(set(range(20, 300)))],
}
#: The type of $1, and the query. $2 is a small number.
QUERIES = [
    ("bigint", "SELECT n, word FROM t WHERE n = $1 AND part <= $2"),
    ("bigint", "SELECT n FROM t WHERE n * $1 > 100 OR part = $2"),
    ("bigint", "SELECT n + $2 FROM t WHERE part <> $1 AND n > $2 ORDER BY n LIMIT $2"),
    ("numeric", "SELECT code, sum(price) FROM t WHERE price >= $1 AND part > $2 GROUP BY 1"),
    ("numeric", "SELECT count(*) FROM t WHERE loose = $1 AND n / $2 < 9"),
    ("text", "SELECT n FROM t WHERE word LIKE $1 AND part < $2"),
    ("text", "SELECT n FROM t WHERE $1 IS NULL OR word = $1 OR part = $2"),
    ("bpchar", "SELECT n FROM t WHERE code = $1 AND NOT part = $2"),
    ("timestamp", "SELECT n FROM t WHERE at < $1 AND day > $1 - $2 * interval '5 days'"),
    ("timestamptz", "SELECT max(n) FROM t WHERE day <= $1 AND part >= $2"),
    ("int[]", "SELECT n FROM t WHERE n = ANY ($1) AND n <> $2"),
    (
        "bigint",
        """SELECT a.n, b.n FROM t a LEFT JOIN t b ON a.n = b.n + 7 AND a.part = $1 AND b.part >= $2
           WHERE b.part IS NULL OR b.n > $1""",
    ),
    (
        "bigint",
        """WITH w AS (SELECT n, part FROM t WHERE part >= $2)
           SELECT n FROM w WHERE part < $1 AND NOT EXISTS (
               SELECT FROM w v WHERE v.n = w.n + 1 AND v.part = $1 AND w.n > $2)""",
    ),
]


@pytest.fixture
def twins(twins):
    twins.lake.execute(TABLE.format("WITH (partition_by = 'part')"))
    twins.heap.execute(TABLE.format(""))
    twins.same_as_heap("SET TimeZone = 'Europe/Berlin'")
    return twins


def quoted(value):
    return "NULL" if value is None else "'" + value.replace("'", "''") + "'"


def build_copy(db):
    """Returns how many files have been read from copies so far."""
    for _ in range(3):
        db.execute("TABLE t")
    status = "SELECT hits FROM lake_engine.cache_status(true) WHERE tier = 'native'"
    return db.execute(status).fetchone()[0]


@pytest.mark.in_duckdb
@pytest.mark.parametrize("is_copied", [False, True])
def test_any_constant_gets_the_answer_of_heap(twins, is_copied):
    rng = random.Random(0)
    if is_copied:
        build_copy(twins.lake)
    twins.same_as_heap("SET plan_cache_mode = force_generic_plan")
    for number, (type_name, query) in enumerate(QUERIES):
        twins.same_as_heap(f"PREPARE q{number} ({type_name}, int) AS {query}")
        values = [*VALUES[type_name], None] * 2
        for value in rng.sample(values, len(values)):
            twins.same_outcome(f"EXECUTE q{number} ({quoted(value)}, {rng.randrange(1, 5)})")


@pytest.mark.in_duckdb
def test_a_repeated_query_of_a_copy_sees_each_change(twins):
    twins.same_as_heap("PREPARE q (int) AS SELECT n, word FROM t WHERE n > $1 AND part <> $1 / 9")
    hits = build_copy(twins.lake)
    for change in (
        "SELECT",
        "BEGIN; DELETE FROM t WHERE n = 58",
        "ROLLBACK",
        "UPDATE t SET word = repeat('wide', 1000) WHERE n = 25",
        "DELETE FROM t WHERE part = 4",
        "ALTER TABLE t DROP word, ADD word text DEFAULT 'new'",
    ):
        twins.same_as_heap(change)
        for bound in (0, 1, 2, 3, 21, 22, 23, 4, 57, 58, 59, 24, 70, 71, 72, 5):
            twins.same_as_heap(f"EXECUTE q ({bound})")
    assert build_copy(twins.lake) > hits + 100


@pytest.mark.in_duckdb
def test_each_constant_prunes_its_own_files(twins):
    for part in (1, 2, 5, 9, 0):
        query = f"SELECT sum(n) FROM t WHERE part >= {part} AND word <> 'w'"
        twins.same_as_heap(query)
        assert plan_nodes(twins.lake, query)[0]["Data Files Scanned"] == max(6 - part, 0)
