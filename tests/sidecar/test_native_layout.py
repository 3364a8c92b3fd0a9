"""A native copy puts the rows of a period together, and each row keeps its id."""

DAYS = "(date '2020-01-01' + n * 37 % 400)"
LATE = "SELECT count(*), sum(n), min(n) FROM t WHERE day >= '2020-12-01'"


def test_rows_are_ordered_by_the_filtered_date_and_still_change_rightly(twins):
    twins.same_as_heap(
        f"CREATE TABLE t AS SELECT n, {DAYS} AS day FROM generate_series(1, 250000) n"
    )
    twins.same_as_heap("DELETE FROM t WHERE n % 1000 = 0")
    for _ in range(3):
        twins.same_as_heap(LATE)
    twins.lake.execute("SELECT lake_engine.cache_status(true)")
    days = [day for (day,) in twins.lake.execute("SELECT day FROM t LIMIT 1000")]
    assert (max(days) - min(days)).days < 210
    for change in (
        "DELETE FROM t WHERE n % 777 = 0",
        "UPDATE t SET day = day + 300 WHERE n BETWEEN 5000 AND 5100",
        "DELETE FROM t WHERE day = '2020-12-24'",
    ):
        twins.same_as_heap(change)
        twins.same_as_heap(LATE)
    twins.same_as_heap("SELECT day, count(*), sum(n) FROM t GROUP BY 1")


def test_rows_are_ordered_by_a_date_key(db):
    db.execute(f"""CREATE TABLE t USING iceberg AS SELECT n, to_char({DAYS}, 'J')::int AS day_key
                   FROM generate_series(1, 250000) n""")
    for _ in range(4):
        db.execute("SELECT sum(day_key) FROM t")
    db.execute("SELECT lake_engine.cache_status(true)")
    keys = [key for (key,) in db.execute("SELECT day_key FROM t LIMIT 1000")]
    assert max(keys) - min(keys) < 210
