"""CSV as people save it gives the clean file's rows, or an error that says what to do."""

import gzip
import random
from datetime import date, timedelta

import psycopg
import pytest
from support.file_folder import FileFolder
from support.queries import column_types, messages, texts

COLUMNS = "code text, price numeric(9, 2), day date, qty int"
CLEAN = "code,price,day,qty\n007,1234.5,2024-01-31,1\nb é,-0.25,2024-02-01,\n"
ROWS = ['("b é",-0.25,2024-02-01,)', "(007,1234.50,2024-01-31,1)"]
GERMAN = "Code;Price;Day;Qty\n007;1.234,5;31.01.2024;1\nb é;-0,25;01.02.2024;\n"
SAVED = {
    "semicolons": GERMAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "quoted title": f'\ufeff"Sales, 2024"\n\n{CLEAN}',
    "padded title": f"Sales;;;\n;;;\n{GERMAN};;;\n\n",
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n  \n", 1),
    "spreadsheet's empty rows": CLEAN.replace("\n", "\r\n,,,\r\n"),
    "rows of delimiters": f"{CLEAN},,,\n,,,\n",
    "names of groups": f"Item,,,Stock\n{CLEAN}",
    "brackets": CLEAN.replace("-0.25", "(0.25)"),
    "final minus": GERMAN.replace("-0,25", "0,25-"),
    "dollars": CLEAN.replace("1234.5", '"$1,234.50"').replace("-0.25", "($0.25)"),
    "euros": GERMAN.replace("234,5", "234,5\u00a0€").replace("0,25", "0,25 €"),
    "minus sign": CLEAN.replace("-0.25", "\u22120.25"),
    "spaces": CLEAN.replace(",", ", "),
    "tabs": CLEAN.replace(",", "\t"),
    "final delimiter": CLEAN.replace("\n", ",\n"),
    "american": 'code,price,day,qty\n007,"1,234.50",1/31/2024,1\nb é,-.25,2/1/2024,""\n',
    "months": 'code, price, day, qty\n007, 1234.5,"Jan 31, 2024", 1\nb é,-0.25,01-FEB-2024,\n',
}


@pytest.fixture(scope="module")
def db(cluster, new_database):
    with new_database() as name, cluster.connect(name) as connection:
        yield connection


@pytest.fixture
def folder(cluster):
    return FileFolder(cluster)


def read(db, way, url, columns=COLUMNS, **options):
    """The rows, read by Postgres's COPY, by the sidecar's own load, or by a query."""
    listed = "".join(f", {name} '{value}'" for name, value in options.items())
    with db.transaction(force_rollback=True):
        if way == "foreign":
            db.execute(
                f"CREATE FOREIGN TABLE t ({columns}) SERVER pg_lake OPTIONS (path '{url}'{listed})"
            )
        else:
            db.execute(f"CREATE TABLE t ({columns}) USING {way}")
            db.execute(f"COPY t FROM '{url}' (auto_detect{listed})")
        found = texts(db, "t")
        assert texts(db, "t") == found  # a foreign table reads a file another way the second time
        return found


WAYS = ("heap", "iceberg", "foreign")


@pytest.mark.parametrize("name", SAVED)
def test_it_reads_as_the_clean_file(db, folder, name):
    url = folder.write("SALES.CSV", SAVED[name])
    for way in WAYS:
        assert read(db, way, url) == ROWS
    with db.transaction(force_rollback=True):
        db.execute(f"CREATE TABLE t () WITH (load_from = '{url}')")
        assert list(column_types(db, "t").values()) == [
            "text",
            "double precision",
            "date",
            "bigint",
        ]
        assert texts(db, "t") == [row.replace(".50", ".5") for row in ROWS]


