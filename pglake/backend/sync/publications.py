"""What a sync keeps on its source: a publication and a slot, both of the subscription's name.

None of this is undone when the transaction here aborts, so each step can be repeated.
"""

from plpy import quote_literal

from pglake.backend.runtime import postgres
from pglake.backend.sync.obstacles import obstacle
from pglake.backend.sync.source import LONG_SECONDS, Source
from pglake.backend.sync.subscriptions import Subscription

_STATE = """
SELECT json_build_object(
    'version', current_setting('server_version_num')::int, 'lsn', pg_current_wal_flush_lsn(),
    'published', (SELECT ARRAY(SELECT json_build_array(prrelid::int8, prrelid::regclass)
                               FROM pg_publication_rel WHERE prpubid = p.oid)
                  FROM pg_publication p WHERE pubname = '{name}'),
    'has_slot', bool_or(slot_name = '{name}' AND wal_status <> 'lost'),
    'confirmed_lsn', min(confirmed_flush_lsn - '0/0') FILTER (WHERE slot_name = '{name}'),
    'retained_wal', max(pg_current_wal_flush_lsn() - restart_lsn),
    'copy_slots', array_agg(slot_name) FILTER (WHERE slot_name <> '{name}'),
    'idle_slots', array_agg(slot_name) FILTER (WHERE slot_name <> '{name}' AND NOT active))
FROM pg_replication_slots WHERE {ours}
"""
START_OVER = "To copy every table again, run pglake sync --copy-again, or lake.copy_again(name)."


def table_of(copy_slot: str) -> int:
    return int(copy_slot.split("_")[3])


class Publication:
    def __init__(self, source: Source, subscription: Subscription) -> None:
        self._source, self.name = source, subscription.name
        system = postgres.value("SELECT system_identifier FROM pg_control_system()")
        #: Postgres gives each table's copy a slot of its own.
        copies = f"pg\\_{subscription.oid}\\_sync\\_%\\_{system % 2**64}"
        self._ours = f"(slot_name = '{self.name}' OR slot_name LIKE {quote_literal(copies)})"

    def state(self) -> postgres.Row:
        found: postgres.Row = self._source.json(_STATE.format(name=self.name, ours=self._ours))
        return found

    def create(self, *, keeps_deleted: bool) -> None:
        """The slot waits for open transactions. On one server, that would include a writing one
        of ours."""
        state = self.state()
        if state["published"] is None:
            changes = "insert, update" if keeps_deleted else "insert, update, delete, truncate"
            self._source.value(
                f"""CREATE PUBLICATION {self.name}
                    WITH (publish = '{changes}', publish_via_partition_root = true)"""
            )
        if state["confirmed_lsn"] is None:
            self._source.value(
                f"""SET LOCAL lock_timeout = 0;
                    SELECT pg_create_logical_replication_slot('{self.name}', 'pgoutput')""",
                seconds=LONG_SECONDS,
            )

    def require_intact(self, state: postgres.Row) -> None:
        if not state["has_slot"]:
            message = f"the source has dropped slot {self.name} or its WAL, so changes are lost"
            raise obstacle(message, START_OVER)
        if state["published"] is None:
            raise obstacle(f"the source has dropped publication {self.name}", START_OVER)

    def add(self, table: str) -> None:
        self._source.value(f"ALTER PUBLICATION {self.name} ADD TABLE ONLY {table}")

    def remove(self, table: str) -> None:
        self._source.value(f"ALTER PUBLICATION {self.name} DROP TABLE ONLY {table}")

    def drop_abandoned_slots(self, state: postgres.Row, being_copied: set[int]) -> None:
        for slot in state["idle_slots"] or ():
            if table_of(slot) not in being_copied:
                self._source.value(f"SELECT pg_drop_replication_slot({quote_literal(slot)})")

    def drop(self) -> None:
        """The workers have ended, but the source may not have noticed."""
        slots = f"FROM pg_replication_slots WHERE {self._ours}"
        for _ in range(100):
            if not self._source.value(
                f"SELECT pg_terminate_backend(active_pid) {slots} AND active"
            ):
                break
            postgres.rows("SELECT pg_sleep(0.1)")
        self._source.value(f"SELECT pg_drop_replication_slot(slot_name) {slots}")
        self._source.value(
            f"SET LOCAL lock_timeout = '20s'; DROP PUBLICATION IF EXISTS {self.name}"
        )
