"""Columns of fixed-length bytes, such as decimals, in the encoding BYTE_STREAM_SPLIT.

DuckDB decodes that only for numbers. So it is shown such a column chunk anew after the file's end:
uncompressed and in the encoding PLAIN, which has the same bytes in another order.
"""

import re
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pglake_sidecar.parquet import parquet_footer, thrift
from pglake_sidecar.parquet.parquet_footer import Page, ReadRange
from pglake_sidecar.parquet.thrift import Type

# Values and field numbers of parquet.thrift.
_FIXED_LENGTH, _PLAIN, _SPLIT, _UNCOMPRESSED = 7, 0, 9, 0
_CODECS = {_UNCOMPRESSED: "", 1: "snappy", 2: "gzip", 4: "brotli", 6: "zstd", 7: "lz4_raw"}
_ROW_GROUPS, _CHUNKS, _CHUNK_OFFSET, _CHUNK_METADATA = 4, 1, 2, 3
_TYPE, _ENCODINGS, _CODEC, _FULL_SIZE, _STORED_SIZE = 1, 2, 4, 6, 7
_STARTS = _DATA_START, _DICTIONARY_START = 9, 11
_FULL_PAGE_SIZE, _STORED_PAGE_SIZE, _CRC, _VERSION_1, _VERSION_2 = 2, 3, 4, 5, 8
#: In the header of each version of data page: the encoding and the statistics.
_PAGE_FIELDS = {_VERSION_1: (2, 5), _VERSION_2: (4, 8)}
_LEVEL_SIZES, _IS_COMPRESSED = (5, 6), 7

#: How the description of such a chunk starts: with its type and its list of encodings.
_SPLIT_CHUNK = re.compile(rb"\x15\x0e\x19[\x15\x25\x35\x45\x55\x65][\0-\x10]{0,5}\x12")


def may_have_any(footer: bytes) -> bool:
    return bool(_SPLIT_CHUNK.search(footer))


def _plain_header(page: Page) -> bytes:
    header = page.header | {_STORED_PAGE_SIZE: page.header[_FULL_PAGE_SIZE]}
    header.pop(_CRC, None)
    for version, (encoding, statistics) in _PAGE_FIELDS.items():
        if version in header:
            fields = {n: f for n, f in thrift.get(header, version).items() if n != statistics}
            if thrift.get(fields, encoding) == _SPLIT:
                fields[encoding] = Type.I32, _PLAIN
            header[version] = Type.STRUCT, fields
    return thrift.encode(header)


class PlainChunk:
    """It is seen from `start` to `end`, with zeros after its last page."""

    def __init__(
        self, read: ReadRange, described: thrift.Struct, column: pq.ColumnSchema, start: int
    ) -> None:
        self._read, self._codec = read, _CODECS[thrift.get(described, _CODEC)]
        most_levels = column.max_repetition_level, column.max_definition_level
        self._width, self._kinds_of_levels = column.length, sum(map(bool, most_levels))
        first = min(filter(None, (thrift.get(described, n) for n in _STARTS)))
        self._stored = first, first + thrift.get(described, _STORED_SIZE)
        # A header grows by less than a quarter.
        self.start, self.end = start, start + thrift.get(described, _FULL_SIZE) * 5 // 4 + 1

    @cached_property
    def _pages(self) -> tuple[list[tuple[bytes, Page]], list[int]]:
        """Each with its new header, and the offsets between which they are seen."""
        pages = [(_plain_header(p), p) for p in parquet_footer.pages(self._read, *self._stored)]
        sizes = (len(header) + thrift.get(page.header, _FULL_PAGE_SIZE) for header, page in pages)
        return pages, list(accumulate(sizes, initial=self.start))

    def read(self, start: int, end: int) -> bytes:
        """The part of this range that lies in the chunk."""
        start, end, (pages, offsets) = max(start, self.start), min(end, self.end), self._pages
        first, data = bisect_right(offsets, start) - 1, bytearray()
        for header, page in pages[first : bisect_right(offsets, end - 1)]:
            data += header
            if offsets[first] + len(data) < end:
                data += self._body(page)
        return bytes(data[start - offsets[first] : end - offsets[first]]).ljust(end - start, b"\0")

    def _body(self, page: Page) -> bytes:
        data, second = self._read(page.body, page.end), thrift.get(page.header, _VERSION_2, {})
        # Only version 2 leaves the levels uncompressed, and says how long they are.
        levels = sum(thrift.get(second, number, 0) for number in _LEVEL_SIZES)
        size = thrift.get(page.header, _FULL_PAGE_SIZE) - levels
        if self._codec and size and second.get(_IS_COMPRESSED, (Type.TRUE,))[0] == Type.TRUE:
            data = data[:levels] + pa.decompress(data[levels:], size, self._codec, asbytes=True)
        version = _VERSION_2 if second else _VERSION_1
        if thrift.get(thrift.get(page.header, version, {}), _PAGE_FIELDS[version][0]) != _SPLIT:
            return data
        for _ in range(0 if second else self._kinds_of_levels):
            levels += 4 + int.from_bytes(data[levels : levels + 4], "little")
        streams = np.frombuffer(data[levels:], np.uint8).reshape(self._width, -1)
        return data[:levels] + streams.T.tobytes()


def as_plain(read: ReadRange, footer: bytes, size: int) -> tuple[bytes, list[PlainChunk]]:
    """The chunks that follow a file of this size, and a footer that refers to them."""
    if not may_have_any(footer):
        return footer, []
    schema, metadata = parquet_footer.opened(footer).schema, thrift.Decoder(footer).struct()
    chunks: list[PlainChunk] = []
    for group in thrift.get(metadata, _ROW_GROUPS):
        for index, chunk in enumerate(thrift.get(group, _CHUNKS)):
            described = thrift.get(chunk, _CHUNK_METADATA)
            encodings = thrift.get(described, _ENCODINGS)
            is_split = thrift.get(described, _TYPE) == _FIXED_LENGTH and _SPLIT in encodings
            if is_split and thrift.get(described, _CODEC) in _CODECS:
                chunks.append(plain := PlainChunk(read, described, schema.column(index), size))
                described.pop(_DICTIONARY_START, None)
                described[_CODEC] = Type.I32, _UNCOMPRESSED
                described[_DATA_START] = chunk[_CHUNK_OFFSET] = Type.I64, plain.start
                described[_STORED_SIZE], size = (Type.I64, plain.end - plain.start), plain.end
    return thrift.encode(metadata), chunks
