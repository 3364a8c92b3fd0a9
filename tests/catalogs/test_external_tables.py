"""Foreign tables on the metadata files of tables that Spark and pyiceberg wrote."""

import gzip
import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from io import BytesIO
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import errors, sql
from pyiceberg.catalog.sql import SqlCatalog
from support.peers.legacy_parquet import register, replace_keeping_size, write_with_signed_bounds
from support.queries import column
from support.readers import S3_PROPERTIES, as_postgres_rows

from pglake.iceberg import vectors
from pglake_sidecar.metadata.file_sets import FileSet

MERGE_ON_READ = """'write.delete.mode' = 'merge-on-read', 'write.update.mode' = 'merge-on-read',
                   'write.delete.granularity' = 'partition'"""


def attach(db, path, columns=""):
    db.execute("DROP FOREIGN TABLE IF EXISTS t")
    statement = f"CREATE FOREIGN TABLE t ({columns}) SERVER pg_lake OPTIONS (path {{}})"
    db.execute(sql.SQL(statement).format(str(path)))


class SparkTable:
    def __init__(self, spark, db, folder):
        self.spark, self.db, self.folder = spark, db, folder
        self.name = f"{db.info.dbname}.t"
        spark.add_catalog(db.info.dbname, type="hadoop", warehouse=f"file:{folder}")

    def run(self, *statements):
        for statement in statements:
            rows = self.spark.sql(statement.replace("$t", self.name))
        return rows

    def metadata(self):
        paths = self.folder.glob("t/metadata/v*.metadata.json")
        return max(paths, key=lambda path: int(path.name[1:].partition(".")[0]))

    def assert_postgres_agrees(self):
        attach(self.db, self.metadata())
        expected = as_postgres_rows(self.db, "t", self.run("SELECT * FROM $t"))
        assert sorted(column(self.db, "SELECT t::text FROM t")) == expected
        assert column(self.db, "SELECT count(*) FROM t") == [len(expected)]


@pytest.fixture
def table(spark, db, cluster):
    return SparkTable(spark, db, cluster.scratch_folder())


@pytest.fixture
def written(cluster):
    """Makes a table with pyiceberg, and returns its metadata as an editor has left it."""
    folder = cluster.scratch_folder()
    catalog = SqlCatalog("c", uri="sqlite://", warehouse=f"file://{folder}")
    catalog.create_namespace("n")

    def written(rows, edit=lambda metadata, table: None):
        table = catalog.create_table("n.t", rows.schema)
        table.append(rows)
        path = Path(table.metadata_location.removeprefix("file://"))
        metadata = json.loads(path.read_text())
        edit(metadata, table)
        path.write_text(json.dumps(metadata))
        return path

    yield written
    catalog.close()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_table_with_a_history(db, table, version):
    deletes = f", {MERGE_ON_READ}" if version > 1 else ""
    table.run(
        f"""CREATE TABLE $t (id int, kind string, price decimal(5,2), at timestamp, gone float)
            USING iceberg PARTITIONED BY (kind) TBLPROPERTIES ('format-version' = '{version}',
            'write.metadata.compression-codec' = 'gzip' {deletes})""",
        "INSERT INTO $t SELECT id, id % 2, id / 4, timestamp_seconds(id * 9999), id FROM range(30)",
        "INSERT INTO $t SELECT id, nullif(id % 3, 2), id / 4, NULL, NULL FROM range(30, 60)",
        "DELETE FROM $t WHERE id % 7 = 3",
        "ALTER TABLE $t RENAME COLUMN price TO cost",
        "ALTER TABLE $t ALTER COLUMN id TYPE bigint",
        "ALTER TABLE $t DROP COLUMN gone",
        "ALTER TABLE $t ADD COLUMN gone binary",
        "ALTER TABLE $t REPLACE PARTITION FIELD kind WITH truncate(20, id)",
        "UPDATE $t SET gone = X'00ff' WHERE id IN (4, 45)",
    )
    formats = {row["file_format"] for row in table.run("SELECT * FROM $t.delete_files")}
    assert formats == {1: set(), 2: {"PARQUET"}, 3: {"PUFFIN"}}[version]
    table.assert_postgres_agrees()
    assert column(db, "SELECT id FROM t WHERE kind = '1' AND id < 8 ORDER BY 1") == [1, 5, 7]
    plan = "\n".join(column(db, "EXPLAIN VERBOSE SELECT * FROM t WHERE id = 1000"))
    assert "Data Files Scanned: 0" in plan


