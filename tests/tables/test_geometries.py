"""PostGIS's types as WKB, as the types of format version 3, and in GeoParquet."""

import json
from itertools import groupby
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import errors
from support.column_lives import live_through_everything
from support.peers.duckdb_peer import duckdb_peer
from support.plans import plan_nodes, rows_from_sidecar
from support.queries import column, column_types, texts
from support.readers import metadata_location, open_with_pyiceberg, read_with_pyiceberg
from support.twins import Twins

SHAPES = [
    "POINT(1 2)",
    "SRID=3857;LINESTRING Z (0 0 1, 5 5 2)",
    "SRID=4326;POINT M (1 2 3)",
    "SRID=2056;MULTIPOLYGON ZM (((0 0 1 2, 4 0 1 2, 4 4 1 2, 0 0 1 2)))",
    "SRID=4326;GEOMETRYCOLLECTION(POINT(1 1), LINESTRING EMPTY)",
    "POINT EMPTY",
    "POLYGON EMPTY",
    None,
]
CURVES = ["SRID=3857;CIRCULARSTRING Z (0 0 1, 1 1 1, 2 0 1)", "TIN(((0 0, 1 0, 0 1, 0 0)))"]


def files_scanned(db, query):
    return sum(int(node.get("Data Files Scanned", 0)) for node in plan_nodes(db, query))


@pytest.fixture(scope="module")
def twins(cluster, new_database):
    """One database for all, since PostGIS takes seconds to install."""
    with new_database(check=False) as name, cluster.connect(name) as db:
        if not column(db, "SELECT name FROM pg_available_extensions WHERE name = 'postgis'"):
            pytest.skip("this Postgres has no PostGIS")
        db.execute("CREATE EXTENSION postgis")
        twins = Twins(lambda: cluster.connect(name))
        with twins.lake, twins.heap:
            yield twins


@pytest.mark.parametrize("version", [2, 3])
def test_every_shape_reads_back_as_it_was_written(twins, version):
    db, t = twins.lake, f"shapes_{version}"
    columns = "n serial, anything geometry, fixed geometry(Point, 4326), round geography"
    db.execute(f"CREATE TABLE {t} ({columns}) WITH (format_version = {version})")
    twins.heap.execute(f"CREATE TABLE {t} ({columns})")
    insert = f"""INSERT INTO {t} (anything, fixed, round)
                 SELECT unnest(%s::text[])::geometry, 'SRID=4326;POINT(8 47)', 'POINT(8 47)'"""
    for statement, params in (
        ("BEGIN", None),
        (insert, [SHAPES + CURVES * (version == 2)]),
        ("COMMIT", None),
        (f"UPDATE {t} SET fixed = NULL WHERE n > 3", None),
        (f"INSERT INTO {t} SELECT * FROM {t}", None),
        (f"VACUUM FULL {t}", None),
    ):
        twins.same_as_heap(statement, params)
        twins.same_as_heap(f"TABLE {t}")
    twins.same_as_heap(f"SELECT ST_SRID(anything), count(*) FROM {t} GROUP BY 1")

    standard = f"SELECT n, ST_AsBinary(anything), ST_AsBinary(round) FROM {t} WHERE n <= 5"
    url = metadata_location(db, t)
    if version == 2:
        rows = read_with_pyiceberg(db, t).select(["n", "anything", "round"]).to_pylist()
        assert {tuple(row.values()) for row in rows} >= set(db.execute(standard))
    else:
        types = [str(field.field_type) for field in open_with_pyiceberg(db, t).schema().fields]
        assert types == ["int", "geometry", "geometry", "geography"]
        for path in column(db, "SELECT file_path FROM lake_iceberg.files(%s)", t):
            assert "Geography" in str(pq.ParquetFile(path.removeprefix("file://")).schema)
        with pytest.raises(errors.DataException, match='"anything" has a curve'):
            db.execute(insert, [CURVES])
        db.execute(f"CREATE FOREIGN TABLE theirs () SERVER pg_lake OPTIONS (path '{url}')")
        assert column_types(db, "theirs")["round"] == "geography"
        assert texts(db, "theirs") == texts(db, t)
    expected = texts(db, t)
    db.execute(f"DROP TABLE {t}")
    db.execute("SELECT lake_iceberg.register_table('iceberg', %s, %s)", [t, url])
    assert texts(db, t) == expected
    assert column_types(db, t)["fixed"] == "geometry(Point,4326)"


