"""The checksums inside Parquet files, which DuckDB does not look at.

Parquet's own cover what pages hold, but neither their headers nor the footer. So our files also
have a table of checksums just before the footer, where no other reader looks:

    for each span: its Parquet column, start, end and CRC-32;  the number of spans;  "LAKESUM1"
"""

import os
import struct
import zlib
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from pglake_sidecar.parquet import parquet_footer, thrift, variants
from pglake_sidecar.parquet.parquet_footer import (
    FIELD_ID,
    MALFORMED,
    SCHEMA,
    TRAILER_SIZE,
    ReadRange,
)

#: A top-level column: by "id", "name" or "position".
Column = tuple[str, object]

_SPAN, _END = struct.Struct("<iqqI"), struct.Struct("<I8s")
_MAGIC = b"LAKESUM1"
#: The column of a span that every reader checks.
_ANY = -1
#: Up to this size, checking all columns is quicker than finding some.
_SMALL_FILE = 256 << 10
_PIECE = 1 << 20
#: Of parquet.thrift's PageHeader.
_CRC = 4


class Damaged(Exception):
    """The message says where."""


class _Span(NamedTuple):
    column: int
    start: int
    end: int
    #: None where only pages have checksums.
    crc: int | None = None


def append_checksums(path: Path, variant_ids: Collection[int] = ()) -> None:
    """To a file that has just been written, whose footer is also told of its variants."""
    with path.open("r+b") as file:
        end, rest = _ending(partial(_pread, file.fileno()), path.stat().st_size, variant_ids)
        file.seek(end)
        file.write(rest)


def with_checksums(data: bytes, variant_ids: Collection[int] = ()) -> bytes:
    end, rest = _ending(lambda start, end: data[start:end], len(data), variant_ids)
    return data[:end] + rest


def _ending(read: ReadRange, size: int, variant_ids: Collection[int]) -> tuple[int, bytes]:
    """Where a new file's footer starts, and what is to stand from there on."""
    footer = parquet_footer.read_footer(read, size)
    end = size - len(footer) - TRAILER_SIZE
    footer = variants.annotated(footer, variant_ids)
    spans = list(_chunks(footer)) if size > _SMALL_FILE else [_Span(_ANY, 0, end)]
    return end, _table([s._replace(crc=_crc(read, s.start, s.end)) for s in spans], end, footer)


def _table(spans: list[_Span], start: int, footer: bytes) -> bytes:
    """With the rest of the file."""
    start += (len(spans) + 1) * _SPAN.size + _END.size
    spans = [*spans, _Span(_ANY, start, start + len(footer), zlib.crc32(footer))]
    table = b"".join(_SPAN.pack(*span) for span in spans) + _END.pack(len(spans), _MAGIC)
    return table + parquet_footer.with_trailer(footer)


def embed(file: BinaryIO, data: bytes) -> list[int]:
    """Puts the data before one of our files' table of checksums. Returns its [start, end) there."""

    def read(start: int, end: int) -> bytes:
        file.seek(start)
        return file.read(end - start)

    size = file.seek(0, os.SEEK_END)
    footer = parquet_footer.read_footer(read, size)
    end = size - len(footer) - TRAILER_SIZE
    spans = _listed(read, end)
    start = file.seek(end - _END.size - len(spans) * _SPAN.size)
    file.write(data + _table(spans[:-1], start + len(data), footer))
    return [start, start + len(data)]


def check(file: pa.NativeFile, columns: Collection[Column] | None = None) -> None:
    """Raises `Damaged` unless these columns, or all, are as written or have no checksums."""
    size = file.size()

    def read(start: int, end: int) -> bytes:
        if not 0 <= start <= end <= size:
            raise Damaged("It refers to bytes that it does not have.")
        return bytes(file.read_at(end - start, start))

    try:
        footer = parquet_footer.read_footer(read, size)
        spans = _listed(read, size - len(footer) - TRAILER_SIZE) or _paged(read, footer)
    except (*MALFORMED, pa.ArrowException, OSError):
        return  # The reader of its rows knows best what is wrong with such a file.
    try:
        for span in spans:
            if span.column == _ANY:
                _check_span(read, span)
        if chunks := [span for span in spans if span.column != _ANY]:
            wanted = None if columns is None else _leaves(footer, columns)
            for span in chunks:
                if wanted is None or span.column in wanted:
                    _check_span(read, span)
    except MALFORMED as error:
        raise Damaged("A page's header cannot be read.") from error


def _pread(descriptor: int, start: int, end: int) -> bytes:
    return os.pread(descriptor, end - start, start)


def _crc(read: ReadRange, start: int, end: int) -> int:
    total = 0
    for place in range(start, end, _PIECE):
        total = zlib.crc32(read(place, min(place + _PIECE, end)), total)
    return total


def _chunks(footer: bytes) -> Iterator[_Span]:
    metadata = parquet_footer.opened(footer).metadata
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in range(group.num_columns if group.num_rows else 0):
            chunk = group.column(column)
            start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)))
            yield _Span(column, start, start + chunk.total_compressed_size)


def _listed(read: ReadRange, end: int) -> list[_Span]:
    """The table of checksums that ends here, if there is one."""
    if (end := end - _END.size) < 0:
        return []
    count, magic = _END.unpack(read(end, end + _END.size))
    if magic != _MAGIC:
        return []
    return [_Span(*span) for span in _SPAN.iter_unpack(read(end - count * _SPAN.size, end))]


def _paged(read: ReadRange, footer: bytes) -> list[_Span]:
    """The column chunks, if their pages have checksums. A writer gives them to all or to none."""
    chunks = _chunks(footer)
    first = next(chunks, None)
    return [first, *chunks] if first and next(_pages(read, first)).crc is not None else []


def _pages(read: ReadRange, chunk: _Span) -> Iterator[_Span]:
    for page in parquet_footer.pages(read, chunk.start, chunk.end):
        crc = thrift.get(page.header, _CRC)
        yield _Span(chunk.column, page.body, page.end, crc and crc & 0xFFFFFFFF)


def _check_span(read: ReadRange, span: _Span) -> None:
    for _, start, end, crc in _pages(read, span) if span.crc is None else [span]:
        if crc is not None and _crc(read, start, end) != crc:
            raise Damaged(f"Its bytes from {start} to {end} do not match their checksum.")


def _leaves(footer: bytes, columns: Collection[Column]) -> set[int]:
    """The Parquet columns in which these are stored."""
    root = parquet_footer.schema_of(thrift.Decoder(footer).struct(last=SCHEMA))
    flags: list[bool] = []
    for position, node in enumerate(root.children):
        keys = ("id", node.get(FIELD_ID)), ("name", node.name.decode()), ("position", position)
        flags += [any(key in columns for key in keys)] * len(node.leaves())
    return {index for index, is_wanted in enumerate(flags) if is_wanted}
