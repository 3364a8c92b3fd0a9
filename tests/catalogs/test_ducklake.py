"""DuckDB attaches the tables as a DuckLake catalog, and reads what Postgres reads."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.peers.duckdb_peer import DuckDbError, duckdb_peer


@pytest.fixture(scope="module")
def peer():
    with duckdb_peer("ducklake", "postgres_scanner") as sql:
        yield sql


@pytest.fixture
def attach(peer, cluster, db):
    def attach(role="postgres", options=", READ_ONLY"):
        url = f"ducklake:postgres:{cluster.login_url(db, role)}"
        peer(f"ATTACH '{url}' AS lake (METADATA_SCHEMA 'lake_ducklake'{options})")
        return peer

    yield attach
    peer("DETACH DATABASE IF EXISTS lake")


def assert_same(duck, db, query):
    expected = db.execute(query.format(t="public.t")).fetchall()
    assert duck(query.format(t="lake.public.t")) == expected, query


def test_a_plain_numeric_is_a_decimal_while_it_can_be(attach, db):
    duck, query = attach(), "SELECT typeof(max(v)), max(v)::DOUBLE FROM lake.public.t"
    db.execute("CREATE TABLE t (v numeric) USING iceberg; INSERT INTO t VALUES (99.5), (2575.50)")
    assert duck(query) == [("DECIMAL(38,20)", 2575.5)]
    db.execute("INSERT INTO t VALUES (1e30)")
    assert duck(query)[0][0] == "VARCHAR"
    assert duck("SELECT max(v::DOUBLE), count(v) FROM lake.public.t") == [(1e30, 3)]


def test_one_attachment_follows_every_change(attach, db):
    duck = attach()
    db.execute(
        "CREATE TABLE t (id int, note text) USING iceberg WITH (partition_by = 'bucket(2, id)')"
    )
    for change in [
        "INSERT INTO t SELECT i, 'n' || i FROM generate_series(1, 200) i",
        "DELETE FROM t WHERE id % 50 = 0",
        "UPDATE t SET note = NULL WHERE id % 61 = 0",
        "ALTER TABLE t RENAME note TO label",
        "ALTER TABLE t ADD note text, ADD tier int DEFAULT 7, ALTER id TYPE bigint",
        "ALTER TABLE t DROP label",
        "INSERT INTO t VALUES (1e10, 'large')",
        "VACUUM FULL t",
        "TRUNCATE t",
    ]:
        db.execute(change)
        assert_same(duck, db, "SELECT * FROM {t} ORDER BY id")
        assert_same(duck, db, "SELECT count(*) FROM {t}")
    db.execute("DROP TABLE t")
    with pytest.raises(DuckDbError, match="does not exist"):
        duck("FROM lake.public.t")


def test_a_transaction_keeps_its_snapshot(attach, db):
    db.execute("CREATE TABLE t USING iceberg AS SELECT 1 AS id")
    duck = attach()
    duck("BEGIN")
    assert duck("FROM lake.public.t") == [(1,)]
    db.execute("UPDATE t SET id = 2")
    assert duck("FROM lake.public.t") == [(1,)]
    duck("COMMIT")
    assert duck("FROM lake.public.t") == [(2,)]


def test_types(attach, db):
    db.execute("CREATE TYPE pair AS (a int, b text[])")
    db.execute("""CREATE TABLE t USING iceberg AS SELECT true, 1.5::real r, 'NaN'::float8 > 0 AS n,
        1.25::numeric(9,2) d, 1.250 AS u, '\\x41'::bytea, md5('')::uuid, date '2024-02-29',
        time '01:02:03', timestamp '2024-01-01 10:00', timestamptz '2024-01-01 10:00+02',
        interval '1 day', '{"a": 1}'::jsonb, ARRAY[(1, '{x,NULL}')::pair] pairs""")
    db.execute("ALTER TYPE pair RENAME ATTRIBUTE a TO z")
    assert attach()("SELECT COLUMNS(*)::VARCHAR FROM lake.public.t")[0] == (
        *("true", "1.5", "true", "1.25", "1.25" + "0" * 18, "A"),
        "d41d8cd9-8f00-b204-e980-0998ecf8427e",
        *("2024-02-29", "01:02:03", "2024-01-01 10:00:00", "2024-01-01 08:00:00+00"),
        *("{'months': 0, 'days': 1, 'microseconds': 0}", '{"a": 1}', "[{'z': 1, 'b': [x, NULL]}]"),
    )


def test_pruning_loses_no_row(attach, db):
    values = {
        "i bigint": ["-5", "0", "7", "9007199254740993"],
        "d numeric(20,3)": ["-0.001", "1.5", "12345678901234567.891"],
        "f float8": ["'-1'", "'2.5'", "'NaN'"],
        "s text": ["''", "'a'", "'é'", f"'{'z' * 40}'"],
        "day date": ["'0001-01-01'", "'1969-12-31'", "'9999-12-31'"],
        "at timestamptz": ["'1969-12-31 23:59:59.999999+00'", "'9999-01-01 00:00:00.000001+00'"],
    }
    chance = random.Random(2)
    db.execute(f"CREATE TABLE t (id serial, {', '.join(values)}) USING iceberg")
    for _ in range(6):
        rows = [[chance.choice([*each, "NULL"]) for each in values.values()] for _ in range(2)]
        db.execute(
            f"INSERT INTO t VALUES {', '.join(f'(DEFAULT, {chr(44).join(r)})' for r in rows)}"
        )
    db.execute("INSERT INTO t (day) VALUES ('0044-03-15 BC')")
    duck = attach()
    for declaration, choices in values.items():
        column = f'"{declaration.split()[0]}"'
        tests = [f"{operator} {chance.choice(choices)}" for operator in ("=", "<", ">=")]
        for test in (*tests, "IS NULL", "IS NOT NULL"):
            assert_same(duck, db, f"SELECT id FROM {{t}} WHERE {column} {test} ORDER BY id")
    ((_, plan),) = duck("EXPLAIN ANALYZE SELECT s FROM lake.public.t WHERE id = 3")
    assert "Total Files Read: 1" in plan


def test_files_added_in_place(attach, db, cluster):
    folder = cluster.scratch_folder()
    db.execute("CREATE TABLE t (id bigint, tags text[]) USING iceberg")
    duck = attach()
    for name, columns in [("a", {"tags": [["x"]], "id": [1]}), ("b", {"id": [2]})]:
        pq.write_table(pa.table(columns), folder / f"{name}.parquet")
        db.execute("SELECT lake_iceberg.add_files('t', %s)", [f"{folder}/{name}.parquet"])
        assert_same(duck, db, "SELECT * FROM {t} ORDER BY id")
    db.execute("ALTER TABLE t RENAME id TO key")
    assert duck("SELECT key FROM lake.public.t ORDER BY key") == [(1,), (2,)]


def test_only_whole_and_unambiguous_tables_are_shown(attach, db):
    db.execute("CREATE ROLE duck_reader; CREATE SCHEMA closed")
    for name in ("open", "secret", "columns", "policy", "closed.t", "twin", '"Twin"'):
        db.execute(f"CREATE TABLE {name} USING iceberg AS SELECT 1 AS id")
    db.execute("""CREATE TABLE cased (a int, "A" int) USING iceberg;
        GRANT SELECT ON open, policy, closed.t, twin, "Twin", cased TO duck_reader;
        GRANT SELECT (id) ON columns TO duck_reader;
        ALTER TABLE policy ENABLE ROW LEVEL SECURITY""")
    duck = attach("duck_reader")
    listing = "SELECT table_name FROM duckdb_tables() WHERE database_name = 'lake'"
    assert duck(listing) == [("open",)]
    assert duck("FROM lake.public.open") == [(1,)]
    db.execute('REVOKE SELECT ON open, twin, "Twin", cased FROM duck_reader')
    assert duck(listing) == []
    db.execute("SET ROLE duck_reader")
    for view in ("data_file", "file_column_stats", "table_stats", "column"):
        assert db.execute(f"TABLE lake_ducklake.ducklake_{view}").fetchall() == []


def test_not_even_a_superuser_can_write(attach, db):
    db.execute("CREATE TABLE t USING iceberg AS SELECT generate_series(1, 100) AS id")
    duck = attach(options="")
    for change in [
        "INSERT INTO lake.public.t VALUES (0)",
        "INSERT INTO lake.public.t FROM range(1000)",
        "DELETE FROM lake.public.t",
        "DELETE FROM lake.public.t WHERE id = 1",
        "DROP TABLE lake.public.t",
    ]:
        with pytest.raises(DuckDbError):
            duck(change)
    assert duck("SELECT sum(id) FROM lake.public.t") == [(5050,)]
    tables = "SELECT FROM pg_tables WHERE schemaname = 'lake_ducklake'"
    assert db.execute(tables).fetchall() == []
