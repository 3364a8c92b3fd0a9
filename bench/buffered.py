"""Tables with a flush_interval: the cost of one row, and a steady stream of batches."""

import time

from bench.small import COLUMNS, insert_into, mean_time

INSERTS = 2000
ROWS_A_SECOND = 100_000
BATCH = 1000
SECONDS = 300
BUFFERED = "USING iceberg WITH (flush_interval = '10s')"
STATE = """
SELECT coalesce(sum(row_count), 0),
       coalesce(extract(epoch FROM clock_timestamp() - min(oldest)), 0),
       pg_total_relation_size('pglake.row_changes') >> 20, (SELECT count(*) FROM lake_table.files)
FROM lake_table.buffers
"""


def buffered_insert(bench):
    with bench.database() as db:
        db.execute(f"CREATE TABLE lake {COLUMNS} {BUFFERED}; CREATE TABLE heap {COLUMNS}")
        # In turns, since the time of a log flush drifts.
        rounds = [
            [mean_time(db, insert_into(table), INSERTS // 10) for table in ("lake", "heap")]
            for _ in range(10)
        ]
        ours, baseline = (sum(means) / len(rounds) for means in zip(*rounds, strict=True))
        bench.report("One-row INSERT, buffered", ours, baseline, "heap", 1.5)


def buffered_stream(bench):
    """Below scale 1, the stream is shorter."""
    seconds = max(int(SECONDS * min(bench.scale, 1)), 1)
    batch = f"INSERT INTO lake SELECT n, md5(n::text) FROM generate_series(1, {BATCH}) n"
    with bench.database() as db:
        db.execute(f"CREATE TABLE lake {COLUMNS} {BUFFERED}")
        start, states = time.perf_counter(), []
        for second in range(1, seconds + 1):
            for _ in range(ROWS_A_SECOND // BATCH):
                db.execute(batch)
            states.append(db.execute(STATE).fetchone())
            time.sleep(max(start + second - time.perf_counter(), 0))
        rate = seconds * ROWS_A_SECOND / (time.perf_counter() - start)
        rows, lag, megabytes, files = map(max, zip(*states, strict=True))
        bench.note(
            f"Buffered stream, {seconds} s",
            f"{rate:,.0f} rows/s; at most {rows:,} rows and {megabytes} MB of buffer, "
            f"{lag:.1f} s of lag, {files} files",
            f"{ROWS_A_SECOND:,} rows/s",
        )
        if db.execute("SELECT count(*) FROM lake").fetchone() != (seconds * ROWS_A_SECOND,):
            bench.fault("the buffered stream lost or doubled rows")
