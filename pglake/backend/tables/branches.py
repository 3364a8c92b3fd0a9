"""Tables as a session on a branch reads and writes them.

A transaction changes a table on one branch, that of its first write, whatever the session is on by
the time that it commits.
"""

from functools import lru_cache
from typing import NamedTuple

from pglake.backend.columns.batch_layout import table_writer
from pglake.backend.runtime import pg_class, postgres, sidecar
from pglake.backend.tables import catalog, pointers
from pglake.backend.tables.kinds import IcebergTable, Sealed
from pglake.backend.tables.managed_tables import ManagedTable
from pglake.errors import LakeError, SqlState
from pglake.protocol import Changes, Definition, Pending, TableRef, removes_rows

_VERSION = "SELECT version FROM pglake.pointers WHERE relid = $1::oid"
_LEAVES = """
SELECT oid::int8 FROM pg_class
WHERE relkind IN ('r', 'm', 'f')
      AND oid IN (SELECT $1::oid UNION SELECT relid FROM pg_partition_tree($1::oid))
ORDER BY oid
"""
#: The tables that a heap table refers to and, unless it only gains rows, those that refer to it.
_OTHER_ENDS = """
SELECT confrelid::int8 AS relid FROM pg_constraint WHERE contype = 'f' AND conrelid = $1::oid
UNION SELECT conrelid::int8 FROM pg_constraint WHERE confrelid = $1::oid AND NOT $2::bool
"""
#: The functions that write rows, each with the function that it is a step of.
_ONLY_ON_MAIN = {
    "lake.refresh_rollup": None,
    "lake.reset_pipeline": None,
    "lake.run_pipeline": None,
    "lake_iceberg.add_files": None,
    "lake_iceberg.rollback_to_snapshot": None,
    "lake_iceberg.rollback_to_tag": None,
    "lake_iceberg.rollback_to_timestamp": None,
    "pglake_internal.ingest_staging": "lake.ingest",
    "pglake_internal.start_purge": "lake_iceberg.purge",
}

#: By table: the last transaction that wrote it on a branch, and that branch.
_written: dict[int, tuple[str, str]] = {}
#: By table: the version in which a transaction found the first rows that it deleted on a branch.
_read_at: dict[int, str | None] = {}


def leaves(relid: int) -> list[int]:
    """The tables that hold a table's rows: itself, or its partitions."""
    return [row["oid"] for row in postgres.read_latest(lambda: postgres.rows(_LEAVES, relid))]


def _in_use() -> str | None:
    name: str | None = postgres.value("SELECT pglake.branch_in_use()")
    return name


def chosen() -> str | None:
    """The session's branch, also where it is ignored."""
    name = postgres.setting("pglake.branch")
    return None if name in ("", "main") else name


@lru_cache(1000)
def _names_in(version: str) -> list[str]:
    return list(sidecar.request("list_branches", version=version))


def has_branch(relid: int, name: str | None) -> bool:
    if name is None or not (table := catalog.find(relid)) or table.is_attached:
        return False
    version = postgres.value(_VERSION, relid)
    return bool(version) and name in _names_in(version)


def _transaction() -> str:
    return str(postgres.value("SELECT pg_current_xact_id_if_assigned()"))


def _has_pending(relid: int) -> bool:
    return bool(postgres.value("SELECT pglake.has_pending($1::oid)", relid))


def _written_on(relid: int) -> str | None:
    transaction, name = _written.get(relid, ("", None))
    return name if transaction == _transaction() else None


def _wanted(relid: int) -> str | None:
    return name if has_branch(relid, name := _in_use()) else None


def branch_of(relid: int) -> str | None:
    """Where the transaction's changes are, or else what the session reads."""
    return _written_on(relid) if _has_pending(relid) else _wanted(relid)


def lock_out_writers(relid: int, *, wait: bool = True) -> bool:
    """Those who update or delete on any of its branches."""
    sql = "SELECT pglake.take_lock('pg_class', $1::oid, 6, 'ExclusiveLock', $2::bool)"
    return bool(postgres.value(sql, relid, wait))


