"""The updates between a table and a second one, its mirror, that names the same files."""

import json
from typing import Any

from pglake.errors import LakeError, SqlState
from pglake.iceberg import snapshots
from pglake.iceberg.metadata import NO_SNAPSHOT, current_schema, current_snapshot, now_ms
from pglake.iceberg.schemas import Json, with_plain_defaults
from pglake.iceberg.updates import apply_updates

#: On the mirror and on each snapshot that we have sent: the uuid of our table.
MARK = "pglake.mirror-of"
#: On the mirror: the metadata file of ours that it was last brought up to.
VERSION = "pglake.mirrored-version"


def conflict(detail: str) -> LakeError:
    return LakeError(
        SqlState.SERIALIZATION_FAILURE,
        f"the table and its mirror cannot be reconciled: {detail[0].lower()}{detail[1:-1]}",
        hint="lake.mirror(..., overrule => true) gives up the changes made to the mirror.",
    )


def properties(ours: Json) -> Json:
    """Only we know when a file is no longer needed."""
    return {**ours["properties"], MARK: ours["table-uuid"], "gc.enabled": "false"}


def _columns(part: Any) -> Any:
    """Of a schema, without what differs between catalogs that mean the same."""
    if isinstance(part, list):
        return list(map(_columns, part))
    if not isinstance(part, dict):
        return part.replace(", ", ",") if str(part).startswith("decimal(") else part
    minor = ("schema-id", "identifier-field-ids", "doc")
    members = with_plain_defaults(part).items()
    return {k: _columns(v) for k, v in members if k not in minor and v is not None}


def _has_schema(metadata: Json, schema: Json) -> bool:
    return _columns(schema) in map(_columns, metadata["schemas"])


def _specs(metadata: Json) -> dict[int, str]:
    return {
        spec["spec-id"]: json.dumps([[f["source-id"], f["transform"]] for f in spec["fields"]])
        for spec in metadata["partition-specs"]
    }


def _upgrade(source: Json, target: Json) -> list[Json]:
    update = {"action": "upgrade-format-version", "format-version": source["format-version"]}
    return [update] if source["format-version"] > target["format-version"] else []


def _layout_updates(source: Json, target: Json) -> list[Json]:
    """Manifests name a spec by its id, so those must come out the same."""
    updates = _upgrade(source, target)
    if _columns(schema := current_schema(source)) != _columns(current_schema(target)):
        last_id = max(source["last-column-id"], target["last-column-id"])
        added = schema | {"schema-id": max(s["schema-id"] for s in target["schemas"]) + 1}
        updates.append({"action": "add-schema", "schema": added, "last-column-id": last_id})
        updates.append({"action": "set-current-schema", "schema-id": -1})
    for spec in sorted(source["partition-specs"], key=lambda spec: spec["spec-id"]):
        if spec["spec-id"] not in _specs(target):
            updates.append({"action": "add-spec", "spec": spec})
    if source["default-spec-id"] != target["default-spec-id"]:
        updates.append({"action": "set-default-spec", "spec-id": source["default-spec-id"]})
    if not _specs(source).items() <= _specs(apply_updates(target, updates)).items():
        raise conflict("They number their partition specs or fields differently.")
    return updates


def layout_to_take(ours: Json, theirs: Json) -> list[Json]:
    """A mirror that has had no version yet has only the columns that it was created with."""
    has_news = not _has_schema(ours, current_schema(theirs)) or _specs(theirs).keys() - _specs(ours)
    if VERSION not in theirs["properties"] or not has_news:
        return _upgrade(theirs, ours)
    if not _has_schema(theirs, current_schema(ours)) or _specs(ours).keys() - _specs(theirs):
        raise conflict("Both have changed their columns or partitioning.")
    return _layout_updates(theirs, ours)


def _is_marked(snapshot: Json) -> bool:
    return MARK in snapshot.get("summary", {})


def last_agreed(theirs: Json, taken: int | None) -> int:
    """The mirror's latest snapshot whose rows our table has had."""
    by_id = {snapshot["snapshot-id"]: snapshot for snapshot in theirs["snapshots"]}
    has_been_sent = any(map(_is_marked, by_id.values())) or taken in by_id
    at = theirs["current-snapshot-id"]
    while snapshot := by_id.pop(at, None):
        if at == taken or _is_marked(snapshot):
            return int(at)
        at = snapshot.get("parent-snapshot-id") or NO_SNAPSHOT
    if at != NO_SNAPSHOT or has_been_sent:
        raise conflict("The mirror has been replaced, or has lost the snapshots that it was sent.")
    return NO_SNAPSHOT


def _snapshot_updates(ours: Json, theirs: Json) -> list[Json]:
    own, head = current_snapshot(ours), current_snapshot(theirs)
    if own is None and head:
        return [{"action": "remove-snapshot-ref", "ref-name": "main"}]
    if own is None or (head and _is_marked(head) and head["manifest-list"] == own["manifest-list"]):
        return []
    sent = snapshots.begin_snapshot(theirs) | {"manifest-list": own["manifest-list"]}
    if all(snapshot["snapshot-id"] != own["snapshot-id"] for snapshot in theirs["snapshots"]):
        sent["snapshot-id"] = own["snapshot-id"]
    sent["sequence-number"] = max(sent["sequence-number"], own["sequence-number"])
    sent["timestamp-ms"] = max(now_ms(), theirs["last-updated-ms"])
    if "first-row-id" in sent:
        sent["added-rows"] = max(ours.get("next-row-id", 0) - sent["first-row-id"], 0)
    summary = own["summary"]
    if own.get("parent-snapshot-id") != sent.get("parent-snapshot-id"):
        # It stands for several commits, so its counts of what came and went are wrong.
        totals = {key: value for key, value in summary.items() if key.startswith("total-")}
        summary = {"operation": "overwrite"} | totals
    sent["summary"] = summary | {MARK: ours["table-uuid"]}
    oldest = min(snapshot["timestamp-ms"] for snapshot in ours["snapshots"])
    named = {ref["snapshot-id"] for ref in theirs["refs"].values()}
    expired = [
        {"action": "remove-snapshots", "snapshot-ids": [snapshot["snapshot-id"]]}
        for snapshot in theirs["snapshots"]
        if snapshot["timestamp-ms"] < oldest and snapshot["snapshot-id"] not in named
    ]
    main = snapshots.move_main(theirs, sent["snapshot-id"])
    return [{"action": "add-snapshot", "snapshot": sent}, main, *expired]


def updates_to_send(ours: Json, version: str, theirs: Json) -> list[Json]:
    updates = _layout_updates(ours, theirs)
    updates += _snapshot_updates(ours, apply_updates(theirs, updates))
    if not updates and theirs["properties"].get(VERSION) == version:
        return []
    return [
        *updates,
        {"action": "set-properties", "updates": properties(ours) | {VERSION: version}},
    ]
