"""Replaces a heap partition with an Iceberg copy that is made while the table is in use.

ALTER TABLE ... SET ACCESS METHOD would lock the partition throughout. That stops writers of the
other partitions too, whenever Postgres cannot rule this one out as it plans their statements.

Each step is a transaction: a trigger starts to log the partition's changes, the copy is filled,
and then it gets those changes and takes the partition's place.
"""

import json
from contextlib import suppress
from hashlib import sha256

import plpy
from plpy import quote_ident

from pglake.backend.columns import array_shapes
from pglake.backend.ddl.dependent_objects import SPELLING, set_grants
from pglake.backend.runtime import pg_class, postgres
from pglake.backend.runtime.calls import call
from pglake.backend.runtime.roles import run_as
from pglake.backend.sync import shapes
from pglake.backend.sync.obstacles import obstacle
from pglake.backend.sync.source import PORTABLE
from pglake.backend.tables import options, origins
from pglake.types import SHAPED_ARRAYS

_MOST_CHANGED_BYTES = 256 << 20
#: Writers queue behind a lock that is waited for. This is also below deadlock_timeout.
_LOCK_TIMEOUT = "500ms"

_PARTITION = """
SELECT c.oid::regclass::text AS name, inhparent::regclass::text AS parent, relname,
       relowner::regrole::text AS owner, relreplident AS identity,
       pg_get_expr(relpartbound, c.oid) AS bound, pg_get_partition_constraintdef(c.oid) AS rows,
       quote_nullable(obj_description(c.oid, 'pg_class')) AS comment,
       pglake.keys_of(c.oid)::text AS keys, pglake.belongings_of(c.oid)::text AS dependents,
       ARRAY(SELECT attname::text FROM pg_partition_ancestors(c.oid) a
             JOIN pg_partitioned_table ON partrelid = a.relid
             JOIN pg_attribute ON attrelid = partrelid AND attnum = partattrs[0]) AS keyed_by
FROM pg_class c JOIN pg_inherits ON inhrelid = c.oid WHERE c.oid = $1::oid
"""
#: Whether a copy can have all that belongs to the partition, and nothing else refers to it.
_IS_REPLACEABLE = """
SELECT NOT relrowsecurity AND relreplident IN ('d', 'f')
       AND has_schema_privilege($2::oid, relnamespace, 'CREATE')
       AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = c.oid)
       AND NOT EXISTS (
           SELECT FROM pg_depend
           WHERE (refclassid, refobjid) IN (('pg_class'::regclass, c.oid),
                                            ('pg_type'::regclass, reltype))
                 AND (classid, objid) NOT IN (
               SELECT 'pg_class'::regclass, unnest(ARRAY[c.oid, reltoastrelid])
               UNION ALL SELECT 'pg_class', indexrelid FROM pg_index WHERE indrelid = c.oid
               UNION ALL SELECT 'pg_attrdef', oid FROM pg_attrdef WHERE adrelid = c.oid
               UNION ALL SELECT 'pg_type', oid FROM pg_type WHERE reltype IN (oid, typelem)
               UNION ALL SELECT 'pg_constraint', oid FROM pg_constraint
               WHERE conrelid = c.oid AND CASE contype WHEN 'f' THEN conparentid <> 0
                                                       ELSE convalidated END
               UNION ALL SELECT 'pg_trigger', oid FROM pg_trigger t
               WHERE tgrelid = c.oid AND (tgname = 'pglake_tiering' OR tgenabled = (
                   SELECT tgenabled FROM pg_trigger WHERE oid = t.tgparentid))))
FROM pg_class c WHERE c.oid = $1::oid
"""
#: A dump of a move that is under way has the copy and the trigger, but not its progress.
_COPIES = """
SELECT c.oid::regclass::text AS name, relowner::int8 AS owner FROM pg_class c
WHERE c.oid IN (SELECT copy FROM pglake.partition_moves WHERE parent = $1::oid
                UNION SELECT tgconstrrelid FROM pg_trigger JOIN pg_class p ON p.oid = tgrelid
                WHERE tgfoid = 'pglake_internal.log_tiered_row'::regproc
                      AND pg_partition_root(tgrelid) = $1::oid
                      AND p.relowner = c.relowner AND NOT c.relispartition)
"""
_CHANGED_BYTES = """
SELECT coalesce(sum(octet_length(whole)), 0) FROM pglake.tiered_rows WHERE partition = $1::oid
"""
_TAKE_CHANGES = """
WITH taken AS (DELETE FROM pglake.tiered_rows WHERE partition = $1::oid RETURNING whole, sign)
SELECT (array_agg(whole) FILTER (WHERE net > 0))::text AS added,
       (array_agg(whole) FILTER (WHERE net < 0))::text AS removed
FROM (SELECT whole, sum(sign) AS net FROM taken GROUP BY whole) sums, generate_series(1, abs(net))
"""


