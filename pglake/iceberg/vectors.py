"""Deletion vectors: the `deletion-vector-v1` blob of a Puffin file."""

import struct
import zlib
from array import array

import numpy as np
import orjson
from numpy.typing import NDArray
from pyroaring import BitMap64

from pglake.iceberg import sizes
from pglake.protocol import DataFile

_MAGIC, _PUFFIN = bytes.fromhex("d1d33964"), b"PFA1"
#: The reserved field id of a row's position in its file.
_POSITION_ID = 2147483645


def path_at(url: str, offset: int | None) -> str:
    """Vectors may share a file. The "path" of all but the first is its URL and their offset."""
    return url if offset in (None, len(_PUFFIN)) else f"{url}#{offset}"


def url_of(file: DataFile) -> str:
    """Where any data or delete file is stored."""
    return file["path"].removesuffix(f"#{file['span'][0]}") if "span" in file else file["path"]


def puffin_file(target: str, deleted: NDArray[np.int64]) -> tuple[bytes, list[int]]:
    """With the vector of one data file, and that vector's [start, end)."""
    bitmap = BitMap64(array("Q", deleted.tobytes()))
    bitmap.run_optimize()
    body = _MAGIC + bitmap.serialize()
    blob = len(body).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)
    described = {
        "type": "deletion-vector-v1",
        "fields": [_POSITION_ID],
        "snapshot-id": -1,
        "sequence-number": -1,
        "offset": len(_PUFFIN),
        "length": len(blob),
        "properties": {"referenced-data-file": target, "cardinality": str(len(deleted))},
    }
    payload = orjson.dumps({"blobs": [described], "properties": {"created-by": "pglake"}})
    footer = _PUFFIN + payload + struct.pack("<ii", len(payload), 0) + _PUFFIN
    return _PUFFIN + blob + footer, [len(_PUFFIN), len(_PUFFIN) + len(blob)]


def positions(blob: bytes) -> NDArray[np.int64]:
    """Ascending. A blob is a length, the magic and a bitmap, and the checksum of those two."""
    length, body, checksum = int.from_bytes(blob[:4]), blob[4:-4], int.from_bytes(blob[-4:])
    if length != len(body) or zlib.crc32(body) != checksum:
        raise ValueError("The length or checksum of a deletion vector is wrong.")
    return unframed(body)


def unframed(body: bytes) -> NDArray[np.int64]:
    if not body.startswith(_MAGIC):
        raise ValueError("The magic of a deletion vector is wrong.")
    bitmap = BitMap64.deserialize(body[len(_MAGIC) :])
    sizes.check_deletes(len(bitmap))
    return np.array(bitmap.to_array(), np.int64)
