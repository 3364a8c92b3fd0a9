"""What the work on a file needs: room for copies, and SQL that reads no Iceberg table."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import pyarrow as pa

from pglake_sidecar.cache.file_cache import FileCache
from pglake_sidecar.duck.errors import lake_errors
from pglake_sidecar.scan.engine import Engine, Query
from pglake_sidecar.wire.work import Work


class Workspace(NamedTuple):
    cache: FileCache
    engine: Engine
    work: Work

    def stream(self, sql: str) -> AbstractContextManager[pa.RecordBatchReader]:
        return self.engine.batches(Query(lambda _: sql, []), self.work)

    def fetch(self, sql: str) -> list[dict[str, Any]]:
        """A small result. It needs none of the engine's guards, which bind a query twice."""
        with self.engine.database.cursor() as cursor, lake_errors():
            withdraw = self.work.on_cancel(cursor.interrupt)
            try:
                rows = cursor.execute(sql).fetchall()
            finally:
                withdraw()
            names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in rows]

    def describe(self, source: str) -> list[tuple[str, str]]:
        """Each column's name and type."""
        columns = self.fetch(f"DESCRIBE FROM {source}")
        return [(column["column_name"], column["column_type"]) for column in columns]
