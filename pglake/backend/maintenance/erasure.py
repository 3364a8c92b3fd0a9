"""lake_iceberg.purge. The work is a generator, and the procedure commits wherever it yields."""

import json
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any

import plpy

from pglake.backend.access import privileges
from pglake.backend.maintenance import deletion, retained_bytes, vacuum
from pglake.backend.maintenance.holders import Holders
from pglake.backend.runtime import pg_class, postgres, sidecar
from pglake.backend.tables import buffers, catalog, origins, pointers
from pglake.errors import invalid

Steps = Generator[None, None, None]

_COUNTS = ("rewritten_files", "expired_snapshots", "deleted_files", "dropped_tables")
#: Other sessions queue behind a request for a lock, so the first one gives up soon.
_FIRST_LOCK_MS = 50
#: A time in the deletion queue that is past any retention period.
_LONG_AGO = "'epoch'::timestamptz"

_MEMBERS = """
WITH RECURSIVE tree (relid) AS (
    SELECT $1::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = relid
)
SELECT oid::int8 AS relid, oid::regclass::text AS name, relkind,
       oid IN (SELECT relid FROM pglake.tables) AS is_iceberg
FROM pg_class WHERE oid IN (TABLE tree) ORDER BY oid
"""
#: ANALYZE keeps the old statistics of a table that has no rows left. Lists those to analyze anew.
_FORGET_STATISTICS = """
WITH RECURSIVE tables (relid) AS (
    SELECT unnest($1::oid[])
    UNION SELECT inhparent FROM tables JOIN pg_inherits ON inhrelid = relid),
extended AS (DELETE FROM pg_statistic_ext_data WHERE stxoid IN (
    SELECT oid FROM pg_statistic_ext WHERE stxrelid IN (TABLE tables))),
plain AS (DELETE FROM pg_statistic WHERE starelid IN (
    TABLE tables UNION SELECT indexrelid FROM pg_index WHERE indrelid IN (TABLE tables))
    RETURNING starelid)
SELECT string_agg(oid::regclass::text, ', ') FROM pg_class
WHERE oid IN (TABLE tables) AND NOT relispartition AND EXISTS (TABLE plain)
"""
#: Their dead rows have column bounds, buffered and tiered rows, and common values.
_CATALOGS = (
    "pglake.files",
    "pglake.row_changes",
    "pglake.tiered_rows",
    "pg_statistic",
    "pg_statistic_ext_data",
)
_MOVING = "SELECT partition::int8 FROM pglake.partition_moves WHERE partition = ANY ($1::oid[])"
#: Whether a pipeline that is about to run still needs a snapshot before $2.
_IS_AWAITED = """
SELECT EXISTS (
    SELECT FROM pglake.pipeline_progress
    JOIN pglake.jobs ON task = 'pipeline' AND subject = pipeline
    WHERE source = $1::oid AND needed_sequence < $2::int8
          AND extract(epoch FROM due_at - now()) < $3::float8)
"""
_SEEN = f"""
SELECT {deletion.HORIZON}, ARRAY(SELECT uuid FROM pglake.table_locations) AS known,
       ARRAY(SELECT version FROM pglake.table_locations
             WHERE location = $2 AND version IS NOT NULL) AS versions,
       ARRAY(SELECT path FROM pglake.deletion_queue
             WHERE uuid = $1::uuid AND orphaned_at > {_LONG_AGO}) AS recent,
       ARRAY(SELECT path FROM pglake.deletion_queue
             WHERE uuid = $1::uuid AND NOT starts_with(path, $2 || '/')) AS strays,
       (SELECT json_object_agg(oid, datname) FROM pg_database)::text AS databases
"""
#: Data files, or manifests with their bounds.
_QUEUED_DATA = r"""
SELECT EXISTS (SELECT FROM pglake.deletion_queue
               WHERE uuid = $1::uuid AND path ~ '/data/|/(?!snap-)[^/]*\.avro$')
       AND (SELECT removals > 0 FROM pglake.pointers WHERE relid = $2::oid) IS NOT FALSE
"""
#: Of the partitioned tables that the clones $1 belong to. Their rows were copied.
_WITH_HEAP_PARTITIONS = """
SELECT DISTINCT root::int8
FROM unnest($1::oid[]) clone, pg_partition_root(clone) root, pg_partition_tree(root)
WHERE isleaf AND relid NOT IN (SELECT relid FROM pglake.tables) AND relid <> ALL ($2::oid[])
"""
_INDEXED = """
SELECT DISTINCT indrelid::regclass::text AS name FROM pg_index
WHERE indrelid = ANY ($1::oid[]) AND indrelid IN (SELECT relid FROM pglake.tables) ORDER BY 1
"""

