"""Makes a Postgres table what another engine's metadata says, by DDL that runs as the caller."""

import plpy

from pglake.backend.columns import defaults, fields, stored_forms
from pglake.backend.columns.external_columns import declaration, type_of
from pglake.backend.ddl import definitions
from pglake.backend.runtime import pg_class, postgres
from pglake.backend.runtime.pg_class import qualified
from pglake.backend.runtime.roles import run_as_caller
from pglake.backend.tables import catalog, options
from pglake.errors import LakeError, SqlState, unsupported
from pglake.protocol import Field, Outline
from pglake.types import MAX_NAME_BYTES, can_promote

_SYNCED_OPTIONS = ("partition_by", "sort_by", "column_stats_mode", "max_snapshot_age")
_USES = """
SELECT count(*) FROM pg_depend d JOIN pg_type t ON d.refobjid IN (t.oid, t.typarray)
WHERE t.oid = $1::oid AND refclassid = 'pg_type'::regclass AND deptype = 'n'
      AND classid IN ('pg_class'::regclass, 'pg_type'::regclass)
"""


def check_names(names: list[str]) -> None:
    for name in names:
        if not 0 < len(name.encode()) <= MAX_NAME_BYTES:
            message = f'the name "{name}" must have 1 to {MAX_NAME_BYTES} bytes'
            raise LakeError(SqlState.NAME_TOO_LONG, message)


def _refused(old: Field, why: str) -> LakeError:
    message = f'the type of column "{old["name"]}" cannot be changed in this way'
    return unsupported(message, detail=why)


def _innermost(old: Field, new: Field) -> tuple[Field, Field]:
    while (
        old["type"] == new["type"] == "list"
        and old["children"][0]["id"] == new["children"][0]["id"]
    ):
        old, new = old["children"][0], new["children"][0]
    return old, new


def _is_widened(old: Field, new: Field) -> bool:
    """False if the type stays, members aside."""
    inner_old, inner_new = _innermost(old, new)
    if old.get("stored") != new.get("stored"):
        raise _refused(old, "Files that hold a list cannot be read as a map, nor the reverse.")
    members = zip(inner_old["children"], inner_new["children"], strict=False)
    if "stored" in old and any(a["id"] != b["id"] or _is_widened(a, b) for a, b in members):
        raise _refused(old, f"The types in a {old['stored']} cannot be widened.")
    types = inner_old["type"], inner_new["type"]
    if types[0] == types[1] != "list":
        return False
    if types[0] != "list" and can_promote(*types):
        return True
    raise _refused(old, f"Files that hold {types[0]} cannot be read as {types[1]}.")


def _form(members: list[Field]) -> dict[int, object]:
    return {m["id"]: (m["name"], m["type"], _form(m["children"])) for m in members}


class _Alteration:
    def __init__(self, schema: str, stem: str) -> None:
        self._schema, self._stem = schema, stem

    def members(self, target: str, before: list[Field], after: list[Field]) -> None:
        """`target` is "TABLE name" or "TYPE name"."""
        is_table = target.startswith("TABLE")
        word, known = "COLUMN" if is_table else "ATTRIBUTE", {old["id"]: old for old in before}
        pairs = [(known[new["id"]], new) for new in after if new["id"] in known]
        widened = [new for old, new in pairs if _is_widened(old, new)]
        # Postgres does not retype an attribute that is in use. The field id brings its values back.
        kept = {new["id"]: new for _, new in pairs if is_table or new not in widened}

        def alter(action: str) -> None:
            run_as_caller(f"ALTER {target} {action}")

        def name(field: Field) -> str:
            return str(plpy.quote_ident(field["name"]))

        # Names may change hands, so those that go are first moved out of the way.
        moved = {
            old["id"]: f"pglake_renamed_{old['id']}"
            for old in before
            if old["id"] not in kept or kept[old["id"]]["name"] != old["name"]
        }
        for field_id, aside in moved.items():
            alter(f"RENAME {word} {name(known[field_id])} TO {aside}")
        for new in after:
            if new["id"] not in kept:
                filling = defaults.clause(new, "default") if is_table else ""
                alter(f"ADD {word} {declaration(new, self._schema, self._stem)} {filling}")
        for field_id, aside in moved.items():
            stays = kept.get(field_id)
            alter(f"RENAME {word} {aside} TO {name(stays)}" if stays else f"DROP {word} {aside}")
        for new in after if is_table else ():
            if new in widened:
                alter(f"ALTER {name(new)} TYPE {type_of(new, self._schema, self._stem)}")
            if new["required"] != (new["id"] in known and known[new["id"]]["required"]):
                alter(f"ALTER {name(new)} {'SET' if new['required'] else 'DROP'} NOT NULL")
        for old, new in pairs:
            self._composite(*_innermost(old, new))

    def _composite(self, old: Field, new: Field) -> None:
        if _form(old["children"]) == _form(new["children"]):
            return
        if old["kind"] != "composite":
            raise _refused(old, "Its members are the parts of an interval or of an array.")
        name = postgres.value("SELECT format_type($1::oid, NULL)", old["pg_type"])
        if postgres.value(_USES, old["pg_type"]) > 1:
            raise _refused(old, f"Other columns have the type {name} too.")
        self.members(f"TYPE {name}", old["children"], new["children"])


