"""The SQL functions that show a table's history, go back in it, and tag it."""

from pglake.backend import catalog, commit, postgres, privileges, sidecar
from pglake.backend.hooks import sql_function
from pglake.errors import LakeError, SqlState

#: Conditions that every row must meet. One that is NULL is met.
_CONSTRAINTS = """
SELECT format('constraint "%s"', conname) AS name,
       pg_get_expr(conbin, conrelid) AS condition, '23514' AS state
FROM pg_constraint WHERE conrelid = $1::oid AND contype = 'c' AND convalidated
UNION ALL
SELECT 'the partition constraint', condition, '23514'
FROM pg_get_partition_constraintdef($1::oid) condition WHERE condition IS NOT NULL
UNION ALL
SELECT format('the not-null constraint of column "%s"', attname),
       format('%I IS DISTINCT FROM NULL', attname), '23502'
FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0 AND attnotnull AND NOT attisdropped
"""


def _version_of(relid: int) -> str:
    version = catalog.reference(relid)["version"]
    if not privileges.sees_every_row(relid):
        raise LakeError(
            SqlState.INSUFFICIENT_PRIVILEGE,
            f"permission denied for table {catalog.name_of(relid)}",
            detail="Its metadata holds values of every column, from rows under any policy.",
        )
    if version is None:
        message = f'table "{catalog.name_of(relid)}" has no metadata until it is committed'
        raise LakeError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message)
    return version


def _checked_url(url: str) -> str:
    sql = "SELECT relid FROM pglake.pointers WHERE $1 IN (version, previous_version)"
    if not any(privileges.sees_every_row(int(row["relid"])) for row in postgres.rows(sql, url)):
        privileges.require_access(url)
    return url


@sql_function("lake_iceberg.inspect")
def inspect(view: str, source: str) -> list[str]:
    url = _version_of(int(source)) if source.isdecimal() else _checked_url(source)
    return list(sidecar.request("inspect", view=view, url=url))


def _change(op: str, relid: int, *, removes: bool = False, **members: object) -> None:
    """Publish a version now, as part of the caller's transaction."""
    privileges.require_owner(relid)
    postgres.rows("SELECT pglake.lock_for_maintenance($1::oid, true)", relid)
    catalog.forget(relid)
    name = catalog.name_of(relid)
    catalog.table(relid)
    if postgres.value("SELECT pglake.has_pending($1::oid)", relid):
        raise LakeError(
            SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
            f'table "{name}" has uncommitted changes',
            hint="Commit them first: a table gets its snapshot when the transaction commits.",
        )
    if removes:
        postgres.rows("SELECT pglake.lock_for_removal($1::oid)", relid)
    pointer = commit.locked_pointer(relid)
    if pointer["version"] != catalog.reference(relid)["version"]:
        message = "could not serialize access due to concurrent update"
        raise LakeError(SqlState.SERIALIZATION_FAILURE, message)
    commit.move_pointer(relid, commit.request_version(op, pointer, **members))


def _roll_back(relid: int, **point: object) -> None:
    _change("roll_back", relid, removes=True, point=point)
    sql = "SELECT relowner, oid::regclass::text AS name FROM pg_class WHERE oid = $1::oid"
    (table,) = postgres.rows(sql, relid)
    for constraint in postgres.rows(_CONSTRAINTS, relid):
        query = f"SELECT 1 FROM ONLY {table['name']} WHERE NOT ({constraint['condition']}) LIMIT 1"
        if postgres.value("SELECT pglake.finds_row_as($1::oid, $2)", table["relowner"], query):
            message = f"a row of that snapshot violates {constraint['name']}"
            raise LakeError(constraint["state"], message)


@sql_function("lake_iceberg.rollback_to_snapshot")
def rollback_to_snapshot(relid: str, snapshot: str) -> None:
    _roll_back(int(relid), snapshot=int(snapshot))


@sql_function("lake_iceberg.rollback_to_timestamp")
def rollback_to_timestamp(relid: str, moment: str) -> None:
    sql = "SELECT greatest(least(floor(extract(epoch FROM $1::timestamptz) * 1000), 1e18), 0)::int8"
    _roll_back(int(relid), time_ms=postgres.value(sql, moment))


@sql_function("lake_iceberg.rollback_to_tag")
def rollback_to_tag(relid: str, tag: str) -> None:
    _roll_back(int(relid), tag=tag)


@sql_function("lake_iceberg.create_tag")
def create_tag(relid: str | None, tag: str | None, snapshot: str | None) -> None:
    if not relid or not tag:
        raise LakeError(SqlState.INVALID_PARAMETER_VALUE, "a tag needs a table and a name")
    _change("create_tag", int(relid), name=tag, point={"snapshot": snapshot} if snapshot else {})


@sql_function("lake_iceberg.drop_tag")
def drop_tag(relid: str, tag: str) -> None:
    _change("drop_tag", int(relid), name=tag)
