"""COPY TO a folder: rows wait on disk by partition, and then threads write and store the files.

An export's files have a random part in their names. So it replaces no file, and the folder has
either all that it had before or all of the new files, whatever fails.
"""

import re
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from pglake.errors import LakeError, SqlState, invalid
from pglake.protocol import Request
from pglake.storage.urls import redact
from pglake_sidecar.access.protected_paths import ProtectedPaths
from pglake_sidecar.files.listing import HIVE_NULLS, scratch_path
from pglake_sidecar.services import Services
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler

_MOST_FILES = 100_000
_DUPLICATE_FILE = "58P02"
_EXPORTED = re.compile(r"(?:[^/=]+=[^/]*/)*part-\d{5,}-[0-9a-f]{8}\.[a-z.]+")
#: Rows that are written to learn how well they compress.
_SAMPLE_BYTES = 8 << 20
#: The part of a file's size limit that is aimed for. A file over the limit is written again.
_FILL = 0.9

#: Writes rows as one file.
Writer = Callable[[pa.Table, Path], None]


class _Run(NamedTuple):
    batch: int
    start: int
    rows: int


def _folder_name(column: str, value: str | None) -> str:
    text = HIVE_NULLS[0] if value is None else quote(value, safe="")
    if value in HIVE_NULLS:
        text = f"%{ord(text[0]):02X}{text[1:]}"
    return f"{quote(column, safe='')}={text}/"


def _too_many() -> LakeError:
    return LakeError(
        SqlState.PROGRAM_LIMIT_EXCEEDED,
        f"an export cannot write more than {_MOST_FILES} files",
        hint="Partition by columns with fewer values, or raise file_size_bytes.",
    )


def key_positions(request: Request, columns: list[str]) -> list[int]:
    """Of the partition columns."""
    for name in request["partition_by"]:
        if columns.count(name) != 1:
            problem = "is ambiguous" if name in columns else "is not among those to write"
            raise LakeError(SqlState.UNDEFINED_COLUMN, f'partition_by column "{name}" {problem}')
    if len(request["partition_by"]) == len(columns):
        raise invalid("partition_by must leave a column for the files")
    return [columns.index(name) for name in request["partition_by"]]


def _earlier_files(request: Request, services: Services, backend: Backend) -> list[str]:
    """What the folder has now. Left there, its rows would be read along with the new ones."""
    folder, found = request["url"], []
    protected = ProtectedPaths(services.locations, backend, write=True)
    for entry in services.storage.list(folder):
        backend.work.check_cancelled()
        if not entry.size:  # stores mark folders so
            continue
        protected.check([entry.url], folder)
        if request["options"].get("overwrite") != "true":
            hint = "To replace an earlier export, set the option overwrite."
            raise LakeError(_DUPLICATE_FILE, f'folder "{redact(folder)}" is not empty', hint=hint)
        if not _EXPORTED.fullmatch(entry.url, len(folder)):
            message = f'folder "{redact(folder)}" has a file that no export has written'
            raise LakeError(_DUPLICATE_FILE, message, detail=f'It is "{redact(entry.url)}".')
        found.append(entry.url)
    return found


@handler("check_export_folder")
def check_export_folder(request: Request, services: Services, backend: Backend) -> None:
    _earlier_files(request, services, backend)


