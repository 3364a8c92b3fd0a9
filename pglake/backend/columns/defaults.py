"""Columns' defaults as format version 3 states them: single values that every engine can read."""

import math
import re
import struct
from datetime import datetime, timedelta
from decimal import Context, Decimal
from typing import Literal

import plpy

from pglake.backend.runtime import postgres
from pglake.protocol import Bound, Field
from pglake.types import DAY, KINDS, YEARS_1_TO_9999, Form, decimal_digits, family

#: Every metadata file repeats a default.
_LONGEST = 1024
_EPOCH = datetime(1970, 1, 1)
#: From Iceberg's first day to that of Postgres.
_DAYS_TO_2000 = 10_957
#: Of an array with one element, in binary.
_ARRAY_HEADER = 24
#: The stored text of these is their output, whatever the session's settings.
_PRINTED = ("text", "bpchar", "json", "jsonb", "enum", "numeric_text")

_COLUMNS = """
SELECT attnum, array_to_string(attmissingval, '') AS text,
       CASE WHEN attnum = ANY ($2::int2[]) THEN array_send(attmissingval) END AS sent,
       adbin::text AS tree, pg_get_expr(adbin, adrelid) AS expression
FROM pg_attribute
LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) AND attgenerated = ''
WHERE attrelid = $1::oid AND NOT attisdropped AND (atthasmissing OR atthasdef)
"""
_HARMLESS_CASTS = """
SELECT bool_and(oid < 10000 AND provolatile = 'i' AND oid IN (SELECT castfunc FROM pg_cast))
FROM pg_proc WHERE oid = ANY ($1::oid[])
"""


def _is_sent(field: Field) -> bool:
    """Whether the value is taken from its binary form."""
    kind = KINDS[field["kind"]]
    is_number = kind.form in (Form.BOOLEAN, Form.INTEGER, Form.FLOAT, Form.HEX)
    return is_number and field["pg_type"] in kind.oids[: 2 if field["kind"] == "int" else 1]


def _from_binary(kind: str, data: bytes) -> Bound:
    form = KINDS[kind].form
    if form is Form.HEX:
        return data.hex()
    if form is Form.BOOLEAN:
        return any(data)
    if form is Form.FLOAT:
        (number,) = struct.unpack(">f" if kind == "float" else ">d", data)
        return number if math.isfinite(number) else None
    count = int.from_bytes(data, signed=True)
    if kind in ("int", "long"):
        return count
    if kind == "time":
        return count if count < DAY else None
    unit = DAY if kind == "date" else 1
    count += _DAYS_TO_2000 * DAY // unit
    return count if YEARS_1_TO_9999[0] <= count * unit <= YEARS_1_TO_9999[1] else None


def _unscaled(iceberg_type: str, text: str) -> int | None:
    precision, scale = decimal_digits(iceberg_type)
    number = Decimal(text).scaleb(scale, Context(prec=2 * _LONGEST))
    is_exact = number.is_finite() and number == int(number) and abs(int(number)) < 10**precision
    return int(number) if is_exact else None


def _bound(field: Field, value: postgres.Row) -> Bound:
    """None if Iceberg cannot state it."""
    text: str | None = value["text"]
    if (
        text is None
        or len(text) > _LONGEST
        or family(field["type"]) != KINDS[field["kind"]].iceberg
    ):
        return None
    if _is_sent(field):
        return _from_binary(field["kind"], value["sent"][_ARRAY_HEADER:])
    if field["kind"] == "decimal":
        return _unscaled(field["type"], text)
    return text if field["kind"] in _PRINTED else None


def _is_constant(tree: str) -> bool:
    """It is evaluated as a superuser, so it may have nothing but Postgres's own casts."""
    if not set(re.findall(r"\{(\w+)", tree)) <= {"CONST", "RELABELTYPE", "FUNCEXPR"}:
        return False
    functions = re.findall(r":funcid (\d+)", tree)
    return not functions or bool(postgres.value(_HARMLESS_CASTS, functions))


def _write_default(field: Field, column: postgres.Row) -> Bound:
    if field["children"] or field["kind"] == "other":
        return None
    if not (column["tree"] and _is_constant(column["tree"])):
        return None
    type_ = postgres.value(
        "SELECT format_type($1::oid, $2::int)", field["pg_type"], field["typmod"]
    )
    sql = f"""SELECT array_to_string(ARRAY[v], '') AS text, array_send(ARRAY[v]) AS sent
              FROM (SELECT ({column["expression"]})::{type_}) d (v) WHERE v IS NOT NULL"""
    try:
        return next((_bound(field, value) for value in plpy.execute(sql)), None)
    except plpy.SPIError as error:
        if not error.sqlstate.startswith("22"):
            raise
        return None  # Postgres takes a default that no row could have


def describe(relid: int, columns: list[Field], before: list[Field]) -> None:
    """Give the columns their defaults. An initial one is given only when its column is added."""
    known = {field["attnum"] for field in before}
    sent = [field["attnum"] for field in columns if _is_sent(field)]
    found = {row["attnum"]: row for row in postgres.rows(_COLUMNS, relid, sent)}
    for field in columns:
        field.pop("write_default", None)
        if column := found.get(field["attnum"]):
            if field["attnum"] not in known and (bound := _bound(field, column)) is not None:
                field["default"] = bound
            if (bound := _write_default(field, column)) is not None:
                field["write_default"] = bound


def _as_text(field: Field, bound: Bound) -> str:
    kind = field["kind"]
    if kind == "decimal":
        return f"{bound}e-{decimal_digits(field['type'])[1]}"
    if kind in ("date", "time", "timestamp", "timestamptz"):
        moment = _EPOCH + timedelta(microseconds=int(str(bound)) * (DAY if kind == "date" else 1))
        return f"{moment.isoformat(' ')}+00"
    return f"\\x{bound}" if kind == "bytea" else str(bound)


def clause(field: Field, key: Literal["default", "write_default"]) -> str:
    """For a column that another engine has given this default, or none."""
    return f"DEFAULT {plpy.quote_literal(_as_text(field, field[key]))}" if key in field else ""
