"""How each kind of Postgres value is stored: one row of `KINDS` tells its whole story."""

from enum import Enum, IntEnum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from pglake.protocol import Field


class Layout(IntEnum):
    """An Arrow memory layout that the C library converts. Mirrors `Layout` in arrow/arrow.h."""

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


class Form(Enum):
    """What stands for a single value, such as a bound or a partition's (`protocol.Bound`)."""

    BOOLEAN = auto()
    INTEGER = auto()
    FLOAT = auto()
    #: A decimal's digits, as an integer.
    UNSCALED = auto()
    TEXT = auto()
    HEX = auto()
    #: Lists and structs have none.
    NONE = auto()


class Kind(NamedTuple):
    #: Postgres types stored this way, the widest first. Without any, the type's category decides.
    oids: tuple[int, ...]
    iceberg: str
    duckdb: str
    ducklake: str
    #: An alias that `pyarrow.type_for_alias` knows, where there is one.
    arrow: str
    #: Of a partition's value in a manifest. A `fixed` still needs its name and size.
    avro: str | dict[str, Any]
    layout: Layout
    form: Form
    #: Those that `partition_by` takes.
    transforms: tuple[str, ...] = ()
    #: Whether `sort_by` takes it.
    is_sortable: bool = True
    #: The least and the greatest stored value that every Iceberg engine can read.
    limits: tuple[int, int] | None = None
    #: The least and the greatest finite value for which both Postgres and the files have room.
    room: tuple[int, int] | None = None
    #: What stands for infinity, and negated for -infinity, as in DuckDB.
    infinity: int = 0
    #: The Iceberg type as which its files can be read too.
    promotes_to: str = ""
    #: Iceberg types that only other engines write, and that we read as this.
    also_reads: tuple[str, ...] = ()


