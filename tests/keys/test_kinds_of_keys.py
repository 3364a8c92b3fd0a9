"""Each kind of key and index, against heap twins."""

import pytest
from psycopg import errors
from support.dumps import dump_and_restore
from support.indexes import BY_INDEX, index_faults
from support.pipelines import assert_rollup_equals, paused_rollup
from support.queries import column, texts

pytestmark = pytest.mark.usefixtures("either_buffering")


def test_each_index_method(twins, lake):
    conditions = {
        "hash (code)": "code = 7",
        "gin (doc jsonb_path_ops)": """doc @> '{"a": 3}'""",
        "gin (to_tsvector('simple', note))": "to_tsvector('simple', note) @@ 'w5'",
        "gist (span)": "span && '[100,300)'",
        "gist (point(id, code))": "point(id, code) <@ box '(0,0),(900,9)'",
        "spgist (note)": "note ^@ 'w1'",
        "btree (code DESC, id) INCLUDE (note) WHERE id % 2 = 0": "code > 90 AND id % 2 = 0",
        "brin (id)": None,
    }
    fill = """INSERT INTO t SELECT n, n % 100, jsonb_build_object('a', n % 9), int4range(n, n + 9),
                                   'w' || n % 50 FROM generate_series({}, {}) n"""
    twins.same_as_heap("CREATE TABLE t (id int, code int, doc jsonb, span int4range, note text)")
    twins.same_as_heap(fill.format(1, 1500))
    twins.same_as_heap("DELETE FROM t WHERE id % 11 = 0; UPDATE t SET code = 7 WHERE id = 1")
    twins.same_as_heap(";".join(f"CREATE INDEX ON t USING {index}" for index in conditions))
    twins.same_as_heap(fill.format(1501, 3000))
    twins.same_as_heap("DELETE FROM t WHERE id % 13 = 0; UPDATE t SET code = 7 WHERE id % 17 = 0")
    for upkeep in ("ANALYZE t", "VACUUM t", "REINDEX TABLE t"):
        twins.same_as_heap(upkeep)
        assert list(index_faults(lake, "t", filter(None, conditions.values()))) == []
    twins.same_as_heap("SELECT brin_summarize_new_values('t_id_idx') >= 0")
    twins.same_as_heap("SELECT * FROM t WHERE id BETWEEN 5 AND 50")
    twins.same_as_heap(f"{BY_INDEX}; TABLE t ORDER BY point(id, code) <-> '(7.1,7)' LIMIT 3")


def test_exclusion_constraints(twins, lake):
    many = "SELECT n, int4range(n * 10, n * 10 + 5) FROM generate_series({}, {}) n"
    twins.same_as_heap("CREATE TABLE t (id int, span int4range)")
    twins.same_as_heap(f"INSERT INTO t {many.format(1, 300)}; INSERT INTO t VALUES (0, '[11,12)')")
    twins.same_error("ALTER TABLE t ADD EXCLUDE USING gist (span WITH &&)")
    twins.same_as_heap("DELETE FROM t WHERE id = 0")
    twins.same_as_heap("ALTER TABLE t ADD CONSTRAINT apart EXCLUDE USING gist (span WITH &&)")
    twins.same_error("INSERT INTO t VALUES (0, '[11,12)')")
    twins.same_error(f"INSERT INTO t {many.format(301, 900)} UNION ALL VALUES (0, '[8001,8002)')")
    twins.same_as_heap(f"INSERT INTO t {many.format(200, 900)} ON CONFLICT DO NOTHING")
    twins.same_error("UPDATE t SET span = int4range(lower(span), upper(span) + 6)")
    twins.same_as_heap("UPDATE t SET span = int4range(lower(span), upper(span) + 1)")
    twins.same_as_heap("""ALTER TABLE t DROP CONSTRAINT apart,
                          ADD EXCLUDE USING gist (span WITH &&) INITIALLY DEFERRED""")
    twins.same_as_heap("INSERT INTO t VALUES (0, '[11,12)'); DELETE FROM t WHERE id = 1")
    twins.same_error("INSERT INTO t VALUES (0, '[21,22)'); DELETE FROM t WHERE id = 3")
    twins.same_as_heap("TABLE t")
    assert list(index_faults(lake, "t", ["span && '[0,5000)'"])) == []


