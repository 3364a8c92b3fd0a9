"""How each kind of Postgres value is stored: one row of `KINDS` tells its whole story."""

from enum import IntEnum
from typing import NamedTuple


class Layout(IntEnum):
    """An Arrow memory layout that the C library converts. Mirrors `Layout` in batch.h."""

    BOOL = 1
    INT16 = 2
    INT32 = 3
    INT64 = 4
    FLOAT32 = 5
    FLOAT64 = 6
    DECIMAL128 = 7
    BYTES16 = 8
    STRING = 9
    BINARY = 10
    LIST = 11
    STRUCT = 12
    INTERVAL = 13


class Kind(NamedTuple):
    #: Postgres types stored this way. Kinds without any are chosen by the type's category.
    oids: tuple[int, ...]
    iceberg: str
    duckdb: str
    #: An alias that `pyarrow.type_for_alias` knows, where there is one.
    arrow: str
    layout: Layout
    #: Whether stored values sort as Postgres sorts them (text: under a byte-order collation).
    ordered: bool = True
    #: The least and the greatest stored value that every Iceberg engine can read.
    limits: tuple[int, int] | None = None


_DAY = 86_400_000_000
_DATES = (-2_440_550, 2_932_896)  # 4713-01-01 BC to 9999-12-31
_TIMESTAMPS = (-719_162 * _DAY, 2_932_897 * _DAY - 1)  # years 1 to 9999
# oid and the reg* types: a name would stop reading back once its object is dropped.
_OIDS = (26, 24, 2202, 2203, 2204, 2205, 2206, 3734, 3769, 4089, 4096, 4191)


def _as_text(*oids: int, ordered: bool = False) -> Kind:
    return Kind(oids, "string", "VARCHAR", "string", Layout.STRING, ordered)


KINDS: dict[str, Kind] = {
    "bool": Kind((16,), "boolean", "BOOLEAN", "bool", Layout.BOOL),
    "int": Kind((21, 23), "int", "INTEGER", "int32", Layout.INT32),
    "long": Kind((20, *_OIDS), "long", "BIGINT", "int64", Layout.INT64),
    "float": Kind((700,), "float", "FLOAT", "float32", Layout.FLOAT32),
    "double": Kind((701,), "double", "DOUBLE", "float64", Layout.FLOAT64),
    "decimal": Kind((), "decimal", "DECIMAL", "decimal128", Layout.DECIMAL128),
    # numeric that no decimal(p <= 38, s) holds: its exact text, or a double if the table says so.
    "numeric_text": _as_text(),
    "numeric_double": Kind((), "double", "DOUBLE", "float64", Layout.FLOAT64, ordered=False),
    "text": _as_text(25, 1043, ordered=True),
    # Stored with its padding, which comparisons ignore.
    "bpchar": _as_text(1042),
    "bytea": Kind((17,), "binary", "BLOB", "binary", Layout.BINARY),
    "uuid": Kind((2950,), "uuid", "UUID", "uuid", Layout.BYTES16),
    "date": Kind((1082,), "date", "DATE", "date32", Layout.INT32, limits=_DATES),
    "time": Kind((1083,), "time", "TIME", "time64[us]", Layout.INT64, limits=(0, _DAY - 1)),
    "timestamp": Kind(
        (1114,), "timestamp", "TIMESTAMP", "timestamp[us]", Layout.INT64, limits=_TIMESTAMPS
    ),
    "timestamptz": Kind(
        (1184,), "timestamptz", "TIMESTAMPTZ", "timestamptz", Layout.INT64, limits=_TIMESTAMPS
    ),
    # A struct of three longs: months, days, microseconds.
    "interval": Kind((1186,), "struct", "STRUCT", "struct", Layout.STRUCT, ordered=False),
    "json": _as_text(114),
    "jsonb": _as_text(3802),
    "enum": _as_text(),
    # Any other type, as text that reads back the same under any setting.
    "other": _as_text(),
    "array": Kind((), "list", "LIST", "list", Layout.LIST, ordered=False),
    "composite": Kind((), "struct", "STRUCT", "struct", Layout.STRUCT, ordered=False),
}

#: Queries compute from the text of these, trusting that it is spelled as Postgres prints it.
SPELLED_KINDS = ("jsonb", "numeric_text")

KIND_OF_OID = {oid: name for name, kind in KINDS.items() for oid in kind.oids}

NUMERIC_OID = 1700
MAX_DECIMAL_PRECISION = 38
#: Postgres cuts a longer name short.
MAX_NAME_BYTES = 63


def decimal_of_typmod(typmod: int) -> tuple[int, int] | None:
    """The precision and scale of the decimal that holds this numeric, if one does."""
    precision, scale = (typmod - 4) >> 16, (typmod - 4) & 0x7FF  # a negative scale reads as huge
    fits = typmod >= 4 and scale <= precision <= MAX_DECIMAL_PRECISION
    return (precision, scale) if fits else None


def decimal_digits(iceberg_type: str) -> tuple[int, int]:
    """The precision and scale in a type such as `decimal(15, 2)`."""
    precision, scale = iceberg_type.removeprefix("decimal(").removesuffix(")").split(",")
    return int(precision), int(scale)
