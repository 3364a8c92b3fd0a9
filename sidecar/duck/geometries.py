"""Columns of geometries in memory, which are PostGIS's text."""

from binascii import hexlify, unhexlify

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


def _all_match(values: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(values, pattern), min_count=0).as_py())


def _recoded(values: pa.ChunkedArray, type_: pa.DataType) -> pa.ChunkedArray:
    """From hex to bytes, or back. A call of DuckDB would cost more than a small file does."""
    chunks = []
    for chunk in filter(len, values.chunks):
        nulls, offsets, data = (whole := pa.concat_arrays([chunk])).buffers()
        ends = np.frombuffer(offsets, np.int32, len(whole) + 1)
        if type_ == pa.binary():
            ends, data = ends // 2, unhexlify(data[: ends[-1]])
        else:
            ends, data = ends * 2, hexlify(data[: ends[-1]]).upper()
        buffers = [nulls, pa.py_buffer(ends), pa.py_buffer(data)]
        chunks.append(pa.Array.from_buffers(type_, len(whole), buffers))
    return pa.chunked_array(chunks, type_)


def _in_hex(srid: int) -> str:
    return srid.to_bytes(4, "little").hex().upper()


def wkb_of(texts: pa.ChunkedArray, srid: int | None = None) -> pa.ChunkedArray:
    """A shape that has another SRID than this keeps it inside. Without `srid`, none does."""
    if _all_match(texts, "^01..000000"):
        return _recoded(texts, pa.binary())
    if _all_match(texts, f"^01..000020{'' if srid is None else _in_hex(srid)}"):
        return _recoded(pc.binary_replace_slice(texts, 8, 18, "00"), pa.binary())
    may_drop = "true" if srid is None else f"{geometry_sql.srid_of('text')} = {srid:d}"
    return computed(geometry_sql.wkb_of("text", may_drop), pa.table({"text": texts}))


def texts_of(shapes: pa.ChunkedArray, srids: pa.ChunkedArray | int) -> pa.ChunkedArray:
    """The reverse of `wkb_of`."""
    if not isinstance(srids, int):
        if len(distinct := srids.filter(shapes.is_valid()).fill_null(0).unique()) != 1:
            columns = pa.table({"wkb": shapes, "srid": srids})
            return computed(geometry_sql.text_of("wkb", "srid"), columns)
        srids = distinct[0].as_py()
    if shapes.type == pa.binary() and _all_match(shapes, r"(?s)^\x01...\x00"):
        texts = _recoded(shapes, pa.string())
        return pc.binary_replace_slice(texts, 8, 10, f"20{_in_hex(srids)}") if srids else texts
    return computed(geometry_sql.text_of("wkb", srids), pa.table({"wkb": shapes}))


def srids_of(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """0 for a shape that has none."""
    digits = pc.binary_slice(texts.cast(pa.binary()), 10, 18)
    has_srid = pc.match_substring_regex(texts, "^01.{6}[26AE]").fill_null(False)
    digits = pc.if_else(has_srid, digits, b"")
    distinct = digits.unique()
    srids = [int.from_bytes(unhexlify(each), "little") for each in distinct.to_pylist()]
    return pc.take(pa.array(srids, pa.int32()), pc.index_in(digits, distinct))


def require_simple(shapes: pa.ChunkedArray, name: str, place: str) -> None:
    if _all_match(shapes, r"^\x01[\x01-\x06]\x00"):
        return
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
