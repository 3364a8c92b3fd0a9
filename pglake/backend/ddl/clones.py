"""Makes a table that begins with the files of another, and then goes its own way."""

from typing import Any, NamedTuple

import plpy

from pglake.backend.access import privileges, protected_paths
from pglake.backend.ddl import definitions
from pglake.backend.runtime import pg_class, postgres, sidecar
from pglake.backend.runtime.calls import call
from pglake.backend.runtime.pg_class import free_name, qualified
from pglake.backend.runtime.roles import run_as, run_as_caller
from pglake.backend.tables import (
    branches,
    buffers,
    catalog,
    constraints,
    history,
    locations,
    options,
    origins,
    pointers,
)
from pglake.errors import LakeError, SqlState, invalid, unsupported
from pglake.types import MAX_NAME_BYTES

#: An earlier state of a table, as the sidecar's `find_snapshot` takes it. Empty for the present.
Point = dict[str, Any]

_PARTITIONS = """
SELECT inhrelid::int8 AS relid, relname, pg_get_expr(relpartbound, oid) AS bound
FROM pg_inherits JOIN pg_class ON oid = inhrelid
WHERE inhparent = $1::oid AND relispartition AND NOT inhdetachpending ORDER BY relname
"""
#: Those that own a sequence: the clone must not share it.
_COUNTERS = """
SELECT attname, attidentity <> '' AS is_identity, seqrelid::regclass::text AS sequence,
       format('AS %s INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s %s', seqtypid::regtype,
              seqincrement, seqmin, seqmax, seqstart, seqcache, CASE WHEN seqcycle THEN 'CYCLE' END)
       AS options
FROM pg_depend JOIN pg_sequence ON seqrelid = objid
JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = $1::oid
"""
_IN_SCHEMA = """
SELECT c.oid::int8 AS relid, relname,
       EXISTS (SELECT FROM pglake.tables t
               WHERE t.relid = c.oid OR t.relid IN (SELECT relid FROM pg_partition_tree(c.oid)))
       AS is_iceberg
FROM pg_class c
WHERE relnamespace = $1::regnamespace AND relkind IN ('r', 'p', 'm', 'v', 'f')
      AND NOT relispartition
ORDER BY relname
"""
_NOT_INHERITED = ("location", "catalog")


class _Pair(NamedTuple):
    source: int
    clone: int


def _name_of(relid: int) -> str:
    return qualified(*pg_class.schema_and_name(relid))


def _kind_of(relid: int) -> str | None:
    sql = "SELECT relkind FROM pg_class WHERE oid = $1::oid"
    kind: str | None = postgres.read_latest(lambda: postgres.value(sql, relid))
    return kind


def _storage_clause(source: int) -> str:
    """A table cannot have both server files and files in an object store."""
    catalog.require_managed(source)
    definition = catalog.table(source).definition
    chosen = {k: v for k, v in definition["options"].items() if k not in _NOT_INHERITED}
    places = definition["location"], locations.default("", "", "")
    if len({place.startswith("file:") for place in places}) > 1:
        chosen["location"] = definition["location"]
    return f"USING iceberg {options.clause(chosen)}"


def _own_sequences(source: int, schema: str, name: str) -> None:
    table = qualified(schema, name)
    for counter in postgres.rows(_COUNTERS, source):
        column = plpy.quote_ident(counter["attname"])
        if not counter["is_identity"]:
            own = free_name(schema, f"{name}_{counter['attname']}_seq")
            run_as_caller(f"CREATE SEQUENCE {own} {counter['options']} OWNED BY {table}.{column}")
            default = f"nextval({plpy.quote_literal(own)})"
            run_as_caller(f"ALTER TABLE {table} ALTER {column} SET DEFAULT {default}")
        (state,) = plpy.execute(f"SELECT last_value, is_called FROM {counter['sequence']}")
        sql = "SELECT setval(pg_get_serial_sequence($1, $2), $3::int8, $4::bool)"
        run_as(call.user, sql, table, counter["attname"], state["last_value"], state["is_called"])


def _create(source: int, schema: str, name: str, pairs: list[_Pair]) -> int:
    """An empty table like the source, with its partitions. Those that hold rows join `pairs`."""
    postgres.rows("SELECT pglake.take_lock('pg_class', $1::oid, 0, 'AccessShareLock')", source)
    catalog.forget(source)
    privileges.require_every_row(source, "A clone has all of its columns and rows.")
    kind, table = _kind_of(source), qualified(schema, name)
    if kind == "p":
        clause = "PARTITION BY " + postgres.value("SELECT pg_get_partkeydef($1::oid)", source)
    elif catalog.find(source):
        clause = _storage_clause(source)
    elif kind == "r":
        clause = "USING heap"
    else:
        raise unsupported(f'cannot clone foreign table "{pg_class.name_of(source)}"')
    run_as_caller(f"CREATE TABLE {table} (LIKE {_name_of(source)} INCLUDING ALL) {clause}")
    clone = int(postgres.value("SELECT $1::regclass::oid", table))
    privileges.require_owner(clone)  # it was found by its name
    if kind != "p":
        pairs.append(_Pair(source, clone))
    for partition in postgres.rows(_PARTITIONS, source):
        child = _create(
            partition["relid"], schema, _partition_name(source, clone, partition), pairs
        )
        _drop_identities(child)
        run_as_caller(
            f"ALTER TABLE {table} ATTACH PARTITION {_name_of(child)} {partition['bound']}"
        )
    _own_sequences(source, schema, name)
    return clone


