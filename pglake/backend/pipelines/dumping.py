"""What a dump holds of pipelines, and its restore. A restored pipeline waits to be resumed."""

import json
from collections.abc import Iterator
from typing import Any

import plpy

from pglake.backend.access import privileges
from pglake.backend.pipelines import backlogs, pipeline_functions, rollup_functions, runs
from pglake.backend.pipelines.backlogs import DUMPED, Backlog, as_texts, without
from pglake.backend.pipelines.sources import IcebergSource, Position, Step, source_of
from pglake.backend.queries import relations
from pglake.backend.runtime import jobs, postgres, sidecar
from pglake.backend.runtime.calls import call
from pglake.backend.runtime.roles import run_as
from pglake.backend.tables import catalog
from pglake.errors import LakeError, SqlState

_PIPELINES = """
SELECT name, pg_get_userbyid(owner) AS owner, source::text, key_column, commands::text,
       settings::text, d.every::text, delay::text, is_implicit,
       coalesce(dumped_state, CASE WHEN j.id IS NULL THEN 'paused' ELSE 'active' END) AS state,
       has_schema_privilege($1::oid, relnamespace, 'USAGE') AS is_reachable
FROM lake_engine.pipeline_definitions d
JOIN pg_class c ON c.oid = source
LEFT JOIN pglake.jobs j ON task = 'pipeline' AND subject = name
WHERE owner IN (SELECT oid FROM pg_roles) ORDER BY name
"""
_ROLLUPS = """
SELECT rollup::text, state::text, definition::text, settings::text
FROM lake_engine.rollup_definitions
WHERE pipeline = $1 AND (SELECT count(*) FROM pg_class WHERE oid IN (rollup, state, definition)) = 3
"""
#: In parts of about a megabyte.
_PARTS = """
SELECT {kind}, {name}, json_agg(row_text)
FROM (SELECT row_text, sum(octet_length(row_text)) OVER (ROWS UNBOUNDED PRECEDING) >> 20 AS part
      FROM ({texts}) t (row_text)) sized
GROUP BY part
"""
_RESTORED = """
SELECT name, dumped_state FROM lake_engine.pipeline_definitions
WHERE pg_has_role($1::oid, owner, 'USAGE')
      AND name IN (SELECT name FROM pglake.pipeline_states WHERE state = 'restored')
ORDER BY name
"""


def _row(kind: str, name: str, content: object) -> str:
    values = map(plpy.quote_literal, (kind, name, json.dumps(content, ensure_ascii=False)))
    return "SELECT {}, {}, {}::json".format(*values)


def _buffered_rows(source: IcebergSource) -> str:
    """Those that are still there."""
    sql = """SELECT array_agg(format('(%s,%s)', key >> 8, (key & 255) + 1))::text
             FROM pglake.row_changes WHERE relid = $1::oid AND kind = 'a'"""
    if not (tids := postgres.value(sql, source.relid)):
        return source.new_rows({}, {})
    return f"SELECT * FROM {source.name} WHERE ctid = ANY ('{tids}'::tid[])"


def _has_buffered_removals(source: IcebergSource) -> bool:
    sql = "SELECT EXISTS (SELECT FROM pglake.row_changes WHERE relid = $1::oid AND kind = 'r')"
    return bool(postgres.value(sql, source.relid))


def _listed(array: str | None) -> str:
    return f"SELECT unnest({plpy.quote_nullable(array)}::text[])"


def _still_waiting(source: IcebergSource, *, is_new: bool) -> str:
    """From an earlier restore."""
    sql = """SELECT array_agg(row_text)::text FROM pglake.pipeline_backlogs
             WHERE pipeline = $1 AND is_new = $2::bool"""
    return _listed(postgres.value(sql, source.pipeline["name"], is_new))


def _backlog(source: IcebergSource, old: Position) -> dict[str, str]:
    """Queries for the rows' texts, by their kind."""
    is_restored = DUMPED in old
    since = Backlog(source.pipeline).advance(old).position if is_restored else old
    latest = source.advance(since).position
    if source.is_view and is_restored:
        return {"old rows": _still_waiting(source, is_new=False)}
    if source.is_view:
        return {"old rows": as_texts(source.new_rows({}, old))}
    came = as_texts(f"{source.new_rows(since, latest)} UNION ALL {_buffered_rows(source)}")
    went = as_texts(source.old_rows(since, latest) or source.new_rows({}, {}))
    if _has_buffered_removals(source):
        # No snapshot has them yet, so all that the pipeline has read is compared with the table.
        read, now = as_texts(source.new_rows({}, since)), as_texts(f"TABLE {source.name}")
        came, went = without(now, read), without(read, now)
    if is_restored:
        came += f" UNION ALL {_still_waiting(source, is_new=True)}"
        went += f" UNION ALL {_still_waiting(source, is_new=False)}"
        came, went = without(came, went), without(went, came)
    return {"new rows": came, "old rows": went}


def _as_owner_sees(pipeline: postgres.Row, texts: str) -> str:
    with privileges.acting_as(pipeline["owner"]):
        if privileges.sees_every_row(pipeline["source"]):
            return texts
    return _listed(run_as(pipeline["owner"], f"SELECT array_agg(x) FROM ({texts}) t (x)").value)


def _progress(pipeline: postgres.Row) -> tuple[Position, dict[str, str]]:
    old = runs.known_position(pipeline)
    if old.get("watermark") is None and DUMPED not in old:
        return {}, {}
    if pipeline["source_kind"] == "f":
        return old, {}
    if not isinstance(source := source_of(pipeline), IcebergSource):
        return source.portable(old), {}
    rows = backlogs.count(f"SELECT FROM {source.name}")
    position = {DUMPED: {"columns": backlogs.columns_of(source.relid), "rows": rows}}
    return position, {
        kind: _as_owner_sees(pipeline, texts) for kind, texts in _backlog(source, old).items()
    }


