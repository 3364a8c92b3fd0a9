import random

import psycopg
import pytest
from support.pipelines import assert_rollup_equals, paused_rollup
from support.queries import sorted_column
from support.waiting import wait_until

COLUMNS = "id int, g int, h text, n numeric, d numeric(6, 2), f float4, i interval, at timestamptz"
VALUES = [
    ["1", "2", "3", "4"],
    ["'a'", "'B'"],
    ["1", "2.50", "-0.125", "7.0", "'NaN'"],
    ["1.25", "-3", "99.99"],
    ["0.5", "2", "'Infinity'"],
    ["'1 day'", "'3 hours'"],
    ["'2020-01-01 23:00+00'", "'2020-01-02 20:00+00'"],
]
QUERIES = [
    "SELECT g, h, count(*), count(n) c, sum(n), avg(n), sum(d) s, avg(d) a FROM {} GROUP BY h, g",
    "SELECT min(d), g % 2, max(h), avg(id), sum(d * g) FILTER (WHERE h = 'a') FROM {} GROUP BY 2",
    "SELECT count(*), sum(n), avg(f), sum(i) s, avg(i) a, min(at), max(n) FROM {} x WHERE x.g > 2",
    "SELECT date_trunc('day', at) AS \"The Day\", sum(f), sum(g) s FROM {} GROUP BY 1",
]


def random_change(chance):
    def value(choices):
        return chance.choice([*choices, "NULL"])

    rows = [
        f"({chance.randrange(20)}, {', '.join(map(value, VALUES))})"
        for _ in range(chance.randrange(1, 12))
    ]
    some = chance.choice([f"id % 5 = {chance.randrange(5)}", f"g = {value(VALUES[0])}", "n > 2"])
    return chance.choice(
        [
            *[f"INSERT INTO {{}} VALUES {', '.join(rows)}"] * 4,
            *[f"DELETE FROM {{}} WHERE {some}"] * 2,
            f"UPDATE {{}} SET g = {value(VALUES[0])}, n = {value(VALUES[2])} WHERE {some}",
            chance.choice(["VACUUM FULL {}", "DELETE FROM {} WHERE id > 2", "TRUNCATE {}"]),
        ]
    )


@pytest.mark.parametrize(
    ("seed", "options", "method"), [(1, "", "heap"), (2, "WITH (flush_interval = '1h')", "iceberg")]
)
def test_rollups_equal_their_queries_through_a_random_history(db, seed, options, method):
    chance = random.Random(seed)
    db.execute("SET TimeZone = 'Asia/Tokyo'")
    db.execute(f"CREATE TABLE t ({COLUMNS}) USING iceberg {options}; CREATE TABLE oracle (LIKE t)")
    for number, query in enumerate(QUERIES):
        paused_rollup(db, f"r{number}", query.format("t"), method)
    published = sorted_column(db, "SELECT table_name FROM iceberg_tables")
    assert ("r0" in published) == (method == "iceberg")
    for _ in range(15):
        for change in [random_change(chance) for _ in range(chance.randrange(1, 4))]:
            db.execute(change.format("t"))
            db.execute(change.format("oracle"))
        db.execute("SELECT lake_iceberg.flush('t')")
        with db.transaction():
            db.execute("SET LOCAL TimeZone = 'UTC'")
            db.execute("SELECT lake.refresh_rollup(rollup) FROM lake.rollups")
        for number, query in enumerate(QUERIES):
            assert_rollup_equals(db, f"r{number}", query.format("oracle"))


def test_a_rollup_follows_its_source_until_either_is_dropped(db):
    db.execute("CREATE TABLE t USING iceberg AS SELECT 1 a")
    db.execute("SELECT lake_iceberg.create_tag('t', 'first')")
    db.execute("SELECT lake.create_rollup('r', 'SELECT sum(a) FROM t', every => '1s')")
    for change, total in [
        ("INSERT INTO t VALUES (2)", 3),
        ("SELECT lake_iceberg.rollback_to_tag('t', 'first')", 1),
        ("ALTER TABLE t RENAME a TO b; ALTER TABLE t ADD c int DEFAULT 1; UPDATE t SET b = 5", 5),
    ]:
        db.execute(change)
        wait_until(lambda total=total: sorted_column(db, "TABLE r") == [total])
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        db.execute("DROP TABLE t")
    db.execute("DROP TABLE r; DROP TABLE t")
    assert sorted_column(db, "SELECT name FROM lake.pipelines") == []
    wait_until(lambda: sorted_column(db, "SELECT task FROM pglake.jobs") == [])


def test_what_cannot_be_maintained_is_refused_with_the_reason(db):
    db.execute("CREATE TABLE t (a int, b int) USING iceberg; CREATE TABLE h (a int)")
    for query, reason in {
        "SELECT a FROM t": "without GROUP BY",
        "SELECT count(*) FROM t, h": "a join",
        "SELECT count(*) FROM h": "not an Iceberg table",
        "SELECT count(*) FROM t GROUP BY a": "not among its columns",
        "SELECT count(DISTINCT a) FROM t": "DISTINCT",
        "SELECT stddev(a) FROM t": "stddev",
        "SELECT sum(a) + 1 FROM t": "plain aggregate",
        "SELECT a FROM t GROUP BY a HAVING sum(b) > 0": "HAVING",
        "SELECT a FROM t GROUP BY ROLLUP (a)": "grouping sets",
        "SELECT sum(a) FROM t WHERE now() > '2020-01-01'": "now",
        "SELECT sum(a) FROM t WHERE a IN (TABLE h)": "subquery",
    }.items():
        with pytest.raises(psycopg.errors.FeatureNotSupported, match=reason):
            paused_rollup(db, "r", query)


def test_an_endpoint_is_bounded_and_granted_on_its_own(db, connect):
    db.execute("CREATE TABLE t USING iceberg AS SELECT generate_series(1, 9) a; CREATE ROLE app")
    paused_rollup(db, "r", "SELECT a, count(*) FROM t GROUP BY a")
    create = "SELECT lake.create_endpoint('r', 'top', %s, %s, 'a DESC', max_rows => 2)"
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="name of a column"):
        db.execute(create, ["a int", "a = a"])
    db.execute(create, ["below int", "a < below"])
    app, describe = connect("app"), "SELECT source::text, endpoints FROM lake.describe_rollup('r')"
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        app.execute("SELECT top(5)")
    assert app.execute(describe).fetchall() == []
    db.execute("GRANT EXECUTE ON FUNCTION top TO app")
    assert app.execute("SELECT * FROM top(5)").fetchall() == [(4, 1), (3, 1)]
    assert app.execute(describe).fetchall() == [("t", ["top(integer)"])]
    for statement in ("TABLE r", "SELECT lake.refresh_rollup('r')"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            app.execute(statement)


def test_a_refresh_after_truncate_says_to_commit(db):
    db.execute("CREATE TABLE t USING iceberg AS SELECT 1 AS a")
    query = "SELECT a, count(*) FROM t GROUP BY 1"
    paused_rollup(db, "r", query)
    db.execute("INSERT INTO t VALUES (2)")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="truncated"):
        db.execute("TRUNCATE t; SELECT lake.refresh_rollup('r')")
    db.execute("TRUNCATE t")
    db.execute("SELECT lake.refresh_rollup('r')")
    assert_rollup_equals(db, "r", query)
