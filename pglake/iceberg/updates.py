"""Changes to table metadata: the requirements and updates of the REST specification."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from pglake.errors import LakeError, SqlState, invalid, unsupported
from pglake.iceberg.metadata import MAIN, NO_SNAPSHOT, by_id, empty, now_ms
from pglake.iceberg.schemas import Json, walk

_LAST_ADDED = -1
_PREVIOUS_VERSIONS = "write.metadata.previous-versions-max"
#: Every metadata file repeats the log, and Iceberg's 100 entries would be most of it.
_DEFAULT_PREVIOUS_VERSIONS = 5

#: Requirement: its key, and the key of the metadata that must be equal.
_ASSERTIONS = {
    "assert-table-uuid": ("uuid", "table-uuid"),
    "assert-last-assigned-field-id": ("last-assigned-field-id", "last-column-id"),
    "assert-current-schema-id": ("current-schema-id", "current-schema-id"),
    "assert-last-assigned-partition-id": ("last-assigned-partition-id", "last-partition-id"),
    "assert-default-spec-id": ("default-spec-id", "default-spec-id"),
    "assert-default-sort-order-id": ("default-sort-order-id", "default-sort-order-id"),
}

#: What is stored as it comes must have these members and types, or no engine could load the table.
_SNAPSHOT = {"snapshot-id": int, "sequence-number": int, "timestamp-ms": int, "manifest-list": str}
_SNAPSHOT_OPTIONAL: dict[str, type] = {"parent-snapshot-id": int, "schema-id": int}
_RETENTION = dict.fromkeys(["min-snapshots-to-keep", "max-snapshot-age-ms", "max-ref-age-ms"], int)
_FILE = {"snapshot-id": int, "statistics-path": str, "file-size-in-bytes": int}
_STATISTICS = {
    "statistics": _FILE | {"file-footer-size-in-bytes": int, "blob-metadata": list},
    "partition-statistics": _FILE,
}


class _Versioned(NamedTuple):
    """The keys of a list of which one item is in force."""

    items: str
    id: str
    current: str


_SCHEMAS = _Versioned("schemas", "schema-id", "current-schema-id")
_SPECS = _Versioned("partition-specs", "spec-id", "default-spec-id")
_ORDERS = _Versioned("sort-orders", "order-id", "default-sort-order-id")


def apply_updates(
    base: Json | None,
    updates: Sequence[Json],
    requirements: Sequence[Json] = (),
    base_location: str | None = None,
) -> Json:
    """The metadata that follows `base`, which is None for a new table.

    `base_location` goes into the metadata log. A requirement that does not hold is a
    serialization failure; any other error is the request's fault.
    """
    draft = _Draft(base or empty())
    try:
        for requirement in requirements:
            _check(base, requirement)
        for update in updates:
            if update["action"] not in _ACTIONS:
                raise invalid(f'unknown table update "{update["action"]}"')
            _ACTIONS[update["action"]](draft, update)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise invalid(f"malformed table update or requirement: {error}") from error
    metadata = draft.metadata
    for key in ("table-uuid", "location", _SCHEMAS.current, _SPECS.current, _ORDERS.current):
        if metadata[key] in (None, -1):
            raise invalid(f'table metadata needs "{key}"')
    if base and base_location:
        kept = str(metadata["properties"].get(_PREVIOUS_VERSIONS))
        entry = {"timestamp-ms": base["last-updated-ms"], "metadata-file": base_location}
        log = [*base["metadata-log"], entry]
        length = int(kept) if kept.isdecimal() else _DEFAULT_PREVIOUS_VERSIONS
        metadata["metadata-log"] = log[-max(length, 1) :]
    return metadata


def _conflict(detail: str) -> LakeError:
    return LakeError(SqlState.SERIALIZATION_FAILURE, "the table has changed", detail=detail)


def _check_members(item: Json, what: str, required: Json, optional: Json) -> None:
    given = {key: type_ for key, type_ in optional.items() if item.get(key) is not None}
    for key, type_ in (required | given).items():
        if type(item.get(key)) is not type_:
            raise invalid(f'"{key}" of {what} is missing or has the wrong type')


def _check_strings(item: Json, what: str) -> None:
    _check_members(item, what, dict.fromkeys(item.keys(), str), {})


def _check(base: Json | None, requirement: Json) -> None:
    kind = requirement["type"]
    if kind == "assert-create":
        if base is not None:
            raise _conflict("It already exists.")
        return
    metadata = base or empty()
    if kind == "assert-ref-snapshot-id":
        subject, wanted = f'Reference "{requirement["ref"]}"', requirement.get("snapshot-id")
        found = metadata["refs"].get(requirement["ref"], {}).get("snapshot-id")
    elif kind in _ASSERTIONS:
        key, subject = _ASSERTIONS[kind]
        wanted, found = requirement[key], metadata[subject]
    else:
        raise invalid(f'unknown table requirement "{kind}"')
    if found != wanted:
        raise _conflict(f"{subject} is {found}, not {wanted}.")


class _Draft:
    """Replaces the lists and maps that it changes, so the base shares all the rest."""

    def __init__(self, base: Json) -> None:
        self.metadata: Json = base | {"last-updated-ms": max(now_ms(), base["last-updated-ms"])}
        self.last_added: dict[str, int] = {}

    def raise_to(self, key: str, numbers: list[int]) -> None:
        self.metadata[key] = max([self.metadata[key], *numbers])

    def discard(self, key: str, id_key: str, ids: set[int]) -> None:
        self.metadata[key] = [item for item in self.metadata[key] if item[id_key] not in ids]

    def add(self, kind: _Versioned, item: Json, new_id: int | None = None) -> None:
        """An item equal to an earlier one keeps that one's id."""

        def content(of: Json) -> Any:
            return of["fields"], of.get("identifier-field-ids") or []

        items = self.metadata[kind.items]
        same = next((old for old in items if content(old) == content(item)), None)
        if same is None:
            if new_id is None:
                new_id = max((old[kind.id] for old in items), default=-(kind != _ORDERS)) + 1
            same = item | {kind.id: new_id}
            self.metadata[kind.items] = [*items, same]
        self.last_added[kind.id] = same[kind.id]

    def choose(self, update: Json, kind: _Versioned, key: str) -> None:
        wanted = self.last_added[kind.id] if update[key] == _LAST_ADDED else update[key]
        self.metadata[kind.current] = by_id(self.metadata[kind.items], kind.id, wanted)[kind.id]

    def remove(self, update: Json, kind: _Versioned) -> None:
        ids = set(update[f"{kind.id}s"])
        if self.metadata[kind.current] in ids:
            raise invalid(f"cannot remove {kind.id} {self.metadata[kind.current]}: it is in use")
        self.discard(kind.items, kind.id, ids)

    def assign_uuid(self, update: Json) -> None:
        if self.metadata["table-uuid"] not in (None, update["uuid"]):
            raise invalid("cannot change the uuid of a table")
        self.metadata["table-uuid"] = update["uuid"]

    def upgrade_format_version(self, update: Json) -> None:
        version = update["format-version"]
        if version not in (2, 3):
            raise unsupported("only format versions 2 and 3 can be written")
        if version < self.metadata["format-version"]:
            raise invalid("the format version of a table cannot be lowered")
        if version == 3:
            self.metadata = {"next-row-id": 0} | self.metadata | {"format-version": 3}

    def set_location(self, update: Json) -> None:
        self.metadata["location"] = update["location"].rstrip("/")

    def add_schema(self, update: Json) -> None:
        self.add(_SCHEMAS, {"type": "struct"} | update["schema"])
        ids = [field_id for field_id, _ in walk(update["schema"])]
        self.raise_to("last-column-id", [*ids, update.get("last-column-id") or 0])

    def add_spec(self, update: Json) -> None:
        fields = []
        for field in update["spec"]["fields"]:
            field_id = field.get("field-id") or self.metadata["last-partition-id"] + 1
            self.raise_to("last-partition-id", [field_id])
            fields.append(field | {"field-id": field_id})
        self.add(_SPECS, {"fields": fields})

    def add_sort_order(self, update: Json) -> None:
        fields = update["sort-order"]["fields"]
        self.add(_ORDERS, {"fields": fields}, None if fields else 0)

    def add_snapshot(self, update: Json) -> None:
        snapshot, snapshots = update["snapshot"], self.metadata["snapshots"]
        _check_members(snapshot, "a snapshot", _SNAPSHOT, _SNAPSHOT_OPTIONAL)
        _check_strings(snapshot.get("summary") or {}, "a summary")
        if snapshot["snapshot-id"] in [old["snapshot-id"] for old in snapshots]:
            raise invalid(f"snapshot {snapshot['snapshot-id']} already exists")
        if snapshot["sequence-number"] <= self.metadata["last-sequence-number"]:
            raise _conflict(f"Sequence number {snapshot['sequence-number']} is taken.")
        if self.metadata["format-version"] >= 3:
            self._take_row_ids(snapshot)
        self.metadata["snapshots"] = [*snapshots, snapshot]
        self.metadata["last-sequence-number"] = snapshot["sequence-number"]
        self.last_added["snapshot-id"] = snapshot["snapshot-id"]

    def _take_row_ids(self, snapshot: Json) -> None:
        _check_members(snapshot, "a snapshot", {"first-row-id": int, "added-rows": int}, {})
        if snapshot["first-row-id"] < self.metadata["next-row-id"]:
            raise _conflict(f"Row id {snapshot['first-row-id']} is taken.")
        self.raise_to("next-row-id", [snapshot["first-row-id"] + snapshot["added-rows"]])

    def set_snapshot_ref(self, update: Json) -> None:
        name, snapshot_id = update["ref-name"], update["snapshot-id"]
        snapshot = by_id(self.metadata["snapshots"], "snapshot-id", snapshot_id)
        if update["type"] != "branch" and (name == MAIN or update["type"] != "tag"):
            raise invalid(f'"{name}" cannot be a {update["type"]}')
        _check_members(update, "a reference", {}, _RETENTION)
        ref = {k: v for k, v in update.items() if k not in ("action", "ref-name") and v is not None}
        self.metadata["refs"] = self.metadata["refs"] | {name: ref}
        if name == MAIN and snapshot_id != self.metadata["current-snapshot-id"]:
            log, since = self.metadata["snapshot-log"], self.metadata["last-updated-ms"]
            if snapshot_id == self.last_added.get("snapshot-id"):
                # Whatever the writer's clock says: engines refuse a log that is out of order.
                earliest = log[-1]["timestamp-ms"] if log else 0
                since = max(min(snapshot["timestamp-ms"], since), earliest)
            entry = {"timestamp-ms": since, "snapshot-id": snapshot_id}
            self.metadata["snapshot-log"] = [*log, entry]
            self.metadata["current-snapshot-id"] = snapshot_id

    def remove_snapshot_ref(self, update: Json) -> None:
        name = update["ref-name"]
        self.metadata["refs"] = {k: ref for k, ref in self.metadata["refs"].items() if k != name}
        if name == MAIN:
            self.metadata["current-snapshot-id"] = NO_SNAPSHOT

    def remove_snapshots(self, update: Json) -> None:
        ids = set(update["snapshot-ids"])
        for key in ("snapshots", "statistics", "partition-statistics"):
            self.discard(key, "snapshot-id", ids)
        for name, ref in self.metadata["refs"].items():
            if ref["snapshot-id"] in ids:
                self.remove_snapshot_ref({"ref-name": name})
        # A gap in the log would answer a query by time with the wrong snapshot.
        log = self.metadata["snapshot-log"]
        gap = max((i for i, entry in enumerate(log) if entry["snapshot-id"] in ids), default=-1)
        self.metadata["snapshot-log"] = log[gap + 1 :]

    def set_properties(self, update: Json) -> None:
        _check_strings(update["updates"], "properties")
        self.metadata["properties"] = self.metadata["properties"] | update["updates"]

    def remove_properties(self, update: Json) -> None:
        properties = self.metadata["properties"].items()
        self.metadata["properties"] = {k: v for k, v in properties if k not in update["removals"]}

    def set_statistics(self, update: Json, key: str) -> None:
        _check_members(update[key], key, _STATISTICS[key], {})
        self.remove_statistics(update[key], key)
        self.metadata[key] = [*self.metadata[key], update[key]]

    def remove_statistics(self, update: Json, key: str) -> None:
        self.discard(key, "snapshot-id", {update["snapshot-id"]})


