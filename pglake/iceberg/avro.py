"""The Avro schemas of manifests and manifest lists, and Avro files as plain records."""

import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Any, cast

import fastavro
import pyarrow as pa

from pglake.errors import LakeError, SqlState, unsupported
from pglake.iceberg import sizes
from pglake.iceberg.schemas import Json
from pglake.types import Form, decimal_digits, family, kind_of


def _required(field_id: int, name: str, type_: Any) -> Json:
    return {"name": name, "type": type_, "field-id": field_id}


def _optional(field_id: int, name: str, type_: Any) -> Json:
    return _required(field_id, name, ["null", type_]) | {"default": None}


def _record(name: str, *fields: Json) -> Json:
    return {"type": "record", "name": name, "fields": list(fields)}


def _list(element_id: int, type_: Any) -> Json:
    return {"type": "array", "items": type_, "element-id": element_id}


def _by_column(key_id: int, type_: str) -> Json:
    key, value = _required(key_id, "key", "int"), _required(key_id + 1, "value", type_)
    pair = _record(f"k{key_id}_v{key_id + 1}", key, value)
    return {"type": "array", "logicalType": "map", "items": pair}


def legal_name(name: str) -> str:
    """Escaped as the reference implementation does it. Readers match fields by id."""
    escaped = re.sub(r"[^A-Za-z0-9_]", lambda match: f"_x{ord(match[0]):X}", name)
    return f"_{escaped}" if escaped[0].isdigit() else escaped


def decimal_size(iceberg_type: str) -> int:
    precision, _ = decimal_digits(iceberg_type)
    return int(10**precision - 1).bit_length() // 8 + 1


def _primitive(field_id: int, iceberg_type: str) -> str | Json:
    kind = kind_of(iceberg_type)
    if kind.iceberg != family(iceberg_type):
        raise unsupported(f"cannot write a manifest with partition values of type {iceberg_type}")
    if isinstance(kind.avro, str) or kind.avro["type"] != "fixed":
        return kind.avro
    fixed = kind.avro | {"name": f"fixed_{field_id}"}
    if kind.form is Form.UNSCALED:
        precision, scale = decimal_digits(iceberg_type)
        fixed |= {"size": decimal_size(iceberg_type), "precision": precision, "scale": scale}
    return fixed


@lru_cache(maxsize=256)
def manifest_schema(partition: tuple[tuple[int, str, str], ...], version: int) -> Any:
    """For partition fields given as id, legal name and type."""
    since_3 = (
        _optional(142, "first_row_id", "long"),
        _optional(144, "content_offset", "long"),
        _optional(145, "content_size_in_bytes", "long"),
    )
    values = [_optional(id_, name, _primitive(id_, type_)) for id_, name, type_ in partition]
    data_file = _record(
        "r2",
        _required(134, "content", "int"),
        _required(100, "file_path", "string"),
        _required(101, "file_format", "string"),
        _required(102, "partition", _record("r102", *values)),
        _required(103, "record_count", "long"),
        _required(104, "file_size_in_bytes", "long"),
        _optional(108, "column_sizes", _by_column(117, "long")),
        _optional(109, "value_counts", _by_column(119, "long")),
        _optional(110, "null_value_counts", _by_column(121, "long")),
        _optional(137, "nan_value_counts", _by_column(138, "long")),
        _optional(125, "lower_bounds", _by_column(126, "bytes")),
        _optional(128, "upper_bounds", _by_column(129, "bytes")),
        _optional(131, "key_metadata", "bytes"),
        _optional(132, "split_offsets", _list(133, "long")),
        _optional(135, "equality_ids", _list(136, "int")),
        _optional(140, "sort_order_id", "int"),
        _optional(143, "referenced_data_file", "string"),
        *(since_3 if version >= 3 else ()),
    )
    return fastavro.parse_schema(
        _record(
            "manifest_entry",
            _required(0, "status", "int"),
            _optional(1, "snapshot_id", "long"),
            _optional(3, "sequence_number", "long"),
            _optional(4, "file_sequence_number", "long"),
            _required(2, "data_file", data_file),
        )
    )


_FIELD_SUMMARY = _record(
    "r508",
    _required(509, "contains_null", "boolean"),
    _optional(518, "contains_nan", "boolean"),
    _optional(510, "lower_bound", "bytes"),
    _optional(511, "upper_bound", "bytes"),
)


