"""How much a manifest may tell of a column's values: none, counts, truncate(N) or full."""

import re
from collections.abc import Iterator

from pglake.iceberg import values
from pglake.iceberg.metadata import current_schema
from pglake.iceberg.outlines import METRICS
from pglake.iceberg.schemas import Json
from pglake.protocol import ColumnStats
from pglake.types import family

USUAL = "truncate(16)"
#: Followed by a column's name, with dots between the names of nested members.
OF_COLUMN = "write.metadata.metrics.column."
_MODE = re.compile(r"none|counts|full|truncate\([1-9]\d{0,8}\)")


def _valid(mode: str, otherwise: str) -> str:
    return mode.lower() if _MODE.fullmatch(mode.lower()) else otherwise


def named_ids(struct: Json, prefix: str = "") -> Iterator[tuple[str, int]]:
    for field in struct.get("fields", ()):
        yield prefix + field["name"], field["id"]
        if not isinstance(field["type"], str):
            yield from named_ids(field["type"], f"{prefix}{field['name']}.")


def of_table(metadata: Json) -> tuple[str, dict[int, str]]:
    """The default, and the modes of single fields by their ids."""
    properties = metadata["properties"]
    default = _valid(properties.get(METRICS, ""), USUAL)
    if not any(name.startswith(OF_COLUMN) for name in properties):
        return default, {}
    names = named_ids(current_schema(metadata), OF_COLUMN)
    return default, {
        i: _valid(properties[name], default) for name, i in names if name in properties
    }


def limited(stats: ColumnStats, iceberg_type: str, mode: str) -> ColumnStats:
    """Digit counts are in no manifest, and so always stay."""
    type_ = family(iceberg_type)
    if mode == "full" or (mode.startswith("truncate") and type_ not in ("string", "binary")):
        return stats
    kept = stats.copy()
    lower, upper = kept.pop("lower", None), kept.pop("upper", None)
    if mode in ("none", "counts"):
        kept.pop("box", None)
    if mode == "none":
        kept.pop("nulls", None)
        kept.pop("nans", None)
    elif mode != "counts":
        width = int(mode.removeprefix("truncate(").removesuffix(")"))
        if lower is not None:
            kept["lower"] = values.shorten_lower(type_, str(lower), width)
        if (
            upper is not None
            and (top := values.shorten_upper(type_, str(upper), width)) is not None
        ):
            kept["upper"] = top
    return kept
