"""Which rows of an attached table's buffer its catalog has already.

The catalog takes a flush before Postgres commits it, and Postgres may then fail to. So a flush also
lists its rows' TIDs in a table property, and whoever still finds them in the buffer passes over
them. So does a copy of the database, for the TIDs that were given before it was made.
"""

import json
from array import array
from base64 import b64decode, b64encode
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from pyroaring import BitMap64

from pglake.errors import LakeError, SqlState
from pglake.iceberg.schemas import Json
from pglake.protocol import PENDING_ROWS, Pending
from pglake_sidecar.metadata.external_files import distrusted
from pglake_sidecar.metadata.file_sets import NO_IDS, Ids, Mask
from pglake_sidecar.metadata.tid_runs import TidRuns
from pglake_sidecar.pending.buffers import BufferView
from pglake_sidecar.table.state import PendingChanges

_PROPERTY = "pglake.flushed."
#: So many TIDs before the last flush stay listed, for readers with older snapshots.
_KEPT_TIDS = 1 << 16
_MOST_TIDS = 1 << 28


class Flushed(NamedTuple):
    epochs: str
    #: Lower TIDs are no longer listed.
    known_from: int = 0
    #: Sorted.
    tids: Ids = NO_IDS

    @staticmethod
    @lru_cache(32)
    def parse(text: str, epochs: str) -> "Flushed":
        """What `text` says of the rows of a table with these epochs."""
        if not text:
            return Flushed(epochs)
        with distrusted(f'the property "{_PROPERTY}*"', "table"):
            stated, start, encoded = text.split()
            ours, theirs = json.loads(epochs), json.loads(stated)
            shared = (min(end, theirs[name]) for name, end in ours.items() if name in theirs)
            end = max(shared, default=0)
            if len(listed := BitMap64.deserialize(b64decode(encoded))) > _MOST_TIDS:
                raise ValueError("too many TIDs")
            tids = np.array(listed.to_array(), np.int64)
            return Flushed(epochs, min(int(start), end), tids[tids < end])

    def update(self, uuid: str, taken: Ids) -> Json:
        """For a commit that takes these rows, which are all that the buffer has."""
        start = max(self.known_from, min(int(taken[0]), int(taken[-1]) - _KEPT_TIDS))
        listed = BitMap64(array("Q", np.union1d(self.tids[self.tids >= start], taken).tobytes()))
        listed.run_optimize()
        text = f"{self.epochs} {start} {b64encode(listed.serialize()).decode()}"
        return {"action": "set-properties", "updates": {_PROPERTY + uuid: text}}


def stated_in(metadata: Json, uuid: str) -> str:
    """`uuid` is that of the Postgres table."""
    return str(metadata["properties"].get(_PROPERTY + uuid, ""))


def to_pass_over(pending: Pending, view: BufferView) -> Ids:
    if not pending.get("flushed"):
        return NO_IDS
    flushed = Flushed.parse(pending["flushed"], pending["epochs"])
    if pending.get("may_be_late"):
        shown = np.delete(view.tids.all(), view.hidden)
        if not np.isin(shown[shown < flushed.known_from], flushed.tids).all():
            raise concurrent_flush()
    return flushed.tids


def _is_among(runs: TidRuns, tids: Ids) -> Mask:
    return np.isin(tids, runs.at(runs.positions_of(tids)))


def others_tids(pending: Pending, changes: PendingChanges) -> Ids:
    """Of the rows that other transactions have buffered, and that this one sees. Sorted."""
    own, parts = TidRuns.of_list(pending["own_tids"]), [NO_IDS]
    for start, end in changes.ranges:
        runs = changes.tids.part(start, end)
        if start == 0 and changes.view and len(changes.view.tids):
            tids = np.delete(runs.all(), changes.view.hidden)
        elif pending["keeps_tids"]:  # or else the stream has taken no buffer over
            tids = runs.all()
        else:
            continue
        parts.append(tids[~_is_among(own, tids)])
    return np.unique(np.concatenate(parts))


def require_removed_rows(pending: Pending, changes: PendingChanges, others: Ids) -> None:
    """The buffered rows that a transaction has removed must not have been flushed meanwhile."""
    removed = changes.view.removed if changes.view else NO_IDS
    removed = removed[np.searchsorted(removed, PENDING_ROWS) :]
    is_own = _is_among(TidRuns.of_list(pending["own_tids"]), removed)
    if not (is_own | np.isin(removed, others)).all():
        raise concurrent_flush()


def concurrent_flush() -> LakeError:
    message = "could not serialize access due to a concurrent flush"
    return LakeError(SqlState.SERIALIZATION_FAILURE, message)
