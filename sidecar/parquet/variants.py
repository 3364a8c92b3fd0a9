"""Arrow can write a variant's two parts, but not that they are one."""

from collections.abc import Collection

from pglake_sidecar.parquet import parquet_footer, thrift
from pglake_sidecar.parquet.parquet_footer import FIELD_ID, LOGICAL_TYPE

#: LogicalType's member VARIANT, with its specification_version.
_VARIANT: thrift.Struct = {16: (thrift.Type.STRUCT, {1: (thrift.Type.BYTE, b"\1")})}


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
