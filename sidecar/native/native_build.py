"""Writes one native copy, in a process of its own."""

import json
import os
import shutil
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pglake.protocol import DataFile
from pglake.translate.tree.environment import Derived
from pglake.translate.values.derived import with_shared_parts
from pglake_sidecar.cache.data_paths import extents_of, verified_paths
from pglake_sidecar.cache.file_cache import FileCache
from pglake_sidecar.cache.integrity import checksum_of, forget_checks
from pglake_sidecar.duck import relation_sql as sql
from pglake_sidecar.native.layout import group_rows
from pglake_sidecar.native.native_copies import Contents, CopiedFile, column_of, reading_of
from pglake_sidecar.table.deletes import Deletes
from pglake_sidecar.table.state import TableState

#: In a copy's name. It goes up when files come to be read otherwise, so that copies are made anew.
_EDITION = 5
_WITHOUT_PARTS = "COLUMNS(lambda name: NOT suffix(name, '_parts'))"
_LEAST_MEMORY = 256 << 20


class BuildFailed(Exception):
    """The message is what the process had to say."""


class Starved(BuildFailed):
    """At a low priority the process got hardly any time."""


class SelfCopyingState(TableState, ABC):
    """A table whose files are not Iceberg data files."""

    has_row_ids = False

    @abstractmethod
    def copied_rows(self, files: list[DataFile], resources: ExitStack) -> str | None:
        """SQL for all columns, with its file's first row as each `row_id`. None for no copy."""


def name_ending(path: Path) -> str:
    """Of a copy with this content."""
    return f"-{_EDITION}-{checksum_of(path)}.duckdb"


def _contents(state: TableState, files: list[DataFile], derived: Sequence[Derived]) -> Contents:
    return Contents(
        uuid=state.copy_key,
        columns=[column_of(field) for field in state.definition["fields"]],
        files={
            file["path"]: CopiedFile(
                first_row=file["first_row"],
                rows=file["rows"],
                deletes=[delete["path"] for delete in state.files.deletes.get(file["path"], ())],
                reading=reading_of(file),
            )
            for file in files
        },
        derived=[(column.attnum, column.expression) for column in derived],
        group_rows=group_rows(files),
    )


def _rows(state: TableState, files: list[DataFile], paths: dict[str, str]) -> str:
    fields = state.definition["fields"]
    row_id = sql.parquet_row_id([file["first_row"] for file in files])
    has_deletes = any(file["path"] in state.files.deletes for file in files)
    return sql.select(
        [*(f"f{field['id']} AS c{field['attnum']}" for field in fields), f"{row_id} AS row_id"],
        sql.read_files(files, (paths[file["path"]] for file in files), fields),
        [sql.not_among(row_id, "left_out")] if has_deletes else [],
    )


def _with_derived(rows: str, derived: Sequence[Derived]) -> str:
    """A row for which an expression fails keeps its source, and fails only if a query needs it."""
    if not derived:
        return rows
    parts, over_parts = with_shared_parts(derived)
    tried = (f"TRY([{over_parts.get(c, c).over(f'c{c.attnum}')}]) AS {c.name}" for c in derived)
    parsed = sql.select(["*", *parts], f"({rows})")
    values = (f"{c.name}[1] AS {c.name}" for c in derived)
    rests = (f"CASE WHEN {c.name} IS NULL THEN c{c.attnum} END AS {c.rest}" for c in derived)
    return sql.select(
        [f"* REPLACE ({', '.join(values)})", *rests],
        f"({sql.select([_WITHOUT_PARTS, *tried], f'({parsed})')})",
    )


def _stored_rows(
    state: TableState, files: list[DataFile], cache: FileCache, resources: ExitStack
) -> str | None:
    wanted = extents_of(files, _never_cancelled)
    # The copy's own checksum would vouch for any damage in what it is made from.
    cache.distrust(url for url, _ in wanted)
    paths = resources.enter_context(cache.pinned(wanted, _never_cancelled))
    if not all(paths):
        return None
    forget_checks(map(str, paths))
    readable = verified_paths(files, paths, state.definition["fields"], _never_cancelled)
    local = {file["path"]: path for file, path in zip(files, readable, strict=True)}
    return " UNION ALL ".join(
        _rows(state, list(alike), local) for _, alike in groupby(files, sql.shape)
    )


def _script(rows: str, contents: Contents, drafts: Path) -> str:
    left_out = sql.file_name(str(drafts / "left_out"))
    # Later formats have DICT_FSST, which decodes all of a block's strings to give a few of them.
    options = f"STORAGE_VERSION 'v1.2.0', ROW_GROUP_SIZE {contents['group_rows']}"
    return f"""
        ATTACH {sql.literal(str(drafts / "copy.duckdb"))} AS copy ({options});
        -- It saves little of floats that use all their digits, and makes scans three times slower.
        SET disabled_compression_methods = 'alprd';
        USE copy;
        CREATE TABLE contents AS SELECT {sql.literal(json.dumps(contents))} AS json;
        CREATE TABLE left_out AS SELECT id FROM read_parquet({left_out});
        CREATE TABLE stored_rows AS {rows};
        CHECKPOINT;
    """


def _run(script: str, drafts: Path, memory_limit: int, is_nice: bool) -> None:
    memory = max(memory_limit // 4, _LEAST_MEMORY)
    job = {"script": script, "spill": str(drafts / "spill"), "memory": memory, "is_nice": is_nice}
    command = [sys.executable, "-P", "-m", "pglake_sidecar.native.build_process"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdin and process.stderr
        process.stdin.write(json.dumps(job).encode() + b"\n")
        process.stdin.flush()
        errors = process.stderr.read().decode(errors="replace").strip()
        if process.wait() == os.EX_TEMPFAIL:
            raise Starved
        if process.returncode != 0:
            raise BuildFailed(errors or f"exit status {process.returncode}")


def _never_cancelled() -> None:
    """No backend waits for a build."""


def build_copy(
    state: TableState,
    files: list[DataFile],
    folder: Path,
    cache: FileCache,
    deletes: Deletes,
    memory_limit: int,
    *,
    derived: Sequence[Derived] = (),
    period: str | None = None,
    is_nice: bool = True,
) -> Path | None:
    """The new file in `folder`, or None if the file cache has no room for what it is made from."""
    # A name of its own: the process of a sidecar that was killed may still be writing.
    name = f"{time.time_ns():x}"
    drafts = folder / "drafts" / name
    drafts.mkdir(parents=True)
    try:
        # Closing them checks that no cached file has changed meanwhile.
        with ExitStack() as resources:
            if isinstance(state, SelfCopyingState):
                rows = state.copied_rows(files, resources)
            else:
                rows = _stored_rows(state, files, cache, resources)
            if rows is None:
                return None
            left_out = deletes.row_ids(state.files, files, _never_cancelled)
            pq.write_table(pa.table({"id": left_out}), drafts / "left_out")
            if period:
                rows = f"FROM ({rows}) ORDER BY {period}, row_id"
            script = _script(_with_derived(rows, derived), _contents(state, files, derived), drafts)
            _run(script, drafts, memory_limit, is_nice)
        draft = drafts / "copy.duckdb"
        return draft.rename(folder / f"{name}{name_ending(draft)}")
    finally:
        shutil.rmtree(drafts, ignore_errors=True)
