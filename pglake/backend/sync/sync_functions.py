"""The SQL functions that create, verify and remove syncs. Like a subscription on Postgres 15, a
sync is for superusers: it connects from the server, and writes without the tables' privileges."""

import json
import re
from collections.abc import Iterator
from secrets import token_hex

import plpy

from pglake.backend.access.privileges import require_superuser
from pglake.backend.runtime import jobs, postgres
from pglake.backend.runtime.calls import call
from pglake.backend.sync import obstacles, shapes, subscriptions, synced_tables, watch
from pglake.backend.sync.comparison import Comparison
from pglake.backend.sync.obstacles import obstacle
from pglake.backend.sync.publications import Publication
from pglake.backend.sync.source import Source, connected
from pglake.backend.tables import options
from pglake.errors import LakeError, SqlState, invalid, unsupported

_DEFINE = """
INSERT INTO pglake.syncs
    (name, owner, subscription, source, source_id, keeps_deleted, flush_interval)
VALUES ($1, $2::oid, $3, '', $4, $5::bool, '10s')
"""
_EXTEND = """
UPDATE pglake.syncs
SET source = $2, flush_interval = coalesce($3, flush_interval),
    checked_at = NULL, check_error = NULL,
    has_everything = has_everything OR cardinality($4::text[] || $5::text[]) = 0,
    tables = ARRAY(SELECT DISTINCT unnest(tables || $4::text[])),
    schemas = ARRAY(SELECT DISTINCT unnest(schemas || $5::text[])),
    excluded = ARRAY(SELECT unnest(excluded) EXCEPT SELECT unnest($4::text[])
                     UNION SELECT unnest($6::text[]))
WHERE name = $1
"""
_FIND_TABLES = """
SET LOCAL search_path = "$user", public;
SELECT coalesce(json_object_agg(given, (
    SELECT json_build_array(format('%I.%I', nspname, relname),
                            relkind IN ('r', 'p') AND NOT relispartition)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = to_regclass(given))), '{{}}')
FROM unnest({}) given
"""
_FIND_SCHEMAS = "SELECT to_json({}::regnamespace[]::text[])"
_TABLE = """
SELECT name, relid::int8, shape::text, state
FROM pglake.synced_tables t JOIN lake.synced_tables v ON v.sync = t.sync AND table_name = name
WHERE t.sync = $1 AND ($2 IS NULL OR name = $2) ORDER BY name
"""
_NAME = """
SELECT format('%I.%I', coalesce(parts[cardinality(parts) - 1], 'public'), parts[cardinality(parts)])
FROM parse_ident($1) parts
"""


def _texts(array: str | None) -> list[str]:
    texts = postgres.value("SELECT ARRAY(SELECT unnest($1::text[]))", array)
    if None in texts:
        raise invalid("a name cannot be null")
    return list(texts)


def _existing(name: str | None) -> postgres.Row:
    require_superuser("manage a sync")
    if sync := watch.locked(name or ""):
        return sync
    raise LakeError(SqlState.UNDEFINED_OBJECT, f'sync "{name}" does not exist')


def _check_soon(name: str, every: str | None = None) -> None:
    sql = "SELECT every::text FROM pglake.jobs WHERE task = 'sync' AND subject = $1"
    jobs.schedule("sync", name, every or postgres.value(sql, name) or "5s")


def _source_tables(source: Source, given: list[str]) -> list[str]:
    found = source.json(_FIND_TABLES.format(watch.array(given)))
    for name, table in found.items():
        if not table:
            raise LakeError(SqlState.UNDEFINED_TABLE, f"the source has no table {name}")
        if not table[1]:
            hint = "Name tables, and for a partition its partitioned table."
            raise LakeError(SqlState.WRONG_OBJECT_TYPE, f"{name} cannot be synced", hint=hint)
    return [table[0] for table in found.values()]


def _define(name: str, address: str, facts: postgres.Row, keeps_deleted: bool) -> postgres.Row:
    obstacles.check_servers(facts)
    # No other database, not even one that is restored from a dump of this, gets the same slot.
    subscription = f"pglake_{re.sub('[^a-z0-9]', '_', name.lower())[:40]}_{token_hex(4)}"
    postgres.rows(_DEFINE, name, call.user, subscription, facts["id"], keeps_deleted)
    subscriptions.create(sync := _existing(name), address)
    return sync