def test_equality_deletes_reach_older_rows_alone(db, table):
    rng = random.Random(1)
    table.run("CREATE TABLE $t (a int, b string, c int) USING iceberg")
    for step in range(3):
        rows = (
            f"({rng.randrange(5)}, {rng.choice(['NULL', '1', '2'])}, {step})" for _ in range(20)
        )
        table.run(f"INSERT INTO $t VALUES {', '.join(rows)}")
        keys = [{"a": rng.randrange(5), "b": b} for b in (None, "1")]
        table.spark.delete_equal(table.name, keys if step else [{"a": 0}])
    table.assert_postgres_agrees()
    kept = column(db, "SELECT a FROM t ORDER BY 1")
    assert len(kept) < 60

    table.run("ALTER TABLE $t DROP COLUMN b")
    attach(db, table.metadata())
    assert column(db, "SELECT a FROM t ORDER BY 1") == kept


def test_nested_types(db, table):
    table.run(
        """CREATE TABLE $t (id int, s struct<a: int, inner: struct<b: string>>,
                            m map<string, struct<x: int>>, ll array<array<int>>) USING iceberg""",
        """INSERT INTO $t VALUES
           (1, (1, struct('b')), map('k', struct(5)), array(array(1, 2), NULL)),
           (2, NULL, NULL, NULL)""",
        "ALTER TABLE $t RENAME COLUMN s.inner.b TO c",
        "ALTER TABLE $t RENAME COLUMN m.value.x TO y",
    )
    attach(db, table.metadata())
    assert db.execute("SELECT s::text, m::text, ll::text FROM t ORDER BY id").fetchall() == [
        ('(1,"(b)")', '{"(k,\\"(5)\\")"}', '{"(\\"{1,2}\\")",()}'),
        (None, None, None),
    ]
    query = "SELECT ((s).inner).c, (value).y FROM t, unnest(m) WHERE key = 'k'"
    assert db.execute(query).fetchall() == [("b", 5)]


def test_migrated_files_have_neither_ids_nor_partition_columns(db, table):
    source = table.folder / "source"
    rows = {"id": [1, 2], "s": [{"a": 1}, None], "day": [date(2020, 1, 1), date(2020, 1, 2)]}
    pq.write_to_dataset(pa.table(rows), source, ["day"])
    table.run(
        "CREATE TABLE $t (id long, s struct<a: long>, day date) USING iceberg PARTITIONED BY (day)",
        f"CALL {db.info.dbname}.system.add_files('t', '`parquet`.`{source}`')",
        "ALTER TABLE $t RENAME COLUMN s.a TO b",
        "INSERT INTO $t VALUES (3, struct(3), DATE '2020-01-02')",
    )
    table.assert_postgres_agrees()
    assert column(db, "SELECT id FROM t WHERE day = '2020-01-02' ORDER BY 1") == [2, 3]


def test_other_file_formats_are_refused(db, table):
    table.run(
        "CREATE TABLE $t (id int) USING iceberg TBLPROPERTIES ('write.format.default' = 'avro')",
        "INSERT INTO $t VALUES (1)",
    )
    attach(db, table.metadata())
    with pytest.raises(errors.FeatureNotSupported, match="AVRO files"):
        db.execute("TABLE t")


def add_columns(metadata, *columns):
    fields = metadata["schemas"][0]["fields"]
    for number, each in enumerate(columns, 100):
        fields.append({"id": number, "name": f"c{number}", "required": False} | each)
    metadata |= {"format-version": 3, "last-column-id": 200}