@pytest.mark.parametrize(
    "content, column, option, value, expected",
    [
        ("a;b\n1;1.234\n", "numeric", "decimal_separator", ",", "1234"),
        ('a,b\n1,"1,234"\n', "float8", "decimal_separator", ",", "1.234"),
        ("a,b\n1,01/02/2024\n", "date", "date_order", "dmy", "2024-02-01"),
        ("a,b\n1,01/02/24 1:30 PM\n", "timestamp", "date_order", "mdy", '"2024-01-02 13:30:00"'),
        ("a,b\n1\n", "text", "null_padding", "true", ""),
    ],
)
def test_the_error_names_the_option(db, folder, content, column, option, value, expected):
    url, columns = folder.write("t.csv", content), f"a int, b {column}"
    for way in ("iceberg", "foreign"):
        with pytest.raises(psycopg.DataError, match=rf'(?s)t\.csv".* line \d.*{option}'):
            read(db, way, url, columns)
        assert read(db, way, url, columns, **{option: value}) == [f"(1,{expected})"]


@pytest.mark.parametrize("encoding, rows", [("cp1252", 0), ("cp1252", 40_000), ("utf-16", 0)])
def test_another_encoding_takes_the_option(db, folder, encoding, rows):
    url = folder.write("t.csv", ("a,b\n" + "0,x\n" * rows + "1,€\n").encode(encoding))
    for way in ("iceberg", "foreign"):
        with pytest.raises(psycopg.DataError, match=r'(?s)t\.csv".*option encoding.*latin1'):
            read(db, way, url, "a int, b text")
        assert read(db, way, url, "a int, b text", encoding=encoding)[-1] == "(1,€)"


def test_only_what_is_surely_a_number_is_inferred_as_one(db, folder):
    columns = {
        ('"1,200"', '"12,345,678,901"'): ("bigint", "12345678901"),
        ("0.0000997788185410981", "0.000099778818541098123"): (
            "numeric",
            "0.000099778818541098123",
        ),
        ("0.0000997788185410981", "0.00030000000000000003"): (
            "double precision",
            "0.00030000000000000003",
        ),
        ("1.5", "-inf"): ("double precision", "-Infinity"),
        ("$5", "($7)"): ("bigint", "-7"),
        ("$5.5", "€7.5"): ("text", "€7.5"),
        ("1.5", "(17.75)"): ("double precision", "-17.75"),
        ("3", "(7)"): ("bigint", "-7"),
        ("1995", "2010-"): ("text", "2010-"),
        ("(1.5)", "(2.5)"): ("text", "(2.5)"),
        ("$", "$5"): ("text", "$5"),
    }
    lines = [[f"c{n}" for n in range(len(columns))], *zip(*columns, strict=True)]
    url = folder.write("t.csv", "".join(",".join(line) + "\n" for line in lines))
    with db.transaction(force_rollback=True):
        db.execute(f"CREATE TABLE t () WITH (load_from = '{url}')")
        last = db.execute(f"SELECT {'::text, '.join(lines[0])}::text FROM t").fetchall()[-1]
        assert [*zip(column_types(db, "t").values(), last, strict=True)] == [*columns.values()]
    url = folder.write("t.csv", "id,price\n" + "1,$5\n" * 3000 + "2,€7\n")
    assert dict(db.execute(f"SELECT * FROM lake_file.preview('{url}')"))["price"] == "text"
    with pytest.raises(psycopg.DataError, match='line 3002, column price: "€7"'):
        read(db, "iceberg", url, "id int, price numeric")


def test_the_last_row_of_a_long_file_counts_for_inference(db, folder):
    columns = {
        ("", "7"): "bigint",
        ("1", "2.5"): "double precision",
        ("1", "007"): "text",
        ("1.5", "0.12345678901234567891"): "numeric",
        ("1.5", "(2.5)"): "double precision",
        ("(1.5)", "2.5"): "double precision",
        ("2024-01-31", "2024-01-31 13:30"): "timestamp without time zone",
        ("2024-01-31 13:30", "2024-01-31 13:30Z"): "timestamp with time zone",
        ("2024-01-31", "soon"): "text",
    }
    usual, last = (",".join(row) + "\n" for row in zip(*columns, strict=True))
    url = folder.write("t.csv", ",".join("abcdefghi") + "\n" + usual * 3000 + last)
    found = db.execute(f"SELECT * FROM lake_file.preview('{url}')").fetchall()
    assert [type_ for _, type_ in found] == [*columns.values()]


