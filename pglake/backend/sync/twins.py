"""An Iceberg twin of a heap table in the same database. Triggers keep its rows, in the writer's
transaction, and an ALTER TABLE of the table is repeated on it."""

import json

from plpy import quote_ident

from pglake.backend.access import privileges
from pglake.backend.runtime import pg_class, postgres
from pglake.backend.runtime.calls import call
from pglake.backend.runtime.roles import run_as, run_as_caller
from pglake.backend.sync import alignment, shapes
from pglake.backend.sync.alignment import Alignment
from pglake.backend.sync.shapes import Shape
from pglake.backend.tables import catalog, options
from pglake.errors import LakeError, SqlState, unsupported

_TABLE = """
SELECT c.oid::regclass::text AS name, relowner::int8 AS owner, relowner::regrole::text AS role,
       relkind = 'r' AND relpersistence = 'p' AND c.oid >= 16384 AS is_ordinary,
       EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid) AS is_child,
       (SELECT twin::int8 FROM lake.twins WHERE source = c.oid) AS twin,
       (SELECT coalesce(string_agg(tgenabled::text, '' ORDER BY tgname COLLATE "C"), '')
        FROM pg_trigger WHERE tgrelid = c.oid AND tgfoid = 'pglake_internal.keep_twin'::regproc)
       AS modes
FROM pg_class c WHERE c.oid = $1::oid
"""
#: A subscription fires no statement triggers, so the one that names the twin serves those.
_TRIGGERS = """
CREATE CONSTRAINT TRIGGER pglake_twin AFTER INSERT OR UPDATE OR DELETE ON {table} FROM {twin}
    FOR EACH ROW {call};
CREATE TRIGGER pglake_twin_delete AFTER DELETE ON {table} REFERENCING OLD TABLE old_rows {call};
CREATE TRIGGER pglake_twin_insert AFTER INSERT ON {table} REFERENCING NEW TABLE new_rows {call};
CREATE TRIGGER pglake_twin_truncate AFTER TRUNCATE ON {table} {call};
CREATE TRIGGER pglake_twin_update AFTER UPDATE ON {table}
    REFERENCING OLD TABLE old_rows NEW TABLE new_rows {call};
ALTER TABLE {table} ENABLE REPLICA TRIGGER pglake_twin, ENABLE ALWAYS TRIGGER pglake_twin_truncate
"""
#: Their tgenabled, in that order.
_MODES = "ROOAO"


def _table(relid: int) -> postgres.Row:
    return postgres.rows(_TABLE, relid)[0]


def _shape(relid: int) -> Shape:
    """The twin stores what the table computes."""
    shape = shapes.of_local(relid)
    for column in shape["columns"]:
        column["generated"] = None
    return shape


def _require_fit(relid: int, table: postgres.Row) -> None:
    """A statement on a parent fires no statement triggers of its children."""
    if not table["is_ordinary"] or table["is_child"] or catalog.find(relid):
        raise unsupported(
            f"{table['name']} cannot have a twin",
            detail="It must be a logged heap table, and not partitioned, a partition or a child.",
            hint="For a partitioned table, see lake.tier_partitions().",
        )


def _drop_triggers(relid: int) -> None:
    sql = """SELECT tgname FROM pg_trigger
             WHERE tgrelid = $1::oid AND tgfoid = 'pglake_internal.keep_twin'::regproc"""
    for trigger in postgres.rows(sql, relid):
        run_as_caller(f"DROP TRIGGER {quote_ident(trigger['tgname'])} ON {_table(relid)['name']}")


def _fill(relid: int, twin: int) -> None:
    """With new triggers, by which a transaction can tell that its snapshot is too old."""
    if postgres.setting("transaction_isolation") != "read committed":
        raise unsupported("filling a twin needs a READ COMMITTED transaction")
    names = {"table": _table(relid)["name"], "twin": _table(twin)["name"]}
    _drop_triggers(relid)
    run_as_caller(_TRIGGERS.format(**names, call="EXECUTE FUNCTION pglake_internal.keep_twin()"))
    columns = shapes.listed(shapes.names(_shape(relid)["columns"]))
    sql = f"INSERT INTO {names['twin']} ({columns}) SELECT {columns} FROM ONLY {names['table']}"
    run_as(call.user, sql, unforced=True)


def sync_table(source: str, twin: str, flush_interval: str) -> list[int]:
    """Without a schema, the twin goes beside its table."""
    privileges.require_owner(relid := int(source))
    sql = "SELECT pglake.take_lock('pg_class', $1::oid, 0, 'ShareRowExclusiveLock')"
    postgres.rows(sql, relid)
    _require_fit(relid, table := _table(relid))
    if table["twin"]:
        raise LakeError(SqlState.DUPLICATE_OBJECT, f"{table['name']} already has a twin")
    parts = postgres.value("SELECT parse_ident($1)", twin)
    if len(parts) > 2:
        raise LakeError(SqlState.SYNTAX_ERROR, f"improper qualified name: {twin}")
    name = pg_class.qualified(*[pg_class.schema_and_name(relid)[0], *parts][-2:])
    interval = options.checked("flush_interval", flush_interval)
    created = alignment.create(name, _shape(relid), interval)
    run_as_caller(f"ALTER TABLE {name} OWNER TO {table['role']}")
    with privileges.acting_as(table["owner"]):
        _fill(relid, created)
    return [created]


def unsync_table(source: str) -> None:
    privileges.require_owner(relid := int(source))
    _drop_triggers(relid)


def describe_twinned(source: str) -> list[str]:
    table = _table(int(source))
    return [source, json.dumps(_shape(int(source))), table["modes"], table["owner"]]


def alter_twin(source: str, old_shape: str, old_modes: str, old_owner: str) -> None:
    table = _table(relid := int(source))
    if not (twin := table["twin"]) or pg_class.owner_of(twin) != int(old_owner):
        return
    _require_fit(relid, table)
    old, new, name = json.loads(old_shape), _shape(relid), _table(twin)["name"]
    if table["owner"] != int(old_owner):
        postgres.execute(f"ALTER TABLE {name} OWNER TO {table['role']}")
    # ENABLE TRIGGER ALL forgets the modes, and rows may have changed while a trigger was off.
    was_set = old_modes == _MODES or "D" in old_modes
    is_enabled_anew = was_set and table["modes"] != old_modes and "D" not in table["modes"]
    is_stale = is_enabled_anew or shapes.has_new_values(old, new)
    with privileges.acting_as(table["owner"]):
        if is_stale:
            run_as_caller(f"TRUNCATE ONLY {name}")
        aligned = Alignment(twin, ())
        aligned.follow_columns(old, new)
        aligned.drop_leftovers()
        if old["key"] != new["key"]:
            aligned.follow_key(new["key"])
        if is_stale:
            _fill(relid, twin)