class FolderExport:
    def __init__(
        self,
        schema: pa.Schema,
        request: Request,
        services: Services,
        backend: Backend,
        resources: ExitStack,
    ) -> None:
        self._request, self._services, self._backend = request, services, backend
        self._schema, self._resources = schema, resources
        self._limit = int(request["options"].get("file_size_bytes", 0))
        self._path = scratch_path(services.cache, resources)
        self._spool = resources.enter_context(pa.ipc.new_file(str(self._path), schema))
        self._batches = 0
        self._runs: dict[tuple[str | None, ...], list[_Run]] = {}
        if not request["partition_by"]:
            self._runs[()] = []

    def add(self, rows: pa.RecordBatch, keys: list[pa.Array]) -> None:
        """`keys` are the text of each partition column."""
        if not rows.num_rows:
            return
        starts, values = [0], [()]
        if keys:
            groups = np.zeros(rows.num_rows, np.int64)
            for key in keys:
                codes = key.dictionary_encode(null_encoding="encode").indices.to_numpy()
                combined = pa.array(groups * rows.num_rows + codes)
                groups = combined.dictionary_encode().indices.to_numpy().astype(np.int64)
            order = np.argsort(groups, kind="stable")
            starts = np.flatnonzero(np.diff(groups[order], prepend=-1)).tolist()
            values = list(zip(*(key.take(order[starts]).to_pylist() for key in keys), strict=True))
            rows = rows.take(order)
        for value, start, end in zip(values, starts, [*starts[1:], rows.num_rows], strict=True):
            self._runs.setdefault(value, []).append(_Run(self._batches, start, end - start))
        if len(self._runs) > _MOST_FILES:
            raise _too_many()
        self._spool.write_batch(rows)
        self._batches += 1

    def _partitions(self) -> Iterator[tuple[str, pa.Table]]:
        self._spool.close()
        spool = pa.ipc.open_file(self._resources.enter_context(pa.memory_map(str(self._path))))
        batches = [spool.get_batch(number) for number in range(self._batches)]
        for values, runs in self._runs.items():
            folder = "".join(map(_folder_name, self._request["partition_by"], values))
            slices = [batches[run.batch].slice(run.start, run.rows) for run in runs]
            yield folder, pa.Table.from_batches(slices, self._schema)

    def _draft(self, rows: pa.Table, write: Writer) -> Path:
        self._backend.work.check_cancelled()
        write(rows, path := scratch_path(self._services.cache, self._resources))
        return path

    def _pieces(self, write: Writer) -> Iterator[tuple[str, pa.Table]]:
        """The rows of each file, by an estimate of their size."""
        ratio = 0.0
        for folder, rows in self._partitions():
            step = total = max(rows.num_rows, 1)
            if self._limit and (size := rows.nbytes) > self._limit:
                if not ratio:
                    sample = rows.slice(0, total * min(_SAMPLE_BYTES, self._limit) // size + 1)
                    ratio = self._draft(sample, write).stat().st_size / sample.nbytes
                step = -(-total // (int(size * ratio / (_FILL * self._limit)) + 1))
            yield from ((folder, rows.slice(start, step)) for start in range(0, total, step))

    def _drafts(self, rows: pa.Table, write: Writer) -> list[Path]:
        path = self._draft(rows, write)
        if not self._limit or rows.num_rows < 2 or path.stat().st_size <= self._limit:
            return [path]
        path.unlink()
        half = rows.num_rows // 2
        return self._drafts(rows.slice(0, half), write) + self._drafts(rows.slice(half), write)

    def finish(self, write: Writer, suffix: str) -> None:
        services, token = self._services, secrets.token_hex(4)
        pool = ThreadPoolExecutor(services.engine.settings.threads)
        self._resources.callback(pool.shutdown, cancel_futures=True)
        writing = []
        for folder, rows in self._pieces(write):
            writing.append((folder, pool.submit(self._drafts, rows, write)))
            if len(writing) > _MOST_FILES:
                raise _too_many()
        drafts = [(folder, path) for folder, paths in writing for path in paths.result()]
        files = {
            f"{self._request['url']}{folder}part-{number:05}-{token}.{suffix}": path
            for number, (folder, path) in enumerate(drafts)
        }
        ProtectedPaths(services.locations, self._backend, write=True).check(files)
        earlier = _earlier_files(self._request, services, self._backend)
        try:
            list(pool.map(self._store, files, files.values()))
        except BaseException:
            pool.shutdown(cancel_futures=True)
            with suppress(LakeError):
                services.storage.delete(files)
            raise
        services.storage.delete(earlier)

    def _store(self, url: str, draft: Path) -> None:
        self._backend.work.check_cancelled()
        draft.chmod(0o644)  # as Postgres's own COPY leaves a file
        self._services.storage.upload(url, draft)
