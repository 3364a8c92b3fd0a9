"""Manifests and manifest lists. Their records are dicts with the specification's field names."""

import json
import math
import struct
from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property
from typing import Any

from pglake import geometry
from pglake.errors import unsupported
from pglake.iceberg import avro, counterparts, metrics_modes, transforms, values, vectors
from pglake.iceberg.metadata import by_id, current_schema
from pglake.iceberg.schemas import Json, primitive_types
from pglake.protocol import Bound, ColumnStats, DataFile, PartitionValue
from pglake.types import VARIANT, Form, family, is_float, kind_of

DATA, DELETES, EQUALITY_DELETES = 0, 1, 2
#: The reserved field ids of a position-delete file's columns.
FILE_PATH_ID, POSITION_ID = 2147483546, 2147483545
#: The x and y with which a geometry's bound starts.
_POINT = struct.Struct("<2d")
_FORMAT_1 = {"content": DATA, "sequence_number": 0, "min_sequence_number": 0}


class Status(IntEnum):
    EXISTING = 0
    ADDED = 1
    DELETED = 2


class ManifestFormat:
    """How one table writes and reads the manifests of one partition spec.

    An entry's "partition" is a list of `Bound`, and its inherited numbers are filled in.
    """

    def __init__(self, metadata: Json, spec_id: int) -> None:
        self.spec_id, self._version = spec_id, metadata["format-version"]
        self._metadata = metadata
        self.fields = by_id(metadata["partition-specs"], "spec-id", spec_id)["fields"]
        current = current_schema(metadata)
        if any("source-id" not in field for field in self.fields):
            raise unsupported("partition transforms of several columns are not supported")
        sources = {field["source-id"] for field in self.fields}
        # An old spec may name a column that has been dropped since.
        schemas = (current, *reversed(metadata["schemas"]))
        self.schema = next((s for s in schemas if sources <= primitive_types([s]).keys()), current)
        self.types = primitive_types([self.schema, current])
        self.types |= {FILE_PATH_ID: "string", POSITION_ID: "long"}
        self.partition_types = [
            transforms.result_type(field["transform"], self.types.get(field["source-id"], "binary"))
            for field in self.fields
        ]

    @cached_property
    def _modes(self) -> tuple[str, dict[int, str]]:
        return metrics_modes.of_table(self._metadata)

    @cached_property
    def _texts(self) -> set[int]:
        return counterparts.shown_as_text(self._metadata)

    @cached_property
    def _geometries(self) -> list[int]:
        return [field_id for field_id, type_ in self.types.items() if family(type_) == "geometry"]

    def with_voids(self, partition: list[PartitionValue]) -> list[PartitionValue]:
        """Rows are not split by a void field, but their manifest has it."""
        if len(partition) == len(self.fields):
            return partition
        given = iter(partition)
        return [
            {"source": field["source-id"], "transform": "void", "value": None}
            if field["transform"] == "void"
            else next(given)
            for field in self.fields
        ]

    def entry(self, file: DataFile, snapshot_id: int, sort_order_id: int | None) -> Json:
        """The entry that adds a file."""
        columns = [(int(i), stats) for i, stats in file["columns"].items() if int(i) in self.types]
        if file["content"] == DATA:
            default, modes = self._modes
            columns = [
                (i, metrics_modes.limited(stats, self.types[i], modes.get(i, default)))
                for i, stats in columns
            ]

        def counts(key: str) -> list[Json]:
            return [{"key": i, "value": s.get(key)} for i, s in columns if key in s]

        def bounds(key: str, corner: slice) -> list[Json]:
            return [
                pair | {"value": values.to_bytes(self.types[pair["key"]], pair["value"])}
                for pair in counts(key)
            ] + [
                pair | {"value": _POINT.pack(*pair["value"][corner])}
                for pair in counts("box")
                if family(self.types[pair["key"]]) == "geometry"
            ]

        entry: Json = {
            "status": Status.ADDED,
            "snapshot_id": snapshot_id,
            "sequence_number": file["sequence"],
            "file_sequence_number": file["sequence"],
            "data_file": {
                "content": file["content"],
                "file_path": vectors.url_of(file),
                "file_format": "PARQUET",
                "partition": [field["value"] for field in file["partition"]],
                "record_count": file["rows"],
                "file_size_in_bytes": file["size"],
                "value_counts": [pair | {"value": file["rows"]} for pair in counts("nulls")],
                "null_value_counts": counts("nulls"),
                "nan_value_counts": counts("nans"),
                "lower_bounds": bounds("lower", slice(2)),
                "upper_bounds": bounds("upper", slice(2, 4)),
                "sort_order_id": sort_order_id,
                "referenced_data_file": file.get("target"),
            },
        }
        if "first_row_id" in file:
            entry["data_file"]["first_row_id"] = file["first_row_id"]
        if "span" in file:
            start, end = file["span"]
            place = {"content_offset": start, "content_size_in_bytes": end - start}
            entry["data_file"] |= place | {"file_format": "PUFFIN"}
        return entry

    def data_file(self, entry: Json) -> DataFile:
        record = entry["data_file"]
        _check_readable(record)
        columns: dict[str, Any] = {}
        for key, name in (("nulls", "null_value_counts"), ("nans", "nan_value_counts")):
            for pair in record.get(name) or ():
                columns.setdefault(str(pair["key"]), ColumnStats())[key] = pair["value"]
        for key in ("lower", "upper"):
            for pair in record.get(f"{key}_bounds") or ():
                if pair["key"] in self.types:
                    bound = _usable_bound(self.types[pair["key"]], pair["value"])
                    if bound is not None:
                        columns.setdefault(str(pair["key"]), ColumnStats())[key] = bound
        for field_id, box in self._boxes(record):
            columns.setdefault(str(field_id), ColumnStats())["box"] = box
        for field_id in self._texts:
            columns.setdefault(str(field_id), ColumnStats())["is_text_only"] = True
        file = DataFile(
            path=path_of(entry),
            content=record["content"],
            rows=record["record_count"],
            size=record["file_size_in_bytes"],
            partition=[
                {"source": field["source-id"], "transform": self._transform(field), "value": value}
                for field, value in zip(self.fields, record["partition"], strict=True)
            ],
            columns=columns,
            spec_id=self.spec_id,
            sequence=entry["sequence_number"],
        )
        if file["content"] == DATA and record.get("first_row_id") is not None:
            file["first_row_id"] = record["first_row_id"]
        if file["content"] == EQUALITY_DELETES:
            file["key_ids"] = list(record["equality_ids"])
        elif file["content"] == DELETES:
            _describe_positions(file, record)
        elif constants := self._constants(file):
            file["constants"] = constants
        return file

    def _boxes(self, record: Json) -> Iterator[tuple[int, list[float]]]:
        for field_id in self._geometries:
            ends = [*(record.get("lower_bounds") or ()), *(record.get("upper_bounds") or ())]
            corners = [pair["value"] for pair in ends if pair["key"] == field_id]
            if len(corners) == 2 and all(len(corner) in (16, 24, 32) for corner in corners):
                box = [number for corner in corners for number in _POINT.unpack_from(corner)]
                if all(map(math.isfinite, box)) and box[0] <= box[2] and box[1] <= box[3]:
                    yield field_id, box

    def _transform(self, field: Json) -> str:
        """Of nanoseconds, only the time transforms give what they would of microseconds."""
        name: str = field["transform"]
        in_nanoseconds = self.types.get(field["source-id"], "").endswith("_ns")
        return f"ns_{name}" if in_nanoseconds and name not in transforms.TIME_UNITS else name

    def _constants(self, file: DataFile) -> dict[str, tuple[str, Bound]]:
        """A column without statistics may be in no more than the name of the file's folder."""
        return {
            str(part["source"]): (self.types[part["source"]], part["value"])
            for part in file["partition"]
            if part["transform"] == "identity"
            and part["source"] in self.types
            and str(part["source"]) not in file["columns"]
        }

    def read(self, data: bytes, manifest: Json) -> Iterator[Json]:
        inherited = {
            "snapshot_id": manifest["added_snapshot_id"],
            "sequence_number": manifest["sequence_number"],
            "file_sequence_number": manifest["sequence_number"],
        }
        next_row_id = manifest.get("first_row_id")
        for entry in avro.read(data):
            entry |= {key: value for key, value in inherited.items() if entry.get(key) is None}
            entry["data_file"].setdefault("content", DATA)
            # BigQuery writes null for a table without partitions.
            stored = (entry["data_file"].get("partition") or {}).values()
            entry["data_file"]["partition"] = list(map(_from_avro, self.partition_types, stored))
            if next_row_id is not None and _inherits_row_ids(entry):
                entry["data_file"]["first_row_id"] = next_row_id
                next_row_id += entry["data_file"]["record_count"]
            yield entry

    def write(self, path: str, entries: list[Json], snapshot: Json) -> tuple[bytes, Json]:
        """The manifest of some data files or some delete files, and its manifest list record."""
        content = min(entries[0]["data_file"]["content"], DELETES)
        names = [avro.legal_name(field["name"]) for field in self.fields]
        ids = [field["field-id"] for field in self.fields]

        def stored(entry: Json) -> Json:
            partition = map(_to_avro, self.partition_types, entry["data_file"]["partition"])
            file = entry["data_file"] | {"partition": dict(zip(names, partition, strict=True))}
            return entry | {"data_file": file}

        fields = tuple(zip(ids, names, self.partition_types, strict=True))
        data = avro.write(
            avro.manifest_schema(fields, self._version),
            map(stored, entries),
            {
                "schema": json.dumps(self.schema),
                "schema-id": str(self.schema["schema-id"]),
                "partition-spec": json.dumps(self.fields),
                "partition-spec-id": str(self.spec_id),
                "format-version": str(self._version),
                "content": "deletes" if content else "data",
            },
        )
        sequences = [e["sequence_number"] for e in entries if e["status"] != Status.DELETED]
        manifest = {
            "manifest_path": path,
            "manifest_length": len(data),
            "partition_spec_id": self.spec_id,
            "content": content,
            "sequence_number": snapshot["sequence-number"],
            "min_sequence_number": min(sequences, default=snapshot["sequence-number"]),
            "added_snapshot_id": snapshot["snapshot-id"],
            "partitions": [
                _summary(type_, [entry["data_file"]["partition"][i] for entry in entries])
                for i, type_ in enumerate(self.partition_types)
            ],
        }
        return data, manifest | counts_of(entries)