DAY = 86_400_000_000
#: In microseconds since 1970.
YEARS_1_TO_9999 = (-719_162 * DAY, 2_932_897 * DAY - 1)
_DATES = (-2_440_550, YEARS_1_TO_9999[1] // DAY)  # from 4713-01-01 BC
_ALL_DATES = (-2_440_588, 2_145_042_905)  # 4714-11-24 BC to 5874897-12-31
_ALL_TIMESTAMPS = (_ALL_DATES[0] * DAY, 2**63 - 2)  # to 294247-01-10, 30 years short of Postgres
# oid and the reg* types: a name would stop reading back once its object is dropped.
_OIDS = (26, 24, 2202, 2203, 2204, 2205, 2206, 3734, 3769, 4089, 4096, 4191)

_HASHED = ("identity", "bucket")
_TRUNCATED = (*_HASHED, "truncate")
_BY_DAY = (*_HASHED, "year", "month", "day")


def _avro(physical: str, logical: str, **more: object) -> dict[str, Any]:
    return {"type": physical, "logicalType": logical, **more}


def _timestamp(oid: int, name: str, arrow: str, *, is_zoned: bool) -> Kind:
    avro = _avro("long", "timestamp-micros", **{"adjust-to-utc": is_zoned})
    kind = Kind((oid,), name, name.upper(), name, arrow, avro, Layout.INT64, Form.INTEGER)
    return kind._replace(
        transforms=(*_BY_DAY, "hour"),
        limits=YEARS_1_TO_9999,
        room=_ALL_TIMESTAMPS,
        infinity=2**63 - 1,
        also_reads=(f"{name}_ns",),
    )


def _as_text(*oids: int, **rest: Any) -> Kind:
    names = ("string", "VARCHAR", "varchar", "string", "string")
    return Kind(oids, *names, Layout.STRING, Form.TEXT, **rest)


def _as_double(*oids: int, **rest: Any) -> Kind:
    names = ("double", "DOUBLE", "float64", "float64", "double")
    return Kind(oids, *names, Layout.FLOAT64, Form.FLOAT, **rest)


def _nested(name: str, layout: Layout, *oids: int) -> Kind:
    return Kind(oids, name, name.upper(), name, name, "", layout, Form.NONE, is_sortable=False)


# Tables' definitions store these names. An Iceberg type is read as the first kind that has it.
# fmt: off
KINDS: dict[str, Kind] = {
    "bool": Kind((16,), "boolean", "BOOLEAN", "boolean", "bool", "boolean",
                 Layout.BOOL, Form.BOOLEAN, ("identity",)),
    "int": Kind((23, 21), "int", "INTEGER", "int32", "int32", "int",
                Layout.INT32, Form.INTEGER, _TRUNCATED, promotes_to="long"),
    "long": Kind((20, *_OIDS), "long", "BIGINT", "int64", "int64", "long",
                 Layout.INT64, Form.INTEGER, _TRUNCATED),
    "float": Kind((700,), "float", "FLOAT", "float32", "float32", "float",
                  Layout.FLOAT32, Form.FLOAT, ("identity",), promotes_to="double"),
    "double": _as_double(701, transforms=("identity",)),
    "decimal": Kind((), "decimal", "DECIMAL", "decimal", "decimal128", _avro("fixed", "decimal"),
                    Layout.DECIMAL128, Form.UNSCALED, _TRUNCATED),
    "text": _as_text(25, 1043, transforms=_TRUNCATED, also_reads=("unknown",)),
    # Stored with its padding, which comparisons ignore.
    "bpchar": _as_text(1042, transforms=_TRUNCATED),
    # numeric that no decimal holds: its exact text, or a double if the table says so.
    "numeric_text": _as_text(is_sortable=False),
    "numeric_double": _as_double(),
    "bytea": Kind((17,), "binary", "BLOB", "blob", "binary", "bytes",
                  Layout.BINARY, Form.HEX, _TRUNCATED, also_reads=("fixed",)),
    "uuid": Kind((2950,), "uuid", "UUID", "uuid", "uuid", _avro("fixed", "uuid", size=16),
                 Layout.BYTES16, Form.HEX, _HASHED),
    "date": Kind((1082,), "date", "DATE", "date", "date32", _avro("int", "date"),
                 Layout.INT32, Form.INTEGER, _BY_DAY, limits=_DATES, room=_ALL_DATES,
                 infinity=2**31 - 1),
    "time": Kind((1083,), "time", "TIME", "time", "time64[us]", _avro("long", "time-micros"),
                 Layout.INT64, Form.INTEGER, _HASHED, limits=(0, DAY - 1)),
    "timestamp": _timestamp(1114, "timestamp", "timestamp[us]", is_zoned=False),
    "timestamptz": _timestamp(1184, "timestamptz", "timestamptz", is_zoned=True),
    # A struct of three longs: months, days, microseconds.
    "interval": _nested("struct", Layout.STRUCT, 1186),
    "json": _as_text(114),
    "jsonb": _as_text(3802),
    "enum": _as_text(transforms=_HASHED),
    # Any other type, as text that reads back the same under any setting.
    "other": _as_text(),
    # PostGIS's geometry and geography: WKB in files, and PostGIS's text everywhere else.
    "geometry": Kind((), "binary", "VARCHAR", "blob", "string", "", Layout.STRING, Form.NONE),
    # pgvector's.
    "vector": _nested("list", Layout.LIST),
    "array": _nested("list", Layout.LIST),
    # A struct of three lists: dimensions, lower_bounds, elements.
    "shaped_array": _nested("struct", Layout.STRUCT),
    "composite": _nested("struct", Layout.STRUCT),
}
# fmt: on

#: By Iceberg's primitive type, without its parameters: the kind that it is read as.
NATIVE_KINDS: dict[str, str] = {}
for _name, _kind in KINDS.items():
    for _type in (_kind.iceberg, *_kind.also_reads) if _kind.form is not Form.NONE else ():
        NATIVE_KINDS.setdefault(_type, _name)

TRANSFORMS = frozenset(name for kind in KINDS.values() for name in kind.transforms)
MOMENTS = tuple(name for name, kind in KINDS.items() if "day" in kind.transforms)
NUMBERS = ("int", "long", "float", "double", "decimal", "numeric_text", "numeric_double")

#: Queries compute from the text of these, trusting that it is spelled as Postgres prints it.
SPELLED_KINDS = ("jsonb", "numeric_text")

#: The table option that names the columns whose arrays are of the kind "shaped_array".
SHAPED_ARRAYS = "multidimensional_arrays"

KIND_OF_OID = {oid: name for name, kind in KINDS.items() for oid in kind.oids}

VARIANT = "variant"
NUMERIC_OID = 1700
MAX_DECIMAL_PRECISION = 38
#: Postgres cuts a longer name short.
MAX_NAME_BYTES = 63
#: What a type's modifier has on top of a length, or of a precision and scale.
_TYPMOD_OFFSET = 4


def family(iceberg_type: str) -> str:
    """The type without its parameters: "decimal" for `decimal(9, 2)`."""
    return iceberg_type.partition("(")[0].partition("[")[0]


@lru_cache(maxsize=1024)
def kind_of(iceberg_type: str) -> Kind:
    """The row of a primitive type. A value of one that we do not know counts as text."""
    return KINDS[NATIVE_KINDS.get(family(iceberg_type), "other")]


def clamps(options: dict[str, str]) -> bool:
    """Whether a table with these options stores the nearest value that is within `limits`."""
    return options.get("out_of_range_values") == "clamp"


def is_float(iceberg_type: str) -> bool:
    return kind_of(iceberg_type).form is Form.FLOAT


def has_floats(field: Field) -> bool:
    return is_float(field["type"]) or any(map(has_floats, field["children"]))


def can_promote(stored: str, wanted: str) -> bool:
    """Whether the specification lets files of one primitive type be read as the other."""
    if family(stored) == family(wanted) == "decimal":
        (precision, scale), (wider, same_scale) = map(decimal_digits, (stored, wanted))
        return precision <= wider and scale == same_scale
    return wanted in (stored, kind_of(stored).promotes_to)


def length_limit(field: Field) -> int | None:
    """The most characters that a column of text holds, if that is limited."""
    is_limited = field["kind"] in ("text", "bpchar") and field["typmod"] >= _TYPMOD_OFFSET
    return field["typmod"] - _TYPMOD_OFFSET if is_limited else None


def scale_of(field: Field) -> int | None:
    """The most decimals that a column of numbers holds, if that is limited."""
    if field["kind"] == "decimal":
        return decimal_digits(field["type"])[1]
    digits = _numeric_digits(field["typmod"]) if field["kind"] == "numeric_text" else None
    return digits[1] if digits else None


def is_decimal(precision: int, scale: int) -> bool:
    """Whether Iceberg has a decimal with these digits."""
    return 0 <= scale <= precision and 0 < precision <= MAX_DECIMAL_PRECISION


def _numeric_digits(typmod: int) -> tuple[int, int] | None:
    packed = typmod - _TYPMOD_OFFSET
    return (packed >> 16, ((packed & 0x7FF) ^ 1024) - 1024) if packed >= 0 else None


def decimal_of_typmod(typmod: int) -> tuple[int, int] | None:
    """The precision and scale of the decimal that holds this numeric, if one does."""
    digits = _numeric_digits(typmod)
    return digits if digits and is_decimal(*digits) else None


def typmod_of_decimal(precision: int, scale: int) -> int:
    return (precision << 16 | scale) + _TYPMOD_OFFSET


def decimal_digits(iceberg_type: str) -> tuple[int, int]:
    """The precision and scale in a type such as `decimal(15, 2)`."""
    precision, scale = iceberg_type.removeprefix("decimal(").removesuffix(")").split(",")
    return int(precision), int(scale)
