"""The SQL functions that show a table's history, go back in it, and tag it."""

from typing import Any

from pglake.backend.access import privileges, protected_paths
from pglake.backend.runtime import pg_class, postgres, sidecar
from pglake.backend.tables import branches, catalog, constraints, foreign_keys, pointers
from pglake.errors import LakeError, SqlState, invalid
from pglake.protocol import Published

SHOWS_EVERY_ROW = "Its metadata holds values of every column, from rows under any policy."


def _version_of(relid: int) -> str:
    privileges.require_every_row(relid, SHOWS_EVERY_ROW)
    version = catalog.reference(relid)["version"]
    if version is None:
        message = f'table "{pg_class.name_of(relid)}" has no metadata until it is committed'
        raise LakeError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message)
    return version


def _checked_url(url: str) -> str:
    sql = "SELECT relid FROM pglake.pointers WHERE $1 IN (version, previous_version)"
    if not any(privileges.sees_every_row(int(row["relid"])) for row in postgres.rows(sql, url)):
        privileges.require_access(url)
    return url


def is_oid(source: str) -> bool:
    return source.isdecimal() and len(source) <= 10


def inspect(view: str, source: str) -> list[str]:
    url = _version_of(int(source)) if is_oid(source) else _checked_url(source)
    return list(sidecar.request("inspect", view=view, url=url))


def change(op: str, relid: int, *, removes: bool = False, **members: Any) -> Published:
    """Publish a version now, as part of the caller's transaction."""
    privileges.require_owner(relid)
    postgres.rows("SELECT pglake.lock_for_maintenance($1::oid, true)", relid)
    catalog.forget(relid)
    catalog.table(relid)
    catalog.require_no_pending(relid)
    if removes:
        pointers.lock_out_writers(relid, removes=True)
    pointer = pointers.locked_pointer(relid)
    catalog.require_latest(relid)
    published: Published = pointers.request_version(op, pointer, **members)
    protected_paths.protect_strays(catalog.table(relid).definition, published["added"])
    pointers.move_pointer(relid, published)
    return published


def _roll_back(relid: int, **point: object) -> None:
    privileges.require_owner(relid)
    foreign_keys.lock_other_ends(relid, adds=True, removes=True)
    change("roll_back", relid, removes=True, point=point)
    constraints.check_snapshot(relid)


def rollback_to_snapshot(relid: str, snapshot: str) -> None:
    _roll_back(int(relid), snapshot=int(snapshot))


def milliseconds(moment: str) -> int:
    sql = "SELECT greatest(least(floor(extract(epoch FROM $1::timestamptz) * 1000), 1e18), 0)::int8"
    return int(postgres.value(sql, moment))


def rollback_to_timestamp(relid: str, moment: str) -> None:
    _roll_back(int(relid), time_ms=milliseconds(moment))


def rollback_to_tag(relid: str, tag: str) -> None:
    _roll_back(int(relid), tag=tag)


def create_tag(relid: str | None, tag: str | None, snapshot: str | None) -> None:
    if not relid or not tag:
        raise invalid("a tag needs a table and a name")
    point = {"snapshot": snapshot} if snapshot else {}
    if not point and branches.has_branch(int(relid), branch := branches.chosen()):
        point = {"tag": str(branch)}
    change("create_tag", int(relid), name=tag, point=point)


def drop_tag(relid: str, tag: str) -> None:
    change("drop_tag", int(relid), name=tag)