#: The purge that is under way, and the transaction of its last step.
_running: "tuple[_Purge, Steps, str] | None" = None


def _transaction() -> str:
    return str(postgres.value("SELECT pg_current_xact_id()"))


def start_purge(relid: str | None, wait: str | None) -> None:
    global _running
    if relid is None or wait is None:
        raise invalid('the table and "wait" must not be null')
    privileges.require_owner(int(relid))
    seconds = postgres.value("SELECT extract(epoch FROM $1::interval)::float8", wait)
    purge = _Purge(int(relid), seconds)
    _running = purge, purge.steps(), _transaction()


def continue_purge() -> list[int]:
    """The counts, once it is done. No file goes before the step that let go of it has committed."""
    global _running
    running, _running = _running, None
    sql = "SELECT pg_xact_status($1::xid8) = 'committed'"
    if not running or not postgres.value(sql, running[2]):
        raise invalid("this function is a step of lake_iceberg.purge", hint="Call that instead.")
    purge, steps, _ = running
    privileges.require_owner(purge.relid)
    for _ in steps:
        _running = purge, steps, _transaction()
        return []
    return [purge.done[name] for name in _COUNTS]


def _lock(relid: int) -> bool:
    """False if the table has been dropped."""
    postgres.rows("SELECT pglake.lock_for_maintenance($1::oid, true)", relid)
    catalog.forget(relid)
    return catalog.find(relid) is not None


def _latest_sequence(relid: int) -> int:
    latest = postgres.read_latest(
        lambda: sidecar.request("latest_snapshot", table=catalog.reference(relid), since=None)
    )
    return int(latest["sequence"])


def _request(op: str, uuid: str, location: str) -> Any:
    (seen,) = postgres.rows(_SEEN, uuid, location)
    seen["databases"] = json.loads(seen["databases"])
    return sidecar.request(op, writes=True, uuid=uuid, location=location, **seen)


def _rewrite(relation: str, timeouts_ms: Iterator[float]) -> bool:
    """As VACUUM FULL does."""
    postgres.rows("SELECT set_config('lock_timeout', $1, true)", str(int(next(timeouts_ms))))
    try:
        postgres.rows("SELECT pglake.rewrite_storage($1::regclass)", relation)
    except (plpy.spiexceptions.LockNotAvailable, plpy.spiexceptions.DeadlockDetected):
        return False
    return True


