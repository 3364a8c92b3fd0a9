"""Tables whose versions another catalog keeps.

Such a table has no rows in pglake.files. A transaction asks the catalog for its version when it
first needs it, and keeps to that one, which keeps row ids steady. Only a flush of the table's
buffer makes it go on to a later one. Columns are matched by name.
"""

import json
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import plpy

from pglake.backend.access import privileges, replicated_credentials
from pglake.backend.attached import dumps, servers
from pglake.backend.columns.batch_layout import table_writer
from pglake.backend.runtime import pg_class, postgres, sidecar
from pglake.backend.runtime.calls import call
from pglake.backend.tables import catalog, object_store_catalog
from pglake.backend.tables.kinds import IcebergTable, Sealed
from pglake.errors import LakeError, SqlState, unsupported
from pglake.protocol import (
    Alteration,
    Changes,
    Definition,
    LoadedTable,
    Pending,
    TableRef,
    removes_rows,
)


class Bound(NamedTuple):
    #: With the other catalog's field ids and layout.
    definition: Definition
    #: Why it cannot be written to, if it cannot.
    obstacle: str


_KEEP_SNAPSHOT = ("repeatable read", "serializable")

_transaction = 0
_loaded: dict[int, LoadedTable] = {}
_bound: dict[tuple[str, str, bool], Bound] = {}
_sealed_locations: set[str] = set()
#: Tables whose columns are being brought in line. They look empty, so that nothing is scanned.
syncing: set[int] = set()


def source_of(options: dict[str, str]) -> servers.Source:
    names = {"namespace": options["catalog_namespace"], "name": options["catalog_table_name"]}
    if options["catalog"] != catalog.OBJECT_STORE:
        return servers.source(options["catalog"], call.user, **names)
    url = object_store_catalog.url_of(options.get("catalog_name"))
    privileges.require_access(url)
    return {"server": catalog.OBJECT_STORE, "catalog_file": url, **names}


def _notice_transaction() -> None:
    global _transaction
    if _transaction != (now := postgres.value("SELECT pglake.watch_transaction()")):
        _transaction = now
        _loaded.clear()
        _bound.clear()
        _sealed_locations.clear()


