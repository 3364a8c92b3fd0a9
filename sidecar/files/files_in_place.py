"""Makes existing Parquet files part of a table, without copying them."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import orjson
import pyarrow as pa

from pglake.errors import LakeError, SqlState
from pglake.iceberg import name_mapping, transforms, values
from pglake.iceberg.manifests import DATA
from pglake.iceberg.name_mapping import FIELD_ID, members_of
from pglake.iceberg.schemas import can_read_as
from pglake.protocol import Bound, DataFile, Definition, Field, Names, Published, Request
from pglake.storage import Storage
from pglake.storage.urls import canonical
from pglake.types import is_float
from pglake_sidecar.access.table_locations import TableLocations
from pglake_sidecar.files.listing import some_files_at
from pglake_sidecar.metadata.file_sets import NO_IDS
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.parquet import column_stats
from pglake_sidecar.parquet.external_footers import Footer, read_footers
from pglake_sidecar.parquet.geospatial import stated_box, stated_srid
from pglake_sidecar.pending.write_settings import WriteSettings
from pglake_sidecar.services import Services
from pglake_sidecar.table.tables import Tables
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.writing.file_rows import rows_of
from pglake_sidecar.writing.publishing import NextVersion
from pglake_sidecar.writing.table_writer import TableWriter

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_TYPES = {
    pa.bool_(): "boolean",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.date32(): "date",
    pa.time64("us"): "time",
    **dict.fromkeys([pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16()], "int"),
    **dict.fromkeys([pa.string(), pa.large_string(), pa.string_view()], "string"),
    **dict.fromkeys([pa.binary(), pa.large_binary(), pa.binary_view()], "binary"),
}


class _Unfit(Exception):
    """The message says why a file cannot be part of the table."""


def _iceberg_type(type_: pa.DataType) -> str:
    if pa.types.is_dictionary(type_):
        return _iceberg_type(type_.value_type)
    if pa.types.is_decimal(type_):
        return f"decimal({type_.precision}, {type_.scale})"
    if pa.types.is_timestamp(type_):
        return "timestamptz" if type_.tz else "timestamp"
    if pa.types.is_list(type_) or pa.types.is_large_list(type_):
        return "list"
    if isinstance(type_, pa.BaseExtensionType):
        return "uuid" if type_ == pa.uuid() else _iceberg_type(type_.storage_type)
    return "struct" if pa.types.is_struct(type_) else _TYPES.get(type_, str(type_))


class _File:
    def __init__(self, url: str, footer: Footer) -> None:
        self._url, self._footer = url, footer
        self._has_ids = name_mapping.has_ids(footer.columns)
        self._leaves: Iterator[int] = iter(range(footer.metadata.num_columns))
        self._stats: column_stats.Columns = {}

    def describe(self, size: int, definition: Definition) -> DataFile:
        names = self._match(self._footer.columns, definition["fields"])
        rows, fields = self._footer.metadata.num_rows, {f["id"]: f for f in definition["fields"]}
        file = DataFile(
            path=self._url, content=DATA, rows=rows, size=size, partition=[], columns=self._stats
        )
        file["is_legacy"] = self._footer.is_legacy
        folders = dict(
            part.partition("=")[::2] for part in self._url.split("/")[:-1] if "=" in part
        )
        for field in fields.values():
            if str(field["id"]) not in names and field["name"] in folders:
                if {"source": field["id"], "transform": "identity"} not in definition["partition"]:
                    raise _Unfit(
                        f'Column "{field["name"]}" is only in the name of its folder,'
                        " and the table is not partitioned by it."
                    )
                value = _folder_value(field, folders[field["name"]])
                file.setdefault("constants", {})[str(field["id"])] = field["type"], value
        for part in definition["partition"]:
            value = _partition_value(file, fields[part["source"]], part["transform"], names)
            file["partition"].append(
                {"source": part["source"], "transform": part["transform"], "value": value}
            )
        if not self._has_ids:
            file["names"] = names
        if nanoseconds := self._footer.nanosecond_ids(file.get("names")):
            file["nanoseconds"] = nanoseconds
        for field in fields.values():
            if "counterpart" in field and str(field["id"]) in names:
                self._stats.setdefault(str(field["id"]), {})["is_text_only"] = True
        return file

    def _match(self, columns: list[pa.Field], fields: list[Field], in_list: bool = False) -> Names:
        known, names = {field["name"]: field for field in fields}, Names()
        for column in columns:
            if (field := known.pop(column.name, None)) is None:
                raise _Unfit(f'The table has no place for its column "{column.name}".')
            stored_id = (column.metadata or {}).get(FIELD_ID)
            if stored_id != (str(field["id"]).encode() if self._has_ids else None):
                raise _Unfit(f'Its column "{column.name}" has the field id of another table.')
            members = members_of(column.type)
            if members:
                _check_type(column.name, _iceberg_type(column.type), field)
            else:
                self._leaf(column, field, in_list)
            inner = self._match(members, field["children"], in_list or field["type"] == "list")
            names[str(field["id"])] = column.name, inner
        return names

    def _leaf(self, column: pa.Field, field: Field, in_list: bool) -> None:
        index, metadata = next(self._leaves), self._footer.metadata
        described, stored = metadata.schema.column(index), _iceberg_type(column.type)
        # Hive's and Spark's old timestamps have neither a zone nor usable statistics.
        if described.physical_type == "INT96" and field["type"].startswith("timestamp"):
            return
        unit = orjson.loads(described.logical_type.to_json()).get("timeUnit")
        _check_type(column.name, stored, field)
        if field["kind"] == "geometry":
            if (srid := stated_srid(metadata, described)) not in (0, field["srid"]):
                raise _Unfit(
                    f'Its column "{column.name}" has SRID {srid}, which the type of the'
                    " table's column must state."
                )
            if box := stated_box(metadata, column.name):
                self._stats[str(field["id"])] = {"box": box}
            return
        if not in_list:
            groups = (metadata.row_group(number) for number in range(metadata.num_row_groups))
            stats: Any = column_stats.combine(stored, [g.column(index).statistics for g in groups])
            for key in stats.keys() & {"lower", "upper"} if unit == "milliseconds" else ():
                stats[key] *= 1000
            for key in stats.keys() & {"lower", "upper"} if unit == "nanoseconds" else ():
                stats[key] //= 1000
            self._stats[str(field["id"])] = stats


def _check_type(name: str, stored: str, field: Field) -> None:
    is_wkb = (stored, field["kind"]) == ("binary", "geometry")
    if not (is_wkb or can_read_as(stored, field["type"])):
        raise _Unfit(
            f'Its column "{name}" holds {stored}, which cannot be read as {field["type"]}.'
        )


def _folder_value(field: Field, text: str) -> Bound:
    try:
        value = None if text == _NULL_FOLDER else values.from_json(field["type"], unquote(text))
        if value is not None:
            values.to_bytes(field["type"], value)
    except (ValueError, LookupError, ArithmeticError):
        raise _Unfit(f'"{text}" in the name of its folder is no {field["type"]}.') from None
    return value


def _partition_value(file: DataFile, field: Field, transform: str, names: Names) -> Bound:
    key = str(field["id"])
    if constant := file.get("constants", {}).get(key):
        return transforms.apply(transform, *constant)
    stats = file["columns"].get(key, {})
    if key not in names or stats.get("nulls") == file["rows"]:
        return None
    # A footer does not tell whether there are NaNs beside the bounds.
    if stats.get("nulls") == 0 and "lower" in stats and not is_float(field["type"]):
        bounds = stats["lower"], stats["upper"]
        low, high = (transforms.apply(transform, field["type"], bound) for bound in bounds)
        if low == high and (
            transforms.preserves_order(transform) or stats["lower"] == stats["upper"]
        ):
            return low
    raise _Unfit(
        f'Its footer does not show that all its rows are in one partition of "{field["name"]}".'
    )


@handler("describe_files")
def describe_files(
    request: Request, storage: Storage, locations: TableLocations, tables: Tables, backend: Backend
) -> list[DataFile]:
    """The files with rows that match "pattern", as data files of the table. Needs no lock."""
    definition = tables.definition(request["table"], backend)
    mode = WriteSettings(request, definition).stats_mode
    listed = some_files_at(request["pattern"], {"format": "parquet"}, storage, locations, backend)
    found = [(canonical(file.url), file.size) for file in listed]
    files = []
    footers = read_footers(storage, found, backend.work.check_cancelled)
    for (url, size), footer in zip(found, footers, strict=True):
        if not footer.metadata.num_rows:
            continue
        try:
            file = _File(url, footer).describe(size, definition)
        except _Unfit as unfit:
            raise LakeError(
                SqlState.DATATYPE_MISMATCH,
                f'"{url}" cannot be added to the table in place',
                detail=str(unfit),
                hint="COPY can load it.",
            ) from None
        file["columns"] = column_stats.in_mode(file["columns"], definition["fields"], mode)
        files.append(file)
    return files


def _without_gaps(batch: pa.RecordBatch, fields: list[Field]) -> pa.RecordBatch:
    """Other constraints are checked later, but a file cannot hold these nulls."""
    ids = (int((column.metadata or {}).get(FIELD_ID, -1)) for column in batch.schema)
    nulls = {at: column.null_count for at, column in zip(ids, batch.columns, strict=True)}
    for field in fields:
        if field["required"] and nulls.get(field["id"], "default" not in field):
            message = f'column "{field["name"]}" is NOT NULL, but a file has nulls for it'
            raise LakeError(SqlState.NOT_NULL_VIOLATION, message)
    return batch


def _in_microseconds(
    files: list[DataFile],
    request: Request,
    definition: Definition,
    uploads: Uploads,
    services: Services,
    backend: Backend,
) -> list[DataFile]:
    """Files with nanoseconds are copied, since Spark would take those for microseconds."""
    writer = TableWriter(request, definition, uploads, services, backend.work)
    writer.add_rows(
        _without_gaps(batch, definition["fields"])
        for file in files
        if "nanoseconds" in file
        for batch in rows_of(
            file, NO_IDS, services.storage, services.cache, backend.work.check_cancelled
        )
    )
    return [file for file in files if "nanoseconds" not in file] + writer.added


@handler("add_files")
def add_files(request: Request, services: Services, backend: Backend) -> Published:
    files: list[DataFile] = request["files"]
    live = {
        canonical(f["path"]) for f in services.tables.resolve(request["table"], backend).files.data
    }
    if twice := live.intersection(file["path"] for file in files):
        raise LakeError(SqlState.DUPLICATE_OBJECT, f'the table already has the file "{min(twice)}"')
    with Uploads() as uploads:
        version = NextVersion(request, uploads, services, backend)
        files = _in_microseconds(files, request, version.definition, uploads, services, backend)
        mapping = name_mapping.read(version.metadata) or []
        for file in files:
            mapping = name_mapping.extended(mapping, file.get("names", {}))
        if mapping:
            mapped = {name_mapping.PROPERTY: orjson.dumps(mapping).decode()}
            version.apply([{"action": "set-properties", "updates": mapped}])
        version.change({"added": files, "removed": []}, replace=False, same_rows=False)
        return version.publish()