def _inherits_row_ids(entry: Json) -> bool:
    return (
        bool(entry["status"] != Status.DELETED) and entry["data_file"].get("first_row_id") is None
    )


def path_of(entry: Json) -> str:
    """The "path" of its `DataFile`."""
    record = entry["data_file"]
    return vectors.path_at(record["file_path"], record.get("content_offset"))


def _check_readable(record: Json) -> None:
    file_format = record["file_format"].upper()
    is_vector = file_format == "PUFFIN" and record["content"] == DELETES
    if record.get("key_metadata") or not (file_format == "PARQUET" or is_vector):
        what = "encrypted" if record.get("key_metadata") else file_format
        detail = f'The table has one, "{record["file_path"]}".'
        raise unsupported(f"{what} files are not supported", detail=detail)


def _usable_bound(iceberg_type: str, data: bytes) -> Bound:
    # Java orders uuids as signed numbers, and four bytes are from when a timestamp was a date.
    if iceberg_type == "uuid" or (iceberg_type.startswith("timestamp") and len(data) == 4):
        return None
    if iceberg_type == VARIANT or geometry.is_spatial(iceberg_type):
        return None
    try:
        bound = values.from_bytes(iceberg_type, data)
    except UnicodeDecodeError:
        return None  # cut in the middle of a character
    if iceberg_type.endswith("_ns"):
        return int(bound or 0) // 1000
    return None if isinstance(bound, float) and not math.isfinite(bound) else bound


