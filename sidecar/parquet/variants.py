"""Arrow and Spark 4.0 write a variant's parts, but not that they are one."""

import re
from collections.abc import Collection

from pglake_sidecar.parquet import parquet_footer, thrift
from pglake_sidecar.parquet.parquet_footer import FIELD_ID, LOGICAL_TYPE, Node

#: LogicalType's member VARIANT, with its specification_version.
_VARIANT: thrift.Struct = {16: (thrift.Type.STRUCT, {1: (thrift.Type.BYTE, b"\1")})}
#: Spark keeps its own schema in the footer.
_IN_SPARK_SCHEMA = re.compile(rb'ype":"variant"')
_PARTS = {b"metadata", b"value", b"typed_value"}


def annotated(footer: bytes, ids: Collection[int]) -> bytes:
    """The footer, in which the columns with these field ids are variants."""
    if not ids:
        return footer
    decoder = thrift.Decoder(footer)
    start = decoder.struct(last=parquet_footer.SCHEMA)
    for column in parquet_footer.schema_of(start).children:
        if column.get(FIELD_ID) in ids:
            column.element[LOGICAL_TYPE] = thrift.Type.STRUCT, _VARIANT
    return thrift.encode(start)[:-1] + footer[decoder.position :]


def with_sparks(root: Node, footer: bytes) -> Node:
    """The schema, in which Spark's variants are variants."""
    return Node(root.element, _recognised(root)) if _IN_SPARK_SCHEMA.search(footer) else root


def _recognised(group: Node) -> list[Node]:
    members = []
    for node in group.children:
        names = {part.name for part in node.children}
        if LOGICAL_TYPE not in node.element and {b"metadata"} < names <= _PARTS:
            element = node.element | {LOGICAL_TYPE: (thrift.Type.STRUCT, _VARIANT)}
            members.append(Node(element, node.children))
        else:
            members.append(Node(node.element, _recognised(node)))
    return members
