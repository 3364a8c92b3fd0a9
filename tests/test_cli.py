"""The `pglake` command, run as a user runs it."""

import os
import socket
import stat
import tomllib
from pathlib import Path

import httpx
import psycopg
import pytest
from support.cluster import cluster_folder
from support.commands import pglake

from pglake.cli.ports import free_port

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
    output = pglake("demo", "--dir", folder)
    assert "The answers are the same" in output
    assert output.count("= 337,552") == 5
    assert query(output.split()[-1], "SELECT count(*) FROM flights") == 337_552


def test_the_wheel_has_every_package():
    root = Path(__file__).parent.parent
    listed = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    markers = [*root.glob("pglake/**/__init__.py"), *root.glob("sidecar/**/__init__.py")]
    packages = {".".join(marker.parent.relative_to(root).parts) for marker in markers}
    assert packages == {name.removeprefix("pglake_") for name in listed} - {"pglake.sql"}
