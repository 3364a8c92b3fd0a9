"""A sync's subscription, and which tables it applies changes to.

ALTER SUBSCRIPTION ... REFRESH cannot run in a transaction, and cannot copy one table again. So the
tables' rows in pg_subscription_rel are written here, as that command would write them.
"""

from pathlib import Path

from pglake.backend.runtime import postgres
from pglake.backend.runtime.calls import call
from pglake.backend.runtime.roles import run_as, run_as_caller
from pglake.backend.sync import source
from pglake.backend.sync.obstacles import obstacle

_FIND = """
SELECT y.oid::int8, subconninfo AS address
FROM pglake.sync_subscriptions y JOIN pg_subscription USING (oid) WHERE name = $1
"""
_SET_ADDRESS = """
UPDATE pg_subscription SET subconninfo = pglake.source_address()
WHERE oid = $1::oid AND subconninfo <> pglake.source_address()
"""
#: Postgres starts them again.
_END_WORKERS = """
SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_subscription
WHERE subid = $1::oid AND pid IS NOT NULL AND (relid IS NULL AND $3::bool OR relid = $2::oid)
"""
_DROP_ORIGIN = """
SELECT pg_replication_origin_drop(roname) FROM pg_replication_origin
WHERE roname = format('pg_%s_%s', $1, $2)
"""
#: Where sql/hooks/sync/worker_failures.c writes.
_FAILURES = Path("pgsql_tmp_pglake")


class Subscription:
    def __init__(self, sync: postgres.Row, found: postgres.Row) -> None:
        self._sync, self.name = sync["name"], sync["subscription"]
        self.oid: int = found["oid"]
        self.address: str = found["address"]

    def set_address(self, address: str) -> None:
        """Not by ALTER SUBSCRIPTION, whose text could be logged."""
        with source.in_hand(address):
            postgres.rows(_SET_ADDRESS, self.oid)
        self.address = address

    def enable(self) -> None:
        run_as_caller(f"ALTER SUBSCRIPTION {self.name} ENABLE")

    def drop(self) -> None:
        """Its slot stays on the source."""
        for change in ("DISABLE", "SET (slot_name = NONE)"):
            run_as_caller(f"ALTER SUBSCRIPTION {self.name} {change}")
        for relid in self.states():
            self.remove_table(relid)
        run_as_caller(f"DROP SUBSCRIPTION {self.name}")
        self.forget_failure(0)

    def states(self) -> dict[int, str]:
        """By table, its srsubstate."""
        sql = "SELECT srrelid::int8, srsubstate FROM pg_subscription_rel WHERE srsubid = $1::oid"
        return {row["srrelid"]: row["srsubstate"] for row in postgres.rows(sql, self.oid)}

    def _end_workers(self, relid: int, *, also_apply: bool) -> None:
        postgres.rows(_END_WORKERS, self.oid, relid, also_apply)

    def add_table(self, relid: int) -> None:
        """Postgres then copies it, and applies the changes from that moment on.

        A worker that began just before the table's removal committed would mark this copy as done.
        """
        self._end_workers(relid, also_apply=False)
        self.forget_failure(relid)
        sql = "INSERT INTO pg_subscription_rel VALUES ($1::oid, $2::oid, 'i', NULL)"
        postgres.rows(sql, self.oid, relid)

    def remove_table(self, relid: int) -> None:
        """Its changes are skipped from now on.

        A worker remembers that a table is ready, so it must end. The table's lock keeps the next
        one from learning that before this transaction commits.
        """
        self._end_workers(relid, also_apply=True)
        sql = "SELECT pglake.take_lock('pg_class', $1::oid, 0, 'ShareRowExclusiveLock')"
        postgres.rows(sql, relid)
        sql = "DELETE FROM pg_subscription_rel WHERE srsubid = $1::oid AND srrelid = $2::oid"
        postgres.rows(sql, self.oid, relid)
        self._end_workers(relid, also_apply=True)
        postgres.rows(_DROP_ORIGIN, self.oid, relid)
        self.forget_failure(relid)

    def progress(self) -> postgres.Row:
        sql = "SELECT applied_lsn, received_lsn FROM pglake.sync_subscriptions WHERE name = $1"
        return postgres.rows(sql, self._sync)[0]

    def has_applied(self, lsn: str) -> bool:
        sql = "SELECT applied_lsn >= $2::pg_lsn FROM pglake.sync_subscriptions WHERE name = $1"
        return bool(postgres.value(sql, self._sync, lsn))

    def failure_file(self, relid: int) -> Path:
        """Of a table's copy, or with 0 of the worker that applies changes."""
        return _FAILURES / f"failure_{self.oid}_{relid}"

    def forget_failure(self, relid: int) -> None:
        self.failure_file(relid).unlink(missing_ok=True)


def find(sync: postgres.Row) -> Subscription | None:
    found = postgres.rows(_FIND, sync["name"])
    return Subscription(sync, found[0]) if found else None


def of(sync: postgres.Row) -> Subscription:
    if subscription := find(sync):
        return subscription
    raise obstacle(
        f"subscription {sync['subscription']} does not exist in this database",
        "Remove the sync with lake.drop_sync(), and create it again.",
    )


def create(sync: postgres.Row, address: str) -> None:
    """Disabled, until it has a slot. Without streaming, transactions arrive in commit order."""
    name = sync["subscription"]
    sql = f"""CREATE SUBSCRIPTION {name} CONNECTION '' PUBLICATION {name}
              WITH (connect = false, streaming = off)"""
    run_as(call.user, sql, settings={"client_min_messages": "error"})
    of(sync).set_address(address)
