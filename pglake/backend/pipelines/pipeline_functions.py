"""The SQL functions that create and steer pipelines."""

import json

from pglake.backend.pipelines import bad_files, rollups, runs
from pglake.backend.pipelines.sources import source_of
from pglake.backend.runtime import jobs, postgres
from pglake.backend.runtime.calls import call
from pglake.backend.runtime.roles import run_as
from pglake.errors import LakeError, SqlState, invalid

_DEFINE = """
INSERT INTO lake_engine.pipeline_definitions
VALUES ($1, $2::oid, $3::oid, $4, $5::text[], $6::json, $7::interval, $8::interval, $9::bool)
ON CONFLICT DO NOTHING RETURNING true
"""
#: State and view go with the rollup's table.
_LINK_ROLLUPS = """
INSERT INTO pg_depend
SELECT class, part, 0, class, rollup, 0, 'a'
FROM lake_engine.rollup_definitions, unnest(ARRAY[state, definition]) part,
     CAST('pg_class' AS regclass) class
WHERE pipeline = $1 AND (SELECT count(*) FROM pg_class WHERE oid IN (rollup, part)) = 2
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = class AND objid = part AND deptype = 'a')
"""


def require_arguments(**arguments: str | None) -> None:
    for name, value in arguments.items():
        if not value:
            raise invalid(f'argument "{name}" cannot be null or empty')


def current_settings(search_path: str) -> dict[str, str]:
    """Those that decide what a statement means."""
    kept = {name: postgres.setting(name) for name in ("TimeZone", "DateStyle", "IntervalStyle")}
    return kept | {"search_path": f"{search_path}, pg_temp"}


def owned(name: str) -> postgres.Row:
    sql = """SELECT pg_has_role($2::oid, owner, 'USAGE')
             FROM lake_engine.pipeline_definitions WHERE name = $1"""
    if postgres.value(sql, name, call.user) is False:
        raise LakeError(SqlState.INSUFFICIENT_PRIVILEGE, f'must be owner of pipeline "{name}"')
    if pipeline := runs.locked(name):
        return pipeline
    raise LakeError(SqlState.UNDEFINED_OBJECT, f'pipeline "{name}" does not exist')


def define(
    name: str,
    source: object,
    every: str,
    settings: dict[str, str],
    *,
    commands: str = "{}",
    key_column: str | None = None,
    delay: str = "0",
    is_implicit: bool = False,
) -> postgres.Row:
    sql = "SELECT $1::interval BETWEEN '1s' AND '1 year' AND $2::interval BETWEEN '0' AND '1 year'"
    if not postgres.value(sql, every, delay):
        raise invalid("every must be from a second to a year, and delay from zero to a year")
    runs.remove_if_unused(name)
    values = call.user, source, key_column, commands, json.dumps(settings), every, delay
    if not postgres.value(_DEFINE, name, *values, is_implicit):
        raise LakeError(SqlState.DUPLICATE_OBJECT, f'pipeline "{name}" already exists')
    jobs.schedule("pipeline", name, every)
    return owned(name)


def link_rollups(pipeline: str) -> None:
    postgres.rows(_LINK_ROLLUPS, pipeline)


def _end_restore(name: str) -> None:
    """Its source may buffer rows again."""
    sql = """UPDATE lake_engine.pipeline_definitions SET dumped_state = NULL
             WHERE name = $1 AND dumped_state IS NOT NULL
             RETURNING (SELECT pglake.announce_definition(relid)
                        FROM pglake.tables WHERE relid = source)"""
    postgres.rows(sql, name)


def create_pipeline(
    name: str,
    source: str,
    commands: str,
    key_column: str | None,
    every: str,
    delay: str,
    backfill: str,
    search_path: str,
) -> None:
    require_arguments(name=name, source=source, commands=commands, every=every)
    require_arguments(delay=delay, backfill=backfill, search_path=search_path)
    if postgres.value("SELECT array_ndims($1::text[]) > 1", commands):
        raise invalid("commands must have one dimension")
    settings = current_settings(search_path)
    pipeline = define(
        name, source, every, settings, commands=commands, key_column=key_column, delay=delay
    )
    runs.start(pipeline, backfill=backfill == "t")
    for command in pipeline["commands"]:
        require_arguments(command=command)
        sql = runs.with_rows(command, source_of(pipeline), {}, {})
        run_as(call.user, f"EXPLAIN {sql}", settings=settings)


def run_pipeline(name: str) -> None:
    pipeline = owned(name)
    while runs.run(pipeline):
        pass
    jobs.clear_failure("pipeline", name)


def retry_files(name: str | None, path: str | None) -> list[int]:
    require_arguments(name=name)
    return [bad_files.forget(owned(str(name))["name"], path)]


def pause_pipeline(name: str) -> None:
    owned(name)
    _end_restore(name)
    jobs.unschedule("pipeline", name)


def resume_pipeline(name: str) -> None:
    pipeline = owned(name)
    if not pipeline["is_implicit"]:
        runs.known_position(pipeline)
    link_rollups(name)
    _end_restore(name)
    jobs.schedule("pipeline", name, pipeline["every"])


def reset_pipeline(name: str, backfill: str) -> None:
    runs.start(owned(name), backfill=backfill == "t")
    _end_restore(name)
    jobs.clear_failure("pipeline", name)


def drop_pipeline(name: str) -> None:
    owned(name)
    if rollups.any_fed_by(name):
        raise LakeError(
            SqlState.DEPENDENT_OBJECTS_STILL_EXIST,
            f'pipeline "{name}" feeds a rollup',
            hint="Drop the rollup's table first.",
        )
    runs.remove(name)
