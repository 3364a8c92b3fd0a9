"""Delta tables, as foreign tables and as what COPY and load_from read."""

import json
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from psycopg import errors
from pyroaring import BitMap64
from support.file_folder import FileFolder
from support.peers.minio import AWS_VARIABLES
from support.plans import plan_nodes, work_left_in_postgres
from support.queries import column, column_types, rows

Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def some_rows(ids):
    return pa.table(
        {
            "id": ids,
            "shop": [["a b/%", "c", None][n % 3] for n in ids],
            "day": [date(2024, 1, 1 + n % 2) for n in ids],
            "at": [datetime(2024, 1, 1, 0, 0, 0, 999_000 + n, UTC) for n in ids],
            "price": pa.array([Decimal(n) / 4 for n in ids], pa.decimal128(9, 2)),
            "note": ["x" * 70 + str(n) for n in ids],
            "place": [{"x": n, "Tags": [str(n)]} for n in ids],
            "counts": pa.array([[("k", n)] for n in ids], pa.map_(pa.string(), pa.int32())),
            "grid": [[[n], []] for n in ids],
        }
    )


def foreign(db, url, name="t", more=""):
    options = f"path '{url}', format 'delta' {more}"
    db.execute(f"CREATE FOREIGN TABLE {name} () SERVER pg_lake OPTIONS ({options})")


def theirs(path, query):
    found = QueryBuilder().register("t", DeltaTable(path)).execute(query).read_all()
    return [tuple(row.values()) for row in pa.table(found).to_pylist()]


def actions(path, version):
    lines = (path / f"_delta_log/{version:020}.json").read_text().splitlines()
    return list(map(json.loads, lines))


def commit(path, version, new):
    (path / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, new)))


