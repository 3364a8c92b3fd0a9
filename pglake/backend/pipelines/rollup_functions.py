"""The SQL functions that create rollups and their endpoints."""

import json

from pglake.backend.access import privileges
from pglake.backend.pipelines import backlogs, rollups, runs
from pglake.backend.pipelines import pipeline_functions as pipelines
from pglake.backend.pipelines.rollup_query import analyse
from pglake.backend.pipelines.sources import source_of
from pglake.backend.runtime import pg_class, postgres
from pglake.backend.runtime.calls import call
from pglake.backend.runtime.roles import run_as
from pglake.backend.tables import catalog
from pglake.errors import LakeError, SqlState, invalid, unsupported
from pglake.types import MAX_NAME_BYTES

_REGISTER = """
INSERT INTO lake_engine.rollup_definitions
VALUES ($1::regclass, $2::regclass, $3::regclass, $4, $5::json)
"""
_ENDPOINTS_BESIDE = """
SELECT p.oid::int8, p.oid::regprocedure::text AS signature,
       (SELECT min(attname) FROM pg_attribute
        WHERE attrelid = $1::oid AND attname = ANY (proargnames)) AS ambiguous
FROM pg_proc p JOIN pg_class c ON c.reltype = prorettype
WHERE c.oid = $1::oid AND p.oid <> ALL ($2::oid[])
"""


def _qualified(name: str, settings: dict[str, str], suffix: str = "") -> str:
    parts: list[str] = postgres.value("SELECT parse_ident($1)", name)
    if len(parts) > 2:
        raise LakeError(SqlState.SYNTAX_ERROR, f"improper qualified name: {name}")
    if len((parts[-1] + suffix).encode()) > MAX_NAME_BYTES:
        raise LakeError(SqlState.NAME_TOO_LONG, f'name "{parts[-1]}{suffix}" is too long')
    current = run_as(call.user, "SELECT current_schema()", settings=settings).value
    if (schema := parts[0] if len(parts) == 2 else current) is None:
        raise LakeError(SqlState.INVALID_SCHEMA_NAME, "no schema has been selected to create in")
    return str(postgres.value("SELECT format('%I.%I', $1, $2)", schema, parts[-1] + suffix))


def _oid(name: str) -> int:
    return int(postgres.value("SELECT $1::regclass::int8", name))


def _feeding(
    table: str, source: int, name: str | None, every: str, settings: dict[str, str]
) -> postgres.Row:
    if name is None and catalog.find(source) is None:
        raise unsupported(
            f'"{pg_class.name_of(source)}" is not an Iceberg table',
            hint="Create a pipeline over it, and name that as the rollup's pipeline.",
        )
    if name is None:
        return pipelines.define(table, source, every, settings, is_implicit=True)
    pipeline = pipelines.owned(name)
    if pipeline["source"] != source:
        raise invalid(f"the rollup must read {pipeline['source_name']}, the source of its pipeline")
    if backlogs.DUMPED in runs.known_position(pipeline):
        message = f'pipeline "{name}" has not run since it was restored'
        hint = "Call lake.run_pipeline() first."
        raise LakeError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message, hint=hint)
    return pipeline


def register(pipeline: str, table_state_and_view: list[str], settings: dict[str, str]) -> None:
    postgres.rows(_REGISTER, *table_state_and_view, pipeline, json.dumps(settings))
    pipelines.link_rollups(pipeline)


def create_rollup(
    name: str,
    query: str,
    pipeline_name: str | None,
    every: str,
    search_path: str,
    access_method: str,
) -> list[int]:
    pipelines.require_arguments(name=name, query=query, every=every, search_path=search_path)
    if access_method not in ("heap", "iceberg"):
        raise invalid("access_method must be heap or iceberg")
    settings = pipelines.current_settings(search_path)
    table, state, view = (_qualified(name, settings, end) for end in ("", "_state", "_query"))
    run_as(call.user, f"CREATE VIEW {view} AS {query}", settings=settings)
    pipeline = _feeding(table, analyse(_oid(view)).source, pipeline_name, every, settings)
    run_as(call.user, f"CREATE TABLE {table} USING {access_method} AS TABLE {view} WITH NO DATA")
    rollup = rollups.Rollup(_oid(table), state, _oid(view), settings)
    rollup.create_state(pipeline["source_name"])
    register(pipeline["name"], [table, state, view], settings)
    if pipeline_name is None:
        runs.start(pipeline, backfill=True)
    else:
        rollup.rebuild(source_of(pipeline).new_rows({}, runs.known_position(pipeline)))
    return [_oid(table)]


def _pipeline_of(rollup: str) -> str:
    privileges.require_owner(int(rollup))
    sql = "SELECT pipeline FROM lake_engine.rollup_definitions WHERE rollup = $1::oid"
    if pipeline := postgres.value(sql, rollup):
        return str(pipeline)
    raise LakeError(
        SqlState.WRONG_OBJECT_TYPE, f'"{pg_class.name_of(int(rollup))}" is not a rollup'
    )


def refresh_rollup(rollup: str) -> None:
    pipelines.run_pipeline(_pipeline_of(rollup))


def create_endpoint(
    rollup: str,
    name: str,
    parameters: str | None,
    condition: str | None,
    order_by: str | None,
    max_rows: str,
    search_path: str,
) -> list[int]:
    pipelines.require_arguments(rollup=rollup, name=name, max_rows=max_rows)
    pipelines.require_arguments(search_path=search_path)
    _pipeline_of(rollup)
    if int(max_rows) < 1:
        raise invalid("max_rows must be at least 1")
    settings = pipelines.current_settings(search_path)
    table = postgres.value("SELECT $1::oid::regclass::text", rollup)
    others = [row["oid"] for row in postgres.rows(_ENDPOINTS_BESIDE, rollup, [])]
    # Line breaks end any comment in the caller's text.
    sql = f"""CREATE FUNCTION {_qualified(name, settings)}({parameters or ""}
              ) RETURNS SETOF {table} LANGUAGE sql STABLE SECURITY DEFINER
              SET search_path FROM CURRENT
              BEGIN ATOMIC
                  SELECT * FROM {table} WHERE {condition or "true"}
                  {f"ORDER BY {order_by}" if order_by else ""}
                  LIMIT {int(max_rows)};
              END"""
    run_as(call.user, sql, settings=settings)
    endpoint = postgres.rows(_ENDPOINTS_BESIDE, rollup, others)[0]
    if endpoint["ambiguous"]:
        raise invalid(
            f'parameter "{endpoint["ambiguous"]}" has the name of a column',
            detail="In the condition that name would mean the column, and match every row.",
        )
    run_as(call.user, f"REVOKE ALL ON FUNCTION {endpoint['signature']} FROM PUBLIC")
    return [endpoint["oid"]]
