"""What DDL means for a table of another catalog. DROP TABLE leaves it there."""

import plpy

from pglake.backend.access.privileges import require_access, require_owner
from pglake.backend.attached import attached_tables, dumps, servers
from pglake.backend.attached.attached_tables import AttachedTable
from pglake.backend.columns import fields
from pglake.backend.columns.external_columns import declaration, type_of
from pglake.backend.runtime import pg_class, postgres, sidecar
from pglake.backend.runtime.calls import call
from pglake.backend.runtime.pg_class import qualified
from pglake.backend.runtime.roles import run_as_caller
from pglake.backend.tables import catalog, locations, options
from pglake.backend.tables.kinds import TableDdl
from pglake.errors import LakeError, SqlState, invalid, unsupported
from pglake.protocol import Definition, LoadedTable

_NAMING = ("catalog_name", "catalog_namespace", "catalog_table_name")
#: These say where the table is.
_FIXED = ("catalog", *_NAMING)
#: A change to these goes to the catalog.
_SENT = ("column_stats_mode", "format_version", "max_snapshot_age", "partition_by", "sort_by")
_NOT_ATTACHED = ("multidimensional_arrays",)

_DEPEND = """
INSERT INTO pg_depend
VALUES ('pg_class'::regclass, $1::oid, 0, 'pg_foreign_server'::regclass, $2::oid, 0, 'n')
"""


def check_options(old: Definition, chosen: dict[str, str]) -> None:
    before, is_attached = old["options"], catalog.is_attached(chosen)
    if old["token"] and is_attached != catalog.is_attached(before):
        raise unsupported(
            "a table cannot move to another catalog", hint="Copy it with CREATE TABLE AS."
        )
    if not is_attached:
        named = [name for name in _NAMING if name in chosen]
        if named or chosen.get("read_only") == "true":
            raise invalid(f'option "{(named or ["read_only"])[0]}" is for tables of other catalogs')
        return
    for name in _FIXED if old["token"] else ():
        if chosen.get(name) != before.get(name):
            hint = "Drop the table, which only detaches it, and attach it again."
            raise unsupported(f'option "{name}" of an attached table cannot be changed', hint=hint)
    if unfit := [name for name in _NOT_ATTACHED if name in chosen]:
        raise unsupported(f'option "{unfit[0]}" does not apply to a table of another catalog')
    if "flush_interval" in chosen and chosen.get("read_only") == "true":
        raise invalid('a read-only table cannot have the option "flush_interval"')


def end(relid: int) -> None:
    """For one that has become a heap table."""
    postgres.rows(
        """DELETE FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = $1::oid
                                       AND refclassid = 'pg_foreign_server'::regclass""",
        relid,
    )


def _cannot_rewrite(loaded: LoadedTable) -> LakeError:
    return unsupported(
        f'cannot fill or rewrite table "{loaded["name"]}", which exists in its catalog',
        hint="Attach it with CREATE TABLE and then INSERT."
        " A column's type can only be widened, in a statement that does nothing else.",
    )


def _find_or_create(table: AttachedTable) -> LoadedTable:
    chosen = table.definition["options"]
    if found := table.find(missing_ok=chosen.get("read_only") != "true"):
        return found
    source = attached_tables.source_of(chosen)
    location = locations.of_attached_table(chosen.get("location"), source)
    if location:
        require_access(location, write=True, is_attached=True)
    definition = table.definition | {"location": location}
    sidecar.request("catalog_create", source=source, definition=definition)
    return table.load()