def _take_ids(described: list[Field], external: list[Field]) -> None:
    """Give each field the id that its name has in the metadata."""
    by_name = {field["name"]: field for field in external}
    for field in described:
        found = by_name[field["name"]]
        field["id"] = found["id"]
        if "stored" in found:
            field["stored"] = found["stored"]
        fields.copy_defaults(found, field)
        _take_ids(field["children"], found["children"])


def _options_of(outline: Outline) -> dict[str, str]:
    names = {field["id"]: plpy.quote_ident(field["name"]) for field in outline["fields"]}
    terms = []
    for part in outline["partition"]:
        transform, _, width = part["transform"].removesuffix("]").partition("[")
        arguments = f"{width}, {names[part['source']]}" if width else names[part["source"]]
        terms.append(arguments if transform == "identity" else f"{transform}({arguments})")
    order = (
        f"{names[key['source']]} {'DESC' if key['descending'] else 'ASC'}"
        f" NULLS {'FIRST' if key['nulls_first'] else 'LAST'}"
        for key in outline["sort"]
    )
    valid = {name: v for name, v in outline["options"].items() if options.OPTIONS[name].check(v)}
    chosen = valid | {"partition_by": ", ".join(terms), "sort_by": ", ".join(order)}
    return {name: value for name, value in chosen.items() if value}


def _take_defaults(relid: int, external: list[Field]) -> None:
    """A default that is not a constant stays, since the metadata cannot state it."""
    own = {field["name"]: field for field in catalog.table(relid).definition["fields"]}
    for field in external:
        if field.get("write_default") != own[field["name"]].get("write_default"):
            clause = defaults.clause(field, "write_default")
            run_as_caller(
                f"ALTER TABLE {qualified(*pg_class.schema_and_name(relid))}"
                f" ALTER {plpy.quote_ident(field['name'])}"
                + (f" SET {clause}" if clause else " DROP DEFAULT")
            )
    catalog.forget(relid)


def take_definition(relid: int, outline: Outline, uuid: str, location: str) -> None:
    """For a table whose columns are the outline's: its field ids, partitioning and sort order."""
    _take_defaults(relid, outline["fields"])
    old = catalog.table(relid).definition
    described = postgres.read_latest(lambda: fields.describe(relid, old["options"]))
    described = fields.with_shapes(described, old["options"])
    found = {field["name"]: field for field in outline["fields"]}
    described = [stored_forms.as_found(field, found[field["name"]]) for field in described]
    _take_ids(described, outline["fields"])
    unsynced = {name: v for name, v in old["options"].items() if name not in _SYNCED_OPTIONS}
    options.change(relid, [("set", name, value) for name, value in _options_of(outline).items()])
    start = old | {"fields": described, "last_field_id": outline["last_field_id"]}
    definitions.redefine(relid, start | {"options": unsynced, "uuid": uuid, "location": location})


def sync(relid: int, outline: Outline) -> None:
    """The caller owns the table, and holds its strongest lock."""
    check_names([field["name"] for field in fields.walk(outline["fields"])])
    schema, name = pg_class.schema_and_name(relid)
    old = catalog.table(relid).definition
    options.change(relid, [("reset", option, "") for option in _SYNCED_OPTIONS])
    if version := outline["options"].get("format_version"):
        options.change(relid, [("set", "format_version", version)])
    target = f"TABLE {qualified(schema, name)}"
    _Alteration(schema, name).members(target, old["fields"], outline["fields"])
    catalog.forget(relid)
    take_definition(relid, outline, old["uuid"], old["location"])
