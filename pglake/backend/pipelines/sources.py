"""What a pipeline reads: how far it is safe to go, and the SQL for the rows on the way."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import plpy

from pglake.backend.files import foreign_tables
from pglake.backend.queries import relations
from pglake.backend.runtime import postgres, sidecar
from pglake.backend.runtime.roles import run_as
from pglake.backend.tables import catalog
from pglake.errors import LakeError, SqlState, invalid, unsupported

#: How far a pipeline has come, as JSON. Empty at the start; "watermark" changes with the rows.
Position = dict[str, Any]

_FILES_PER_RUN = 100

_KEY = """
SELECT atttypid::regtype::text AS type, seqrelid AS sequence,
       seqcache = 1 AND seqincrement > 0 AND NOT seqcycle AS ascends,
       ARRAY[pg_relation_filenode(attrelid), pg_relation_filenode(seqrelid)]::int8[] AS storage
FROM pg_attribute a
LEFT JOIN pg_sequence ON seqrelid IN (
    SELECT objid FROM pg_depend
    WHERE classid = 'pg_class'::regclass AND refclassid = classid AND deptype = 'i'
      AND refobjid = attrelid AND refobjsubid = attnum
    UNION ALL
    SELECT refobjid FROM pg_depend JOIN pg_attrdef d ON d.oid = objid
    WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass
      AND adrelid = attrelid AND adnum = attnum)
WHERE attrelid = $1::oid AND attname = $2 AND attnum > 0 AND NOT attisdropped
"""
#: nextval() holds this lock on its sequence until the transaction ends, as INSERT does on a table.
_WRITERS = """
SELECT DISTINCT CASE WHEN pid IS NULL THEN 'prepared' ELSE virtualtransaction END AS writer
FROM pg_locks
WHERE mode = 'RowExclusiveLock' AND pid IS DISTINCT FROM pg_backend_pid()
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND (relation IN ($1::oid, $2::oid) OR relation IN (SELECT relid FROM pg_partition_tree($1::oid)))
"""
_OLDEST_TRANSACTION = """
SELECT to_json(least(min(xact_start), min(query_start) FILTER (WHERE state = 'active'), now())
               - $1::interval) #>> '{}'
FROM pg_stat_activity WHERE datname = current_database() AND backend_type NOT LIKE '%autovacuum%'
"""


class Step(NamedTuple):
    position: Position
    #: All that the source had at this moment is covered. None leaves the earlier moment.
    complete_at: str | None
    has_more: bool = False


class Discontinuity(LakeError):
    """The source's changes since a position can no longer be told."""

    def __init__(self, source: str, detail: str) -> None:
        super().__init__(
            SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
            f"cannot tell which rows of {source} are new",
            detail=detail,
            hint="Say where to go on from with lake.reset_pipeline().",
        )


def _now() -> str:
    return str(postgres.value("SELECT to_json(statement_timestamp()) #>> '{}'"))


class Source(ABC):
    def __init__(self, pipeline: postgres.Row) -> None:
        self.pipeline = pipeline
        self.relid: int = pipeline["source"]
        self.name: str = pipeline["source_name"]

    @abstractmethod
    def advance(self, old: Position) -> Step: ...

    @abstractmethod
    def _between(self, old: Position, new: Position) -> str: ...

    def end(self) -> Step:
        """Past all that the source has now."""
        step = self.advance({})
        while step.has_more:
            step = self.advance(step.position)
        return step

    def has_news(self, old: Position, new: Position) -> bool:
        return new.get("watermark") != old.get("watermark")

    def portable(self, old: Position) -> Position:
        """What of a position holds in a restored database too."""
        return {"watermark": old["watermark"]}

    def new_rows(self, old: Position, new: Position) -> str:
        if new.get("watermark") is None:
            return f"SELECT * FROM {self.name} WHERE false"
        return self._between(old, new)

    def old_rows(self, old: Position, new: Position) -> str | None:
        """None if there are none."""
        return None


