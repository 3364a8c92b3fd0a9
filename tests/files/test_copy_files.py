"""COPY to and from files, load_from, and the functions in lake_file."""

import gzip
import io
import json
from decimal import Decimal

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import errors
from support.file_folder import FileFolder
from support.queries import column_types, messages, rows, texts
from support.waiting import wait_until

PLAIN = """i int, s smallint, l bigint, r real, d float8, n numeric(10, 2), t text, v varchar(5),
           c char(3), b bool, day date, ts timestamp, tz timestamptz, tm time, u uuid, y bytea"""
PLAIN_ROWS = r"""
(1, -32768, 9223372036854775807, 1.1, 0.30000000000000004, 17.5, E'a,"b"\n\\N\t;é', 'abcde', 'a',
 true, '2024-02-29', '2024-01-02 03:04:05.678901', '2024-06-01 12:00+02', '23:59:59.5',
 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '\x00ff'),
(2, 0, 0, 'NaN', '-Infinity', -0.01, '', '', '', false, '0001-01-01', '9999-12-31', '1970-01-01Z',
 '00:00', '00000000-0000-0000-0000-000000000000', ''),
(3, NULL, NULL, 0, 1e-300, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"""
RICH = (
    "i int, n numeric, j jsonb, a text[], p pair, ps pair[], e mood, iv interval, ip inet, day date"
)
RICH_ROWS = r"""
(1, 0.1234567890123456789012, '{"a": [1.50, "x\"1.5"], "b": null}', '{"a,b","\"",NULL,"NULL",""}',
 '(1,"x ""y"" z")', ARRAY[(1, 'a')::pair, NULL], 'sad', '1 mon -2 days 03:00:01.5', '10.0.0.1/8',
 '0044-03-15 BC'),
(2, 5.0000000000000000000000, '"text"', '{}', '(,)', '{}', 'ok', '0', '::1', NULL),
(3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"""
TYPES = "CREATE TYPE pair AS (x int, y text); CREATE TYPE mood AS ENUM ('sad', 'ok')"


@pytest.fixture
def folder(cluster):
    return FileFolder(cluster)


@pytest.mark.parametrize("name", ["t.parquet", "T.CSV.GZ", "t.json.zst"])
def test_values_survive_a_round_trip(db, folder, name):
    db.execute(TYPES)
    url = folder.url(name)
    for columns, values in ((PLAIN, PLAIN_ROWS), (RICH, RICH_ROWS)):
        db.execute(f"CREATE TABLE source ({columns}); INSERT INTO source VALUES {values}")
        db.execute("CREATE TABLE lake (LIKE source) USING iceberg; CREATE TABLE heap (LIKE source)")
        assert db.execute(f"COPY source TO '{url}'").rowcount == 3
        assert db.execute(f"COPY lake FROM '{url}'").rowcount == 3
        db.execute(f"COPY lake TO '{url}'; COPY heap FROM '{url}'")
        db.execute(f"CREATE FOREIGN TABLE file ({columns}) SERVER pg_lake OPTIONS (path '{url}')")
        assert texts(db, "lake") == texts(db, "heap") == texts(db, "file") == texts(db, "source")
        db.execute("DROP TABLE source, lake, heap; DROP FOREIGN TABLE file")


def test_arrays_of_several_dimensions(db, folder):
    url, columns = folder.url("t.json"), "a int[], t text[]"
    db.execute(f"""CREATE TABLE source ({columns}); CREATE TABLE t (LIKE source);
        INSERT INTO source VALUES ('{{{{1,2}},{{3,NULL}}}}', '{{{{{{"[a]"}}}}}}'),
                                  ('{{1}}', '{{}}');
        COPY source TO '{url}'; COPY t FROM '{url}';
        CREATE FOREIGN TABLE file ({columns}) SERVER pg_lake OPTIONS (path '{url}')""")
    assert texts(db, "t") == texts(db, "file") == texts(db, "source")


@pytest.mark.parametrize("value", ["time '24:00'", "ARRAY[[1], [2]]"])
def test_a_value_that_parquet_cannot_hold(db, folder, value):
    with pytest.raises(psycopg.DataError, match=r"(?s)for a Parquet file.*CSV") as caught:
        db.execute(f"COPY (SELECT {value} AS a) TO '{folder.url('t.parquet')}'")
    assert "Iceberg" not in str(caught.value)


