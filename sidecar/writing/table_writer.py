"""Writes the data and delete files of one table's next snapshot."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from io import SEEK_END, BytesIO
from itertools import chain, groupby
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from pglake.iceberg import vectors
from pglake.iceberg.manifests import DATA, DELETES, FILE_PATH_ID, POSITION_ID
from pglake.protocol import DataFile, Definition, PartitionValue, Request
from pglake.storage.local import LocalStore
from pglake.storage.urls import local_path
from pglake_sidecar.metadata.file_sets import FileSet, Ids
from pglake_sidecar.metadata.tid_runs import TidRuns
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.parquet import column_stats
from pglake_sidecar.parquet.checksums import append_checksums, embed
from pglake_sidecar.pending.conforming import conform, initial_defaults
from pglake_sidecar.pending.file_forms import from_file_form
from pglake_sidecar.pending.parquet_writer import (
    ROW_GROUP_ROWS,
    LocalFile,
    RollingWriter,
    RowBuffer,
    in_memory,
)
from pglake_sidecar.pending.write_settings import WriteSettings
from pglake_sidecar.scan import lineage
from pglake_sidecar.services import Services
from pglake_sidecar.wire import batches
from pglake_sidecar.wire.work import Work
from pglake_sidecar.writing import kept_lineage
from pglake_sidecar.writing.clustering import Clustering
from pglake_sidecar.writing.file_rows import rows_of

#: The most rows, in bytes, whose file is made in memory.
_SMALL_FILE = 1 << 20
#: So many are stored while the metadata is written. Further ones are encoded side by side.
_FEW_FILES = 8
_LISTED_RUNS = 16
#: Its id is among those that the specification reserves.
_TID = pa.field("tid", pa.int64(), False, {"PARQUET:field_id": "2147483448"})
_Put = Callable[[str, bytes], None]
_DELETES_SCHEMA = pa.schema(
    pa.field(name, type_, False, {"PARQUET:field_id": str(field_id)})
    for name, type_, field_id in (
        ("file_path", pa.dictionary(pa.int32(), pa.string()), FILE_PATH_ID),
        ("pos", pa.int64(), POSITION_ID),
    )
)


def with_tids(rows: pa.RecordBatch, tids: Ids) -> pa.RecordBatch:
    return rows.append_column(_TID, pa.array(tids))


class _TidQueue:
    """The TIDs of rows on their way into files, if the rows have any."""

    def __init__(self, is_used: bool) -> None:
        self._is_used = is_used
        self._waiting: list[TidRuns] = []

    def strip(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        if not self._is_used:
            return rows
        self._waiting.append(TidRuns.of(rows.columns[-1].to_numpy()))
        return rows.remove_column(rows.num_columns - 1)

    def take(self, count: int) -> TidRuns | None:
        if not self._is_used:
            return None
        tids = TidRuns.joined(self._waiting)
        self._waiting = [tids.part(count, len(tids))] if count < len(tids) else []
        return tids.part(0, count).merged()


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
        self._request = request
        #: Of the files that `add_rows` writes.
        self._fields = definition["fields"]
        self._names = services.registry.names(request, definition)
        self._uploads, self._services = uploads, services
        self._work, self._cache = work, services.cache

    def add_file(
        self, partition: list[PartitionValue], local: LocalFile, tids: TidRuns | None = None
    ) -> None:
        file = self._new_file(self._names.data(), DATA, partition, local.rows)
        with local.path.open("r+b") as content:
            self._describe(file, content, local.columns, tids)
        self._uploads.start(self._upload, file["path"], local.path)

    @property
    def keeps_lineage(self) -> bool:
        return self.settings.format_version >= 3

    def add_rows(
        self, rows: Iterable[pa.RecordBatch], *, have_tids: bool = False, have_lineage: bool = False
    ) -> None:
        """Rows under any of the table's schemas: a file for each partition, where that fits."""
        self._fields = self.definition["fields"] + lineage.FIELDS * have_lineage
        schema = batches.arrow_schema(self._fields)
        schema = schema.append(_TID) if have_tids else schema
        defaults = initial_defaults(self.definition["fields"])
        rows = (from_file_form(b, self.definition["fields"], self._cache.temp_path) for b in rows)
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
                tids = _TidQueue(have_tids)
                own = map(tids.strip, chain([first], (more for _, more in same)))
                if (table := self._write_if_large(partition, own, tids)) is None:
                    continue
                file = self._new_file(self._names.data(), DATA, partition, table.num_rows)
                if number < _FEW_FILES:
                    data = self._encode(file, table, tids)
                    self._uploads.start(self._put, file["path"], data, self._services.storage.put)
                else:
                    others.start(self._encode_and_put, file, table, tids, put_local)

    def add_live_rows(self, files: FileSet, chosen: list[DataFile]) -> None:
        """Those of some of a version's data files."""
        positions, check_cancelled = self._services.deletes.positions, self._work.check_cancelled

        def with_deletes(data: DataFile) -> list[tuple[str, int]]:
            stored = (f for f in files.deletes.get(data["path"], ()) if "inline" not in f)
            return [(vectors.url_of(file), file["size"]) for file in (data, *stored)]

        self._services.tables.tids.fetch(chosen, check_cancelled)
        fetched = self._cache.fetching_ahead(chosen, with_deletes, check_cancelled)
        each = (self.rows_with_tids(f, positions(files, f, check_cancelled)) for f in fetched)
        self.add_rows(chain.from_iterable(each), have_tids=True, have_lineage=self.keeps_lineage)

    def rows_with_tids(self, file: DataFile, deleted: Ids) -> Iterator[pa.RecordBatch]:
        """Without those at the sorted positions given."""
        services = self._services
        tids = services.tables.tids.except_at(file, deleted)
        rows = rows_of(file, deleted, services.storage, services.cache, self._work.check_cancelled)
        if self.keeps_lineage:
            (file,) = kept_lineage.with_first_row_ids(
                [file], self._request["table"], services.metadata
            )
            rows = kept_lineage.of_moved_rows(rows, file, deleted)
        for batch in rows:
            yield with_tids(batch, tids[: len(batch)])
            tids = tids[len(batch) :]

    def _write_if_large(
        self, partition: list[PartitionValue], rows: Iterator[pa.RecordBatch], tids: _TidQueue
    ) -> pa.Table | None:
        """Writes a partition's files, or returns its rows if they make one small file."""

        def on_file(local: LocalFile) -> None:
            self.add_file(partition, local, tids.take(local.rows))

        writer = RollingWriter(self._fields, self.settings, self._cache.temp_path, on_file)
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
        file["target"] = target["path"]
        if "spec_id" in target:  # else both are new, and get the table's
            file["spec_id"] = target["spec_id"]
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

    def _describe(
        self, file: DataFile, content: BinaryIO, columns: column_stats.Columns, tids: TidRuns | None
    ) -> None:
        """TIDs that would swell the catalog go into the file, where other engines do not look."""
        if tids is not None and len(tids.firsts) <= _LISTED_RUNS:
            file["tids"] = tids.as_list()
        elif tids is not None:
            file["stored_tids"] = [*tids.bounds, *embed(content, tids.encoded())]
        fields, mode = self._fields, self.settings.stats_mode
        file["size"] = content.seek(0, SEEK_END)
        file["columns"] = column_stats.in_mode(columns, fields, mode)

    def _encode(self, file: DataFile, rows: pa.Table, tids: _TidQueue) -> bytes:
        data, columns = in_memory(rows, self._fields, self.settings)
        self._describe(file, content := BytesIO(data), columns, tids.take(len(rows)))
        return content.getvalue()

    def _encode_and_put(
        self, file: DataFile, rows: pa.Table, tids: _TidQueue, put_local: _Put
    ) -> None:
        self._put(file["path"], self._encode(file, rows, tids), put_local)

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
