"""The `pglake` command."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import psycopg
import typer
from psycopg import Connection

from pglake import __version__
from pglake.cli import syncing
from pglake.cli.cluster import Cluster
from pglake.cli.configuration import LOCATION_SETTING
from pglake.cli.databases import Databases, lake_databases, only, require_extension
from pglake.cli.demo import SETTINGS as DEMO_SETTINGS
from pglake.cli.demo import tour
from pglake.cli.doctor import examine
from pglake.cli.importing import import_tables
from pglake.cli.installation import Installation
from pglake.cli.ports import free_port
from pglake.cli.programs import Account, SetupError, state_folder
from pglake.cli.psql import become_psql
from pglake.cli.rest_process import ANNOUNCEMENT
from pglake.cli.restore.choices import Choices, Indexes
from pglake.cli.runtime import runtime_for
from pglake.cli.status import show_status
from pglake.cli.up import bring_up
from pglake.cli.upgrade import upgrade as upgrade_cluster

app = typer.Typer(
    help="Apache Iceberg tables inside Postgres.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Folder = Annotated[Path, typer.Option("--dir", help="The folder that holds the cluster.")]
Port = Annotated[
    int | None,
    typer.Option(min=1, max=65535, help="The port on loopback. By default, the last one."),
]
PgConfig = Annotated[str | None, typer.Option(help="The pg_config of the Postgres to use.")]
AnyFolder = Annotated[Path | None, typer.Option("--dir", help="A cluster that `up` made.")]
Url = Annotated[str, typer.Option(help="Or any Postgres. By default, that of the PG* variables.")]
Database = Annotated[str, typer.Option(help="The database to connect to.")]
OnlyDatabase = Annotated[str | None, typer.Option("--database", help="Only this database.")]

NEXT_STEPS = """\
Installed pglake into {version}. To finish:

1. Add pglake to this line of postgresql.conf, keeping what it already lists:
     shared_preload_libraries = 'pglake'
2. In the same file, say where tables go: s3://bucket/prefix, or a folder the server can write to:
     {location_setting} = 'file:///var/lib/postgresql/warehouse'
   For S3, put the AWS_* variables in the server's environment.
3. Restart Postgres.
4. In each database that needs it, as a superuser:
     CREATE EXTENSION pglake CASCADE;

