"""The background job that publishes a buffered table's rows."""

from pglake.backend import jobs, options, postgres


def follow_option(relid: int, flush_interval: str | None) -> None:
    if flush_interval is None:
        jobs.unschedule(flush, relid)
    else:
        # Half, so that a row which just missed a run is still published within the interval.
        every = f"{(options.seconds_of(flush_interval) or 0) / 2} seconds"
        jobs.schedule(flush, relid, every, first_in=every)


def flush(relid: str) -> None:
    sql = "SELECT lake_iceberg.flush(relid) FROM pglake.buffers WHERE relid = $1::oid LIMIT 1"
    postgres.rows(sql, relid)
