"""Moves a partitioned table's old partitions to Iceberg, one in each transaction."""

import json

import plpy

from pglake.backend.access import privileges
from pglake.backend.runtime import jobs, pg_class, postgres
from pglake.backend.runtime.roles import run_as
from pglake.backend.sync.synced_tables import as_failure
from pglake.backend.tables import options
from pglake.errors import LakeError, SqlState, invalid, unsupported

#: The tables of the tree that are partitioned by ranges of a time.
_BY_TIME = """
SELECT relid FROM pg_partition_tree($1::oid) JOIN pg_partitioned_table ON partrelid = relid
JOIN pg_opclass c ON c.oid = partclass[0]
WHERE partstrat = 'r' AND opcintype = ANY ('{date, timestamp, timestamptz}'::regtype[])
"""
_OLD_PARTITIONS = f"""
SELECT leaf.relid::int8, leaf.relid::regclass::text AS name, min(ends) AS ends
FROM pg_inherits JOIN pg_class p ON p.oid = inhrelid,
     CAST(substring(pg_get_expr(relpartbound, p.oid) FROM ' TO \\(''([^'']*)''')
          AS timestamptz) ends,
     pg_partition_tree(p.oid) leaf JOIN pg_class l ON l.oid = leaf.relid
WHERE inhparent = ANY (ARRAY({_BY_TIME})) AND ends <= now() - $2::interval
      AND l.relam = (SELECT oid FROM pg_am WHERE amname = 'heap') AND l.relkind = 'r'
GROUP BY 1, 2 ORDER BY 3, 2
"""
_DEFINE = """
INSERT INTO pglake.tierings VALUES ($1::oid, $2::interval, $3::jsonb)
ON CONFLICT (parent) DO UPDATE
SET older_than = excluded.older_than, options = excluded.options, errors = '{}'
"""
_POLICY = """
SELECT older_than::text, options::text, errors::text FROM pglake.tierings
WHERE parent = $1::oid AND parent IN (SELECT partrelid FROM pg_partitioned_table)
"""


def tier_partitions(parent: str, older_than: str, every: str, chosen: str) -> None:
    privileges.require_owner(int(parent))
    privileges.require_table_creator()
    if not postgres.rows(_BY_TIME, parent):
        name = pg_class.name_of(int(parent))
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
    postgres.rows(_DEFINE, parent, older_than, json.dumps(checked, ensure_ascii=False))
    jobs.schedule("tier", parent, every)


def restore(relid: int, content: str) -> None:
    dumped = json.loads(content)
    tier_partitions(
        str(relid), dumped["older_than"], dumped["every"], json.dumps(dumped["options"])
    )


def _remove(parent: str) -> bool:
    jobs.unschedule("tier", parent)
    return bool(
        postgres.rows("DELETE FROM pglake.tierings WHERE parent = $1::oid RETURNING 1", parent)
    )


def stop_tiering(parent: str) -> None:
    privileges.require_owner(int(parent))
    if not _remove(parent):
        name = pg_class.name_of(int(parent))
        raise LakeError(SqlState.UNDEFINED_OBJECT, f'"{name}" is not being tiered')


def _move(owner: int, partition: postgres.Row, chosen: dict[str, str]) -> None:
    """It keeps its place in the table, so only statements that need this partition wait."""
    changes = options.clause(chosen).replace("WITH", ", SET", 1)
    sql = f"ALTER TABLE {partition['name']} SET ACCESS METHOD iceberg {changes}"
    run_as(owner, sql, settings={"lock_timeout": "2s"})


def move_next(parent: str) -> bool:
    """A partition that fails is tried again in the next round."""
    if not (found := postgres.rows(_POLICY, parent)):
        _remove(parent)
        return False
    policy, owner = found[0], pg_class.owner_of(int(parent))
    postgres.rows("SELECT set_config('DateStyle', 'ISO', true)")
    errors = json.loads(policy["errors"])
    old = postgres.rows(_OLD_PARTITIONS, parent, policy["older_than"])
    failed, has_moved = {}, False
    # Those that failed last time go last, so that they hold up no others.
    for partition in sorted(old, key=lambda partition: str(partition["relid"]) in errors):
        id_ = str(partition["relid"])
        try:
            if not has_moved:
                with plpy.subtransaction():
                    _move(owner, partition, json.loads(policy["options"]))
                has_moved = True
            elif id_ in errors:
                failed[id_] = errors[id_]
        except (LakeError, plpy.SPIError) as error:
            failed[id_] = as_failure(error).in_full()
    if failed != errors:
        sql = "UPDATE pglake.tierings SET errors = $2::jsonb WHERE parent = $1::oid"
        postgres.rows(sql, parent, json.dumps(failed, ensure_ascii=False))
    return has_moved
