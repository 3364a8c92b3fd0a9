"""A Delta table's data files as files to load: with its column names, and without deleted rows."""

from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq

from pglake.file_formats import Options
from pglake.iceberg import outlines
from pglake.iceberg.metadata import current_schema
from pglake.protocol import Field
from pglake.storage.urls import redact
from pglake_sidecar.duck import relation_sql as sql
from pglake_sidecar.files import names
from pglake_sidecar.files.listing import File, scratch_path
from pglake_sidecar.files.readers import FILE_INDEX, Reader
from pglake_sidecar.files.workspace import Workspace
from pglake_sidecar.services import Services
from pglake_sidecar.table.delta_tables import version_at
from pglake_sidecar.wire.backends import Backend


def _named(value: str, field: Field) -> str:
    """With its members' names in place of their ids, a map as a map, and a variant as JSON."""
    members, item = field["children"], f"each{field['id']}"
    if field["type"] == "struct":
        named = (sql.literal(m["name"]) + ": " + _named(f"{value}.f{m['id']}", m) for m in members)
        return f"CASE WHEN {value} IS NOT NULL THEN {{{', '.join(named)}}} END"
    if field["kind"] == "jsonb":
        return f"{value}::JSON"
    if not members or (element := _named(item, members[0])) == item:
        return value
    if field.get("stored") == "list of lists":
        (inner,) = members[0]["children"]
        element = _named(f"{item}.f{inner['id']}", inner)
    elements = f"list_transform({value}, lambda {item}: {element})"
    return f"map_from_entries({elements})" if field.get("stored") == "map" else elements


class DeltaFiles:
    def __init__(self, url: str, options: Options, services: Services, backend: Backend) -> None:
        self._services, self._work = services, backend.work
        version = version_at(url, options, services.cache, services.locations, backend)
        self._fields, self._files = (
            outlines.fields_of(current_schema(version.metadata)),
            version.files,
        )
        self._data = {file["path"]: file for file in version.files.data}
        self._names = tuple(names.usable([field["name"] for field in self._fields]))
        self._values = [_named(f"f{field['id']}", field) for field in self._fields]
        nulls = [f"NULL::{sql.duckdb_type(field)} AS f{field['id']}" for field in self._fields]
        empty = sql.select(self._values, f"(SELECT {', '.join(nulls)})")
        self._types = tuple(
            found
            for _, found in Workspace(services.cache, services.engine, self._work).describe(
                f"({empty})"
            )
        )

    @property
    def columns(self) -> list[tuple[str, str]]:
        """Their names, and their types in DuckDB."""
        return list(zip(self._names, self._types, strict=True))

    def files(self) -> list[File]:
        return [
            File(url, file["size"], "", "delta", "none", f'file "{redact(url)}"', {})
            for url, file in self._data.items()
        ]

    def reader(self, file: File, resources: ExitStack) -> Reader:
        data, conditions = self._data[file.url], []
        sources = self._services.engine.sources(self._work, resources)
        deleted = sources.deletes.positions(self._files, data, self._work.check_cancelled)
        if len(deleted):
            path = scratch_path(self._services.cache, resources)
            pq.write_table(pa.table({"position": deleted}), path, use_dictionary=False)
            gone = f"read_parquet({sql.file_name(str(path))}, hive_partitioning = false)"
            conditions.append(sql.not_among("file_row_number", gone))
        columns = [f"{value} AS a{position}" for position, value in enumerate(self._values)]
        rows = sql.read_files([data], sources.paths([data], self._fields), self._fields)
        select = sql.select([*columns, f"0 AS {FILE_INDEX}"], rows, conditions)
        return Reader(select, "", self._names, self._types, names_files=False)