def create_sync(
    address: str | None,
    tables: str | None,
    schemas: str | None,
    exclude: str | None,
    name: str | None,
    keep_deleted: str | None,
    flush_interval: str | None,
    every: str | None,
) -> list[str]:
    """It changes nothing on the source, so it can be rolled back. The job does the rest."""
    require_superuser("manage a sync")
    if not address or name == "":
        raise invalid("the source and the name cannot be empty")
    if every and not postgres.value("SELECT $1::interval BETWEEN '1s' AND '1 day'", every):
        raise invalid("every must be from a second to a day")
    if flush_interval is not None:
        options.checked("flush_interval", flush_interval)
    with connected(address) as source:
        facts = obstacles.describe(source)
        name = name or str(facts["database"])
        sync = watch.locked(name) or _define(name, address, facts, keep_deleted == "t")
        chosen = _source_tables(source, _texts(tables))
        in_schemas = source.json(_FIND_SCHEMAS.format(watch.array(_texts(schemas))))
    if sync["source_id"] != facts["id"]:
        message = f'sync "{name}" already follows another database, {sync["source"]}'
        raise LakeError(SqlState.DUPLICATE_OBJECT, message, hint="Give this one another name.")
    if keep_deleted and sync["keeps_deleted"] != (keep_deleted == "t"):
        raise unsupported(
            f'keep_deleted cannot be changed for sync "{name}"',
            hint="For other tables, create a sync with another name.",
        )
    excluded = [postgres.value(_NAME, table) for table in _texts(exclude)]
    shown = f"{source.endpoint}/{facts['database']}"
    postgres.rows(_EXTEND, name, shown, flush_interval, chosen, in_schemas, excluded)
    (subscription := subscriptions.of(sync)).set_address(address)
    if sync["has_slot"]:
        subscription.enable()
    _check_soon(name, every)
    return [name]


def _tables(sync: postgres.Row, table: str | None) -> list[postgres.Row]:
    found = postgres.rows(_TABLE, sync["name"], table and postgres.value(_NAME, table))
    if table is not None and not found:
        raise LakeError(SqlState.UNDEFINED_TABLE, f'sync "{sync["name"]}" has no table {table}')
    return found


def _dismantle(subscription: subscriptions.Subscription) -> None:
    """The source comes last, since nothing there can be rolled back."""
    with connected(subscription.address) as source:
        subscription.drop()
        Publication(source, subscription).drop()


def copy_again(name: str | None, table: str | None) -> None:
    """For all tables, with a new slot: the old one may be lost, or stuck."""
    sync = _existing(name)
    sql = "UPDATE pglake.synced_tables SET wants_copy = true WHERE sync = $1 AND name = $2"
    for row in _tables(sync, table):
        postgres.rows(sql, name, row["name"])
    if table is None:
        _dismantle(subscription := subscriptions.of(sync))
        subscriptions.create(sync, subscription.address)
        sql = """WITH unmarked AS (DELETE FROM pglake.sync_marks WHERE sync = $1)
                 UPDATE pglake.syncs SET has_slot = false, confirmed_lsn = NULL WHERE name = $1"""
        postgres.rows(sql, name)
    sql = """UPDATE pglake.syncs SET checked_at = NULL, apply_error = NULL, check_error = NULL
             WHERE name = $1"""
    postgres.rows(sql, name)
    _check_soon(sync["name"])


def verify_sync(name: str | None, table: str | None) -> Iterator[object]:
    """Without the sync's lock: the job may have to act before the subscription can catch up."""
    require_superuser("manage a sync")
    if postgres.setting("transaction_isolation") != "read committed":
        raise unsupported("verifying a sync needs a READ COMMITTED transaction")
    found = postgres.rows("SELECT * FROM pglake.syncs WHERE name = $1", name)
    sync = found[0] if found else _existing(name)
    subscription = subscriptions.of(sync)
    with connected(subscription.address) as source:
        for row in _tables(sync, table):
            if row["state"] not in ("following", "checking"):
                yield from (row["name"], None, None, None, None, None)
                continue
            shape: shapes.Shape = json.loads(row["shape"])["shape"]
            rows, missing, extra, changing = Comparison(source, subscription, shape).run()
            is_equal = not missing and (not extra or sync["keeps_deleted"])
            yield from (row["name"], is_equal, rows, missing, extra, changing)


def drop_sync(name: str, force: str) -> None:
    sync = _existing(name)
    subscription, tables = subscriptions.find(sync), _tables(sync, None)
    try:
        with plpy.subtransaction():
            if subscription:
                _dismantle(subscription)
    except LakeError as error:
        left = (
            f"SELECT pg_drop_replication_slot('{sync['subscription']}');"
            f" DROP PUBLICATION {sync['subscription']}"
        )
        if force != "t":
            hint = "If the source is gone for good, use --force, or force => true."
            raise obstacle(error.message, hint) from None
        plpy.warning(error.message, hint=f"If the source comes back, run there: {left}")
        subscriptions.of(sync).drop()
    for table in tables:
        synced_tables.drop_triggers(table["relid"] or 0)
    jobs.unschedule("sync", name)
    postgres.rows("DELETE FROM pglake.syncs WHERE name = $1", name)
