"""Chooses a partitioned table's old partitions, and moves them to Iceberg one after the other."""

import json

import plpy

from pglake.backend.access import privileges
from pglake.backend.runtime import jobs, pg_class, postgres
from pglake.backend.runtime.calls import call
from pglake.backend.sync import failures, partition_moves
from pglake.backend.sync.failures import as_failure
from pglake.backend.tables import options
from pglake.errors import LakeError, SqlState, invalid, unsupported

#: The tables of the tree that are partitioned by ranges of a time.
_BY_TIME = """
SELECT relid FROM pg_partition_tree($1::oid) JOIN pg_partitioned_table ON partrelid = relid
JOIN pg_opclass c ON c.oid = partclass[0]
WHERE partstrat = 'r' AND opcintype = ANY ('{date, timestamp, timestamptz}'::regtype[])
"""
_OLD_PARTITIONS = f"""
SELECT leaf.relid::int8
FROM pg_inherits JOIN pg_class p ON p.oid = inhrelid,
     CAST(substring(pg_get_expr(relpartbound, p.oid) FROM ' TO \\(''([^'']*)''')
          AS timestamptz) ends,
     pg_partition_tree(p.oid) leaf JOIN pg_class l ON l.oid = leaf.relid
WHERE inhparent = ANY (ARRAY({_BY_TIME})) AND ends <= now() - $2::interval
      AND l.relam = (SELECT oid FROM pg_am WHERE amname = 'heap') AND l.relkind = 'r'
GROUP BY 1 ORDER BY min(ends), 1
"""
_DEFINE = """
INSERT INTO pglake.tierings VALUES ($1::oid, $2::interval, $3::interval, $4::jsonb)
ON CONFLICT (parent) DO UPDATE
SET older_than = excluded.older_than, every = excluded.every, options = excluded.options,
    passed_over = '{}'
"""
_POLICY = """
SELECT older_than::text, options::text, errors::text, passed_over::int8[] FROM pglake.tierings
WHERE parent = $1::oid AND parent IN (SELECT partrelid FROM pg_partitioned_table)
"""


def _lock(parent: str) -> None:
    postgres.rows("SELECT pglake.take_lock('pglake.tierings', $1::oid, 0, 'ExclusiveLock')", parent)


def tier_partitions(parent: str, older_than: str, every: str, chosen: str) -> None:
    privileges.require_owner(int(parent))
    privileges.require_table_creator()
    name = pg_class.name_of(int(parent))
    if postgres.value("SELECT pg_partition_root($1::oid) <> $1::oid", parent):
        raise unsupported(f'"{name}" is a partition', hint="Name the table that it belongs to.")
    if not postgres.rows(_BY_TIME, parent):
        raise unsupported(f'"{name}" is not partitioned by ranges of a date or a timestamp')
    sql = "SELECT $1::interval BETWEEN '1s' AND '1 year' AND now() - $2::interval <= now()"
    if not postgres.value(sql, every, older_than):
        raise invalid("every must be from a second to a year, and older_than cannot be negative")
    given = json.loads(chosen)
    if not isinstance(given, dict) or given.keys() - options.OPTIONS.keys():
        raise invalid(
            "options must be an object of table options",
            hint=f"Valid options are: {', '.join(options.OPTIONS)}.",
        )
    checked = {name: options.checked(name, str(value)) for name, value in given.items()}
    postgres.rows(_DEFINE, parent, older_than, every, json.dumps(checked, ensure_ascii=False))
    jobs.schedule("tier", parent, every)


def restore(relid: int, content: str) -> None:
    """It waits to be resumed, since the partitions are still being restored."""
    dumped, parent = json.loads(content), str(relid)
    tier_partitions(parent, dumped["older_than"], dumped["every"], json.dumps(dumped["options"]))
    jobs.unschedule("tier", parent)


def resume_restored() -> None:
    sql = """SELECT c.oid::text, every::text FROM pglake.tierings JOIN pg_class c ON c.oid = parent
             WHERE pg_has_role($1::oid, relowner, 'USAGE')"""
    for tiering in postgres.rows(sql, call.user):
        if not jobs.is_scheduled("tier", tiering["oid"]):
            jobs.schedule("tier", tiering["oid"], tiering["every"])


def _remove(parent: str) -> bool:
    jobs.unschedule("tier", parent)
    partition_moves.abandon(parent)
    return bool(
        postgres.rows("DELETE FROM pglake.tierings WHERE parent = $1::oid RETURNING 1", parent)
    )


def stop_tiering(parent: str) -> None:
    privileges.require_owner(int(parent))
    _lock(parent)
    if not _remove(parent):
        name = pg_class.name_of(int(parent))
        raise LakeError(SqlState.UNDEFINED_OBJECT, f'"{name}" is not being tiered')


def _note_errors(parent: str, errors: dict[str, str]) -> None:
    sql = """UPDATE pglake.tierings SET errors = $2::jsonb
             WHERE parent = $1::oid AND errors <> $2::jsonb"""
    postgres.rows(sql, parent, json.dumps(errors, ensure_ascii=False))


def move_next(parent: str) -> bool:
    """One step of one partition's move. After an error that may pass, the job tries that again.

    After another, the partition waits for the next round.
    """
    _lock(parent)
    if not (found := postgres.rows(_POLICY, parent)):
        _remove(parent)
        return False
    postgres.rows("SELECT set_config('DateStyle', 'ISO', true)")
    postgres.rows("SELECT set_config('lock_timeout', '5s', true), set_config('jit', 'off', true)")
    policy = found[0]
    old = [row["relid"] for row in postgres.rows(_OLD_PARTITIONS, parent, policy["older_than"])]
    errors = {id_: text for id_, text in json.loads(policy["errors"]).items() if int(id_) in old}
    waiting = [relid for relid in old if relid not in policy["passed_over"]]
    sql = "UPDATE pglake.tierings SET passed_over = $2::oid[] WHERE parent = $1::oid"
    try:
        if not waiting:
            partition_moves.abandon(parent)
            postgres.rows(sql, parent, [])
        else:
            with plpy.subtransaction(), privileges.acting_as(pg_class.owner_of(int(parent))):
                partition_moves.Move(parent, waiting[0]).step(json.loads(policy["options"]))
    except (LakeError, plpy.SPIError) as error:
        failure = as_failure(error)
        if not waiting or failures.may_pass(failure.sqlstate):
            raise
        errors[str(waiting[0])] = failure.in_full()
        partition_moves.abandon(parent)
        postgres.rows(sql, parent, [*policy["passed_over"], waiting[0]])
    _note_errors(parent, errors)
    return bool(waiting)
