"""Writes the data and delete files of one table's next snapshot."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pglake.iceberg import vectors
from pglake.iceberg.manifests import DATA, DELETES, FILE_PATH_ID, POSITION_ID
from pglake.protocol import DataFile, Definition, PartitionValue, Request
from pglake.storage.local import LocalStore
from pglake.storage.urls import local_path
from pglake_sidecar.metadata.file_sets import FileSet, Ids
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.parquet import column_stats
from pglake_sidecar.parquet.checksums import append_checksums
from pglake_sidecar.pending.conforming import conform, initial_defaults
from pglake_sidecar.pending.parquet_writer import (
    ROW_GROUP_ROWS,
    LocalFile,
    RollingWriter,
    RowBuffer,
    in_memory,
)
from pglake_sidecar.pending.write_settings import WriteSettings
from pglake_sidecar.services import Services
from pglake_sidecar.wire import batches
from pglake_sidecar.wire.work import Work
from pglake_sidecar.writing.clustering import Clustering
from pglake_sidecar.writing.file_rows import rows_of

#: The most rows, in bytes, whose file is made in memory.
_SMALL_FILE = 1 << 20
#: So many are stored while the metadata is written. Further ones are encoded side by side.
_FEW_FILES = 8
_Put = Callable[[str, bytes], None]
_DELETES_SCHEMA = pa.schema(
    pa.field(name, type_, False, {"PARQUET:field_id": str(field_id)})
    for name, type_, field_id in (
        ("file_path", pa.dictionary(pa.int32(), pa.string()), FILE_PATH_ID),
        ("pos", pa.int64(), POSITION_ID),
    )
)


class TableWriter:
    """The files in `added` are durable once `uploads` has finished."""

    def __init__(
        self,
        request: Request,
        definition: Definition,
        uploads: Uploads,
        services: Services,
        work: Work,
    ) -> None:
        self.definition = definition
        self.settings = WriteSettings(request, definition)
        self.added: list[DataFile] = []
        self._names = services.registry.names(request, definition)
        self._uploads, self._services = uploads, services
        self._work, self._cache = work, services.cache

    def add_file(self, partition: list[PartitionValue], local: LocalFile) -> None:
        file = self._new_file(self._names.data(), DATA, partition, local.rows)
        self._describe(file, local.size, local.columns)
        self._uploads.start(self._upload, file["path"], local.path)

    def add_rows(self, rows: Iterable[pa.RecordBatch]) -> None:
        """Rows under any of the table's schemas: a file for each partition, where that fits."""
        schema = batches.arrow_schema(self.definition["fields"])
        defaults = initial_defaults(self.definition["fields"])
        conformed = (conform(batch, schema, defaults) for batch in rows if batch.num_rows)
        clustering = Clustering(self.definition, schema, self._services.streams.memory)
        with (
            closing(clustering.runs(conformed, self._services.engine, self._work)) as runs,
            LocalStore().putting() as put_local,
            Uploads() as others,
        ):
            # By repr, which tells -0 from 0.
            for number, (_, same) in enumerate(groupby(runs, lambda run: repr(run[0]))):
                partition, first = next(same)
                table = self._write_if_large(partition, chain([first], (more for _, more in same)))
                if table is None:
                    continue
                file = self._new_file(self._names.data(), DATA, partition, table.num_rows)
                if number < _FEW_FILES:
                    data = self._encode(file, table)
                    self._uploads.start(self._put, file["path"], data, self._services.storage.put)
                else:
                    others.start(self._encode_and_put, file, table, put_local)

    def add_live_rows(self, files: FileSet, chosen: list[DataFile]) -> None:
        """Those of some of a version's data files."""
        positions = self._services.deletes.positions
        self.add_rows(
            batch
            for file in chosen
            for batch in rows_of(
                file,
                positions(files, file, self._work.check_cancelled),
                self._services.storage,
                self._services.cache,
                self._work.check_cancelled,
            )
        )

    def _write_if_large(
        self, partition: list[PartitionValue], rows: Iterator[pa.RecordBatch]
    ) -> pa.Table | None:
        """Writes a partition's files, or returns its rows if they make one small file."""
        on_file = partial(self.add_file, partition)
        writer = RollingWriter(
            self.definition["fields"], self.settings, self._cache.temp_path, on_file
        )
        buffer, is_whole = RowBuffer(), True
        try:
            for batch in rows:
                self._work.check_cancelled()
                if buffer.is_full(self.settings):
                    writer.write(buffer.table())
                    buffer, is_whole = RowBuffer(), False
                buffer.add(batch)
            if is_whole and buffer.size <= _SMALL_FILE and buffer.rows <= ROW_GROUP_ROWS:
                return buffer.table()
            writer.write(buffer.table())
            writer.finish_file()
            return None
        finally:
            writer.abandon()

    def add_deletes(self, target: DataFile, positions: Ids) -> None:
        """All of a data file's deleted positions, sorted."""
        self._work.check_cancelled()
        is_vector = self.settings.format_version >= 3
        url = self._names.vector() if is_vector else self._names.deletes()
        file = self._new_file(url, DELETES, target["partition"], len(positions))
        file["target"], file["spec_id"] = target["path"], target["spec_id"]
        (self._write_vector if is_vector else self._write_positions)(file, positions)

    def _write_vector(self, file: DataFile, positions: Ids) -> None:
        data, file["span"] = vectors.puffin_file(file["target"], positions)
        file["size"] = len(data)
        self._uploads.start(self._put, file["path"], data, self._services.storage.put)

    def _write_positions(self, file: DataFile, positions: Ids) -> None:
        paths = pa.DictionaryArray.from_arrays(
            pa.repeat(pa.scalar(0, pa.int32()), len(positions)), [file["target"]]
        )
        path = self._cache.temp_path()
        table = pa.Table.from_arrays([paths, pa.array(positions)], schema=_DELETES_SCHEMA)
        try:
            pq.write_table(
                table,
                path,
                use_dictionary=["file_path"],
                data_page_version="1.0",
                store_schema=False,
                write_page_checksum=True,
            )
            append_checksums(path)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        # Equal bounds are how older readers learn that it applies to one file.
        columns: column_stats.Columns = {
            str(FILE_PATH_ID): {"lower": file["target"], "upper": file["target"]},
            str(POSITION_ID): {"lower": int(positions[0]), "upper": int(positions[-1])},
        }
        file["size"], file["columns"] = path.stat().st_size, columns
        self._uploads.start(self._upload, file["path"], path)

    def _new_file(
        self, url: str, content: int, partition: list[PartitionValue], rows: int
    ) -> DataFile:
        """Its size and columns are filled in once it is encoded."""
        file = DataFile(
            path=url, content=content, rows=rows, size=0, partition=partition, columns={}
        )
        self.added.append(file)
        return file

    def _describe(self, file: DataFile, size: int, columns: column_stats.Columns) -> None:
        fields, mode = self.definition["fields"], self.settings.stats_mode
        file["size"], file["columns"] = size, column_stats.in_mode(columns, fields, mode)

    def _encode(self, file: DataFile, rows: pa.Table) -> bytes:
        data, columns = in_memory(rows, self.definition["fields"], self.settings)
        self._describe(file, len(data), columns)
        return data

    def _encode_and_put(self, file: DataFile, rows: pa.Table, put_local: _Put) -> None:
        self._put(file["path"], self._encode(file, rows), put_local)

    def _put(self, url: str, data: bytes, put_local: _Put) -> None:
        if local_path(url) is not None:
            put_local(url, data)  # the cache keeps no copy of a local file
        else:
            self._upload(url, self._cache.temp_path(), data)

    def _upload(self, url: str, path: Path, data: bytes | None = None) -> None:
        try:
            if data is not None:
                path.write_bytes(data)
            self._cache.store(url, path)
        finally:
            path.unlink(missing_ok=True)
