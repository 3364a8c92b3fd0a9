"""Keeps foreign keys true when a table's rows come or go as whole files, which fires no trigger."""

from pglake.backend.runtime import postgres

#: Those from or to the table, once for each referencing table that has rows. Postgres repeats a
#: key for each partition that it refers to.
_KEYS = """
WITH whole AS (SELECT $1::oid UNION SELECT relid FROM pg_partition_ancestors($1::oid))
SELECT oid::int8, conrelid::int8, confrelid::int8, confrelid IN (TABLE whole) AS is_incoming
FROM pg_constraint k
WHERE contype = 'f' AND convalidated
      AND (conrelid = $1::oid AND $2::bool OR confrelid IN (TABLE whole) AND $3::bool)
      AND (SELECT relkind FROM pg_class WHERE oid = conrelid) = 'r'
      AND NOT EXISTS (SELECT FROM pg_constraint p
                      WHERE p.oid = k.conparentid AND p.conrelid = k.conrelid)
ORDER BY oid
"""
_LOCK = """
SELECT pglake.take_lock('pg_class', relid, 0, 'ShareRowExclusiveLock') FROM (
    SELECT each FROM unnest($1::oid[]) each
    UNION SELECT relid FROM unnest($1::oid[]) each, pg_partition_tree(each) ORDER BY 1) _ (relid)
"""


def _keys(relid: int, adds: bool, removes: bool) -> list[postgres.Row]:
    return postgres.read_latest(lambda: postgres.rows(_KEYS, relid, adds, removes))


def lock_other_ends(relid: int, *, adds: bool, removes: bool) -> None:
    """Keeps their writers out. Call it before the pointer is locked, for which those may wait."""
    ends = [
        key["confrelid"] if key["conrelid"] == relid else key["conrelid"]
        for key in _keys(relid, adds, removes)
    ]
    if ends:
        postgres.rows(_LOCK, ends)


def keys_to_check(relid: int, *, adds: bool, removes: bool) -> list[postgres.Row]:
    lock_other_ends(relid, adds=adds, removes=removes)  # a key may have been added since
    return _keys(relid, adds, removes)


def check(key: postgres.Row) -> None:
    postgres.rows("SELECT pglake.check_foreign_key($1::oid)", key["oid"])