class AttachedTable(IcebergTable):
    def _as_owner(self) -> AbstractContextManager[None]:
        """A table's catalog and files are reached with its owner's rights, whoever uses it."""
        return privileges.acting_as(pg_class.owner_of(self.relid))

    @property
    def is_buffered(self) -> bool:
        return "flush_interval" in self.definition["options"]

    def _snapshot(self) -> str | None:
        return postgres.value("SELECT pg_current_snapshot()::text") if self.is_buffered else None

    def find(self, *, missing_ok: bool) -> LoadedTable | None:
        _notice_transaction()
        if self.relid not in _loaded:
            with self._as_owner():
                source = source_of(self.definition["options"])
                found = sidecar.request(
                    "load_table",
                    source=source,
                    missing_ok=missing_ok,
                    key=[_transaction, self.relid],
                    snapshot=self._snapshot(),
                    uuid=self.definition["uuid"],
                )
                if found is None:
                    return None
                privileges.require_access(found["version"], is_attached=True)
                found["reader"] = call.user
            _loaded[self.relid] = found
            catalog.attached_sizes[self.relid] = [found["rows"], found["size"]]
        return _loaded[self.relid]

    def load(self) -> LoadedTable:
        found = self.find(missing_ok=False)
        assert found
        return found

    def bind(self, *, only_adds: bool = False) -> Bound:
        loaded, own = self.load(), self.definition
        key = loaded["key"], f"{own['token']} {own.get('unsent')}", only_adds
        if key not in _bound:
            _bound[key] = Bound(
                **sidecar.request("bind", loaded=loaded, definition=own, only_adds=only_adds)
            )
        return _bound[key]

    def reference(self, pending: Pending | None) -> TableRef:
        replicated_credentials.receive()
        if self.relid in syncing:
            token = self.definition["token"]
            return {"relid": self.relid, "definition": token, "version": None, "pending": None}
        # A transaction that has removed rows keeps flushes away, or fails at its commit.
        if self.load()["snapshot"] != self._snapshot() and not removes_rows(pending):
            del _loaded[self.relid]
        if pending and postgres.setting("transaction_isolation") in _KEEP_SNAPSHOT:
            pending = pending | {"may_be_late": True}
        return self._reference(pending, self.bind().definition)

    def _reference(self, pending: Pending | None, bound: Definition) -> TableRef:
        if pending:
            epochs = postgres.value("SELECT pglake.tid_epochs($1::oid)", self.relid)
            pending = pending | {"epochs": epochs, "flushed": self.load()["flushed"]}
        return {
            "relid": self.relid,
            "definition": bound["token"],
            "version": None,
            "pending": pending,
            "attached": {"loaded": self.load(), "definition": bound},
            "raw_text": True,
        }

    def _require_writing(self) -> None:
        name = pg_class.name_of(self.relid)
        if dumps.looks_like_restore():
            raise LakeError(
                SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
                f'cannot write to attached table "{name}" while restoring a dump',
                detail="Its catalog keeps its rows,"
                " and this session has the settings of a restore.",
                hint="If the dump is done, RESET ALL.",
            )
        if self.definition["options"].get("read_only") == "true":
            raise LakeError(SqlState.WRONG_OBJECT_TYPE, f'table "{name}" is attached read-only')

    def writable(self, *, only_adds: bool = False) -> Definition:
        """The definition to write rows with."""
        _notice_transaction()
        self._require_writing()
        bound = self.bind(only_adds=only_adds)
        if bound.obstacle:
            raise unsupported(
                f'cannot write to "{pg_class.name_of(self.relid)}" as its catalog has it',
                detail=bound.obstacle,
                hint="If its columns have changed there, call lake.refresh_table().",
            )
        self._require_storage(bound.definition["location"], *bound.definition["folders"].values())
        return bound.definition

    def _require_storage(self, *folders: str) -> None:
        with self._as_owner():
            for folder in folders:
                privileges.require_access(folder, write=True, is_attached=True)

    def alter(self, old: Definition, filled: list[int]) -> None:
        """Note what the step from `old` asks of the catalog, which gets it with the commit."""
        unsent = sidecar.request(
            "alter_attached", loaded=self.load(), old=old, new=self.definition, filled=filled
        )
        if unsent:
            self._require_storage(self.load()["location"])
        self._keep_unsent(unsent)

    def _keep_unsent(self, unsent: Alteration | None) -> None:
        """In the stored definition, which follows savepoints and which parallel workers see."""
        self.definition = self.definition.copy()
        self.definition.pop("unsent", None)
        if unsent:
            self.definition["unsent"] = unsent
        sql = "UPDATE pglake.tables SET definition = $2::json WHERE relid = $1::oid"
        postgres.execute_latest(sql, self.relid, json.dumps(self.definition, ensure_ascii=False))
        catalog.forget(self.relid)

    def writer(self) -> list[str]:
        return table_writer(self.writable(only_adds=self.is_buffered))

    def buffer_writer(self) -> list[str]:
        return table_writer(self.bind(only_adds=True).definition)

    def checker(self) -> str:
        self._require_writing()
        return table_writer(self.definition)[0]

    def seal(self, pending: Pending | None) -> Sealed | None:
        only_altered = _Sealed(self) if "unsent" in self.definition else None
        if (pending or only_altered) and postgres.value("SELECT pglake.is_preparing()"):
            message = "cannot PREPARE a transaction that has written to a table of another catalog"
            raise unsupported(message)
        if not pending:
            return only_altered
        if not (pending["rows"] or pending["buffer"]) and dumps.is_pg_restore():
            name = pg_class.name_of(self.relid)
            plpy.warning(f'attached table "{name}" was not truncated: its catalog keeps its rows')
            return only_altered
        bound = self.writable(only_adds=self.is_buffered and not removes_rows(pending))
        if (location := bound["location"]) in _sealed_locations:
            # The second commit would be taken for a repetition of the first.
            message = f'a transaction cannot write to "{self.load()["name"]}" through two tables'
            raise unsupported(message)
        _sealed_locations.add(location)
        table = self._reference(pending, bound)
        changes = sidecar.request("seal", writes=True, table=table)
        is_change = changes["added"] or changes["removed"] or pending["replaced"]
        # The catalog may have the buffered rows that it has removed.
        is_change = is_change or (self.is_buffered and removes_rows(pending))
        return _Sealed(self, table, changes) if is_change else only_altered

    def commit(self, table: TableRef | None, changes: Changes | None) -> None:
        # In turn: rivals would only retry, and not every catalog checks and commits atomically.
        postgres.rows("SELECT pglake.lock_pointer($1::oid)", self.relid)
        commit_id = postgres.setting("pglake.commit_id")
        table = table or self._reference(None, self.bind().definition)
        pending = table["pending"]
        members: dict[str, Any] = {"changes": changes, "pending": pending, "commit_id": commit_id}
        members |= {"replace": bool(pending and pending["replaced"]), **table["attached"]}
        with self._as_owner():
            source = source_of(self.definition["options"])
            is_new = sidecar.request("commit_attached", writes=True, source=source, **members)
        if "unsent" in self.definition:
            self._keep_unsent(None)
        if not is_new:
            name = pg_class.name_of(self.relid)
            plpy.warning(f'table "{name}" was left as it is: it already has commit "{commit_id}"')


class _Sealed(NamedTuple):
    table: AttachedTable
    #: Both None if the table has only been altered.
    reference: TableRef | None = None
    changes: Changes | None = None
    can_roll_back: bool = False

    def publish(self) -> None:
        self.table.commit(self.reference, self.changes)
