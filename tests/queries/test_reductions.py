"""Postgres evaluates what only it can once for each distinct input, and the answers are heap's."""

import re

import pytest
from support.plans import PUSHDOWN, rows_from_sidecar, steps
from support.twins import Twins

ROWS = 6000
SHARED = """
CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
CREATE FUNCTION shown(anyelement) RETURNS text LANGUAGE plpgsql IMMUTABLE
    AS $$BEGIN RETURN coalesce($1::text, 'nothing'); END$$;
CREATE FUNCTION same(anyelement) RETURNS anyelement LANGUAGE plpgsql STABLE
    AS 'BEGIN RETURN $1; END';
CREATE FUNCTION inverse(int) RETURNS int LANGUAGE plpgsql IMMUTABLE
    AS 'BEGIN RETURN 100 / $1; END';
CREATE SEQUENCE calls;
CREATE FUNCTION counted(int) RETURNS int LANGUAGE plpgsql VOLATILE
    AS $$BEGIN PERFORM nextval('calls'); RETURN $1; END$$;
CREATE TABLE sizes USING heap AS SELECT n AS size, 'Size ' || n AS label
FROM generate_series(0, 4) n
"""
TABLES = f"""
CREATE TABLE events AS
SELECT n AS id, n % 5 AS size, nullif(n % 7, 6)::int2 AS day, n % 600 AS person,
       (ARRAY['Zürich', 'zoo', 'apple', 'Äpfel', 'Apple', '', NULL])[1 + n % 7] AS city,
       md5(n::text) AS token, (n % 1000 * 0.25)::numeric(9, 2) AS price,
       (ARRAY[1.0, 1.00, 2.5, NULL])[1 + n % 4] AS loose,
       (ARRAY[0, '-0', 0.5, 'NaN', NULL]::float8[])[1 + n % 5] AS ratio,
       (ARRAY['1 mon', '30 days', NULL]::interval[])[1 + n % 3] AS span,
       ARRAY[(ARRAY[0, '-0']::float8[])[1 + n % 2]] AS zeros,
       (ARRAY['10.0.0.1', '10.1.0.1', '::1']::inet[])[1 + n % 3] AS address,
       (ARRAY['{{"a": 1}}', '{{"a":1}}']::json[])[1 + n % 2] AS document,
       (enum_range(NULL::mood))[1 + n % 3] AS mood,
       (ARRAY['b', 'A', 'a'])[1 + n % 3]::char(2) AS code,
       timestamp '2024-01-01' + n * interval '1 minute' AS at
FROM generate_series(1, {ROWS}) n;
CREATE TABLE people AS SELECT n AS person, 'name ' || n % 9 AS name FROM generate_series(0, 500) n;
CREATE VIEW shown_events AS SELECT id, shown(city) AS place, price FROM events WHERE size > 0
"""
FEW_ROWS = [
    "SELECT shown(city), count(*), count(day), sum(id), avg(price), max(at) FROM events GROUP BY 1",
    "SELECT count(*), sum(price), avg(day), min(price) FROM events WHERE shown(city) > 'b'",
    "SELECT count(*), sum(price), avg(id), max(id) FROM events WHERE shown(city) = 'absent'",
    "SELECT sum(same(day)), avg(same(size)), count(same(day)), sum(same(size::int8)) FROM events",
    "SELECT sum(same(loose)), avg(same(loose)), sum(loose), sum(same(size::float8)) FROM events",
    "SELECT same(size), sum(span), avg(size::float4), bit_or(id), bool_and(day > 0) FROM events"
    " GROUP BY 1",
    "SELECT sum(CASE WHEN same(size) = 1 THEN price WHEN same(day) > 2 THEN 0 END) FROM events",
    "SELECT count(CASE same(size) WHEN 1 THEN id END), sum(id) FILTER (WHERE same(day) = 2),"
    " count(*) FILTER (WHERE id > 7) FROM events",
    "SELECT shown(date_trunc('day', at)), count(*) FROM events GROUP BY 1",
    "SELECT shown(size), shown(day), grouping(shown(day)), sum(id) FROM events"
    " GROUP BY ROLLUP (1, 2) HAVING shown(size) IS NULL OR count(*) > 170",
    "SELECT shown(size), rank() OVER (ORDER BY sum(id)) FROM events GROUP BY 1",
    "SELECT DISTINCT shown(city), shown(mood) FROM events",
    "SELECT count(DISTINCT shown(city)), string_agg(DISTINCT shown(day), ',') FROM events",
    "SELECT count(*) FROM events WHERE address << '10.0.0.0/16'",
    "SELECT host(address), count(*) FROM events GROUP BY 1",
    "SELECT count(*), count(DISTINCT city COLLATE blind) FROM events GROUP BY city COLLATE blind",
    "SELECT regexp_split_to_table(city, 'p'), count(*) FROM events GROUP BY 1",
    "SELECT letter, sum(id) FROM events, regexp_split_to_table(city, '') letter GROUP BY 1",
    # Values that are equal, and yet can be told apart.
    *(
        f"SELECT shown({column}), count(*) FROM events GROUP BY 1"
        for column in ("loose", "ratio", "span", "zeros", "document", "code", "loose / 3")
    ),
    # Text under the collation.
    "SELECT min(city), max(city), min(code), count(DISTINCT city) FROM events",
    "SELECT size, max(city), sum(price) FROM events WHERE city < 'b' GROUP BY 1",
    "SELECT city, count(*) FROM events GROUP BY 1 ORDER BY 1",
    "SELECT DISTINCT city FROM events ORDER BY 1 DESC",
    "SELECT DISTINCT ON (city) city, id FROM events ORDER BY city, at DESC",
    "SELECT city FROM events UNION SELECT name FROM people ORDER BY 1 LIMIT 9",
    "SELECT id, city FROM events ORDER BY city, id LIMIT 5",
    "SELECT id, city FROM events WHERE size = 2 ORDER BY city DESC, id LIMIT 5 OFFSET 400",
    "SELECT id FROM events ORDER BY size, city NULLS FIRST, code DESC, id LIMIT 5",
    "SELECT id, shown(id) FROM events WHERE city > 'b' ORDER BY shown(city), id LIMIT 5",
    "SELECT max(r), sum(r) FROM (SELECT rank() OVER (ORDER BY city) AS r FROM events) ranked",
    "SELECT min(city), max(city), stddev(id) FROM events WHERE id > 5",
    "SELECT string_agg(city, '' ORDER BY city) FROM events WHERE id < 20",
    # Joins, subqueries and views.
    "SELECT label, shown(city), sum(price) FROM events JOIN sizes USING (size) GROUP BY 1, 2",
    "SELECT label, count(*) FROM events e JOIN sizes s ON same(e.day) = s.size GROUP BY 1",
    "SELECT shown(name), max(city) FROM events LEFT JOIN people USING (person) GROUP BY 1",
    "SELECT shown(name), stddev(id) FROM events LEFT JOIN people USING (person) GROUP BY 1",
    "SELECT count(*), count(name) FROM events e"
    " LEFT JOIN people p ON p.person = e.person AND same(e.day) > 2",
    "SELECT id, label FROM events JOIN sizes USING (size) ORDER BY label DESC, id LIMIT 3",
    "SELECT id, name FROM events LEFT JOIN people USING (person) ORDER BY name DESC, id LIMIT 3",
    "SELECT place, sum(price) FROM shown_events GROUP BY 1",
    "WITH e AS (SELECT * FROM shown_events WHERE place < 'b') SELECT count(*), sum(id) FROM e",
    "SELECT size, (SELECT sum(id) FROM events e WHERE same(e.day) = s.size) FROM sizes s",
    "SELECT count(*) FROM people WHERE person IN (SELECT id FROM events WHERE same(day) = 1)",
    "SELECT count(*) FROM events WHERE EXISTS (SELECT FROM sizes WHERE size = same(day))",
    "SELECT shown(city) FROM events UNION SELECT name FROM people",
    # The groups of a reduction would be too many.
    "SELECT count(DISTINCT token) FROM events WHERE shown(mood) = 'glad'",
    "SELECT shown(code), percentile_disc(0.5) WITHIN GROUP (ORDER BY id) FROM events GROUP BY 1",
    "SELECT id, token FROM events WHERE shown(city) = 'nothing' AND same(size) = 1",
]
#: Each has rows for which some expression fails, and which Postgres does not come to.
GUARDED = [
    "SELECT sum(inverse(size)) FROM events WHERE size > 0",
    "SELECT sum(100 / size) FROM events WHERE same(size) > 0",
    "SELECT 100 / size, count(*) FROM events WHERE same(size) > 0 GROUP BY 1",
    "SELECT sum(100 / size) FILTER (WHERE same(size) > 0) FROM events",
    "SELECT sum(CASE WHEN same(size) > 0 THEN 100 / size END) FROM events",
    "SELECT max(CASE WHEN same(size) > 0 THEN 100 / size END) FROM events",
    "SELECT stddev(CASE WHEN size > 0 THEN inverse(size) END) FROM events",
    "SELECT stddev(inverse(size)) FROM events WHERE same(size) > 0",
    "SELECT count(*) FROM events WHERE same(size) > 0 AND inverse(size) > 30",
    "SELECT sum(100 / e.size) FROM events e JOIN sizes s ON same(e.size) = s.size + 1",
    "SELECT 100 / size FROM events WHERE same(day) > 0 GROUP BY size HAVING sum(size) > 0",
]


