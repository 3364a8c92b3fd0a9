"""`pglake restore`."""

import bz2
import gzip
import lzma
import random

import pyarrow as pa
import pytest
from support.queries import column, texts
from typer.testing import CliRunner

from pglake.cli.main import app
from pglake.cli.restore.dump_files import open_script
from pglake.cli.restore.script import Script

APPLICATION = r"""
CREATE SCHEMA "Back Office";
CREATE TYPE tier AS ENUM ('basic', 'gold');
CREATE DOMAIN price AS numeric(7, 2) CHECK (VALUE >= 0);
CREATE TABLE member (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, email text NOT NULL UNIQUE, tier tier,
    sponsor int REFERENCES member DEFERRABLE, tags text[], notes text, words tsvector, photo bytea
) WITH (fillfactor = 80);
CREATE INDEX by_words ON member USING gist (words);
CREATE INDEX by_tags ON member USING gin (tags);
CREATE INDEX by_email ON member (lower(email)) WHERE tier = 'gold';
CREATE UNIQUE INDEX once ON member (email, id);
ALTER INDEX by_email ALTER 1 SET STATISTICS 50;
ALTER TABLE member REPLICA IDENTITY USING INDEX once, CLUSTER ON member_pkey;
COMMENT ON INDEX by_tags IS 'a; b'; COMMENT ON CONSTRAINT member_pkey ON member IS 'c';
COMMENT ON CONSTRAINT member_sponsor_fkey ON member IS 'd';
CREATE TRIGGER words BEFORE INSERT OR UPDATE ON member
FOR EACH ROW EXECUTE FUNCTION tsvector_update_trigger(words, 'pg_catalog.simple', notes);
CREATE TABLE "Back Office"."job;s" (
    id serial PRIMARY KEY, member int REFERENCES member ON DELETE CASCADE, hours int4range,
    EXCLUDE USING gist (hours WITH &&));
CREATE TABLE fee (member int REFERENCES member ON DELETE CASCADE, day date, amount price,
                  PRIMARY KEY (day, member)) PARTITION BY RANGE (day);
CREATE TABLE fee_old PARTITION OF fee FOR VALUES FROM (MINVALUE) TO ('2024-01-01');
CREATE TABLE fee_new PARTITION OF fee DEFAULT PARTITION BY HASH (member);
CREATE TABLE fee_all PARTITION OF fee_new FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE INDEX by_member ON fee (member);
CREATE TABLE former (was member);
CREATE FUNCTION doubled(n int) RETURNS int BEGIN ATOMIC SELECT 1; SELECT n * 2; END;
CREATE FUNCTION quoted() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN ';
\.
\! é'; END $$;
CREATE VIEW nothing AS SELECT 1 AS n;
CREATE RULE twice AS ON INSERT TO nothing DO INSTEAD (SELECT 1; SELECT 2);
INSERT INTO member (email, tier, sponsor, tags, notes, photo)
SELECT n || '@é', 'gold', nullif(n - 1, 0), ARRAY['t' || n], E'it''s;\n\\.\n-- 100%', '\x00ff'
FROM generate_series(1, 20) n;
INSERT INTO "Back Office"."job;s" (member, hours) VALUES (20, '[1,3)'), (2, '[3,5)');
INSERT INTO fee SELECT n, date '2023-12-25' + n, n / 3.0 FROM generate_series(1, 20) n;
INSERT INTO former SELECT member FROM member WHERE id = 1;
CREATE MATERIALIZED VIEW paid AS SELECT member, sum(amount) FROM fee GROUP BY 1;
CREATE UNIQUE INDEX ON paid (member);
SELECT lo_from_bytea(4242, 'large');
CREATE ROLE clerk_of_dump; GRANT SELECT ON member TO clerk_of_dump;
"""
JOBS = '"Back Office"."job;s"'
IN_LAKE = 'SELECT table_name::text COLLATE "C" FROM iceberg_tables ORDER BY 1'
INDEXES = """SELECT indexname::text FROM pg_indexes
             WHERE schemaname IN ('public', 'Back Office') ORDER BY indexname"""
BARE = ["--no-table-access-method", "--schema-only", "--schema=public", '--schema="Back Office"']


@pytest.fixture(scope="module")
def source(cluster, new_database):
    with new_database(check=False) as name, cluster.connect(name) as connection:
        connection.execute("DROP EXTENSION pglake; DROP EXTENSION plpython3u")
        connection.execute(APPLICATION)
        yield connection


