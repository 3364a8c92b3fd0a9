"""The operator -> for a map, which Postgres sees as an array of keys with values.

Each map's type has its own, since no polymorphic function can return the type of a member.
"""

import plpy

from pglake.backend.runtime import postgres
from pglake.backend.runtime.roles import run_as_caller

_MEMBERS = """
SELECT format_type(atttypid, NULL) AS type FROM pg_type JOIN pg_attribute ON attrelid = typrelid
WHERE pg_type.oid = $1::regtype ORDER BY attnum
"""
#: Of the type $1, unless something depends on the operator or its function.
OPERATORS = """
SELECT o.oid AS operator, oprcode::oid AS function
FROM pg_operator o JOIN pg_type entry ON oprleft = entry.typarray JOIN pg_proc p ON p.oid = oprcode
WHERE entry.oid = $1::oid AND oprname = '->' AND proname = 'map_value'
      AND (oprowner, oprnamespace, proowner) = (typowner, typnamespace, typowner)
      AND NOT EXISTS (SELECT FROM pg_depend WHERE refobjid IN (o.oid, p.oid) AND objid <> o.oid)
"""


def create_operator(schema: str, entry: str) -> None:
    """`entry` is the SQL for a composite of a key and a value."""
    key, value = (row["type"] for row in postgres.rows(_MEMBERS, entry))
    function = f"{plpy.quote_ident(schema)}.map_value"
    run_as_caller(
        f"""CREATE FUNCTION {function}({entry}[], {key}) RETURNS {value}
            LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN (lake.map_entry($1, $2)).value"""
    )
    run_as_caller(
        f"""CREATE OPERATOR {plpy.quote_ident(schema)}.->
            (LEFTARG = {entry}[], RIGHTARG = {key}, FUNCTION = {function})"""
    )


def drop_operator(entry: int) -> None:
    sql = f"SELECT function::regprocedure::text FROM ({OPERATORS}) found"
    if function := postgres.value(sql, entry):
        run_as_caller(f"DROP FUNCTION {function} CASCADE")
