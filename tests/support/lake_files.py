"""The sidecar's read side in this process, over data files that a test writes itself."""

import itertools
import json
import socket
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq

from pglake_sidecar.metadata.file_sets import FileSet
from pglake_sidecar.scan.engine import Query
from pglake_sidecar.scan.scans import ROW_ID, Scan
from pglake_sidecar.services import Services
from pglake_sidecar.table.state import TableState
from pglake_sidecar.wire.backends import Backend

ARROW_TYPES = {
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
}
KINDS = {"string": "text", "list": "array", "struct": "composite"}


def field(field_id, iceberg_type, *children, name=None):
    """A column's attnum is its field id."""
    return {
        "id": field_id,
        "attnum": field_id,
        "name": name or f"field {field_id}",
        "type": iceberg_type,
        "kind": KINDS.get(iceberg_type, iceberg_type),
        "children": list(children),
    }


def arrow_field(field):
    children = [arrow_field(child) for child in field["children"]]
    if field["type"] == "list":
        arrow_type = pa.list_(children[0])
    else:
        arrow_type = pa.struct(children) if children else ARROW_TYPES[field["type"]]
    return pa.field(field["name"], arrow_type, metadata={"PARQUET:field_id": str(field["id"])})


def state(fields, files):
    definition = {"uuid": "the table", "location": "the location", "fields": fields, "sort": []}
    files = files if isinstance(files, FileSet) else FileSet(files)
    return TableState(definition, files, is_current=True)


class LakeFiles:
    def __init__(self, folder, *, location=None, cache_mb=1000, memory_mb=1000):
        self.folder = folder / "sidecar"
        self.folder.mkdir(exist_ok=True)
        self.location = location or f"file://{folder}/table"
        self._numbers = itertools.count()
        self._next_row = 0
        self._write_settings(cache_mb, memory_mb)
        self.restart()

    def restart(self):
        self.services = Services(self.folder)
        self._other_end, sidecar = socket.socketpair()
        self.backend = Backend(sidecar)
        self.settle()

    def configure(self, *, cache_mb=1000, memory_mb=1000):
        self._write_settings(cache_mb, memory_mb)
        self.services.reload()

    def settle(self):
        self.services.native.builder.wait(lambda: None)

    def data_file(self, fields, *columns, **options):
        table = pa.table(list(columns), schema=pa.schema(map(arrow_field, fields)))
        file = self._store(table, **options) | {"content": 0, "first_row": self._next_row}
        self._next_row += len(table)
        return file

    def delete_file(self, data_file, positions):
        paths = [data_file["path"]] * len(positions)
        table = pa.table({"file_path": paths, "pos": sorted(positions)})
        return self._store(table) | {"content": 1, "target": data_file["path"]}

    def query(self, sql, table):
        """`sql` has {} where the table goes."""
        scan = Scan(table, [*table.fields, ROW_ID])
        return Query(lambda relations: sql.format(*relations), [scan])

    def rows(self, sql, table):
        with self.services.engine.batches(self.query(sql, table), self.backend.work) as reader:
            return [tuple(row.values()) for row in reader.read_all().to_pylist()]

    def sql_for(self, table):
        with ExitStack() as held:
            sources = self.services.engine.sources(self.backend.work, held)
            return sources.relation(Scan(table, list(table.fields)), {})

    def _store(self, table, **options):
        url, path = (
            f"{self.location}/{next(self._numbers)}.parquet",
            self.services.cache.temp_path(),
        )
        pq.write_table(table, path, **options)
        size = path.stat().st_size
        self.services.cache.store(url, path)
        return {"path": url, "rows": len(table), "size": size, "partition": [], "columns": {}}

    def _write_settings(self, cache_mb, memory_mb):
        settings = {
            "pg_lake_engine.max_cache_size": cache_mb,
            "pglake.memory_limit": memory_mb,
            "pglake.threads": 2,
        }
        (self.folder / "settings.json").write_text(json.dumps(settings))