def _describe_positions(file: DataFile, record: Json) -> None:
    paths = file["columns"].get(str(FILE_PATH_ID), {})
    only = paths.get("lower") if paths.get("lower") == paths.get("upper") else None
    if target := record.get("referenced_data_file") or only:
        file["target"] = str(target)
    if record["file_format"].upper() == "PUFFIN":
        start = record["content_offset"]
        file["span"] = [start, start + record["content_size_in_bytes"]]


def _to_avro(iceberg_type: str, value: Any) -> Any:
    if value is None:
        return None
    form = kind_of(iceberg_type).form
    if form is Form.UNSCALED:
        return value.to_bytes(avro.decimal_size(iceberg_type), signed=True)
    if form is Form.HEX:
        return bytes.fromhex(value)
    return float(value) if form is Form.FLOAT else value


def _from_avro(iceberg_type: str, value: Any) -> Bound:
    if isinstance(value, bytes):
        return values.from_bytes(iceberg_type, value)
    return values.float_bound(value) if isinstance(value, float) else value


def _summary(iceberg_type: str, bounds: list[Any]) -> Json:
    present = [bound for bound in bounds if bound is not None]
    ordered, key = present, None
    if is_float(iceberg_type):
        ordered = [number for number in map(float, present) if not math.isnan(number)]
        key = _negative_zero_first
    return {
        "contains_null": len(present) < len(bounds),
        "contains_nan": len(ordered) < len(present),
        "lower_bound": values.to_bytes(iceberg_type, min(ordered, key=key)) if ordered else None,
        "upper_bound": values.to_bytes(iceberg_type, max(ordered, key=key)) if ordered else None,
    }


