"""One table's part in a query, and the SQL that reads it from wherever its rows are."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pglake.predicates import ALWAYS, Predicate, has_box
from pglake.protocol import PENDING_ROWS, DataFile, Field
from pglake.translate.tree.environment import Derived, Filter, as_computed, filled
from pglake_sidecar.cache.data_paths import columns_of, extents_of, verified_paths
from pglake_sidecar.cache.file_cache import FileCache
from pglake_sidecar.cache.integrity import Paths, Read, verify_unless_recent
from pglake_sidecar.duck import relation_sql as sql
from pglake_sidecar.duck.errors import ReadError
from pglake_sidecar.metadata.file_sets import NO_IDS, FileSet, Ids, Mask
from pglake_sidecar.metadata.pruning import matching_files
from pglake_sidecar.native.native_build import SelfCopyingState
from pglake_sidecar.native.native_copies import Coverage, NativeCopy
from pglake_sidecar.native.tier import NativeTier
from pglake_sidecar.pending.conforming import as_stored
from pglake_sidecar.pending.file_forms import for_reading
from pglake_sidecar.pending.parquet_writer import placeholder
from pglake_sidecar.pending.row_streams import Segment
from pglake_sidecar.scan.derived_columns import DerivedColumns
from pglake_sidecar.table.deletes import Deletes
from pglake_sidecar.table.state import TableState

ROW_ID = -1
#: Up to this many deleted ids are cheaper to compare one by one than to look up.
_FEW_IDS = 4
_MOST_RANGES = 16
#: Seconds after which a query stops waiting for downloads, and reads only the ranges it needs.
_PATIENCE = 2


@dataclass(frozen=True)
class Scan:
    """A relation with a column `c<attnum>` for each attnum, and `row_id` for `ROW_ID`."""

    state: TableState
    attnums: Sequence[int]
    predicate: Predicate = ALWAYS
    #: Only the rows with these ids, which are sorted and at least one.
    rows: Ids | None = None
    filter: Filter | None = None
    #: Those that the query and the filter have holes for.
    derived: Sequence[Derived] = ()

    @property
    def filters_hidden_rows(self) -> bool:
        """Whether the filter may meet, and fail on, rows that are deleted or rolled back."""
        files, pending = self.state.files, self.state.pending
        return bool(self.filter and (files.deletes or pending.ranges or len(pending.deleted)))

    def wanted_files(
        self, settings: Mapping[str, str], check_cancelled: Callable[[], None]
    ) -> Mask:
        files = self.state.files
        if self.rows is not None:
            return np.isin(np.arange(len(files.data)), files.locate(self.rows))
        return matching_files(files, self.state.fields, self.predicate, settings, check_cancelled)

    def counts(
        self, settings: Mapping[str, str], check_cancelled: Callable[[], None]
    ) -> tuple[int, int]:
        """How many data files are scanned, and how many skipped."""
        scanned = int(self.wanted_files(settings, check_cancelled).sum())
        return scanned, len(self.state.files.data) - scanned


class ScanSources:
    """All that the scans of one query read. It stays in place until `resources` is closed."""

    def __init__(
        self,
        cache: FileCache,
        native: NativeTier,
        deletes: Deletes,
        check_cancelled: Callable[[], None],
        resources: ExitStack,
    ) -> None:
        self._cache, self.native, self.deletes = cache, native, deletes
        self.check_cancelled = check_cancelled
        self.resources = resources
        #: For DuckDB to find under these names.
        self.tables: dict[str, pa.Table] = {}
        self.urls: list[str] = []
        self.pinned: list[Paths] = []
        self.copies: list[NativeCopy] = []
        #: For the holes of derived columns.
        self.fillings: dict[str, str] = {}
        self.files = 0
        self.rows = 0
        self.bytes = 0
        resources.push(self._suspect_caches)

    def _suspect_caches(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, ReadError):
            self._cache.distrust(self.urls)
            self.native.discard(self.copies)

    def relation(
        self, scan: Scan, settings: Mapping[str, str], *, filter_last: bool = False
    ) -> str:
        """DuckDB moves no filter that can fail to where the rows are read, so that is done here.

        Rows that it rejects are then neither decoded nor looked up among the deleted ones.
        """
        # Its copy's own bounds do as much for a lone file, and much sooner.
        is_copied = len(scan.state.files.data) == 1 and self.native.copies_of(scan.state.copy_key)
        wanted = (
            np.ones(1, bool) if is_copied else scan.wanted_files(settings, self.check_cancelled)
        )
        self.fillings |= as_computed(scan.derived)
        if isinstance(scan.state, SelfReadingState):
            return _filtered(scan.state.relation(scan.attnums, wanted, self), scan.filter)
        if filter_last:
            return _filtered(_Relation(replace(scan, filter=None), self).sql(wanted), scan.filter)
        return _Relation(scan, self).sql(wanted)

    def paths(self, files: list[DataFile], fields: list[Field]) -> list[str]:
        wanted = extents_of(files, self.check_cancelled)
        self.urls += [url for url, _ in wanted]
        pinned = self._cache.pinned(wanted, self.check_cancelled, _PATIENCE)
        self.pinned.append(paths := self.resources.enter_context(pinned))
        return verified_paths(files, paths, fields, self.check_cancelled)

    def path(self, segment: Segment, fields: list[Field]) -> str:
        """Rows in memory go through a file too, so that one reader matches all fields by id."""
        self.rows += segment.rows
        if segment.file:
            self.bytes += segment.file.size
            name = str(segment.file.path)
            verify_unless_recent([Read(name, name, columns_of(fields))], self.check_cancelled)
            return name
        path = self._cache.temp_path()
        self.resources.callback(path.unlink, missing_ok=True)
        ids = {field["id"] for field in fields}
        columns = [index for index, field in enumerate(segment.fields) if field["id"] in ids]
        assert segment.table is not None
        if columns:
            table = as_stored(segment.table, segment.fields).select(columns)
            table = for_reading(table, [segment.fields[index] for index in columns])
        else:
            table = placeholder(segment.rows)
        pq.write_table(table, path, compression="none", use_dictionary=False)
        self.bytes += path.stat().st_size
        return str(path)

    def only(self, row_id: str, ids: Ids) -> list[str]:
        conditions = [f"{row_id} BETWEEN {ids[0]} AND {ids[-1]}"]
        if ids[-1] - ids[0] >= len(ids):
            name = f"wanted_{len(self.tables)}"
            self.tables[name] = pa.table({"id": ids})
            conditions.append(f"{row_id} IN (FROM {name})")
        return conditions

    def excluding(self, row_id: str, ids: Ids) -> list[str]:
        if len(ids) <= _FEW_IDS:
            return [f"{row_id} <> {value}" for value in ids.tolist()]
        name = f"deleted_{len(self.tables)}"
        self.tables[name] = pa.table({"id": ids})
        return [sql.not_among(row_id, name)]


class SelfReadingState(SelfCopyingState):
    """A table whose files are not Iceberg data files, and which has its own SQL to read them."""

    @abstractmethod
    def relation(self, attnums: Sequence[int], wanted: Mask, sources: ScanSources) -> str:
        """SQL for these columns, from these of its files."""


def in_files(copy: NativeCopy, files: FileSet, wanted: Mask) -> str:
    """True of the copy's rows from these files, and from the narrowest gaps between them."""
    copied = (copy.contents["files"][files.data[index]["path"]] for index in np.flatnonzero(wanted))
    starts, ends = np.array(sorted((f["first_row"], f["first_row"] + f["rows"]) for f in copied)).T
    gaps = np.sort(np.argsort(ends[:-1] - starts[1:])[: _MOST_RANGES - 1])
    ranges = zip(starts[[0, *gaps + 1]], ends[[*gaps, -1]], strict=True)
    return f"({' OR '.join(f'row_id BETWEEN {start} AND {end - 1}' for start, end in ranges)})"


