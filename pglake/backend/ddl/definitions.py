"""Keeps a table's definition in line with what DDL has made of the Postgres table."""

import json
from typing import NamedTuple
from uuid import uuid4

from pglake.backend.access.privileges import require_table_creator
from pglake.backend.attached import attaching
from pglake.backend.attached.attaching import AttachedDdl
from pglake.backend.columns import array_shapes, defaults, fields, stored_forms
from pglake.backend.columns.batch_layout import table_writer
from pglake.backend.runtime import postgres
from pglake.backend.tables import (
    branches,
    buffers,
    catalog,
    locations,
    object_store_catalog,
    options,
    partitioning_and_sorting,
    recovery_properties,
)
from pglake.backend.tables.kinds import TableDdl
from pglake.errors import unsupported
from pglake.protocol import Definition, Field
from pglake.types import SHAPED_ARRAYS

#: Postgres shows 24 hours as a day, which is no unit of the option.
_DEFAULT_FLUSH_INTERVAL = """
SELECT nullif(replace(current_setting('pglake.default_flush_interval'), '1d', '24h'), '0')
FROM pg_class WHERE oid = $1::oid AND relkind = 'r'
"""


class Evolution(NamedTuple):
    definition: Definition
    #: The files written so far cannot be read as the new definition.
    outdates_files: bool


def _identifier_fields(relid: int, columns: list[Field]) -> list[int]:
    """Iceberg allows only required fields of a primitive type other than a float."""
    sql = "SELECT conkey FROM pg_constraint WHERE conrelid = $1::oid AND contype = 'p'"
    attnums = postgres.read_latest(lambda: postgres.value(sql, relid)) or ()
    key = [column for column in columns if column["attnum"] in attnums]
    unfit = ("float", "double", "list", "struct", "variant")
    is_allowed = all(
        column["required"] and column["type"] not in unfit and column["kind"] != "geometry"
        for column in key
    )
    return [column["id"] for column in key] if is_allowed else []


class _ManagedDdl(TableDdl):
    rewrites_files = True

    def begin(self, uuid: str, chosen: dict[str, str]) -> str:
        return locations.claim(self.relid, uuid, chosen.get("location"))

    def complete(self, new: Definition) -> Definition:
        columns, chosen = new["fields"], new["options"]
        new["label"] = postgres.read_latest(
            lambda: recovery_properties.describe(self.relid, columns, chosen)
        )
        new.pop("identifier_fields", None)
        if key := _identifier_fields(self.relid, columns):
            new["identifier_fields"] = key
        return new

    def defined(self, old: Definition, new: Definition) -> None:
        if new["options"].get("catalog") == catalog.OBJECT_STORE:
            object_store_catalog.keep_written()


def _ddl_of(relid: int, chosen: dict[str, str]) -> TableDdl:
    return AttachedDdl(relid) if catalog.is_attached(chosen) else _ManagedDdl(relid)


def _changeable_types(columns: list[Field]) -> set[int]:
    return {f["pg_type"] for f in fields.walk(columns) if f["kind"] in ("enum", "composite")}


def _describe(relid: int, chosen: dict[str, str], before: list[Field]) -> list[Field]:
    """A type that is new to the table may change until it is locked, and is then read again."""
    steady = _changeable_types(before)
    while True:
        columns = postgres.read_latest(lambda: fields.describe(relid, chosen))
        if not (new := _changeable_types(columns) - steady):
            return columns
        postgres.rows("SELECT pglake.lock_type(unnest($1::oid[]))", sorted(new))
        steady |= new


def _with_shapes(
    relid: int, columns: list[Field], chosen: dict[str, str], old: Definition
) -> list[Field]:
    """Brings the option in `chosen` up to date too. Another catalog's table has only its types."""
    if catalog.is_attached(chosen):
        return columns
    was = old["options"].get(SHAPED_ARRAYS)
    names = array_shapes.chosen_columns(relid, columns, chosen, old["fields"], was)
    chosen.pop(SHAPED_ARRAYS, None)
    if names:
        chosen[SHAPED_ARRAYS] = array_shapes.option_of(names)
    return fields.with_shapes(columns, chosen)