_ACTIONS: dict[str, Callable[[_Draft, Json], None]] = {
    "assign-uuid": _Draft.assign_uuid,
    "upgrade-format-version": _Draft.upgrade_format_version,
    "set-location": _Draft.set_location,
    "add-schema": _Draft.add_schema,
    "set-current-schema": partial(_Draft.choose, kind=_SCHEMAS, key="schema-id"),
    "remove-schemas": partial(_Draft.remove, kind=_SCHEMAS),
    "add-spec": _Draft.add_spec,
    "set-default-spec": partial(_Draft.choose, kind=_SPECS, key="spec-id"),
    "remove-partition-specs": partial(_Draft.remove, kind=_SPECS),
    "add-sort-order": _Draft.add_sort_order,
    "set-default-sort-order": partial(_Draft.choose, kind=_ORDERS, key="sort-order-id"),
    "add-snapshot": _Draft.add_snapshot,
    "set-snapshot-ref": _Draft.set_snapshot_ref,
    "remove-snapshot-ref": _Draft.remove_snapshot_ref,
    "remove-snapshots": _Draft.remove_snapshots,
    "set-properties": _Draft.set_properties,
    "remove-properties": _Draft.remove_properties,
    "set-statistics": partial(_Draft.set_statistics, key="statistics"),
    "remove-statistics": partial(_Draft.remove_statistics, key="statistics"),
    "set-partition-statistics": partial(_Draft.set_statistics, key="partition-statistics"),
    "remove-partition-statistics": partial(_Draft.remove_statistics, key="partition-statistics"),
}
