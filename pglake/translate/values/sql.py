"""Small pieces of DuckDB's SQL."""

import re
from collections.abc import Callable
from contextvars import ContextVar

_LITERAL = re.compile(r"(\d+|'[^']{0,40}')(::\w+(\(\d+,\d+\))?)?")
_NAME = re.compile(r"[\w.]+")
_depth = ContextVar("depth", default=0)


def quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def cast(sql: str, duckdb_type: str) -> str:
    return f"CAST({sql} AS {duckdb_type})"


def is_name(sql: str) -> bool:
    return bool(_NAME.fullmatch(sql))


def is_literal(sql: str) -> bool:
    """A short one that is not null."""
    return bool(_LITERAL.fullmatch(sql))


def let(body: Callable[..., str], *operands: str) -> str:
    """`body` over names for the operands, so that it can repeat them at no cost.

    DuckDB allows no subquery, aggregate or window in the body: pass whatever may hold one.
    """
    varying = [operand for operand in dict.fromkeys(operands) if not is_literal(operand)]
    if all(map(is_name, varying)):
        return body(*operands)
    depth = _depth.get()
    names = {operand: f"{chr(ord('h') + i)}_{depth}" for i, operand in enumerate(varying)}
    token = _depth.set(depth + 1)
    try:
        inner = body(*(names.get(operand, operand) for operand in operands))
    finally:
        _depth.reset(token)
    return f"invoke(lambda {', '.join(names.values())}: {inner}, {', '.join(varying)})"


def is_true(test: str) -> str:
    """Only in a condition does DuckDB spare a row the later terms of an AND or an OR."""
    return f"CASE WHEN {test} THEN true ELSE false END"


def unless(trouble: str, sql: str) -> str:
    """`sql`, but an error for rows where `trouble` is true.

    A failing cast and not error(), which is volatile and so cannot be part of a join condition.
    """
    check = f"CASE WHEN {trouble} THEN 'for Postgres'::BOOLEAN ELSE true END"
    return f"CASE WHEN {check} THEN {sql} END"


def checked(sql: str, trouble: Callable[[str], str]) -> str:
    """`sql`, but an error for rows where `trouble` is true of it."""
    return let(lambda value: unless(trouble(value), value), sql)
