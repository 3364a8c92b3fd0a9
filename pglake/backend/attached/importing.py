"""Attaches the tables of a namespace once, or those of a whole catalog again and again."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import plpy

from pglake.backend.access.privileges import acting_as
from pglake.backend.attached import attaching, servers
from pglake.backend.runtime import jobs, postgres, sidecar
from pglake.backend.runtime.calls import call
from pglake.backend.runtime.pg_class import qualified
from pglake.backend.runtime.roles import run_as_caller
from pglake.backend.tables import catalog, options
from pglake.errors import LakeError, SqlState, invalid
from pglake.types import MAX_NAME_BYTES

_ATTACHED = """
SELECT c.oid::int8, relowner = $2::oid AS is_own FROM pglake.tables JOIN pg_class c ON c.oid = relid
WHERE 'catalog=' || $1 = ANY (reloptions) AND definition ->> 'location' = '' ORDER BY c.oid
"""


def _attach(server: str, namespace: str, name: str, schema: str, read_only: object) -> None:
    if max(len(name.encode()), len(schema.encode())) > MAX_NAME_BYTES:
        message = f'"{schema}.{name}" is too long for a name in Postgres'
        hint = "Attach it under another with CREATE TABLE and the option catalog_table_name."
        raise LakeError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, hint=hint)
    chosen = {"catalog": server, "catalog_namespace": namespace, "catalog_table_name": name}
    chosen["read_only"] = options.checked("read_only", str(read_only))
    given = ", ".join(f"{key} = {plpy.quote_literal(value)}" for key, value in chosen.items())
    run_as_caller(f"CREATE TABLE {qualified(schema, name)} () USING iceberg WITH ({given})")


def _tables(server: str, namespace: str) -> list[str]:
    source = servers.source(server, call.user, namespace=namespace)
    return list(sidecar.request("catalog_tables", source=source))


def import_schema(server: str, namespace: str, schema: str, rule: str, *pairs: str) -> None:
    given = list(zip(pairs[::2], pairs[1::2], strict=True))
    named, chosen = {value for key, value in given if not key}, dict(given)
    if unknown := chosen.keys() - {"", "read_only"}:
        message = f'invalid option "{min(unknown)}"'
        raise invalid(message, hint="Valid is: read_only.")
    names = [name for name in _tables(server, namespace) if (name in named) == (rule == "only")]
    for name in names:
        _attach(server, namespace, name, schema, chosen.get("read_only", "false"))
    if not names:
        postgres.notice(f'there was no table to attach in namespace "{namespace}"')


@contextmanager
def _noting(problems: list[str], subject: str) -> Iterator[None]:
    """One table's trouble must not hold up the others."""
    try:
        with plpy.subtransaction():
            yield
    except plpy.spiexceptions.QueryCanceled:
        raise
    except (LakeError, plpy.SPIError) as error:
        problems.append(f"{subject}: {error}")


def _follow(server: str, followed: postgres.Row) -> list[str]:
    problems: list[str] = []
    known = set()
    for table in postgres.rows(_ATTACHED, server, call.user):
        chosen = catalog.table(table["oid"]).definition["options"]
        known.add(names := (chosen["catalog_namespace"], chosen["catalog_table_name"]))
        with _noting(problems, ".".join(names)):
            if table["is_own"]:
                attaching.refresh_table(table["oid"], wait=False)
    source = servers.source(server, call.user)
    for namespace, unquoted in sidecar.request("catalog_namespaces", source=source):
        schema = followed["schema_prefix"] + unquoted
        with _noting(problems, namespace):
            listed = _tables(server, namespace)
            for name in [n for n in listed if not {(namespace, n), (unquoted, n)} & known]:
                with _noting(problems, f"{namespace}.{name}"):
                    if not postgres.value("SELECT to_regnamespace(quote_ident($1))", schema):
                        run_as_caller(f"CREATE SCHEMA {plpy.quote_ident(schema)}")
                    _attach(server, namespace, name, schema, followed["read_only"])
    return problems


def follow(server: str) -> None:
    sql = "SELECT * FROM pglake.followed_catalogs WHERE server = $1 FOR UPDATE"
    for followed in postgres.rows(sql, server):
        with acting_as(int(followed["role"])):
            servers.require_same(server, followed["server_owner"], call.user)
            problems = _follow(server, followed)
        sql = "UPDATE pglake.followed_catalogs SET problems = $2::text[] WHERE server = $1"
        postgres.rows(sql, server, problems)


def _forget(server: str) -> None:
    sql = """DELETE FROM pglake.followed_catalogs WHERE server = $1
             RETURNING pg_has_role($2::oid, server_owner, 'USAGE')"""
    if postgres.value(sql, server, call.user) is False:
        raise _not_owner(server)
    jobs.unschedule("follow", server)


def _not_owner(server: str) -> LakeError:
    return LakeError(SqlState.INSUFFICIENT_PRIVILEGE, f"must be owner of foreign server {server}")


def _remember(server: str, schema_prefix: str, read_only: object, role: int) -> None:
    if not (found := servers.find(server, call.user))["is_owned"]:
        raise _not_owner(server)
    _forget(server)
    sql = "INSERT INTO pglake.followed_catalogs VALUES ($1, $2::oid, $3::oid, $4, $5::bool)"
    postgres.rows(sql, server, found["srvowner"], role, schema_prefix, read_only)


def restore(server: str, role: int, dumped: dict[str, Any]) -> None:
    _remember(server, dumped["schema_prefix"], dumped["read_only"], role)
    every = servers.checked_interval(dumped["every"])
    jobs.schedule("follow", server, every, first_in=every)


def attach_catalog(server: str, schema_prefix: str, read_only: str, every: str) -> None:
    _remember(server, schema_prefix, read_only, call.user)
    follow(server)
    sql = "SELECT problems FROM pglake.followed_catalogs WHERE server = $1"
    for problem in postgres.value(sql, server):
        plpy.warning(f"could not attach {problem}")
    jobs.schedule("follow", server, servers.checked_interval(every))


def detach_catalog(server: str) -> None:
    _forget(server)
