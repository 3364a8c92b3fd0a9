"""Deletion vectors: the `deletion-vector-v1` blob of a Puffin file."""

import zlib

import numpy as np
from numpy.typing import NDArray
from pyroaring import BitMap64

from pglake.iceberg import sizes

_MAGIC = bytes.fromhex("d1d33964")


def positions(blob: bytes) -> NDArray[np.int64]:
    """Ascending. A blob is a length, the magic and a bitmap, and the checksum of those two."""
    length, body, checksum = int.from_bytes(blob[:4]), blob[4:-4], int.from_bytes(blob[-4:])
    if length != len(body) or not body.startswith(_MAGIC) or zlib.crc32(body) != checksum:
        raise ValueError("The length, magic or checksum of a deletion vector is wrong.")
    bitmap = BitMap64.deserialize(body[len(_MAGIC) :])
    sizes.check_deletes(len(bitmap))
    return np.array(bitmap.to_array(), np.int64)