def _evolve(relid: int, old: Definition) -> Evolution:
    """The same catalog rows always give the same definition, ids and token included."""
    chosen = options.read(relid)
    if chosen.get("location") != old["options"].get("location"):
        raise unsupported(
            "the location of an Iceberg table cannot be changed",
            hint="Copy the rows with CREATE TABLE ... USING iceberg WITH (location = ...) AS.",
        )
    attaching.check_options(old, chosen)
    if chosen.get("format_version", "2") < old["options"].get("format_version", "2"):
        raise unsupported(
            "the format version of an Iceberg table cannot be lowered",
            hint="Copy the rows with CREATE TABLE ... USING iceberg AS.",
        )
    columns = _describe(relid, chosen, old["fields"])
    columns = _with_shapes(relid, columns, chosen, old)
    columns = stored_forms.choose(
        columns, old["fields"], chosen, old["options"], is_managed=not catalog.is_attached(chosen)
    )
    last_id, lost = fields.assign_ids(columns, old["fields"], old["last_field_id"])
    for name in ("partition_by", "sort_by"):
        if name in chosen and chosen[name] == old["options"].get(name):
            chosen[name] = partitioning_and_sorting.apply_renames(
                name, chosen[name], old["fields"], columns
            )
    new: Definition = {
        **old,
        "token": "",
        "fields": columns,
        "last_field_id": last_id,
        "partition": partitioning_and_sorting.parse_partition(
            chosen.get("partition_by", ""), columns
        ),
        "sort": partitioning_and_sorting.parse_sort(chosen.get("sort_by", ""), columns),
        "options": chosen,
    }
    ddl = _ddl_of(relid, chosen)
    if chosen.get("format_version") == "3" and ddl.rewrites_files:
        postgres.read_latest(lambda: defaults.describe(relid, columns, old["fields"]))
        stored_forms.drop_unstatable_defaults(columns)
    new = ddl.complete(new)
    new["token"] = catalog.token_of(new)
    # Postgres keeps an added column's default aside for the old rows. Others must see it too.
    known = {field["attnum"] for field in old["fields"]}
    known |= {field["attnum"] for field in columns if "default" in field}
    defaulted = any(
        column["atthasmissing"] and column["attnum"] not in known
        for column in postgres.read_latest(lambda: fields.attributes(relid))
    )
    return Evolution(new, (lost or defaulted) and ddl.rewrites_files)


def _stored(relid: int) -> Definition:
    """The stored definition; for a new table, one without columns."""
    if table := catalog.find(relid):
        return table.definition
    require_table_creator()
    chosen = options.read(relid)
    mode = postgres.setting("pg_lake_iceberg.default_compatibility_mode")
    if "compatibility_mode" not in chosen and mode != "auto":
        options.change(relid, [("set", "compatibility_mode", mode)])
    interval = postgres.read_latest(lambda: postgres.value(_DEFAULT_FLUSH_INTERVAL, relid))
    if interval and "flush_interval" not in chosen and not catalog.is_attached(chosen):
        options.change(relid, [("set", "flush_interval", interval)])
    uuid = str(uuid4())
    location = _ddl_of(relid, chosen).begin(uuid, chosen)
    blank: Definition = {
        "token": "",
        "uuid": uuid,
        "location": location,
        "fields": [],
        "last_field_id": 0,
        "partition": [],
        "sort": [],
        "options": {name: chosen[name] for name in chosen.keys() & {"location"}},
    }
    postgres.execute_latest(
        """WITH pointer AS (INSERT INTO pglake.pointers VALUES ($1::oid))
           INSERT INTO pglake.tables VALUES ($1::oid, $2::json)""",
        relid,
        json.dumps(blank),
    )
    return blank


