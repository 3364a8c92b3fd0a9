"""Between the text that the sidecar has of numbers, documents and shapes, and what files hold."""

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pglake import geometry
from pglake.errors import LakeError, SqlState
from pglake.iceberg import counterparts
from pglake.iceberg.name_mapping import FIELD_ID
from pglake.protocol import Field
from pglake.types import VARIANT, decimal_digits
from pglake_sidecar.duck import relation_sql
from pglake_sidecar.duck.columns import computed
from pglake_sidecar.duck.geometries import require_simple, srids_of, texts_of, wkb_of
from pglake_sidecar.parquet.checksums import append_checksums
from pglake_sidecar.parquet.file_fields import file_fields
from pglake_sidecar.parquet.geospatial import Wkb
from pglake_sidecar.wire.batches import arrow_field

_VARIANT = pa.struct([pa.field(name, pa.binary(), False) for name in ("metadata", "value")])


def variant_ids(fields: list[Field]) -> list[int]:
    others = (field["counterpart"] for field in fields if "counterpart" in field)
    return [other["id"] for other in others if other["type"] == VARIANT]


def _decimals(texts: pa.ChunkedArray, iceberg_type: str) -> pa.ChunkedArray:
    """Null for a number that it does not hold exactly. Arrow's cast would wrap around."""
    precision, scale = decimal_digits(iceberg_type)
    fitting = rf"^-?\d{{1,{precision - scale}}}(\.\d{{0,{scale}}})?$"
    if not pc.all(pc.match_substring_regex(texts, fitting), min_count=0).as_py():
        bare = pc.replace_substring_regex(texts, r"(\.\d*[1-9])0+$|\.0+$", r"\1")
        texts = pc.if_else(pc.match_substring_regex(bare, fitting), bare, None)
    return texts.cast(pa.decimal128(precision, scale))


def _variants(texts: pa.ChunkedArray) -> pa.Array:
    encoded = computed("variant_to_parquet_variant(text::JSON::VARIANT)", pa.table({"text": texts}))
    parts = [part.cast(pa.binary()) for part in encoded.combine_chunks().flatten()]
    nulls = texts.is_null().combine_chunks()
    return pa.StructArray.from_arrays(parts, fields=list(_VARIANT), mask=nulls)


def _shapes(texts: pa.ChunkedArray, field: Field) -> pa.ChunkedArray:
    if not geometry.is_spatial(field["type"]):
        return wkb_of(texts, None if "srid_id" in field else field["srid"])
    if "srid_id" not in field and set(srids_of(texts).unique().to_pylist()) - {0, field["srid"]}:
        message = f'column "{field["name"]}" can only hold shapes with SRID {field["srid"]}'
        raise LakeError(SqlState.DATA_EXCEPTION, message, hint="Convert them with ST_Transform.")
    require_simple(shapes := wkb_of(texts), field["name"], "format version 3")
    return Wkb(field["type"]).wrap_array(shapes)


def in_file_form(table: pa.Table, fields: list[Field]) -> pa.Table:
    """Rows with these fields, as rows with their `file_fields`."""
    if not any("counterpart" in field or field["kind"] == "geometry" for field in fields):
        return table
    own, more = table.columns, []
    for position, (field, values) in enumerate(zip(fields, table.columns, strict=True)):
        if other := field.get("counterpart"):
            is_variant = other["type"] == VARIANT
            more.append(_variants(values) if is_variant else _decimals(values, other["type"]))
        elif field["kind"] == "geometry":
            more += [srids_of(values)] if "srid_id" in field else []
            own[position] = _shapes(values, field)
    columns = own + more
    schema = [
        pa.field(field["name"], column.type, not field["required"], {FIELD_ID: str(field["id"])})
        for field, column in zip(file_fields(fields), columns, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=pa.schema(schema))


def for_reading(table: pa.Table, fields: list[Field]) -> pa.Table:
    """As `in_file_form`, for a file that only a query reads: text needs no counterpart there."""
    for position, field in enumerate(fields):
        if field["kind"] == "geometry":
            column = table.field(position).with_type(pa.binary())
            shapes = computed("unhex(text)", pa.table({"text": table.column(position)}))
            table = table.set_column(position, column, shapes)
    return table


def _text_of(values: pa.Array, other: Field, new_path: Callable[[], Path]) -> pa.ChunkedArray:
    """Of a counterpart. DuckDB puts a shredded variant together only when it reads a file."""
    path, column = new_path(), pa.field("f", values.type, metadata={FIELD_ID: str(other["id"])})
    try:
        pq.write_table(pa.table([values], schema=pa.schema([column])), path, store_schema=False)
        append_checksums(path, [other["id"]] if other["type"] == VARIANT else [])
        source = relation_sql.read_parquet([str(path)], [other])
        return computed(relation_sql.counterpart_text(other), source)
    finally:
        path.unlink(missing_ok=True)


def from_file_form(
    batch: pa.RecordBatch, fields: list[Field], new_path: Callable[[], Path]
) -> pa.RecordBatch:
    """Rows of a file, with text for their geometries, and where they have only a counterpart."""
    special = [field for field in fields if "counterpart" in field or field["kind"] == "geometry"]
    places = {
        int((column.metadata or {}).get(FIELD_ID, -1)): place
        for place, column in enumerate(batch.schema if special else ())
    }
    for field in special:
        place = places.get(field["id"])
        if "counterpart" in field:
            if place is not None or (place := places.get(field["counterpart"]["id"])) is None:
                continue
            texts = _text_of(batch.column(place), counterparts.of(field), new_path)
        elif place is None or pa.types.is_string(batch.schema.types[place]):
            continue
        else:
            srids = field["srid"]
            if (other := places.get(field.get("srid_id", -2))) is not None:
                srids = pa.chunked_array([batch.column(other)])
            texts = texts_of(pa.chunked_array([batch.column(place)]), srids)
        batch = batch.set_column(place, arrow_field(field), texts.combine_chunks())
    return batch
