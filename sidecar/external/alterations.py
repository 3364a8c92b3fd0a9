"""What ALTER TABLE on an attached table asks of its catalog.

Only what the statement changed is asked for, and nothing that the catalog has already.
"""

from collections.abc import Iterable
from itertools import count

from pglake.errors import LakeError, SqlState, unsupported
from pglake.iceberg import evolution, metrics_modes, outlines
from pglake.iceberg.metadata import by_id, current_schema
from pglake.iceberg.schemas import Json, can_read_as, schema_fields, walk
from pglake.iceberg.updates import apply_updates
from pglake.protocol import Alteration, Definition, Field, Request
from pglake.storage import Storage
from pglake_sidecar.metadata.external_files import distrusted
from pglake_sidecar.table import external_tables
from pglake_sidecar.table.attached_versions import metadata_of
from pglake_sidecar.wire.handlers import handler

#: The metadata's list, the key of an item's id and of the current one, and the two updates.
_PARTS = (
    ("schemas", "schema-id", "current-schema-id", "add-schema", "set-current-schema"),
    ("partition-specs", "spec-id", "default-spec-id", "add-spec", "set-default-spec"),
    (
        "sort-orders",
        "order-id",
        "default-sort-order-id",
        "add-sort-order",
        "set-default-sort-order",
    ),
)
#: What must be as it was when new ids were chosen, by its name in a requirement.
_STEADY = {
    "current-schema-id": "current-schema-id",
    "last-assigned-field-id": "last-column-id",
    "default-spec-id": "default-spec-id",
    "default-sort-order-id": "default-sort-order-id",
}
_PROPERTIES = {"column_stats_mode": outlines.METRICS, "max_snapshot_age": outlines.SNAPSHOT_AGE}


def altered(metadata: Json, alteration: Alteration | None) -> Json:
    if not alteration:
        return metadata
    return apply_updates(metadata, alteration["updates"], alteration["requirements"])


def updates_between(before: Json, after: Json) -> list[Json]:
    updates: list[Json] = []
    if (version := after["format-version"]) != before["format-version"]:
        updates.append({"action": "upgrade-format-version", "format-version": version})
    for items, key, current, add, choose in _PARTS:
        if (chosen := after[current]) == before[current]:
            continue
        part = add.removeprefix("add-")
        if all(item[key] != chosen for item in before[items]):
            updates.append({"action": add, part: by_id(after[items], key, chosen)})
            updates[-1] |= {"last-column-id": after["last-column-id"]} if part == "schema" else {}
            chosen = -1
        updates.append({"action": choose, f"{part}-id": chosen})
    if removed := sorted(before["properties"].keys() - after["properties"].keys()):
        updates.append({"action": "remove-properties", "removals": removed})
    if changed := dict(after["properties"].items() - before["properties"].items()):
        updates.append({"action": "set-properties", "updates": changed})
    return updates


def _named(members: Iterable[Json], name: str) -> Json | None:
    """As columns are matched: Postgres cuts names, and folds those that are not quoted."""
    by_name = {external_tables.short_name(member["name"]): member for member in members}
    return ({key.lower(): member for key, member in by_name.items()} | by_name).get(name)


class _Columns:
    def __init__(self, metadata: Json) -> None:
        self._ids = count(metadata["last-column-id"] + 1)

    def _numbered(self, field: Field) -> Field:
        own: Field = field | {"id": next(self._ids), "required": False}
        return own | {"children": list(map(self._numbered, field["children"]))}

    def members(
        self, theirs: list[Json], old: list[Field], new: list[Field], filled: Iterable[int] = ()
    ) -> list[Json]:
        """`filled` are the new columns that Postgres gives a value in the old rows."""
        result, added = {member["id"]: member for member in theirs}, {f["attnum"]: f for f in new}
        for was in old:
            now = added.pop(was["attnum"], None)
            if (member := _named(theirs, was["name"])) and now:
                result[member["id"]] = self._changed(member, was, now)
            elif member:
                del result[member["id"]]
        for field in added.values():
            if _named(result.values(), field["name"]):
                continue
            if field["attnum"] in filled:
                raise unsupported(
                    f'cannot give column "{field["name"]}" a value in the rows of another catalog',
                    hint="Add it without a default, and then use SET DEFAULT and UPDATE.",
                )
            (member,) = schema_fields([self._numbered(field)])
            result[member["id"]] = member
        if len({member["name"] for member in result.values()}) < len(result):
            message = "the table has another column of that name in its catalog"
            raise LakeError(SqlState.DUPLICATE_OBJECT, message, hint="Call lake.refresh_table().")
        return list(result.values())

    def _changed(self, member: Json, was: Field, now: Field) -> Json:
        """Iceberg lets no column become required, so NOT NULL stays Postgres's own check."""
        member = member | {"type": self._type(member["type"], was, now)}
        if was["required"] and not now["required"]:
            member["required"] = False
        return member | ({"name": now["name"]} if now["name"] != was["name"] else {})

    def _type(self, theirs: str | Json, was: Field, now: Field) -> str | Json:
        if isinstance(theirs, str):
            is_wider = now["type"] != was["type"] and can_read_as(theirs, now["type"])
            return now["type"] if is_wider else theirs
        old, new = was["children"], now["children"]
        if not theirs["type"] == was["type"] == now["type"]:
            return theirs
        if theirs["type"] == "list":
            return theirs | {"element": self._type(theirs["element"], old[0], new[0])}
        return theirs | {"fields": self.members(theirs["fields"], old, new)}