@cache
def manifest_list_schema(version: int) -> Any:
    manifest_file = _record(
        "manifest_file",
        _required(500, "manifest_path", "string"),
        _required(501, "manifest_length", "long"),
        _required(502, "partition_spec_id", "int"),
        _required(517, "content", "int"),
        _required(515, "sequence_number", "long"),
        _required(516, "min_sequence_number", "long"),
        _required(503, "added_snapshot_id", "long"),
        _required(504, "added_files_count", "int"),
        _required(505, "existing_files_count", "int"),
        _required(506, "deleted_files_count", "int"),
        _required(512, "added_rows_count", "long"),
        _required(513, "existing_rows_count", "long"),
        _required(514, "deleted_rows_count", "long"),
        _optional(507, "partitions", _list(508, _FIELD_SUMMARY)),
        _optional(519, "key_metadata", "bytes"),
        *[_optional(520, "first_row_id", "long")] * (version >= 3),
    )
    return fastavro.parse_schema(manifest_file)


_WHAT = "a manifest"
_RECORDS = ("record", "error")
#: Far more than the specification's schemas have.
_LONGEST_SCHEMA, _MOST_TYPES, _MOST_LEVELS = 1 << 20, 10_000, 10
_BLOCK = fastavro.parse_schema(
    _record(
        "block",
        {"name": "count", "type": "long"},
        {"name": "data", "type": "bytes"},
        {"name": "marker", "type": {"type": "fixed", "name": "marker", "size": 16}},
    )
)


def write(schema: Any, records: Iterable[Json], metadata: dict[str, str]) -> bytes:
    file = io.BytesIO()
    fastavro.writer(file, schema, records, "deflate", metadata=metadata, codec_compression_level=1)
    return file.getvalue()


def header(data: bytes) -> dict[str, str]:
    return fastavro.block_reader(io.BytesIO(data)).metadata


def read(data: bytes) -> Iterator[Json]:
    """Logical types are left as stored: Python's dates end at year 1."""
    file = io.BytesIO(data)
    described = fastavro.block_reader(file).metadata
    if len(described["avro.schema"]) > _LONGEST_SCHEMA:
        raise _odd_schema()
    schema, size = _physical_schema(described["avro.schema"]), 0
    while file.tell() < len(data):
        block = cast(Json, fastavro.schemaless_reader(file, _BLOCK))
        records = _decompressed(block["data"], described.get("avro.codec", "null"))
        sizes.check(size := size + len(records), _WHAT)
        source = io.BytesIO(records)
        for _ in range(block["count"]):
            yield cast(Json, fastavro.schemaless_reader(source, schema))


def _decompressed(data: bytes, codec: str) -> bytes:
    """fastavro would take whatever memory a block asks for."""
    match codec:
        case "null":
            return data
        case "deflate":
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, sizes.MAX_BYTES + 1)
        case "zstandard":
            return sizes.decompressed(data, "zstd", _WHAT)
        case "snappy":
            # Its size comes first, seven bits to a byte, and a checksum last.
            width = next((n for n, byte in enumerate(data[:5], 1) if byte < 0x80), 0)
            size = sum((byte & 0x7F) << 7 * n for n, byte in enumerate(data[:width]))
            sizes.check(size, _WHAT)
            with sizes.decompressing("snappy", _WHAT):
                return bytes(pa.decompress(data[:-4], size, "snappy", asbytes=True))
    raise unsupported(f'manifests compressed with "{codec}" are not supported')


@lru_cache(maxsize=256)
def _physical_schema(text: str) -> Any:
    def physical(node: Json) -> Json:
        return {key: value for key, value in node.items() if key != "logicalType"}

    named: Json = {}
    schema = fastavro.parse_schema(json.loads(text, object_hook=physical), named)
    _check_bounded(schema, named)
    return schema


def _odd_schema() -> LakeError:
    detail = "It is too large or too deep, or has values that take no room."
    return LakeError(SqlState.DATA_CORRUPTED, f"{_WHAT} has an invalid Avro schema", detail=detail)


def _check_bounded(schema: Any, named: Json) -> None:
    """Refuse a schema under which a few bytes can stand for any number of values."""

    def resolved(type_: Any) -> Any:
        return named.get(type_, {"type": type_}) if isinstance(type_, str) else type_

    waiting = [(resolved(schema), 0)]
    for type_, level in waiting:
        if _takes_no_room(type_) or level > _MOST_LEVELS or len(waiting) > _MOST_TYPES:
            raise _odd_schema()
        if isinstance(type_, list):  # a union, whose choice takes a byte
            inner = [each for each in map(resolved, type_) if not _takes_no_room(each)]
        elif type_["type"] in _RECORDS:
            inner = [resolved(field["type"]) for field in type_["fields"]]
            # One may: the partition, in a table that has none.
            if len(inner) > 1 and (empty := list(filter(_takes_no_room, inner))):
                inner.remove(empty[0])
        else:
            inner = [resolved(type_[key]) for key in ("items", "values") if key in type_]
        waiting += [(member, level + 1) for member in inner]


def _takes_no_room(type_: Any) -> bool:
    if isinstance(type_, list):
        return False
    if type_["type"] in _RECORDS:
        return not type_["fields"]
    return bool(type_["type"] == "null" or (type_["type"] == "fixed" and type_["size"] < 1))