class AttachedDdl(TableDdl):
    rewrites_files = False

    def begin(self, uuid: str, chosen: dict[str, str]) -> str:
        """Its names there are written down, so that it may be renamed here."""
        names = zip(_NAMING[1:], pg_class.schema_and_name(self.relid), strict=True)
        options.change(self.relid, [("set", key, name) for key, name in names if key not in chosen])
        if chosen["catalog"] != catalog.OBJECT_STORE:
            if "catalog_name" in chosen:
                raise unsupported('option "catalog_name" belongs on the server, for a REST catalog')
            postgres.rows(_DEPEND, self.relid, servers.find(chosen["catalog"], call.user)["oid"])
        return ""

    def for_rows(self, new: Definition) -> Definition:
        table = AttachedTable(self.relid, new)
        if not dumps.looks_like_restore() and (loaded := _find_or_create(table))["has_snapshot"]:
            raise _cannot_rewrite(loaded)
        return table.writable()

    def takes_columns(self, old: Definition, new: Definition, rewritten: bool) -> bool:
        """A new table without columns gets its catalog's."""
        table = AttachedTable(self.relid, new)
        if old["token"] and rewritten:
            raise _cannot_rewrite(table.load())
        return not (old["token"] or new["fields"]) and sync_columns(table)

    def defined(self, old: Definition, new: Definition) -> None:
        if not old["token"]:
            postgres.rows("SELECT pglake.keep_files($1::oid)", self.relid)
            dumps.leave_out_rows(self.relid)
        self._tell_catalog(old, new)
        # Or it would take rows that no flush can write.
        is_newly_buffered = "flush_interval" in new["options"].keys() - old["options"].keys()
        if is_newly_buffered and not dumps.looks_like_restore():
            AttachedTable(self.relid, catalog.table(self.relid).definition).writable()

    def _tell_catalog(self, old: Definition, new: Definition) -> None:
        is_same = all(old["options"].get(name) == new["options"].get(name) for name in _SENT)
        if self.relid in attached_tables.syncing or (is_same and old["fields"] == new["fields"]):
            return
        # A restore needs no catalog: it may be down, or know the table's later owner only.
        if dumps.looks_like_restore():
            return
        table = AttachedTable(self.relid, new)
        if not old["token"]:
            _find_or_create(table)
        elif new["options"].get("read_only") != "true":
            columns = postgres.read_latest(lambda: fields.attributes(self.relid))
            table.alter(old, [column["attnum"] for column in columns if column["atthasmissing"]])
        table.bind()


def sync_columns(table: AttachedTable) -> bool:
    """Give the Postgres table the columns that its catalog has. True if any had to change."""
    relid, own = table.relid, table.definition
    loaded, (schema, name) = table.load(), pg_class.schema_and_name(relid)
    compared = sidecar.request(
        "compare_columns",
        loaded=loaded,
        fields=own["fields"],
        unsent=own.get("unsent"),
        read_only=own["options"].get("read_only") == "true",
    )
    kept = {column for _, column, action in compared if action in ("keep", "widen")}
    required = {f["name"]: f["required"] for f in own["fields"] if f["name"] in kept}
    changes = [
        f"DROP {plpy.quote_ident(f['name'])}" for f in own["fields"] if f["name"] not in kept
    ]
    widenings = []
    for field, column, action in compared:
        quoted, nulls = plpy.quote_ident(column), " NOT NULL" * field["required"]
        if action == "widen":
            widenings.append(f"ALTER {quoted} TYPE {type_of(field, schema, name)}")
        if column not in kept:
            changes.append(f"ADD {declaration(field, schema, name)}{nulls}")
        elif required[column] != field["required"]:
            changes.append(f"ALTER {quoted} {'SET' if nulls else 'DROP'} NOT NULL")
    attached_tables.syncing.add(relid)
    try:
        for commands in filter(None, (widenings, changes)):
            run_as_caller(f"ALTER TABLE {qualified(schema, name)} {', '.join(commands)}")
    finally:
        attached_tables.syncing.discard(relid)
    return bool(widenings or changes)


def refresh_table(relid: str | int, *, wait: bool = True) -> list[bool]:
    catalog.table(int(relid))
    require_owner(int(relid))
    # Or it could undo an ALTER TABLE that commits after the catalog was asked.
    lock = "SELECT pglake.take_lock('pg_class', $1::oid, 0, 'AccessShareLock', $2::bool)"
    if not postgres.value(lock, relid, wait):
        return [False]
    catalog.forget(int(relid))
    table = catalog.table(int(relid))
    if not table.is_attached:
        message = f'"{pg_class.name_of(int(relid))}" is not a table of another catalog'
        raise LakeError(SqlState.WRONG_OBJECT_TYPE, message)
    return [sync_columns(AttachedTable(int(relid), table.definition))]
