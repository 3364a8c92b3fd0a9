"""Checks rows that did not come through INSERT against what the table promises."""

from pglake.backend.columns import fields
from pglake.backend.runtime import postgres
from pglake.backend.runtime.roles import run_as
from pglake.backend.tables import catalog, foreign_keys
from pglake.errors import LakeError
from pglake.protocol import DataFile, Field
from pglake.types import SPELLED_KINDS

#: Conditions that every row must meet. One that is NULL is met.
_CONDITIONS = """
SELECT format('constraint "%s"', conname) AS name,
       pg_get_expr(conbin, conrelid) AS condition, '23514' AS state
FROM pg_constraint WHERE conrelid = $1::oid AND contype = 'c' AND convalidated
UNION ALL
SELECT 'the partition constraint', condition, '23514'
FROM pg_get_partition_constraintdef($1::oid) condition WHERE condition IS NOT NULL
UNION ALL
SELECT format('the not-null constraint of column "%s"', attname),
       format('%I IS DISTINCT FROM NULL', attname), '23502'
FROM pg_attribute
WHERE attrelid = $1::oid AND attnum > 0 AND attnotnull AND NOT attisdropped
      AND attnum <> ALL ($2::int2[])
"""
#: Of the columns $2, and of domains, which may have gained constraints since a row was written.
_TYPE_CONDITIONS = """
SELECT format('the type of column "%s"', attname) AS name, '22000' AS state,
       format('%1$I::text = %1$I::text::%2$s::text', attname, format_type(atttypid, atttypmod))
       AS condition
FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
WHERE attrelid = $1::oid AND NOT attisdropped AND (attnum = ANY ($2::int2[]) OR typtype = 'd')
"""
#: Postgres saw to these in the rows that it wrote itself.
_GENERATION_CONDITIONS = """
SELECT format('the generation expression of column "%s"', attname) AS name, '23514' AS state,
       format('%I::text IS NOT DISTINCT FROM (%s)::%s::text',
              attname, pg_get_expr(adbin, adrelid), format_type(atttypid, atttypmod)) AS condition
FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE attrelid = $1::oid AND attgenerated = 's'
"""
_INT4, _INT8, _TEXT, _VARCHAR = 23, 20, 25, 1043


def _check(relid: int, conditions: list[postgres.Row], rows: str) -> None:
    sql = "SELECT relowner, oid::regclass::text AS name FROM pg_class WHERE oid = $1::oid"
    (table,) = postgres.rows(sql, relid)
    for each in conditions:
        # The planner trusts constraints, and would prove a plainer filter false without reading.
        is_broken = f"NOT coalesce({each['condition']}, true)"
        query = f"SELECT 1 FROM ONLY {table['name']} WHERE {is_broken} LIMIT 1"
        if run_as(table["relowner"], query, unforced=True).rows:
            raise LakeError(each["state"], f"a row of {rows} violates {each['name']}")


def check_snapshot(relid: int) -> None:
    for conditions in (_TYPE_CONDITIONS, _CONDITIONS):
        _check(relid, postgres.rows(conditions, relid, []), "that snapshot")
    for key in foreign_keys.keys_to_check(relid, adds=True, removes=True):
        foreign_keys.check(key)


def check_removals(relid: int) -> None:
    """Of others, and just published."""
    for key in foreign_keys.keys_to_check(relid, adds=False, removes=True):
        foreign_keys.check(key)


def _is_narrower(field: Field) -> bool:
    """Whether its Iceberg type has values that its Postgres type has not."""
    takes_all = field["pg_type"] in (_INT4, _INT8, _TEXT, _VARCHAR) and field["typmod"] < 0
    is_parsed = field["kind"] in ("vector", "geometry")
    return is_parsed or (field["type"] in ("int", "long", "string") and not takes_all)


def note_external_rows(relid: int) -> None:
    """Some snapshot may have values that are not spelled as Postgres would print them."""
    columns = catalog.table(relid).definition["fields"]
    if any(field["kind"] in SPELLED_KINDS for field in fields.walk(columns)):
        sql = "UPDATE pglake.pointers SET raw_text = true WHERE relid = $1::oid AND NOT raw_text"
        postgres.execute_latest(sql, relid, locked=True)


def check_new_files(relid: int, added: list[DataFile], *, are_external: bool = True) -> None:
    """Just published. Only they are read, and only if there is a condition."""
    data = [file for file in added if not file["content"]]
    if not data:
        return
    columns = catalog.table(relid).definition["fields"]
    filled = [
        column["attnum"]
        for column in columns
        if all(file["columns"].get(str(column["id"]), {}).get("nulls") == 0 for file in data)
    ]
    narrow = [c["attnum"] for c in columns if any(map(_is_narrower, fields.walk([c])))]
    conditions = [*postgres.rows(_TYPE_CONDITIONS, relid, narrow if are_external else [])]
    if are_external:
        note_external_rows(relid)
        conditions += postgres.rows(_GENERATION_CONDITIONS, relid)
    conditions += postgres.rows(_CONDITIONS, relid, filled)
    keys = foreign_keys.keys_to_check(relid, adds=True, removes=False)
    catalog.rows_from[relid] = min(file["first_row"] for file in data)
    try:
        _check(relid, conditions, "the new files")
        for key in keys:
            if not key["is_incoming"]:
                foreign_keys.check(key)
    finally:
        del catalog.rows_from[relid]
    for key in keys:
        if key["is_incoming"]:  # a new row may refer to an old one
            foreign_keys.check(key)
