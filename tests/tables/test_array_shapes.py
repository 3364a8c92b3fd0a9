"""Arrays of several dimensions, and those that do not start at 1."""

import psycopg
import pytest
from support.dumps import dump_and_restore
from support.queries import column, texts
from support.readers import assert_readers_agree, read_with_pyiceberg

pytestmark = pytest.mark.in_duckdb

TYPES = """CREATE TYPE public.mood AS ENUM ('ok', 'sad'); CREATE DOMAIN public.grid AS text[][];
           CREATE TYPE public.game AS (name text, moods mood[][])"""
TABLE = """CREATE TABLE t (id int, m int[][], g grid, games game[], n numeric(4, 1)[3][3] NOT NULL,
                           tags text[])"""
INSERT = """INSERT INTO t VALUES
    (1, '{{1,2,3},{4,NULL,6}}', '{{a},{"b c"}}', ARRAY[[('x', '{{ok},{sad}}')::game]], '{{1.5}}',
     '{a}'),
    (2, '{1,2}', '[0:0][-2:-1]={{NULL,"NULL"}}', ARRAY[('y', NULL)::game, NULL], '{}', '{}'),
    (3, '{{{{{{7}}}}}}', '{}', NULL, '[5:6]={1,2}', NULL),
    (4, NULL, NULL, '{}', '{{{0}}}', '{b}')"""
QUERIES = [
    "TABLE t",
    "SELECT id, m[2][1], m[1], m[1:2][2:3], n[5], games[1][1].moods[2][1], tags[1] FROM t",
    "SELECT cardinality(m), array_length(m, 2), array_lower(n, 1), array_dims(g) FROM t",
    "SELECT id, unnest(m), array_to_string(g, ','), m::text, m::int8[], to_jsonb(m) FROM t",
    "SELECT id, 6 = ANY (m), m @> '{1}', m && '{7}', m = '{1,2}', m IS NULL, m || m FROM t",
    "SELECT m, count(*), max(n) FROM t GROUP BY m",
    "SELECT id, rank() OVER (ORDER BY m), lag(m) OVER (ORDER BY id), coalesce(m, '{0}') FROM t",
    "SELECT g::text[] FROM t UNION ALL SELECT tags FROM t",
    "SELECT a.id, b.m FROM t a JOIN t b ON a.m = b.m JOIN public.plain p ON p.id = a.id",
    "SELECT t.id, p.m FROM t JOIN public.plain p USING (id)",
]


def option(db, table="t"):
    sql = """SELECT option_value FROM pg_class, pg_options_to_table(reloptions)
             WHERE oid = %s::regclass AND option_name = 'multidimensional_arrays'"""
    return "".join(column(db, sql, table))


def test_they_behave_as_on_heap(twins):
    twins.heap.execute(f"{TYPES}; CREATE TABLE public.plain AS SELECT 1 id, '{{{{1}}}}'::int[] m")
    twins.same_as_heap(f"{TABLE}; BEGIN; {INSERT}; TABLE t")
    twins.same_as_heap("COMMIT")
    assert option(twins.lake) == "m, g, games, n"
    (first, *_) = read_with_pyiceberg(twins.lake, "t").sort_by("id").to_pylist()
    shape = {"dimensions": [2, 3], "lower_bounds": [1, 1]}
    assert (first["m"], first["tags"]) == (shape | {"elements": [1, 2, 3, 4, None, 6]}, ["a"])
    assert_readers_agree(twins.lake, "t", spark=False)
    for query in QUERIES:
        twins.same_as_heap(query)
    twins.same_as_heap("CREATE UNIQUE INDEX ON t (id); SET enable_seqscan = off")
    twins.same_as_heap("SELECT * FROM t WHERE id IN (1, 2) FOR UPDATE")
    twins.same_as_heap("RESET enable_seqscan")
    for change in (
        "INSERT INTO t SELECT id + 4, m, tags, games, n FROM t",
        "UPDATE t SET m[1][2] = 9, tags = g WHERE id = 5 AND g[1] = 'a'",
        "ALTER TABLE t ALTER m TYPE int8[], ADD more bool[][] DEFAULT '{{t},{f}}'",
        'ALTER TABLE t RENAME m TO "M, too"; ALTER TABLE t DROP n, ALTER g TYPE text',
        "VACUUM FULL t",
    ):
        twins.same_as_heap(change)
        twins.same_as_heap("TABLE t")
    assert option(twins.lake) == '"M, too", games, more'


def test_the_option_decides_and_outlasts_a_dump(cluster, db, open_database):
    db.execute(
        """CREATE TABLE whole (id int, m int[][]) PARTITION BY LIST (id);
           CREATE TABLE part PARTITION OF whole DEFAULT USING iceberg;
           INSERT INTO whole VALUES (1, '{{1},{2}}');
           CREATE TABLE t USING iceberg AS SELECT 0 id, ARRAY[1] m"""
    )
    with pytest.raises(psycopg.errors.ArraySubscriptError, match="multidimensional_arrays"):
        db.execute("INSERT INTO t TABLE whole")
    for names, cause in (("id", "has no arrays"), ("x", "does not exist"), ("m,", "not a list")):
        with pytest.raises(psycopg.Error, match=cause):
            db.execute(f"ALTER TABLE t SET (multidimensional_arrays = '{names}')")
    db.execute("ALTER TABLE t SET (multidimensional_arrays = 'M'); INSERT INTO t TABLE whole")
    with pytest.raises(psycopg.errors.ArraySubscriptError):
        db.execute("ALTER TABLE t RESET (multidimensional_arrays)")

    copy = open_database()()
    dump_and_restore(cluster, db, copy)
    assert texts(copy, "t") == texts(db, "t") == ["(0,{1})", '(1,"{{1},{2}}")']
    assert texts(copy, "whole") == texts(db, "whole")
    copy.execute("ALTER TABLE t DROP m")
    assert (option(copy), option(copy, "part")) == ("", "m")
