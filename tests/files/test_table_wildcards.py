"""A wildcard does not read a table's data files, which hold its deleted rows too."""

import pytest
from psycopg import errors
from support.file_folder import FileFolder
from support.queries import column

READS = [
    "CREATE TABLE t (a int); COPY t FROM '{}' (format 'parquet')",
    "CREATE TABLE t () WITH (load_from = '{}', format = 'parquet')",
    """CREATE FOREIGN TABLE t (a int) SERVER pg_lake OPTIONS (path '{}', format 'parquet');
       TABLE t""",
    "CREATE TABLE t (a int) USING iceberg; SELECT lake_iceberg.add_files('t', '{}')",
]


def assert_refused(db, pattern, words):
    for statement in READS:
        with pytest.raises(errors.WrongObjectType, match=words):
            db.execute(statement.format(pattern))


def rows_at(db, path):
    with db.transaction(force_rollback=True):
        db.execute(f"CREATE FOREIGN TABLE t () SERVER pg_lake OPTIONS (path '{path}')")
        return column(db, "SELECT count(*) FROM t")[0]


def test_iceberg(db, minio):
    url = minio.location()
    db.execute(f"""CREATE TABLE ice USING iceberg WITH (location = '{url}/ice')
                   AS SELECT generate_series(1, 100) a""")
    db.execute("DELETE FROM ice WHERE a = 1")
    for pattern in ("**/*.parquet", "ice/", "ice/data/*.parquet", "*/data/*"):
        assert_refused(
            db, f"{url}/{pattern}", rf"(?s)Iceberg table at \"{url}/ice\".*metadata\.json"
        )
    for name in ("ice/beside.parquet", "plain/data/a.parquet"):
        db.execute(f"COPY (SELECT 1 a) TO '{url}/{name}'")
    assert rows_at(db, f"{url}/ice/*.parquet") == rows_at(db, f"{url}/plain/data/*.parquet") == 1
    assert column(db, f"SELECT count(*) FROM lake_file.list('{url}/ice/data/')") == [2]


def test_delta(db, cluster):
    folder = FileFolder(cluster)
    folder.write("delta/_delta_log/00000000000000000000.json", '{"protocol": {}}\n')
    for name in ("delta/a", "delta/y=1/m=2/b", "delta/Qx/c", "plain/y=1/d"):
        folder.write(f"{name}.parquet", {"a": [1]})
    for pattern in ("**", "delta/", "delta/*", "delta/y=1/*/*", "delta/y=1/m=2/*", "delta/Qx/*"):
        assert_refused(db, folder.url(pattern), r'(?s)Delta table at ".*/delta".*format .delta.')
    for path in ("plain/", "delta/a.parquet", "delta/_delta_log/*.json"):
        assert rows_at(db, folder.url(path)) == 1
