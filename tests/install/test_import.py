"""`pglake import`."""

import pytest
from support.queries import rows, texts
from typer.testing import CliRunner

from pglake.cli.main import app

TABLES = "SELECT table_namespace || '.' || table_name FROM iceberg_tables ORDER BY 1"


@pytest.fixture
def run(db, cluster, open_database):
    def run(*arguments):
        urls = [cluster.url(each.info.dbname) for each in (db, run.target)]
        return CliRunner().invoke(app, ["import", *urls, *arguments])

    run.target = open_database()()
    return run


def test_tables_arrive_with_their_types(db, run):
    db.execute("""
        CREATE SCHEMA "Shop"; CREATE TYPE mood AS ENUM ('it''s', '100%');
        CREATE DOMAIN cents AS numeric(9, 2); CREATE TYPE "Shop".line AS (m mood[], price cents);
        CREATE TABLE "Shop"."a%b" (id serial PRIMARY KEY, "x y" "Shop".line,
                                   twice int GENERATED ALWAYS AS (id * 2) STORED);
        INSERT INTO "Shop"."a%b" ("x y") VALUES (('{100%}', 1.5)), (NULL);
        CREATE DOMAIN code AS text COLLATE "POSIX";
        CREATE TABLE events (n int, c code, m int[] DEFAULT '{{1},{2}}') PARTITION BY RANGE (n);
        CREATE TABLE low PARTITION OF events DEFAULT; INSERT INTO events VALUES (1), (2), (3);
        CREATE TABLE other (n int)""")
    result = run("--schema", '"Shop"', "--table", "events")
    assert "public.events: 3 rows" in result.stdout, result.output
    assert rows(run.target, TABLES) == [("Shop.a%b",), ("public.events",)]
    for table in ('"Shop"."a%b"', "events"):
        assert texts(run.target, table) == texts(db, table)
    assert rows(run.target, "SELECT DISTINCT collation for (c) FROM events") == [('"POSIX"',)]


def test_a_failure_keeps_nothing(db, run):
    db.execute("CREATE TABLE a AS SELECT 1 n; CREATE TABLE b AS SELECT time '24:00' AS ends")
    for arguments, message in (((), "out of range"), (("--table", "none"), "does not exist")):
        result = run(*arguments)
        assert result.exit_code == 1 and message in result.stderr
    assert rows(run.target, TABLES) == []
