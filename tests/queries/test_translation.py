"""Whole queries: DuckDB runs them, with heap's answers, and scans no more than they need."""

import os
import re
from contextlib import suppress
from random import Random

import pytest
from support.edge_values import TYPES
from support.plans import PUSHDOWN, steps
from support.random_queries import random_query, tables
from support.translation import Translator
from support.twins import Twins, outcome

from pglake.predicates import ALWAYS, NEVER, And, Compare, In, IsNull, Or, StartsWith
from pglake.translate.tree import nodes
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.oids import INET
from pglake.translate.values import addresses
from pglake.translate.values.context import Context
from pglake.translate.values.sql import quote
from pglake.translate.values.value import Value

#: For a longer run: RANDOM_QUERIES=20000 pytest tests/test_translation.py -k random --timeout 0
RANDOM_QUERIES = int(os.environ.get("RANDOM_QUERIES", "300"))

PUSHED = """
SELECT count(DISTINCT (i, u)), count(DISTINCT (c, f)) FILTER (WHERE b) FROM p GROUP BY j
SELECT i, n - avg(n) OVER w, stddev(u) OVER w, count(i) OVER () FROM p WINDOW w AS (PARTITION BY b)
SELECT i, p.s, q.s FROM p FULL JOIN q USING (i)
SELECT i, count(*) FROM (SELECT i FROM p) a NATURAL FULL JOIN (SELECT k AS i FROM q) b GROUP BY i
SELECT i + 1, (SELECT count(*) FROM q WHERE q.j = p.i) FROM p GROUP BY i
SELECT i + j, grouping(i + j, c), sum(n) FROM p GROUP BY DISTINCT ROLLUP (i + j, c), ROLLUP (c)
SELECT b, (c)::text, count(*) FROM p GROUP BY GROUPING SETS ((b), (b), (b, (c)::text), ())
SELECT count(*) FROM p WHERE false HAVING count(*) = 0
SELECT 1 FROM p HAVING true
SELECT b, sum(j + 1), sum(j - 7) FILTER (WHERE i > 1), sum(j + NULL::int), sum(j) FROM p GROUP BY b
SELECT DISTINCT ON (b) b, i FROM p ORDER BY b, i DESC
SELECT i FROM p ORDER BY i OFFSET 2 FETCH FIRST 1 ROWS WITH TIES
SELECT * FROM (SELECT i, s FROM p ORDER BY i DESC, s) sorted LIMIT 4
SELECT sum(n / j) FILTER (WHERE j <> 0), count(i / j) FILTER (WHERE j <> 0) FROM p
SELECT count(*) FROM p WHERE j <> 0 AND i / j >= 0
SELECT sum(CASE WHEN b THEN n ELSE 0 END), sum(u), avg(u), stddev(n), sum(n / 3) FROM p GROUP BY i
SELECT sum(n) / 100.0, sum(k) / 2, avg(n / 4), (sum(n) / 8)::text FROM p GROUP BY i
SELECT (CASE WHEN b THEN 0::numeric END) / 4 FROM p
SELECT 0.0 / 2, avg(n) / avg(m), avg(n / 7) / stddev(m) FROM p
SELECT string_agg(DISTINCT s, '|'), array_agg(DISTINCT i), array_agg(u ORDER BY u::text) FROM p
SELECT string_agg(s, '|' ORDER BY s DESC) FILTER (WHERE s || 'x' <> 'x') FROM p
SELECT id, lag(u, 1, 0) OVER w, sum(u) OVER (w ROWS 1 PRECEDING) FROM x WINDOW w AS (ORDER BY id)
SELECT id, string_agg(id::text, '') OVER (ORDER BY id DESC ROWS 1 PRECEDING) FROM x
SELECT count(*) OVER (ORDER BY d RANGE '30 days' PRECEDING), d FROM p
SELECT sum(sum(i)) OVER (ORDER BY c), c FROM p GROUP BY c
SELECT i FROM p WHERE i NOT IN (SELECT j FROM q)
SELECT i, (i, j) NOT IN (SELECT i, j FROM q), (i, j) < ALL (SELECT i, j FROM r) FROM p
SELECT i FROM p WHERE n < (SELECT 0.2 * avg(n) FROM q WHERE q.b = p.b)
SELECT c FROM p UNION ALL SELECT s FROM q UNION ALL SELECT v FROM r
SELECT i FROM p UNION ALL SELECT n FROM q UNION ALL SELECT NULL
SELECT d FROM p INTERSECT SELECT t FROM q
SELECT x.id, v.* FROM x, (VALUES (1, 1.5, 'a'), (2, 2, NULL)) v
SELECT id, e FROM x, unnest(list) e
SELECT id, unnest(list), generate_series(2, id) + 1 FROM x
SELECT unnest(list) e, count(*), sum(id) FROM x GROUP BY 1 ORDER BY 2, 1 LIMIT 2
SELECT id FROM x WHERE EXISTS (SELECT unnest(list) FROM r) OR 1 IN (SELECT unnest(x.list))
SELECT id, e.* FROM x LEFT JOIN unnest(list[2:]) WITH ORDINALITY e ON true
SELECT ARRAY[s, v]::varchar[], count(*) FROM p GROUP BY 1
SELECT coalesce(string_to_array(s, 'a'), '{}'), (ARRAY[i, j, 3])[i:j], (ARRAY[i, j])[:k] FROM p
SELECT b, mode() WITHIN GROUP (ORDER BY i), avg(t - z), regr_count(i, f) FROM p GROUP BY b
SELECT round(regr_slope(i, j)::numeric, 9), round(corr(i, n)::numeric, 9) FROM p GROUP BY k
SELECT floor(small / 7), ceil(wide), round(loose / 0.3, 2) FROM numbers
SELECT trunc(small, -1), floor(small), wide::float8, loose::float8 FROM numbers
SELECT id, g FROM x, generate_series(2, id) g
SELECT id, list[2], 1.5 = ANY (list), doc ->> 'a', doc -> 'b' ->> 'c' FROM x
SELECT sum((doc ->> 'a')::numeric), max(mood), sum(size + 1) FROM x WHERE mood > 'sad'
SELECT id, list @> '{1,1.50}', list && ARRAY[1.5, NULL], '{}' <@ list, list @> '{NULL}' FROM x
SELECT b, percentile_disc(0.3) WITHIN GROUP (ORDER BY s DESC) FILTER (WHERE i > 0) FROM p GROUP BY b
SELECT coalesce(d, 'infinity'), greatest(t, '-infinity'), coalesce(z, 'infinity') FROM p
SELECT (small / wide)::text t FROM numbers WHERE wide <> 0 ORDER BY small / wide DESC, t
SELECT avg(small), i FROM numbers, p WHERE abs(small) < i GROUP BY i ORDER BY 1, 2 LIMIT 3
SELECT array_agg(span ORDER BY id), array_agg(doc ORDER BY id) FROM x
SELECT span, count(*) FROM x WHERE id > 1 GROUP BY span ORDER BY span
SELECT i FROM p WHERE d < 'infinity' AND coalesce(t, '-infinity') < '2020-02-01'
SELECT count(*) FROM p WHERE v IN ('a', 'B') OR s LIKE ANY ('{a%,%b}') OR c <> ALL ('{a,NULL}')
WITH RECURSIVE w(a, z) AS (SELECT i, -n FROM p UNION SELECT a + 1, z * 2 FROM w WHERE a < 9) TABLE w
WITH "a b" AS MATERIALIZED (SELECT i, u FROM p) SELECT * FROM "a b" one JOIN "a b" two USING (i)
SELECT count(*) AS ":x}" FROM p "{'" WHERE s IN ('''); --', E'\\\\', '{0}', '$1')
"""
REFUSED = {
    "SELECT sum(f::real) FROM p": r"function sum\(float4\)",
    "SELECT twice(i) FROM p": r"user-defined function twice\(int4\)",
    "SELECT s FROM p ORDER BY s USING ~<~": r"operator ~<~",
    "SELECT id, unnest(list) FROM x ORDER BY id": "follows grouping or sorting",
    "SELECT unnest(list) = ANY (NULL) FROM x": "result is not used",
    "SELECT random() FROM p": r"function random\(\)",
    "SELECT doc FROM x ORDER BY doc": "comparison of type jsonb",
    "SELECT array_agg(n) FROM p UNION ALL SELECT array_agg(m) FROM p": "stored differently",
    f"SELECT {'nullif(' * 18}i{', j)' * 18} FROM p": "too large",
    "SELECT i FROM p FOR UPDATE": "FOR UPDATE",
    "SELECT array_agg(i) FROM (SELECT i FROM p ORDER BY i) s": "takes its order from a subquery",
    **{
        f"WITH s AS (SELECT i, j FROM p ORDER BY i, j) {query}": "takes its order from a subquery"
        for query in (
            "SELECT array_agg(j) FROM (SELECT j FROM s WHERE i > 0) filtered",
            "SELECT row_number() OVER (PARTITION BY i) FROM s ORDER BY 1",
            "SELECT DISTINCT ON (i) j FROM s ORDER BY i",
            "SELECT (SELECT max(k) FROM q WHERE q.i = s.i) FROM s LIMIT 3",
            f"SELECT j FROM s WHERE i = ANY ('{set(range(300))}')",
        )
    },
    "SELECT (SELECT sum(p.i) FROM q LIMIT 1) FROM p": "belongs to an outer query",
    "WITH RECURSIVE w(a) AS (SELECT -n FROM p UNION ALL SELECT a * 0.5 FROM w) TABLE w": "scale",
}
PRUNING = {
    "p WHERE 3 < i AND s LIKE 'ab%c'": [And((Compare(1, ">", 3), StartsWith(8, "ab")))],
    "p WHERE n >= 1.005 OR n IS NULL": [Or((Compare(4, ">=", 101), IsNull(4)))],
    "p WHERE n = 1.005": [NEVER],
    "p WHERE c = 'a' OR i + 1 = 2": [ALWAYS],
    "p WHERE c = 'a'": [Compare(10, "=", "a ")],
    "p WHERE v IN ('a', NULL, 'b')": [In(9, ("a", "b"))],
    "p WHERE v = 'a'::char(2)": [ALWAYS],
    "p WHERE d < timestamp '1970-01-02 01:00'": [Compare(12, "<", 2)],
    "p LEFT JOIN q ON p.i = 1 AND q.i = 2 WHERE q.j IS NULL": [ALWAYS, Compare(1, "=", 2)],
    "p FULL JOIN q ON p.i = q.i AND q.j = 1 WHERE p.j = 2": [Compare(2, "=", 2), ALWAYS],
    "p WHERE NOT EXISTS (SELECT FROM q WHERE p.i = 1)": [ALWAYS, ALWAYS],
    "(SELECT i FROM p UNION ALL SELECT i FROM q) s WHERE i = 1": [Compare(1, "=", 1)] * 2,
    "(SELECT i FROM p ORDER BY i LIMIT 2) s WHERE i = 1": [ALWAYS],
    "(SELECT i, rank() OVER (ORDER BY i) FROM p) s WHERE i = 1": [ALWAYS],
}


