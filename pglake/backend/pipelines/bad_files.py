"""Files that a pipeline cannot load are set aside, so that the others are not held up."""

from collections.abc import Callable

import plpy

from pglake.backend.pipelines.sources import Position
from pglake.backend.runtime import postgres
from pglake.errors import SqlState

#: Bad data, a broken constraint, a RAISE, and a file that is damaged or gone.
_FAULTS_OF_FILES = ("22", "23", "P0001", SqlState.DATA_CORRUPTED, SqlState.UNDEFINED_FILE)

Load = Callable[[Position, Position], None]


def _fault(load: Load, after: int, last: int) -> str | None:
    try:
        with plpy.subtransaction():
            load({"watermark": after}, {"watermark": last})
    except plpy.SPIError as error:
        failure = postgres.error_of(error)
        if not failure.sqlstate.startswith(_FAULTS_OF_FILES):
            raise
        return failure.in_full()
    return None


def _load_by_halves(pipeline: str, load: Load, after: int, last: int) -> None:
    if not (fault := _fault(load, after, last)):
        return
    if last - after > 1:
        middle = (after + last) // 2
        _load_by_halves(pipeline, load, after, middle)
        _load_by_halves(pipeline, load, middle, last)
        return
    try:
        # Commands that fail without any rows are at fault themselves.
        with plpy.subtransaction():
            load({}, {})
            raise _Passed
    except _Passed:
        sql = """UPDATE pglake.pipeline_files SET error = $3, failed_at = now()
                 WHERE pipeline = $1 AND number = $2::int8"""
        postgres.rows(sql, pipeline, last, fault)


class _Passed(Exception):
    """Undoes a trial."""


def load_good_files(pipeline: str, load: Load, old: Position, new: Position) -> None:
    _load_by_halves(pipeline, load, old.get("watermark") or 0, new["watermark"])


def forget(pipeline: str, path: str | None) -> int:
    """The next run then finds them again, if they still exist."""
    sql = """DELETE FROM pglake.pipeline_files
             WHERE pipeline = $1 AND error IS NOT NULL AND path = coalesce($2, path) RETURNING 1"""
    return len(postgres.rows(sql, pipeline, path))
