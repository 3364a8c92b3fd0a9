"""VACUUM and autovacuum. The work is a generator, and C commits wherever it yields."""

import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from itertools import chain, count
from typing import Any, NamedTuple

import plpy

from pglake.backend.access import privileges
from pglake.backend.maintenance import database_copies, deletion, retained_bytes
from pglake.backend.runtime import pg_class, postgres, sidecar
from pglake.backend.tables import branches, catalog, pointers
from pglake.protocol import Changes, TableRef

Steps = Iterator[None]

_REPORT = (
    "compacted {compacted} files into {written}, merged {manifests} manifests, expired {snapshots}"
    " snapshots, found {orphans} files of failed transactions, deleted {deleted} files"
)
_NOTE_VACUUM = """
INSERT INTO pglake.vacuums VALUES ($1::oid, clock_timestamp(), $2::int8)
ON CONFLICT (relid) DO UPDATE SET ended_at = excluded.ended_at, kept = excluded.kept
"""

_steps: Steps = iter(())


class Manner(NamedTuple):
    full: bool = False
    verbose: bool = False
    skip_locked: bool = False
    automatic: bool = False
    #: It compacts every file that has a deleted row, and no other.
    purging: bool = False


def _tables(named: Iterable[str]) -> list[int]:
    """Those named, or all, that the user may. Postgres warns of the others."""
    named = named or postgres.value("SELECT ARRAY(SELECT relid FROM pglake.tables ORDER BY relid)")
    return [
        relid for relid in map(int, named) if privileges.may_vacuum(relid) and _is_managed(relid)
    ]


def _is_managed(relid: int) -> bool:
    table = catalog.find(relid)
    return not (table and table.is_attached)


def _tasks(relids: list[int], manner: Manner, with_leftovers: bool) -> Iterator[Steps]:
    unfinished: list[_TableVacuum] = []
    for relid in relids:
        yield _TableVacuum(relid, manner).steps(unfinished)
    if with_leftovers:
        yield _leftovers(manner)
    for table in unfinished:
        yield table.steps(None)


def start_vacuum(full: str, verbose: str, skip_locked: str, every: str, *named: str) -> list[int]:
    """Returns the tables that it is going to maintain."""
    global _steps
    relids = _tables(named) if every or named else []
    manner = Manner(bool(full), bool(verbose), bool(skip_locked))
    tasks = _tasks(relids, manner, with_leftovers=bool(every))
    # The last step of one table does not share a transaction, or its locks, with the next table.
    _steps = (step for task in tasks for step in chain(task, [None]))
    return relids


@cache
def _round() -> Iterator[Steps]:
    """A worker makes one round of one database."""
    return _tasks(_tables(()), Manner(skip_locked=True, automatic=True), with_leftovers=True)


def start_next_autovacuum() -> list[bool]:
    """Table by table, so that an error ends the work on one of them only."""
    global _steps
    task = next(_round(), None)
    if task is None or postgres.setting("pg_lake_iceberg.autovacuum") == "off":
        return []
    _steps = task
    return [True]


def continue_vacuum() -> list[bool]:
    for _ in _steps:
        return [True]
    return []


def rewrite_deleted_rows(relid: int) -> Generator[None, None, int]:
    """Returns the number of data and delete files that it has replaced."""
    table = _TableVacuum(relid, Manner(full=True, purging=True))
    yield from table.compact()
    return table.done["compacted"]


def _leftovers(manner: Manner) -> Steps:
    if manner.automatic:
        database_copies.retain_files()
    deleted = 0
    for uuid in deletion.dropped_tables():
        deleted += len(deletion.purge_dropped_table(uuid))
        deletion.mark_dropped_table(uuid)
        yield
    if privileges.owns_database():
        deleted += deletion.purge_unknown_tables()
    if manner.verbose:
        plpy.info(f"dropped Iceberg tables: deleted {deleted} files")


