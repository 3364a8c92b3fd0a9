"""Decides which files deserve a native copy, and has one copy built at a time."""

import logging
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Literal

import duckdb

from pglake.errors import LakeError
from pglake.predicates import Predicate
from pglake.protocol import DataFile
from pglake.translate.tree.environment import Derived
from pglake_sidecar.cache.file_cache import FileCache
from pglake_sidecar.native.inventory import Inventory
from pglake_sidecar.native.layout import compared_columns, period_sql
from pglake_sidecar.native.native_build import BuildFailed, Starved, build_copy, name_ending
from pglake_sidecar.native.native_copies import NativeCopy, column_of
from pglake_sidecar.table.deletes import Deletes
from pglake_sidecar.table.state import TableState

_HOT_READS = 3
#: Filtering rows out costs far less than reading Parquet, so a build needs more reads.
_HOT_FILTERED_READS = 12
#: After a build that failed or did not fit.
_READS_BEFORE_RETRY = 200
#: A table that is being changed waits for a pause, but not for ever.
_QUIET_SECONDS, _PATIENCE_SECONDS = 2, 30
_MOST_PARQUET_BYTES = 4 << 30
#: Roughly how much larger a copy is than its Parquet files.
_GROWTH = 1.5
#: A copy this small costs more as one more part of a query than to build again.
_SMALL_ROWS = 200_000
_MOST_TABLES = 1000
#: In one copy. Those that were read last are kept.
_MOST_DERIVED = 64

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Demand:
    """One table's reads that a copy would have made faster."""

    state: TableState
    reads: Counter[str] = field(default_factory=Counter)
    #: By attnum, how many of them have compared the column with a constant.
    filters: Counter[int] = field(default_factory=Counter)
    #: False once a build has failed, since a sort needs memory and disk that others do not.
    may_sort: bool = True
    changed_at: float = field(default_factory=time.monotonic)
    #: When the first read came that the builder has not looked at.
    noted_at: float | None = None
    #: The derived columns that queries have read, the latest last, each with what it came from.
    derived: dict[Derived, str] = field(default_factory=dict)

    def derived_for(self, replaced: list[NativeCopy]) -> list[Derived]:
        """Those of the next copy. Older copies remember what was read before a restart."""
        current = {attnum: column_of(field) for attnum, field in self.state.fields.items()}
        older = [
            column
            for copy in replaced
            for column in copy.derived
            if current.get(column.attnum) in copy.contents["columns"]
        ]
        newer = [c for c, source in self.derived.items() if current.get(c.attnum) == source]
        return list(dict.fromkeys(reversed(older + newer)))[:_MOST_DERIVED]


def _lacks_derived(copy: NativeCopy) -> bool:
    """A full copy is slow to change, or ever other keys would keep the builder busy."""
    reads = _HOT_READS if len(copy.derived) < _MOST_DERIVED else _READS_BEFORE_RETRY
    return copy.deriving_reads >= reads


