"""Dates and timestamps that are infinite, or outside the years 1 to 9999."""

import pytest
from support.plans import plan_nodes
from support.readers import open_with_pyiceberg, read_with_pyiceberg

pytestmark = pytest.mark.in_duckdb

TABLE = "CREATE TABLE t (id int, d date, ts timestamp, tz timestamptz, list timestamptz[], s stay)"
TYPE = "CREATE TYPE public.stay AS (since date, until timestamp)"
MOMENTS = ["2024-02-29 12:00", "infinity", "-infinity", "10000-01-01", "0044-03-15 01:00 BC"]
MOMENTS += ["4713-02-25 BC", "294247-01-01", "1969-12-31 23:30"]
INSERT = f"""INSERT INTO t SELECT n, m::date, m::timestamp, m::timestamptz, ARRAY[m::timestamptz],
    (m, m)::stay FROM unnest(ARRAY{MOMENTS}) WITH ORDINALITY u (m, n)"""
QUERIES = [
    "TABLE t",
    "SELECT min(d), max(d), min(ts), max(ts), max(tz), count(DISTINCT tz) FROM t",
    "SELECT id, rank() OVER (ORDER BY ts), lag(d) OVER (ORDER BY id) + 1 FROM t",
    "SELECT id, isfinite(d), isfinite(tz), d < now(), d = ts, ts <= tz, d >= tz FROM t",
    "SELECT id, extract(year FROM d), date_part('epoch', tz), ts::date, tz::time FROM t",
    "SELECT id, date_trunc('month', tz), to_char(ts, 'YYYY-MM'), ts + interval '1 day' FROM t",
    "SELECT extract(year FROM max(tz)), extract(year FROM min(d)) FROM t",
    "SELECT id, extract(year FROM list[1]), (s).since + 1, date_trunc('day', (s).until) FROM t",
    "SELECT extract(epoch FROM unnest(list)) FROM t",
    "SELECT extract(year FROM (array_agg(d ORDER BY id))[2]) FROM t",
    "SELECT id, count(*) OVER (ORDER BY ts RANGE '1 hour' PRECEDING) FROM t WHERE id <> 6",
    "SELECT extract(year FROM x) FROM (SELECT date '2020-01-01' UNION SELECT d FROM t) u (x)",
    "SELECT id FROM t WHERE 'infinity' = ANY (list) OR d IN ('-infinity', '10000-01-01')",
    "SELECT a.id, extract(year FROM p.d) FROM t a JOIN public.plain p USING (d)",
    *(
        f"SELECT id FROM t WHERE {column} {test}"
        for column in ("d", "ts", "tz")
        for test in ("= 'infinity'", "< 'infinity'", "<= '-infinity'", "> '9999-12-31'", "< now()")
    ),
]


def create(twins, options=""):
    twins.heap.execute(TYPE)
    twins.heap.execute(f"CREATE TABLE public.plain AS SELECT unnest(ARRAY{MOMENTS})::date AS d")
    twins.heap.execute(TABLE)
    twins.lake.execute(f"{TABLE} {options and f'WITH ({options})'}")
    twins.same_as_heap("SET TimeZone = 'America/New_York'")


def compare(twins, queries=QUERIES):
    for query in queries:
        twins.same_as_heap(query)


@pytest.mark.parametrize("options", ["", "column_stats_mode = none", "flush_interval = '1h'"])
def test_queries_answer_as_on_heap(twins, options):
    create(twins, options)
    twins.same_as_heap("INSERT INTO t VALUES (0, '2020-01-01', '2020-01-01', '2020-01-01')")
    compare(twins, QUERIES[4:6])  # their plans are now kept for ordinary values
    twins.same_as_heap(f"BEGIN; {INSERT}")
    compare(twins, QUERIES[4:6])
    twins.same_as_heap("COMMIT")
    compare(twins)
    twins.lake.execute("SELECT lake_iceberg.flush('t')")
    compare(twins, QUERIES[4:6])


def test_partitions_and_order(twins):
    options = "partition_by = 'hour(tz), year(ts), bucket(3, ts), day(d), d', sort_by = 'tz'"
    create(twins, options)
    twins.same_as_heap(INSERT)
    compare(twins, [QUERIES[0], *QUERIES[-15:]])
    current = plan_nodes(twins.lake, "SELECT id FROM t WHERE tz = 'infinity'")
    assert [node["Data Files Scanned"] for node in current if "Data Files Scanned" in node] == [1]
    late = open_with_pyiceberg(twins.lake, "t").scan("tz > '2030-01-01T00:00:00+00:00'")
    assert sorted(late.to_arrow()["id"].to_pylist()) == [2, 4, 7]


def test_other_ways_in_and_out(twins, tmp_path_factory):
    create(twins)
    twins.same_as_heap(f"{INSERT}; CREATE TABLE far AS SELECT date '5874897-12-31' AS d")
    update = "UPDATE t SET id = id + 10"
    assert any("Written by the Sidecar" in node for node in plan_nodes(twins.lake, update))
    twins.same_as_heap(f"{update}; CREATE TABLE loaded AS SELECT id, d FROM t")
    for side in (twins.heap, twins.lake):
        with side.cursor().copy("COPY (SELECT id, d FROM t) TO STDOUT") as out:
            text = b"".join(out)
        with side.cursor().copy("COPY loaded FROM STDIN") as into:
            into.write(text * 20_000)
        with side.cursor().copy("COPY t TO STDOUT (FORMAT parquet)") as out:
            parquet = b"".join(out)
        with side.cursor().copy("COPY t FROM STDIN (FORMAT parquet)") as into:
            into.write(parquet)
    twins.same_as_heap("VACUUM FULL t")
    compare(twins, [*QUERIES[:6], "TABLE far", "SELECT d, sum(id) FROM loaded GROUP BY 1"])
    assert len(set(twins.same_as_heap("TABLE t").rows)) == len(MOMENTS)
    days = read_with_pyiceberg(twins.lake, "t")["d"].cast("int32").to_pylist()
    assert (min(days), max(days)) == (1 - 2**31, 2**31 - 1)