@pytest.mark.in_duckdb
def test_deferred_keys(twins, lake):
    twins.same_as_heap("""CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, code int UNIQUE);
        CREATE TABLE c (code int REFERENCES t (code) INITIALLY DEFERRED);
        INSERT INTO c SELECT generate_series(1, 600);
        INSERT INTO t SELECT n, n FROM generate_series(1, 600) n""")
    twins.same_as_heap("UPDATE t SET id = id + 1")
    twins.same_error("UPDATE t SET id = id / 2")
    twins.same_error("INSERT INTO t SELECT id, -code FROM t")
    twins.same_as_heap("""SET CONSTRAINTS ALL DEFERRED; INSERT INTO t SELECT id, -code FROM t;
                          UPDATE t SET id = -id WHERE code < 0""")
    twins.same_error("SET CONSTRAINTS ALL DEFERRED; INSERT INTO t VALUES (7, 0); SELECT 1")
    twins.same_as_heap("DELETE FROM t WHERE code = 7; INSERT INTO t VALUES (0, 7)")
    twins.same_error("DELETE FROM t WHERE code > 300")
    twins.same_error("INSERT INTO c SELECT code + 1 FROM c")
    twins.same_as_heap("TABLE t")
    assert list(index_faults(lake, "t", ["id > 0", "code > 0"])) == []


@pytest.mark.in_duckdb
def test_foreign_keys_between_both_kinds_of_table(twins, lake):
    twins.same_as_heap("""
        CREATE TABLE a (id int PRIMARY KEY, boss int REFERENCES a ON DELETE SET NULL);
        CREATE TABLE b (id int PRIMARY KEY REFERENCES a ON DELETE CASCADE ON UPDATE CASCADE)
        USING heap;
        CREATE TABLE c (id int DEFAULT 1 REFERENCES b ON DELETE SET DEFAULT ON UPDATE CASCADE);
        CREATE TABLE d (id int REFERENCES a ON DELETE RESTRICT);
        INSERT INTO a SELECT n, nullif(n / 100, 0) FROM generate_series(1, 400) n;
        INSERT INTO b SELECT id FROM a; INSERT INTO c TABLE b; INSERT INTO d VALUES (9)""")
    for table in "bcd":
        twins.same_error(f"INSERT INTO {table} SELECT id + 400 FROM a")
    for refused in ("DELETE FROM a", "UPDATE a SET id = 0 WHERE id = 9", "TRUNCATE a, b, c"):
        twins.same_error(refused)
    twins.same_as_heap("DELETE FROM a WHERE id IN (2, 300); UPDATE a SET id = -id WHERE id > 390")
    twins.same_error("DELETE FROM a WHERE id = 1")
    twins.same_error("ALTER TABLE a ADD FOREIGN KEY (id) REFERENCES a (boss)")
    twins.same_as_heap("CREATE TABLE e AS SELECT id + 1 AS id FROM a")
    twins.same_error("ALTER TABLE e ADD FOREIGN KEY (id) REFERENCES a")
    twins.same_as_heap("ALTER TABLE e ADD CONSTRAINT k FOREIGN KEY (id) REFERENCES b NOT VALID")
    twins.same_error("ALTER TABLE e VALIDATE CONSTRAINT k")
    twins.same_as_heap("SELECT * FROM a JOIN b USING (id) FULL JOIN c USING (id)")
    twins.same_as_heap("TRUNCATE a CASCADE; INSERT INTO a VALUES (1); TABLE c")