class Builder:
    def __init__(
        self,
        folder: Path,
        inventory: Inventory,
        cache: FileCache,
        deletes: Deletes,
        database: duckdb.DuckDBPyConnection,
    ) -> None:
        self._folder, self._inventory = folder, inventory
        self._cache, self._deletes, self._database = cache, deletes, database
        self._changed = threading.Condition()
        self._demands: dict[str, _Demand] = {}
        self._is_busy = True
        #: What it is busy with, unless that is taking back the copies of an earlier run.
        self._served: _Demand | None = None
        #: Builds yield to other work, unless that has starved one since the builder last rested.
        self._is_nice = True
        self._waiters = 0
        self.seconds = 0.0

    def start(self) -> None:
        threading.Thread(target=self._work, name="native builder", daemon=True).start()

    def note_reads(self, state: TableState, files: list[DataFile], predicate: Predicate) -> None:
        with self._changed:
            demand = self._note(state)
            demand.reads.update([file["path"] for file in files])
            demand.filters.update(compared_columns(predicate))

    def note_filtered_read(self, state: TableState, copy: NativeCopy) -> None:
        with self._changed:
            copy.filtered_reads += 1
            self._note(state)

    def note_derived(
        self, state: TableState, columns: Sequence[Derived], copies: list[NativeCopy]
    ) -> None:
        with self._changed:
            read = self._note(state).derived
            for column in (column._replace(alias="") for column in columns):
                read.pop(column, None)
                read[column] = column_of(state.fields[column.attnum])
            for copy in copies:
                copy.deriving_reads += any(c.name not in copy.is_complete for c in columns)
            while len(read) > _MOST_DERIVED:
                del read[next(iter(read))]

    def wait(self, check_cancelled: Callable[[], None]) -> None:
        """Until every copy that the reads so far call for has been built."""
        with self._changed:
            self._waiters += 1
            try:
                while self._is_busy or any(d.noted_at for d in self._demands.values()):
                    self._changed.notify_all()
                    self._changed.wait(0.1)
                    check_cancelled()
            finally:
                self._waiters -= 1

    def cancel(self, uuid: str, check_cancelled: Callable[[], None]) -> None:
        """Forget a table's reads so far. Returns once no copy is being built for them."""
        with self._changed:
            demand = self._demands.pop(uuid, None)
            while self._is_busy and self._served in (demand, None):
                self._changed.wait(0.1)
                check_cancelled()

    def _note(self, state: TableState) -> _Demand:
        uuid, now = state.copy_key, time.monotonic()
        demand = self._demands.pop(uuid, None) or _Demand(state)
        self._demands[uuid] = demand
        if len(self._demands) > _MOST_TABLES:
            del self._demands[next(iter(self._demands))]
        if demand.state.files is not state.files:
            demand.changed_at = now
        demand.state = state.committed()
        demand.noted_at = demand.noted_at or now
        return demand

    def _work(self) -> None:
        self._recover()
        while True:
            demand = self._next_demand()
            try:
                self._serve(demand)
            except Exception:
                _log.exception("could not build a native copy")

    def _recover(self) -> None:
        """Takes back the copies of an earlier run, oldest first, unless they are damaged."""
        shutil.rmtree(self._folder / "drafts", ignore_errors=True)
        for path in sorted(self._folder.glob("*.duckdb")):
            try:
                if path.name.endswith(name_ending(path)):
                    self._inventory.add(NativeCopy(path, self._database))
                    continue
            except Exception as error:
                _log.warning('could not open "%s": %s', path, error)
            path.unlink(missing_ok=True)

    def _next_demand(self) -> _Demand:
        with self._changed:
            self._is_busy = False
            self._changed.notify_all()
            while not (demand := next(filter(self._is_due, self._demands.values()), None)):
                self._is_nice = True
                self._changed.wait(1)
            self._is_busy, self._served, demand.noted_at = True, demand, None
            return demand

    def _is_due(self, demand: _Demand) -> bool:
        now = time.monotonic()
        return demand.noted_at is not None and (
            self._waiters > 0
            or (now - demand.changed_at > _QUIET_SECONDS and now - demand.noted_at > 1)
            or now - demand.noted_at > _PATIENCE_SECONDS
        )

    def _serve(self, demand: _Demand) -> None:
        state = demand.state
        files, replaced = self._choose(state, demand)
        if not files:
            return
        is_built = False
        with self._changed:
            derived = demand.derived_for(replaced)
            period = (
                period_sql(state.definition, files, demand.filters) if demand.may_sort else None
            )
            for copy in replaced:
                copy.deriving_reads = 0
        try:
            is_built = self._build(state, files, derived, period, replaced)
        except (BuildFailed, LakeError, OSError) as error:
            demand.may_sort = False
            _log.warning('could not copy files of "%s": %s', state.definition["location"], error)
        finally:
            if is_built:
                self._pass_on_reads(demand, derived, replaced)
            for copy in replaced:
                copy.filtered_reads = copy.deriving_reads = -_READS_BEFORE_RETRY
            with self._changed:
                for file in files:
                    demand.reads[file["path"]] = 0 if is_built else -_READS_BEFORE_RETRY
                # The table may have more hot files than one copy takes.
                demand.noted_at = demand.noted_at or demand.changed_at

    def _pass_on_reads(
        self, demand: _Demand, derived: list[Derived], replaced: list[NativeCopy]
    ) -> None:
        """Queries during a build may have read derived columns that came too late for it."""
        with self._changed:
            if set(demand.derived_for([])) - set(derived):
                reads = max((copy.deriving_reads for copy in replaced), default=_HOT_READS)
                for copy in self._inventory.copies_of(demand.state.copy_key):
                    copy.deriving_reads = copy.deriving_reads or reads

    def _choose(
        self, state: TableState, demand: _Demand
    ) -> tuple[list[DataFile], list[NativeCopy]]:
        """The files of the next copy, and the copies that it takes over."""
        uuid = state.copy_key
        live = {file["path"]: file for file in state.files.data}
        with self._changed:
            demand.reads = Counter({p: n for p, n in demand.reads.items() if n and p in live})
            hot = {path for path, reads in demand.reads.items() if reads >= _HOT_READS}
        copies = {
            copy: [live[path] for path in copy.contents["files"] if path in live]
            for copy in self._inventory.copies_of(uuid)
        }
        most_bytes = min(_MOST_PARQUET_BYTES, self._inventory.limit / _GROWTH)
        replaced = [
            copy
            for copy in copies
            if copy.filtered_reads >= _HOT_FILTERED_READS
            or _lacks_derived(copy)
            or not hot.isdisjoint(copy.contents["files"])
        ][:1]
        if replaced:
            files = copies.pop(replaced[0])
        else:
            files = [f for path, f in live.items() if path in hot and f["size"] <= most_bytes]
            totals = accumulate(file["size"] for file in files)
            files = files[: sum(total <= most_bytes for total in totals)]
        if not files:
            self._inventory.discard(replaced)
            return [], []
        # Taking over smaller copies keeps their number logarithmic, and the work near linear.
        for copy, its_files in sorted(copies.items(), key=lambda item: _total(item[1], "rows")):
            is_small = _total(its_files, "rows") <= max(2 * _total(files, "rows"), _SMALL_ROWS)
            if not its_files:
                self._inventory.discard([copy])
            elif is_small and _total(files + its_files, "size") <= most_bytes:
                files += its_files
                replaced.append(copy)
        return sorted(files, key=lambda file: file["first_row"]), replaced

    def _build(
        self,
        state: TableState,
        files: list[DataFile],
        derived: list[Derived],
        period: str | None,
        replaced: list[NativeCopy],
    ) -> bool:
        growth = int(_total(files, "size") * _GROWTH) - sum(copy.size for copy in replaced)
        if not self._inventory.make_room(growth):
            return False
        started = time.monotonic()
        memory_limit = self._inventory.settings.memory_limit
        build = partial(
            build_copy, state, files, self._folder, self._cache, self._deletes, memory_limit
        )
        try:
            path = build(derived=derived, period=period, is_nice=self._is_nice)
        except Starved:
            # A busy server needs the copy most.
            self._is_nice = False
            path = build(derived=derived, period=period, is_nice=False)
        self.seconds += time.monotonic() - started
        return path is not None and self._inventory.add(NativeCopy(path, self._database))


def _total(files: list[DataFile], key: Literal["rows", "size"]) -> int:
    return sum(file[key] for file in files)