@pytest.mark.parametrize("version", [2, 3])
def test_files_are_skipped_by_their_bounding_boxes(twins, version):
    db, t, random = twins.lake, f"places_{version}", Random(version)
    columns = "tile int, place geometry(Point, 3857)"
    options = f"format_version = {version}, partition_by = 'tile'"
    db.execute(f"CREATE TABLE {t} ({columns}) WITH ({options})")
    twins.heap.execute(f"CREATE TABLE {t} ({columns})")
    twins.same_as_heap(f"""INSERT INTO {t} SELECT x / 10, ST_Point(x * 0.1, y * 0.1, 3857)
                           FROM generate_series(0, 99) x, generate_series(0, 9) y""")

    def scanned(table, test):
        return files_scanned(db, f"SELECT count(*) FROM {table} WHERE {test}")

    box = "ST_MakeEnvelope(2.5, 0, 3.5, 1, 3857)"
    for test, files in {
        f"place && {box}": 2,
        f"ST_Contains({box}, place) OR place && 'SRID=3857;POINT(9.9 0)'": 3,
        f"NOT ST_Intersects(place, {box})": 10,
        "ST_DWithin(place, 'SRID=3857;POINT(5.95 0)', 0.06)": 2,
        "ST_Intersects(place, 'SRID=3857;MULTILINESTRING Z ((1.5 0 7, 0.5 0 7))')": 2,
        "ST_Intersects(place, 'SRID=3857;POINT EMPTY')": 10,
    }.items():
        twins.same_as_heap(f"SELECT count(*) FROM {t} WHERE {test}")
        assert scanned(t, test) == files, test
    joined = f"SELECT count(*) FROM {t} a JOIN {t} b USING (tile) WHERE a.place && {box}"
    twins.same_as_heap(joined)
    assert files_scanned(db, joined) == 2 + 10
    for _ in range(20):
        point = f"ST_Point({random.randrange(10)} + 0.9 + {random.choice([0, 1e-9])}, 0, 3857)"
        twins.same_as_heap(f"SELECT * FROM {t} WHERE place && {point}")
    if version == 3:
        url = metadata_location(db, t)
        db.execute(f"CREATE FOREIGN TABLE tiles () SERVER pg_lake OPTIONS (path '{url}')")
        assert scanned("tiles", f"place && {box}") == 2
        with duckdb_peer("avro", "iceberg") as duck:
            first = f"SELECT min(ST_AsText(place)) FROM iceberg_scan('{url}') WHERE tile = 3"
            assert duck(first) == [("POINT (3 0)",)]


@pytest.mark.parametrize("version", [2, 3])
def test_sorting_keeps_near_shapes_together(twins, version):
    db, t = twins.lake, f"sorted_{version}"
    db.execute(f"CREATE TABLE {t} (g geometry) WITH (format_version = {version}, sort_by = 'g')")
    db.execute(f"""
        INSERT INTO {t} SELECT (ARRAY[p, ST_Multi(ST_Buffer(p, 0.1)), ST_MakeLine(p, p)])[n % 3 + 1]
        FROM generate_series(0, 119) n, ST_Point(n % 2 * 20 - 10, n % 4 / 2 * 20 - 10, 4326) p
        UNION ALL VALUES (NULL::geometry)""")
    corners = column(db, f"SELECT ST_AsText(ST_Centroid(g), 0) FROM {t}")
    assert [corner for corner, _ in groupby(corners)] == [
        *("POINT(-10 -10)", "POINT(-10 10)", "POINT(10 -10)", "POINT(10 10)", None)
    ]
    assert len(open_with_pyiceberg(db, t).sort_order().fields) == (version == 2)


def test_geoparquet_files_are_skipped_too(twins, cluster):
    db, folder = twins.lake, cluster.scratch_folder()
    points = "SELECT n, ST_Point(n, 1, 4326) AS g, n / 10 AS tile FROM generate_series(0, 39) n"
    db.execute(f"COPY ({points}) TO '{folder}' (partition_by tile)")
    files, add = f"{folder}/*/*.parquet", "SELECT lake_iceberg.add_files('added', %s)"
    db.execute(f"CREATE FOREIGN TABLE tiled () SERVER pg_lake OPTIONS (path '{files}')")
    db.execute("CREATE TABLE added (n int, g geometry)")
    with pytest.raises(errors.Error, match="has SRID 4326"):
        db.execute(add, [files])
    db.execute("DROP TABLE added")
    db.execute("CREATE TABLE added (n int, g geometry(Point, 4326))")
    db.execute(add, [files])
    for table in ("tiled", "added"):
        query = f"SELECT sum(n) FROM {table} WHERE g && ST_MakeEnvelope(19, 0, 21, 1, 4326)"
        assert column(db, query) == [60]
        assert files_scanned(db, query) == 2