@pytest.fixture
def dump(cluster, source, tmp_path):
    def dump(*options):
        cluster.pg_dump(source, f"--file={tmp_path / 'dump'}", *options)
        return tmp_path / "dump"

    return dump


@pytest.fixture
def restore(cluster, db):
    def restore(dump, *options, status=0):
        file, piped = ("-", dump) if isinstance(dump, str | bytes) else (str(dump), None)
        arguments = ["restore", file, cluster.url(db.info.dbname), *options]
        result = CliRunner().invoke(app, arguments, input=piped, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return restore


def assert_same_contents(source, db):
    for table in ("member", JOBS, "fee", "former", "paid", "quoted()", "lo_get(4242)"):
        assert texts(db, table) == texts(source, table) != []


def definitions(cluster, database):
    """An Iceberg table ignores the storage parameters of a heap table."""
    lines = cluster.pg_dump(database, *BARE).replace("\nWITH (fillfactor='80')", "").splitlines()
    return [line for line in lines if not line.startswith("\\")]


def test_an_application_arrives_whole_and_works(cluster, source, db, dump, restore):
    printed = restore(dump("--format=custom"))
    assert "Iceberg tables: 5, heap tables: 1, rows: 43" in printed
    assert "public.former stays a heap table" in printed
    assert column(db, IN_LAKE) == ["fee_all", "fee_old", "job;s", "member", "paid"]
    assert_same_contents(source, db)
    assert definitions(cluster, db) == definitions(cluster, source)
    upsert = """INSERT INTO member (email) VALUES ('1@é'), ('new')
                ON CONFLICT (email) DO UPDATE SET notes = 'back' RETURNING id"""
    assert column(db, upsert) == [1, 22]
    db.execute("DELETE FROM member WHERE id = 20")
    assert column(db, f"SELECT member FROM {JOBS}") == [2]


def test_heap_tables_keep_their_indexes_when_others_get_none(source, db, dump, restore):
    script = dump("--inserts", "--create", "--clean", "--encoding=LATIN1").read_bytes()
    options = ["--indexes=none", "--heap=FEE", '--heap="Back Office".j*', "--heap=typo"]
    printed = restore(gzip.compress(script), *options, "--no-privileges")
    assert "--heap typo matches no table" in printed and "public.member: 20 rows" in printed
    assert column(db, IN_LAKE) == ["member", "paid"]
    assert_same_contents(source, db)
    of_heap_tables = [name for name in column(source, INDEXES) if name[:3] in ("fee", "job")]
    assert column(db, INDEXES) == ["by_member", *of_heap_tables]
    assert column(db, "SELECT has_table_privilege('clerk_of_dump', 'member', 'SELECT')") == [False]


@pytest.mark.parametrize("options", [[], ["--rows-per-insert=5000"]])
def test_arrays_of_several_dimensions_arrive(cluster, open_database, db, restore, options):
    source = open_database()()
    source.execute(
        """CREATE TABLE t AS SELECT n, repeat('x', 100) pad, ARRAY['{{' || n % 9000] tags,
               CASE n WHEN 12000 THEN '{{1},{2}}'::int[] ELSE '{1}' END "Grid",
               CASE n WHEN 19000 THEN '[0:0]={1}'::int[] END low FROM generate_series(1, 20000) n;
           UPDATE t SET tags = '{}' WHERE n < 11000"""
    )
    assert "rows: 20000" in restore(cluster.pg_dump(source, "--table=t", *options))
    assert texts(db, "t") == texts(source, "t")
    stored = "SELECT reloptions FROM pg_class WHERE relname = 't'"
    assert column(db, stored) == [['multidimensional_arrays="Grid", low']]


def test_a_script_that_was_written_by_hand(db, restore):
    printed = restore(
        """/* A /* nested */ comment; */ DROP DATABASE IF EXISTS postgres; CREATE DATABASE shop;
        \\c shop
        ALTER DATABASE shop SET search_path = other; SET transaction_timeout = 0;
        CREATE TABLE kinds (id int PRIMARY KEY); ALTER TABLE kinds OWNER TO nobody_here;
        BEGIN; CREATE TABLE things (
            id int NOT NULL UNIQUE DEFERRABLE INITIALLY DEFERRED, kind int,
            part_of int REFERENCES things, CONSTRAINT things_key PRIMARY KEY (id)); COMMIT;
        INSERT INTO kinds VALUES (1); insert into things(id) values (7), (7)""",
        *["--indexes=none", "--heap=public.kinds", "--no-owner"],
    )
    assert "left out, since it is about the dump's database: ALTER DATABASE shop" in printed
    assert (column(db, IN_LAKE), column(db, INDEXES)) == (["things"], ["kinds_pkey"])
    assert column(db, "SELECT id FROM things") == [7, 7]


def test_a_failure_keeps_nothing(db, dump, restore, tmp_path):
    start = b"CREATE TABLE t (n numeric(3, 1));\nINSERT INTO t VALUES (1);\n"
    archive = dump("--format=custom", "--table=former", "--data-only").read_bytes()
    db.execute("CREATE TABLE former (was text)")
    for script, message in {
        start + b"COPY t FROM stdin;\nx\n\\.\n": "line 3: COPY t FROM stdin;",
        start + b"INSERT INTO t VALUES ('NaN');": "with --heap t",
        start + b"COPY t FROM stdin;\n2\n3": "cut off in the middle of a table's rows",
        b"--\n-- PostgreSQL database dump\n--\n" + start: "the dump is cut off",
        start + b"SELECT 'it": "unterminated quoted string",
        start + b"SELECT (1)); SELECT 2;": "syntax error",
        start + b"/* open": "line 3: the comment does not end",
        start + b"COMMIT; ROLLBACK;": "cannot have ROLLBACK",
        start + b"ALTER TABLE t OWNER TO nobody_here;": "--no-owner",
        start + f"\\! touch {tmp_path}/ran\n".encode(): "only psql can run \\!",
        b"\\connect one\n" + start + b"\\connect two\n": "several databases",
        gzip.compress(start)[:-6]: "could not read the dump",
        archive[:-30]: "could not read the dump",
        b"PAR1\0\0\0": "not a dump of Postgres",
    }.items():
        printed = restore(script, status=1)
        assert message in printed, printed
        assert column(db, "SELECT to_regclass('t')") == [None]
    assert "No such file" in restore(tmp_path / "ran", status=1)
    assert texts(db, "former") == []


def test_keeping_going_skips_only_what_fails(db, restore):
    db.execute("CREATE TABLE there AS SELECT 1 AS n")
    script = """CREATE TABLE there (n int); COPY there FROM stdin;\n1\n\\.
        CREATE TABLE a (n int); CREATE TABLE b (n int); COPY missing FROM stdin;\nit's\n\\.
        INSERT INTO a VALUES (1); INSERT INTO a VALUES ('x'); INSERT INTO a VALUES (3);
        INSERT INTO b VALUES (1); INSERT INTO b VALUES (2); VACUUM there;"""
    assert "failed statements: 3" in restore(script, "--keep-going", status=1)
    assert [texts(db, table) for table in ("there", "a", "b")] == [["(1)"], [], ["(1)", "(2)"]]
    assert column(db, "SELECT count(*) FROM lake_iceberg.snapshots('b')") == [1]


def contents(blocks):
    script = Script(blocks)
    return [
        (text, b"".join(script.rows()) if text.startswith(b"COPY") else line)
        for line, text in script.statements()
        if not text.startswith(b"\\")
    ]


def test_every_packing_gives_the_same_statements(cluster, source, dump, tmp_path):
    def read(path):
        with open_script(path, None, lambda size: None) as blocks:
            return contents(blocks)

    plain = dump().read_bytes()
    expected = contents(iter([plain]))
    for packed in (
        *(module.compress(plain) for module in (bz2, lzma)),
        *(pa.compress(plain, codec, asbytes=True) for codec in ("zstd", "lz4")),
        *(plain.decode().encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
    ):
        (tmp_path / "packed").write_bytes(packed)
        assert read(tmp_path / "packed") == expected
    cuts = [0, *sorted(random.Random(1).sample(range(len(plain)), len(plain) // 2)), None]
    assert contents(plain[cuts[n] : cuts[n + 1]] for n in range(len(cuts) - 1)) == expected

    programs = str(cluster.client("pg_dump").with_name("pg_config"))
    for kind in ("tar", "directory"):
        cluster.pg_dump(source, f"--format={kind}", f"--file={tmp_path / kind}")
        with open_script(tmp_path / kind, programs, lambda size: None) as blocks:
            assert [text for text, _ in contents(blocks)] == [text for text, _ in expected]