def _with_columns(metadata: Json, old: Definition, new: Definition, filled: list[int]) -> Json:
    before = current_schema(metadata)
    fields = _Columns(metadata).members(before["fields"], old["fields"], new["fields"], filled)
    schema = before | {"fields": fields}
    # Java refuses a table whose properties name a column that it lacks.
    old_names = dict(metrics_modes.named_ids(before, metrics_modes.OF_COLUMN))
    new_names = {i: name for name, i in metrics_modes.named_ids(schema, metrics_modes.OF_COLUMN)}
    modes = {name: mode for name, mode in metadata["properties"].items() if name in old_names}
    moved = {
        new_names[old_names[n]]: mode for n, mode in modes.items() if old_names[n] in new_names
    }
    updates: list[Json] = [
        {"action": "remove-properties", "removals": list(modes)},
        {"action": "set-properties", "updates": moved},
    ]
    if schema != before:
        updates.append({"action": "add-schema", "schema": schema})
        updates.append({"action": "set-current-schema", "schema-id": -1})
    return apply_updates(metadata, updates)


def _with_options(metadata: Json, old: Definition, new: Definition, name: str) -> Json:
    fields = external_tables.matched(new["fields"], metadata, name)
    ids = {own["id"]: theirs["id"] for own, theirs in zip(new["fields"], fields, strict=True)}
    bound = new | {
        "fields": fields,
        "partition": [part | {"source": ids[part["source"]]} for part in new["partition"]],
        "sort": [part | {"source": ids[part["source"]]} for part in new["sort"]],
    }
    stated = {update["action"]: update for update in evolution.definition_updates(metadata, bound)}
    changed = {key for key, _ in new["options"].items() ^ old["options"].items()}
    actions = ["upgrade-format-version"] * ("format_version" in changed & new["options"].keys())
    if new["partition"] != old["partition"]:
        if metadata["format-version"] == 1:
            raise unsupported("the partitioning of a table of format version 1 cannot be changed")
        actions += ["add-spec", "set-default-spec"]
    actions += ["add-sort-order", "set-default-sort-order"] * (new["sort"] != old["sort"])
    names = [_PROPERTIES[option] for option in changed & _PROPERTIES.keys()]
    values = {
        key: text for key, text in stated["set-properties"]["updates"].items() if key in names
    }
    updates = [
        *(stated[action] for action in actions),
        {"action": "remove-properties", "removals": names},
        {"action": "set-properties", "updates": values},
    ]
    return apply_updates(metadata, updates)


def _check_uses(before: Json, after: Json) -> None:
    """Java cannot load a table whose layout or key names a column that has gone."""
    schema = current_schema(after)
    order = by_id(after["sort-orders"], "order-id", after["default-sort-order-id"])
    used = {part["source"] for part in outlines.partition_of(after)}
    used |= {field["source-id"] for field in order["fields"]}
    keys = set(schema.get("identifier-field-ids") or ())
    lost = dict(walk(current_schema(before))).keys() - dict(walk(schema)).keys()
    optional = {field["id"] for field in schema["fields"] if not field["required"]}
    if lost & (used | keys) or keys & optional:
        raise LakeError(
            SqlState.DEPENDENT_OBJECTS_STILL_EXIST,
            "in its catalog, the table is partitioned, sorted or identified by that column",
            hint="Change that first.",
        )


@handler("alter_attached")
def alter_attached(request: Request, storage: Storage) -> Alteration | None:
    """All that the transaction has to send, with the step from the definition "old" to "new"."""
    loaded, old, new = request["loaded"], request["old"], request["new"]
    with distrusted(f'"{loaded["version"]}"'):
        base = metadata_of(loaded, storage)
        after = _with_columns(altered(base, old.get("unsent")), old, new, request["filled"])
        after = _with_options(after, old, new, loaded["name"])
        _check_uses(base, after)
        requirements = [{"type": "assert-table-uuid", "uuid": base["table-uuid"]}]
        requirements += [{"type": f"assert-{n}", n: base[key]} for n, key in _STEADY.items()]
        updates = updates_between(base, after)
    return Alteration(updates=updates, requirements=requirements) if updates else None