def test_partitions_of_both_kinds(twins, lake):
    twins.same_as_heap("""CREATE TABLE t (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
        CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (0) TO (1000) USING heap;
        CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (1000) TO (2000);
        CREATE TABLE t2 (note text, id int NOT NULL);
        CREATE TABLE c (id int REFERENCES t ON UPDATE CASCADE ON DELETE CASCADE);
        INSERT INTO t SELECT n, md5(n::text) FROM generate_series(500, 1500) n;
        INSERT INTO t2 VALUES ('a', 2000), ('b', 2000); INSERT INTO c VALUES (600), (1100)""")
    twins.same_as_heap("CREATE INDEX ON t (note)")
    twins.same_error("ALTER TABLE t ATTACH PARTITION t2 DEFAULT")
    twins.same_as_heap("DELETE FROM t2 WHERE note = 'b'; ALTER TABLE t ATTACH PARTITION t2 DEFAULT")
    twins.same_as_heap("UPDATE t SET id = id + 1001 WHERE id % 100 = 0")
    twins.same_as_heap("UPDATE t SET id = 1 WHERE id = 1601")
    twins.same_error("UPDATE t SET id = 1001 WHERE id = 501")
    twins.same_as_heap("""INSERT INTO t SELECT generate_series(0, 2500, 2)
                          ON CONFLICT (id) DO UPDATE SET note = upper(t.note)""")
    for upkeep in ("REINDEX TABLE t", "REINDEX TABLE CONCURRENTLY t", "VACUUM t"):
        twins.same_as_heap(upkeep)
    twins.same_as_heap("SELECT * FROM t LEFT JOIN c USING (id)")
    assert list(index_faults(lake, "t", ["id > 0", "note > '8'"])) == []


def test_a_table_changes_its_access_method_with_its_keys(twins, lake):
    twins.same_as_heap("""CREATE TABLE t (id int PRIMARY KEY, tags int[]) USING heap;
        CREATE INDEX ON t USING gin (tags); CREATE TABLE c (id int REFERENCES t ON DELETE CASCADE);
        INSERT INTO t SELECT n, ARRAY[n % 7] FROM generate_series(1, 1500) n;
        INSERT INTO c SELECT generate_series(1, 20)""")
    for step, method in enumerate(["iceberg", "heap", "iceberg"], 1):
        twins.same_as_heap(f"BEGIN; UPDATE t SET tags = '{{1}}' WHERE id = {step + 100}")
        lake.execute(f"ALTER TABLE t SET ACCESS METHOD {method}")
        twins.same_as_heap(f"DELETE FROM t WHERE id = {step}; COMMIT")
        twins.same_as_heap(f"INSERT INTO t VALUES ({-step}, '{{1}}')")
        twins.same_error("INSERT INTO t VALUES (1500)")
        twins.same_as_heap("SELECT * FROM t FULL JOIN c USING (id)")
        assert list(index_faults(lake, "t", ["id < 9", "tags @> '{1}'"])) == []


@pytest.mark.in_duckdb
def test_a_view_that_relies_on_a_key_is_refreshed_concurrently(twins, lake):
    twins.same_as_heap("""CREATE TABLE t (id int PRIMARY KEY, note text); CREATE TABLE c (id int);
        INSERT INTO t SELECT n, 'n' || n % 5 FROM generate_series(1, 900) n;
        INSERT INTO c SELECT n % 800 FROM generate_series(1, 2000) n;
        CREATE MATERIALIZED VIEW v AS
        SELECT t.*, count(*) FROM t JOIN c USING (id) GROUP BY t.id HAVING note <> 'n1';
        CREATE UNIQUE INDEX ON v (id)""")
    for some in ("id = 7", "id % 2 = 0"):
        twins.same_as_heap(f"UPDATE t SET note = 'x' WHERE {some}; DELETE FROM c WHERE id = 9")
        twins.same_as_heap("REFRESH MATERIALIZED VIEW CONCURRENTLY v; TABLE v")
        assert list(index_faults(lake, "v", ["id > 0"])) == []
    twins.same_as_heap("REFRESH MATERIALIZED VIEW v; TABLE v")
    assert list(index_faults(lake, "v", ["id > 0"])) == []
    twins.same_as_heap("SELECT t, upper(note), sum(id) FROM t GROUP BY id ORDER BY 2, 3 LIMIT 9")
    twins.same_as_heap("SELECT note, count(*) FROM t GROUP BY GROUPING SETS ((id), (id, note))")