def test_defaults(db, written):
    defaults = [
        ("string", "it's", "it's"),
        ("decimal(9,2)", "-14.20", Decimal("-14.20")),
        ("timestamptz", "2017-11-16T22:31:08+00:00", datetime(2017, 11, 16, 22, 31, 8, tzinfo=UTC)),
        ("fixed[2]", "00FF", b"\0\xff"),
        ("boolean", False, False),
        ("unknown", None, None),
    ]
    columns = [{"type": type_, "initial-default": stored} for type_, stored, _ in defaults]
    attach(db, written(pa.table({"id": [1]}), lambda metadata, _: add_columns(metadata, *columns)))
    assert db.execute("TABLE t").fetchall() == [(1, *(value for *_, value in defaults))]


@pytest.mark.no_pyiceberg_check
def test_a_structs_default_is_that_of_its_members(db, written):
    members = [
        {"id": 150, "name": "a", "required": False, "type": "int", "initial-default": 7},
        {"id": 151, "name": "b", "required": False, "type": "string"},
    ]
    struct = {"type": {"type": "struct", "fields": members}, "initial-default": {}}
    path = written(pa.table({"id": [1]}), lambda metadata, _: add_columns(metadata, struct))
    attach(db, path)
    assert column(db, "SELECT t::text FROM t WHERE (c100).a = 7") == ['(1,"(7,)")']
    db.execute("DROP FOREIGN TABLE t; DROP TYPE t_c100")
    register(db, f"file://{path}")
    db.execute("INSERT INTO t VALUES (2, NULL)")
    for statement in ("ALTER TABLE t ADD d int", "VACUUM FULL t"):
        db.execute(statement)
        assert column(db, "SELECT c100::text FROM t ORDER BY id") == ["(7,)", None]


def edit_avro(url, edit):
    """`edit` gets the schema's fields by name, and the only record."""
    path = Path(url.removeprefix("file://"))
    reader = fastavro.reader(BytesIO(path.read_bytes()))
    (record,), schema = reader, reader.writer_schema
    edit({field["name"]: field for field in schema["fields"]}, record)
    with path.open("wb") as out:
        fastavro.writer(out, schema, [record])


def test_the_nulls_of_bigquerys_manifests_and_of_format_1s_lists(db, written):
    def without_partition(fields, entry):
        (field,) = (f for f in fields["data_file"]["type"]["fields"] if f["name"] == "partition")
        field["type"], entry["data_file"]["partition"] = "null", None

    def without_counts(fields, manifest):
        for name in (name for name in fields if name.endswith("_count")):
            fields[name]["type"], manifest[name] = ["null", "long"], None

    def edit(_, table):
        (manifest,) = table.current_snapshot().manifests(table.io)
        edit_avro(manifest.manifest_path, without_partition)
        edit_avro(table.current_snapshot().manifest_list, without_counts)

    register(db, f"file://{written(pa.table({'id': [1]}), edit)}")
    db.execute("INSERT INTO t VALUES (2)")
    assert column(db, "TABLE t ORDER BY 1") == [1, 2]
    db.execute("VACUUM FULL t")


def test_a_manifest_with_wrong_sizes(db, minio):
    catalog = SqlCatalog("c", uri="sqlite://", warehouse=minio.location(), **S3_PROPERTIES)
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", pa.schema([("id", pa.int64())]))
    for number in range(2):
        table.append(pa.table({"id": [number]}))
    catalog.close()
    for task, padding in zip(table.scan().plan_files(), (0, 9999), strict=True):
        rows = pq.read_table(table.io.new_input(task.file.file_path).open())
        with table.io.new_output(task.file.file_path).create(overwrite=True) as out:
            rows = rows.replace_schema_metadata({"padding": " " * padding})
            pq.write_table(rows, out, store_schema=bool(padding))
    attach(db, table.metadata_location)
    assert column(db, "TABLE t ORDER BY 1") == [0, 1]


