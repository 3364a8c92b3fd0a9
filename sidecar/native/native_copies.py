"""A copy of some data files in DuckDB's own storage, and what of it holds for a table's version.

A copy never changes. It has its files' rows under their row ids, less those that were deleted when
it was built. Whatever has happened to the table since then, a reader filters out.
"""

import json
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypedDict
from weakref import WeakKeyDictionary

import duckdb
import numpy as np

from pglake.protocol import DataFile, Field
from pglake.translate.tree.environment import Derived
from pglake_sidecar.cache.integrity import fingerprint_of
from pglake_sidecar.duck.relation_sql import duckdb_type, literal
from pglake_sidecar.metadata.file_sets import NO_IDS, FileSet, Ids, Mask
from pglake_sidecar.native.layout import USUAL_GROUP_ROWS
from pglake_sidecar.parquet.external_footers import examine
from pglake_sidecar.table.deletes import Deletes
from pglake_sidecar.table.state import TableState

#: Each range of dead rows is a condition that every row is tested against.
_MOST_DEAD_RANGES = 32


class CopiedFile(TypedDict):
    first_row: int
    rows: int
    #: The delete files whose rows were left out.
    deletes: list[str]
    #: As `reading_of` describes it.
    reading: str


class Contents(TypedDict):
    """Stored in the copy itself."""

    #: The table's `copy_key`.
    uuid: str
    #: As `column_of` describes them.
    columns: list[str]
    #: By path, in the order of their row ids.
    files: dict[str, CopiedFile]
    #: The attnum and the expression of each derived column.
    derived: list[tuple[int, str]]
    #: The most rows in a row group.
    group_rows: int


class Coverage(NamedTuple):
    copy: "NativeCopy"
    #: The data files that can be read from the copy.
    files: Mask
    #: The [start, end) row ids of the copy's other files.
    dead: list[tuple[int, int]]
    #: Ids of rows that were deleted after the copy was built.
    deleted: Ids

    def conditions(self) -> list[str]:
        """True of the rows of live files."""
        return [f"row_id NOT BETWEEN {start} AND {end - 1}" for start, end in self.dead]


def column_of(field: Field) -> str:
    """All that must stay the same for a copy's column to be the field's."""
    return f"c{field['attnum']} {duckdb_type(field)} {field['id']}"


def reading_of(file: DataFile) -> str:
    """All beside its path that decides what rows are read from it. Other engines can change it."""
    return json.dumps([file["size"], file.get("names"), file.get("constants")], sort_keys=True)


class NativeCopy:
    def __init__(self, path: Path, database: duckdb.DuckDBPyConnection) -> None:
        self.path = path
        self.fingerprint = fingerprint_of(path)
        self.size = path.stat().st_size
        self.last_used = time.monotonic()
        self.pins = 0
        #: How often a reader had to filter rows out.
        self.filtered_reads = 0
        #: How often a reader had to work out a derived column.
        self.deriving_reads = 0
        self._database = database
        self._name = f"copy_{path.stem.partition('-')[0]}"
        self.table = f"{self._name}.stored_rows"
        self._coverages: WeakKeyDictionary[FileSet, Coverage] = WeakKeyDictionary()
        with database.cursor() as cursor:
            attach = f"ATTACH {literal(str(path))} AS {self._name}"
            cursor.execute(f"{attach} (READ_ONLY)")
            [(contents,)] = cursor.execute(f"FROM {self._name}.contents").fetchall()
            self.contents: Contents = json.loads(contents)
            # DuckDB goes by this option, and not by the file, when it gives a scan its threads.
            if (rows := self.contents["group_rows"]) < USUAL_GROUP_ROWS:
                cursor.execute(f"DETACH {self._name}; {attach} (READ_ONLY, ROW_GROUP_SIZE {rows})")
            self.derived = [Derived("", *column) for column in self.contents["derived"]]
            counts = "".join(f", count({column.rest})" for column in self.derived)
            [(_, *rests)] = cursor.execute(f"SELECT count(*){counts} FROM {self.table}").fetchall()
        #: By name, whether a derived column has a value for every row.
        self.is_complete = {c.name: not rest for c, rest in zip(self.derived, rests, strict=True)}
        self._columns = frozenset(self.contents["columns"])
        self.first_row = min(file["first_row"] for file in self.contents["files"].values())

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        self._coverages.clear()
        with self._database.cursor() as cursor:
            cursor.execute(f"DETACH {self._name}")

    def has(self, fields: list[Field]) -> bool:
        return self._columns.issuperset(map(column_of, fields))

    def coverage(
        self, state: TableState, deletes: Deletes, check_cancelled: Callable[[], None]
    ) -> Coverage:
        if state.files not in self._coverages:
            self._coverages[state.files] = self._cover(state, deletes, check_cancelled)
        return self._coverages[state.files]

    @cached_property
    def _left_out(self) -> Ids:
        with self._database.cursor() as cursor:
            table = cursor.sql(f"FROM {self._name}.left_out").to_arrow_table()
        return np.sort(table.column(0).to_numpy())

    def _cover(
        self, state: TableState, deletes: Deletes, check_cancelled: Callable[[], None]
    ) -> Coverage:
        files = state.files
        copied, live, deleted = self.contents["files"], set(), [NO_IDS]
        covered = np.zeros(len(files.data), bool)
        examine((file for file in files.data if file["path"] in copied), check_cancelled)
        for index, file in enumerate(files.data):
            known = copied.get(file["path"])
            if known is None or known["reading"] != reading_of(file):
                continue
            if state.has_row_ids and known["first_row"] != file["first_row"]:
                continue
            if known["deletes"] != [f["path"] for f in files.deletes.get(file["path"], ())]:
                ids = deletes.row_ids(files, [file], check_cancelled)
                span = [known["first_row"], known["first_row"] + known["rows"]]
                left_out = self._left_out[slice(*np.searchsorted(self._left_out, span))]
                since = np.setdiff1d(ids, left_out, assume_unique=True)
                if len(ids) - len(since) < len(left_out):
                    continue  # an earlier version, with rows that the copy lacks
                deleted.append(since)
            covered[index] = True
            live.add(file["path"])
        dead = self._ranges_without(live)
        if len(dead) > _MOST_DEAD_RANGES:
            covered[:] = False
        return Coverage(self, covered, dead, np.concatenate(deleted))

    def _ranges_without(self, live: set[str]) -> list[tuple[int, int]]:
        ranges: list[tuple[int, int]] = []
        follows_dead = False
        for path, file in self.contents["files"].items():
            if path not in live:
                start = ranges.pop()[0] if follows_dead else file["first_row"]
                ranges.append((start, file["first_row"] + file["rows"]))
            follows_dead = path not in live
        return ranges
