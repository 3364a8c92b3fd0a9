"""The spellings of a value that Arrow and Postgres are known to read alike, under any setting."""

import pyarrow as pa

from pglake import grammar
from pglake.protocol import Field
from pglake.translate.tree import oids
from pglake.types import DAY, MAX_DECIMAL_PRECISION, YEARS_1_TO_9999, decimal_digits
from pglake_sidecar.pending import fitting
from pglake_sidecar.wire.batches import arrow_field

#: Arrow has a year 0.
_DAYS = [end // DAY for end in YEARS_1_TO_9999]


class Unsure(Exception):
    """Postgres might read this otherwise, or refuse it."""


def parsed_type(field: Field) -> pa.DataType:
    kind, has_typmod = field["kind"], field["typmod"] >= 0
    if kind in ("text", "bpchar") or (kind in grammar.FOR_ARROW and not has_typmod):
        return pa.string()
    if field["pg_type"] == oids.INT2:
        return pa.int16()
    if kind in ("bool", "int", "date") or field["pg_type"] == oids.INT8:
        return arrow_field(field).type
    if kind == "decimal" and has_typmod:
        return pa.binary()
    raise Unsure


def stored_values(values: pa.ChunkedArray, field: Field) -> pa.ChunkedArray:
    if field["required"] and values.null_count:
        raise Unsure
    chunks = [_stored(chunk, field) for chunk in values.chunks]
    return pa.chunked_array(chunks, arrow_field(field).type)


def _stored(values: pa.Array, field: Field) -> pa.Array:
    kind = field["kind"]
    if kind in grammar.FOR_ARROW and not fitting.all_match(values, grammar.FOR_ARROW[kind]):
        raise Unsure
    if kind == "decimal" and not _are_plain_decimals(values, decimal_digits(field["type"])[1]):
        raise Unsure
    if (fitted := fitting.fitted_text(values, field)) is None:
        raise Unsure
    values = fitted.cast(arrow_field(field).type)
    if kind == "date":
        is_in_range = fitting.all_between(values, *_DAYS)
    else:
        is_in_range = fitting.are_ordinary(values, field)
    if not is_in_range:
        raise Unsure
    return values


def _are_plain_decimals(texts: pa.Array, scale: int) -> bool:
    """Arrow wraps around or crashes on one with an exponent, or with too many digits."""
    most = MAX_DECIMAL_PRECISION - scale
    return fitting.are_short_and_without_letters(texts, most) or fitting.all_match(
        texts, grammar.decimal_for_arrow(most, scale)
    )
