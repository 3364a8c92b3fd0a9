"""Small pieces of DuckDB's SQL."""

import re
from collections.abc import Callable
from contextvars import ContextVar

_ATOM = re.compile(r"[\w.]+(::\w+)?|'[^']{0,40}'(::\w+(\(\d+,\d+\))?)?")
_depth = ContextVar("depth", default=0)


def quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def cast(sql: str, duckdb_type: str) -> str:
    return f"CAST({sql} AS {duckdb_type})"


def let(body: Callable[..., str], *operands: str) -> str:
    """`body` over names for the operands, so that it can repeat them at no cost.

    DuckDB allows no subquery, aggregate or window in the body: pass whatever may hold one.
    """
    if all(_ATOM.fullmatch(operand) for operand in operands):
        return body(*operands)
    depth = _depth.get()
    bound = {f"{chr(ord('h') + i)}_{depth}": operand for i, operand in enumerate(operands)}
    token = _depth.set(depth + 1)
    try:
        inner = body(*bound)
    finally:
        _depth.reset(token)
    return f"invoke(lambda {', '.join(bound)}: {inner}, {', '.join(operands)})"


def unless(trouble: str, sql: str) -> str:
    """`sql`, but an error for rows where `trouble` is true.

    A failing cast and not error(), which is volatile and so cannot be part of a join condition.
    """
    check = f"CASE WHEN {trouble} THEN 'for Postgres'::BOOLEAN ELSE true END"
    return f"CASE WHEN {check} THEN {sql} END"


def checked(sql: str, trouble: Callable[[str], str]) -> str:
    """`sql`, but an error for rows where `trouble` is true of it."""
    return let(lambda value: unless(trouble(value), value), sql)
