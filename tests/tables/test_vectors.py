"""pgvector's vector as a list of floats, whose distances the sidecar works out."""

import struct
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import errors
from support.cluster import SETTINGS, ClusterUnderTest, cluster_folder
from support.column_lives import live_through_everything
from support.peers.environments import program
from support.plans import rows_from_sidecar
from support.queries import column, rows, texts
from support.readers import metadata_location, read_with_pyiceberg
from support.twins import Twins

from pglake.cli.ports import free_port


@pytest.fixture(scope="module")
def cluster():
    """Only that Postgres has pgvector."""
    with cluster_folder() as folder:
        cluster = ClusterUnderTest(folder)
        pg_config = str(program("postgres-18", "pg_config"))
        cluster.up(free_port(), pg_config=pg_config, settings=SETTINGS)
        cluster.execute("CREATE EXTENSION vector")
        yield cluster


@pytest.fixture(scope="module")
def twins(cluster):
    twins = Twins(cluster.connect)
    with twins.lake, twins.heap:
        yield twins


def test_every_float_comes_back_with_the_same_bytes(twins):
    random, db = Random(1), twins.lake

    def number():
        anything = struct.unpack("f", struct.pack("I", random.randrange(0x7F800000)))[0]
        return random.choice([anything, -0.0, random.gauss(0, 0.1), random.randrange(1 << 26)])

    given = [str([number() for _ in range(random.randrange(1, 200))]) for _ in range(1000)]
    twins.same_as_heap("CREATE TABLE stored (n serial, alone vector, as_text vector[])")
    twins.same_as_heap(
        "INSERT INTO stored (alone, as_text) SELECT v, ARRAY[v] FROM unnest(%s::vector[]) v",
        [[*given, None, str([1] * 16_000)]],
    )
    same = """SELECT count(*) FROM stored a JOIN heap.stored b USING (n)
              WHERE record_image_eq(ROW(a.alone, a.as_text[1]), ROW(b.alone, b.as_text[1]))"""
    assert rows(db, same) == [(1002,)]
    lists = read_with_pyiceberg(db, "stored")["alone"].to_pylist()
    floats = "SELECT alone::real[]::float8[] FROM heap.stored ORDER BY n"
    assert lists == column(db, floats)


def test_distances(twins):
    db = twins.lake
    twins.same_as_heap("""CREATE TABLE items AS SELECT n, ARRAY[n % 7, n % 11, n]::vector(3) AS v
                          FROM generate_series(0, 200) n UNION ALL SELECT -1, NULL""")
    twins.same_as_heap("INSERT INTO items SELECT n + 1000, v FROM items WHERE n < 3")
    twins.same_as_heap("UPDATE items SET v = '[0.5,0.25,-8]' WHERE n = 5")
    for operator in ("<->", "<=>", "<#>"):
        query = f"SELECT n, v, v {operator} '[1,2,3]' FROM items ORDER BY 3, n LIMIT 5"
        twins.same_as_heap(query, ordered=True)
        assert rows_from_sidecar(db, query) == 5
        twins.same_as_heap(f"SELECT n, v {operator} %s::vector FROM items", ["[3,0,-1]"])
        twins.same_error(f"SELECT v {operator} '[1,2]' FROM items")
    for query in (
        "SELECT n FROM items WHERE l2_distance(v, '[1,1,1]') < 4 AND vector_dims(v) = 3",
        "SELECT n FROM items ORDER BY v <-> (SELECT v FROM items WHERE n = 9), n LIMIT 3",
        "SELECT a.n, b.n FROM items a JOIN heap.items b ON inner_product(a.v, b.v) = 6",
        "SELECT v, count(*), avg(v), max(v <+> '[0,0,0]') FROM items GROUP BY v",
        "SELECT DISTINCT coalesce(v, '[0,0,0]') FROM items UNION ALL SELECT v FROM heap.items",
    ):
        twins.same_as_heap(query)


def test_vectors_in_files(twins, cluster):
    db, folder = twins.lake, cluster.scratch_folder()
    db.execute("CREATE TABLE t (v vector(2)); INSERT INTO t VALUES ('[1,2.5]'), (NULL)")
    db.execute(f"COPY t TO '{folder}/t.parquet'")
    assert pq.read_table(folder / "t.parquet")["v"].to_pylist() == [[1, 2.5], None]
    db.execute(f"COPY t FROM '{folder}/t.parquet'")
    db.execute("SELECT lake_iceberg.add_files('t', %s)", [f"{folder}/t.parquet"])
    for wrong in ([1], [1, None], [1, float("nan")]):
        pq.write_table(pa.table({"v": pa.array([wrong], pa.list_(pa.float32()))}), folder / "bad")
        with pytest.raises(errors.DataError):
            db.execute("SELECT lake_iceberg.add_files('t', %s)", [f"{folder}/bad"])
    url = metadata_location(db, "t")
    db.execute("DROP TABLE t")
    db.execute("SELECT lake_iceberg.register_table('iceberg', 't', %s)", [url])
    assert texts(db, "t") == ['("[1,2.5]")'] * 3 + ["()"] * 3


def test_with_the_rest_of_the_product(twins, cluster):
    live_through_everything(twins, cluster, "lived", "vector(2)", "ARRAY[n, 0.5]::vector")
    twins.lake.execute("CREATE INDEX ON lived USING hnsw (v vector_l2_ops)")
    twins.same_as_heap("INSERT INTO lived VALUES (99, '[9.1,0]')")
    twins.same_as_heap("SELECT n FROM lived ORDER BY v <-> '[9.4,0]' LIMIT 3", ordered=True)