def _filtered(relation: str, filter: Filter | None) -> str:
    return f"(FROM {relation} {filter.alias} WHERE {filter.sql})" if filter else relation


class _Relation:
    """The union of native copies, Parquet files without and with deletes, and pending rows."""

    def __init__(self, scan: Scan, sources: ScanSources) -> None:
        self._scan, self._state, self._sources = scan, scan.state, sources
        self._attnums = dict.fromkeys(scan.attnums)
        self._fields = [self._state.fields[n] for n in self._attnums if n != ROW_ID]
        self._columns = [f"c{field['attnum']}" for field in self._fields]
        self._alias = scan.filter.alias if scan.filter else "stored"
        deleted = self._state.pending.deleted
        #: For each id that the transaction has deleted, the index of its file.
        self._owners = self._state.files.locate(deleted) if len(deleted) else NO_IDS

    def sql(self, wanted: Mask) -> str:
        state, sources = self._state, self._sources
        sources.files += int(np.count_nonzero(wanted))
        sources.rows += int(state.files.rows @ wanted)
        sources.bytes += int(state.files.sizes @ wanted)
        coverages = sources.native.use(
            state, self._fields, wanted, sources.check_cancelled, sources.resources
        )
        copies = [coverage.copy for coverage in coverages]
        self._derived = DerivedColumns(self._scan.derived, copies, self._scan.filter)
        parts = []
        for coverage in coverages:
            parts.append(self._native(coverage, wanted & coverage.files))
            wanted = wanted & ~coverage.files
        parts += self._parquet(wanted) + self._pending()
        sources.fillings |= self._derived.fillings(has_other_rows=len(parts) > len(copies))
        if self._scan.derived:
            note = sources.native.note_derived
            sources.resources.callback(note, state, self._scan.derived, copies)
        return f"({' UNION ALL '.join(parts or [self._nothing()])})"

    def _select(
        self,
        source: str,
        row_id: str,
        conditions: list[str],
        copy: NativeCopy | None = None,
        *,
        filter_last: bool = False,
    ) -> str:
        """`source` already has the alias and the column names that the filter uses."""
        columns = [*self._columns, *[f"{row_id} AS row_id"] * (ROW_ID in self._attnums)]
        columns += self._derived.columns(copy)
        filter = self._scan.filter
        if filter and not filter_last:
            filter = filter._replace(sql=filled(filter.sql, self._derived.own_fillings(copy)))
        if self._scan.rows is not None:
            conditions = [*conditions, *self._sources.only(row_id, self._scan.rows)]
        if filter and filter_last:
            return _filtered(f"({sql.select(columns, source, conditions)})", filter)
        if filter:
            conditions = [f"({filter.sql})", *conditions]
        return sql.select(columns, source, conditions)

    def _renamed(self, source: str) -> str:
        """For a source that starts with the scan's fields."""
        names = f"({', '.join(self._columns)})" if self._columns else ""
        return f"{source} {self._alias}{names}"

    def _deleted_from(self, files: Mask) -> Ids:
        """The ids that the transaction has deleted from these files."""
        if not len(self._owners):
            return NO_IDS
        return self._state.pending.deleted[(self._owners >= 0) & files[self._owners]]

    def _native(self, coverage: Coverage, wanted: Mask) -> str:
        self._sources.copies.append(coverage.copy)
        files = self._state.files
        conditions = coverage.conditions()
        deleted = np.concatenate([coverage.deleted, self._deleted_from(wanted)])
        if wanted.tobytes() != coverage.files.tobytes():
            # Pruned files within this span do no harm: the query's own filter rejects their rows.
            starts = files.first_rows[wanted]
            start, end = starts.min(), (starts + files.rows[wanted]).max()
            conditions.append(f"row_id BETWEEN {start} AND {end - 1}")
            deleted = deleted[(deleted >= start) & (deleted < end)]
            if has_box(self._scan.predicate):  # which only Postgres applies to rows
                conditions.append(in_files(coverage.copy, files, wanted))
        conditions += self._sources.excluding("row_id", deleted)
        source = f"{coverage.copy.table} {self._alias}"
        # The filter counts on the statistics of live files, which dead rows need not meet.
        return self._select(
            source, "row_id", conditions, coverage.copy, filter_last=bool(coverage.dead)
        )

    def _parquet(self, wanted: Mask) -> list[str]:
        state, sources = self._state, self._sources
        indexes = wanted.nonzero()[0].tolist()
        if not indexes:
            return []
        files = [state.files.data[index] for index in indexes]
        # When the query ends, so that the build it may earn does not compete with it.
        sources.resources.callback(sources.native.note_reads, state, files, self._scan.predicate)
        touched = set(np.unique(self._owners).tolist()) if len(self._owners) else ()
        groups: dict[tuple[bool, str], list[tuple[DataFile, str]]] = {}
        paths = sources.paths(files, self._fields)
        for index, file, path in zip(indexes, files, paths, strict=True):
            has_deletes = index in touched or file["path"] in state.files.deletes
            groups.setdefault((has_deletes, sql.shape(file)), []).append((file, path))
        parts = []
        for (has_deletes, _), group in groups.items():
            alike, deleted = [file for file, _ in group], NO_IDS
            if has_deletes:
                committed = sources.deletes.row_ids(state.files, alike, sources.check_cancelled)
                deleted = np.concatenate([committed, self._deleted_from(wanted)])
            row_id = sql.parquet_row_id([file["first_row"] for file in alike])
            source = self._renamed(sql.read_files(alike, (p for _, p in group), self._fields))
            parts.append(self._select(source, row_id, sources.excluding(row_id, deleted)))
        return parts

    def _pending(self) -> list[str]:
        segments, ranges, deleted, *_ = self._state.pending
        if not ranges:
            return []
        start, end = ranges[0][0], ranges[-1][1]
        if self._scan.rows is not None:
            first, last = self._scan.rows[[0, -1]] - PENDING_ROWS
            start, end = max(start, first), min(end, last + 1)
        segments = [s for s in segments if max(s.first, start) < min(s.first + s.rows, end)]
        if not segments:
            return []
        gaps = [PENDING_ROWS + np.arange(left[1], right[0]) for left, right in pairwise(ranges)]
        hidden = np.concatenate([deleted[deleted >= PENDING_ROWS], *gaps])
        row_id = sql.parquet_row_id([PENDING_ROWS + segment.first for segment in segments])
        conditions = [f"{row_id} BETWEEN {PENDING_ROWS + start} AND {PENDING_ROWS + end - 1}"]
        conditions += self._sources.excluding(row_id, hidden)
        paths = [self._sources.path(segment, self._fields) for segment in segments]
        source = self._renamed(sql.read_files([], paths, self._fields))
        return [self._select(source, row_id, conditions)]

    def _nothing(self) -> str:
        nulls = [f"NULL::{sql.duckdb_type(field)} AS c{field['attnum']}" for field in self._fields]
        source = f"(SELECT {', '.join([*nulls, 'NULL::BIGINT AS row_id'])}) {self._alias}"
        return self._select(source, "row_id", ["false"])