def test_other_programs_read_what_is_written(db, folder):
    query = """(SELECT 1 AS id, 'é' AS name, 2.50 AS price, E'{\\n"a": 1}'::json AS doc)"""
    db.execute(f"COPY {query} TO '{folder.url('a')}' (format parquet, compression zstd)")
    db.execute(f"COPY {query} TO '{folder.url('a.csv.gz')}' (header, delimiter ';', force_quote *)")
    db.execute(f"COPY {query} TO '{folder.path}/a.txt' (format 'json')")
    parquet = pq.ParquetFile(folder.path / "a")
    assert parquet.metadata.row_group(0).column(0).compression == "ZSTD"
    assert parquet.read().to_pylist()[0]["price"] == Decimal("2.50")
    csv = gzip.decompress((folder.path / "a.csv.gz").read_bytes()).decode()
    assert csv.startswith('id;name;price;doc\n"1";"é";"2.50";')
    (line,) = (folder.path / "a.txt").read_text().splitlines()
    assert json.loads(line) == {"id": 1, "name": "é", "price": 2.5, "doc": {"a": 1}}


@pytest.mark.parametrize(
    "options", ["format parquet", "format 'json'", "format csv, compression gzip"]
)
def test_through_the_client(db, options):
    db.execute("CREATE TABLE t (id int, name text) USING iceberg")
    with db.cursor().copy(f"COPY (SELECT 1 AS id, 'a' AS name) TO STDOUT ({options})") as copy:
        data = b"".join(copy)
    with db.cursor().copy(f"COPY t FROM STDIN ({options})") as copy:
        copy.write(data)
    assert rows(db, "TABLE t") == [(1, "a")]


def test_json_in_a_psql_script(db, cluster):
    db.execute("CREATE TABLE t (a int)")
    script = """COPY t FROM STDIN (format 'json');\n{"a": 1}\n\\.\nTABLE t"""
    assert cluster.psql(db, script=script).strip() == "1"


def test_ordinary_copy_is_untouched(db, folder):
    db.execute(f"CREATE TABLE t AS SELECT 1 a, 'x' b; COPY t TO '{folder.path}/t.json'")
    assert (folder.path / "t.json").read_text() == "1\tx\n"
    folder.write("t.csv", "a;b\n1;x\n")
    with pytest.raises(psycopg.DataError, match="COPY t, line 1"):
        db.execute(f"COPY t FROM '{folder.path}/t.csv' (format csv)")
    assert db.execute(f"COPY t FROM '{folder.path}/t.csv' (auto_detect)").rowcount == 1


def test_simple_loads_and_exports_stay_in_the_sidecar(db, folder):
    url = folder.write("t.csv", "id,price\n" + "".join(f"{n},{n}.5\n" for n in range(40_000)))
    db.execute("CREATE TABLE t (id int NOT NULL, price numeric(9, 2), note text) USING iceberg")
    db.execute("SET client_min_messages = debug1")
    said = messages(db)
    db.execute(f"COPY t FROM '{url}'")
    db.execute(
        f"COPY (SELECT id FROM t WHERE id > 9 ORDER BY id DESC) TO '{folder.url('t.parquet')}'"
    )
    assert said.count("the sidecar handled the rows by itself") == 2
    assert pq.read_table(folder.path / "t.parquet")["id"].to_pylist() == list(range(39_999, 9, -1))


@pytest.mark.parametrize("method", ["heap", "iceberg"])
def test_the_rules_of_the_table_hold(db, folder, method):
    db.execute(f"""
        CREATE TABLE t (id serial, name text NOT NULL, n int CHECK (n > 0),
                        twice int GENERATED ALWAYS AS (2 * n) STORED) USING {method};
        CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NEW.name := upper(NEW.name); RETURN NEW; END';
        CREATE TRIGGER shout BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION shout()""")
    url = folder.write("a.parquet", {"N": [1, 2, 3], "name": ["a", "b", "c"]})
    db.execute(f"COPY t FROM '{url}' WHERE n <> 2")
    assert rows(db, "TABLE t ORDER BY 1") == [(1, "A", 1, 2), (3, "C", 3, 6)]
    with pytest.raises(errors.InvalidColumnReference, match="generated"):
        db.execute(f"COPY t FROM '{url}' WHERE twice > 2")
    folder.write("b.parquet", {"n": [5, -1], "name": ["a", "b"]})
    with pytest.raises(errors.CheckViolation, match=r'b\.parquet", row 2'):
        db.execute(f"COPY t FROM '{folder.url('*.parquet')}'")
    assert rows(db, "SELECT count(*) FROM t") == [(2,)]


