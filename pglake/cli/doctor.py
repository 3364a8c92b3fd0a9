"""Checks an installation, and says how to put right what it finds. It changes nothing."""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import psycopg
from psycopg import Connection

from pglake.cli.databases import Databases


class Finding(NamedTuple):
    #: "ok", "warning" or "error"; or "database", to say which one the next findings are about.
    level: str
    message: str
    fix: str = ""


class Check(NamedTuple):
    """Each row of `query` is a finding, whose values fill in the two texts."""

    subject: str
    level: str
    query: str
    message: str
    fix: str


#: Each needs those before it, here and in the next list.
SERVER_ESSENTIALS = [
    Check(
        "the role may see everything",
        "error",
        "SELECT current_user FROM pg_roles WHERE rolname = current_user AND NOT rolsuper",
        'role "{}" is not a superuser',
        "Connect as one.",
    ),
    Check(
        "the extension and PL/Python are installed",
        "error",
        """SELECT unnest(ARRAY['pglake', 'plpython3u'])
           EXCEPT SELECT name FROM pg_available_extensions""",
        "extension {} is not installed on the server",
        "Install your system's package of PL/Python, and run `pglake install` there.",
    ),
    Check(
        "the library is loaded",
        "error",
        "SELECT WHERE NOT EXISTS (SELECT FROM pg_settings WHERE name = 'pglake.python')",
        "the server has not loaded pglake",
        "Add pglake to shared_preload_libraries, and restart the server.",
    ),
]
DATABASE_ESSENTIALS = [
    Check(
        "the database has the extension",
        "error",
        """SELECT current_database()
           WHERE NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'pglake')""",
        'database "{}" does not have the extension',
        "Run CREATE EXTENSION pglake CASCADE in it.",
    ),
    Check(
        "the server runs the version that is installed",
        "error",
        """SELECT default_version, pglake.library_version() FROM pg_available_extensions
           WHERE name = 'pglake' AND default_version <> pglake.library_version()""",
        "version {} is installed, but the server still runs {}",
        "Restart the server.",
    ),
    Check("the backend's Python works", "error", "SELECT WHERE lake.version() IS NULL", "", ""),
    Check(
        "the sidecar answers", "error", "SELECT FROM lake_engine.cache HAVING count(*) = 0", "", ""
    ),
]

_SETTING = "SELECT setting FROM pg_settings WHERE name = '{}' AND {}"

ADVICE = [
    Check(
        "new tables go outside the data directory",
        "warning",
        _SETTING.format("pg_lake_iceberg.default_location_prefix", "setting = ''"),
        "new tables go in the data directory, which a standby or an upgrade does not share",
        "Set pg_lake_iceberg.default_location_prefix to a bucket, or to a folder elsewhere.",
    ),
    Check(
        "autovacuum is on",
        "warning",
        _SETTING.format("pg_lake_iceberg.autovacuum", "setting = 'off'"),
        "Iceberg tables are not maintained in the background",
        "Set pg_lake_iceberg.autovacuum = on, or schedule VACUUM (ICEBERG).",
    ),
    Check(
        "files outlive their last use",
        "warning",
        _SETTING.format("pg_lake_engine.orphaned_file_retention_period", "setting::int < 86400"),
        "files are deleted {} seconds after their last use, so an older backup cannot be restored",
        "Raise pg_lake_engine.orphaned_file_retention_period above the age of your oldest backup.",
    ),
    Check(
        "there is room for background workers",
        "warning",
        """SELECT setting, needed FROM pg_settings,
               (SELECT current_setting('pglake.max_job_workers')::int + 5 AS needed) n
           WHERE name = 'max_worker_processes' AND setting::int < needed""",
        "max_worker_processes is {}, which may keep pglake's jobs from running",
        "Raise it to at least {1}, and restart the server.",
    ),
    Check(
        "background jobs succeed",
        "error",
        "SELECT task, subject, failures, error FROM pglake.jobs WHERE failures > 0",
        "job {}({}) has failed {} times: {}",
        "Remove the cause. The job is tried again by itself.",
    ),
    Check(
        "pipelines have set no file aside",
        "error",
        """SELECT quote_literal(pipeline), count(*), min(path || ': ' || error)
           FROM lake.bad_files GROUP BY pipeline""",
        "pipeline {} has set {} files aside, such as {}",
        "See lake.bad_files. Repair or remove them, and call lake.retry_files({}).",
    ),
    Check(
        "syncs follow all their tables",
        "error",
        "SELECT name, error FROM lake.syncs WHERE error IS NOT NULL",
        "sync {}: {}",
        "Remove the cause. lake.synced_tables has each table's state.",
    ),
    Check(
        "syncs keep up with their sources",
        "warning",
        """SELECT name, state, date_trunc('second', lag), pg_size_pretty(retained_wal)
           FROM lake.syncs WHERE lag > '5 min' OR retained_wal > 2 ^ 32 OR state = 'paused'""",
        "sync {} is {}, {} behind, and its source retains {} of WAL for it",
        "Run `pglake sync` again to resume it, or with --stop to free the WAL.",
    ),
    Check(
        "syncs check their sources",
        "warning",
        "SELECT name, checked_at FROM lake.syncs WHERE checked_at < now() - interval '10 min'",
        "sync {} has not checked its source's schema since {}",
        "See pglake.max_job_workers, and the job workers in pg_stat_activity.",
    ),
    Check(
        "old partitions are moved to Iceberg",
        "error",
        "SELECT parent::text, error FROM lake.tierings WHERE error IS NOT NULL",
        "tiering of {}: {}",
        "Remove the cause. The partition is tried again by itself.",
    ),
    Check(
        "no table has piled up small files",
        "warning",
        """SELECT table_name::text, small_files + delete_files FROM lake_table.health
           WHERE small_files + delete_files > 1000""",
        "table {} has {} small files and delete files",
        "Run VACUUM {}. If they stay, use fewer partitions; if they return, set flush_interval.",
    ),
    Check(
        "no table retains files",
        "ok",
        """SELECT pg_size_pretty(sum(retained_bytes) OVER ()), pg_size_pretty(sum(bytes) OVER ()),
                  table_name::text, pg_size_pretty(retained_bytes)
           FROM lake_table.health ORDER BY retained_bytes DESC LIMIT 1""",
        "tables retain {} for history and backups, beside {} of live files; {} retains most, {}",
        "",
    ),
    Check(
        "no files are kept for another copy",
        "warning",
        "SELECT table_name::text, held_files FROM lake_table.health WHERE held_files > 0",
        "table {} keeps {} files that another copy of this database may need",
        "In the copy, run lake_engine.adopt_files() if it has replaced the original, and else"
        " lake_engine.fork_files().",
    ),
]

