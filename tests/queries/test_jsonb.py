"""jsonb gives heap's answers from Parquet, from derived columns, and from raw text."""

from contextlib import closing
from random import Random

import pytest
from support import random_documents
from support.peers.sql_catalog import append, sql_catalog
from support.plans import plan_nodes, work_left_in_postgres
from support.queries import column

pytestmark = pytest.mark.in_duckdb

BUILD_COPIES = "SELECT FROM lake_engine.cache_status(wait => true)"
EVENTS = """
    CREATE TABLE events AS SELECT n AS id, jsonb_build_object(
        'kind', 'k' || n % 3, 'price', n % 700 * 0.10, 'size', CASE WHEN n % 1000 = 0 THEN 'large'
        ELSE n::text END, 'device', jsonb_build_object('os', 'os' || n % 2, 'mobile', n % 3 = 0),
        'tags', (ARRAY['a', 'b', 'c'])[1 : n % 4],
        'items', jsonb_build_array(jsonb_build_object('sku', 's' || n % 5, 'count', n % 4))) AS doc
    FROM generate_series(1, 5000) n
"""
PUSHED = [
    "SELECT doc ->> 'kind', doc -> 'device', count(*) FROM events GROUP BY 1, 2",
    "SELECT doc['device']['os'], sum((doc ->> 'price')::numeric) FROM events GROUP BY 1",
    "SELECT sum((doc ->> 'size')::int) FROM events WHERE id % 1000 > 0",
    "SELECT max(CASE WHEN doc ->> 'size' <> 'large' THEN (doc ->> 'size')::int END) FROM events",
    "SELECT max((doc -> 'price')::float8) FROM events WHERE (doc #> '{device,mobile}')::bool",
    """SELECT count(*) FROM events WHERE doc @> '{"price": 1.5, "tags": ["b"]}' OR doc ? 'x'""",
    """SELECT count(*) FROM events WHERE doc @> '{"items": [{"sku": "s1"}]}'""",
    "SELECT count(*) FROM events WHERE doc -> 'tags' ?& ARRAY['a', 'c'] AND doc @@ '$.price > 9'",
    """SELECT doc @? '$.items[*] ? (@.count > 1 && !(@.sku == "s1") || @.no.key == 1)',
              doc @? '$ ? (@.device.mobile == true)', count(*) FROM events GROUP BY 1, 2""",
    "SELECT jsonb_array_length(doc -> 'tags'), count(*) FROM events GROUP BY 1",
    "SELECT tag, count(*) FROM events, jsonb_array_elements_text(doc -> 'tags') tag GROUP BY 1",
    "SELECT key, count(DISTINCT value) FROM events, jsonb_each(doc) GROUP BY 1",
    """SELECT item ->> 'sku', sum((item ->> 'count')::int)
       FROM events, jsonb_array_elements(doc -> 'items') item GROUP BY 1""",
    "SELECT kind, count(*) FROM events, jsonb_to_record(doc) AS r (kind text, n int) GROUP BY 1",
    "SELECT sum(count) FROM events, jsonb_to_recordset(doc -> 'items') AS r (sku text, count int)",
    """SELECT count(b.doc ->> 'kind'), count(*) FROM events a LEFT JOIN events b
       ON a.id = 2 * b.id AND a.doc -> 'kind' = b.doc -> 'kind'""",
]


def check(twins, queries):
    for query in queries:
        twins.same_as_heap(query)


def test_derived_columns_change_no_answer(twins):
    twins.same_as_heap(EVENTS)
    for query in PUSHED:
        assert work_left_in_postgres(twins.lake, query) == [], query
    check(twins, PUSHED)
    twins.lake.execute(BUILD_COPIES)
    check(twins, PUSHED)
    twins.same_error("SELECT sum((doc ->> 'size')::int) FROM events")
    twins.same_as_heap("""BEGIN; DELETE FROM events WHERE doc ->> 'size' = 'large';
                          INSERT INTO events SELECT -id, doc FROM events WHERE id < 50""")
    for query in [*PUSHED, "SELECT sum((doc ->> 'size')::int) FROM events"]:
        twins.same_as_heap(query)
        assert work_left_in_postgres(twins.lake, query) == [], query
    twins.same_as_heap("COMMIT")


def test_postgres_gets_only_the_parts_that_it_needs(twins):
    twins.same_as_heap(EVENTS)
    hashed = "sum(hashtext(e.doc ->> 'size'))"
    for query in (
        f"SELECT {hashed} FROM events e WHERE id > 9",
        f"SELECT {hashed} FROM events e JOIN events other USING (id) GROUP BY other.doc -> 'kind'",
        "SELECT id FROM events ORDER BY doc -> 'size' DESC, id LIMIT 3",
    ):
        twins.same_as_heap(query)
        (sql,) = filter(
            None, (node.get("Vectorized SQL") for node in plan_nodes(twins.lake, query))
        )
        assert "'/size'" in sql, query
    guarded = (
        "CASE WHEN hashtext(doc ->> 'size') <> hashtext('large') THEN (doc ->> 'size')::int END"
    )
    twins.same_as_heap(f"SELECT sum({guarded}) FROM events")