@pytest.mark.parametrize(
    "column, values, error",
    [
        ("int NOT NULL", [1, None], errors.NotNullViolation),
        ("positive", [1, -1], errors.CheckViolation),
        ("smallint", [1, 40_000], errors.NumericValueOutOfRange),
        ("int", [1.0, 1.5], errors.InvalidTextRepresentation),
        ("numeric(9, 2)", [0.5, 0.125], errors.NumericValueOutOfRange),
        ("varchar(2)", ["ab", "abc"], errors.StringDataRightTruncation),
        ("text", ["a", "\0"], errors.CharacterNotInRepertoire),
        ("date", pa.array([0, 1], pa.timestamp("ms")), errors.DatetimeFieldOverflow),
        ("timestamp", pa.array([1000, 1], pa.timestamp("ns")), errors.DatetimeFieldOverflow),
    ],
)
def test_no_value_is_changed_to_fit(db, folder, column, values, error):
    db.execute("CREATE DOMAIN positive AS int CHECK (VALUE > 0)")
    db.execute(f"CREATE TABLE t (a {column}) USING iceberg")
    with pytest.raises(error, match=r'a\.parquet", row'):
        db.execute(f"COPY t FROM '{folder.write('a.parquet', {'a': values})}'")
    assert rows(db, "TABLE t") == []


def test_times_without_a_zone_are_in_the_session_s(db, folder):
    db.execute("CREATE TABLE t (at timestamptz) USING iceberg; SET TimeZone = 'Asia/Tokyo'")
    db.execute(f"COPY t FROM '{folder.write('t.csv', '2024-01-01 09:00')}'")
    assert rows(db, "SELECT at = '2024-01-01 00:00Z' FROM t") == [(True,)]


def test_privileges(db, connect, folder, minio):
    url, local = f"{minio.location()}/t.csv", folder.write("t.csv", "1,x\n")
    db.execute("CREATE TABLE t AS SELECT 1 AS id, 'x' AS secret UNION SELECT 2, 'y'")
    db.execute(f"CREATE ROLE copier; GRANT ALL (id) ON t TO copier; COPY t (id) TO '{url}'")
    user = connect("copier")

    def refuses(*statements):
        for statement in statements:
            with pytest.raises(errors.InsufficientPrivilege):
                user.execute(statement)

    refuses(f"COPY t (id) FROM '{url}'", f"COPY t (id) TO '{url}'", "SELECT lake_file_cache.list()")
    refuses(
        *(f"SELECT lake_file.{name}('{url}')" for name in ("list", "size", "exists", "preview"))
    )
    db.execute("GRANT lake_read_write TO copier")
    refuses(f"COPY t FROM '{url}'", f"COPY t TO '{url}'", "COPY t TO STDOUT (format parquet)")
    refuses(f"COPY t (id) FROM '{local}'", f"COPY t (id) TO '{local}'")
    refuses(f"CREATE TEMP TABLE mine () WITH (load_from = '{local}')")
    assert user.execute(f"COPY t (id) FROM '{url}'").rowcount == 2

    db.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (id = 2)")
    with pytest.raises(errors.FeatureNotSupported, match="row-level security"):
        user.execute(f"COPY t (id) FROM '{url}'")
    with user.cursor().copy("COPY t (id) TO STDOUT (format parquet)") as copy:
        assert pq.read_table(io.BytesIO(b"".join(copy)))["id"].to_pylist() == [2, 2]
    with pytest.raises(errors.ReadOnlySqlTransaction):
        db.execute(f"SET TRANSACTION READ ONLY; COPY t (id) FROM '{url}'")


def test_a_load_shows_its_progress(db, connect, folder):
    db.execute("""
        CREATE TABLE t (id int CHECK (id < 3 OR pg_advisory_xact_lock(5) IS NOT NULL))
        USING iceberg;
        SELECT pg_advisory_lock(5)""")
    loader = connect().pgconn
    loader.send_query(f"COPY t FROM '{folder.write('t.parquet', {'id': [1, 2, 3]})}'".encode())
    progress = "SELECT relid::regclass::text, command, tuples_processed FROM pg_stat_progress_copy"
    wait_until(lambda: rows(db, progress) == [("t", "COPY FROM", 2)])
    db.execute("SELECT pg_advisory_unlock(5)")
    assert loader.get_result().command_tuples == 3


def test_tables_made_from_files(db, folder):
    url = folder.write("data", "id|zip|price|day\n1|01234|2.5|2024-01-31\n")
    options = "format = 'csv', delimiter = '|'"
    db.execute(f"""CREATE TABLE lake () USING iceberg
                   WITH (load_from = '{url}', {options}, partition_by = 'day')""")
    db.execute(f"CREATE TABLE IF NOT EXISTS lake () WITH (load_from = '{url}', {options})")
    db.execute(f"CREATE TEMP TABLE heap () WITH (load_from = '{url}', {options}, fillfactor = 50)")
    db.execute(f"CREATE TABLE bare () WITH (definition_from = '{url}', {options})")
    types = {"id": "bigint", "zip": "text", "price": "double precision", "day": "date"}
    assert column_types(db, "lake") == column_types(db, "bare") == types
    assert texts(db, "lake") == texts(db, "heap") == ["(1,01234,2.5,2024-01-31)"]
    assert texts(db, "bare") == []
    stored = "SELECT reloptions FROM pg_class WHERE relname IN ('heap', 'lake') ORDER BY relname"
    assert rows(db, stored) == [(["fillfactor=50"],), (["partition_by=day"],)]
    with pytest.raises(psycopg.DataError):
        db.execute(f"CREATE TABLE failed (a date, b int) WITH (load_from = '{url}', {options})")
    assert rows(db, "SELECT to_regclass('failed')") == [(None,)]


