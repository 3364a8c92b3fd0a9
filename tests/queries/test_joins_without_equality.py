"""Joins and subqueries that an index serves on heap do not test every pair of rows in DuckDB."""

import pytest
from support.plans import PUSHDOWN, plan_nodes, steps
from support.random_joins import random_join
from support.random_queries import tables

TABLES = """
CREATE TABLE orders AS
SELECT n AS id, nullif(n % 9, 8) AS buyer, n % 4 AS seller, 'c' || n % 3 AS currency,
       CASE WHEN n % 11 > 0 THEN (ARRAY[n % 7, n % 5, NULL, n % 7])[:n % 5] END AS products,
       timestamptz '2024-01-01' + n * interval '7 hours' AS at
FROM generate_series(1, 200) n;
CREATE TABLE products AS SELECT nullif(n / 2, 6)::bigint AS id, n AS price
FROM generate_series(2, 20) n;
CREATE TABLE rates AS
SELECT n AS id, 'c' || n % 2 AS currency, n % 5 > 0 AS is_final,
       CASE n WHEN 1 THEN '-infinity' WHEN 2 THEN 'infinity' WHEN 3 THEN NULL
              ELSE date '2024-01-05' + n / 4 * 3 END AS day
FROM generate_series(1, 60) n
"""
PAIRS = "SELECT o.id, p.price FROM orders o {} JOIN products p ON {}"
ALTERNATIVES = [
    *(
        PAIRS.format(join, condition)
        for join in ("", "LEFT", "RIGHT")
        for condition in (
            "p.id = ANY (o.products) AND p.price <> o.seller",
            "p.id IN (o.buyer, o.seller)",
            "p.id = o.buyer OR o.seller = p.price",
        )
    ),
    "SELECT o.id, p.price FROM products p, orders o WHERE p.id = ANY (o.products)",
    "SELECT id, (SELECT sum(price) FROM products p WHERE p.id = ANY (o.products)) FROM orders o",
    "SELECT price FROM products p WHERE EXISTS (SELECT FROM orders WHERE p.id IN (buyer, seller))",
]
EARLIER = "FROM rates r WHERE r.currency = o.currency AND r.day <= o.at"
NEAREST = [
    f"(SELECT day {EARLIER} ORDER BY day DESC LIMIT 1)",
    f"(SELECT id {EARLIER} AND is_final ORDER BY day DESC, id LIMIT 1)",
    f"(SELECT max(day) {EARLIER} AND day > o.at::date - 2)",
    "(SELECT min(day) FROM rates WHERE o.at::date < day)",
    "(SELECT id FROM orders later WHERE later.buyer = o.buyer AND at > o.at ORDER BY at LIMIT 1)",
]
NEED_MORE_ROWS = [
    f"(SELECT day {EARLIER} ORDER BY day LIMIT 1)",
    f"(SELECT day {EARLIER} ORDER BY day DESC LIMIT 1 OFFSET 2)",
    f"(SELECT max(day) {EARLIER} HAVING count(*) > 3)",
    f"(SELECT max(day) FILTER (WHERE is_final) {EARLIER})",
    f"(SELECT max(day) {EARLIER} AND r.id < o.id)",
    f"(SELECT max(day) {EARLIER} AND day < o.at::date - 2)",
]


def duckdb_sql(twins, query):
    twins.same_as_heap(query)
    assert steps(twins.lake, query) == [PUSHDOWN]
    return plan_nodes(twins.lake, query)[0]["Vectorized SQL"]


def test_alternatives_are_joined_by_keys(twins):
    twins.same_as_heap(TABLES)
    for query in ALTERNATIVES:
        assert " AS key" in duckdb_sql(twins, query), query


@pytest.mark.parametrize("subqueries", [NEAREST, NEED_MORE_ROWS], ids=["nearest", "more rows"])
def test_the_nearest_row_is_found_by_an_asof_join(twins, subqueries):
    twins.same_as_heap(TABLES)
    for subquery in subqueries:
        sql = duckdb_sql(twins, f"SELECT o.id, {subquery} FROM orders o")
        assert ("ASOF JOIN" in sql) == (subqueries is NEAREST), subquery


@pytest.mark.parametrize("operator", ["<>", "<", ">="])
def test_exists_needs_only_the_extremes_of_each_key(twins, operator):
    twins.same_as_heap(TABLES)
    for test in (f"day {operator} o.at::date", f"o.buyer {operator} r.id % 9 AND r.id < 5"):
        rows = f"SELECT FROM rates r WHERE r.currency = o.currency AND {test}"
        query = f"SELECT id, EXISTS ({rows}) FROM orders o WHERE id < 99 OR NOT EXISTS ({rows})"
        assert "EXISTS" not in duckdb_sql(twins, query)


def test_a_prepared_limit_may_grow(twins):
    twins.same_as_heap(f"""{TABLES}; SET plan_cache_mode = force_generic_plan;
        PREPARE latest AS SELECT o.id, r.id FROM orders o,
        LATERAL (SELECT id {EARLIER} ORDER BY day DESC, id LIMIT $1) r""")
    twins.lake.execute("SET pglake.small_table_rows = 0")
    for limit in (1, 1, 1, 3, 0, 1):
        twins.same_as_heap(f"EXECUTE latest ({limit})")


def test_constants_may_change_from_run_to_run(twins):
    twins.same_as_heap(TABLES)
    twins.lake.execute("SET pglake.small_table_rows = 0")
    for number in (3, 9, 20, 4, 50, 1):
        rows = f"{EARLIER} + interval '{number} hours' AND r.id > {number}"
        twins.same_as_heap(f"""
            SELECT o.id, price, (SELECT max(day) {rows}), EXISTS (SELECT {rows}) FROM orders o
            LEFT JOIN products p ON p.id = ANY (o.products || {number}) AND price > {number}""")
        twins.lake.execute("SELECT FROM lake_engine.cache_status(wait => true)")


def test_random_ones_give_heaps_answers(twins):
    twins.same_as_heap(tables(1))
    twins.lake.execute("SET pglake.small_table_rows = 0")
    failed = [twins.same_outcome(random_join(seed)).sqlstate for seed in range(100)]
    assert failed.count(None) > 90