@pytest.mark.in_duckdb
def test_only_the_footers_that_a_query_needs_are_read(db, cluster):
    folder = cluster.scratch_folder()
    catalog = SqlCatalog("c", uri="sqlite://", warehouse=f"file://{folder}")
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", pa.schema([("id", pa.int64()), ("name", pa.string())]))
    for number, name in enumerate("xyz"):
        table.append(pa.table({"id": [number], "name": [name]}))
    for task in table.scan("id < 2").plan_files():
        Path(task.file.file_path.removeprefix("file://")).unlink()
    attach(db, table.metadata_location)
    assert column(db, "SELECT id FROM t WHERE name = 'z'") == [2]

    # The manifest has the bounds of an imported file as its writer found them.
    pq.write_table(pa.table({"name": ["b", "c", "d"]}), old := folder / "old.parquet")
    table.add_files([f"file://{old}"])
    catalog.close()
    size, names = old.stat().st_size, (["a", "b", "é"], "é".encode(), b"b")
    replace_keeping_size(old, write_with_signed_bounds(old, name=names).read_bytes(), size)
    attach(db, table.metadata_location)
    for name in "aéa":
        query = "SELECT name FROM t WHERE name = %s AND (id > 1 OR id IS NULL)"
        assert column(db, query, name) == [name]
    with pytest.raises(errors.UndefinedFile):
        db.execute("TABLE t")


def test_nanoseconds_are_rounded_down(db, written):
    def retype(metadata, table):
        (task,) = table.scan().plan_files()
        moments = pa.array([-1, 1999], pa.timestamp("ns", "UTC"))
        schema = pa.schema([pa.field("at", moments.type, metadata={"PARQUET:field_id": "1"})])
        path = Path(task.file.file_path.removeprefix("file://"))
        pq.write_table(pa.table([moments], schema=schema), path, store_schema=False)
        # Padded before its footer, to the size that the manifest gives.
        data = path.read_bytes()
        footer = data[-int.from_bytes(data[-8:-4], "little") - 8 :]
        body = data.removesuffix(footer).ljust(task.file.file_size_in_bytes - len(footer))
        path.write_bytes(body + footer)
        metadata["schemas"][0]["fields"][0]["type"] = "timestamptz_ns"
        add_columns(metadata)

    attach(db, written(pa.table({"at": [-1, 1999]}), retype))
    micros = "SELECT (extract(epoch FROM at) * 1e6)::int FROM t"
    assert column(db, f"{micros} ORDER BY 1") == [-1, 1]
    assert column(db, f"{micros} WHERE at < '1970-01-01 00:00+00'") == [-1]


def test_the_oldest_metadata_and_a_replaced_file(db, written):
    path = written(pa.table({"id": [1, 2]}))
    attach(db, path)
    assert column(db, "TABLE t") == [1, 2]
    metadata = json.loads(path.read_text())
    oldest = {"format-version": 1, "schema": metadata["schemas"][0], "partition-spec": []}
    path.write_bytes(gzip.compress(json.dumps(oldest).encode()))
    assert column(db, "TABLE t") == []

    (snapshot,) = metadata["snapshots"]
    manifests = [str(file) for file in path.parent.glob("*-m0.avro")]
    snapshots = [{"snapshot-id": snapshot["snapshot-id"], "manifests": manifests}]
    current = {"snapshots": snapshots, "current-snapshot-id": snapshot["snapshot-id"]}
    path.write_text(json.dumps(oldest | current))
    assert column(db, "TABLE t") == [1, 2]


def test_what_cannot_be_read_is_named(db, written):
    path = written(pa.table({"id": [1]}), lambda m, _: add_columns(m, {"type": "tensor"}))
    with pytest.raises(errors.FeatureNotSupported, match='"c100" has type tensor'):
        attach(db, path)
    attach(db, path, "id bigint")
    assert column(db, "TABLE t") == [1]
    for columns, error in (("id int", errors.DatatypeMismatch), ("no int", errors.UndefinedColumn)):
        attach(db, path, columns)
        with pytest.raises(error):
            db.execute("TABLE t")
    for text, error in (
        ('{"format-version": 4}', errors.FeatureNotSupported),
        ('{"format-version": 2}', errors.DataCorrupted),
    ):
        path.write_text(text)
        with pytest.raises(error):
            db.execute("TABLE t")


def test_a_damaged_deletion_vector_is_noticed():
    with pytest.raises(ValueError, match="checksum"):
        vectors.positions(bytes.fromhex("0000000c" + "d1d33964" + "00" * 12))


