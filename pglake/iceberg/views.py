"""View metadata of format version 1, and the updates that change it."""

from pglake.errors import LakeError, SqlState, invalid
from pglake.iceberg.metadata import now_ms
from pglake.iceberg.schemas import Json

_LAST_ADDED = -1
_HISTORY, _USUAL_HISTORY = "version.history.num-entries", "10"


def empty(uuid: str, location: str) -> Json:
    return {
        "view-uuid": uuid,
        "format-version": 1,
        "location": location,
        "properties": {},
        "schemas": [],
        "current-version-id": None,
        "versions": [],
        "version-log": [],
    }


def check_requirements(view: Json, requirements: list[Json]) -> None:
    for requirement in requirements:
        if requirement.get("type") != "assert-view-uuid":
            raise invalid(f'unknown requirement "{requirement.get("type")}" for a view')
        if str(requirement.get("uuid")).lower() != view["view-uuid"]:
            message = "Requirement failed: the view has been replaced by another"
            raise LakeError(SqlState.SERIALIZATION_FAILURE, message)


def _content(item: Json) -> Json:
    return {key: value for key, value in item.items() if key not in ("timestamp-ms", "version-id")}


class _Change:
    def __init__(self, view: Json) -> None:
        self.view = dict(view)
        self._last_schema: int | None = None
        self._last_version: int | None = None

    def apply(self, update: Json) -> None:
        view = self.view
        match update:
            case {"action": "assign-uuid", "uuid": uuid} if uuid == view["view-uuid"]:
                pass
            case {"action": "upgrade-format-version", "format-version": 1}:
                pass
            case {"action": "set-location", "location": str(location)}:
                view["location"] = location
            case {"action": "set-properties", "updates": dict(updates)}:
                view["properties"] = view["properties"] | updates
            case {"action": "remove-properties", "removals": list(gone)}:
                view["properties"] = {k: v for k, v in view["properties"].items() if k not in gone}
            case {"action": "add-schema", "schema": dict(schema)}:
                self._add_schema(schema)
            case {"action": "add-view-version", "view-version": dict(version)}:
                self._add_version(version)
            case {"action": "set-current-view-version", "view-version-id": int(wanted)}:
                self._set_current(self._last_version if wanted == _LAST_ADDED else wanted)
            case _:
                raise invalid(f'the update "{update.get("action")}" is not valid for this view')

    def _add_schema(self, schema: Json) -> None:
        schemas = self.view["schemas"]
        same = (old for old in schemas if old == schema | {"schema-id": old["schema-id"]})
        if (found := next(same, None)) is None:
            found = schema | {"schema-id": max((s["schema-id"] for s in schemas), default=-1) + 1}
            self.view["schemas"] = [*schemas, found]
        self._last_schema = found["schema-id"]

    def _add_version(self, version: Json) -> None:
        if version["schema-id"] == _LAST_ADDED:
            version = version | {"schema-id": self._last_schema}
        if all(schema["schema-id"] != version["schema-id"] for schema in self.view["schemas"]):
            raise invalid("the version of a view must name one of its schemas")
        dialects = [each["dialect"].lower() for each in version["representations"]]
        if not dialects or len(set(dialects)) < len(dialects):
            raise invalid("the version of a view must have one query for each of its dialects")
        versions = self.view["versions"]
        if (found := next((v for v in versions if _content(v) == _content(version)), None)) is None:
            found = version | {
                "version-id": max((v["version-id"] for v in versions), default=0) + 1
            }
            self.view["versions"] = [*versions, found]
        self._last_version = found["version-id"]

    def _set_current(self, wanted: int | None) -> None:
        if all(version["version-id"] != wanted for version in self.view["versions"]):
            raise invalid(f"the view has no version {wanted}")
        if wanted != self.view["current-version-id"]:
            entry = {"version-id": wanted, "timestamp-ms": now_ms()}
            self.view["current-version-id"] = wanted
            self.view["version-log"] = [*self.view["version-log"], entry]


def _expired(view: Json) -> Json:
    """With only the latest versions and the current one, and the log as far back as they go."""
    count = view["properties"].get(_HISTORY, _USUAL_HISTORY)
    if not (count.isdecimal() and len(count) < 10 and int(count)):
        raise invalid(f'"{_HISTORY}" must be a positive integer')
    ids = (version["version-id"] for version in view["versions"])
    kept = set(sorted(ids, key=lambda i: (i != view["current-version-id"], -i))[: int(count)])
    log = view["version-log"]
    start = max((n for n, entry in enumerate(log, 1) if entry["version-id"] not in kept), default=0)
    versions = [version for version in view["versions"] if version["version-id"] in kept]
    return view | {"versions": versions, "version-log": log[start:]}


def apply_updates(view: Json, updates: list[Json]) -> Json:
    change = _Change(view)
    for update in updates:
        change.apply(update)
    return _expired(change.view)
