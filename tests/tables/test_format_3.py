"""Tables of format version 3: deletion vectors, row ids and column defaults."""

import pytest
from psycopg import errors
from support.files import snapshot_ids
from support.peers.duckdb_peer import duckdb_peer
from support.queries import column, rows
from support.readers import assert_readers_agree, metadata_location, open_with_pyiceberg

FORMATS = "SELECT DISTINCT file_format FROM lake_iceberg.files('t') WHERE content <> 'DATA'"
DATA_FILES = "SELECT file_path FROM lake_iceberg.files('t') WHERE content = 'DATA' ORDER BY 1"
DEFAULTS = {
    "bool": "false",
    "smallint": "-3",
    "bigint": "7",
    "real": "0.1",
    "float8": "1e-300",
    "numeric(9, 2)": "-1.5",
    "numeric": "12.250",
    "text": "'it''s é'",
    "char(4)": "'ab'",
    "bytea": r"'\x00ff'",
    "uuid": "'f79c3e09-677c-4bbd-a479-3f349cb785e7'",
    "date": "'1960-02-29'",
    "timestamp": "'2024-01-02 03:04:05.5'",
    "timestamptz": "'1969-12-31 23:00+05'",
    "jsonb": """'{"a":[1]}'""",
}


def test_every_reader_sees_through_deletion_vectors(db):
    db.execute("CREATE TABLE t (n int, k int) USING iceberg WITH (partition_by = 'k')")
    db.execute("INSERT INTO t SELECT n, n % 2 FROM generate_series(1, 200) n")
    db.execute("DELETE FROM t WHERE n IN (1, 2)")
    db.execute("ALTER TABLE t SET (format_version = 3)")
    db.execute("DELETE FROM t WHERE n = 3")
    assert sorted(column(db, FORMATS)) == ["PARQUET", "PUFFIN"]
    db.execute("UPDATE t SET n = -n WHERE n BETWEEN 4 AND 9")
    assert column(db, FORMATS) == ["PUFFIN"]
    assert open_with_pyiceberg(db, "t").format_version == 3
    assert_readers_agree(db, "t")
    with duckdb_peer("avro", "iceberg") as duck:
        scan = f"FROM iceberg_scan('{metadata_location(db, 't')}') ORDER BY n"
        assert duck(scan) == rows(db, "TABLE t ORDER BY n")
    for change in ("SET (format_version = 2)", "RESET (format_version)"):
        with pytest.raises(errors.FeatureNotSupported, match="cannot be lowered"):
            db.execute(f"ALTER TABLE t {change}")
    db.execute("VACUUM FULL t")
    assert column(db, FORMATS) == []


@pytest.mark.in_duckdb
def test_a_column_with_a_default_is_added_without_a_rewrite(twins):
    db = twins.lake
    twins.same_as_heap("CREATE TABLE t AS SELECT generate_series(1, 9) AS n")
    db.execute("ALTER TABLE t SET (format_version = 3)")
    db.execute("SELECT lake_iceberg.create_tag('t', 'a')")
    files = column(db, DATA_FILES)
    added = (f"ADD c{n} {t} DEFAULT {d}" for n, (t, d) in enumerate(DEFAULTS.items()))
    twins.same_as_heap(
        f"""BEGIN; INSERT INTO t VALUES (10);
            ALTER TABLE t {", ".join(added)}, ADD needed int NOT NULL DEFAULT 5 CHECK (needed > 0);
            INSERT INTO t (n, c2, c7) VALUES (11, NULL, 'new'); SELECT sum(c6) FROM t"""
    )
    twins.same_as_heap("TABLE t")
    twins.same_as_heap("COMMIT; ALTER TABLE t ALTER c2 SET DEFAULT 8")
    twins.same_as_heap("ALTER TABLE t ALTER c1 TYPE bigint, ALTER c3 TYPE float8")
    assert set(files) < set(column(db, DATA_FILES))
    twins.same_as_heap("SELECT count(*), sum(c6), min(c2) FROM t WHERE c2 = 7 AND c0 IS NOT NULL")
    twins.same_as_heap("SELECT n FROM t WHERE c2 IS NULL")
    field = open_with_pyiceberg(db, "t").schema().find_field("c2")
    assert (field.initial_default, field.write_default) == (7, 8)
    assert_readers_agree(db, "t")
    db.execute("VACUUM FULL t")
    twins.same_as_heap("TABLE t")
    db.execute("SELECT lake_iceberg.rollback_to_tag('t', 'a')")
    twins.heap.execute("DELETE FROM t WHERE n > 9")
    # Iceberg has no form for the first two, and no row can have the last.
    twins.same_as_heap(
        """ALTER TABLE t ADD list int[] DEFAULT '{1}', ADD last date DEFAULT 'infinity',
                         ALTER c5 SET DEFAULT 1e20; TABLE t"""
    )


