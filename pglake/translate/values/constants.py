"""Constants and parameters as DuckDB literals."""

import math
from datetime import datetime, timedelta
from decimal import Decimal
from ipaddress import ip_interface
from typing import Any
from uuid import UUID

from pglake.translate.tree import datums, oids
from pglake.translate.tree.catalog import Catalog
from pglake.translate.tree.datums import DAY, Interval
from pglake.translate.tree.environment import Reach, Unpushable
from pglake.translate.tree.jsonb_datums import Jsonb
from pglake.translate.tree.nodes import Node
from pglake.translate.values import numerics
from pglake.translate.values.sql import quote
from pglake.translate.values.value import Digits, Form, Value

_ERA = 146_097 * DAY  # the calendar repeats every 400 years
#: What a parameter is taken to be while planning: a value that stops nothing from being pushed.
_ASSUMED: dict[int, Any] = {
    oids.BOOL: True,
    oids.BYTEA: b"",
    oids.NUMERIC: Decimal(1),
    oids.INTERVAL: Interval(0, 0, 1),
    oids.UUID: UUID(int=0),
    oids.INET: ip_interface("10.0.0.0/8"),
    **dict.fromkeys(oids.STRINGS, "a"),
    oids.JSONB: Jsonb({}),
}


def _timestamp_text(micros: int) -> str:
    if abs(micros) >= 2**63 - DAY:
        raise Unpushable("date or timestamp constant after the year 294246")
    eras, rest = divmod(micros, _ERA)
    moment = datetime(1970, 1, 1) + timedelta(microseconds=rest)
    year = moment.year + 400 * eras
    return f"{'-' if year < 0 else ''}{abs(year):04}{moment.isoformat(' ')[4:]}"


def text_of(value: Value) -> str:
    """Text that DuckDB casts to a constant that is no interval."""
    constant = value.constant
    if value.is_infinity:
        return "infinity" if constant > 0 else "-infinity"
    match value.type:
        case oids.DATE:
            return _timestamp_text(constant * DAY).partition(" ")[0]
        case oids.TIME:
            return "24:00:00" if constant == DAY else _timestamp_text(constant).partition(" ")[2]
        case oids.TIMESTAMP:
            return _timestamp_text(constant)
        case oids.TIMESTAMPTZ:
            return _timestamp_text(constant) + "+00"
        case oids.BYTEA:
            return "".join(f"\\x{byte:02x}" for byte in constant)
        case oids.NUMERIC:
            return f"{constant:f}"
        case oids.INET if constant.version == 6 and 1 < int(constant.ip) < 2**48:
            raise Unpushable("IPv6 address that may be printed like an IPv4 address")
        case oids.INET:
            return str(constant).removesuffix(f"/{constant.max_prefixlen}")
    return str(constant)


def literal(type_oid: int, constant: Any) -> Value:
    if constant is None:
        return null(type_oid)
    if type_oid == oids.NUMERIC:
        return numerics.literal(constant)
    if type_oid in oids.STRINGS:
        width = len(constant) if type_oid == oids.BPCHAR else None
        return Value(quote(constant), type_oid, width=width, constant=constant)
    if type_oid == oids.JSONB:
        return Value(quote(str(constant)), type_oid, Form.TEXT, constant=constant)
    if type_oid == oids.INET:
        value = Value("", type_oid, Form.TEXT, constant=constant)
        return value._replace(sql=quote(text_of(value)))
    duckdb_type = oids.DUCKDB_TYPES[type_oid]
    if type_oid == oids.INTERVAL:
        if abs(constant.months) >= 2**31 - 1:
            raise Unpushable("infinite interval")
        return Value(f"{tuple(constant)}::{duckdb_type}", type_oid, constant=constant)
    value = Value("", type_oid, constant=constant)
    if type_oid in oids.MOMENTS and math.isinf(constant):
        value = value._replace(reach=Reach.EXTREME)
    return value._replace(sql=f"{quote(text_of(value))}::{duckdb_type}")


def null(type_oid: int) -> Value:
    if type_oid == oids.NUMERIC:
        return Value("NULL::DECIMAL(1,0)", type_oid, digits=Digits(1, 0, 0), null=True)
    if type_oid in oids.DUCKDB_TYPES:
        return Value(f"NULL::{oids.DUCKDB_TYPES[type_oid]}", type_oid, null=True)
    return Value("NULL::VARCHAR", type_oid, Form.TEXT, null=True)


def of_node(const: Node, catalog: Catalog) -> Value:
    type_oid = catalog.base_type(const.consttype)
    stored = None if const.constisnull else _stored_type(type_oid, catalog)
    decoded = None if stored is None else datums.decode(stored, const.constvalue.data)
    return _of_type(oids.TEXT if type_oid == oids.UNKNOWN else type_oid, decoded, catalog)


def assumed(type_oid: int, catalog: Catalog) -> Value:
    type_oid = catalog.base_type(type_oid)
    if _stored_type(type_oid, catalog) != type_oid:
        return Value("''", type_oid, Form.LABEL, constant="", assumed=True)
    type_oid = oids.TEXT if type_oid == oids.UNKNOWN else type_oid
    return literal(type_oid, _ASSUMED.get(type_oid, 1))._replace(assumed=True)


def elements(array: Node, catalog: Catalog) -> list[Value]:
    """The elements of an array constant that is not null."""
    type_oid = catalog.base_type(catalog.type(array.consttype).element)
    decoded = datums.decode_array(_stored_type(type_oid, catalog), array.constvalue.data)
    return [_of_type(type_oid, element, catalog) for element in decoded]


def _stored_type(type_oid: int, catalog: Catalog) -> int:
    if type_oid in datums.DECODABLE:
        return type_oid
    if catalog.type(type_oid).is_enum:
        return oids.OID
    raise Unpushable(f"constant of type {catalog.type(type_oid).name}")


def _of_type(type_oid: int, decoded: Any, catalog: Catalog) -> Value:
    if type_oid not in datums.DECODABLE and catalog.type(type_oid).is_enum:
        if decoded is None:
            return null(type_oid)._replace(form=Form.LABEL)
        if (label := catalog.labels(type_oid).get(decoded)) is None:
            raise Unpushable("enum value newer than the transaction's snapshot")
        return Value(quote(label), type_oid, Form.LABEL, constant=label)
    if isinstance(decoded, str | Jsonb) and not str(decoded).isascii():
        catalog.require_utf8()
    return literal(type_oid, decoded)