class IcebergSource(Source):
    @property
    def is_view(self) -> bool:
        return bool(self.pipeline["source_kind"] == "m")

    def advance(self, old: Position) -> Step:
        # Not from pglake.buffers: under pg_dump, no view may be read.
        sql = """SELECT to_json(least(min(written_at), now())) #>> '{}'
                 FROM pglake.row_changes WHERE relid = $1::oid AND kind <> 'l'"""
        complete_at = postgres.value(sql, self.relid)
        table, since = relations.reference(self.relid), old.get("watermark")
        latest = sidecar.request("latest_snapshot", table=table, since=since)
        if problem := latest.pop("problem"):
            raise Discontinuity(self.name, problem)
        return Step(latest, complete_at)

    def _rows(self, which: str, old: Position, new: Position) -> str:
        snapshots = ", ".join(str(end.get("watermark") or "NULL") for end in (old, new))
        return f"SELECT * FROM lake_iceberg.{which}_rows(NULL::{self.name}, {snapshots})"

    def _between(self, old: Position, new: Position) -> str:
        return self._rows("inserted", old, new)

    def old_rows(self, old: Position, new: Position) -> str | None:
        return self._rows("deleted", old, new) if old.get("watermark") else None


class _KeyedTable(Source):
    """A heap table whose rows are told apart by a column that grows."""

    def __init__(self, pipeline: postgres.Row, key: postgres.Row) -> None:
        super().__init__(pipeline)
        self._key, self._column = key, pipeline["quoted_key"]

    def _compared(self, operator: str, value: object) -> str:
        if value is None:
            return "true"
        return f"{self._column} {operator} {plpy.quote_literal(str(value))}"

    def _greatest(self, old: Position, below: str | None = None) -> Any:
        if postgres.setting("transaction_isolation") != "read committed":
            raise unsupported("a pipeline over a heap table needs a READ COMMITTED transaction")
        sql = f"""SELECT to_json(max({self._column})) #>> '{{}}' FROM {self.name} WHERE
                  {self._compared(">", old.get("watermark"))} AND {self._compared("<", below)}"""
        return run_as(self.pipeline["owner"], sql).value or old.get("watermark")

    def _writers(self) -> set[str]:
        return {row["writer"] for row in postgres.rows(_WRITERS, self.relid, self._key["sequence"])}

    def _between(self, old: Position, new: Position) -> str:
        return f"""SELECT * FROM {self.name} WHERE {self._compared(">", old.get("watermark"))}
                   AND {self._compared("<=", new["watermark"])}"""


class SequencedTable(_KeyedTable):
    """A key is safe once the transactions that were writing when it was seen have ended."""

    def advance(self, old: Position) -> Step:
        self._check_not_restarted(old)
        now, greatest, writers = _now(), self._greatest(old), self._writers()
        new = {**old, "storage": self._key["storage"], "type": self._key["type"]}
        seen = {"watermark": greatest, "at": now, "writers": sorted(writers)}
        if not writers:
            return Step(new | {"watermark": greatest, "waiting": None}, now)
        if not (waiting := old.get("waiting")):
            return Step(new | {"waiting": seen}, None)
        if writers & {"prepared", *waiting["writers"]}:
            return Step(new, None)
        return Step(new | {"watermark": waiting["watermark"], "waiting": seen}, waiting["at"])

    def end(self) -> Step:
        step = self.advance({})
        while step.complete_at is None:
            postgres.rows("SELECT pg_sleep(0.05)")
            step = self.advance(step.position)
        return step

    def portable(self, old: Position) -> Position:
        self._check_not_restarted(old)
        return super().portable(old)

    def _check_not_restarted(self, old: Position) -> None:
        if old.get("watermark") is None:
            return
        sql = "SELECT pg_sequence_last_value($1::oid) < $2::int8"
        # TRUNCATE ... RESTART IDENTITY gives both the table and its sequence new storage.
        pairs = zip(old.get("storage", ()), self._key["storage"], strict=False)
        is_renewed = old.get("type") == self._key["type"] and all(was != now for was, now in pairs)
        if is_renewed or postgres.value(sql, self._key["sequence"], old["watermark"]):
            raise Discontinuity(self.name, "Its sequence is no longer past the watermark.")


