"""Gives the rows of a version's new files their ids, and TIDs if they bring none."""

from typing import NamedTuple

import numpy as np

from pglake.errors import LakeError, SqlState
from pglake.iceberg.manifests import DATA
from pglake.protocol import PENDING_ROWS, Changes, DataFile, FileRows, Request
from pglake_sidecar.metadata.file_sets import FileSet, Ids
from pglake_sidecar.metadata.tid_runs import TidRuns
from pglake_sidecar.services import Services
from pglake_sidecar.wire.backends import Backend


class Identified(NamedTuple):
    changes: Changes
    next_row: int
    #: Rows have gone that no tombstone tells of.
    loses_rows: bool = False
    file_rows: FileRows | None = None


def _data(files: list[DataFile]) -> list[DataFile]:
    return [file for file in files if file["content"] == DATA]


def _without_tids(file: DataFile) -> DataFile:
    file.pop("tids", None)
    file.pop("stored_tids", None)
    return file


def _number(files: list[DataFile], next_row: int, relid: int, backend: Backend) -> int:
    """Returns the next free row id."""
    for file in files:
        file["first_row"] = next_row
        next_row += file["rows"]
    if next_row > PENDING_ROWS:
        raise LakeError(
            SqlState.PROGRAM_LIMIT_EXCEEDED,
            "the table has used up its row ids",
            hint="Copy its rows to a new table.",
        )
    if lacking := [file for file in files if "tids" not in file and "stored_tids" not in file]:
        tid = backend.ask("reserve_tids", relid, sum(file["rows"] for file in lacking))
        for file in lacking:
            file["tids"] = [tid, file["rows"]]
            tid += file["rows"]
    return next_row


def identify_rows(
    changes: Changes, request: Request, services: Services, backend: Backend
) -> Identified:
    """For a request with "table", "next_row", "from_outside" and "lists_rows"."""
    relid, added, removed = request["table"]["relid"], changes["added"], changes["removed"]
    if not request["from_outside"]:
        next_row = _number(_data(added), request["next_row"], relid, backend)
        return Identified(changes, next_row, request.get("replace", False))
    new = list(map(_without_tids, _data(added)))
    next_row = _number(new, request["next_row"], relid, backend)
    loses_rows = bool(removed) or len(new) < len(added)
    if not (removed or request["lists_rows"]):
        return Identified(changes, next_row, loses_rows)

    before = services.tables.resolve(request["table"], backend).files
    difference = _Difference(before, before.changed(added, removed), services, backend)
    # A row that comes back must not meet the tombstone that it had.
    revived = [_without_tids(file.copy()) for file in difference.with_returning_rows(set(removed))]
    next_row = _number(revived, next_row, relid, backend)
    changes = Changes(added=added + revived, removed=removed + [file["path"] for file in revived])
    listed = (
        difference.rows(new + revived, set(changes["removed"])) if request["lists_rows"] else None
    )
    return Identified(changes, next_row, loses_rows, listed)


class _Difference:
    def __init__(
        self, before: FileSet, after: FileSet, services: Services, backend: Backend
    ) -> None:
        self._before, self._after, self._services, self._backend = before, after, services, backend

    def with_returning_rows(self, removed: set[str]) -> list[DataFile]:
        return [
            file
            for file in self._before.data
            if file["path"] not in removed
            and any(each["path"] in removed for each in self._before.deletes.get(file["path"], ()))
            and not np.isin(
                self._deleted(self._before, file), self._deleted(self._after, file)
            ).all()
        ]

    def rows(self, added: list[DataFile], removed: set[str]) -> FileRows:
        before, after, gone = self._before, self._after, []
        for file in before.data:
            if file["path"] in removed:
                gone.append(self._live(before, file))
            elif before.deletes.get(file["path"]) != after.deletes.get(file["path"]):
                positions = np.setdiff1d(self._deleted(after, file), self._deleted(before, file))
                gone.append(TidRuns.of(self._services.tables.tids.of_file(file).at(positions)))
        came = [self._live(after, file) for file in added]
        return FileRows(
            added=TidRuns.joined(came).as_list(), removed=TidRuns.joined(gone).as_list()
        )

    def _deleted(self, files: FileSet, file: DataFile) -> Ids:
        return self._services.deletes.positions(files, file, self._backend.work.check_cancelled)

    def _live(self, files: FileSet, file: DataFile) -> TidRuns:
        return TidRuns.of(self._services.tables.tids.except_at(file, self._deleted(files, file)))
