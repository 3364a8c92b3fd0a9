"""Columns of geometries in memory, which are PostGIS's text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pglake.errors import LakeError, SqlState
from pglake_sidecar.duck import geometry_sql
from pglake_sidecar.duck.columns import computed

#: The rest of a shape's type, and its SRID if it has one.
_HEAD = "0000(?:[048C]0|[26AE]0.{8})"
#: Past the heads of collections, and the counts of a line or a polygon.
_FIRST_POINT = (
    f"^(?:010[4-7]{_HEAD}.{{8}})*"
    f"(?:0101{_HEAD}|0102{_HEAD}.{{8}}|0103{_HEAD}.{{16}})(?P<point>.{{32}})"
)


def wkb_of(texts: pa.ChunkedArray, srid: int | None = None) -> pa.ChunkedArray:
    """A shape that has another SRID than this keeps it inside. Without `srid`, none does."""
    own = ".{8}" if srid is None else srid.to_bytes(4, "little").hex().upper()
    # Shapes in two dimensions need only lose their SRID, which takes a quarter of the time.
    if pc.all(pc.match_substring_regex(texts, f"^01..000020{own}")).as_py():
        bare = pc.binary_replace_slice(texts, 8, 18, "00")
        return computed("unhex(text)", pa.table({"text": bare}))
    may_drop = "true" if srid is None else f"{geometry_sql.srid_of('text')} = {srid:d}"
    return computed(geometry_sql.wkb_of("text", may_drop), pa.table({"text": texts}))


def srids_of(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return computed(geometry_sql.srid_of("text"), pa.table({"text": texts}))


def require_simple(shapes: pa.ChunkedArray, name: str, place: str) -> None:
    are_simple = computed(geometry_sql.is_simple("wkb"), pa.table({"wkb": shapes.drop_null()}))
    if not pc.all(are_simple, min_count=0).as_py():
        raise LakeError(
            SqlState.DATA_EXCEPTION,
            f'column "{name}" has a curve or a surface, which {place} cannot hold',
            hint="Convert it with ST_ForceSFS.",
        )


def z_order(texts: pa.Array) -> pa.Array:
    """Keys that are close for shapes whose first points are: the bits of x and y in turn."""
    points = pc.struct_field(pc.extract_regex(texts, _FIRST_POINT), 0).fill_null("0" * 32)
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(points)], points), "")[0].as_py()
    bits = np.frombuffer(bytes.fromhex(joined), "<i8")
    # As unsigned numbers in the order of the doubles, of which the upper halves are enough.
    spread = (bits ^ (bits >> 63 | np.int64(-(2**63)))).view(np.uint64) >> np.uint64(32)
    for width in (16, 8, 4, 2, 1):
        spread = (spread | spread << np.uint64(width)) & np.uint64((2**64 - 1) // (2**width + 1))
    keys = spread[::2] << np.uint64(1) | spread[1::2]
    return pa.array(keys, mask=texts.is_null().to_numpy(zero_copy_only=False))