def require_same_branch(relid: int) -> None:
    if _has_pending(relid) and (written := _written_on(relid)) != _wanted(relid):
        raise LakeError(
            SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
            f'table "{pg_class.name_of(relid)}" has uncommitted changes on branch'
            f' "{written or "main"}"',
            hint="Commit them before you use the table on another branch.",
        )


def require_none(relid: int) -> None:
    """For a rewrite, which gives only main's rows their new values."""
    if catalog.table(relid).is_attached:
        return
    version = postgres.execute_latest(_VERSION, relid)
    if version and (names := _names_in(version)):
        raise LakeError(
            SqlState.DEPENDENT_OBJECTS_STILL_EXIST,
            f'cannot rewrite table "{pg_class.name_of(relid)}" while it has branch "{names[0]}"',
            detail="The rows of the branch would no longer fit the table's columns.",
            hint="Publish the branch if you need its changes, and drop it.",
        )


def check_branch_call(function: str) -> None:
    if function in _ONLY_ON_MAIN:
        raise LakeError(
            SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
            f'cannot call {_ONLY_ON_MAIN[function] or function}() while on branch "{chosen()}"',
            detail="That would change main.",
            hint="Run RESET pglake.branch first.",
        )


def _check_heap_write(relid: int, name: str, only_adds: bool) -> None:
    """The checks of its foreign keys would see the branch, but the change is for main too."""
    for end in postgres.rows(_OTHER_ENDS, relid, only_adds):
        if has_branch(end["relid"], name):
            raise LakeError(
                SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
                f'cannot change table "{pg_class.name_of(relid)}" while on branch "{name}"',
                detail=f'A foreign key ties it to "{pg_class.name_of(end["relid"])}", which has'
                " that branch.",
                hint="Run RESET pglake.branch first.",
            )


def check_branch_write(target: str, only_adds: str) -> None:
    """Of any table. A partitioned one needs the branch in all partitions, if one is Iceberg."""
    name, tables = _in_use(), leaves(int(target))
    if not any(map(catalog.find, tables)):
        for relid in tables if name else ():
            _check_heap_write(relid, str(name), bool(only_adds))
        return
    for relid in tables:
        if name and not has_branch(relid, name):
            raise LakeError(
                SqlState.UNDEFINED_OBJECT,
                f'table "{pg_class.name_of(relid)}" has no branch "{name}"',
                hint="Call lake_iceberg.create_branch(), or run RESET pglake.branch to write main.",
            )
        if catalog.find(relid):
            require_same_branch(relid)
        if name:
            _written[relid] = _transaction(), name
        else:
            _written.pop(relid, None)


class _Sealed(NamedTuple):
    relid: int
    name: str
    changes: Changes
    read_at: str | None
    can_roll_back: bool = True

    def publish(self) -> None:
        pointer = pointers.locked_pointer(self.relid)
        published = pointers.request_version(
            "commit_to_branch", pointer, name=self.name, changes=self.changes, read_at=self.read_at
        )
        pointers.move_pointer(self.relid, published)


class Branch(IcebergTable):
    def __init__(self, relid: int, definition: Definition, name: str) -> None:
        super().__init__(relid, definition)
        self._name = name

    def reference(self, pending: Pending | None) -> TableRef:
        table = catalog.reference(self.relid, pending)
        if not removes_rows(pending):
            _read_at[self.relid] = table["version"]
        return table | {"branch": self._name}

    def writer(self) -> list[str]:
        return table_writer(self.definition)

    def seal(self, pending: Pending | None) -> Sealed:
        read_at = _read_at[self.relid] if removes_rows(pending) else None
        changes = postgres.read_latest(
            lambda: sidecar.request("seal", writes=True, table=self.reference(pending))
        )
        if not (changes["added"] or changes["removed"]):
            return ManagedTable(self.relid, self.definition).seal(None)  # it may have been altered
        return _Sealed(self.relid, self._name, changes, read_at)