@pytest.mark.parametrize("above", [0, 300])
def test_a_last_column_needs_no_name(db, folder, above):
    url = folder.write("t.csv", "name,score,,\n" + "Bob,2,,\n" * above + "Ann,1,x,\n")
    with db.transaction(force_rollback=True):
        db.execute(f"CREATE TABLE t () WITH (load_from = '{url}')")
        assert (list(column_types(db, "t")), texts(db, "t")[0]) == (
            ["name", "score", "column2"],
            "(Ann,1,x)",
        )
    assert read(db, "iceberg", url, "name text, score int, note text")[0] == "(Ann,1,x)"
    assert read(db, "foreign", url, "name text, score int")[0] == "(Ann,1)"


def test_years_may_name_columns(db, folder):
    create = f"CREATE TABLE t () WITH (load_from = '{folder.url('t.csv')}'{{}})"
    folder.write("t.csv", "land,2023,2024\nPeru,1.5,2\n")
    with pytest.raises(psycopg.DataError, match="option header"):
        db.execute(create.format(""))
    with db.transaction(force_rollback=True):
        db.execute(create.format(", header"))
        assert db.execute('SELECT "2024" FROM t').fetchall() == [(2,)]


@pytest.mark.parametrize(
    "header",
    ["team,0,1", ",0,1", "team,2023,2024", "team,10,50", "team,2024-01,2024-02", "team,won,1.5"],
)
def test_a_header_of_numbers_is_not_taken_for_data(db, folder, header):
    url = folder.write("t.csv", f"{header}\nHawks,0.5,0.6\nNets,0.4,0.3\n")
    create = f"CREATE TABLE t () WITH (load_from = '{url}'{{}})"
    with pytest.raises(psycopg.DataError, match=r"(?s)first row is ambiguous.*option header"):
        db.execute(create.format(""))
    for value, count in (("true", 2), ("false", 3)):
        with db.transaction(force_rollback=True):
            db.execute(create.format(f", header = {value}"))
            assert len(texts(db, "t")) == count
    for way in WAYS:
        columns = "team text, a float8, b float8"
        with pytest.raises(psycopg.DataError, match=r"(?s)first row is ambiguous.*option header"):
            read(db, way, url, columns)
        assert read(db, way, url, columns, header=True) == ["(Hawks,0.5,0.6)", "(Nets,0.4,0.3)"]


@pytest.mark.parametrize(
    "content",
    [
        "1,2,3\n4,5,6\n",
        "a,0,0\nb,0.5,0.6\n",
        "a,7,3\nb,5,9\n",
        "a,n/a,1\nb,2,3\n",
        "a,1,2.5\nb,1.5,3\n",
    ],
)
def test_a_first_row_like_the_others_is_data(db, folder, content):
    url = folder.write("t.csv", content)
    assert len(read(db, "iceberg", url, "x text, y text, z text")) == 2
    with db.transaction(force_rollback=True):
        db.execute(f"CREATE TABLE t () WITH (load_from = '{url}')")
        assert len(texts(db, "t")) == 2


def test_totals_are_skipped_in_a_file_that_needs_tidying(db, folder):
    rows = "".join(f"é{number},1\r\n" for number in range(20_000))
    content = f"name,kg\na,1\nb,2\nSubtotal,3\n{rows}Total,20003\n"
    url = folder.write("t.csv", content.encode("utf-16"))
    found = read(db, "iceberg", url, "name text, kg int", encoding="utf-16", skip_totals=True)
    assert set(found) == {"(a,1)", "(b,2)", *(f"(é{number},1)" for number in range(20_000))}
    assert len(found) == 20_002


