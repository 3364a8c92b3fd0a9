"""The manual's examples run as they are written, with stand-ins for the places that they name."""

import gzip
import re
import uuid
from datetime import date
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from support.manual import DOCS, PAGES, code_blocks
from support.peers.catalogs import passing_on
from support.peers.duckdb_peer import duckdb_peer
from support.peers.minio import AWS_VARIABLES
from support.peers.seaweed import WAREHOUSE, seaweed
from support.queries import column
from support.readers import metadata_location

#: Pages whose examples need more than an empty database, and so have a test of their own.
STAGED = {"backups.md", "catalog.md", "files.md", "other-catalogs.md", "storage.md"}
STAGED.add("syncing.md")  # in tests/sync/test_sync.py
STAGED.add("catalog-services.md")  # in tests/catalogs/test_catalog_services.py


def examples(page, language="sql", stand_ins=None):
    blocks = code_blocks(DOCS / page, language)
    for name, stand_in in (stand_ins or {}).items():
        assert any(name in block for block in blocks), f"no example names {name}"
        blocks = [block.replace(name, stand_in) for block in blocks]
    # The other schemes lead to the stores that the environment names, which are the tests' own.
    for url in re.findall(r"(?:http|postgresql)[\w+]*://[^\s'\"]+", "".join(blocks)):
        assert urlsplit(url).hostname == "127.0.0.1", f"{url} needs a stand-in"
    return blocks


@pytest.fixture
def run(cluster, db):
    """Through psql. Afterwards it undoes what examples change outside their database."""
    kept = {
        "drop_credentials": "SELECT prefix FROM lake.credentials()",
        "disallow_url": "SELECT prefix FROM lake.allowed_urls()",
    }
    before = {undo: set(column(db, query)) for undo, query in kept.items()}
    yield lambda blocks: cluster.psql(db, script="".join(blocks))
    for undo, query in kept.items():
        for prefix in set(column(db, query)) - before[undo]:
            db.execute(f"SELECT lake.{undo}(%s)", [prefix])
    db.execute("ALTER SYSTEM RESET pg_lake_engine.max_cache_size")
    db.execute("SELECT pg_reload_conf()")
    if column(db, "SELECT to_regrole('dashboard')") != [None]:
        db.execute("DROP OWNED BY dashboard; DROP ROLE dashboard")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in STAGED and code_blocks(page, "sql")],
    ids=lambda page: page.name,
)
def test_in_an_empty_database(run, page):
    assert run(examples(page))


def test_files(run, db, minio):
    bucket = minio.location()

    def put(name, content):
        key = f"{bucket}/{name}".removeprefix(f"s3://{minio.bucket}/")
        minio.client.put_object(Bucket=minio.bucket, Key=key, Body=content)

    def parquet(*fares):
        pq.write_table(pa.table({"fare": fares}), sink := pa.BufferOutputStream())
        return sink.getvalue().to_pybytes()

    put("trips/1.parquet", parquet(1, 200))
    put("late/2024-06.csv.gz", gzip.compress(b"fare\n300\n"))
    put("logs/2024/06/1.json.zst", pa.compress(b'{"level": "info"}\n', "zstd", asbytes=True))
    put("exports/june/1.parquet", parquet(4))
    keys = AWS_VARIABLES | {"AWS_ALLOW_HTTP": "true"}
    write_deltalake(f"{bucket}/delta/orders", pa.table({"id": [6]}), storage_options=keys)
    db.execute(
        f"CREATE TABLE made USING iceberg WITH (location = '{bucket}/made') AS SELECT 5 fare"
    )
    stand_ins = {
        "s3://bucket/trips/metadata/v12.metadata.json": metadata_location(db, "made"),
        "s3://bucket": bucket,
    }
    run(examples("files.md", stand_ins=stand_ins))
    assert column(db, "SELECT fare FROM trips ORDER BY fare") == [1, 4, 200, 300]
    assert column(db, "SELECT level FROM logs") == ["info"]
    assert column(db, "SELECT fare FROM their_trips") == [5]
    assert column(db, "TABLE their_orders UNION ALL TABLE orders") == [6, 6]
    assert column(db, "SELECT lake_file.exists(%s)", f"{bucket}/dear.parquet") == [True]


