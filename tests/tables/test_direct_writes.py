"""Writes that stay inside the sidecar do what those that pass through Postgres do."""

import pytest
from support.plans import plan_nodes

SOURCE = """
CREATE TYPE pair AS (a int, b text);
CREATE TABLE source (id int, gone int, price numeric(8,2), free numeric, note varchar(9), day date,
  key uuid, tags text[], pair pair, span interval, doc jsonb);
ALTER TABLE source DROP gone;
INSERT INTO source SELECT n, n / 8.0, n * 0.50, nullif('n' || n % 5, 'n0'), date '2024-01-01' + n,
  md5(n::text)::uuid, ARRAY['x', n::text], (n, 'b')::pair, n * interval '1 hour', '{"b": 1, "a": 2}'
FROM generate_series(1, 200) n;
CREATE TABLE t (LIKE source);
CREATE TABLE names USING heap AS SELECT 'n1' AS note
"""


def stays_in_sidecar(connection, statement):
    return any("Written by the Sidecar" in node for node in plan_nodes(connection, statement))


def test_writes_that_stay_in_the_sidecar(twins):
    twins.same_as_heap(SOURCE)
    for statement in (
        "INSERT INTO t SELECT * FROM source WHERE id > 20",
        "INSERT INTO t (note, id, free) SELECT note, count(*), sum(price) FROM t GROUP BY 1",
        "INSERT INTO t (id) SELECT id FROM source JOIN names USING (note) ORDER BY id DESC",
        "UPDATE t SET price = price + 1, note = 'new' WHERE id % 3 = 0",
        "UPDATE t SET id = id + 1 WHERE note = 'new' AND day < current_date",
        "UPDATE t SET id = 0 WHERE id < 0",
        "CREATE TABLE sums AS SELECT note, sum(price) AS total, max(day) FROM t GROUP BY 1",
        "CREATE TABLE copy AS TABLE t",
        "CREATE MATERIALIZED VIEW kept AS SELECT id, key FROM t",
    ):
        assert stays_in_sidecar(twins.lake, statement), statement
        twins.same_as_heap(statement)
        twins.same_as_heap("TABLE t")
    twins.same_as_heap("TABLE sums")
    twins.same_as_heap("TABLE copy")
    twins.same_as_heap("DELETE FROM t WHERE id > 50; REFRESH MATERIALIZED VIEW kept")
    twins.same_as_heap("TABLE kept")


def test_what_only_postgres_can_check_or_compute(twins):
    twins.same_as_heap(SOURCE)
    twins.same_as_heap(
        """CREATE DOMAIN small AS int CHECK (VALUE < 100);
        CREATE TABLE strict (id int2 NOT NULL, note varchar(1), price numeric(3,1));
        CREATE TABLE checked (id int CHECK (id < 100)); CREATE TABLE domained (id small);
        CREATE TABLE derived (id int, n serial, twice int GENERATED ALWAYS AS (id * 2) STORED)"""
    )
    for statement in (
        "INSERT INTO strict SELECT nullif(id, 150) FROM source",
        "INSERT INTO strict SELECT id * 200 FROM source",
        "INSERT INTO strict SELECT id, note FROM source",
        "INSERT INTO strict SELECT id, NULL, price * 9 FROM source",
        "INSERT INTO checked SELECT id FROM source",
        "INSERT INTO domained SELECT id FROM source",
        "UPDATE source SET id = 1 / (id - 150)",
    ):
        twins.same_error(statement)
    twins.same_as_heap("INSERT INTO strict SELECT id, NULL, price FROM source")
    twins.same_as_heap("INSERT INTO derived SELECT id FROM source ORDER BY id")
    twins.same_as_heap("UPDATE derived SET id = -id")
    for table in ("strict", "derived", "source"):
        twins.same_as_heap(f"TABLE {table}")


def test_a_not_null_that_only_new_rows_must_meet(twins):
    if twins.lake.info.server_version < 180000:
        pytest.skip("NOT NULL ... NOT VALID came with Postgres 18")
    twins.same_as_heap("CREATE TABLE t AS SELECT NULL::int AS id")
    twins.same_as_heap("ALTER TABLE t ADD CONSTRAINT filled NOT NULL id NOT VALID")
    twins.same_error("INSERT INTO t TABLE t")


def test_a_date_far_in_the_future(twins):
    twins.same_as_heap(SOURCE)
    twins.same_as_heap("INSERT INTO t (day) SELECT day + 4000000 FROM source; SELECT day FROM t")


def test_they_roll_back_and_mix_with_other_writes(twins):
    twins.same_as_heap("CREATE TABLE t (id int NOT NULL); BEGIN")
    twins.same_as_heap("INSERT INTO t SELECT generate_series(1, 40000)")
    twins.same_as_heap("SAVEPOINT s; INSERT INTO t SELECT -id FROM t; UPDATE t SET id = id + 1")
    twins.same_as_heap("ROLLBACK TO s")
    twins.same_error("UPDATE t SET id = nullif(id, 39999)")
    twins.same_as_heap("ROLLBACK TO s; INSERT INTO t VALUES (7); ALTER TABLE t ADD note text")
    twins.same_as_heap("INSERT INTO t SELECT id, 'again' FROM t WHERE id < 9")
    twins.same_as_heap("DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (8); COMMIT")
    twins.same_as_heap("SELECT note, count(*), sum(id) FROM t GROUP BY 1")


def test_a_number_that_overflows_when_it_is_scaled(twins):
    twins.same_as_heap("CREATE TABLE source AS SELECT 355::numeric(20, 0) AS a, 355 AS b")
    twins.same_as_heap("CREATE TABLE t (n numeric(38, 36))")
    for name in "ab":
        twins.same_error(f"INSERT INTO t SELECT {name} FROM source")
    twins.same_as_heap("TABLE t")
