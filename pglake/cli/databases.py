"""Going through the databases of a server."""

from collections.abc import Iterator

import psycopg
from psycopg import Connection

from pglake.cli.programs import SetupError

Databases = Iterator[tuple[str, Connection | psycopg.Error]]


def has_extension(db: Connection) -> bool:
    return bool(db.execute("SELECT FROM pg_extension WHERE extname = 'pglake'").rowcount)


def require_extension(target: Connection) -> None:
    if not has_extension(target):
        raise SetupError("run CREATE EXTENSION pglake CASCADE in the target database first")


def database_names(db: Connection) -> list[str]:
    """Those that the role may connect to, beginning with the one of `db`."""
    query = """SELECT datname FROM pg_database
               WHERE datallowconn AND datconnlimit <> -2 AND has_database_privilege(oid, 'CONNECT')
               ORDER BY datname <> current_database(), datname"""
    return [name for (name,) in db.execute(query)]


def lake_databases(db: Connection, url: str) -> Databases:
    """A connection to each database that has the extension, or the reason why there is none."""
    for name in database_names(db):
        try:
            other = psycopg.connect(url, dbname=name, autocommit=True)
        except psycopg.OperationalError as error:
            yield name, error
            continue
        with other:
            if has_extension(other):
                yield name, other


def only(db: Connection) -> Databases:
    yield db.info.dbname, db