The server runs {python} and loads {package}: keep both in place."""


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (SetupError, OSError, psycopg.Error) as error:
        typer.echo(f"pglake: {error}", err=True)
        raise typer.Exit(1) from error


def existing_cluster(folder: Path) -> Cluster:
    cluster = Cluster(folder)
    if not cluster.exists():
        raise SetupError(f"there is no cluster in {folder}")
    return cluster


def running_cluster(folder: Path) -> Cluster:
    cluster = existing_cluster(folder)
    if not cluster.is_running():
        again = shlex.join(["pglake", "up", "--dir", str(folder)])
        raise SetupError(f"the cluster is stopped: start it with `{again}`")
    return cluster


@contextmanager
def connect(
    folder: Path | None, url: str, database: str | None
) -> Iterator[tuple[Connection, Databases]]:
    """A first connection, and the databases to report on."""
    if folder and url:
        raise SetupError("give either --dir or --url")
    url = running_cluster(folder).url() if folder else url
    with psycopg.connect(url, dbname=database, autocommit=True) as db:
        yield db, only(db) if database else lake_databases(db, url)


def parse_settings(assignments: list[str]) -> dict[str, str]:
    for assignment in assignments:
        if "=" not in assignment:
            raise SetupError(f'--set takes name=value, not "{assignment}"')
    pairs = (assignment.split("=", 1) for assignment in assignments)
    return {name.lower(): value for name, value in pairs}


def show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"pglake {__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def up(
    folder: Folder,
    port: Port = None,
    location: Annotated[
        str | None, typer.Option(help="Where tables go: a folder, or s3://bucket/prefix.")
    ] = None,
    pg_config: PgConfig = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A Postgres setting.")
    ] = None,
    rest_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Also serve the Iceberg REST catalog here; 0: do not."),
    ] = None,
    password: Annotated[
        str | None, typer.Option(envvar="PGLAKE_PASSWORD", help="Instead of a random one.")
    ] = None,
) -> None:
    """Create, start or update a private cluster with the extension, and print its URL."""
    with plain_errors():
        cluster = Cluster(folder)
        if not (port := port or cluster.state.port):
            raise SetupError("a new cluster needs a --port")
        given = parse_settings(settings or [])
        bring_up(cluster, port, location, pg_config, given, rest_port, password)
    if cluster.state.rest_port:
        typer.echo(f"{ANNOUNCEMENT} http://127.0.0.1:{cluster.state.rest_port}", err=True)
    typer.echo(cluster.url())


@app.command()
def down(folder: Folder) -> None:
    """Stop a cluster that `up` started. Its data stays."""
    with plain_errors():
        existing_cluster(folder).down()


@app.command("url")
def url_(folder: Folder, database: Database = "postgres") -> None:
    """Print the superuser URL of a cluster that `up` started."""
    with plain_errors():
        typer.echo(running_cluster(folder).url(database))


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def psql(context: typer.Context, folder: Folder, database: Database = "postgres") -> None:
    """Run psql on a cluster that `up` started. Other arguments go to psql."""
    with plain_errors():
        become_psql(running_cluster(folder), database, context.args)


@app.command()
def upgrade(
    folder: Folder,
    pg_config: Annotated[str, typer.Option(help="The pg_config of the newer Postgres.")],
) -> None:
    """Move a cluster that `up` made to a newer major version of Postgres, and start it."""
    with plain_errors():
        os.umask(0o022)
        cluster = existing_cluster(folder)
        retired = upgrade_cluster(cluster, pg_config)
    typer.echo(
        f"The old data directory is {retired}. Once you have deleted it, run\n"
        "SELECT lake_engine.adopt_files() in each database that has Iceberg tables.",
        err=True,
    )
    typer.echo(cluster.url())


@app.command()
def status(folder: AnyFolder = None, url: Url = "", database: OnlyDatabase = None) -> None:
    """Show the sidecar's queries, the cache, and every database's tables, pipelines and syncs."""
    with plain_errors(), connect(folder, url, database) as (_, databases):
        show_status(databases)


@app.command()
def doctor(folder: AnyFolder = None, url: Url = "", database: OnlyDatabase = None) -> None:
    """Check an installation, and say how to fix each finding. Exits with 1 after an error."""
    has_error = False
    with plain_errors(), connect(folder, url, database) as (first, databases):
        for level, message, fix in examine(first, databases):
            typer.echo(f"{level:<8} {message}" + (fix and f"\n{'fix':<8} {fix}"))
            has_error |= level == "error"
    raise typer.Exit(has_error)


@app.command()
def rest(
    folder: Annotated[
        Path | None, typer.Option("--dir", help="Serve the cluster that `up` made in this folder.")
    ] = None,
    url: Annotated[
        str, typer.Option(help="Or the Postgres at this URL, whose database is the default one.")
    ] = "",
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8181,
    tls_cert: Annotated[Path | None, typer.Option(exists=True, help="A PEM certificate.")] = None,
    tls_key: Annotated[Path | None, typer.Option(exists=True, help="Its private key.")] = None,
    connections: Annotated[int, typer.Option(min=1, help="The most to hold to Postgres.")] = 16,
    max_request_mb: Annotated[int, typer.Option(min=1, help="The largest request.")] = 16,
) -> None:
    """Serve the Iceberg REST catalog. Clients log in as Postgres roles."""
    # Imported here so that the other commands start quickly.
    from pglake.rest.server import Catalog, serve

    def announce() -> None:
        if not (tls_cert or host in ("127.0.0.1", "::1", "localhost")):
            typer.echo("pglake: without --tls-cert, passwords travel unencrypted", err=True)
        shown = f"[{host}]" if ":" in host else host
        typer.echo(f"{ANNOUNCEMENT} {'https' if tls_cert else 'http'}://{shown}:{port}")

    with plain_errors():
        if folder and url:
            raise SetupError("give either --dir or --url")
        if tls_key and not tls_cert:
            raise SetupError("--tls-key needs --tls-cert")
        postgres = existing_cluster(folder).address() if folder else url
        catalog = Catalog(postgres, connections, max_request_mb << 20)
        serve(catalog, (host, port), tls_cert, tls_key, announce)


@app.command()
def demo(
    folder: Annotated[
        Path | None, typer.Option("--dir", help="The folder for the demo's own cluster.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The port. By default, a free one.")
    ] = None,
) -> None:
    """Start a cluster, load real data into Iceberg, and show what it does."""
    with plain_errors():
        cluster = Cluster(folder or state_folder() / "demo")
        port = port or (cluster.state.port if cluster.is_running() else free_port())
        bring_up(cluster, port, settings=DEMO_SETTINGS)
        tour(cluster)


@app.command("import")
def import_(
    source_dsn: str,
    target_dsn: str,
    tables: Annotated[list[str] | None, typer.Option("--table", help="A table to copy.")] = None,
    schemas: Annotated[
        list[str] | None, typer.Option("--schema", help="A schema whose tables to copy.")
    ] = None,
) -> None:
    """Copy tables from another Postgres into Iceberg, from one snapshot. By default, all."""
    with plain_errors():
        imported = import_tables(source_dsn, target_dsn, tables or [], schemas or [])
    for name, rows in imported.items():
        typer.echo(f"{name}: {rows} rows, verified")


@app.command()
def sync(
    source: Annotated[str, typer.Argument(help="Its URL, as the target's server can reach it.")],
    target: Annotated[str, typer.Argument(help="The URL of a database that has the extension.")],
    tables: Annotated[list[str] | None, typer.Option("--table", help="A table to follow.")] = None,
    schemas: Annotated[
        list[str] | None, typer.Option("--schema", help="A schema whose tables to follow.")
    ] = None,
    excluded: Annotated[
        list[str] | None, typer.Option("--exclude", help="A table not to follow.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="By default, the source database's.")] = None,
    keep_deleted: Annotated[
        bool | None, typer.Option("--keep-deleted", help="Keep the rows that the source deletes.")
    ] = None,
    flush_interval: Annotated[
        str | None, typer.Option(help="How far other engines may be behind. By default, 10s.")
    ] = None,
    copy_again: Annotated[
        bool, typer.Option("--copy-again", help="Replace the tables' rows with a new copy.")
    ] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Compare both sides.")] = False,
    stop: Annotated[
        bool, typer.Option("--stop", help="End the sync, and remove its slot and publication.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="With --stop: even if the source is gone.")
    ] = False,
) -> None:
    """Copy another Postgres's tables into Iceberg, and keep them in step. By default, all."""
    request = syncing.Request(
        source, tables or [], schemas or [], excluded or [], name, keep_deleted, flush_interval
    )
    with plain_errors(), psycopg.connect(target, autocommit=True) as db:
        if copy_again + verify + stop > 1 or force > stop:
            raise SetupError("give one of --copy-again, --verify and --stop; --force needs --stop")
        require_extension(db)
        if verify:
            raise typer.Exit(not syncing.verify(db, request))
        if stop:
            typer.echo(syncing.stop(db, request, force=force))
        else:
            typer.echo(syncing.start(db, request, copy_again=copy_again))


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A dump in any format, or - for standard input.")],
    target: Annotated[str, typer.Argument(help="The URL of a database that has the extension.")],
    heap: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Tables that stay heap, such as jobs or 'auth.*'."),
    ] = None,
    indexes: Annotated[
        Indexes, typer.Option(help="Those that Iceberg tables get: all, only keys, or none.")
    ] = Indexes.ALL,
    no_owner: Annotated[
        bool, typer.Option("--no-owner", help="The role that restores owns everything.")
    ] = False,
    no_privileges: Annotated[
        bool, typer.Option("--no-privileges", help="Leave out GRANT and REVOKE.")
    ] = False,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Commit step by step, and go on after errors.")
    ] = False,
    pg_config: Annotated[
        str | None, typer.Option(help="Of the Postgres whose pg_restore reads an archive.")
    ] = None,
) -> None:
    """Restore a dump with its tables as Iceberg tables: all of it, or nothing."""
    # Imported here so that no other command loads pglast.
    from pglake.cli.restore.restoring import restore

    choices = Choices(heap or [], indexes, not no_owner, not no_privileges, keep_going)
    with plain_errors():
        result = restore(file, target, choices, pg_config)
        typer.echo(result.summary())
        if result.failures:
            raise SetupError(f"failed statements: {result.failures}")


@app.command()
def install(pg_config: PgConfig = None) -> None:
    """Add the extension to an existing Postgres, through sudo if that is needed."""
    with plain_errors():
        os.umask(0o022)
        target = Installation.find(pg_config)
        if os.geteuid() != 0 and not os.access(target.libraries, os.W_OK):
            again = [sys.executable, "-m", "pglake.cli", "install"]
            os.execvp("sudo", ["sudo", *again, f"--pg-config={target.pg_config}"])
        runtime = runtime_for(Account.for_server())
        target.compile_bytecode(runtime)
        target.add_extension(runtime)
    typer.echo(
        NEXT_STEPS.format(
            version=target.version,
            location_setting=LOCATION_SETTING,
            python=runtime.python,
            package=runtime.package,
        )
    )