def test_delimiters_inside_values(db, folder):
    lists = "1,a;b;c\n2,d;e;f\n"
    for content in (lists, f"id,tags\n{lists}"):
        found = read(db, "heap", folder.write("t.csv", content), "id int, tags text")
        assert found == ["(1,a;b;c)", "(2,d;e;f)"]
    assert dict(db.execute(f"SELECT * FROM lake_file.preview('{folder.url('t.csv')}')")) == {
        "id": "bigint",
        "tags": "text",
    }
    assert read(db, "heap", folder.write("t.csv", "a;b\nc;d\n"), "t text") == ["(a;b)", "(c;d)"]
    assert read(db, "foreign", folder.url("t.csv"), "b text") == ["(d)"]
    assert read(db, "heap", folder.write("t.csv", "p\n1,5\n2\n"), "p numeric") == ["(1.5)", "(2)"]
    with pytest.raises(psycopg.DataError, match="option delimiter"):
        read(db, "heap", folder.write("t.csv", "Ann;2,5\nBob;1,5\n"), "name text, p numeric")


def test_the_last_line_can_settle_the_spelling(db, folder):
    url = folder.write("t.csv", "a;b\n" + "01/02/2024;1.234\n" * 3000 + "13/02/2024;0,5\n")
    found = read(db, "iceberg", url, "a date, b numeric")
    assert set(found) == {"(2024-02-01,1234)", "(2024-02-13,0.5)"}


@pytest.mark.parametrize(
    "bad, column",
    [
        ("x,1,2024-01-01,many", "qty"),
        ("x,1,2024-01-01,1.5", "qty"),
        ("x,0.125,2024-01-01,1", "price"),
        ("x,1,2024-02-30,1", "day"),
        ("x,1,2024-01-01 10:30,1", "day"),
        ("x,1,2024-01-01,1,more", "5 columns"),
        ('"x,1,2024-01-01,1', "quoted"),
    ],
)
def test_a_bad_value_is_reported_with_its_line(db, folder, bad, column):
    url = folder.write("t.csv", f'Title\n\n{CLEAN}"two\nlines",1,2024-01-01,1\n,,,\n\n{bad}\n')
    for way in ("iceberg", "foreign"):
        with pytest.raises(psycopg.DataError, match=r't\.csv".* line 10\b') as caught:
            read(db, way, url)
        assert column in str(caught.value)


def test_nothing_is_left_out_in_silence(db, folder):
    said, url = messages(db), folder.write("t.csv", "Title\na,b\n1,2\n,\n")
    assert read(db, "iceberg", url, "a int, b int, c int") == ["(1,2,)"]
    assert [word for word in ("title", "empty rows", "defaults: c") if word not in str(said)] == []
    assert read(db, "heap", url, "a int, b int", keep_empty_rows=True) == ["(,)", "(1,2)"]
    with pytest.raises(psycopg.DataError, match="the table lacks its columns b"):
        read(db, "heap", url, "a int, c int, d int", header=True)
    with pytest.raises(psycopg.DataError, match=r"(?s)option header.*line 1|line 1.*option header"):
        read(db, "heap", folder.write("t.csv", "x,y\n1,2\n"), "a int, b int")


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_foreign_table_tells_of_empty_rows_each_time(db, folder, compress):
    said, suffix = messages(db), ".gz" * (compress is gzip.compress)
    for name, content in (("a", b"a,b\n1,2\n,\n"), ("b", b"a,b\n,\n,\n"), ("c", b"a,b\n3,4\n")):
        folder.write(f"{name}.csv{suffix}", compress(content))
    assert read(db, "foreign", folder.url(f"*.csv{suffix}"), "a int, b int") == ["(1,2)", "(3,4)"]
    assert said == ["skipped 3 empty rows; keep_empty_rows loads them as nulls"] * 2
    read(db, "foreign", folder.url(f"*.csv{suffix}"), "a int, b int", keep_empty_rows=True)
    read(db, "foreign", folder.url(f"c.csv{suffix}"), "a int, b int")
    assert len(said) == 2


