"""The background job that publishes a buffered table's rows."""

from pglake.backend.runtime import jobs, postgres
from pglake.backend.tables import catalog, options


def schedule_flushes(relid: int, flush_interval: str | None) -> None:
    if flush_interval is None:
        jobs.unschedule("flush", relid)
    else:
        # Half, so that a row which just missed a run is still published within the interval.
        every = f"{(options.seconds_of(flush_interval) or 0) / 2} seconds"
        jobs.schedule("flush", relid, every, first_in=every)


def publish_now(relid: int) -> None:
    """Committed changes, for a caller that has locked the table."""
    catalog.require_no_pending(relid)
    postgres.rows("SELECT pglake.publish_buffer($1::oid)", relid)


def flush(relid: str) -> None:
    """A busy table is left for the next run: its writer may want the lock that this one holds."""
    table = catalog.find(int(relid))
    is_free = postgres.value(
        """SELECT pglake.take_lock('pg_class', relid, 0, 'RowExclusiveLock', wait => false)
                  AND (NOT $2::bool
                       OR pglake.take_lock('pg_class', relid, 3, 'ExclusiveLock', wait => false))
                  AND pglake.lock_for_removal(relid, wait => false)
           FROM pglake.buffers WHERE relid = $1::oid LIMIT 1""",
        relid,
        bool(table and table.is_attached),
    )
    if is_free:
        postgres.rows("SELECT lake_iceberg.flush($1::oid)", relid)
