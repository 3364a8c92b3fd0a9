"""A table's options: their checks, and their place in pg_class, where pg_dump finds them."""

import re
from collections.abc import Callable
from typing import NamedTuple

import plpy

from pglake.backend.runtime import postgres
from pglake.errors import LakeError, SqlState, invalid
from pglake.types import MAX_DECIMAL_PRECISION, SHAPED_ARRAYS, decimal_digits, is_decimal


class Option(NamedTuple):
    #: Gives the value's usual spelling, or None if it is not valid.
    check: Callable[[str], str | None]
    valid: str


def _matching(pattern: str, valid: str) -> Option:
    def check(value: str) -> str | None:
        plain = "".join(value.lower().split())
        return plain if re.fullmatch(pattern, plain, re.ASCII) else None

    return Option(check, valid)


def _one_of(*values: str) -> Option:
    return _matching("|".join(values), ", ".join(values))


def boolean(value: str) -> str | None:
    spellings = {"true": "true t yes y on 1", "false": "false f no n off 0"}
    word = value.strip().lower()
    return next((usual for usual, words in spellings.items() if word in words.split()), None)


def _numeric_storage(value: str) -> str | None:
    plain = _matching(r"auto|text|double|decimal\(\d{1,2},\d{1,2}\)", "").check(value)
    if plain and plain.startswith("decimal"):
        return plain if is_decimal(*decimal_digits(plain)) else None
    return plain


def seconds_of(duration: str) -> float | None:
    """A duration such as `10s`, `1.5 minutes` or plain seconds."""
    units = {"": 1, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
    units |= {"h": 3600, "hour": 3600}
    found = re.fullmatch(r"(\d{1,9}(?:\.\d{1,6})?) *([a-z]*)", duration.strip().lower(), re.ASCII)
    if not found:
        return None
    unit = 0.001 if found[2] == "ms" else units.get(found[2], units.get(found[2].rstrip("s")))
    return unit and float(found[1]) * unit


def _flush_interval(value: str) -> str | None:
    return value.strip() if 1 <= (seconds_of(value) or 0) <= 86400 else None


_BOOLEAN = Option(boolean, "true, false")
_NAME = Option(lambda value: value or None, "names that are not empty")
#: Checked later, against the table's columns or its store.
_TEXT = Option(str, "")

OPTIONS = {
    "autovacuum_compact_data_files": _BOOLEAN,
    "autovacuum_enabled": _BOOLEAN,
    "catalog": _NAME,
    "catalog_name": _NAME,
    "catalog_namespace": _NAME,
    "catalog_table_name": _NAME,
    "column_stats_mode": _matching(
        r"full|none|counts|truncate\([1-9]\d{0,3}\)", "full, none, counts, truncate(N)"
    ),
    "compatibility_mode": _one_of("auto", "snowflake"),
    "flush_interval": Option(_flush_interval, "durations from 1s to 24h, such as 10s or 5min"),
    "format_version": _one_of("2", "3"),
    "jsonb_storage": _one_of("text", "variant"),
    "location": _TEXT,
    "max_snapshot_age": _matching(r"\d{1,10}", "whole numbers of seconds, from 0"),
    SHAPED_ARRAYS: _TEXT,
    "out_of_range_values": _one_of("error", "clamp"),
    "partition_by": _TEXT,
    "read_only": _BOOLEAN,
    "row_ids": _BOOLEAN,
    "sort_by": _TEXT,
    "unbounded_numeric": Option(
        _numeric_storage, f"auto, text, double, decimal(P,S) with P up to {MAX_DECIMAL_PRECISION}"
    ),
}

#: Heap's storage parameters have no effect, but a dump of heap tables must restore.
_HEAP_OPTION = re.compile(
    r"(toast\.)?(fillfactor|parallel_workers|toast_tuple_target|user_catalog_table|oids"
    r"|log_autovacuum_min_duration|autovacuum_enabled"
    r"|vacuum_(truncate|index_cleanup|max_eager_freeze_failure_rate)"
    r"|autovacuum_(vacuum|vacuum_insert|analyze)_(threshold|scale_factor)"
    r"|autovacuum_vacuum_(max_threshold|cost_delay|cost_limit)"
    r"|autovacuum_(multixact_)?freeze_(min|max|table)_age)"
)


def checked(name: str, value: str) -> str:
    usual = OPTIONS[name].check(value)
    if usual is None:
        raise invalid(
            f'invalid value for option "{name}": "{value}"',
            hint=f"Valid values are: {OPTIONS[name].valid}.",
        )
    return usual


def _stored(relid: int) -> dict[str, str]:
    sql = "SELECT reloptions FROM pg_class WHERE oid = $1::oid"
    entries = postgres.read_latest(lambda: postgres.value(sql, relid))
    return dict(entry.split("=", 1) for entry in entries or ())


def _store(relid: int, options: dict[str, str]) -> None:
    postgres.execute_latest(
        "UPDATE pg_class SET reloptions = nullif($2::text[], '{}') WHERE oid = $1::oid",
        relid,
        [f"{name}={value}" for name, value in options.items()],
    )


def read(relid: int) -> dict[str, str]:
    """A heap table that becomes Iceberg brings its own spellings along."""
    return {name: checked(name, value) for name, value in _stored(relid).items() if name in OPTIONS}


def change(relid: int, changes: list[tuple[str, str, str]]) -> None:
    """Each change is an action, a name and a value; `add`, `change` and `drop` are strict."""
    options = _stored(relid)
    for action, name, value in changes:
        if name not in OPTIONS and not _HEAP_OPTION.fullmatch(name):
            raise invalid(
                f'unrecognized option "{name}" for an Iceberg table',
                hint=f"Valid options are: {', '.join(OPTIONS)}.",
            )
        if action == "add" and name in options:
            raise LakeError(SqlState.DUPLICATE_OBJECT, f'option "{name}" provided more than once')
        if action in ("change", "drop") and name not in options:
            raise LakeError(SqlState.UNDEFINED_OBJECT, f'option "{name}" not found')
        if action in ("drop", "reset"):
            options.pop(name, None)
        elif name in OPTIONS:
            options[name] = checked(name, value)
    _store(relid, options)


def clause(chosen: dict[str, str]) -> str:
    """For CREATE TABLE. The names are among `OPTIONS`."""
    settings = ", ".join(f"{name} = {plpy.quote_literal(v)}" for name, v in chosen.items())
    return settings and f"WITH ({settings})"


def keep_only_heap_options(relid: int) -> None:
    stored = _stored(relid).items()
    _store(relid, {name: value for name, value in stored if _HEAP_OPTION.fullmatch(name)})
