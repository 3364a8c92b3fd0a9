"""lake.ingest: a batch's receipt commits with its rows, so a batch that has one is not loaded."""

import json
from hashlib import sha256

from pglake.backend.access import privileges
from pglake.backend.runtime import postgres
from pglake.backend.tables import catalog, managed_tables
from pglake.backend.writing.ingest_statements import BatchLoad
from pglake.errors import LakeError, SqlState, invalid

MAX_ID_BYTES = 1000


def _load(target: str | None, batch: str) -> BatchLoad:
    if target is None:
        raise invalid("the target must not be null")
    catalog.table(int(target))
    privileges.require_privilege(int(target), "INSERT")
    try:
        load = BatchLoad(int(target), **json.loads(batch))
    except (TypeError, ValueError):
        raise invalid("this function is a step of lake.ingest", hint="Call that instead.") from None
    if load.has_receipt and not 0 < len((load.id or "").encode()) <= MAX_ID_BYTES:
        raise invalid(f"a batch id must have 1 to {MAX_ID_BYTES} bytes")
    return load


def _fingerprints(batch: str) -> tuple[str, str | None]:
    """Child tables by their OIDs, which outlast a rename, and by names, which outlast a restore."""
    named = json.loads(batch)
    for child in named["children"]:
        child["table"] = postgres.value("SELECT $1::oid::regclass::text", child["table"])
    by_names = sha256(json.dumps(named).encode()).hexdigest() if named["children"] else None
    return sha256(batch.encode()).hexdigest(), by_names


def ingest_staging(target: str | None, batch: str) -> list[str]:
    """Nothing, if the batch has been loaded. A rival with the same id is waited for."""
    load, fingerprints = _load(target, batch), _fingerprints(batch)
    if load.mode == "merge":
        # In turn, or two would each add a row for the same key.
        postgres.rows("SELECT pglake.take_lock('pg_class', $1::oid, 5, 'ExclusiveLock')", target)
    if not load.has_receipt:
        return load.staging()
    postgres.rows("SELECT pg_advisory_xact_lock($1::oid::int4, hashtext($2))", target, load.id)
    sql = """SELECT (fingerprint = $3 OR fingerprint_by_names = $4) IS TRUE
             FROM pglake.receipts WHERE relid = $1::oid AND batch_id = $2"""
    is_same = postgres.execute_latest(sql, target, load.id, *fingerprints, locked=True)
    if is_same is None:
        sql = """INSERT INTO pglake.receipts (relid, batch_id, fingerprint, fingerprint_by_names)
                 VALUES ($1::oid, $2, $3, $4)"""
        postgres.execute_latest(sql, target, load.id, *fingerprints)
        return load.staging()
    if is_same != "t":
        raise LakeError(
            SqlState.UNIQUE_VIOLATION,
            f'batch "{load.id}" was loaded with another query or other arguments',
            hint="Give each batch an id of its own.",
        )
    return []


def ingest_loading(target: str | None, batch: str) -> list[object]:
    return [item for statement in _load(target, batch).loading() for item in statement]


def ingest_receipt(target: str | None, batch: str, loaded: str | None) -> list[object]:
    """The snapshot is the one that this transaction's commit is going to write."""
    load = _load(target, batch)
    if loaded is not None:
        has_changed = int(loaded) or (load.mode == "replace" and catalog.size(load.target)[0])
        snapshot = managed_tables.promise_snapshot(load.target) if has_changed else None
        if not load.has_receipt:
            return [loaded, snapshot]
        postgres.execute_latest(
            """UPDATE pglake.receipts SET rows = $3::int8, snapshot_id = $4::int8
               WHERE relid = $1::oid AND batch_id = $2 AND rows IS NULL""",
            target,
            load.id,
            loaded,
            snapshot,
            locked=True,
        )
    sql = """SELECT json_build_array(rows, snapshot_id) FROM pglake.receipts
             WHERE relid = $1::oid AND batch_id = $2"""
    return list(json.loads(postgres.execute_latest(sql, target, load.id, locked=True) or "[]"))


def restore(relid: int, receipts: str) -> None:
    privileges.require_owner(relid)
    if catalog.find(relid):
        sql = """INSERT INTO pglake.receipts
                 SELECT $1::oid, batch_id, fingerprint, rows, snapshot_id, loaded_at,
                        fingerprint_by_names
                 FROM json_populate_recordset(NULL::pglake.receipts, $2::json)
                 ON CONFLICT DO NOTHING"""
        postgres.rows(sql, relid, receipts)