def test_metadata_at_a_url_opens_no_server_file(db, connect, written, minio):
    catalog = SqlCatalog("c", uri="sqlite://", warehouse=f"s3a://{minio.bucket}/w", **S3_PROPERTIES)
    catalog.create_namespace(db.info.dbname)
    table = catalog.create_table((db.info.dbname, "t"), pa.schema([("id", pa.int64())]))
    table.append(pa.table({"id": [1]}))
    db.execute("CREATE ROLE reads_urls IN ROLE lake_read; GRANT ALL ON SCHEMA public TO reads_urls")
    reader = connect("reads_urls")
    attach(reader, table.metadata_location)
    assert column(reader, "TABLE t") == [1]

    secret = written(pa.table({"id": [2]})).parent.with_name("secret.parquet")
    pq.write_table(pa.table({"id": [7]}), secret)
    table.add_files([str(secret)])
    catalog.close()
    attach(reader, table.metadata_location)
    db.execute("ALTER FOREIGN TABLE t OWNER TO postgres")
    assert column(db, "TABLE t ORDER BY 1") == [1, 7]
    db.execute("ALTER FOREIGN TABLE t OWNER TO reads_urls")
    for connection in (reader, db):  # the owner's rights count, whoever asks
        with pytest.raises(errors.InsufficientPrivilege, match="server file"):
            connection.execute("TABLE t")


@pytest.mark.parametrize("seed", range(20))
def test_derived_versions_apply_deletes_as_the_specification_does(seed):
    rng, live, files = random.Random(seed), {}, FileSet()
    for sequence in range(1, 15):
        added = []
        for number in range(rng.randrange(4)):
            content, spec = rng.choice([0, 0, 1, 2]), rng.randrange(2)
            partition = [{"source": 1, "transform": "identity", "value": rng.randrange(2)}][:spec]
            file = {"path": f"{sequence}-{number}", "content": content, "partition": partition}
            # A compaction may give its files an earlier number.
            file |= {"spec_id": spec, "sequence": rng.randint(1, sequence), "first_row": 0}
            added.append(file | {"keys": []} if content == 2 else file)
        removed = rng.sample(sorted(live), min(len(live), rng.randrange(2)))
        live = {f["path"]: f for f in [*live.values(), *added] if f["path"] not in removed}
        files = files.changed(added, removed)
        for data in files.data:
            expected = {
                file["path"]
                for file in live.values()
                if file["content"] == 1
                and file["sequence"] >= data["sequence"]
                and file["partition"] == data["partition"]
            } | {
                file["path"]
                for file in live.values()
                if file["content"] == 2
                and file["sequence"] > data["sequence"]
                and file["partition"] in ([], data["partition"])
            }
            for version in (files, FileSet(live.values())):
                assert {f["path"] for f in version.deletes.get(data["path"], ())} == expected


def test_files_without_field_ids_need_a_name_mapping(db, cluster):
    folder = cluster.scratch_folder()
    rows = pa.table({"a": [1, 2]})
    pq.write_table(rows, folder / "plain.parquet")
    catalog = SqlCatalog("c", uri="sqlite://", warehouse=f"file://{folder}")
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", rows.schema)
    table.add_files([f"file://{folder}/plain.parquet"])
    attach(db, table.metadata_location)
    assert column(db, "SELECT a FROM t ORDER BY a") == [1, 2]
    table.transaction().set_properties({"schema.name-mapping.default": "[]"}).commit_transaction()
    attach(db, table.metadata_location)
    assert column(db, "SELECT a FROM t WHERE a IS NULL") == [None, None]
    table.transaction().remove_properties("schema.name-mapping.default").commit_transaction()
    catalog.close()
    attach(db, table.metadata_location)
    with pytest.raises(errors.FeatureNotSupported, match=r'plain\.parquet" has no field ids'):
        db.execute("TABLE t")


def test_json_is_compared_by_value(db, written):
    attach(db, written(pa.table({"v": ['{"b":1,"a":2}', '{"a": 2, "b": 1}']})), "v jsonb")
    assert column(db, "SELECT count(DISTINCT v::text) FROM t") == [1]
    assert column(db, "SELECT DISTINCT v ->> 'a' FROM t") == ["2"]
