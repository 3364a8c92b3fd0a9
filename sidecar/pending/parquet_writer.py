"""Rows to local Parquet files."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem

from pglake.protocol import Field
from pglake_sidecar.parquet.checksums import append_checksums, with_checksums
from pglake_sidecar.parquet.column_stats import Columns, StatsCollector
from pglake_sidecar.pending.conforming import as_stored
from pglake_sidecar.pending.file_forms import in_file_form, variant_ids
from pglake_sidecar.pending.write_settings import WriteSettings

#: DuckDB's own size. It gives each thread whole row groups.
ROW_GROUP_ROWS = 122_880

PARQUET_OPTIONS = {
    # zstd makes TPC-H a quarter smaller, but takes a quarter longer to write and to read.
    "compression": "snappy",
    # Columns with many distinct values give up their dictionary early.
    "dictionary_pagesize_limit": 64 << 10,
    "store_decimal_as_integer": True,
    "store_schema": False,
    "write_batch_size": 8192,
    "write_page_checksum": True,
    # Otherwise each new file's path is probed for which kind it is.
    "filesystem": LocalFileSystem(),
}
_UNCOMPRESSED = {"compression": "none", "use_dictionary": False}


class LocalFile(NamedTuple):
    path: Path
    rows: int
    size: int
    columns: Columns


class RowBuffer:
    """Rows on their way to a row group."""

    def __init__(self) -> None:
        self._batches: list[pa.RecordBatch] = []
        self.rows = self.size = 0

    def add(self, batch: pa.RecordBatch) -> None:
        self._batches.append(batch)
        self.rows += batch.num_rows
        self.size += batch.nbytes
        # Tiny batches are joined as a binary counter carries, so there are never many.
        batches = self._batches
        while len(batches) > 1 and batches[-2].num_rows <= batches[-1].num_rows < 256:
            if batches[-2].nbytes + batches[-1].nbytes > 1 << 20:
                break
            batches[-2:] = [pa.concat_batches(batches[-2:])]

    def is_full(self, settings: WriteSettings) -> bool:
        return self.rows >= ROW_GROUP_ROWS or self.size >= settings.row_group_size

    def table(self) -> pa.Table:
        return pa.Table.from_batches(self._batches)


def placeholder(rows: int) -> pa.Table:
    """A file needs one column to have rows. No field has its id."""
    column = pa.field("f0", pa.bool_(), metadata={"PARQUET:field_id": "0"})
    return pa.table([pa.nulls(rows, pa.bool_())], schema=pa.schema([column]))


def _stored(table: pa.Table, fields: list[Field]) -> pa.Table:
    return in_file_form(as_stored(table, fields), fields) if fields else placeholder(table.num_rows)


def in_memory(
    table: pa.Table, fields: list[Field], settings: WriteSettings
) -> tuple[bytes, Columns]:
    """A whole file. On disk, a small one would cost as much in system calls as in encoding."""
    stored, sink, stats = _stored(table, fields), pa.BufferOutputStream(), StatsCollector(fields)
    options = PARQUET_OPTIONS | {"filesystem": None, "data_page_version": settings.page_version}
    with pq.ParquetWriter(sink, stored.schema, **options) as writer:
        writer.write_table(stored)
    stats.add(stored)
    data = with_checksums(sink.getvalue().to_pybytes(), variant_ids(fields))
    return data, stats.finish(writer.writer.metadata)


class RollingWriter:
    """Starts a new file when one reaches the target size. Its owner serialises the calls."""

    def __init__(
        self,
        fields: list[Field],
        settings: WriteSettings,
        new_path: Callable[[], Path],
        on_file: Callable[[LocalFile], None],
        is_draft: bool = False,
    ) -> None:
        """A draft is read once. Its first file, which most loads never fill, is not compressed."""
        self._fields, self._settings = fields, settings
        self._options = PARQUET_OPTIONS | (_UNCOMPRESSED if is_draft else {})
        self._new_path, self._on_file = new_path, on_file
        self._open: tuple[Path, pq.ParquetWriter, StatsCollector] | None = None

    def write(self, table: pa.Table) -> None:
        """As one row group, or several of a like size."""
        stored = _stored(table, self._fields)
        if self._open is None:
            path, version = self._new_path(), self._settings.page_version
            try:
                new = pq.ParquetWriter(
                    path, stored.schema, data_page_version=version, **self._options
                )
            except OSError:
                path.unlink(missing_ok=True)
                raise
            self._open = path, new, StatsCollector(self._fields)
        path, writer, stats = self._open
        groups = max(table.num_rows // ROW_GROUP_ROWS, 1)
        writer.write_table(stored, row_group_size=-(-table.num_rows // groups))
        stats.add(stored)
        if path.stat().st_size >= self._settings.file_size:
            self.finish_file()

    def finish_file(self) -> None:
        if self._open is None:
            return
        path, writer, stats = self._open
        writer.close()
        append_checksums(path, variant_ids(self._fields))
        self._open, self._options = None, PARQUET_OPTIONS
        footer = writer.writer.metadata
        self._on_file(LocalFile(path, footer.num_rows, path.stat().st_size, stats.finish(footer)))

    def abandon(self) -> None:
        if self._open is not None:
            path, writer, _ = self._open
            self._open = None
            path.unlink(missing_ok=True)
            writer.close()