class TimedTable(_KeyedTable):
    """A time is safe once every transaction that could still write it with now() has ended."""

    def advance(self, old: Position) -> Step:
        postgres.rows("SELECT pg_stat_clear_snapshot()")
        horizon = postgres.value(_OLDEST_TRANSACTION, self.pipeline["delay"])
        if "prepared" in self._writers():
            return Step(old, None)
        return Step({"watermark": self._greatest(old, horizon)}, horizon)


class Files(Source):
    """A foreign table. Its files are numbered as they are found, and the watermark counts them."""

    def advance(self, old: Position) -> Step:
        table = foreign_tables.reference(self.relid)
        if table is None or "_filename" not in [f["name"] for f in table["foreign"]["fields"]]:
            raise invalid(
                f"foreign table {self.name} has no column _filename",
                hint="Create it on server pg_lake with the option filename 'true'.",
            )
        now, count = _now(), old.get("watermark") or 0
        paths = [row[0] for row in sidecar.request("list_files", url=table["foreign"]["location"])]
        sql = """INSERT INTO pglake.pipeline_files
                 SELECT $1, path, $3::int8 + row_number() OVER (ORDER BY path)
                 FROM (SELECT unnest($2::text[]) COLLATE "C" AS path
                       EXCEPT SELECT path FROM pglake.pipeline_files WHERE pipeline = $1) found
                 ORDER BY path LIMIT $4::int RETURNING number"""
        added = len(postgres.rows(sql, self.pipeline["name"], paths, count, _FILES_PER_RUN))
        has_more = added == _FILES_PER_RUN
        return Step({"watermark": count + added or None}, None if has_more else now, has_more)

    def new_rows(self, old: Position, new: Position) -> str:
        """Only a filter on their names keeps other files, which may be bad, from being opened."""
        return self._between(old, new)

    def _between(self, old: Position, new: Position) -> str:
        sql = """SELECT quote_literal(coalesce(array_agg(path), '{""}')) FROM pglake.pipeline_files
                 WHERE pipeline = $1 AND number > $2::int8 AND number <= $3::int8
                       AND error IS NULL"""
        ends = old.get("watermark") or 0, new.get("watermark") or 0
        paths = postgres.value(sql, self.pipeline["name"], *ends)
        return f"SELECT * FROM {self.name} WHERE _filename = ANY ({paths}::text[])"


def _heap_source(pipeline: postgres.Row) -> Source:
    name, column = pipeline["source_name"], pipeline["quoted_key"]
    keys = postgres.rows(_KEY, pipeline["source"], pipeline["key_column"])
    if not keys:
        raise LakeError(SqlState.UNDEFINED_COLUMN, f"column {column} of {name} does not exist")
    if keys[0]["type"] == "timestamp with time zone":
        return TimedTable(pipeline, keys[0])
    if keys[0]["type"] in ("smallint", "integer", "bigint") and keys[0]["ascends"]:
        return SequencedTable(pipeline, keys[0])
    raise invalid(
        f"column {column} of {name} cannot tell which rows are new",
        hint="Use a timestamptz, or an integer from a rising sequence with CACHE 1 and NO CYCLE.",
    )


def source_of(pipeline: postgres.Row) -> Source:
    name, has_key = pipeline["source_name"], pipeline["key_column"] is not None
    if pipeline["source_kind"] is None:
        message = f'the source of pipeline "{pipeline["name"]}" has been dropped'
        raise LakeError(SqlState.UNDEFINED_TABLE, message)
    if pipeline["source_kind"] not in "rpfm" or pipeline["source_is_temporary"]:
        raise LakeError(SqlState.WRONG_OBJECT_TYPE, f"{name} is not a permanent table")
    run_as(pipeline["owner"], f"EXPLAIN SELECT FROM {name}")
    is_iceberg = catalog.find(pipeline["source"]) is not None
    if not is_iceberg and pipeline["source_kind"] != "f":
        if not has_key:
            raise invalid(f"{name} is not an Iceberg table, so its pipeline needs a key_column")
        return _heap_source(pipeline)
    if has_key:
        raise invalid(f"a key_column is for heap tables, and {name} is not one")
    if pipeline["source_has_children"]:
        raise unsupported(f"{name} has child tables")
    return IcebergSource(pipeline) if is_iceberg else Files(pipeline)