def test_a_record_is_made_only_of_an_object(twins):
    twins.same_as_heap(f"{EVENTS}; INSERT INTO events VALUES (0, NULL)")
    record = "jsonb_to_record({}) AS r (os text, mobile bool, missing int)"
    device, tags = record.format("doc -> 'device'"), record.format("doc -> 'tags'")
    twins.same_as_heap(f"SELECT id, r.* FROM events, {device}")
    twins.same_as_heap(f"SELECT id, r.* FROM events LEFT JOIN {device} ON mobile")
    twins.same_error(f"SELECT max(os) FROM events, {tags}")


def test_random_queries(twins):
    twins.same_as_heap(f"CREATE TABLE docs AS {random_documents.rows(2, 300)}")
    queries = [random_documents.query(f"2 {n}") for n in range(60)]
    check(twins, queries)
    twins.lake.execute(BUILD_COPIES)
    check(twins, queries)
    assert sum(not work_left_in_postgres(twins.lake, query) for query in queries) > 45


def test_filters_on_the_members_of_elements(twins):
    twins.same_as_heap(f"CREATE TABLE docs AS {random_documents.rows(3, 100)}")
    tests = ["@.a > 1 || @.b != 1.5", "@.c == null", '!(@.a >= "a" && @.A != true)', "!(@.b < 2)"]
    found = ", ".join(f"doc @? '$[*] ? ({test})'" for test in tests)
    check(twins, [f"SELECT id, {found} FROM docs"])


def test_native_copies_gain_the_keys_that_queries_read(twins):
    def size_after(query):
        for _ in range(3):
            twins.same_as_heap(query)
        twins.lake.execute(BUILD_COPIES)
        return column(twins.lake, "SELECT sum(bytes) FROM lake_engine.cache WHERE tier = 'native'")

    twins.same_as_heap("""CREATE TABLE t AS SELECT jsonb_build_object('a', md5(n::text)) AS doc
                          FROM generate_series(1, 50000) n""")
    plain = size_after("SELECT count(doc) FROM t")
    with_key = size_after("WITH w AS (TABLE t) SELECT count(*) FROM w WHERE doc ->> 'a' = 'x'")
    assert with_key > plain
    assert size_after("SELECT count(DISTINCT doc ->> 'a') FROM t") == with_key


@pytest.mark.parametrize("is_odd", [False, True])
def test_text_that_others_wrote(cluster, twins, is_odd):
    """Spaces, escapes and order are theirs. Odd text has exponents and keys twice."""
    random = Random(3)
    rows = [(n, random_documents.document(random, raw=is_odd), "a") for n in range(150)]
    twins.same_as_heap("CREATE TABLE docs (id int, doc jsonb, key text)")
    twins.heap.cursor().executemany("INSERT INTO docs VALUES (%s, %s::text::jsonb, %s)", rows)
    with closing(sql_catalog(cluster, twins.lake, f"file://{cluster.scratch_folder()}")) as catalog:
        append(catalog.load_table("iceberg.docs"), *rows)
    queries = [random_documents.query(f"raw {is_odd} {n}") for n in range(50)]
    check(twins, queries)
    assert sum(not work_left_in_postgres(twins.lake, query) for query in queries) > 10
    twins.same_as_heap("CREATE TABLE copied AS SELECT id, doc, doc -> 'a' AS part FROM docs")
    twins.same_as_heap("SELECT doc::text, part::text FROM copied")


def test_text_in_a_file(cluster, db):
    path = cluster.scratch_folder() / "documents.csv"
    path.write_text('doc\n"{""b"":1.50,""a"":1,""a"":2}"\n"{ ""b"": 1.5 , ""a"": 2e0}"\n')
    db.execute(f"""CREATE FOREIGN TABLE f (doc jsonb) SERVER pg_lake
                   OPTIONS (path '{path}', header 'true');
                   CREATE TABLE t USING iceberg AS TABLE f""")
    assert work_left_in_postgres(db, "SELECT count(*) FROM f GROUP BY doc -> 'b'") == []
    for table in ("f", "t"):
        assert column(db, f"SELECT doc ->> 'a' FROM {table}") == ["2", "2"]
        assert column(db, f"SELECT doc ->> 'b' FROM {table}") == ["1.50", "1.5"]
        assert column(db, f"SELECT count(*) FROM {table} GROUP BY doc") == [2]
        assert column(db, f"SELECT min(doc::text) FROM {table} WHERE doc ->> 'b' = '1.5'") == [
            '{"a": 2, "b": 1.5}'
        ]