def _drop_identities(partition: int) -> None:
    """Since Postgres 17 a partition gets them from its parent, and must have none before."""
    sql = """SELECT attname FROM pg_attribute WHERE attrelid = $1::oid AND attidentity <> ''
             AND current_setting('server_version_num')::int >= 170000"""
    for row in postgres.rows(sql, partition):
        column = plpy.quote_ident(row["attname"])
        run_as_caller(f"ALTER TABLE {_name_of(partition)} ALTER {column} DROP IDENTITY")


def _partition_name(source: int, clone: int, partition: postgres.Row) -> str:
    """`sales_2024` of `sales` becomes `draft_2024` of `draft`."""
    old, (schema, new) = pg_class.name_of(source), pg_class.schema_and_name(clone)
    name = partition["relname"]
    if old != new:
        name = new + name.removeprefix(old) if name.startswith(old) else f"{new}_{name}"
    is_free = postgres.value("SELECT to_regclass($1) IS NULL", qualified(schema, name))
    if is_free and len(name.encode()) <= MAX_NAME_BYTES:
        return str(name)
    return pg_class.name_parts(free_name(schema, name))[1]


def _copy_rows(pair: _Pair, point: Point) -> None:
    """Of a heap partition."""
    if point:
        raise unsupported(f'heap table "{pg_class.name_of(pair.source)}" has no earlier snapshots')
    sql = """SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute
             WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''"""
    columns = postgres.value(sql, pair.source)
    run_as_caller(
        f"INSERT INTO {_name_of(pair.clone)} ({columns}) OVERRIDING SYSTEM VALUE"
        f" SELECT {columns} FROM ONLY {_name_of(pair.source)}"
    )


def _take_field_ids(pair: _Pair) -> None:
    theirs, own = (catalog.table(relid).definition for relid in pair)
    columns = zip(theirs["fields"], own["fields"], strict=True)
    fields = [field | {"attnum": created["attnum"]} for field, created in columns]
    start = own | {"fields": fields, "last_field_id": theirs["last_field_id"]}
    definitions.redefine(pair.clone, start)
    postgres.rows("SELECT pglake.keep_files($1::oid)", pair.clone)


def _start(relid: int, point: Point) -> dict[str, Any]:
    if not point and branches.has_branch(relid, branch := branches.chosen()):
        point = {"tag": branch}
    source = catalog.reference(relid)
    files = sidecar.request("files_to_clone", source=source, point=point)
    return {"source": source, "point": point, "files": files}


def _fill(pairs: list[_Pair], point: Point) -> None:
    """All from one snapshot of the database."""
    tables = [pair for pair in pairs if catalog.find(pair.source)]
    for pair in tables:
        _take_field_ids(pair)
    for source in sorted(pair.source for pair in tables):
        buffers.publish_now(source)
    starts = postgres.read_latest(lambda: [_start(pair.source, point) for pair in tables])
    for pair, start in zip(tables, starts, strict=True):
        published = pointers.request_version("clone", pointers.locked_pointer(pair.clone), **start)
        protected_paths.protect_strays(catalog.table(pair.clone).definition, published["added"])
        pointers.move_pointer(pair.clone, published)
        origins.note_clone(*pair)
        if start["source"].get("raw_text"):
            constraints.note_external_rows(pair.clone)
        if start["point"]:
            constraints.check_snapshot(pair.clone)
    for pair in pairs:
        if pair not in tables:
            _copy_rows(pair, point)


def _point(snapshot: str | None, tag: str | None, moment: str | None) -> Point:
    given = {"snapshot": snapshot, "tag": tag, "time_ms": moment and history.milliseconds(moment)}
    point = {key: value for key, value in given.items() if value is not None}
    if len(point) > 1:
        raise invalid('only one of "snapshot_id", "tag" and "as_of" can be given')
    return point


def clone_table(
    source: str | None, name: str | None, snapshot: str | None, tag: str | None, moment: str | None
) -> list[int]:
    if not source or not name:
        raise invalid("a clone needs a table and a name")
    if _kind_of(int(source)) != "p":
        catalog.table(int(source))
    schema, table = pg_class.name_parts(name)
    pairs: list[_Pair] = []
    clone = _create(int(source), schema or pg_class.schema_and_name(int(source))[0], table, pairs)
    _fill(pairs, _point(snapshot, tag, moment))
    return [clone]


def clone_schema(
    source: str | None, name: str | None, tag: str | None, moment: str | None
) -> list[int]:
    if not source or not name:
        raise invalid("a clone needs a schema and a name")
    privileges.require_schema(source, "USAGE")
    if not postgres.value("SELECT to_regnamespace($1)", plpy.quote_ident(name)):
        run_as_caller(f"CREATE SCHEMA {plpy.quote_ident(name)}")
    pairs: list[_Pair] = []
    clones, others = [], []
    for table in postgres.rows(_IN_SCHEMA, plpy.quote_ident(source)):
        if table["is_iceberg"] and not ((own := catalog.find(table["relid"])) and own.is_attached):
            clones.append(_create(table["relid"], name, table["relname"], pairs))
        else:
            others.append(f'"{table["relname"]}"')
    if not clones:
        raise LakeError(SqlState.UNDEFINED_TABLE, f'schema "{source}" has no Iceberg tables')
    _fill(pairs, _point(None, tag, moment))
    if others:
        detail = "They are views, heap tables, or tables that are kept elsewhere."
        postgres.notice(f"did not clone {', '.join(others)}", detail=detail)
    return clones