def test_a_native_copy_skips_files_too(twins, cluster):
    db, folder = twins.lake, cluster.scratch_folder()
    points = "SELECT n / 20000 AS tile, ST_Point(n / 20000, random()) AS g"
    db.execute(f"""CREATE TABLE copied WITH (partition_by = tile)
                   AS {points} FROM generate_series(20000, 139999) n""")
    db.execute(f"COPY copied TO '{folder}' (partition_by tile)")
    path = f"OPTIONS (path '{folder}/*/*.parquet')"
    db.execute(f"CREATE FOREIGN TABLE copied_files () SERVER pg_lake {path}")
    for table in ("copied", "copied_files") * 3:
        db.execute(f"SELECT count(g) FROM {table}")
    db.execute("SELECT lake_engine.cache_status(true)")
    db.execute(f"COPY (SELECT ST_Point(0, 0) AS g) TO '{folder}/tile=0/first.parquet'")
    test = "g && 'LINESTRING(1 0, 1 1)' OR g && 'LINESTRING(5 0, 5 1)'"
    for table in ("copied", "copied_files"):
        query = f"SELECT count(*) FROM {table} WHERE {test}"
        assert column(db, query) == [40000]
        assert rows_from_sidecar(db, query) == 40000


def test_geoparquet(twins, cluster):
    db, folder = twins.lake, cluster.scratch_folder()
    db.execute("""CREATE TABLE sites AS SELECT n, n / 3.0 AS share, ST_Point(n, 2, 2056) AS site,
                      ST_Point(n, 47)::geography AS round, ST_MakePoint(1, 2, n) AS bare
                  FROM generate_series(1, 3) n""")
    db.execute("INSERT INTO sites VALUES (4, 0.5)")
    db.execute(f"COPY sites TO '{folder}/sites.parquet'")
    file = pq.ParquetFile(folder / "sites.parquet")
    described = json.loads(file.metadata.metadata[b"geo"])["columns"]
    assert described["site"]["crs"]["id"] == {"authority": "EPSG", "code": 2056}
    assert (described["round"]["edges"], described["bare"]["crs"]) == ("spherical", None)
    standard = column(db, "SELECT ST_AsBinary(bare) FROM sites ORDER BY n")
    assert file.read().sort_by("n")["bare"].to_pylist() == standard

    db.execute(f"CREATE TABLE loaded () WITH (load_from = '{folder}/sites.parquet')")
    db.execute(f"CREATE FOREIGN TABLE file () SERVER pg_lake OPTIONS (path '{folder}/*.parquet')")
    shapes = "(SELECT n, site, round, bare FROM {})"
    for table in ("loaded", "file"):
        assert texts(db, shapes.format(table)) == texts(db, shapes.format("sites"))
    with pytest.raises(errors.DataException, match="SRIDs 0 and 2056"):
        db.execute(f"COPY (SELECT unnest(ARRAY[site, bare]) FROM sites) TO '{folder}/two.parquet'")

    big_endian = "SELECT ST_AsBinary(unnest(%s::text[])::geometry, 'XDR')"
    rows = pa.table({"g": column(db, big_endian, ["POINT(1 2)", "LINESTRING(0 0 0, 1 1 1)"])})
    geo = {"version": "1.0.0", "columns": {"g": {"encoding": "WKB", "geometry_types": []}}}
    geo = {"geo": json.dumps(geo | {"primary_column": "g"})}
    pq.write_table(rows.replace_schema_metadata(geo), folder / "theirs.parquet")
    db.execute(f"CREATE TABLE drawn () WITH (load_from = '{folder}/theirs.parquet')")
    assert column(db, "SELECT ST_AsEWKT(g) FROM drawn") == [
        "SRID=4326;POINT(1 2)",
        "SRID=4326;LINESTRING(0 0 0,1 1 1)",
    ]


def test_text_in_a_file_is_parsed(twins, cluster):
    path = cluster.scratch_folder() / "shapes.csv"
    twins.same_as_heap("CREATE TABLE parsed (g geometry(Point, 4326))")
    for text, check in (
        ("POINT(1 2)\n0101000000000000000000f03f0000000000000040\n", twins.same_as_heap),
        ("0101000020E6100000ZZ\n", twins.same_error),
        ("SRID=3857;POINT(1 2)\n", twins.same_error),
    ):
        path.write_text(text)
        check(f"COPY parsed FROM 'file://{path}' (header false)")
    assert column(twins.lake, "SELECT ST_AsEWKT(g) FROM parsed") == ["SRID=4326;POINT(1 2)"] * 2


def test_with_the_rest_of_the_product(twins, cluster):
    point = "ST_Point(n, 1, n % 2 * 3857)"
    live_through_everything(twins, cluster, "lived", "geometry", point, ", format_version = 3")