_STORE_FIX = "Check the URL, and the AWS_* variables or lake.set_credentials() on this server."


def _failure(subject: str, error: psycopg.Error, fix: str) -> Finding:
    reason = error.diag.message_primary or str(error)
    return Finding(
        "error", f"cannot confirm that {subject}: {reason}", error.diag.message_hint or fix
    )


def _run(db: Connection, check: Check) -> list[Finding]:
    try:
        rows = db.execute(check.query).fetchall()
    except psycopg.Error as error:
        return [_failure(check.subject, error, "The server log has more.")]
    found = [Finding(check.level, check.message.format(*r), check.fix.format(*r)) for r in rows]
    return found or [Finding("ok", check.subject)]


def _check_stores(db: Connection) -> Iterator[Finding]:
    probes = db.execute(
        """SELECT 'the default location can be listed', 'SELECT count(*) FROM lake_file.list(%s)',
                  rtrim(setting, '/') || '/pglake-doctor/*'
           FROM pg_settings WHERE name = 'pg_lake_iceberg.default_location_prefix' AND setting <> ''
           UNION ALL
           SELECT format('table %s has its metadata', relid::regclass), 'SELECT lake_file.size(%s)',
                  version
           FROM pglake.pointers WHERE version IS NOT NULL"""
    ).fetchall()
    failures = []
    for subject, query, url in probes:
        try:
            db.execute(query, [url])
        except psycopg.Error as error:
            failures.append(_failure(subject, error, _STORE_FIX))
    yield from failures or [Finding("ok", "the default location and every table can be reached")]


def _passes(db: Connection, checks: list[Check]) -> Generator[Finding, None, bool]:
    for check in checks:
        yield from (findings := _run(db, check))
        if findings[0].level != "ok":
            return False
    return True


def _examine_database(db: Connection) -> Iterator[Finding]:
    if (yield from _passes(db, DATABASE_ESSENTIALS)):
        yield from _check_stores(db)
        for check in ADVICE:
            yield from _run(db, check)


def examine(first: Connection, databases: Databases) -> Iterator[Finding]:
    if not (yield from _passes(first, SERVER_ESSENTIALS)):
        return
    has_any = False
    for name, db in databases:
        yield Finding("database", name)
        if isinstance(db, psycopg.Error):
            yield Finding("warning", f"not checked: {db}", "Let this role connect to it.")
        else:
            has_any = True
            yield from _examine_database(db)
    if not has_any:
        yield from _examine_database(first)
