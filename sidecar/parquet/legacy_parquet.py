"""Mends the footers of older writers, which DuckDB would take at their word.

Lists and maps get the standard three levels, by the backward-compatibility rules of Parquet's
LogicalTypes.md. That changes no definition or repetition level, so the pages stay valid. Bounds
that were found in another order than their type's are left out, in pages' headers too.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pglake_sidecar.parquet import split_streams, thrift, variants
from pglake_sidecar.parquet.parquet_footer import (
    CHILDREN,
    CONVERTED_TYPE,
    FIELD_ID,
    LOGICAL_TYPE,
    MALFORMED,
    NAME,
    PHYSICAL_TYPE,
    REPETITION,
    SCHEMA,
    Node,
    ReadRange,
    pages,
    schema_of,
)
from pglake_sidecar.parquet.thrift import Type

# Values and field numbers of parquet.thrift.
_REQUIRED, _REPEATED = 0, 2
_INT96, _BYTE_ARRAYS = 3, (6, 7)
_MAP, _MAP_KEY_VALUE, _LIST, _DECIMAL, _UNSIGNED = 1, 2, 3, 5, (11, 12, 13, 14)
_LOGICAL_MAP, _LOGICAL_LIST = 2, 3
_ROWS, _ROW_GROUPS, _CREATED_BY, _COLUMN_ORDERS = 3, 4, 6, 7
_CHUNKS, _CHUNK_METADATA, _STATISTICS = 1, 3, 12
_CHUNK_SIZE, _FIRST_PAGES = 7, (9, 11)
#: The two kinds of data page in a PageHeader, and the statistics in each: its last field.
_PAGE_STATISTICS = {5: 5, 8: 8}
#: Added to a field's number, it makes one that no reader knows, and that takes as many bytes.
_UNKNOWN = 10
#: The deprecated `max` and `min`, which compare everything as signed, and those that replace them.
_SIGNED_BOUNDS, _ORDERED_BOUNDS = frozenset((1, 2)), frozenset((5, 6))
_ALL_BOUNDS = _SIGNED_BOUNDS | _ORDERED_BOUNDS

#: A footer ends so if it has column orders, which came with the bounds that follow a type's order.
_LAST_COLUMN_ORDER = b"\x1c\0\0\0"
#: These compared the bytes of decimals wrongly even then.
_BAD_AT_DECIMALS = re.compile(rb"parquet-cpp version |parquet-rs version [12]?\d\.")


#: The start and end of a column chunk.
Chunk = tuple[int, int]


class Mended(NamedTuple):
    footer: bytes
    #: Whether DuckDB must be shown other bytes than the stored ones.
    is_legacy: bool
    #: Those whose bounds are not to be believed.
    chunks: list[Chunk]


def mended(footer: bytes) -> Mended:
    """Most footers have nothing wrong with them, and are not decoded beyond their schema."""
    decoder = thrift.Decoder(footer)
    metadata = decoder.struct(last=SCHEMA)
    root, rest, chunks = schema_of(metadata), footer[decoder.position :], []
    standard = variants.with_sparks(Node(root.element, list(map(_field, root.children))), footer)
    is_legacy = standard != root
    if not footer.endswith(_LAST_COLUMN_ORDER) or _BAD_AT_DECIMALS.search(footer):
        metadata, rest = thrift.Decoder(footer).struct(), b"\0"
        chunks = list(_drop_unsound_bounds(metadata, root.leaves()))
        # Some writers left the file's own count at zero.
        rows = sum(thrift.get(group, _ROWS) for group in thrift.get(metadata, _ROW_GROUPS))
        is_legacy = is_legacy or bool(chunks) or rows != thrift.get(metadata, _ROWS)
        metadata[_ROWS] = Type.I64, rows
    if not is_legacy:
        return Mended(footer, split_streams.may_have_any(footer), [])
    metadata[SCHEMA] = Type.LIST, (Type.STRUCT, [node.element for node in standard.walk()])
    return Mended(thrift.encode(metadata)[:-1] + rest, True, chunks)


def mended_headers(read: ReadRange, chunk: Chunk) -> dict[int, bytes]:
    """By their offsets, headers of the same size in which a reader finds no statistics."""
    headers = {}
    # DuckDB cannot read past a broken header either.
    with suppress(*MALFORMED):
        for page in pages(read, *chunk):
            for kind, number in _PAGE_STATISTICS.items():
                if number in (fields := thrift.get(page.header, kind, {})):
                    fields[number + _UNKNOWN] = fields.pop(number)
                    headers[page.start] = thrift.encode(page.header)
    return headers


def _unsound_bounds(leaf: Node, metadata: thrift.Struct) -> frozenset[int]:
    physical, converted = leaf.get(PHYSICAL_TYPE), leaf.get(CONVERTED_TYPE)
    is_long_decimal = physical in _BYTE_ARRAYS and converted == _DECIMAL
    if is_long_decimal and _BAD_AT_DECIMALS.match(thrift.get(metadata, _CREATED_BY, b"")):
        return _ALL_BOUNDS
    if physical == _INT96 and _COLUMN_ORDERS not in metadata:
        return _ALL_BOUNDS
    return _SIGNED_BOUNDS if physical in _BYTE_ARRAYS or converted in _UNSIGNED else frozenset()


def _drop_unsound_bounds(metadata: thrift.Struct, leaves: list[Node]) -> Iterator[Chunk]:
    """Gives the chunks that had any which a reader would use, or whose pages may have."""
    unsound = [_unsound_bounds(leaf, metadata) for leaf in leaves]
    # It leaves out a chunk's bounds if they are long, but not its pages'.
    has_page_bounds = thrift.get(metadata, _CREATED_BY, b"").startswith(b"parquet-mr")
    for group in thrift.get(metadata, _ROW_GROUPS):
        for numbers, chunk in zip(unsound, thrift.get(group, _CHUNKS), strict=False):
            described = thrift.get(chunk, _CHUNK_METADATA, {})
            statistics = thrift.get(described, _STATISTICS, {})
            used = statistics.keys() & _ORDERED_BOUNDS or statistics.keys() & _SIGNED_BOUNDS
            if numbers & (used or (_SIGNED_BOUNDS if has_page_bounds else frozenset())):
                for number in numbers:
                    statistics.pop(number, None)
                start = min(
                    filter(None, (thrift.get(described, n) for n in _FIRST_PAGES)), default=0
                )
                yield start, start + thrift.get(described, _CHUNK_SIZE, 0)


def _changed(node: Node, repetition: int | None = None, name: bytes | None = None) -> Node:
    element = dict(node.element)
    if repetition is not None:
        element[REPETITION] = Type.I32, repetition
    if name is not None:
        element[NAME] = Type.BINARY, name
    return Node(element, node.children)


def _group(like: Node, annotation: int | None, children: list[Node]) -> Node:
    """With the name, repetition and id of `like`."""
    element = {n: like.element[n] for n in (NAME, REPETITION, FIELD_ID) if n in like.element}
    element[CHILDREN] = Type.I32, len(children)
    if annotation is not None:
        element[CONVERTED_TYPE] = Type.I32, annotation
    return Node(element, children)


def _repeated(name: bytes, children: list[Node]) -> Node:
    return _group(_changed(Node({}, []), _REPEATED, name), None, children)


def _is_repeated(node: Node) -> bool:
    return node.get(REPETITION) == _REPEATED


def _annotation(node: Node) -> object:
    logical = thrift.get(node.element, LOGICAL_TYPE, {})
    if _LOGICAL_LIST in logical:
        return _LIST
    converted = node.get(CONVERTED_TYPE)
    return _MAP if _LOGICAL_MAP in logical or converted == _MAP_KEY_VALUE else converted


def _field(node: Node) -> Node:
    """A repeated field outside a list or a map is a required list of required elements."""
    if not _is_repeated(node):
        return _typed(node)
    return _list(_changed(node, _REQUIRED), _as_element(node))


def _as_element(repeated: Node) -> Node:
    return _typed(_changed(repeated, _REQUIRED, b"element"))


def _list(outer: Node, element: Node) -> Node:
    return _group(outer, _LIST, [_repeated(b"list", [element])])


def _typed(node: Node) -> Node:
    annotation = _annotation(node)
    if annotation not in (_LIST, _MAP) or [*map(_is_repeated, node.children)] != [True]:
        return Node(node.element, list(map(_field, node.children)))
    (middle,) = node.children
    if annotation == _MAP:
        pair = zip((b"key", b"value"), middle.children, strict=False)
        members = [_changed(_field(member), name=name) for name, member in pair]
        if len(members) == 1:
            return _list(node, members[0])  # a set of keys
        standard = _group(node, _MAP, [_repeated(b"key_value", members)])
    elif (
        len(middle.children) != 1
        or _is_repeated(middle.children[0])
        or middle.name in (b"array", node.name + b"_tuple")
    ):
        return _list(node, _as_element(middle))
    else:
        standard = _list(node, _typed(middle.children[0]))
    return node if _outline(node) == _outline(standard) else standard


def _outline(node: Node) -> object:
    """What DuckDB goes by in a list or a map."""
    (middle,) = node.children
    return node.get(CONVERTED_TYPE), middle.name, middle.children
