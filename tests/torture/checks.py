"""What must hold once the faults have stopped. Each check yields its findings."""

import re
from collections import Counter

from support.files import NO_RETENTION, location, referenced
from support.indexes import index_faults
from support.queries import column
from support.readers import read_with_pyiceberg
from support.waiting import wait_until

from pglake_sidecar.metadata.file_names import is_ours
from torture.workload import BATCH_ROWS, CONTESTED, COPY, JOURNALS, KEYED, LOOKUPS, ROLLUP, TWINS

TABLES = [*TWINS, *JOURNALS, COPY]


def _rows(db, table):
    return Counter(db.execute(f"SELECT * FROM {table}").fetchall())


def commits(db, report):
    batches = Counter(b for table in JOURNALS for b in column(db, f"SELECT batch FROM {table}"))
    if lost := report.acknowledged - batches.keys():
        yield f"acknowledged commits are lost: {sorted(lost)}"
    if undead := report.rolled_back & batches.keys():
        yield f"transactions that failed are there: {sorted(undead)}"
    if broken := [batch for batch, rows in batches.items() if rows != BATCH_ROWS]:
        yield f"batches are there in part or twice: {broken}"


def background_jobs(db):
    """They catch up by themselves."""
    behind = """SELECT FROM lake.pipelines WHERE (complete_at > %s) IS NOT TRUE
                UNION ALL SELECT FROM pglake.buffers"""
    now = column(db, "SELECT now()")
    wait_until(lambda: not db.execute(behind, now).rowcount, 120)
    if _rows(db, COPY) != _rows(db, "journal"):
        yield "the pipeline has not passed on each row once"
    if _rows(db, "totals") != _rows(db, f"({ROLLUP.replace('parted', 'heap.parted')}) t"):
        yield "the rollup differs from its query"


def contents(db):
    for table in TABLES:
        rows = _rows(db, table)
        if table in TWINS and rows != _rows(db, f"heap.{table}"):
            yield f"{table} differs from its heap twin"
        outside = read_with_pyiceberg(db, table).to_pylist()
        if rows != Counter(tuple(row.values()) for row in outside):
            yield f"pyiceberg reads other rows from {table}"


def indexes(db):
    for table in [*KEYED, *CONTESTED]:
        yield from index_faults(db, table, LOOKUPS)
    for table in CONTESTED:
        if column(db, f"SELECT sum(amount) FROM {table}") != [0]:
            yield f"{table} has lost an update"


def files(db, minio, prefix):
    """VACUUM leaves what the tables need and no more, but for what pyiceberg wrote in vain."""
    db.execute(NO_RETENTION)
    problems = []

    def is_tidy():
        # A file stays for as long as any transaction might see it, a background job's too.
        db.execute("VACUUM (ICEBERG)")
        needed = set().union(*(referenced(db, table) for table in TABLES))
        stored = {url for url in minio.urls(prefix) if not url.endswith(".stamp")}
        shared = location(db, "open_journal")
        orphans = {url for url in stored - needed if is_ours(url) or not url.startswith(shared)}
        problems[:] = [f"missing: {url}" for url in needed - stored]
        problems.extend(f"orphan: {url}" for url in orphans)
        return not problems

    if not any(is_tidy() for _ in range(10)):
        yield from problems


def leftovers(cluster):
    drafts = cluster.data_directory / "pgsql_tmp_pglake/files/drafts"
    try:
        wait_until(lambda: not any(drafts.iterdir()), 20)
    except AssertionError:
        yield f"the sidecar has left {len([*drafts.iterdir()])} temporary files"


def server_log(cluster):
    """No process has ended but by the run's signal, and no job has met a missing file or a bug."""
    bad = r"terminated by signal (?!9)|process exited with exit code|PANIC|(XX...|58P01) ERROR"
    yield from filter(re.compile(bad).search, cluster.log().splitlines())
