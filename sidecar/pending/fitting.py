"""Whether Arrow values fit their column, for rows that the C library does not convert.

The limits are those of `pglake.types`, which the C library is given too. What does not fit is left
to Postgres, which alone reports or clamps it.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglake.iceberg.columns import plain
from pglake.protocol import Field
from pglake.types import KINDS, length_limit

_MOST_PADDED_BYTES = 1 << 28


def all_match(texts: pa.Array | pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, f"^({pattern})$"), min_count=0).as_py())


def all_between(values: pa.Array, least: int, greatest: int) -> bool:
    found = pc.min_max(plain(values)).as_py()
    return found["min"] is None or least <= found["min"] <= found["max"] <= greatest


def are_ordinary(values: pa.Array, field: Field) -> bool:
    limits = KINDS[field["kind"]].limits
    return not limits or all_between(values, *limits)


def have_room(values: pa.Array, field: Field) -> bool:
    if are_ordinary(values, field):
        return True
    kind, numbers = KINDS[field["kind"]], plain(values)
    finite = numbers.filter(pc.not_equal(pc.abs(numbers), kind.infinity))
    return bool(kind.room and all_between(finite, *kind.room))


def may_wrap(numbers: pa.Array, wanted: pa.Decimal128Type) -> bool:
    """Arrow does not always notice an overflow when it adds digits after the point."""
    if numbers.type == wanted:
        return False
    limit = 10 ** (wanted.precision - wanted.scale)
    return not all(-limit < (end or 0) < limit for end in pc.min_max(numbers).as_py().values())


def bytes_of(strings: pa.Array) -> NDArray[np.uint8]:
    _, offsets, data = strings.buffers()
    if not len(strings) or data is None:
        return np.empty(0, np.uint8)
    ends = np.frombuffer(offsets, np.int32)
    return np.frombuffer(data, np.uint8)[ends[strings.offset] : ends[strings.offset + len(strings)]]


def are_short_and_without_letters(texts: pa.Array, most_bytes: int | None = None) -> bool:
    """Much quicker than a pattern. Arrow's casts would take exponents and hexadecimal."""
    if most_bytes is not None and (pc.max(pc.binary_length(texts)).as_py() or 0) > most_bytes:
        return False
    return bool(bytes_of(texts).max(initial=0) <= ord("9"))  # letters come after the digits


def fitted_text(texts: pa.Array, field: Field) -> pa.Array | None:
    """Padded, if the column is. None if one is too long."""
    width, is_padded = length_limit(field), field["kind"] == "bpchar"
    if width is None or texts.null_count == len(texts):
        return texts
    lengths = pc.min_max(pc.binary_length(texts)).as_py()  # quicker to count than characters
    if not is_padded and lengths["max"] <= width:
        return texts
    if not (is_ascii := bytes_of(texts).max(initial=0) < 0x80):
        lengths = pc.min_max(pc.utf8_length(texts)).as_py()
    if lengths["max"] > width or (is_padded and width * len(texts) > _MOST_PADDED_BYTES):
        return None
    if is_padded and lengths["min"] < width:
        return (pc.ascii_rpad if is_ascii else pc.utf8_rpad)(texts, width)
    return texts
