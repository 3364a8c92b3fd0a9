"""The rows that came and went between two snapshots, each as a table state for queries to scan."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pglake.errors import LakeError
from pglake.iceberg import branches
from pglake.iceberg.metadata import NO_SNAPSHOT, current_snapshot
from pglake.iceberg.schemas import Json
from pglake.iceberg.snapshots import lineage
from pglake.protocol import DataFile, Definition, Request, TableRef
from pglake.types import has_floats
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata.file_sets import NO_IDS, FileSet, Ids
from pglake_sidecar.metadata.history_store import with_enough_history
from pglake_sidecar.metadata.metadata_store import MetadataStore
from pglake_sidecar.scan import lineage as row_lineage
from pglake_sidecar.scan.engine import Engine, Query
from pglake_sidecar.scan.lineage import Lineage
from pglake_sidecar.scan.scans import ROW_ID, Scan
from pglake_sidecar.services import Services
from pglake_sidecar.table import history
from pglake_sidecar.table.deletes import Deletes
from pglake_sidecar.table.state import PendingChanges, TableState
from pglake_sidecar.table.tables import Tables
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.wire.work import Work

_CACHED_BYTES = 64 << 20


class _Difference(NamedTuple):
    """In the order of the numbers by which SQL asks for them."""

    inserted: TableState
    deleted: TableState
    #: The parts of those two: rows that only came or went, and the two states of updated ones.
    added: TableState
    removed: TableState
    after_update: TableState
    before_update: TableState


#: The inserted rows, then the deleted ones.
_Sides = tuple[TableState, TableState]

_differences: Lru[tuple[str | None, ...], _Difference] = Lru(
    _CACHED_BYTES,
    lambda sides: sum(s.pending.deleted.nbytes + 2048 * (len(s.files.data) + 1) for s in sides),
)


class _Rows:
    """Some rows of some data files."""

    def __init__(self) -> None:
        #: Each file with the positions that are left out.
        self._parts: list[tuple[DataFile, Ids]] = []

    def add_missing(
        self, has: FileSet, lacks: FileSet, deletes: Deletes, check_cancelled: Callable[[], None]
    ) -> None:
        """The rows that are live in one version and not in the other."""
        others = {file["path"]: file for file in lacks.data}
        positions = deletes.positions
        for file in has.data:
            path = file["path"]
            if path not in others:
                self._parts.append((file, positions(has, file, check_cancelled)))
            elif has.deletes.get(path) != lacks.deletes.get(path):
                wanted = np.zeros(file["rows"], bool)
                wanted[positions(lacks, others[path], check_cancelled)] = True
                wanted[positions(has, file, check_cancelled)] = False
                if wanted.any():
                    self._parts.append((file, np.flatnonzero(~wanted)))

    def as_state(self, definition: Definition) -> TableState:
        """Parts of one file never overlap, since a row comes once and goes once."""
        merged: dict[str, tuple[DataFile, Ids]] = {}
        for file, hidden in self._parts:
            if file["path"] in merged:
                hidden = np.intersect1d(hidden, merged[file["path"]][1], assume_unique=True)
            merged[file["path"]] = file, hidden
        files: list[DataFile] = []
        ids, start = [NO_IDS], 0
        for file, hidden in merged.values():
            files.append({**file, "first_row": start})
            ids.append(hidden + start)
            start += file["rows"]
        return TableState(definition, FileSet(files), PendingChanges(deleted=np.concatenate(ids)))


def _spans(metadata: Json, old: Json | None, new: Json | None) -> list[list[Json | None]]:
    """Pairs of snapshots that cover the way from old to new, except for its compactions.

    After a rollback, or where the way has expired, that is the one pair.
    """
    ancestors = list(lineage(metadata["snapshots"], new["snapshot-id"])) if old and new else []
    if old is None or old not in ancestors:
        return [[old, new]]
    way = ancestors[: ancestors.index(old) + 1]
    spans: list[list[Json | None]] = []
    for earlier, later in pairwise(reversed(way)):
        if later.get("summary", {}).get("operation") == "replace":
            continue
        if spans and spans[-1][1] is earlier:
            spans[-1][1] = later
        else:
            spans.append([earlier, later])
    return spans


def _compared(state: TableState) -> Iterator[str]:
    for attnum, field in state.fields.items():
        yield f"c{attnum}"
        if has_floats(field):
            yield f"c{attnum}::VARCHAR"  # tells -0 from 0


def _without(side: TableState, ids: Ids) -> TableState:
    hidden = np.sort(np.concatenate([side.pending.deleted, ids]))
    return TableState(side.definition, side.files, PendingChanges(deleted=hidden))


def _without_carried_over(sides: _Sides, engine: Engine, work: Work) -> _Sides:
    """A rewritten file deletes its other rows and inserts them again: equal rows cancel."""
    if not all(side.live_rows for side in sides):
        return sides
    values = ", ".join(_compared(sides[0])) or "true"

    def fill(relations: list[str]) -> str:
        return f"""
            SELECT unnest(came[:least(len(came), len(went))]) AS came,
                   unnest(went[:least(len(came), len(went))]) AS went
            FROM (SELECT list(row_id ORDER BY row_id) FILTER (WHERE is_new) AS came,
                         list(row_id ORDER BY row_id) FILTER (WHERE NOT is_new) AS went
                  FROM (SELECT *, true AS is_new FROM {relations[0]}
                        UNION ALL SELECT *, false FROM {relations[1]})
                  GROUP BY {values})
            WHERE came IS NOT NULL AND went IS NOT NULL"""

    scans = [Scan(side, [*side.fields, ROW_ID]) for side in sides]
    with engine.batches(Query(fill, scans), work) as reader:
        equal = reader.read_all()
    came, went = (equal[name].to_numpy() for name in ("came", "went"))
    return _without(sides[0], came), _without(sides[1], went)


def _same_versions(came: Lineage, went: Lineage) -> tuple[Ids, Ids]:
    """The places, on each side, of the rows that were only moved."""
    ids, sequences, places = (
        np.concatenate([getattr(side, name) for side in (came, went)])
        for name in ("ids", "sequences", "places")
    )
    order = np.lexsort((sequences, ids))  # stable, so a row that came precedes its twin
    first, second, count = order[:-1], order[1:], len(came.ids)
    is_same = (ids[first] == ids[second]) & (sequences[first] == sequences[second])
    is_same &= (first < count) & (second >= count)
    return places[first[is_same]], places[second[is_same]]


def _difference(sides: _Sides, engine: Engine, work: Work) -> _Difference:
    """Row lineage tells which rows were moved without reading them, and which were updated."""
    has_lineage = all("first_row_id" in file for side in sides for file in side.files.data)
    if not (has_lineage and all(side.live_rows for side in sides)):
        sides, nothing = _without_carried_over(sides, engine, work), FileSet()
        return _Difference(*sides, *sides, *[TableState(sides[0].definition, nothing)] * 2)
    both = [row_lineage.read(side, engine, work) for side in sides]
    came, went = map(_without, sides, _same_versions(*both))
    sides = _without_carried_over((came, went), engine, work)
    left = [~np.isin(each.places, s.pending.deleted) for each, s in zip(both, sides, strict=True)]
    updated = np.intersect1d(both[0].ids[left[0]], both[1].ids[left[1]])
    plain, changed = [], []
    for side, each, is_left in zip(sides, both, left, strict=True):
        is_updated = np.isin(each.ids, updated)
        plain.append(_without(side, each.places[is_left & is_updated]))
        changed.append(_without(side, each.places[is_left & ~is_updated]))
    return _Difference(*sides, *plain, *changed)


def _has_way(start: int | None, end: int | None, metadata: Json) -> bool:
    way = [each["snapshot-id"] for each in lineage(metadata["snapshots"], end or NO_SNAPSHOT)]
    return all(number in way for number in (start, end) if number is not None)


def between(
    table: TableRef, start: int | None, end: int | None, services: Services, backend: Backend
) -> _Difference:
    """Without a start, from the empty table; without an end, up to the current snapshot."""
    if (start, end) != (None, None):
        history.require_history(table)
    metadata = history.metadata_of(table, services.metadata)
    definition = services.tables.definition(table, backend)
    if end is None and "branch" in table:
        end = branches.head(metadata, table["branch"])["snapshot-id"]
    if end is None and (current := current_snapshot(metadata)):
        end = current["snapshot-id"]
    metadata = with_enough_history(services.metadata, metadata, partial(_has_way, start, end))
    old, new = (
        None if number is None else history.readable(metadata, {"snapshot": number}, definition)
        for number in (start, end)
    )
    key = definition["token"], *(side["manifest-list"] if side else None for side in (old, new))
    if known := _differences.get(key):
        services.tables.check_strays(table, known[0].files.paths | known[1].files.paths, backend)
        return known
    came, went = _Rows(), _Rows()
    for span in _spans(metadata, old, new):
        before, after = (services.tables.of_snapshot(table, snapshot, backend) for snapshot in span)
        came.add_missing(after, before, services.deletes, backend.work.check_cancelled)
        went.add_missing(before, after, services.deletes, backend.work.check_cancelled)
    sides = came.as_state(definition), went.as_state(definition)
    return _differences.put(key, _difference(sides, services.engine, backend.work))


@handler("latest_snapshot")
def latest_snapshot(
    request: Request, store: MetadataStore, tables: Tables, backend: Backend
) -> Json:
    """And the problem, if the changes "since" a snapshot cannot be read."""
    metadata, problem = history.metadata_of(request["table"], store), None
    if request["since"] is not None:
        definition = tables.definition(request["table"], backend)
        point = {"snapshot": request["since"]}
        metadata = history.metadata_with(point, request["table"], store)
        try:
            history.readable(metadata, point, definition)
        except LakeError as error:
            problem = error.detail or f"The {error.message}."
    latest = current_snapshot(metadata) or {}
    return {
        "watermark": latest.get("snapshot-id"),
        "sequence": latest.get("sequence-number", 0),
        "problem": problem,
    }