def _negative_zero_first(number: float) -> tuple[float, float]:
    return number, math.copysign(1, number)


def counts_of(entries: list[Json]) -> Json:
    counts = {}
    for status in Status:
        rows = [e["data_file"]["record_count"] for e in entries if e["status"] == status]
        counts[f"{status.name.lower()}_files_count"] = len(rows)
        counts[f"{status.name.lower()}_rows_count"] = sum(rows)
    return counts


_COUNTS = tuple(counts_of([]))


def is_counted(manifest: Json) -> bool:
    """Format 1 can do without the counts."""
    return None not in map(manifest.get, _COUNTS)


def live_count(manifest: Json) -> int:
    """One that is not counted is taken to have a file."""
    counts = manifest.get("added_files_count"), manifest.get("existing_files_count")
    return sum(1 if count is None else count for count in counts)


def with_row_ids(manifests: list[Json], next_row_id: int) -> tuple[list[Json], int]:
    """Gives each data manifest that has none a range of row ids. Also returns the next free one."""
    numbered = []
    for manifest in manifests:
        if manifest["content"] == DATA and manifest.get("first_row_id") is None:
            manifest = manifest | {"first_row_id": next_row_id}
            next_row_id += manifest["added_rows_count"] + manifest["existing_rows_count"]
        numbered.append(manifest)
    return numbered, next_row_id


def write_list(manifests: list[Json], snapshot: Json) -> bytes:
    version = 3 if "first-row-id" in snapshot else 2
    metadata = {
        "snapshot-id": str(snapshot["snapshot-id"]),
        "parent-snapshot-id": str(snapshot.get("parent-snapshot-id", "null")),
        "sequence-number": str(snapshot["sequence-number"]),
        "format-version": str(version),
    }
    if version == 3:
        metadata["first-row-id"] = str(snapshot["first-row-id"])
    return avro.write(avro.manifest_list_schema(version), manifests, metadata)


def listed_in_snapshot(url: str, data: bytes, snapshot: Json) -> Json:
    """The record that a manifest would have in a list, which format 1 can do without."""
    spec_id = int(avro.header(data).get("partition-spec-id", 0))
    added = {"added_snapshot_id": snapshot["snapshot-id"]}
    place = {"manifest_path": url, "manifest_length": len(data)}
    return _FORMAT_1 | added | place | {"partition_spec_id": spec_id}


def read_list(data: bytes) -> list[Json]:
    """Older writers name the counts otherwise."""
    return [
        _FORMAT_1 | {name.replace("_data_files_", "_files_"): v for name, v in record.items()}
        for record in avro.read(data)
    ]
