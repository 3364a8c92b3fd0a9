"""Brings rows from one form of a table's schema to another.

Postgres sees a map as a list of entries, and a list of lists as a list of wrapped lists. So does
the sidecar, everywhere but in Parquet files.
"""

import pyarrow as pa
import pyarrow.compute as pc

from pglake.errors import LakeError, SqlState, unsupported
from pglake.iceberg.columns import plain, repeated
from pglake.iceberg.name_mapping import FIELD_ID
from pglake.protocol import Field
from pglake_sidecar.wire.batches import arrow_field

#: The fields that have an initial default, at any depth, by their id as Arrow has it.
Defaults = dict[bytes, Field]


def initial_defaults(fields: list[Field]) -> Defaults:
    found = {b"%d" % f["id"]: f for f in fields if "default" in f or "has_default" in f}
    for field in fields:
        found |= initial_defaults(field["children"])
    return found


def _stored_field(field: Field) -> pa.Field:
    seen, members = arrow_field(field), field["children"]
    if not members:
        return seen
    inner = list(map(_stored_field, members[0]["children"] if "stored" in field else members))
    if field.get("stored") == "map":
        return seen.with_type(pa.map_(inner[0].with_nullable(False), inner[1]))
    return seen.with_type(pa.list_(*inner) if field["type"] == "list" else pa.struct(inner))


def _differs(fields: list[Field]) -> bool:
    return any("stored" in field or _differs(field["children"]) for field in fields)


def as_stored(table: pa.Table, fields: list[Field]) -> pa.Table:
    """Rows with these fields, for a Parquet file."""
    if not _differs(fields):
        return table
    schema = pa.schema(map(_stored_field, fields))
    return pa.Table.from_batches((conform(each, schema, {}) for each in table.to_batches()), schema)


def conform(batch: pa.RecordBatch, schema: pa.Schema, defaults: Defaults) -> pa.RecordBatch:
    """Match columns by field id: fill in added ones, leave dropped ones out, and widen."""
    if batch.schema.equals(schema, check_metadata=True):
        return batch
    if not schema:
        return batch.select([])  # which keeps the number of rows
    columns = _members(batch.columns, list(batch.schema), list(schema), batch.num_rows, defaults)
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _field_id(field: pa.Field) -> bytes:
    if FIELD_ID not in (field.metadata or {}):
        raise unsupported("cannot rewrite a file without field ids")
    return bytes(field.metadata[FIELD_ID])


def _members(
    arrays: list[pa.Array],
    stored: list[pa.Field],
    wanted: list[pa.Field],
    rows: int,
    defaults: Defaults,
) -> list[pa.Array]:
    by_id = dict(zip(map(_field_id, stored), arrays, strict=True))
    return [
        _convert(by_id[_field_id(field)], field.type, defaults)
        if _field_id(field) in by_id
        else _filling(field, rows, defaults)
        for field in wanted
    ]


def _filling(wanted: pa.Field, rows: int, defaults: Defaults) -> pa.Array:
    if (field := defaults.get(_field_id(wanted))) is None:
        return pa.nulls(rows, wanted.type)
    if "has_default" in field:
        members = [_filling(member, rows, defaults) for member in wanted.type]
        return pa.StructArray.from_arrays(members, fields=list(wanted.type))
    return repeated(field["type"], field["default"], rows).cast(wanted.type)


def _convert(array: pa.Array, wanted: pa.DataType, defaults: Defaults) -> pa.Array:
    if array.type.num_fields and pa.types.is_struct(array.type) != pa.types.is_struct(wanted):
        if pa.types.is_struct(wanted):
            return pa.StructArray.from_arrays(
                [_convert(array, wanted[0].type, defaults)], fields=list(wanted)
            )
        (array,) = array.flatten()
    if pa.types.is_struct(wanted):
        members = _members(array.flatten(), list(array.type), list(wanted), len(array), defaults)
        return pa.StructArray.from_arrays(members, fields=list(wanted), mask=array.is_null())
    if pa.types.is_map(wanted):
        return _as_map(pa.concat_arrays([array]), wanted)
    if pa.types.is_list(wanted):
        whole = pa.concat_arrays([array])  # its offsets start at 0, as a mask needs them
        elements = _convert(whole.values, wanted.value_type, defaults)
        return pa.ListArray.from_arrays(whole.offsets, elements, wanted, mask=whole.is_null())
    if pa.types.is_timestamp(array.type) and array.type.unit == "ns":
        array = pc.floor_temporal(array.cast(pa.timestamp("ns")), unit="microsecond")
    return array if array.type == wanted else array.cast(wanted)


def _as_map(lists: pa.Array, wanted: pa.MapType) -> pa.Array:
    entries, members = lists.values, [wanted.key_field, wanted.item_field]
    keys, items = _members(entries.flatten(), list(entries.type), members, len(entries), {})
    pairs = pa.table({"map": pc.list_parent_indices(lists), "key": plain(keys)})
    if keys.null_count or pairs.group_by(["map", "key"], False).aggregate([]).num_rows < len(keys):
        message = "the keys of a map must not be null, and must differ from each other"
        raise LakeError(SqlState.DATA_EXCEPTION, message)
    return pa.MapArray.from_arrays(lists.offsets, keys, items, wanted, mask=lists.is_null())
