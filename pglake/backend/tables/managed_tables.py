"""Tables whose versions Postgres keeps: the pointer moves in the transaction that writes."""

import os
from typing import NamedTuple

from pglake.backend.columns.batch_layout import table_writer
from pglake.backend.runtime import postgres, sidecar
from pglake.backend.tables import catalog, decimal_scales, pointers
from pglake.backend.tables.kinds import IcebergTable, Sealed
from pglake.protocol import Changes, Pending, TableRef, removes_rows

#: Each may need a file of its own, in a partitioned table.
_FEW_ROWS = 10

#: By table and transaction: the id that the commit's snapshot is to have.
_promised: dict[tuple[int, str], int] = {}


def _transaction() -> str:
    return str(postgres.value("SELECT pg_current_xact_id()"))


def promise_snapshot(relid: int) -> int:
    transaction = _transaction()
    if any(other != transaction for _, other in _promised):
        _promised.clear()
    return _promised.setdefault((relid, transaction), (int.from_bytes(os.urandom(8)) >> 2) + 1)


def _take_promised(relid: int) -> int | None:
    return _promised.pop((relid, _transaction()), None) if _promised else None


class _Sealed(NamedTuple):
    relid: int
    changes: Changes
    replace: bool
    can_roll_back: bool = True

    def publish(self) -> None:
        promised = _take_promised(self.relid)
        pointers.publish(self.relid, self.changes, replace=self.replace, snapshot_id=promised)


class _SmallAppend(NamedTuple):
    """Sealed by the request that publishes it: that is quicker than one of its own."""

    relid: int
    pending: Pending
    can_roll_back: bool = True

    def publish(self) -> None:
        published = pointers.request_version(
            "seal_and_publish",
            pointers.locked_pointer(self.relid),
            is_loggable=True,
            pending=self.pending,
            replace=self.pending["replaced"],
            snapshot_id=_take_promised(self.relid),
        )
        pointers.move_pointer(self.relid, published)


def _is_small_append(pending: Pending) -> bool:
    rows, buffer = pending["rows"], pending["buffer"]
    count = (rows["length"] if rows else 0) + (buffer["rows"] if buffer else 0)
    return 0 < count <= _FEW_ROWS and not ((rows and rows["is_large"]) or removes_rows(pending))


class ManagedTable(IcebergTable):
    def reference(self, pending: Pending | None) -> TableRef:
        return catalog.reference(self.relid, pending)

    def writer(self) -> list[str]:
        return table_writer(self.definition)

    def seal(self, pending: Pending | None) -> Sealed:
        if pending:
            self.definition = decimal_scales.fit(self.relid, self.definition, pending)
        if pending and _is_small_append(pending):
            return _SmallAppend(self.relid, pending)
        return _Sealed(self.relid, self._write(pending), bool(pending and pending["replaced"]))

    def _write(self, pending: Pending | None) -> Changes:
        if pending is None or not (pending["rows"] or pending["buffer"]):
            return {"added": [], "removed": []}

        def request(table: TableRef) -> Changes:
            changes: Changes = sidecar.request("seal", writes=True, table=table)
            return changes

        if removes_rows(pending):
            return postgres.read_latest(lambda: request(self.reference(pending)))
        # An append needs no version, and SERIALIZABLE would count reading one as reading the table.
        token = self.definition["token"]
        return request(
            {"relid": self.relid, "definition": token, "version": None, "pending": pending}
        )
