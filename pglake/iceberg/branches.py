"""Branches: where each left main, and when a branch or tag is past its age."""

from pglake.errors import LakeError, SqlState
from pglake.iceberg.metadata import MAIN, by_id
from pglake.iceberg.properties import BRANCH_BASE
from pglake.iceberg.schemas import Json
from pglake.iceberg.snapshots import lineage, noted_bases

_REF_AGE = "history.expire.max-ref-age-ms"


def names(metadata: Json) -> list[str]:
    """Other than main."""
    refs = metadata["refs"].items()
    return sorted(name for name, ref in refs if ref["type"] == "branch" and name != MAIN)


def head(metadata: Json, name: str) -> Json:
    if name not in names(metadata):
        raise LakeError(SqlState.UNDEFINED_OBJECT, f'branch "{name}" does not exist')
    return by_id(metadata["snapshots"], "snapshot-id", metadata["refs"][name]["snapshot-id"])


def move(metadata: Json, name: str, snapshot_id: int) -> Json:
    """The update that moves a branch or tag, which keeps its retention rules."""
    update = {"action": "set-snapshot-ref", "ref-name": name, "snapshot-id": snapshot_id}
    return {"type": "branch", **metadata["refs"].get(name, {}), **update}


def removal(name: str) -> list[Json]:
    return [
        {"action": "remove-snapshot-ref", "ref-name": name},
        {"action": "remove-properties", "removals": [BRANCH_BASE + name]},
    ]


def base(metadata: Json, name: str) -> Json | None:
    """The branch's last snapshot that main has had. The metadata must have its history.

    A property remembers it, since the snapshots in between may expire.
    """
    snapshots, noted = metadata["snapshots"], noted_bases(metadata).get(name)
    on_main = {each["snapshot-id"] for each in lineage(snapshots, metadata["current-snapshot-id"])}
    line = list(lineage(snapshots, head(metadata, name)["snapshot-id"]))
    for snapshot in line:
        if snapshot["snapshot-id"] in on_main or snapshot["snapshot-id"] == noted:
            return snapshot
    earlier = (each for each in snapshots if each["sequence-number"] < line[-1]["sequence-number"])
    return next((each for each in earlier if each["snapshot-id"] == noted), None)


def note_base(name: str, snapshot_id: int) -> Json:
    return {"action": "set-properties", "updates": {BRANCH_BASE + name: str(snapshot_id)}}


def following_main(metadata: Json, new_head: int) -> list[Json]:
    """For a snapshot with main's rows in other files: branches that are at main move along."""
    head = metadata["current-snapshot-id"]
    return [
        update
        for name, noted in noted_bases(metadata).items()
        if noted == head == metadata["refs"][name]["snapshot-id"]
        for update in (move(metadata, name, new_head), note_base(name, new_head))
    ]


def shared_until(metadata: Json, can_follow: bool) -> int:
    """The last sequence number whose files a branch may yet delete rows from, or -1."""
    head = metadata["current-snapshot-id"]
    bases = {
        noted
        for name, noted in noted_bases(metadata).items()
        if not (can_follow and noted == head == metadata["refs"][name]["snapshot-id"])
    }
    found = (each for each in metadata["snapshots"] if each["snapshot-id"] in bases)
    return max((int(snapshot["sequence-number"]) for snapshot in found), default=-1)


def expiry_ms(metadata: Json, name: str) -> int | None:
    """Of a branch or tag. Its age is that of its snapshot."""
    ref, usual = metadata["refs"][name], str(metadata["properties"].get(_REF_AGE))
    age = ref.get("max-ref-age-ms") or (int(usual) if usual.isdecimal() else None)
    snapshot = by_id(metadata["snapshots"], "snapshot-id", ref["snapshot-id"])
    return int(snapshot["timestamp-ms"] + age) if age and name != MAIN else None


def before_expiry(metadata: Json) -> list[Json]:
    """The updates that drop outdated branches and tags, and note the other branches' bases."""
    noted = noted_bases(metadata)
    named = (key.removeprefix(BRANCH_BASE) for key in metadata["properties"] if BRANCH_BASE in key)
    left_over = [BRANCH_BASE + name for name in named if name not in noted]
    updates: list[Json] = [{"action": "remove-properties", "removals": left_over}] * bool(left_over)
    for name in metadata["refs"]:
        end, found = expiry_ms(metadata, name), name in names(metadata) and base(metadata, name)
        if end is not None and end < metadata["last-updated-ms"]:
            updates += removal(name)
        elif found and found["snapshot-id"] != noted.get(name):
            updates.append(note_base(name, found["snapshot-id"]))
    return updates