def random_numbers():
    """Of every size, and often round, so that quotients end in exactly a half."""
    random = Random(0)

    def number(whole, scale):
        length = random.randint(1, whole + scale)
        digits = "".join(random.choices(random.choice(["0123456789", "0000001259", "9"]), k=length))
        return f"{random.choice('+-')}{digits}e-{scale}"

    rows = (
        f"({number(10, 2)}, {number(14, 8)}, {number(9, random.randrange(7))})"
        for _ in range(10 * RANDOM_QUERIES)
    )
    return ", ".join(rows)


@pytest.fixture(scope="module")
def translator(cluster, new_database):
    with new_database("c") as name:
        twins = Twins(lambda: cluster.connect(name, options="-c jit=off"))
        twins.heap.execute(TYPES)
        twins.heap.execute("CREATE FUNCTION public.twice(int) RETURNS int RETURN $1 * 2")
        twins.same_as_heap(tables())
        twins.same_as_heap("""
            CREATE TABLE x (id int, u numeric, list numeric(3,1)[], doc jsonb, mood mood,
                            size positive, span interval);
            INSERT INTO x VALUES (1, 1.50, '{1,1.5}', '{"a": 1.50}', 'happy', 1, '1 mon'),
                                 (2, 2, '{}', '{"a": 2, "b": {"c": "d"}}', 'ok', 2, '31 days'),
                                 (3, NULL, '{NULL}', '{"a": "x"}', 'sad', NULL, '1 mon'),
                                 (4, 0.125, NULL, NULL, NULL, 4, NULL)""")
        twins.same_as_heap(
            "CREATE TABLE hours AS SELECT n * interval '1h' AS h FROM generate_series(0, 8760) n"
        )
        twins.same_as_heap(f"""
            CREATE TABLE numbers (small numeric(12,2), wide numeric(38,8), loose numeric);
            INSERT INTO numbers VALUES {random_numbers()}""")
        yield Translator(twins)