def test_spreadsheet(db, cluster):
    (saved,) = examples("files.md", "csv")
    (path := cluster.scratch_folder() / "sales.csv").write_text(saved)
    db.execute(f"CREATE TABLE sales () USING iceberg WITH (load_from = '{path}')")
    loaded = db.execute("SELECT * FROM sales ORDER BY 1").fetchall()
    assert loaded == [("North", date(2024, 1, 31), 1234.5), ("South", date(2024, 2, 1), 99)]


def test_storage(run, db, minio):
    stand_ins = {"s3://lake": "s3://no-tests-bucket", "http://minio.internal:9000": minio.endpoint}
    listed = run(examples("storage.md", stand_ins=stand_ins))
    assert "s3://no-tests-bucket|" in listed
    assert "..." not in listed


def test_backups(run, db, cluster, new_database, minio):
    prefix = minio.location()
    with new_database() as lost, cluster.connect(lost) as original:
        original.execute(f"SET pg_lake_iceberg.default_location_prefix = '{prefix}'")
        original.execute("CREATE TABLE orders USING iceberg AS SELECT 42 AS id")
        run(examples("backups.md", stand_ins={"s3://bucket/prefix/mydb": f"{prefix}/{lost}"}))
    assert column(db, "SELECT id FROM orders") == [42]


def test_other_engines(db, cluster, minio, rest):
    """This page's SQL is DuckDB's."""
    role = f"alice_{uuid.uuid4().hex}"
    db.execute(
        f"""CREATE TABLE orders USING iceberg AS SELECT 42 AS id;
            CREATE ROLE {role}; GRANT SELECT ON orders TO {role}"""
    )
    name, url = db.info.dbname, cluster.login_url(db, role)
    stand_ins = {
        "http://127.0.0.1:8181": rest.url,
        "postgresql://alice:...@host/shop": url,
        "'shop'": f"'{name}'",
        "'alice'": f"'{role}'",
        "'...'": f"'{cluster.state.password}'",
    }
    for example in examples("catalog.md", stand_ins=stand_ins):
        with duckdb_peer("httpfs", "avro", "iceberg", "ducklake", "postgres_scanner") as sql:
            sql(example)
            assert sql("FROM shop.public.orders") == [(42,)]


@pytest.mark.no_pyiceberg_check
def test_other_catalogs(front, run, db, minio, open_database):
    def with_oauth(exchange):
        if exchange.path == "/v1/oauth/tokens":
            return exchange.reply(200, b'{"access_token": "token", "token_type": "bearer"}')
        del exchange.headers["Authorization"]
        return passing_on(exchange)

    front.answer = with_oauth
    sales = f"sales_{uuid.uuid4().hex}"
    theirs = seaweed().pyiceberg()
    theirs.create_namespace(sales)
    rows = pa.table({"id": [42], "status": ["new"]})
    for name in ("orders", "items", "returns"):
        theirs.create_table((sales, name), rows.schema).append(rows)
    db.execute(
        f"""CREATE TABLE staged_orders AS SELECT 43 AS id, 'new' AS status;
            CREATE TABLE events USING iceberg WITH (location = '{minio.location()}')
            AS SELECT 1 AS n"""
    )
    reports, shared = open_database()(), minio.location()
    for name in (db.info.dbname, reports.info.dbname):
        setting = "pg_lake_iceberg.object_store_catalog_location_prefix"
        db.execute(f"ALTER DATABASE {name} SET {setting} = '{shared}'")
    stand_ins = {
        "https://polaris.example.com/api/catalog": front.url,
        "analytics": WAREHOUSE,
        "sales": sales,
        "shop": db.info.dbname,
        "reports": reports.info.dbname,
    }
    printed = run(examples("other-catalogs.md", stand_ins=stand_ins))
    assert column(db, "SELECT bool_and(ok) FROM lake.test_connection('polaris')") == [True]
    orders = theirs.load_table((sales, "orders")).scan().to_arrow().sort_by("id").drop("remark")
    assert orders.to_pydict() == {"id": [42, 43], "status": ["shipped", "new"]}
    assert printed.endswith("tea|3.50\n")