class _TableVacuum:
    def __init__(self, relid: int, manner: Manner) -> None:
        self._relid, self._manner = relid, manner
        self.done: Counter[str] = Counter()
        self._lacked_space = False

    def steps(self, unfinished: "list[_TableVacuum] | None") -> Steps:
        """On a full disk it deletes what it can, and joins `unfinished`. Without that, it fails."""
        started = time.monotonic()
        if not self._lock():
            return
        name = pg_class.name_of(self._relid)
        options = catalog.table(self._relid).definition["options"]
        if self._manner.automatic and options.get("autovacuum_enabled") == "false":
            return
        self._lacked_space = False
        writing = nullcontext if unfinished is None else self._if_there_is_space
        if not (self._manner.automatic and options.get("autovacuum_compact_data_files") == "false"):
            with writing():
                yield from self.compact()
        if self._lacked_space:
            yield
            yield from self._delete()
        for step in (self._expire, self._sweep):
            if self._lock():
                with writing():
                    step()
            yield
        yield from self._delete()
        if unfinished is not None and self._lacked_space:
            unfinished.append(self)
            return
        if self._lock():
            postgres.execute_latest(_NOTE_VACUUM, self._relid, self.done["kept"])
            is_due = self.done["deleted"] or self.done["orphans"] or not self._manner.automatic
            retained_bytes.measure(self._relid, only_if_new=not is_due)
        self._report(name, time.monotonic() - started)

    @contextmanager
    def _if_there_is_space(self) -> Iterator[None]:
        try:
            yield
        except plpy.spiexceptions.DiskFull:
            self._lacked_space = True

    def _lock(self, wait: bool = True) -> bool:
        """For this transaction. False if the table is busy and need not be waited for, or gone."""
        sql = "SELECT pglake.lock_for_maintenance($1::oid, $2::bool)"
        if not postgres.value(sql, self._relid, wait and not self._manner.skip_locked):
            return False
        catalog.forget(self._relid)
        return catalog.find(self._relid) is not None

    def compact(self) -> Steps:
        sql = "SELECT next_row FROM pglake.pointers WHERE relid = $1::oid"
        members = {"full": self._manner.full, "before_row": postgres.value(sql, self._relid)}
        members["purging"] = self._manner.purging
        rounds = int(postgres.setting("pg_lake_table.max_compactions_per_vacuum"))
        for _ in count() if self._manner.purging else range(rounds):
            if not self._lock() or not (changes := self._compacted(members)):
                break
            pointers.publish(self._relid, changes, same_rows=True)
            self.done.update(compacted=len(changes["removed"]), written=len(changes["added"]))
            yield
        yield

    def _compacted(self, members: dict[str, object]) -> Changes | None:
        """One round. Writers go on meanwhile, and wait only while it is published."""

        def request(op: str, **more: Any) -> tuple[TableRef, Any]:
            table = catalog.reference(self._relid)
            return table, sidecar.request(op, writes=True, table=table, **more)

        members["branches_can_follow"] = branches.lock_out_writers(self._relid, wait=False)
        read, done = postgres.read_latest(lambda: request("compact", is_locked=False, **members))
        if done and not done["changes"]["removed"]:
            return None
        postgres.rows("SELECT pglake.lock_for_removal($1::oid)", self._relid)
        if done is None:
            read, done = postgres.read_latest(lambda: request("compact", is_locked=True, **members))
        changes: Changes = done["changes"]
        if done["sources"] and read != postgres.read_latest(lambda: catalog.reference(self._relid)):
            _, changes = postgres.read_latest(lambda: request("carry_deletes", round=done))
        return changes

    def _expire(self) -> None:
        pointer = pointers.locked_pointer(self._relid)
        reply = pointers.request_version("expire", pointer, full=self._manner.full)
        if published := reply.pop("published"):
            pointers.move_pointer(self._relid, published)
        self.done.update(reply)

    def _sweep(self) -> None:
        self.done["orphans"] += deletion.queue_orphans(self._relid, self._manner.automatic)

    def _delete(self) -> Steps:
        self.done["kept"] = 0
        limit, after = int(postgres.setting("pg_lake_table.max_file_removals_per_vacuum")), ""
        while (room := limit - self.done["deleted"]) > 0 and self._lock():
            due, deleted = deletion.delete_queued(self._relid, after, room)
            if not due:
                break
            after = due[-1]
            self.done.update(deleted=len(deleted), kept=len(due) - len(deleted))
            yield

    def _report(self, name: str, seconds: float) -> None:
        message = f'Iceberg table "{name}": {_REPORT.format_map(self.done)}'
        notes = {}
        if kept := self.done["kept"]:
            notes = {
                "detail": f"Kept {kept} files that a clone or a database copy may need.",
                "hint": "If this cluster has replaced the original, run lake_engine.adopt_files().",
            }
        sql = "SELECT setting::int FROM pg_settings WHERE name = $1"
        if self._manner.verbose:
            plpy.info(message, **notes)
        elif self._manner.automatic:
            least = postgres.value(sql, "pg_lake_iceberg.log_autovacuum_min_duration")
            if kept or 0 <= least <= 1000 * seconds:
                plpy.log(f"automatic vacuum of {message}", **notes)
