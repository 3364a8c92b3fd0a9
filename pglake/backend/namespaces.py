"""The properties that other engines keep on a schema."""

from pglake.backend import postgres
from pglake.backend.hooks import call, sql_function
from pglake.errors import LakeError, SqlState


@sql_function("lake_iceberg.set_namespace_property")
def set_namespace_property(schema: str | None, key: str | None, value: str | None) -> None:
    """A null value removes it."""
    sql = """SELECT oid::int8, pg_has_role($1::oid, nspowner, 'USAGE') AS is_owner
             FROM pg_namespace WHERE nspname::text = $2"""
    found = postgres.rows(sql, call.user, schema)
    if not found:
        raise LakeError(SqlState.INVALID_SCHEMA_NAME, f'schema "{schema}" does not exist')
    if not found[0]["is_owner"]:
        raise LakeError(SqlState.INSUFFICIENT_PRIVILEGE, f"must be owner of schema {schema}")
    postgres.rows(
        """DELETE FROM pglake.namespace_properties
           WHERE namespace = $1::oid AND key = $2 AND $3 IS NULL
                 OR (namespace, name) NOT IN (SELECT oid, nspname FROM pg_namespace)""",
        found[0]["oid"],
        key,
        value,
    )
    postgres.rows(
        """INSERT INTO pglake.namespace_properties SELECT $1::oid, $4, $2, $3 WHERE $3 IS NOT NULL
           ON CONFLICT (namespace, key) DO UPDATE SET value = excluded.value""",
        found[0]["oid"],
        key,
        value,
        schema,
    )
