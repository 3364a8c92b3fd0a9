"""One run of a pipeline: its commands, its rollups and its watermark, in one transaction."""

import json
import re
from functools import partial

from pglake.backend.pipelines import backlogs, bad_files, rollups
from pglake.backend.pipelines.sources import Discontinuity, Files, Position, Source, Step, source_of
from pglake.backend.runtime import jobs, postgres
from pglake.backend.runtime.roles import run_as
from pglake.backend.writing import pipeline_commands
from pglake.errors import LakeError, SqlState

_PIPELINE = """
SELECT name, owner::int8, source::int8, key_column, commands, settings::text, every::text,
       delay::text, is_implicit, quote_ident(key_column) AS quoted_key,
       source::text AS source_name, relkind AS source_kind,
       relpersistence = 't' AS source_is_temporary,
       EXISTS (SELECT FROM pg_inherits WHERE inhparent = source) AS source_has_children,
       EXISTS (SELECT FROM pg_roles WHERE oid = owner) AS owner_exists
FROM lake_engine.pipeline_definitions d LEFT JOIN pg_class c ON c.oid = source
WHERE name = $1
"""
_SAVE = """
INSERT INTO pglake.pipeline_progress AS p VALUES ($1, $2::oid, $3::json, $4::int8, $5::timestamptz)
ON CONFLICT (pipeline) DO UPDATE
SET position = excluded.position, needed_sequence = excluded.needed_sequence,
    complete_at = coalesce(excluded.complete_at, p.complete_at)
"""
_LEADING_WITH = re.compile(r"(?:\s|--.*\n|/\*(?s:.*?)\*/)*+WITH\b(\s+RECURSIVE\b)?", re.IGNORECASE)


def _parsed(row: postgres.Row) -> postgres.Row:
    return row | {"settings": json.loads(row["settings"])}


def described(name: str) -> postgres.Row:
    return _parsed(postgres.rows(_PIPELINE, name)[0])


def locked(name: str) -> postgres.Row | None:
    """Waits for a run that is under way, and keeps others out until this transaction ends."""
    found = postgres.rows(f"{_PIPELINE} FOR UPDATE OF d", name)
    return _parsed(found[0]) if found else None


def position_of(name: str) -> Position | None:
    """None after the restore of a dump that did not hold it."""
    text = postgres.value("SELECT position FROM pglake.pipeline_progress WHERE pipeline = $1", name)
    return json.loads(text) if text else None


def known_position(pipeline: postgres.Row) -> Position:
    position = position_of(pipeline["name"])
    if position is None:
        raise Discontinuity(pipeline["source_name"], "The dump did not hold the watermark.")
    return position


def save(pipeline: postgres.Row, step: Step) -> None:
    position, sequence = json.dumps(step.position), step.position.get("sequence", 0)
    postgres.rows(_SAVE, pipeline["name"], pipeline["source"], position, sequence, step.complete_at)


def forget_progress(name: str) -> None:
    postgres.rows("DELETE FROM pglake.pipeline_progress WHERE pipeline = $1", name)
    postgres.rows("DELETE FROM pglake.pipeline_files WHERE pipeline = $1", name)
    backlogs.forget(name)


def remove(name: str) -> None:
    jobs.unschedule("pipeline", name)
    forget_progress(name)
    postgres.rows("DELETE FROM lake_engine.rollup_definitions WHERE pipeline = $1", name)
    postgres.rows("DELETE FROM lake_engine.pipeline_definitions WHERE name = $1", name)


def remove_if_unused(name: str) -> None:
    """A rollup's own pipeline goes with it."""
    pipeline = locked(name)
    if pipeline and pipeline["is_implicit"] and not rollups.any_fed_by(name):
        remove(name)


def with_rows(command: str, source: Source, old: Position, new: Position) -> str:
    relations = {"new_rows": source.new_rows(old, new)}
    if "old_rows" in command.lower():
        relations["old_rows"] = source.old_rows(old, new) or source.new_rows({}, {})
    tables = ", ".join(f"{name} AS NOT MATERIALIZED ({rows})" for name, rows in relations.items())
    if own := _LEADING_WITH.match(command):
        return f"WITH{own[1] or ''} {tables}, {command[own.end() :]}"
    return f"WITH {tables} {command}"


def start(pipeline: postgres.Row, *, backfill: bool) -> None:
    """From the source's beginning, or from its end. The rollups are built anew to match."""
    source = source_of(pipeline)
    forget_progress(pipeline["name"])
    if backfill and not pipeline["is_implicit"]:
        source.advance({})  # to refuse a source that cannot be read
        forget_progress(pipeline["name"])
        step = Step({}, None)
    else:
        step = source.end()
    for rollup in rollups.fed_by(pipeline["name"]):
        rollup.rebuild(source.new_rows({}, step.position))
    save(pipeline, step)


def _pass_on(source: Source, old: Position, new: Position) -> None:
    """Rollups come first, since a command may delete the rows from the source."""
    pipeline = source.pipeline
    for rollup in rollups.fed_by(pipeline["name"]):
        gone = source.old_rows(old, new)
        rollup.apply(source.new_rows(old, new), gone, gone and source.new_rows({}, new))
    for command in pipeline["commands"]:
        sql = with_rows(command, source, old, new)
        with pipeline_commands.running(lambda query: with_rows(query, source, old, new)):
            run_as(pipeline["owner"], sql, settings=pipeline["settings"])


def run(pipeline: postgres.Row) -> bool:
    """True if the source has more."""
    if not pipeline["owner_exists"]:
        message = f'the owner of pipeline "{pipeline["name"]}" has been dropped'
        raise LakeError(SqlState.UNDEFINED_OBJECT, message)
    source = source_of(pipeline)
    try:
        old = known_position(pipeline)
        if backlogs.DUMPED in old:
            source = backlogs.Backlog(pipeline)
        step = source.advance(old)
    except Discontinuity:
        if not pipeline["is_implicit"]:
            raise
        start(pipeline, backfill=True)
        return False
    new = step.position
    if source.has_news(old, new):
        if isinstance(source, Files):
            bad_files.load_good_files(pipeline["name"], partial(_pass_on, source), old, new)
        else:
            _pass_on(source, old, new)
    if backlogs.DUMPED in old:
        backlogs.forget(pipeline["name"])
    save(pipeline, step)
    return step.has_more


def run_scheduled(name: str) -> bool:
    # A user's open transaction must not tie up a worker.
    sql = "SELECT true FROM lake_engine.pipeline_definitions WHERE name = $1 FOR UPDATE SKIP LOCKED"
    if not postgres.value(sql, name):
        return False
    remove_if_unused(name)
    pipeline = locked(name)
    return pipeline is not None and jobs.is_scheduled("pipeline", name) and run(pipeline)