def abandon(parent: str) -> None:
    for copy in postgres.rows(_COPIES, parent):
        run_as(copy["owner"], f"DROP TABLE {copy['name']}")
    sql = """WITH ended AS (DELETE FROM pglake.partition_moves WHERE parent = $1::oid)
             DELETE FROM pglake.tiered_rows
             WHERE partition NOT IN (SELECT partition FROM pglake.partition_moves
                                     WHERE parent <> $1::oid)"""
    postgres.rows(sql, parent)


class _RollbackError(Exception):
    pass


class Move:
    def __init__(self, parent: str, partition: int) -> None:
        self._parent, self._relid = parent, partition
        postgres.rows("SELECT pglake.lock_for_maintenance($1::oid, true)", partition)
        self._describe()

    def _describe(self) -> None:
        """Without keeping a lock on the parent, which a new partition would wait for."""
        with suppress(_RollbackError), plpy.subtransaction():
            (self._old,) = postgres.rows(_PARTITION, self._relid)
            raise _RollbackError
        self._shape = shapes.of_local(self._relid)
        stored = (column for column in self._shape["columns"] if not column["generated"])
        self._columns = shapes.listed(shapes.names(stored))
        self._indexes = json.loads(self._old["keys"])["indexes"]
        self._digest = sha256(repr((self._old, self._shape)).encode()).hexdigest()

    def _run(self, sql: str, *arguments: object) -> str | None:
        settings = PORTABLE | SPELLING | {"lock_timeout": _LOCK_TIMEOUT}
        return run_as(call.user, sql, *arguments, settings=settings, unforced=True).value

    def _is_replaceable(self) -> bool:
        return bool(postgres.value(_IS_REPLACEABLE, self._relid, call.user))

    def _index_name(self, place: int) -> str:
        return f"pglake_{self._relid}_{place}"

    def _start(self, chosen: dict[str, str]) -> None:
        """With the check, ATTACH PARTITION need not read the copy."""
        name = self._old["name"]
        if shaped := {*array_shapes.listed(chosen), *array_shapes.declared_columns(self._relid)}:
            chosen = chosen | {SHAPED_ARRAYS: array_shapes.option_of(sorted(shaped))}
        copy = pg_class.free_name(self._shape["schema"], f"{self._old['relname']}_iceberg")
        self._run(
            f"""CREATE TABLE {copy} (
                    LIKE {name} INCLUDING ALL EXCLUDING INDEXES EXCLUDING IDENTITY,
                    CONSTRAINT pglake_bound CHECK ({self._old["rows"]})
                ) USING iceberg {options.clause(chosen)};
                ALTER TABLE {copy} OWNER TO {self._old["owner"]};
                CREATE CONSTRAINT TRIGGER pglake_tiering AFTER INSERT OR UPDATE OR DELETE ON {name}
                FROM {copy} FOR EACH ROW EXECUTE FUNCTION pglake_internal.log_tiered_row();
                ALTER TABLE {name} ENABLE ALWAYS TRIGGER pglake_tiering"""
        )
        set_grants(copy, json.loads(self._old["dependents"])["grants"])
        self._describe()
        sql = """INSERT INTO pglake.partition_moves VALUES ($1::oid, $2::oid, $3::regclass, $4)
                 RETURNING copy::int8"""
        copy_relid = postgres.value(sql, self._parent, self._relid, copy, self._digest)
        origins.note_copy(self._relid, copy_relid)

    def _fill(self, copy: str) -> None:
        snapshot = self._run(
            f"""WITH filled AS (INSERT INTO {copy} ({self._columns})
                                SELECT {self._columns} FROM ONLY {self._old["name"]})
                SELECT pg_current_snapshot()"""
        )
        for place, index in enumerate(self._indexes):
            name, definition = self._index_name(place), index["definition"]
            self._run(
                f"ALTER TABLE {copy} ADD CONSTRAINT {name} {definition}"
                if index["is_key"]
                else f"CREATE {'UNIQUE' * index['is_unique']} INDEX {name} ON {copy} {definition}"
            )
        sql = """WITH copied AS (DELETE FROM pglake.tiered_rows WHERE partition = $2::oid
                                 AND pg_visible_in_snapshot(writer, $3::pg_snapshot))
                 UPDATE pglake.partition_moves SET is_filled = true WHERE parent = $1::oid"""
        postgres.rows(sql, self._parent, self._relid, snapshot)

    def _catch_up(self, copy: str) -> None:
        if postgres.value(_CHANGED_BYTES, self._relid) > _MOST_CHANGED_BYTES:
            raise obstacle("too many of its rows changed during its copy", "Raise older_than.")
        (changes,) = postgres.rows(_TAKE_CHANGES, self._relid)
        rows = f"unnest($1::{self._old['name']}[])"
        if changes["removed"]:
            keys = [*(self._shape["key"] or ()), *self._old["keyed_by"]]
            among = [
                f"{name} IN (SELECT {name} FROM {rows} o)"
                for column in self._shape["columns"]
                if column["name"] in keys and column["base"] not in self._shape["types"]
                if not column["generated"] and (name := quote_ident(column["name"]))
            ]
            sql = "SELECT pglake.deletion_by_value($1::regclass, $2, $3, $4)"
            deletion = postgres.value(sql, copy, self._columns, rows, " AND ".join(among) or "true")
            if self._run(deletion, changes["removed"]):
                raise obstacle("its copy lacks a row that was changed", "It will be copied again.")
        if changes["added"]:
            sql = f"INSERT INTO {copy} ({self._columns}) SELECT {self._columns} FROM {rows}"
            self._run(sql, changes["added"])

    def _swap(self, copy: str, digest: str) -> bool:
        old, schema = self._old, quote_ident(self._shape["schema"])
        self._run(f"ANALYZE {copy}")
        self._catch_up(copy)
        self._run(f"LOCK ONLY {old['parent']}, {old['name']}")
        self._describe()
        if self._digest != digest or not self._is_replaceable():
            return False
        self._catch_up(copy)
        self._run(
            f"""ALTER TABLE {old["parent"]} DETACH PARTITION {old["name"]};
                DROP TABLE {old["name"]};
                ALTER TABLE {copy} RENAME TO {quote_ident(old["relname"])}"""
        )
        for place, index in enumerate(self._indexes):
            temporary = f"{schema}.{self._index_name(place)}"
            self._run(f"ALTER INDEX {temporary} RENAME TO {quote_ident(index['name'])}")
        identity = "FULL" if old["identity"] == "f" else "DEFAULT"
        self._run(
            f"""ALTER TABLE {old["parent"]} ATTACH PARTITION {old["name"]} {old["bound"]};
                ALTER TABLE {old["name"]} DROP CONSTRAINT pglake_bound, REPLICA IDENTITY {identity};
                COMMENT ON TABLE {old["name"]} IS {old["comment"]}"""
        )
        postgres.rows("DELETE FROM pglake.partition_moves WHERE parent = $1::oid", self._parent)
        return True

    def _convert_in_place(self, chosen: dict[str, str]) -> None:
        changes = options.clause(chosen).replace("WITH", ", SET", 1)
        self._run(f"ALTER TABLE {self._old['name']} SET ACCESS METHOD iceberg {changes}")

    def step(self, chosen: dict[str, str]) -> None:
        """A partition that is altered or truncated meanwhile starts over."""
        sql = """SELECT copy::regclass::text, digest, is_filled
                 FROM pglake.partition_moves JOIN pg_class c ON c.oid = copy
                 WHERE parent = $1::oid AND partition = $2::oid"""
        move = next(iter(postgres.rows(sql, self._parent, self._relid)), None)
        if not move or move["digest"] != self._digest:
            abandon(self._parent)
            if self._is_replaceable():
                self._start(chosen)
            else:
                self._convert_in_place(chosen)
        elif not move["is_filled"]:
            self._fill(move["copy"])
        elif not self._swap(move["copy"], move["digest"]):
            abandon(self._parent)
