"""Snapshots: what a new one says of itself, and which old ones are no longer wanted."""

import math
import re
import secrets
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter

from pglake.errors import LakeError, SqlState
from pglake.iceberg.manifests import DATA
from pglake.iceberg.metadata import MAIN, NO_SNAPSHOT, by_id, current_snapshot, now_ms
from pglake.iceberg.properties import BRANCH_BASE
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
_FEWEST_SNAPSHOTS = "history.expire.min-snapshots-to-keep"


def begin_snapshot(metadata: Json) -> Json:
    """The next snapshot of the main branch, still without summary and manifest list."""
    snapshot = {
        "snapshot-id": secrets.randbits(62) + 1,
        "sequence-number": metadata["last-sequence-number"] + 1,
        "timestamp-ms": max(now_ms(), metadata["last-updated-ms"]),
        "schema-id": metadata["current-schema-id"],
    }
    if metadata["format-version"] >= 3:
        snapshot["first-row-id"] = metadata["next-row-id"]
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
    before: Counter[str], added: Counter[str], removed: Counter[str], same_rows: bool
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
        summary[f"total-{measure}"] = str(before[measure] + added[measure] - removed[measure])
    return summary


def total(snapshot: Json | None, measure: str) -> int:
    return int(snapshot.get("summary", {}).get(f"total-{measure}", 0)) if snapshot else 0


def row_counts(snapshot: Json) -> tuple[int | None, int | None, int | None]:
    """The rows that it added, that it deleted, and that it has. None if its summary cannot tell."""
    summary = snapshot.get("summary") or {}
    stated = Counter({k: int(v) for k, v in summary.items() if re.fullmatch("[0-9]{1,18}", str(v))})
    if "total-records" not in stated:
        return None, None, None
    if stated["total-equality-deletes"] or stated["removed-equality-deletes"]:
        return stated["added-records"], None, None
    newly_deleted = stated["added-position-deletes"] - stated["removed-position-deletes"]
    return (
        stated["added-records"],
        stated["deleted-records"] + newly_deleted,
        stated["total-records"] - stated["total-position-deletes"],
    )


def added_size(snapshot: Json) -> int:
    stated = str((snapshot.get("summary") or {}).get("added-files-size"))
    return int(stated) if stated.isdecimal() else 0


def totals(snapshot: Json | None) -> Counter[str] | None:
    """None if its summary leaves one out."""
    if snapshot and any(f"total-{name}" not in snapshot.get("summary", {}) for name in _MEASURES):
        return None
    return Counter({measure: total(snapshot, measure) for measure in _MEASURES})


def lineage(snapshots: list[Json], snapshot_id: int) -> Iterator[Json]:
    """A snapshot and its ancestors, as far as they are kept. Each once, whatever others wrote."""
    unseen = {snapshot["snapshot-id"]: snapshot for snapshot in snapshots}
    while snapshot := unseen.pop(snapshot_id, None):
        yield snapshot
        snapshot_id = snapshot.get("parent-snapshot-id", NO_SNAPSHOT)


def age_order(snapshot: Json) -> tuple[int, int, int]:
    """A key that sorts the oldest first."""
    return snapshot["sequence-number"], snapshot["timestamp-ms"], snapshot["snapshot-id"]


def lacking(metadata: Json, other: Json) -> list[Json]:
    """The snapshots of `metadata` that `other` does not have."""
    identity = itemgetter("snapshot-id", "manifest-list")
    known = set(map(identity, other["snapshots"]))
    return [snapshot for snapshot in metadata["snapshots"] if identity(snapshot) not in known]


def noted_bases(metadata: Json) -> dict[str, int]:
    """By branch, the snapshot at which it left main. Publishing it needs that one."""
    noted = ((name, metadata["properties"].get(BRANCH_BASE + name)) for name in metadata["refs"])
    return {name: int(text) for name, text in noted if str(text).isdecimal()}


def retained(metadata: Json, *, by_age: bool = True) -> Iterator[int]:
    """The snapshots of branches and tags, and the ancestors that other engines have asked for."""
    yield from noted_bases(metadata).values()
    stated = str(metadata["properties"].get(_FEWEST_SNAPSHOTS))
    for ref in metadata["refs"].values():
        yield ref["snapshot-id"]
        fewest = ref.get("min-snapshots-to-keep") or (int(stated) if stated.isdecimal() else 1)
        age = ref.get("max-snapshot-age-ms")
        since_ms = metadata["last-updated-ms"] - age if age and by_age else math.inf
        if ref["type"] == "branch":
            for position, snapshot in enumerate(lineage(metadata["snapshots"], ref["snapshot-id"])):
                if position >= fewest and snapshot["timestamp-ms"] < since_ms:
                    break
                yield snapshot["snapshot-id"]


def expired(metadata: Json, before_ms: int) -> list[Json]:
    """Snapshots that no branch or tag retains and that were last current by `before_ms`.

    Age counts from when a snapshot was replaced, so that every moment since can be queried.
    """
    log = metadata["snapshot-log"]
    ended = {old["snapshot-id"]: new["timestamp-ms"] for old, new in pairwise(log)}
    kept = {metadata["current-snapshot-id"], *retained(metadata)}
    return [
        snapshot
        for snapshot in metadata["snapshots"]
        if snapshot["snapshot-id"] not in kept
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
