"""Tables whose versions another catalog keeps.

Such a table has no rows in pglake.files. A transaction asks the catalog for its version when it
first needs it, and keeps to that one, which keeps row ids steady. Columns are matched by name.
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
from pglake.protocol import Alteration, Changes, Definition, LoadedTable, Pending, TableRef


class Bound(NamedTuple):
    #: With the other catalog's field ids and layout.
    definition: Definition
    #: Why it cannot be written to, if it cannot.
    obstacle: str


_transaction = 0
_loaded: dict[int, LoadedTable] = {}
_bound: dict[tuple[str, str], Bound] = {}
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

    def bind(self) -> Bound:
        loaded = self.load()
        key = loaded["key"], f"{self.definition['token']} {self.definition.get('unsent')}"
        if key not in _bound:
            _bound[key] = Bound(
                **sidecar.request("bind", loaded=loaded, definition=self.definition)
            )
        return _bound[key]

    def reference(self, pending: Pending | None) -> TableRef:
        replicated_credentials.receive()
        if self.relid in syncing:
            token = self.definition["token"]
            return {"relid": self.relid, "definition": token, "version": None, "pending": None}
        bound = self.bind().definition
        return {
            "relid": self.relid,
            "definition": bound["token"],
            "version": None,
            "pending": pending,
            "attached": {"loaded": self.load(), "definition": bound},
            "raw_text": True,
        }

    def writable(self) -> Definition:
        """The definition to write rows with."""
        _notice_transaction()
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
        bound = self.bind()
        if bound.obstacle:
            raise unsupported(
                f'cannot write to "{name}" as its catalog has it',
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
        return table_writer(self.writable())

    def seal(self, pending: Pending | None) -> Sealed | None:
        only_altered = _Sealed(self, None, False) if "unsent" in self.definition else None
        if (pending or only_altered) and postgres.value("SELECT pglake.is_preparing()"):
            message = "cannot PREPARE a transaction that has written to a table of another catalog"
            raise unsupported(message)
        if not pending:
            return only_altered
        if not (pending["rows"] or pending["buffer"]) and dumps.is_pg_restore():
            name = pg_class.name_of(self.relid)
            plpy.warning(f'attached table "{name}" was not truncated: its catalog keeps its rows')
            return only_altered
        if (location := self.writable()["location"]) in _sealed_locations:
            # The second commit would be taken for a repetition of the first.
            message = f'a transaction cannot write to "{self.load()["name"]}" through two tables'
            raise unsupported(message)
        _sealed_locations.add(location)
        changes = sidecar.request("seal", writes=True, table=self.reference(pending))
        is_change = changes["added"] or changes["removed"] or pending["replaced"]
        return _Sealed(self, changes, pending["replaced"]) if is_change else only_altered

    def commit(self, changes: Changes | None, replace: bool) -> None:
        # In turn: rivals would only retry, and not every catalog checks and commits atomically.
        postgres.rows("SELECT pglake.lock_pointer($1::oid)", self.relid)
        commit_id = postgres.setting("pglake.commit_id")
        members: dict[str, Any] = {"changes": changes, "replace": replace}
        members |= {
            "commit_id": commit_id,
            "loaded": self.load(),
            "definition": self.bind().definition,
        }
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
    #: None if the table has only been altered.
    changes: Changes | None
    replace: bool
    can_roll_back: bool = False

    def publish(self) -> None:
        self.table.commit(self.changes, self.replace)