def test_a_table_of_another_catalog(db, cluster, rest, minio, open_database):
    other = open_database()()
    db.execute("SELECT lake.allow_url(%s)", [rest.url])
    db.execute(
        f"""CREATE SERVER far FOREIGN DATA WRAPPER iceberg_catalog
            OPTIONS (rest_endpoint '{rest.url}', warehouse '{other.info.dbname}',
                     location_prefix '{minio.location()}', enable_vended_credentials 'on');
            CREATE USER MAPPING FOR PUBLIC SERVER far
            OPTIONS (client_id 'postgres', client_secret '{cluster.state.password}');
            CREATE TABLE t (n int) USING iceberg WITH (catalog = 'far', format_version = 3)"""
    )
    db.execute("INSERT INTO t SELECT generate_series(1, 20)")
    db.execute("DELETE FROM t WHERE n = 1")
    other.execute("ALTER TABLE t ADD k int NOT NULL DEFAULT 4")
    db.execute("SELECT lake.refresh_table('t')")
    db.execute("UPDATE t SET n = 21 WHERE n = 2")
    assert column(other, FORMATS) == ["PUFFIN"]
    db.execute("DELETE FROM t WHERE n < 19")
    assert rows(other, "TABLE t ORDER BY n") == [(19, 4), (20, 4), (21, 4)]


@pytest.mark.parametrize("options", ["sort_by = 'k'", "flush_interval = '1h', partition_by = 'k'"])
def test_a_row_keeps_its_id_and_the_change_feed_knows(db, spark, options):
    """`n` is never updated, so it stands for the row."""

    def lineage():
        db.execute("SELECT lake_iceberg.flush('t')")
        with duckdb_peer("avro", "iceberg") as duck:
            scan = f"iceberg_scan('{metadata_location(db, 't')}')"
            found = duck(f"SELECT n, _row_id, _last_updated_sequence_number FROM {scan}")
        assert len({row_id for _, row_id, _ in found}) == len(found)
        return {n: (row_id, sequence) for n, row_id, sequence in found}

    db.execute(f"CREATE TABLE t (n int, k int) USING iceberg WITH ({options})")
    db.execute("INSERT INTO t SELECT n, n % 2 FROM generate_series(1, 40) n")
    db.execute("ALTER TABLE t SET (format_version = 3)")
    db.execute("INSERT INTO t SELECT n, n % 2 FROM generate_series(41, 80) n")
    first, start = lineage(), snapshot_ids(db, "t")[-1]
    db.execute("UPDATE t SET k = k + 1 WHERE n IN (1, 41); UPDATE t SET k = k + 1 WHERE n = 1")
    db.execute("DELETE FROM t WHERE n BETWEEN 20 AND 60 AND n <> 41")
    db.execute("SELECT lake_iceberg.flush('t')")
    db.execute("VACUUM FULL t")
    db.execute("SELECT lake_iceberg.create_branch('t', 'b')")
    db.execute("SET LOCAL pglake.branch = 'b'; UPDATE t SET k = 9 WHERE n IN (1, 2)")
    db.execute("INSERT INTO t VALUES (81, 0)")
    db.execute("SELECT lake_iceberg.publish_branch('t', 'b')")
    last = lineage()
    assert {n for n in last if n in first and last[n][0] != first[n][0]} == set()
    assert {n for n in last if last[n] != first.get(n)} == {1, 2, 41, 81}
    changes = f"SELECT change, (data).n FROM lake_iceberg.changes(NULL::t, {start})"
    expected = [(f"update_{side}", n) for side in ("before", "after") for n in (1, 2, 41)]
    expected += [("insert", 81), *(("delete", n) for n in range(20, 61) if n != 41)]
    assert sorted(rows(db, changes)) == sorted(expected)
    assert_readers_agree(db, "t")
