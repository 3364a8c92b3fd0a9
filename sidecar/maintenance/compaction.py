"""The step of VACUUM that makes fewer and cleaner data files."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from pglake.iceberg import branches
from pglake.protocol import Changes, DataFile, Request, Round, TableRef
from pglake_sidecar.metadata.file_names import is_ours
from pglake_sidecar.metadata.file_sets import NO_IDS, FileSet, Ids
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.services import Services
from pglake_sidecar.table import history
from pglake_sidecar.table.deletes import Deletes
from pglake_sidecar.table.state import TableState
from pglake_sidecar.table.tables import listed_files
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.writing.table_writer import TableWriter

#: As shares of the target file size, and of a file's rows.
_SMALL, _LARGE, _MUCH_DELETED = 0.5, 1.8, 0.2
#: A file this big waits until those that it would be joined with have a quarter of its size.
_COSTLY = 16 << 20
#: A round is one transaction, and rewrites about this much.
_ROUND_TARGET_SIZES, _ROUND_FILES = 4, 10_000


def fewest_inputs(request: Request) -> int:
    setting = int(request["settings"]["pg_lake_table.vacuum_compact_min_input_files"])
    return 2 if request["full"] else max(setting, 2)


def _candidates(
    state: TableState, target_size: int, shared_until: int, request: Request
) -> Iterator[list[DataFile]]:
    """For each partition, the files worth rewriting. Earlier specs count as one partition."""
    definition, is_full = state.definition, request["full"]
    spec = [(field["source"], field["transform"]) for field in definition["partition"]]
    partitions: dict[str | None, list[DataFile]] = defaultdict(list)
    for file in state.files.data:
        # What came since this VACUUM began, its own output included, waits for the next one.
        if file["first_row"] >= request["before_row"]:
            continue
        # A branch that deletes rows from such a file could no longer be published.
        if not is_full and file["sequence"] <= shared_until:
            continue
        if request["purging"] and file["path"] not in state.files.deletes:
            continue
        is_current = spec == [(part["source"], part["transform"]) for part in file["partition"]]
        values = [part["value"] for part in file["partition"]]
        partitions[repr(values) if is_current else None].append(file)

    for key, files in partitions.items():
        is_disordered = is_full and (key is None or bool(definition["sort"]))
        unfit, small = [], []
        for file in files:
            deleted = sum(deletes["rows"] for deletes in state.files.deletes.get(file["path"], ()))
            is_much_deleted = deleted > (0 if is_full else _MUCH_DELETED * file["rows"])
            is_external = is_full and not is_ours(file["path"])
            is_large = file["size"] > _LARGE * target_size
            if is_much_deleted or is_disordered or is_external or is_large:
                unfit.append(file)
            elif file["size"] < _SMALL * target_size:
                small.append(file)
        small.sort(key=lambda file: file["size"])
        others = sum(file["size"] for file in unfit + small)
        while small and not is_full and small[-1]["size"] > max(_COSTLY, 0.8 * others):
            others -= small.pop()["size"]
        if unfit or len(small) >= fewest_inputs(request):
            yield sorted(unfit + small, key=lambda file: file["first_row"])


def _one_round(groups: Iterator[list[DataFile]], target_size: int) -> list[DataFile]:
    chosen: list[DataFile] = []
    size = 0
    for group in groups:
        for position, file in enumerate(group):
            is_enough = size >= _ROUND_TARGET_SIZES * target_size or len(chosen) >= _ROUND_FILES
            if is_enough and position != 1:  # a small file alone would come out as it went in
                return chosen
            chosen.append(file)
            size += file["size"]
    return chosen


def _has_others_deletes(files: FileSet) -> bool:
    return bool(files.shared or files.deletes.keys() - {file["path"] for file in files.data})


def _split_shared_deletes(
    files: FileSet, writer: TableWriter, deletes: Deletes, check_cancelled: Callable[[], None]
) -> list[str]:
    """Give each data file its own deletes for those that others wrote, and name what that frees."""
    live = {file["path"] for file in files.data}
    stranded = (group for target, group in files.deletes.items() if target not in live)
    replaced = files.shared + [file for group in stranded for file in group]
    for file in files.data if files.shared else ():
        own = files.own_deletes(file)
        if len(own) < len(files.deletes.get(file["path"], ())):
            replaced += own
            if len(positions := deletes.positions(files, file, check_cancelled)):
                writer.add_deletes(file, positions)
    return [file["path"] for file in replaced]


def _latest_files(table: TableRef, services: Services, backend: Backend) -> FileSet:
    """Statistics are most of a list of files, and the queries' cache has better uses."""
    listed = listed_files(table["relid"], services.storage, backend)
    return FileSet(file | {"columns": {}} for file in listed)


def _with_own_deletes(files: FileSet, chosen: list[DataFile]) -> list[DataFile]:
    return [file for data in chosen for file in (data, *files.own_deletes(data))]


@handler("compact")
def compact(request: Request, services: Services, backend: Backend) -> Round | None:
    """One round. None if it must be repeated with the removal lock, and so "is_locked"."""
    files = _latest_files(request["table"], services, backend)
    state = TableState(services.tables.definition(request["table"], backend), files)
    if _has_others_deletes(files) and not request["is_locked"]:
        return None
    with Uploads() as uploads:
        writer = TableWriter(request, state.definition, uploads, services, backend.work)
        if replaced := _split_shared_deletes(
            files, writer, services.deletes, backend.work.check_cancelled
        ):
            return Round(changes=Changes(added=writer.added, removed=replaced), sources=[])
        target_size = writer.settings.file_size
        metadata = history.metadata_of(request["table"], services.metadata)
        shared_until = branches.shared_until(metadata, request["branches_can_follow"])
        chosen = _one_round(_candidates(state, target_size, shared_until, request), target_size)
        writer.add_live_rows(files, chosen)
    sources = _with_own_deletes(files, chosen)
    removed = [file["path"] for file in sources]
    return Round(changes=Changes(added=writer.added, removed=removed), sources=sources)


@handler("carry_deletes")
def carry_deletes(request: Request, services: Services, backend: Backend) -> Changes:
    """Under the removal lock: deletes from the "round"'s files what has left its sources."""
    done: Round = request["round"]
    then, now = FileSet(done["sources"]), _latest_files(request["table"], services, backend)
    tids, first_rows = services.tables.tids, set(now.first_rows.tolist())

    def deleted(files: FileSet, file: DataFile) -> Ids:
        return services.deletes.positions(files, file, backend.work.check_cancelled)

    still_there, left = [], [NO_IDS]
    for file in then.data:
        if file["first_row"] not in first_rows or file["path"] not in now.paths:
            left.append(tids.except_at(file, deleted(then, file)))
            continue
        still_there.append(file)
        if now.deletes.get(file["path"]) != then.deletes.get(file["path"]):
            left.append(
                tids.of_file(file).at(np.setdiff1d(deleted(now, file), deleted(then, file)))
            )
    gone, added = np.concatenate(left), done["changes"]["added"]
    with Uploads() as uploads:
        definition = services.tables.definition(request["table"], backend)
        writer = TableWriter(request, definition, uploads, services, backend.work)
        for file in added if len(gone) else ():
            if len(positions := tids.of_file(file).positions_of(gone)):
                writer.add_deletes(file, np.sort(positions))
    removed = [file["path"] for file in _with_own_deletes(now, still_there)]
    return Changes(added=added + writer.added, removed=removed)
