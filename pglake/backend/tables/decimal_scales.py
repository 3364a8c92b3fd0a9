"""A new table's first rows decide the scale of the decimals that other engines see."""

from pglake.backend.runtime import postgres, sidecar
from pglake.backend.tables import catalog
from pglake.protocol import Definition, Field, Pending
from pglake.types import MAX_DECIMAL_PRECISION, decimal_digits, scale_of

_IS_NEW = "SELECT version IS NULL FROM pglake.pointers WHERE relid = $1::oid"
#: So that a table that is made anew each day seldom gets another scale.
_STEP = 4


def _is_open(field: Field) -> bool:
    has_default = "default" in field or "write_default" in field
    is_plain = field["kind"] == "numeric_text" and scale_of(field) is None
    return is_plain and "counterpart" in field and not has_default


def _fitted(field: Field, digits: list[int] | None) -> Field:
    """`digits` are as in `ColumnStats`."""
    if not digits or not (scales := range(digits[2], MAX_DECIMAL_PRECISION - digits[0] + 1)):
        return field
    _, usual = decimal_digits(field["counterpart"]["type"])
    scale = min(scales, key=lambda scale: (scale % _STEP != 0, abs(scale - usual)))
    decimal = f"decimal({MAX_DECIMAL_PRECISION}, {scale})"
    return field | {"counterpart": field["counterpart"] | {"type": decimal}}


def fit(relid: int, definition: Definition, pending: Pending) -> Definition:
    """Before a commit. Nobody else has seen a table without a version."""
    attnums = [field["attnum"] for field in definition["fields"] if _is_open(field)]
    if not attnums or not pending["rows"] or postgres.execute_latest(_IS_NEW, relid) != "t":
        return definition
    table = {"relid": relid, "definition": definition["token"], "version": None, "pending": pending}
    found = sidecar.request("count_digits", table=table, attnums=attnums)
    digits = dict(zip(attnums, found, strict=True))
    fields = [_fitted(field, digits.get(field["attnum"])) for field in definition["fields"]]
    if fields == definition["fields"]:
        return definition
    new = definition | {"fields": fields}
    new["token"] = catalog.token_of(new)
    catalog.store(relid, new)
    return new
