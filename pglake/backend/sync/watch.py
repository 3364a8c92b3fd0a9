"""The job that checks a sync's source, and does what logical replication leaves undone."""

import plpy
from plpy import quote_literal

from pglake.backend.access import privileges
from pglake.backend.runtime import postgres
from pglake.backend.sync import failures, publications, shapes, subscriptions
from pglake.backend.sync.failures import as_failure
from pglake.backend.sync.publications import Publication
from pglake.backend.sync.shapes import Shape
from pglake.backend.sync.source import Source, connected
from pglake.backend.sync.synced_tables import COPY_AGAIN, Check, SyncedTable
from pglake.errors import LakeError

_SYNC = "SELECT *, owner::int8 AS role FROM pglake.syncs WHERE name = $1"
_TABLES = """
SELECT name, relid::int8, shape::text, leftovers, doubts, settle_lsn, wants_copy, trouble, error
FROM pglake.synced_tables WHERE sync = $1 ORDER BY name
"""
_NOTE_TABLES = """
INSERT INTO pglake.synced_tables AS t (sync, name, estimated_rows)
SELECT $1, found.name, found.rows FROM unnest($2::text[], $3::int8[]) found (name, rows)
LEFT JOIN pglake.synced_tables known ON known.sync = $1 AND known.name = found.name
WHERE known.estimated_rows IS DISTINCT FROM found.rows
ON CONFLICT (sync, name) DO UPDATE SET estimated_rows = excluded.estimated_rows
"""
_NOTE_PROGRESS = """
WITH passed AS (
    DELETE FROM pglake.sync_marks
    WHERE sync = $1 AND lsn <= (SELECT applied_lsn FROM pglake.sync_subscriptions WHERE name = $1)
          AND lsn <> $2::pg_lsn
), marked AS (
    INSERT INTO pglake.sync_marks VALUES ($1, $2::pg_lsn, now()) ON CONFLICT DO NOTHING)
UPDATE pglake.syncs
SET checked_at = now(), source_lsn = $2::pg_lsn, confirmed_lsn = '0/0'::pg_lsn + $3::numeric,
    retained_wal = $4::numeric, apply_error = $5, check_error = NULL
WHERE name = $1
"""
_IS_CHOSEN = """
NOT relispartition AND format('%I.%I', nspname, relname) <> ALL ({excluded}) AND (
    format('%I.%I', nspname, relname) = ANY ({tables}) OR c.oid = ANY (ARRAY{published}::oid[])
    OR (quote_ident(nspname) = ANY ({schemas})
        OR {everything} AND nspname !~ '^(pg_|information_schema$)')
       AND NOT EXISTS (SELECT FROM pg_depend
                       WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'))
"""


def locked(name: str, *, wait: bool = True) -> postgres.Row | None:
    """A row lock would count as a write, which a new slot on this server would wait for."""
    sql = "SELECT pglake.take_lock('pglake.syncs', hashtext($1)::oid, 0, 'ExclusiveLock', $2::bool)"
    found = postgres.value(sql, name, wait) and postgres.rows(_SYNC, name)
    return found[0] if found else None


def array(texts: list[str]) -> str:
    return f"ARRAY[{', '.join(map(quote_literal, texts))}]::text[]"


def chosen_shapes(
    source: Source, sync: postgres.Row, known: list[str], published: list[int]
) -> list[tuple[Shape, int]]:
    """A table that is renamed stays published, and its changes arrive under the new name."""
    choice = _IS_CHOSEN.format(
        tables=array(sync["tables"] + known),
        schemas=array(sync["schemas"]),
        excluded=array(sync["excluded"]),
        everything=sync["has_everything"],
        published=published,
    )
    return shapes.parsed(source.json(shapes.query(choice)))


def _stall_text(check: Check, found: dict[str, Shape]) -> str | None:
    if not (stall := check.stall):
        return None
    if failures.may_pass(stall.sqlstate):
        return stall.in_full()
    for name, shape in found.items():
        if stall.is_about(shape):
            if stall.missing_columns:
                return None
            hint = (
                "No table gets changes until this is put right. To skip what is waiting for this"
                f" table, use {COPY_AGAIN.format(name)}."
            )
            return f"{name}: {stall.in_full(hint)}"
    return stall.in_full(publications.START_OVER)


def _follow(sync: postgres.Row, source: Source, subscription: subscriptions.Subscription) -> bool:
    name, publication = sync["name"], Publication(source, subscription)
    if not sync["has_slot"]:
        publication.create(keeps_deleted=sync["keeps_deleted"])
        postgres.rows("UPDATE pglake.syncs SET has_slot = true WHERE name = $1", name)
        subscription.enable()
        return True
    states = subscription.states()
    publication.require_intact(state := publication.state())
    publication.drop_abandoned_slots(state, {r for r, letter in states.items() if letter != "r"})
    published = dict(state["published"])
    known = [row["name"] for row in postgres.rows(_TABLES, name)]
    described = chosen_shapes(source, sync, known, list(published))
    found = {shapes.name_of(shape): shape for shape, _ in described}
    for oid in published.keys() - {shape["oid"] for shape in found.values()}:
        publication.remove(published.pop(oid))
    stall = failures.of_apply(subscription)
    with_slots = set(map(publications.table_of, state["copy_slots"] or ()))
    version = state["version"]
    check = Check(
        sync, source, subscription, publication, version, set(published), states, with_slots, stall
    )
    postgres.rows(_NOTE_TABLES, name, list(found), [rows for _, rows in described])
    before = postgres.rows(_TABLES, name)
    tables, has_more = [SyncedTable(check, row) for row in before], False
    for table in tables:
        if table.name in found:
            has_more |= table.follow(found[table.name])
        elif table.name in sync["excluded"]:
            table.forget()
        else:
            table.follow_removal()
    is_quiet = not stall and postgres.rows(_TABLES, name) == before
    if is_quiet and (due := next((t for t in tables if t.is_due_to_settle()), None)):
        has_more |= due.settle(found[due.name])
    progress = state["lsn"], state["confirmed_lsn"], state["retained_wal"]
    postgres.rows(_NOTE_PROGRESS, name, *progress, _stall_text(check, found))
    return has_more


def check_source(name: str) -> bool:
    """Its errors are kept with the sync, since a failing job would wait longer and longer."""
    if not (sync := locked(name, wait=False)):
        return False
    # Readers and the subscription queue behind a lock that this job waits for.
    postgres.rows("SELECT set_config('lock_timeout', '2s', true), set_config('jit', 'off', true)")
    try:
        with plpy.subtransaction(), privileges.acting_as(sync["role"]):
            subscription = subscriptions.of(sync)
            with connected(subscription.address) as source:
                return _follow(sync, source, subscription)
    except (LakeError, plpy.SPIError) as error:
        sql = "UPDATE pglake.syncs SET check_error = $2 WHERE name = $1"
        postgres.rows(sql, name, as_failure(error).in_full())
        return False