@pytest.fixture(scope="module")
def shop(cluster, new_database):
    with (
        new_database("icu", check=False) as name,
        cluster.connect(name) as first,
        cluster.connect(name) as second,
    ):
        first.execute(SHARED)
        twins = Twins(iter([first, second]).__next__)
        twins.same_as_heap(TABLES)
        yield twins


@pytest.mark.parametrize("query", FEW_ROWS)
def test_few_rows_reach_postgres(shop, query):
    shop.same_as_heap(query, ordered="ORDER BY" in query.rpartition(")")[2])
    assert "Declined" not in steps(shop.lake, query)
    assert rows_from_sidecar(shop.lake, query) < ROWS / 15


@pytest.mark.parametrize("query", [query for query in FEW_ROWS[:13] if "events WHERE" not in query])
def test_postgres_gives_the_same_when_the_sidecar_declines(shop, query):
    """DuckDB leaves so long a text to Postgres."""
    query = query.replace(
        "FROM events", "FROM events WHERE repeat('x', 50001 * (id = 1)::int) <> 'y'"
    )
    shop.same_as_heap(query)
    assert "Declined" in steps(shop.lake, query)


@pytest.mark.parametrize(("distinct", "is_reduced"), [(6000, True), (25_000, False)])
def test_a_larger_sample_settles_what_the_first_leaves_open(shop, distinct, is_reduced):
    shop.lake.execute(f"""CREATE TABLE of_{distinct} AS
        SELECT abs(hashint4(n) % {distinct}) AS k FROM generate_series(1, 40000) n""")
    query = f"SELECT sum(same(k)) FROM of_{distinct}"
    assert (PUSHDOWN in steps(shop.lake, query)) == is_reduced