class _Purge:
    def __init__(self, relid: int, wait_seconds: float) -> None:
        self.relid, self._name = relid, pg_class.name_of(relid)
        #: For other transactions, each time that it waits.
        self._wait_seconds = wait_seconds
        self._members = postgres.rows(_MEMBERS, relid)
        self._relids = [row["relid"] for row in self._members]
        self._is_partitioned = any(row["relkind"] == "p" for row in self._members)
        #: Their indexes and statistics may tell of rows that they no longer have.
        self._clones = [
            each["relid"] for each in origins.descendants(self._relids) if each["relid"]
        ]
        self._tables = [row["relid"] for row in self._members if row["is_iceberg"]]
        if not (self._tables or self._is_partitioned):
            catalog.table(relid)
        for table in self._tables:
            catalog.require_managed(table)
        self._holders = Holders()
        #: By table: the snapshots that did not expire, and the first that its pipelines needed.
        self._kept: dict[int, dict[str, Any]] = {}
        self.done: Counter[str] = Counter()

    def steps(self) -> Steps:
        for move in postgres.rows(_MOVING, self._relids):
            self._holders.add("move", "", move["partition"])
        for relid in self._tables:
            if _lock(relid):
                buffers.publish_now(relid)
            yield
            if not self._must_wait_for_branch(relid):
                self.done["rewritten_files"] += yield from vacuum.rewrite_deleted_rows(relid)
            if _lock(relid):
                clean_from = _latest_sequence(relid)
                yield
                yield from self._until(partial(self._have_pipelines_run, relid, clean_from))
                self._forget_history(relid, clean_from)
            yield
        self._renew_statistics()
        last = _transaction()
        yield
        sql = "SELECT pglake.oldest_reader() > $1::xid8"
        if (yield from self._until(lambda: postgres.value(sql, last))):
            yield from self._delete_files()
            yield from self._rewrite_storage()
        else:
            self._holders.add_old_transactions(last)
        self._holders.require_none(self._name, [self.done[name] for name in _COUNTS])
        self._mention_others()

    def _until(self, is_done: Callable[[], object]) -> Generator[None, None, bool]:
        deadline = time.monotonic() + self._wait_seconds
        while not is_done():
            if time.monotonic() > deadline:
                return False
            postgres.rows("SELECT pg_sleep(0.2)")
            yield
        return True

    def _lock_timeouts_ms(self) -> Iterator[float]:
        """They grow, since a table that is never idle can be locked only by waiting in line."""
        timeout: float = _FIRST_LOCK_MS
        while True:
            yield timeout
            timeout = max(min(2 * timeout, 1000 * self._wait_seconds, 2**31 - 1), _FIRST_LOCK_MS)

    def _must_wait_for_branch(self, relid: int) -> bool:
        if not _lock(relid):
            return False
        names = postgres.read_latest(
            lambda: sidecar.request("branches_to_spare", table=catalog.reference(relid))
        )
        for name in names:
            self._holders.add("branch", name, relid)
        return bool(names)

    def _have_pipelines_run(self, relid: int, sequence: int) -> bool:
        return not postgres.value(_IS_AWAITED, relid, sequence, self._wait_seconds)

    def _forget_history(self, relid: int, clean_from: int) -> None:
        if not _lock(relid):
            return
        pointer = pointers.locked_pointer(relid)
        reply = pointers.request_version("forget_history", pointer, clean_from=clean_from)
        self._kept[relid] = {
            "spared": reply["spared"],
            "needed_sequence": pointer["needed_sequence"],
        }
        if reply["published"]:
            pointers.move_pointer(relid, reply["published"])
            self.done["expired_snapshots"] += reply["snapshots"]
            sql = (
                f"UPDATE pglake.deletion_queue SET orphaned_at = {_LONG_AGO} WHERE uuid = $1::uuid"
            )
            postgres.rows(sql, catalog.table(relid).definition["uuid"])

    def _renew_statistics(self) -> None:
        if tables := postgres.value(_FORGET_STATISTICS, self._relids + self._clones):
            postgres.execute(f"ANALYZE {tables}")

    def _delete_files(self) -> Steps:
        """Dropped clones go first, since they keep the files of the others."""
        relatives = origins.descendants(self._relids)
        dropped = [each for each in relatives if not each["relid"]]
        for table in dropped:
            self._purge_dropped_table(table)
            yield
        for relid in self._tables:
            if _lock(relid):
                self._delete_files_of(relid)
            yield
        for clone in relatives:
            if clone["relid"]:
                postgres.read_latest(partial(self._examine_clone, clone))
        if self._is_partitioned:
            for clone in postgres.rows(_WITH_HEAP_PARTITIONS, self._clones, self._relids):
                self._holders.add("heap clone", pg_class.name_of(clone["root"]), self.relid)
        for table in dropped:
            self._examine_location(table["uuid"], table["location"], None)
        for relid in filter(catalog.find, self._tables):
            postgres.read_latest(partial(self._examine_snapshots, relid))
            definition = catalog.table(relid).definition
            self._examine_location(definition["uuid"], definition["location"], relid)
        yield

    def _clear_the_gone(self, uuid: str, location: str) -> None:
        self.done["deleted_files"] += _request("clear_the_gone", uuid, location)

    def _purge_dropped_table(self, table: postgres.Row) -> None:
        self._clear_the_gone(table["uuid"], table["location"])
        if table["uuid"] in deletion.dropped_tables():
            sql = f"UPDATE pglake.dropped_tables SET dropped_at = {_LONG_AGO} WHERE uuid = $1::uuid"
            postgres.rows(sql, table["uuid"])
            self.done["deleted_files"] += len(deletion.purge_dropped_table(table["uuid"]))
            self.done["dropped_tables"] += table["uuid"] not in deletion.dropped_tables()
        self._holders.add_if_restorable(table["uuid"])

    def _delete_files_of(self, relid: int) -> None:
        definition = catalog.table(relid).definition
        self._clear_the_gone(definition["uuid"], definition["location"])
        deletion.queue_orphans(relid, only_if_written=False)
        sql = f"""UPDATE pglake.deletion_queue SET orphaned_at = {_LONG_AGO}
                  WHERE uuid = $1::uuid AND xid = '0'"""
        postgres.rows(sql, definition["uuid"])
        self.done["deleted_files"] += len(deletion.delete_all_due(relid))
        retained_bytes.measure(relid)
        for source in origins.sources(definition["uuid"]):
            self._clear_the_gone(source["uuid"], "")

    def _examine_clone(self, clone: postgres.Row) -> None:
        source = catalog.reference(clone["source"]) if clone["source"] else None
        own = catalog.reference(clone["relid"])
        self._holders.examined.add(clone["location"])
        has_earlier_files = postgres.value(_QUEUED_DATA, clone["uuid"], clone["source"])
        if has_earlier_files or sidecar.request("clone_has_other_rows", table=source, clone=own):
            self._holders.add("clone", pg_class.name_of(clone["relid"]), self.relid)

    def _examine_snapshots(self, relid: int) -> None:
        table = catalog.reference(relid)
        for kind, name in sidecar.request("find_keepers", table=table, **self._kept[relid]):
            self._holders.add(kind, name, relid)

    def _examine_location(self, uuid: str, location: str, relid: int | None) -> None:
        self._clear_the_gone(uuid, location)
        remains = _request("find_remains", uuid, location)
        deletion.dequeue(uuid, remains["gone"])
        for kind, name in remains["holders"]:
            self._holders.add(kind, name, relid or self.relid)

    def _rewrite_storage(self) -> Steps:
        """Of heap partitions, of indexes, and of the catalogs that have had the table's values."""
        heaps = [row for row in self._members if row["relkind"] == "r" and not row["is_iceberg"]]
        indexed = postgres.rows(_INDEXED, self._tables + self._clones)
        stored = [row["name"] for row in (*heaps, *indexed)]
        for relation in (*stored, *_CATALOGS):
            if not (yield from self._until(partial(_rewrite, relation, self._lock_timeouts_ms()))):
                self._holders.add("busy", relation)
            yield
        for row in self._members:
            if row["relkind"] == "f":
                self._holders.add("foreign", "", row["relid"])

    def _mention_others(self) -> None:
        uuids = [table.definition["uuid"] for table in map(catalog.find, self._tables) if table]
        if names := {each["name"] for uuid in uuids for each in origins.sources(uuid)} - {None}:
            plpy.warning(
                f'"{self._name}" is a clone of {", ".join(sorted(names))},'
                " which keeps its own rows",
                hint="Delete them there too, and purge that table.",
            )
        sql = """SELECT string_agg(application_name, ', ') FROM pg_stat_replication
                 JOIN pg_stat_activity a USING (pid, application_name) WHERE a.datid IS NULL"""
        if standbys := postgres.value(sql):
            plpy.warning(
                f"the caches of these standbys may have deleted rows: {standbys}",
                hint="Stop each, and remove the folder pgsql_tmp_pglake in its data directory.",
            )
