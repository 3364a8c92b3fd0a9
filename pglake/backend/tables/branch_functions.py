"""The SQL functions that create, publish and drop branches. They take partitioned tables too."""

from typing import Any

from pglake.backend.access import privileges
from pglake.backend.runtime import pg_class, postgres
from pglake.backend.tables import (
    branches,
    buffers,
    catalog,
    constraints,
    foreign_keys,
    history,
    pointers,
)
from pglake.errors import LakeError, SqlState, invalid

_MOST_NAME_BYTES = 255
_IS_NEW = "SELECT version IS NULL FROM pglake.pointers WHERE relid = $1::oid"


def _tables(relid: int) -> list[int]:
    privileges.require_owner(relid)
    postgres.rows("SELECT pglake.lock_for_maintenance($1::oid, true)", relid)
    tables = [leaf for leaf in branches.leaves(relid) if catalog.find(leaf)]
    if not tables:
        catalog.table(relid)
    return tables


def _with_branch(relid: int, name: str) -> list[int]:
    """A partition may be newer than the branch."""
    tables = _tables(relid)
    for table in tables:
        catalog.require_managed(table)
    if found := postgres.read_latest(lambda: [t for t in tables if branches.has_branch(t, name)]):
        return found
    message = f'table "{pg_class.name_of(relid)}" has no branch "{name}"'
    raise LakeError(SqlState.UNDEFINED_OBJECT, message)


def _change(op: str, relid: int, **members: Any) -> None:
    history.change(op, relid, **members)
    postgres.rows("SELECT pglake.announce_definition($1::oid)", relid)


def create_branch(relid: str | None, name: str | None, max_age: str | None) -> None:
    if not relid or not name:
        raise invalid("a branch needs a table and a name")
    if name == "main":
        raise LakeError(SqlState.DUPLICATE_OBJECT, 'branch "main" already exists')
    if len(name.encode()) > _MOST_NAME_BYTES:
        message = f"the name of a branch can have at most {_MOST_NAME_BYTES} bytes"
        raise LakeError(SqlState.NAME_TOO_LONG, message)
    sql = "SELECT ceil(extract(epoch FROM $1::interval) * 1000)::int8"
    max_age_ms = postgres.value(sql, max_age)
    if max_age_ms is not None and max_age_ms <= 0:
        raise invalid('"max_age" must be positive')
    for table in _tables(int(relid)):
        if postgres.value(_IS_NEW, table):
            postgres.rows("SELECT pglake.keep_files($1::oid)", table)
        buffers.publish_now(table)
        _change("create_branch", table, name=name, max_age_ms=max_age_ms)


def drop_branch(relid: str, name: str) -> None:
    for table in _with_branch(int(relid), name):
        branches.lock_out_writers(table)
        _change("drop_branch", table, name=name)


def publish_branch(relid: str, name: str, others: str) -> None:
    """Foreign keys are checked once all tables have moved."""
    named = postgres.value("SELECT array_remove($1::int8[], NULL)", others)
    wholes = sorted({int(relid), *named})
    tables = sorted({table for whole in wholes for table in _with_branch(whole, name)})
    for table in tables:
        branches.lock_out_writers(table)
        foreign_keys.lock_other_ends(table, adds=True, removes=True)
        pointers.lock_out_writers(table, removes=True)
    for table in tables:
        buffers.publish_now(table)
    published = [history.change("publish_branch", t, removes=True, name=name) for t in tables]
    for table, version in zip(tables, published, strict=True):
        # Only the footers of other engines' files are looked at.
        are_external = any("is_legacy" in file for file in version["added"])
        constraints.check_new_files(table, version["added"], are_external=are_external)
        if version["removed"] or any(file["content"] for file in version["added"]):
            constraints.check_removals(table)