@pytest.mark.parametrize(
    "query",
    [
        "SELECT token, at FROM events ORDER BY at DESC, token LIMIT 5",
        "SELECT token FROM events WHERE id > 9 ORDER BY person, token DESC LIMIT 7 OFFSET 20",
        "SELECT token FROM events ORDER BY nullif(person, 3) DESC, ratio, token LIMIT 12",
        "SELECT token, sum(price) FROM events GROUP BY 1 ORDER BY 2, 1 LIMIT 9",
        "SELECT DISTINCT person, token FROM events ORDER BY 1, 2 FETCH FIRST 3 ROWS WITH TIES",
        "SELECT id, token FROM events UNION ALL TABLE people ORDER BY 1, 2 LIMIT 5 OFFSET 1",
    ],
)
def test_only_the_ties_of_the_first_keys_are_sorted_by_text(shop, query):
    shop.same_as_heap(query, ordered=True)
    assert rows_from_sidecar(shop.lake, query) <= 30
    for odd in ("NULL", "0", "-1", f"{2**63 - 1}"):
        shop.same_outcome(re.sub(r"LIMIT \d+", f"LIMIT {odd}", query), ordered=True)


def test_a_new_table_gets_what_is_computed_above_a_lookup(shop):
    rows = "SELECT id + 1 AS x, day * 2 AS y FROM events WHERE same(size) = 1"
    shop.same_as_heap(f"CREATE TABLE made AS {rows}; INSERT INTO made {rows}; TABLE made")
    rows = "SELECT shown(id) AS x, id + 1 AS y FROM events WHERE same(size) = 1"
    shop.same_as_heap(f"CREATE TABLE more AS SELECT y FROM ({rows}) r WHERE y > 99; TABLE more")
    rows = "SELECT size + 1 AS x, day FROM events WHERE size <= same(day)"
    shop.same_as_heap(f"CREATE TABLE most AS {rows}; TABLE most")


def test_structs_of_a_heap_table_beside_those_of_an_iceberg_table(shop):
    shop.same_as_heap("""CREATE TABLE spans (items interval[]); CREATE TABLE more_spans (LIKE spans)
        USING heap; INSERT INTO spans SELECT ARRAY[span] FROM events;
        INSERT INTO more_spans VALUES ('{1 day}')""")
    shop.same_as_heap("""SELECT shown(items), count(*)
        FROM (TABLE spans UNION ALL TABLE more_spans) s GROUP BY 1""")


def test_postgres_only_sorts_the_rows_of_common_tables(shop):
    query = """WITH sums AS (SELECT token, person, sum(id) FROM events GROUP BY 1, 2)
        SELECT a.token, b.token FROM sums a JOIN sums b ON a.sum = 100 * b.sum ORDER BY 1, 2"""
    shop.same_as_heap(query, ordered=True)
    assert rows_from_sidecar(shop.lake, query) == ROWS / 100