def _progress_if_known(pipeline: postgres.Row) -> tuple[Position | None, dict[str, str]]:
    """A pipeline that cannot go on here does not stop the dump, and asks for a reset after it."""
    try:
        with plpy.subtransaction():
            return _progress(pipeline)
    except plpy.spiexceptions.InsufficientPrivilege:
        return None, {}
    except LakeError as error:
        if error.sqlstate[:2] not in ("0A", "22", "42", "55"):
            raise
        return None, {}


def pipeline_dump_queries() -> Iterator[str]:
    """For the caller to run. A rollup's own pipeline needs no progress, since it is rebuilt."""
    for dumped in postgres.rows(_PIPELINES, call.user):
        name, is_reachable = dumped.pop("name"), dumped.pop("is_reachable")
        pipeline, rollups = runs.described(name), postgres.rows(_ROLLUPS, name)
        if dumped["is_implicit"] and not rollups:
            continue
        position, backlog = None, dict[str, str]()
        if is_reachable and privileges.sees_every_row(pipeline["source"]):
            position, backlog = (
                (None, {}) if dumped["is_implicit"] else _progress_if_known(pipeline)
            )
        yield _row("pipeline", name, dumped | {"position": position})
        for rollup in rollups:
            yield _row("rollup", name, rollup)
        for kind, texts in backlog.items():
            yield _PARTS.format(kind=f"'{kind}'::text", name=plpy.quote_literal(name), texts=texts)


def _settings(dumped: dict[str, Any]) -> dict[str, str]:
    given = json.loads(dumped["settings"])
    return {name: str(given[name]) for name in pipeline_functions.current_settings("")}


def _own_relation(name: str) -> int | None:
    relid: int | None = postgres.value("SELECT to_regclass($1)::int8", name)
    if relid:
        privileges.require_owner(relid)
    return relid


def _stop_buffering(relid: int) -> None:
    """A flush must not put the dump's rows and later ones into one snapshot."""
    if "flush_interval" in catalog.table(relid).definition["options"]:
        postgres.rows("SELECT pglake.take_lock('pg_class', $1::oid, 0, 'ShareLock')", relid)
        postgres.rows("SELECT lake_iceberg.flush($1::oid)", relid)
        postgres.rows("SELECT pglake.announce_definition($1::oid)", relid)


def restore_pipeline(name: str, owner: int, dumped: dict[str, Any]) -> None:
    if not (source := _own_relation(dumped["source"])):
        return
    given = {key: dumped[key] for key in ("commands", "key_column", "delay", "is_implicit")}
    with privileges.acting_as(owner):
        pipeline_functions.define(name, source, dumped["every"], _settings(dumped), **given)
    jobs.unschedule("pipeline", name)
    sql = "UPDATE lake_engine.pipeline_definitions SET dumped_state = $2 WHERE name = $1"
    postgres.rows(sql, name, dumped["state"])
    if (position := dumped["position"]) is None:
        return
    if DUMPED in position:
        if catalog.find(source) is None:
            return  # it was restored as a heap table
        _stop_buffering(source)
        latest = sidecar.request("latest_snapshot", table=relations.reference(source), since=None)
        position["sequence"] = latest["sequence"]
    runs.save(runs.described(name), Step(position, None))


def is_being_restored(name: str) -> bool:
    sql = "SELECT dumped_state FROM lake_engine.pipeline_definitions WHERE name = $1"
    return bool(postgres.value(sql, name) and pipeline_functions.owned(name))


def restore_rollup(pipeline: str, content: str) -> None:
    dumped = json.loads(content)
    names = [dumped[part] for part in ("rollup", "state", "definition")]
    if all(map(_own_relation, names)):
        rollup_functions.register(pipeline, names, _settings(dumped))


def restore_files(pipeline: str, content: str) -> None:
    sql = """INSERT INTO pglake.pipeline_files
             SELECT $1, * FROM json_to_recordset($2::json)
                          AS f (path text, number int8, error text, failed_at timestamptz)"""
    postgres.rows(sql, pipeline, content)


def _restore_rows(pipeline: str, content: str, is_new: bool) -> None:
    sql = """INSERT INTO pglake.pipeline_backlogs
             SELECT $1, $3::bool, json_array_elements_text($2::json)"""
    postgres.rows(sql, pipeline, content, is_new)


def restore_new_rows(pipeline: str, content: str) -> None:
    _restore_rows(pipeline, content, True)


def restore_old_rows(pipeline: str, content: str) -> None:
    _restore_rows(pipeline, content, False)


def resume_restored() -> None:
    """The caller's, each to the state that it was dumped in."""
    for restored in postgres.rows(_RESTORED, call.user):
        name = restored["name"]
        pipeline = pipeline_functions.owned(name)
        if runs.position_of(name) is None and not pipeline["is_implicit"]:
            plpy.warning(
                f'the dump did not hold the watermark of pipeline "{name}"',
                hint="Call lake.reset_pipeline() and lake.resume_pipeline().",
                sqlstate=SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
            )
        elif restored["dumped_state"] == "paused":
            if pipeline["is_implicit"]:
                runs.start(pipeline, backfill=True)
            pipeline_functions.pause_pipeline(name)
        else:
            pipeline_functions.resume_pipeline(name)
