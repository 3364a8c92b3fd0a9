"""The `pglake` command, run as a user runs it."""

import os
import socket
import stat
from pathlib import Path

import httpx
import psycopg
import pytest
from support.cluster import ClusterUnderTest, cluster_folder
from support.commands import pglake
from support.waiting import wait_until

from pglake import __version__
from pglake.cli.installation import Installation
from pglake.cli.ports import free_port
from pglake.cli.programs import workspace, write_file

WITHOUT_AWS = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}


def up(folder, *options, env=None):
    return pglake("up", "--dir", folder, "--port", free_port(), *options, env=env).splitlines()[-1]


def query(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


@pytest.fixture
def folder():
    with cluster_folder() as folder:
        yield folder


def test_tables_and_settings_survive_down_and_up(folder):
    settings = "--set", "cluster_name=it's a \\ name", "--set", "shared_preload_libraries=plpgsql"
    url = up(folder, *settings)
    query(url, "CREATE TABLE t USING iceberg AS SELECT 7 AS n")
    location = query(url, "SELECT metadata_location FROM iceberg_tables")
    assert location.startswith(f"file://{folder}/warehouse/")

    for _ in range(2):
        pglake("down", "--dir", folder)
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(url)

    url = up(folder)
    assert query(url, "SELECT n FROM t") == 7
    assert query(url, "SHOW cluster_name") == "it's a \\ name"
    assert query(url, "SHOW shared_preload_libraries").endswith(",plpgsql")


def test_up_restarts_only_for_a_change_that_postgres_takes(folder):
    def again(*options, status=0):
        return pglake("up", "--dir", folder, *options, status=status).strip()

    assert "needs a --port" in again(status=1)
    url = up(folder, "--set", "work_mem=5MB")
    with psycopg.connect(url, autocommit=True) as session:
        assert again() == again("--set", "work_mem=5MB") == url
        remembered = (folder / "cluster.json").read_text()
        for setting, named in [
            ("work_men=1MB", "work_men"),
            ("pglake.small_table_row=1", "pglake.small_table_row"),
            ("pglake.small_table_rows=few", "few"),
            ("shared_preload_libraries=no_such", "no_such"),
        ]:
            assert named in again("--set", setting, status=1)
        assert (folder / "cluster.json").read_text() == remembered
        session.execute("ALTER SYSTEM SET max_connections = 33")
    assert query(again(), "SHOW max_connections") == "33"
    assert query(again("--set", "app.tenant=7"), "SHOW app.tenant") == "7"

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "old settings" in again("--port", taken.getsockname()[1], status=1)
    assert query(url, "SHOW work_mem") == "5MB"


@pytest.fixture
def own():
    """An installation that a test may add to. Its folder lasts, so that pglake is built once."""
    real = Installation.find()
    with workspace("installation", real.pg_config) as folder:
        own = real.private_copy(folder / "postgres")
        if (real.programs.parent / "conda-meta").exists():
            (own.programs.parent / "conda-meta").mkdir()
        moved = "".join(
            f" -e 's|^{getattr(real, name)}$|{getattr(own, name)}|'"
            for name in ("programs", "libraries", "shared")
        )
        script = f"""#!/bin/sh
            [ "$2" = --bindir ] || exec {real.pg_config} "$@"
            {real.pg_config} "$@" | sed{moved}"""
        write_file(folder / "pg_config", script, 0o755)
        yield Installation.find(str(folder / "pg_config"))


def test_an_extension_that_is_installed_later_can_be_created(own, folder):
    url = up(folder, "--pg-config", own.pg_config)
    (own.extensions / "late--1.sql").write_text("CREATE VIEW late AS SELECT 7 AS n")
    (own.extensions / "late.control").write_text("default_version = '1'")
    available = "SELECT count(*) FROM pg_available_extension_versions WHERE name = 'late'"
    wait_until(lambda: query(url, available))
    query(url, "CREATE EXTENSION late")
    assert query(url, "TABLE late") == 7

    pglake("down", "--dir", folder)
    assert not ClusterUnderTest(folder).links.is_running()


def test_version_url_and_psql(cluster, db):
    name, place = db.info.dbname, ("--dir", cluster.folder)
    assert pglake("--version") == f"pglake {__version__}\n"
    assert pglake("url", *place).strip() == cluster.url()
    assert (
        query(pglake("url", *place, "--database", name).strip(), "SELECT current_catalog") == name
    )
    assert pglake("psql", *place, "-XAtc", "SELECT current_catalog") == "postgres\n"
    assert pglake("psql", *place, "-d", name, "-XAt", "-c", "SELECT current_catalog") == f"{name}\n"
    assert "division by zero" in pglake("psql", *place, "-c", "SELECT 1 / 0", status=1)


def test_status_and_doctor_cover_every_database(folder):
    url = up(folder)
    for statement in ('CREATE DATABASE "a shop"', "CREATE DATABASE without"):
        query(url, statement)
    shop = pglake("url", "--dir", folder, "--database", "a shop").strip()
    query(shop, "CREATE EXTENSION pglake CASCADE; CREATE TABLE orders USING iceberg AS SELECT 1 a")
    output = pglake("status", "--dir", folder)
    assert "in database a shop" in output and "orders" in output and "without" not in output
    assert output.count("Cache") == 1

    Path(
        query(shop, "SELECT metadata_location FROM iceberg_tables").removeprefix("file://")
    ).unlink()
    fine, faulty = pglake("doctor", "--url", url, status=1).split("database a shop\n")
    assert "error" not in fine and "table orders has its metadata" in faulty
    assert "a shop" not in pglake("doctor", "--dir", folder, "--database", "postgres")
    assert "CREATE EXTENSION" in pglake("doctor", "--url", url, "--database", "without", status=1)


def test_up_learns_a_password_that_was_changed_in_sql(folder):
    query(up(folder, "--password", "first"), "ALTER ROLE postgres PASSWORD 'second'")
    assert "--password" in pglake("up", "--dir", folder, "--port", free_port(), status=1)
    assert ":second@" in up(folder, "--password", "second")
    assert "the sidecar answers" in pglake("doctor", "--dir", folder)


def test_up_starts_the_rest_server_and_down_stops_it(folder):
    port = free_port()
    config = f"http://127.0.0.1:{port}/v1/config"
    assert up(folder, "--rest-port", port).startswith("postgresql://")
    up(folder)
    assert httpx.get(config, trust_env=False).status_code == 401
    assert "in use" in pglake("rest", "--dir", folder, "--port", port, status=1)
    pglake("down", "--dir", folder)
    with pytest.raises(httpx.ConnectError):
        httpx.get(config, trust_env=False)


def test_nobody_gets_in_without_the_password(cluster):
    for password in ("", "wrong"):
        with pytest.raises(psycopg.OperationalError, match="password"):
            psycopg.connect(cluster.url(), password=password)
    assert query(cluster.url(), "SHOW listen_addresses") == "127.0.0.1"
    methods = "SELECT array_agg(DISTINCT auth_method) FROM pg_hba_file_rules"
    assert query(cluster.url(), methods) == ["scram-sha-256"]
    assert stat.S_IMODE((cluster.folder / "cluster.json").stat().st_mode) == 0o600


def test_restart_remembers_the_s3_location_and_keys(folder, minio):
    location = minio.location()
    query(up(folder, "--location", location), "CREATE TABLE t USING iceberg AS SELECT 1 AS n")
    url = up(folder, env=WITHOUT_AWS | {"AWS_EC2_METADATA_DISABLED": "true"})
    query(url, "CREATE TABLE u USING iceberg AS SELECT n + 1 AS n FROM t")
    assert query(url, "SELECT n FROM u") == 2
    assert sum(url.endswith(".parquet") for url in minio.urls(location)) == 2


def test_failed_start_says_why_and_does_not_spoil_the_next(folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "already in use" in pglake("up", "--dir", folder, "--port", port, status=1)
    assert "work_mem" in pglake(
        "up", "--dir", folder, "--port", free_port(), "--set", "work_mem=much", status=1
    )
    assert query(up(folder), "SHOW work_mem") == "4MB"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "work_mem"], "name=value"),
        (["--set", "a b=1"], "not the name of a setting"),
        (["--set", "Port=1"], "--port"),
        (["--set", "pg_lake_icebreg.autovacuum=off"], "pg_lake_iceberg.autovacuum"),
        (["--pg-config", "/no/such/pg_config"], "not found"),
    ],
)
def test_bad_options_change_nothing(folder, options, message):
    assert message in pglake("up", "--dir", folder, "--port", free_port(), *options, status=1)
    assert not any(folder.iterdir())


def test_folders_made_by_others_are_left_alone(folder):
    (folder / "postgres").mkdir()
    assert "not made by pglake" in pglake("up", "--dir", folder, "--port", free_port(), status=1)
    assert "no cluster" in pglake("down", "--dir", folder, status=1)
    assert os.listdir(folder) == ["postgres"]


def test_demo(folder):
    port = free_port()
    output = pglake("demo", "--dir", folder, "--port", port)
    assert f":{port}/" in output.split()[-1]
    assert "The answers are the same" in output
    assert "The Iceberg table has the 100 changes" in output
    assert output.count("= 337,552") == 5
    assert query(output.split()[-1], "SELECT count(*) FROM flights") == 337_552