def z85(data):
    data += bytes(-len(data) % 4)
    words = (int.from_bytes(data[at : at + 4]) for at in range(0, len(data), 4))
    return "".join(Z85[word // 85**place % 85] for word in words for place in range(4, -1, -1))


@pytest.fixture
def path(cluster):
    return FileFolder(cluster).path / "delta"


@pytest.mark.parametrize("mode", ["none", "name", "id"])
def test_it_reads_what_the_library_reads(db, path, mode):
    settings = {} if mode == "none" else {"delta.columnMapping.mode": mode}
    write_deltalake(
        path, some_rows(range(12)), partition_by=["shop", "day"], configuration=settings
    )
    foreign(db, path)
    DeltaTable(path).create_checkpoint()
    write_deltalake(path, some_rows(range(12, 18)), mode="append")
    DeltaTable(path).delete("id IN (3, 13)")
    db.execute(f"CREATE TABLE lake () USING iceberg WITH (load_from = '{path}', format = 'delta')")
    db.execute(f"CREATE TABLE heap (LIKE lake); COPY heap FROM '{path}/' (format 'delta')")
    for condition in (
        "true",
        "shop = 'a b/%' AND day = '2024-01-01'",
        "shop IS NULL",
        "at > '2024-01-01 00:00:00.999016Z'",
        f"note = '{'x' * 70}17'",
        "price >= 4.25",
    ):
        query = f"SELECT id, shop, day, at, price, note FROM {{}} WHERE {condition} ORDER BY id"
        expected = theirs(path, query.format("(SELECT * FROM t LIMIT 100) unpruned"))
        assert expected
        for table in ("t", "lake", "heap"):
            assert rows(db, query.format(table)) == expected, (table, condition)
    assert rows(db, "SELECT place::text, counts::text FROM t WHERE id = 5") == [
        ("(5,{5})", '{"(k,5)"}')
    ]
    assert rows(db, "SELECT place, counts, grid FROM lake WHERE id = 5") == [
        ({"x": 5, "Tags": ["5"]}, {"k": 5}, [[5], []])
    ]
    assert column_types(db, "t")["price"] == column_types(db, "lake")["price"] == "numeric(9,2)"
    assert work_left_in_postgres(db, "SELECT shop, sum(price) FROM t GROUP BY 1") == []
    for condition in ("id = 17", "shop = 'c' AND day = '2024-01-02' AND id < 10"):
        (node,) = plan_nodes(db, f"SELECT * FROM t WHERE {condition}")
        assert node["Data Files Scanned"] == 1
    foreign(db, path, "first", ", version '0'")
    assert column(db, "SELECT count(*) FROM first") == [12]


def test_deletion_vectors_and_renamed_columns(db, path):
    settings = {"delta.enableDeletionVectors": "true", "delta.columnMapping.mode": "name"}
    table = pa.table({"id": range(3000), "part": [n // 1000 for n in range(3000)]})
    write_deltalake(path, table, partition_by="part", configuration=settings)
    first, new, stored, uuid = actions(path, 0), [], b"\1", uuid4()
    for number, add in enumerate(action["add"] for action in first if "add" in action):
        deleted = BitMap64(range(number, 1000, number + 2))
        body = bytes.fromhex("d1d33964") + deleted.serialize()
        vector = {"storageType": "i", "pathOrInlineDv": z85(body)}
        if number:
            name = "ab" + z85(uuid.bytes)
            vector = {"storageType": "u", "pathOrInlineDv": name, "offset": len(stored)}
            stored += len(body).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)
        vector |= {"sizeInBytes": len(body), "cardinality": len(deleted)}
        new += [{"remove": {"path": add["path"], "dataChange": True}}]
        new += [{"add": add | {"deletionVector": vector}}]
    (path / "ab").mkdir(exist_ok=True)
    (path / f"ab/deletion_vector_{uuid}.bin").write_bytes(stored)
    (metadata,) = (action["metaData"] for action in first if "metaData" in action)
    renamed = metadata["schemaString"].replace('"name":"id"', '"name":"key"')
    commit(path, 1, [*new, {"metaData": metadata | {"schemaString": renamed}}])

    foreign(db, path)
    db.execute(f"CREATE TABLE lake () USING iceberg WITH (load_from = '{path}', format = 'delta')")
    expected = theirs(path, "SELECT key, part FROM t ORDER BY 1")
    assert len(expected) == 3000 - 500 - 333 - 250
    assert rows(db, "TABLE t ORDER BY 1") == rows(db, "TABLE lake ORDER BY 1") == expected
    assert column(db, "SELECT count(*) FROM t") == [len(expected)]


def test_variants_that_only_sparks_schema_marks(db, path):
    def fields(**types):
        return [{"name": n, "type": t, "nullable": True, "metadata": {}} for n, t in types.items()]

    # {"k": 7}, in Parquet's encoding of variants.
    variant = {"value": bytes([2, 1, 0, 0, 2, 12, 7]), "metadata": b"\1\1\0\1k"}
    parts = pa.struct([pa.field(name, pa.binary(), False) for name in variant])
    table = pa.table(
        {"v": pa.array([variant], parts), "w": pa.array([[variant, None]], pa.list_(parts))}
    )
    write_deltalake(path, pa.table({"v": [1]}).slice(0, 0))
    listed = {"type": "array", "elementType": "variant", "containsNull": True}
    schema = {"type": "struct", "fields": fields(v="variant", w=listed)}
    text = json.dumps(schema, separators=",:")
    with pq.ParquetWriter(path / "a.parquet", table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"org.apache.spark.sql.parquet.row.metadata": text})
    (metadata,) = (action["metaData"] for action in actions(path, 0) if "metaData" in action)
    features = dict.fromkeys(("readerFeatures", "writerFeatures"), ("variantType",))
    add = {"path": "a.parquet", "size": (path / "a.parquet").stat().st_size, "dataChange": True}
    new = [
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features},
        {"metaData": metadata | {"schemaString": text}},
        {"add": add | {"partitionValues": {}, "modificationTime": 1}},
    ]
    commit(path, 1, new)
    foreign(db, path)
    db.execute(f"CREATE TABLE loaded () WITH (load_from = '{path}', format = 'delta')")
    for name in ("t", "loaded"):
        assert rows(db, f"SELECT v, to_jsonb(w) FROM {name}") == [({"k": 7}, [{"k": 7}, None])]


def test_in_a_bucket(db, minio):
    url, keys = f"{minio.location()}/delta", AWS_VARIABLES | {"AWS_ALLOW_HTTP": "true"}
    write_deltalake(url, some_rows(range(6)), partition_by="shop", storage_options=keys)
    foreign(db, url)
    assert column(db, "SELECT sum(id) FROM t") == [15]
    DeltaTable(url, storage_options=keys).delete()
    db.execute(f"CREATE TABLE lake () USING iceberg WITH (load_from = '{url}', format = 'delta')")
    assert rows(db, "TABLE t") == rows(db, "TABLE lake") == []


def test_what_cannot_be_read(db, connect, path):
    with pytest.raises(errors.UndefinedFile, match="no Delta table"):
        foreign(db, path)
    write_deltalake(path, pa.table({"a": [1]}))
    with pytest.raises(errors.UndefinedFile, match="version 3"):
        foreign(db, path, more=", version '3'")
    with pytest.raises(errors.FeatureNotSupported, match="only be read"):
        db.execute(f"COPY (SELECT 1) TO '{path}' (format 'delta')")
    db.execute("CREATE TABLE secret USING iceberg AS SELECT 2::bigint a")
    [(file, size)] = rows(
        db, "SELECT file_path, file_size_in_bytes FROM lake_iceberg.files('secret')"
    )
    (add,) = (action["add"] for action in actions(path, 0) if "add" in action)
    commit(path, 1, [{"add": add | {"path": file, "size": size}}])
    db.execute("""CREATE ROLE delta_reader LOGIN IN ROLE pg_read_server_files, lake_read;
                  CREATE TABLE mine (a bigint); GRANT INSERT ON mine TO delta_reader""")
    load = f"COPY mine FROM '{path}' (format 'delta')"
    assert db.execute(load).rowcount == 2
    with pytest.raises(errors.InsufficientPrivilege, match="folder of an Iceberg table"):
        connect("delta_reader").execute(load)
    features = {"readerFeatures": ["future"], "writerFeatures": ["future"]}
    commit(path, 2, [{"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}])
    with pytest.raises(errors.Error, match="future"):
        db.execute(load)
    (path / f"_delta_log/{2:020}.json").write_text("{broken")
    with pytest.raises(errors.DataCorrupted, match="could not read the log"):
        db.execute(load)
