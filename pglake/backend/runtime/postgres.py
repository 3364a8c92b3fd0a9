"""Runs SQL in the backend, as a superuser, on behalf of `call.user`."""

from collections.abc import Callable
from typing import Any, TypeVar

import plpy

from pglake.backend.runtime.calls import call
from pglake.errors import LakeError

Row = dict[str, Any]
Result = TypeVar("Result")

_LATEST = "SELECT pglake.execute_latest($1, $2, $3) AS outcome"
_plans: dict[str, Any] = {}
_waiting: list[Callable[[], None]] = []


def _text(value: object) -> str | None:
    if isinstance(value, list):
        items = (str(item).replace("\\", "\\\\").replace('"', '\\"') for item in value)
        return "{" + ",".join(f'"{item}"' for item in items) + "}"
    return None if value is None else str(value)


def rows(sql: str, *arguments: object) -> list[Row]:
    """Run a fixed statement. Its parameters arrive as text, so it casts them: `$1::oid`.

    A list is an array. Prefer that to JSON, whose escapes only a UTF-8 database can take apart.
    """
    texts = [_text(argument) for argument in arguments]
    if call.is_parallel:
        from pglake.backend.runtime import parallel_sql

        return parallel_sql.rows(sql, texts)
    if sql not in _plans:
        _plans[sql] = plpy.prepare(sql, ["text"] * len(arguments))
    return list(_plans[sql].execute(texts))


def value(sql: str, *arguments: object) -> Any:
    """The first column of the first row, or None."""
    found = rows(sql, *arguments)
    return next(iter(found[0].values())) if found else None


def execute(sql: str) -> list[Row]:
    """A statement that is not worth a kept plan."""
    return list(plpy.execute(sql))


def error_of(error: plpy.SPIError) -> LakeError:
    packed, detail, hint = error.spidata[:3]
    sqlstate = "".join(chr(ord("0") + (packed >> shift & 0x3F)) for shift in range(0, 30, 6))
    return LakeError(sqlstate, str(error), detail=detail or "", hint=hint or "")


def path_is_among(array: str) -> str:
    """A condition on `path` that takes linear time, whatever the statistics say.

    `= ANY` and a join can both be planned as a search of the whole list for each row. This is
    always a hashed subplan, since the planner does not see the list's length.
    """
    paths = f'unnest((SELECT {array}::text[]) COLLATE "C") listed'
    return f"""path BETWEEN (SELECT min(listed) FROM {paths}) AND (SELECT max(listed) FROM {paths})
               AND (path IN (SELECT listed FROM {paths})) IS TRUE"""


def execute_latest(sql: str, *arguments: object, locked: bool = False) -> str | None:
    """Like `value`, as text, but on the latest committed rows, whatever the isolation level.

    `locked` promises that the pointer lock keeps those rows still, and that the statement does
    not match a row that it has itself changed.
    """
    texts = [_text(argument) for argument in arguments]
    if _LATEST not in _plans:
        _plans[_LATEST] = plpy.prepare(_LATEST, ["text", "text[]", "bool"])
    result: str | None = _plans[_LATEST].execute([sql, texts, locked])[0]["outcome"][1]
    return result


def read_latest(read: Callable[[], Result]) -> Result:
    """Call `read`, which must not write, under one snapshot taken now."""
    results: list[Result] = []
    _waiting.append(lambda: results.append(read()))
    try:
        rows("SELECT pglake.read_latest()")
    finally:
        _waiting.pop()
    return results[0]


def resume() -> None:
    _waiting[-1]()


def setting(name: str) -> str:
    return str(value("SELECT current_setting($1)", name))


def notice(message: str, *, detail: str | None = None, hint: str | None = None) -> None:
    plpy.notice(
        message, **{key: text for key, text in (("detail", detail), ("hint", hint)) if text}
    )
