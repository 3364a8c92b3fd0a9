"""Waiting for a sync, and comparing its two sides."""

from support.queries import column, rows, texts
from support.waiting import wait_until

#: Postgres waits five seconds before it starts a replication worker again.
QUICK_RESTARTS = {"wal_retrieve_retry_interval": "100ms"}


def create_sync(lake, url, **options):
    options = {"every": "1s"} | options
    named = "".join(f", {name} => %({name})s" for name in options)
    query = f"SELECT lake.create_sync(%(url)s{named})"
    return lake.execute(query, {"url": url, **options}).fetchone()[0]


def await_check(lake, seconds=60):
    """Until a check that began after this call has ended, and has left nothing to do."""
    [now] = column(lake, "SELECT now()")
    query = """SELECT bool_and(checked_at > %s AND state IN ('following', 'incomplete'))
                      AND NOT EXISTS (SELECT FROM lake.synced_tables WHERE state = 'checking')
               FROM lake.syncs"""

    def is_settled():
        lake.execute("UPDATE pglake.jobs SET due_at = now() WHERE task = 'sync' AND worker IS NULL")
        lake.execute("SELECT pglake.wake_scheduler(), pg_sleep(0.1)")
        return column(lake, query, now) == [True]

    try:
        wait_until(is_settled, seconds)
    except AssertionError:
        raise AssertionError(rows(lake, "TABLE lake.syncs"), states(lake)) from None


def catch_up(source, lake, seconds=60):
    await_check(lake, seconds)
    [mark] = column(source, "SELECT pg_logical_emit_message(true, 'test', '')")
    query = "SELECT bool_and(applied_lsn >= %s) FROM pglake.sync_subscriptions"
    wait_until(lambda: column(lake, query, mark) == [True], seconds)
    await_check(lake, seconds)


def states(lake):
    return dict(rows(lake, "SELECT table_name, state FROM lake.synced_tables"))


def _columns(db, table):
    query = """SELECT quote_ident(attname), format_type(atttypid, atttypmod) FROM pg_attribute
               WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped"""
    return dict(db.execute(query, [table]))


def differences(source, lake, table, copy=None):
    columns = _columns(source, table)
    if columns != (here := _columns(lake, copy or table)):
        return sorted(columns.items() ^ here.items())
    query = f"(SELECT {', '.join(columns)} FROM "
    theirs, ours = texts(source, f"{query}{table})"), texts(lake, f"{query}{copy or table})")
    return [] if theirs == ours else sorted({*theirs} ^ {*ours})[:5] or [len(theirs), len(ours)]


def assert_in_step(source, lake, *tables):
    catch_up(source, lake)
    for table in tables:
        assert differences(source, lake, table) == [], table
