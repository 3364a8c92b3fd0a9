"""Native copies keep costly expressions over text, and no answer changes."""

import pytest
from support.plans import PUSHDOWN, steps, work_left_in_postgres
from support.queries import column

pytestmark = pytest.mark.in_duckdb

BUILD_COPIES = "SELECT FROM lake_engine.cache_status(wait => true)"
VISITS = """
    CREATE TABLE visits AS SELECT n AS id, nullif('https://Site' || n % 7 || '/' || n, '') AS url,
        (ARRAY['Zürich', 'ÉVRY', NULL])[1 + n % 3]::varchar(9) AS city,
        CASE WHEN n % 1000 = 0 THEN 'none' ELSE (n % 50)::text END AS size,
        (ARRAY[0, 1.5, 2.250, -10000, NULL])[1 + n % 5] AS amount,
        (ARRAY['10.0.0.1', '10.17.0.0/16', '::1', NULL]::inet[])[1 + n % 4] AS address
    FROM generate_series(1, 3000) n
"""
QUERIES = [
    r"SELECT regexp_replace(url, '^https?://([^/]+)/.*$', '\1'), count(*) FROM visits GROUP BY 1",
    "SELECT lower(split_part(url, '/', 3)), sum(length(url)) FROM visits GROUP BY 1",
    r"SELECT (regexp_match(url, 'Site(\d)'))[1], count(*) FROM visits GROUP BY 1",
    "SELECT upper(city), count(*) FROM visits WHERE city ILIKE '%évry%' OR id < 9 GROUP BY 1",
    "SELECT sum(size::int) FROM visits WHERE id % 1000 > 0",
    "SELECT sum(size::int) FROM (TABLE visits) v WHERE size <> 'none'",
    "SELECT sum(amount), max(amount), avg(amount / 3), sum(7 / nullif(amount, 0)) FROM visits",
    "SELECT address, count(*) FROM visits WHERE address << '10.16.0.0/12' OR id < 9 GROUP BY 1",
    """SELECT lower(b.city), count(b.amount + 1), count(*) FROM visits a
       LEFT JOIN (SELECT * FROM visits WHERE amount > 0) b ON a.id = 2 * b.id GROUP BY 1""",
]


def test_derived_columns_change_no_answer(twins):
    def check():
        for query in QUERIES:
            twins.same_as_heap(query)

    twins.same_as_heap(VISITS)
    for query in QUERIES:
        assert work_left_in_postgres(twins.lake, query) == [], query
    check()
    check()
    twins.lake.execute(BUILD_COPIES)
    check()
    twins.same_error("SELECT sum(size::int) FROM visits")
    for city, least in (("zürich", 0), ("évry", 2), ("zürich", 1.5), ("none", 0)):
        twins.same_as_heap(f"""SELECT count(*) FROM visits WHERE lower(city) = '{city}'
                               AND amount >= {least:.1f} AND url > '' COLLATE "C" """)
    twins.same_as_heap("UPDATE visits SET amount = 123456.7891, url = upper(url) WHERE id < 50")
    check()


def test_an_expression_gets_a_column_only_if_it_comes_again(twins):
    def building_time_after(patterns):
        for pattern in patterns:
            twins.same_as_heap(f"SELECT count(DISTINCT regexp_replace(x, '{pattern}', '')) FROM t")
        return column(twins.lake, "SELECT max(build_seconds) FROM lake_engine.cache_status(true)")

    twins.same_as_heap("CREATE TABLE t AS SELECT md5(n::text) AS x FROM generate_series(1, 2000) n")
    plain = building_time_after("abc12")
    assert building_time_after("def0") == plain
    assert building_time_after("aaaaa") > plain


def test_large_sums_stay_in_the_sidecar(twins):
    twins.same_as_heap("""CREATE TABLE t AS SELECT (9000 + n % 7)::numeric(6, 2) AS price,
        (n::numeric ^ 7 * (n % 3 - 1))::numeric(40, 3)::text AS wide
        FROM generate_series(1, 3000) n""")
    query = "SELECT variance(price), sum(price) * sum(price), sum(wide::numeric) FROM t"
    twins.same_as_heap(query)
    assert steps(twins.lake, query) == [PUSHDOWN]
