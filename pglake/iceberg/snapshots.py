"""Snapshots: what a new one says of itself, and which old ones are no longer wanted."""

import secrets
from collections import Counter
from itertools import pairwise

from pglake.errors import LakeError, SqlState
from pglake.iceberg.manifests import DATA
from pglake.iceberg.metadata import MAIN, by_id, current_snapshot, now_ms
from pglake.iceberg.schemas import Json

#: What a summary counts, and its word for those that go.
_MEASURES = {
    "data-files": "deleted",
    "records": "deleted",
    "files-size": "removed",
    "delete-files": "removed",
    "position-deletes": "removed",
    "equality-deletes": "removed",
}


def begin_snapshot(metadata: Json) -> Json:
    """The next snapshot of the main branch, still without summary and manifest list."""
    snapshot = {
        "snapshot-id": secrets.randbits(62) + 1,
        "sequence-number": metadata["last-sequence-number"] + 1,
        "timestamp-ms": max(now_ms(), metadata["last-updated-ms"]),
        "schema-id": metadata["current-schema-id"],
    }
    if parent := current_snapshot(metadata):
        snapshot["parent-snapshot-id"] = parent["snapshot-id"]
    return snapshot


def count_file(tally: Counter[str], entry: Json) -> None:
    file = entry["data_file"]
    tally["data-files" if file["content"] == DATA else "delete-files"] += 1
    rows = ("records", "position-deletes", "equality-deletes")[file["content"]]
    tally[rows] += file["record_count"]
    tally["files-size"] += file["file_size_in_bytes"]


def summarize(
    parent: Json | None, added: Counter[str], removed: Counter[str], same_rows: bool
) -> dict[str, str]:
    """`same_rows` is for compaction, which readers of changes may skip."""
    if same_rows:
        operation = "replace"
    elif not (removed or added["delete-files"]):
        operation = "append"
    else:
        operation = "overwrite" if added["data-files"] else "delete"
    summary = {"operation": operation}
    for measure, gone in _MEASURES.items():
        if added[measure]:
            summary[f"added-{measure}"] = str(added[measure])
        if removed[measure]:
            summary[f"{gone}-{measure}"] = str(removed[measure])
        summary[f"total-{measure}"] = str(
            total(parent, measure) + added[measure] - removed[measure]
        )
    return summary


def total(snapshot: Json | None, measure: str) -> int:
    return int(snapshot.get("summary", {}).get(f"total-{measure}", 0)) if snapshot else 0


def expired(metadata: Json, before_ms: int) -> list[Json]:
    """Snapshots without a branch or tag that were last current no later than `before_ms`.

    Age counts from when a snapshot was replaced, so that every moment since can be queried.
    """
    log = metadata["snapshot-log"]
    ended = {old["snapshot-id"]: new["timestamp-ms"] for old, new in pairwise(log)}
    named = {ref["snapshot-id"] for ref in metadata["refs"].values()}
    return [
        snapshot
        for snapshot in metadata["snapshots"]
        if snapshot["snapshot-id"] not in named | {metadata["current-snapshot-id"]}
        and ended.get(snapshot["snapshot-id"], snapshot["timestamp-ms"]) <= before_ms
    ]


def snapshot_named(metadata: Json, name: str) -> Json:
    if name not in metadata["refs"]:
        raise LakeError(SqlState.UNDEFINED_OBJECT, f'tag "{name}" does not exist')
    return by_id(metadata["snapshots"], "snapshot-id", metadata["refs"][name]["snapshot-id"])


def snapshot_at(metadata: Json, moment_ms: int) -> Json:
    earlier = [entry for entry in metadata["snapshot-log"] if entry["timestamp-ms"] <= moment_ms]
    if not earlier:
        raise LakeError(
            SqlState.UNDEFINED_OBJECT,
            "the table has no snapshot that old",
            hint='Snapshots expire after "max_snapshot_age". Tag one to keep it.',
        )
    return by_id(metadata["snapshots"], "snapshot-id", earlier[-1]["snapshot-id"])


def move_main(metadata: Json, snapshot_id: int) -> Json:
    """The update that makes a snapshot current, keeping the branch's own retention rules."""
    update = {"action": "set-snapshot-ref", "ref-name": MAIN, "snapshot-id": snapshot_id}
    return {"type": "branch", **metadata["refs"].get(MAIN, {}), **update}