def change_options(relid: str, *changes: str) -> None:
    options.change(int(relid), list(zip(changes[::3], changes[1::3], changes[2::3], strict=True)))


def changing_writer(relid: str, derived: str | None) -> list[str]:
    """For rows that the DDL statement itself writes, before the definition is stored."""
    definition = (
        json.loads(derived) if derived else _evolve(int(relid), _stored(int(relid))).definition
    )
    return table_writer(_ddl_of(int(relid), definition["options"]).for_rows(definition))


def only_widened(relid: str, *retyped: str) -> list[bool]:
    before = {field["attnum"]: field for field in catalog.table(int(relid)).definition["fields"]}
    chosen = options.read(int(relid))
    widened = postgres.read_latest(
        lambda: all(
            fields.is_widened(before[column["attnum"]], fields.of_column(column, chosen))
            and not fields.is_domain(column["atttypid"])  # whose constraints need a scan
            for column in fields.attributes(int(relid))
            if column["attname"] in retyped
        )
    )
    return [True] if widened else []


def settle(relid: str, rewritten: str, derived: str | None) -> list[str | None]:
    """When a statement ends: "changed" or "same", or "outdated" if it takes a rewrite first.

    Then C gets the next definition too, and hands it back as `derived` during and after that.
    `rewritten` is "altered" if Postgres has written the rows anew for a change of their columns.
    """
    old = _stored(int(relid))
    new, outdates_files = (json.loads(derived), False) if derived else _evolve(int(relid), old)
    if outdates_files or rewritten == "altered":
        branches.require_none(int(relid))
    if outdates_files and not rewritten:
        return ["outdated", json.dumps(new)]
    return ["changed" if _store(int(relid), old, new, bool(rewritten)) else "same", None]


def define(relid: str) -> None:
    """For a table whose files are known to fit its columns."""
    old = _stored(int(relid))
    _store(int(relid), old, _evolve(int(relid), old).definition, rewritten=False)


def redefine(relid: int, start: Definition) -> None:
    """Define a table anew, from another identity or other field ids than it has."""
    catalog.store(relid, start | {"token": ""})
    define(str(relid))
    postgres.rows("SELECT pglake.announce_definition($1::oid)", relid)


def _store(relid: int, old: Definition, new: Definition, rewritten: bool) -> bool:
    """False if nothing has changed."""
    ddl = _ddl_of(relid, new["options"])
    if ddl.takes_columns(old, new, rewritten) or new["token"] == old["token"]:
        return False
    stored_options = options.read(relid)
    if renamed := [item for item in new["options"].items() if item not in stored_options.items()]:
        options.change(relid, [("set", name, value) for name, value in renamed])
    if SHAPED_ARRAYS in stored_options.keys() - new["options"].keys():
        options.change(relid, [("reset", SHAPED_ARRAYS, "")])
    catalog.store(relid, new, rewritten)
    if new["options"].get("flush_interval") != old["options"].get("flush_interval"):
        buffers.schedule_flushes(relid, new["options"].get("flush_interval"))
    ddl.defined(old, new)
    _mention_text_numerics(old, new)
    return True


def _mention_text_numerics(old: Definition, new: Definition) -> None:
    names = [
        f'"{column["name"]}"'
        for column in new["fields"]
        if "counterpart" not in column
        and any(
            field["kind"] == "numeric_text" and field["id"] > old["last_field_id"]
            for field in fields.walk([column])
        )
    ]
    if names and "unbounded_numeric" not in new["options"]:
        postgres.notice(
            f"other engines will see the numeric values in {', '.join(names)} as text",
            detail="An Iceberg decimal has a fixed scale and at most 38 digits.",
            hint="If they calculate on them, declare numeric(p,s), or set the option"
            " unbounded_numeric = 'decimal(p,s)' or 'double'.",
        )