@pytest.mark.parametrize("width", [1, 2, 3])
def test_an_export_loses_no_row(db, folder, width):
    chance, url = random.Random(width), folder.url("t.csv")
    columns = ", ".join(f"c{number} text" for number in range(width))
    values = [None, None, None, "", " ", "x", "a;b", "a,b", "1,5", "\n", '"', "\\."]
    tables = [[[None] * width] * count for count in (1, 3)]
    tables += [[chance.choices(values, k=width) for _ in range(5)] for _ in range(6)]
    for table in tables:
        with db.transaction(force_rollback=True):
            db.execute(f"CREATE TABLE source ({columns})")
            insert = f"INSERT INTO source VALUES ({', '.join(['%s'] * width)})"
            db.cursor().executemany(insert, table)
            db.execute(f"COPY source TO '{url}' (header {chance.choice(['on', 'off'])})")
            for way in ("iceberg", "foreign"):
                assert read(db, way, url, columns) == texts(db, "source")


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_an_exported_row_of_nulls_is_no_empty_row(db, folder, name):
    url, columns = folder.url(name), "a int, b int"
    db.execute(f"COPY (SELECT 1 a, 2 b UNION ALL SELECT NULL, NULL) TO '{url}' (header)")
    for way in WAYS:
        assert read(db, way, url, columns) == ["(,)", "(1,2)"]
        assert read(db, way, url, columns, keep_empty_rows=False) == ["(1,2)"]


@pytest.mark.parametrize(
    "content, line, option",
    [
        ("name,kg\na,1\nb,2\nTotal,3\n", 4, "skip_totals"),
        ('name;kg\r\na;1\r\nb;2\r\n;\r\n"Summe:";3,0\r\n;\r\n', 5, "skip_totals"),
        ("name,kg\n,(kg)\na,1\nb,2\n", 2, "skip_units"),
    ],
)
def test_totals_and_units_are_not_taken_for_data(db, folder, content, line, option):
    url = folder.write("t.csv", content)
    create = f"CREATE TABLE t () WITH (load_from = '{url}'{{}})"
    with pytest.raises(psycopg.DataError, match=f"(?s)line {line}.*{option}"):
        db.execute(create.format(""))
    for way in WAYS:
        with pytest.raises(psycopg.DataError, match=f"(?s)(?=.*line {line}).*{option}"):
            read(db, way, url, "name text, kg int")
        assert read(db, way, url, "name text, kg int", **{option: True}) == ["(a,1)", "(b,2)"]
    for value, count in (("true", 2), ("false", 3)):
        with db.transaction(force_rollback=True):
            db.execute(create.format(f", {option} = {value}"))
            assert len(texts(db, "t")) == count


@pytest.mark.parametrize("number", ["{}.25", "1.00{},25"])
def test_subtotals_are_not_taken_for_data(db, folder, number):
    values = [number.format(n) for n in (1, 2, 3)]
    sums = ["3.5", "6.75"] if "," not in number else ["2.003,50", "3.006,75"]
    lines = [
        "name;kg",
        "a;{0}",
        "Total SA;{1}",
        "East Total;{3}",
        "c;{2}",
        "Subtotal;{2}",
        "Sum;{4}",
    ]
    url, columns = folder.write("t.csv", "\n".join(lines).format(*values, *sums)), "name text"
    for way in WAYS:
        with pytest.raises(psycopg.DataError, match=r"(?s)line 4 .*skip_totals"):
            read(db, way, url, f"{columns}, kg numeric")
        found = read(db, way, url, f"{columns}, kg numeric", skip_totals=True)
        assert [row.partition(",")[0] for row in found] == ['("Total SA"', "(a", "(c"]