def test_inferred_types(db, folder):
    def preview(name, content):
        return dict(rows(db, f"SELECT * FROM lake_file.preview('{folder.write(name, content)}')"))

    late = "".join(f"{n},{n},{n}\n" for n in range(5000)) + "007,0.12345678901234567891,1.5\n"
    assert preview("late.csv", f"code,exact,xmin\n{late}") == {
        "code": "text",
        "exact": "numeric",
        "xmin_1": "double precision",
    }
    document = {"n": 1, "s": "1", "at": "2024-01-01T00:00:00+01:00", "l": [1], "o": {"a": 1}}
    assert list(preview("a.jsonl", json.dumps(document)).values()) == [
        *("bigint", "text", "timestamp with time zone", "bigint[]", "jsonb")
    ]
    columns = {"d": [Decimal("1.50")], "u": pa.array([1], pa.uint64()), "s": [{"a": [1.5]}]}
    assert list(preview("a.parquet", columns).values()) == [
        "numeric(3,2)",
        "numeric(20,0)",
        "jsonb",
    ]


def test_listing_and_the_cache(db, minio):
    base = minio.location()
    for name in ("a.csv", "x/b.csv", "x/y/c.json", "x/_hidden.csv"):
        db.execute(f"COPY (SELECT 1 AS a) TO '{base}/{name}'")

    def listed(pattern):
        found = rows(db, f"SELECT path FROM lake_file.list('{base}/{pattern}')")
        return [path.removeprefix(f"{base}/") for (path,) in found]

    assert listed("*") == listed("a.csv") == ["a.csv"]
    assert listed("**/*.csv") == ["a.csv", "x/b.csv"]
    assert listed("x/**") == ["x/b.csv", "x/y/c.json"]
    assert listed("none/*") == listed("none") == []
    url = f"'{base}/a.csv'"
    facts = f"SELECT lake_file.size({url}), lake_file.exists({url}), lake_file.exists('{base}/b')"
    assert rows(db, facts) == [(2, True, False)]
    cached = f"SELECT file_size FROM lake_file_cache.list() WHERE path = {url}"
    assert rows(db, f"SELECT lake_file_cache.add({url})") == rows(db, cached) == [(2,)]
    assert rows(db, f"SELECT lake_file_cache.remove({url})") == [(True,)]
    assert rows(db, f"SELECT lake_file_cache.remove({url})") == [(False,)]
    assert rows(db, cached) == []


def test_mistakes_get_clear_errors(db, folder):
    db.execute("CREATE TABLE t (a int, b int); CREATE MATERIALIZED VIEW v USING iceberg AS TABLE t")
    good = folder.write("good.parquet", {"a": [1], "b": [2]})
    broken = {name: folder.write(name, "{nonsense") for name in ("x.parquet", "x.json", "x.csv.gz")}
    for statement, message in {
        f"COPY t FROM '{folder.url('none*.csv')}'": "no file matches",
        f"COPY t FROM '{folder.url('none.csv')}'": "No such file",
        f"COPY t TO '{folder.url('t')}'": "cannot tell the format",
        f"COPY t TO '{folder.url('t.json')}' (header)": "is for format csv",
        f"COPY t FROM '{folder.url('t.csv')}' (colour 'red')": "not recognized",
        f"COPY (SELECT 1, 2) TO '{folder.url('t.parquet')}'": "no two of one name",
        f"CREATE TABLE u (); COPY u FROM '{good}'": "no columns to load",
        f"COPY v FROM '{good}'": "cannot copy to materialized view",
        f"CREATE TABLE u (a int) WITH (definition_from = '{good}')": "empty column list",
        f"CREATE TABLE u () WITH (load_from = '{good}', definition_from = '{good}')": "only one",
        "CREATE TABLE u (a int) WITH (load_from = '')": "absolute path",
        "COPY t TO PROGRAM 'true' (format parquet)": "PROGRAM",
        "COPY t TO 'relative' (format 'json')": "absolute path",
        **{f"COPY t FROM '{url}'": f'{name}": it is not valid' for name, url in broken.items()},
    }.items():
        with pytest.raises(psycopg.Error, match=message):
            db.execute(statement)
    with pytest.raises(errors.DivisionByZero):
        db.execute(f"COPY (SELECT 1 / 0) TO '{broken['x.parquet']}'")
    assert (folder.path / "x.parquet").read_text() == "{nonsense"