@pytest.mark.parametrize(
    "query",
    [
        "SELECT person FROM events ORDER BY person OFFSET 5 FETCH FIRST 6 ROWS WITH TIES",
        "SELECT id FROM events ORDER BY ratio DESC, span, loose FETCH FIRST 300 ROWS WITH TIES",
        "SELECT id FROM events ORDER BY ratio, price / 7 FETCH FIRST ROW WITH TIES",
        """SELECT p.person, id FROM people p, LATERAL (SELECT id FROM events e
           WHERE e.person = p.person ORDER BY day FETCH FIRST ROW WITH TIES) earliest""",
    ],
)
def test_ties(shop, query):
    shop.same_as_heap(query)
    assert steps(shop.lake, query) == [PUSHDOWN]


@pytest.mark.parametrize("query", GUARDED)
def test_no_error_comes_from_a_row_that_heap_leaves_out(shop, query):
    shop.same_as_heap(query)


@pytest.mark.parametrize("aggregate", ["sum", "stddev"])
def test_an_error_comes_from_a_row_that_heap_reaches(shop, aggregate):
    assert shop.same_error(f"SELECT {aggregate}(inverse(size)) FROM events").sqlstate == "22012"


@pytest.mark.parametrize(
    "call",
    [
        "avg(size * {}::float8)",
        "avg(same(size) * {}::float8)",
        "avg(size * {}::float8) FILTER (WHERE id > 9)",
        "avg(float8mul(size, {})) FILTER (WHERE same(day) > 0)",
        "avg(CASE WHEN same(day) > 0 THEN size * {}::float8 END)",
    ],
)
def test_an_average_of_floats_overflows_with_its_squares(shop, call):
    query = f"SELECT shown(city), {call} FROM events GROUP BY 1"
    shop.same_as_heap(query.format(0.5))
    shop.same_as_heap(query.format(2.0**490))
    for large in (1e152, 1e154):
        assert shop.same_error(query.format(large)).sqlstate == "22003"


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM events WHERE shown(token) > 'a'",
        "SELECT min(token) FROM events",
        "SELECT token FROM events WHERE id = 8 AND shown(city) = 'zoo'",
        "SELECT id FROM events ORDER BY token LIMIT 3",
        "SELECT city FROM events WHERE shown(city) = 'zoo' LIMIT 3",
    ],
)
def test_a_plain_scan_serves_where_grouping_would_not_pay(shop, query):
    shop.same_as_heap(query)
    assert PUSHDOWN not in steps(shop.lake, query)


@pytest.mark.parametrize("aggregate", ["sum", "stddev"])
def test_a_volatile_function_is_called_for_each_row(shop, aggregate):
    [(before,)] = shop.lake.execute("SELECT nextval('calls')")
    shop.lake.execute(f"SELECT {aggregate}(counted(size)) FROM events")
    assert shop.lake.execute("SELECT currval('calls')").fetchone() == (before + ROWS,)


def test_parameters_of_a_generic_plan(shop):
    shop.same_as_heap("""
        PREPARE sums AS SELECT sum(id), stddev(id) FROM events WHERE city < $1 AND size = $2;
        PREPARE firsts AS SELECT id FROM events WHERE size = $1 ORDER BY city, id LIMIT $2""")
    with shop.lake.transaction(force_rollback=True):
        shop.lake.execute("SET LOCAL plan_cache_mode = force_generic_plan")
        for call in ("sums('b', 1)", "sums('zz', 2)", "firsts(1, 2)", "firsts(3, NULL)"):
            shop.same_as_heap(f"EXECUTE {call}", ordered=True)


@pytest.mark.parametrize("aggregate", ["sum", "stddev"])
def test_a_function_sees_no_row_that_a_policy_hides(shop, cluster, aggregate):
    seen = []
    shop.lake.add_notice_handler(note := lambda notice: seen.append(notice.message_primary))
    with shop.lake.transaction(force_rollback=True):
        shop.lake.execute("""
            ALTER TABLE events ENABLE ROW LEVEL SECURITY;
            CREATE FUNCTION told(int) RETURNS int LANGUAGE plpgsql IMMUTABLE COST 0.001
                AS $$BEGIN RAISE NOTICE '%', $1; RETURN $1; END$$;
            CREATE ROLE reduced_reader; GRANT USAGE ON SCHEMA iceberg TO reduced_reader;
            GRANT SELECT ON events TO reduced_reader;
            CREATE POLICY small ON events USING (size < 2); SET LOCAL ROLE reduced_reader""")
        shop.lake.execute(f"SELECT {aggregate}(id) FROM events WHERE told(size) >= 0")
    shop.lake.remove_notice_handler(note)
    assert sorted(seen) == ["0", "1"]


def test_a_reduction_counts_as_one_scan(shop):
    scans = "SELECT pg_stat_get_xact_numscans('events'::regclass)"
    with shop.lake.transaction():
        [(before,)] = shop.lake.execute(scans)
        shop.lake.execute("SELECT min(city) FROM events")
        assert shop.lake.execute(scans).fetchone() == (before + 1,)
