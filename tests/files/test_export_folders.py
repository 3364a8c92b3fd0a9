"""COPY TO a folder of files, by partition and by size."""

import duckdb
import pytest
from psycopg import errors
from support.file_folder import FileFolder
from support.queries import column, rows, texts

COLUMNS = "id int, name text, day date, amount numeric, note text"
NAMES = (
    r"""ARRAY['a', '', NULL, 'NULL', 'x/../y=%41 é', E'q"\\,\n', '__HIVE_DEFAULT_PARTITION__']"""
)
SOURCE = f"""
CREATE TABLE source ({COLUMNS});
INSERT INTO source SELECT n, ({NAMES})[n % 7 + 1], date '2024-01-01' + n % 2, n * 1.25,
                          md5(n::text) || ({NAMES})[n % 6 + 1]
FROM generate_series(1, 6000) n"""


@pytest.fixture
def folder(cluster):
    return FileFolder(cluster)


def files_in(path):
    return sorted(file for file in path.rglob("*") if file.is_file())


def loaded(db, url, options=""):
    with db.transaction(force_rollback=True):
        db.execute(f"CREATE TABLE back ({COLUMNS}); COPY back FROM '{url}/' {options}")
        return texts(db, "back")


def test_every_row_comes_back(db, folder):
    db.execute(f"{SOURCE}; CREATE TABLE lake USING iceberg AS TABLE source")
    expected = texts(db, "source")
    odd = r"(header true, delimiter ';', escape '\', null 'none'"
    for name, table, options, back in (
        ("a", "lake", "(", ""),
        ("b.parquet", "source", "(compression 'zstd',", ""),
        ("c", "lake", "(format csv, header,", ""),
        ("d.csv.gz", "source", f"{odd}, force_quote *,", f"{odd})"),
        ("e.json", "source", "(", ""),
    ):
        url = folder.url(name)
        copied = db.execute(f"COPY {table} TO '{url}' {options} partition_by (name, day))")
        assert copied.rowcount == 6000
        assert len(files_in(folder.path / name)) == 14
        assert loaded(db, url, back) == expected, name

        db.execute(f"COPY {table} TO '{url}/' {options} file_size_bytes '64kB', overwrite)")
        sizes = [file.stat().st_size for file in files_in(folder.path / name)]
        assert len(sizes) > 1 and 16_000 < min(sizes) <= max(sizes) <= 65_536, name
        assert loaded(db, url, back) == expected, name


def test_other_engines_read_the_partitions(db, folder):
    db.execute(f"{SOURCE}; COPY source TO '{folder.path}/t' (partition_by 'Day')")
    assert [file.parent.name for file in files_in(folder.path)] == [
        "day=2024-01-01",
        "day=2024-01-02",
    ]
    query = "SELECT day, sum(amount) FROM {} GROUP BY 1 ORDER BY 1"
    theirs = duckdb.sql(query.format(f"'{folder.path}/t/*/*.parquet'")).fetchall()
    assert theirs == rows(db, query.format("source"))


def test_in_a_bucket(db, minio):
    url = minio.location()
    export = f"""COPY (SELECT n, n % {{}} AS k FROM generate_series(1, 100) n) TO '{url}/out'
                 (partition_by k, overwrite)"""
    for folders in (5, 2):
        db.execute(export.format(folders))
        assert column(db, f"SELECT count(*) FROM lake_file.list('{url}/out/')") == [folders]


def test_what_is_refused_changes_nothing(db, folder):
    url = folder.url("out")
    db.execute("CREATE TABLE t AS SELECT 1 a, 2 b, ARRAY[3] c")
    db.execute(f"COPY t TO '{url}' (partition_by a)")
    folder.write("other/notes.txt", "mine")
    before = files_in(folder.path)
    for statement, words in (
        (f"t TO '{url}' (partition_by a)", "is not empty"),
        (f"t TO '{folder.url('other')}' (partition_by a, overwrite)", "no export has written"),
        (f"t TO '{url}' (partition_by z, overwrite)", "not among"),
        (f"t TO '{url}' (partition_by z, overwrite, format csv)", "not among"),
        (f"t TO '{url}' (partition_by z, overwrite, format 'json')", "not among"),
        (f"t TO '{url}' (partition_by c, overwrite)", "its type"),
        (f"t (a) TO '{url}' (partition_by a, overwrite)", "leave a column"),
        (f"t TO '{url}' (partition_by 'a,,a', overwrite)", "not a list"),
        (f"t TO '{url}' (file_size_bytes 10)", "invalid value"),
        (f"(SELECT a, 1 / (b - 2) FROM t) TO '{url}' (partition_by a, overwrite)", "by zero"),
        (f"t TO '{url}/'", "one file"),
    ):
        with pytest.raises(errors.Error, match=words):
            db.execute(f"COPY {statement}")
    assert files_in(folder.path) == before


def test_a_server_path_that_ends_in_parquet(db, folder):
    path = folder.path / "t.PARQUET"
    db.execute(f"CREATE TABLE t AS SELECT 1 a, 'x' b; COPY t TO '{path}'; COPY t FROM '{path}'")
    assert path.read_bytes().startswith(b"PAR1")
    db.execute(f"COPY t TO '{path}' (format text)")
    assert path.read_text() == "1\tx\n1\tx\n"