@pytest.mark.parametrize(
    "rows", ["total,1\nb,2\ntotal,4", "a,n/a\nb,2\nc,3", "a,1\nb,2\nTotal SA,4"]
)
def test_rows_that_only_resemble_totals_or_units(db, folder, rows):
    url = folder.write("t.csv", f"name,kg\n{rows}\n")
    with db.transaction(force_rollback=True):
        db.execute(f"CREATE TABLE t () WITH (load_from = '{url}')")
        assert len(texts(db, "t")) == 3


@pytest.mark.parametrize(
    "options",
    ["force_null (a)", 'force_not_null (a, "B.c")', "force_null (a), force_not_null (a), null 'x'"],
)
def test_forced_nulls_are_as_in_postgres(db, folder, options):
    url = folder.write("t.csv", '1,,\n2,"",""\n3,x,x\n4,"x","x"\n')
    with db.transaction(force_rollback=True):
        db.execute('CREATE TABLE heap (id int, a text, "B.c" text)')
        db.execute(f"COPY heap FROM '{folder.path}/t.csv' (format csv, {options})")
        db.execute(f"CREATE TABLE t (LIKE heap) USING iceberg; COPY t FROM '{url}' ({options})")
        assert texts(db, "t") == texts(db, "heap")
        with pytest.raises(psycopg.errors.InvalidColumnReference):
            db.execute(f"COPY t FROM '{url}' (force_null (other))")


@pytest.mark.parametrize(
    "column, plain, odd",
    [
        ("smallint", "7", ["0x10", "40000", "1.5", "-", "+7", " 7", "-0", "--7", "1-"]),
        (
            "numeric(5, 2)",
            "1.5",
            ["1000", "1.005", "1e2", ".", "-", "-.5", "1.", "1.2.3", "9" * 39],
        ),
        ("date", "2024-01-31", ["2023-02-29", "0000-01-01", "2024/1/31", "2024-01-31 10:00"]),
        ("char(2)", "a", ["é", "abc", "ab ", "ééé", '""']),
    ],
)
def test_the_sidecar_loads_odd_values_as_postgres_does(db, folder, column, plain, odd):
    def outcome(way, url):
        try:
            return read(db, way, url, f"id int, v {column}")
        except psycopg.DataError:
            return "refused"

    for value in odd:
        url = folder.write("t.csv", f"id,v\n1,{plain}\n2,{value}\n")
        assert outcome("iceberg", url) == outcome("heap", url), value


def test_a_late_odd_value_neither_repeats_nor_loses_rows(db, folder):
    lines = (f"{n},{'+' * (n == 35_000)}1\r\n,\r\n" for n in range(40_000))
    said, url = messages(db), folder.write("t.csv", "id,v\r\n" + "".join(lines))
    assert read(db, "iceberg", url, "id int, v int") == sorted(f"({n},1)" for n in range(40_000))
    assert "skipped 40000 empty rows" in str(said)


def test_random_spellings_of_random_values(db, folder):
    chance = random.Random(5)
    for style in ("%d/%m/%Y", "%m-%d-%Y", "%Y/%m/%d", "%d %B %Y"):
        swap = str.maketrans(",.", chance.choice([",.", ".,", " ,", "'."]))
        days = [date(1990, 1, 1) + timedelta(chance.randrange(20_000)) for _ in range(200)]
        values = [(day, chance.randrange(-(10**9), 10**9) / 100) for day in days]
        lines = (f"{day:{style}};{f'{number:,.2f}'.translate(swap)}\n" for day, number in values)
        url = folder.write("t.csv", "day;amount\n" + "".join(lines))
        expected = sorted(f"({day},{number:.2f})" for day, number in values)
        for way in WAYS:
            assert read(db, way, url, "day date, amount numeric(12, 2)") == expected