@pytest.mark.parametrize("query", PUSHED.strip().splitlines())
def test_pushed(translator, query):
    ordered = bool(re.search(r"ORDER BY [^()]*$", query))
    translator.same_as_heap(query, ordered=ordered)
    translator.twins.same_as_heap(query, ordered=ordered)


@pytest.mark.parametrize("query", REFUSED, ids=lambda query: query[:100])
def test_refused(translator, query):
    with pytest.raises(Unpushable, match=REFUSED[query]):
        translator.translate(query)


def test_a_subquery_tells_zeros_apart(twins):
    twins.same_as_heap("""CREATE TABLE z AS SELECT unnest('{0,-0,-0,1}'::float8[]) AS f;
                          CREATE TABLE n AS SELECT generate_series(1, 3) AS i""")
    twins.same_as_heap("SELECT f, (SELECT max(f * i) FROM n) FROM z")
    twins.same_as_heap("SELECT * FROM z, LATERAL (SELECT f * i FROM n WHERE i = 1) product")
    compared = "SELECT (SELECT count(*) FROM n WHERE abs(i - f) < 2) FROM z"
    twins.same_as_heap(compared)
    assert steps(twins.lake, compared) == [PUSHDOWN]


@pytest.mark.parametrize("source", PRUNING)
def test_pruning(translator, source):
    query = f"SELECT count(*) FROM {source}"
    assert [scan.predicate for scan in translator.translate(query).scans] == PRUNING[source]
    translator.same_as_heap(query)


