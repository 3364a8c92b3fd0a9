"""Arrow's casts, which are stricter than DuckDB's and so need no check of each value."""

from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from pglake import grammar
from pglake.protocol import Field
from pglake.translate.tree import oids
from pglake.types import length_limit, scale_of
from pglake_sidecar.files.as_stored import is_storable
from pglake_sidecar.files.as_text import Value
from pglake_sidecar.files.spelling import Spelling
from pglake_sidecar.pending import fitting
from pglake_sidecar.wire import batches

#: Raises `pa.ArrowInvalid` unless it is right for all the values.
Cast = Callable[[pa.Array], pa.Array]

#: With no more digits, and no more decimals, Arrow's decimals cannot overflow.
_LONGEST = 18


def _parsed(field: Field, strings: pa.Array) -> pa.Array:
    wanted = batches.arrow_field(field).type
    if strings.null_count == len(strings):
        return pa.nulls(len(strings), wanted)
    longest = _LONGEST if field["kind"] == "decimal" else None
    if not fitting.are_short_and_without_letters(strings, longest):
        raise pa.ArrowInvalid("not only a few digits")
    if field["kind"] == "date" and pc.any(pc.starts_with(strings, "0000")).as_py():
        raise pa.ArrowInvalid("no such year")
    return strings.cast(pa.int16() if field["pg_type"] == oids.INT2 else wanted).cast(wanted)


def _matched(field: Field, strings: pa.Array) -> pa.Array:
    if not fitting.all_match(strings, grammar.FOR_ARROW[field["kind"]]):
        raise pa.ArrowInvalid("not spelled plainly")
    return strings.cast(batches.arrow_field(field).type)


def _padded(field: Field, strings: pa.Array) -> pa.Array:
    if (padded := fitting.fitted_text(strings, field)) is None:
        raise pa.ArrowInvalid("too long")
    return padded


def quick_cast(value: Value, field: Field, spelling: Spelling) -> Cast | None:
    """From the file's text to the stored form, for the kinds where that saves time."""
    kind = field["kind"]
    if not value.is_text or not is_storable(field, False):
        return None
    if kind == "bpchar" and length_limit(field):
        return partial(_padded, field)
    if (kind == "double" and spelling.has_point) or (kind == "timestamp" and field["typmod"] < 0):
        return partial(_matched, field)
    is_decimal = kind == "decimal" and spelling.has_point and (scale_of(field) or 0) <= _LONGEST
    return partial(_parsed, field) if is_decimal or kind in ("int", "long", "date") else None