@pytest.mark.parametrize(
    ("type_", "option", "given", "stored"),
    [
        ("date", "out_of_range_values = 'clamp'", "infinity", "9999-12-31"),
        ("numeric", "unbounded_numeric = 'decimal(9,2)'", "1.004", "1.00"),
        ("numeric", "unbounded_numeric = 'double'", "1.00000000000000000001", "1"),
    ],
    ids=["clamp", "decimal", "double"],
)
@pytest.mark.in_duckdb
def test_a_key_is_of_the_value_as_it_is_stored(lake, type_, option, given, stored):
    lake.execute(f"""CREATE TABLE t (v {type_} PRIMARY KEY, n int) WITH ({option});
        CREATE TABLE source AS SELECT '{given}'::{type_} AS v, 1 AS n;
        CREATE TABLE parent (v {type_} PRIMARY KEY) USING heap;
        INSERT INTO parent SELECT v FROM source;
        CREATE TABLE child (v {type_} REFERENCES parent) WITH ({option})""")
    lake.execute("INSERT INTO t TABLE source")
    for statement in (f"VALUES ('{given}')", f"VALUES ('{stored}')", "TABLE source"):
        with pytest.raises(errors.UniqueViolation):
            lake.execute(f"INSERT INTO t {statement}")
    with pytest.raises(errors.UniqueViolation), lake.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write(f"{given}\t1\n")
    lake.execute("SET statement_timeout = '10s'")
    lake.execute("INSERT INTO t TABLE source ON CONFLICT (v) DO UPDATE SET n = t.n + 1")
    assert texts(lake, "t") == [f"({stored},2)"]
    assert list(index_faults(lake, "t", [f"v = '{stored}'"])) == []
    with pytest.raises(errors.ForeignKeyViolation):
        lake.execute("INSERT INTO child SELECT v FROM source")


@pytest.mark.in_duckdb
def test_a_serializable_insert_fails_at_once(lake, connect):
    other = connect(options="-c search_path=iceberg")
    lake.execute("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int)")
    for insert in ("INSERT INTO b VALUES (1)", "INSERT INTO b SELECT id + 1 FROM a"):
        lake.execute("INSERT INTO a VALUES (1)")
        lake.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT * FROM a WHERE id = 1")
        other.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE b; DELETE FROM a; COMMIT")
        with pytest.raises(errors.SerializationFailure):
            lake.execute(insert)
        lake.execute("ROLLBACK")


def test_a_dump_has_the_changes_that_wait_in_buffers(cluster, lake, open_database):
    totals = "SELECT n % 3 AS k, count(*), max(n) FROM iceberg.t GROUP BY 1"
    lake.execute("""CREATE TABLE t (id int PRIMARY KEY, n int);
        CREATE TABLE c (id int REFERENCES t ON DELETE CASCADE);
        INSERT INTO t SELECT n, n FROM generate_series(1, 50) n; INSERT INTO c VALUES (1), (2)""")
    lake.execute("SET search_path = public, iceberg")
    paused_rollup(lake, "totals", totals, "iceberg")
    lake.execute("ALTER TABLE totals SET (flush_interval = '1h')")
    for change in ("UPDATE t SET n = 100 WHERE id = 4", "DELETE FROM t WHERE id = 50"):
        lake.execute(f"{change}; SELECT lake_iceberg.flush('t')")
        lake.execute("SELECT lake.refresh_rollup('totals')")
    assert_rollup_equals(lake, "totals", totals)
    assert "totals" in column(lake, "SELECT table_name::text FROM lake_table.buffers")
    lake.execute("UPDATE t SET n = n + 1 WHERE id < 9; DELETE FROM t WHERE id = 2")
    copy = open_database()(options="-c search_path=iceberg,public")
    dump_and_restore(cluster, lake, copy)
    copy.execute("SELECT lake.finish_restore()")
    for table in ("t", "c"):
        assert texts(copy, table) == texts(lake, table)
    assert_rollup_equals(copy, "totals", totals)
    assert list(index_faults(copy, "t", ["id > 0"])) == []
    copy.execute("DELETE FROM t WHERE id = 1")
    assert texts(copy, "c") == []
    copy.execute("SELECT lake_iceberg.flush('t')")
    copy.execute("SELECT lake.refresh_rollup('totals')")
    assert_rollup_equals(copy, "totals", totals)