@pytest.mark.parametrize(
    ("test", "values"),
    [
        ("i = ANY (%s)", list(range(2, 3000))),
        ("i <> ALL (%s)", [None, *range(2, 300)]),
        ("n = ANY (%s::numeric[])", [f"{n / 8:.3f}" for n in range(300)]),
        ("c = ANY (%s::bpchar[])", ["a  ", *(f'"{n}\\' for n in range(300))]),
        ("d = ANY (%s::date[])", [f"{year}-12-31" for year in range(1700, 2000)]),
        ("s = ANY (%s::text[])", []),
        ("s = ANY (%s::text[])", None),
        ("s ~ %s", "^a"),
        ("extract(year from d) = %s", 2020),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parameters(translator, test, values):
    query = f"SELECT {test}, count(*) FROM p GROUP BY 1"
    translator.twins.same_as_heap(query, [values])
    assert steps(translator.twins.lake, query, [values]) == [PUSHDOWN]


def test_nodes_are_written_as_they_were_read(translator):
    [(text,)] = translator.heap.execute(
        "SELECT ev_action FROM pg_rewrite WHERE ev_class = 'information_schema.columns'::regclass"
    )
    written = nodes.write(nodes.copy(nodes.parse(text)))
    assert [int(t) % 256 if t.lstrip("-").isdigit() else t for t in written.split()] == [
        int(t) % 256 if t.lstrip("-").isdigit() else t for t in text.split()
    ]


@pytest.mark.parametrize(
    "zone", ["America/Vancouver", "America/Tijuana", "Africa/Casablanca", "Australia/Lord_Howe"]
)
def test_time_zones_whose_rules_have_changed(translator, zone):
    """DuckDB and Postgres each have their own edition of the rules."""
    for year in (1895, 1950, 1972, 2011, 2019, 2027, 2040, 2200):
        sums = (
            f"sum(extract(epoch FROM ({kind} '{year}-01-01' + h) AT TIME ZONE '{zone}'))"
            for kind in ("timestamp", "timestamptz")
        )
        translator.twins.same_as_heap(f"SELECT {', '.join(sums)} FROM hours")


@pytest.mark.parametrize(
    "quotient",
    [
        *(f"{x} / {y}" for x in ("small", "wide", "loose") for y in ("small", "wide", "loose")),
        *(f"{x} / {c}" for x in ("small", "loose") for c in ("2", "-0.25", "100.0", "1e4", "5e8")),
        *("small / (small / 3)", "round(small / 7, 1)", "(loose / 8) / 3", "loose / 0.00005"),
    ],
)
def test_division_of_random_numbers(translator, quotient):
    translator.same_as_heap(f"SELECT {quotient} FROM numbers WHERE 0 NOT IN (small, wide, loose)")


@pytest.mark.parametrize("typmod", ["18", "18,17", "15,14", "9,3", "9,4", "6,5", "2,2"])
def test_the_scale_of_a_quotient_at_each_power_of_ten(translator, typmod):
    precision, scale = map(int, f"{typmod},0".split(",")[:2])
    mantissas = [n for e in range(precision) for n in (10**e, 1 - 10 ** (e + 1), 10**e + 1)]
    listed = ", ".join(f"({n}e-{scale}::numeric({typmod}))" for n in [0, *mantissas])
    rows = f"(VALUES {listed}) a (x), (VALUES {listed}) b (y) WHERE y NOT IN (0, -100)"
    quotients = "x / y, x / (1 + y / 100)" if scale < 6 and precision < 18 else "x / y"
    translator.same_as_heap(f"SELECT {quotients} FROM {rows}")


@pytest.mark.parametrize(
    "number",
    [
        *("n / d", "-(n / d) * -1", "n / d * d / 3", "n / d - 1 / d", "abs(n / d - 2) / (n / d)"),
        *("CASE WHEN d > 3 THEN n / d WHEN d > 1 THEN n END", "(n + 1e-25) / d", "n / d + 1e-22"),
    ],
)
def test_quotients_that_come_close_to_a_constant(translator, number):
    bounds = ("0", "1", "0.1", "0.33333333333333333333", "0.333333333333333333333", "1.5")
    tests = ", ".join(f"{number} {op} {c}, {c} {op} {number}" for op in "<=" for c in bounds)
    series = "generate_series(1, 12)"
    rows = f"SELECT n::numeric(2), d::numeric(2) FROM {series} n, {series} d"
    translator.same_as_heap(f"SELECT n, d, {tests} FROM ({rows}) pairs")


@pytest.mark.parametrize("type_", ["float4", "float8"])
def test_rounding_of_floats_that_come_close_to_a_step(translator, type_):
    near = "n * 0.005::float8 * (1 + off * pow(10, -digits)::float8)"
    series = "generate_series(-30, 30) n, generate_series(-5, 5) off, generate_series(5, 17) digits"
    results = "round(x, 2), trunc(x, 2), ceil(x * 100), x::numeric(4, 2), x >= 0.125"
    translator.same_as_heap(
        f"SELECT {results.replace('x', f'({near})::{type_}::numeric')} FROM {series}"
    )


@pytest.mark.parametrize("value", ["small", "small * 0.0001", "small % 10", "trunc(small)"])
def test_deviation_of_random_numbers(translator, value):
    spread = f"stddev({value}) OVER (ORDER BY small, wide, loose ROWS 1 PRECEDING)"
    translator.same_as_heap(f"SELECT {spread} FROM numbers WHERE abs(small) < 1e7")


def test_random_regular_expressions(translator):
    random, pushed = Random(0), 0
    pieces = [
        *"aB.|()^$*+?é -]{",
        "[a-b]",
        "[^a]",
        r"\s",
        r"\W",
        r"\%",
        "{2}",
        "(?:",
        "[%-]",
        "[\\",
    ]
    calls = ["s ~ {}", "s !~* {}", "substring(s, {})", "regexp_replace(s, {}, '_', 'g')"]
    for _ in range(RANDOM_QUERIES):
        pattern = quote("".join(random.choices(pieces, k=random.randint(1, 4))))
        call = random.choice(calls).format(pattern)
        with suppress(Unpushable):
            translator.same_as_heap(f"SELECT s, {call} FROM p WHERE s <> 'é'")
            pushed += 1
    assert pushed > RANDOM_QUERIES / 5


def test_random_queries(translator):
    answered = 0
    for seed in range(RANDOM_QUERIES):
        translator.set_time_zone("America/New_York" if seed % 2 else "UTC")
        query = random_query(seed)
        if outcome(translator.heap, query).sqlstate == "0A000":  # a FULL JOIN that it cannot plan
            continue
        if seed % 3 == 0:
            # Rows alone: by folding constants, heap may find a narrower type modifier.
            lake, heap = (outcome(side, query) for side in (translator.twins.lake, translator.heap))
            assert (lake.sqlstate, heap.sqlstate, lake.rows) == (None, None, heap.rows), query
        try:
            answered += translator.same_as_heap(query, may_fail=True) is not None
        except Unpushable:
            continue
    assert answered > 0.95 * RANDOM_QUERIES


@pytest.mark.parametrize(
    "text",
    [
        "10.0.0.1/32",
        "010.0.0.1",
        "2001:DB8::1",
        "2001:db8:0:0:0:0:0:1",
        "1::0:1",
        "1:2:3::5:6:7:8",
        "::ffff:a00:1",
        "::1/128",
    ],
)
def test_addresses_that_others_have_spelled_are_left_to_postgres(translator, text):
    def is_taken(spelling):
        sql = addresses.printed(Context(translator), Value(quote(spelling), INET))
        return translator.duckdb.execute(f"SELECT TRY({sql}) IS NOT NULL").fetchone()[0]

    [(printed,)] = translator.heap.execute("SELECT concat(%s::inet)", [text])
    assert is_taken(printed)
    assert not is_taken(text)
