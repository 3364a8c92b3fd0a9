"""What a Parquet file says in Thrift: its footer with the schema, and its pages' headers."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pglake_sidecar.parquet import thrift

#: Gives the bytes of a file from a start up to an end.
ReadRange = Callable[[int, int], bytes]
#: What a footer that is not one can raise.
MALFORMED = (AttributeError, LookupError, RecursionError, TypeError, ValueError)

#: The numbers of fields in parquet.thrift: of FileMetaData, and of SchemaElement.
SCHEMA = 2
PHYSICAL_TYPE, REPETITION, NAME, CHILDREN = 1, 3, 4, 5
CONVERTED_TYPE, FIELD_ID, LOGICAL_TYPE = 6, 9, 10

_MAGIC = b"PAR1"
#: The footer's length and the magic, with which a file ends.
TRAILER_SIZE = 8
_FIRST_READ, _HEADER_SIZE = 64 << 10, 512
#: Of PageHeader.
_COMPRESSED_SIZE = 3


class Node(NamedTuple):
    """A SchemaElement with those under it."""

    element: thrift.Struct
    children: list["Node"]

    def get(self, number: int) -> object:
        return thrift.get(self.element, number)

    @property
    def name(self) -> bytes:
        return bytes(thrift.get(self.element, NAME))

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def leaves(self) -> list["Node"]:
        """In the order of a row group's column chunks."""
        return [node for node in self.walk() if not node.children]


class Page(NamedTuple):
    header: thrift.Struct
    start: int
    #: Where its header ends.
    body: int
    end: int


def read_footer(read: ReadRange, size: int) -> bytes:
    tail = read(max(size - _FIRST_READ, 0), size) if size else b""
    length = int.from_bytes(tail[-TRAILER_SIZE:-4], "little") + TRAILER_SIZE
    if tail[-4:] != _MAGIC or length > size or len(tail) < min(size, _FIRST_READ):
        raise ValueError("It does not end as one does.")
    if length > len(tail):
        tail = read(size - length, size)
    return tail[-length:-TRAILER_SIZE]


def with_trailer(footer: bytes) -> bytes:
    return footer + len(footer).to_bytes(4, "little") + _MAGIC


def opened(footer: bytes) -> pq.ParquetFile:
    """For its metadata alone."""
    return pq.ParquetFile(pa.BufferReader(_MAGIC + with_trailer(footer)))


def schema_of(metadata: thrift.Struct) -> Node:
    elements = thrift.get(metadata, SCHEMA)[::-1]

    def node() -> Node:
        element = elements.pop()
        return Node(element, [node() for _ in range(thrift.get(element, CHILDREN, 0))])

    return node()


def pages(read: ReadRange, start: int, end: int) -> Iterator[Page]:
    """Of the column chunk between these offsets."""
    guess = _HEADER_SIZE
    while start < end:
        decoder = thrift.Decoder(read(start, min(start + guess, end)))
        try:
            header = decoder.struct()
        except IndexError:
            if start + guess >= end:
                raise
            guess *= 8
            continue
        body = start + decoder.position
        page = Page(header, start, body, body + max(thrift.get(header, _COMPRESSED_SIZE), 0))
        yield page
        start = page.end
