"""Table metadata, as its JSON. A value is never changed once it is made."""

import time

import orjson

from pglake.errors import LakeError, SqlState, unsupported
from pglake.iceberg import properties, sizes
from pglake.iceberg.schemas import Json

MAIN = "main"
NO_SNAPSHOT = -1


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def empty() -> Json:
    """What the updates that create a table start from."""
    return {
        "format-version": 2,
        "table-uuid": None,
        "location": None,
        "last-sequence-number": 0,
        "last-updated-ms": 0,
        "last-column-id": 0,
        "current-schema-id": -1,
        "schemas": [],
        "default-spec-id": -1,
        "partition-specs": [],
        "last-partition-id": 999,
        "default-sort-order-id": -1,
        "sort-orders": [],
        "properties": {},
        "current-snapshot-id": NO_SNAPSHOT,
        "refs": {},
        "snapshots": [],
        "statistics": [],
        "partition-statistics": [],
        "snapshot-log": [],
        "metadata-log": [],
    }


def without_history(metadata: Json) -> Json:
    """What a new table starts from, to have this one's field ids, specs and counters."""
    own = ("table-uuid", "current-snapshot-id", "refs", "snapshots", "snapshot-log", "metadata-log")
    blank = {key: empty()[key] for key in (*own, "statistics", "partition-statistics")}
    return metadata | blank | {"properties": properties.as_standalone(metadata)}


def serialize(metadata: Json) -> bytes:
    return orjson.dumps(metadata)


def parse(data: bytes, location: str) -> Json:
    if data.startswith(b"\x1f\x8b"):
        data = sizes.decompressed(data, "gzip", f'metadata file "{location}"')
    try:
        stored = orjson.loads(data)
    except ValueError:
        stored = None
    if not isinstance(stored, dict) or "format-version" not in stored:
        raise LakeError(SqlState.DATA_CORRUPTED, f'"{location}" is not Iceberg table metadata')
    return completed(stored)


def completed(stored: Json) -> Json:
    """With every key that a writer, or format version 1, may leave out."""
    if stored["format-version"] not in (1, 2, 3):
        raise unsupported(f"Iceberg format version {stored['format-version']} is not supported")
    metadata = empty() | {key: value for key, value in stored.items() if value is not None}
    if metadata["format-version"] == 3:
        metadata.setdefault("next-row-id", 0)
    if not metadata["schemas"]:
        schema = {"schema-id": 0} | stored["schema"]
        metadata |= {"schemas": [schema], "current-schema-id": schema["schema-id"]}
    if not metadata["partition-specs"]:
        spec = {"spec-id": 0, "fields": stored["partition-spec"]}
        metadata |= {"partition-specs": [spec], "default-spec-id": 0}
    if not metadata["sort-orders"]:
        metadata |= {"sort-orders": [{"order-id": 0, "fields": []}], "default-sort-order-id": 0}
    if metadata["current-snapshot-id"] != NO_SNAPSHOT and MAIN not in metadata["refs"]:
        main = {"snapshot-id": metadata["current-snapshot-id"], "type": "branch"}
        metadata["refs"] = metadata["refs"] | {MAIN: main}
    # Those of format 1 have no number, even after an upgrade.
    metadata["snapshots"] = [
        snapshot if "sequence-number" in snapshot else snapshot | {"sequence-number": 0}
        for snapshot in metadata["snapshots"]
    ]
    return metadata


def by_id(items: list[Json], key: str, wanted: int) -> Json:
    """Searches from the end, where the current one nearly always is."""
    for item in reversed(items):
        if item[key] == wanted:
            return item
    raise LakeError(SqlState.UNDEFINED_OBJECT, f"{key.removesuffix('-id')} {wanted} does not exist")


def current_schema(metadata: Json) -> Json:
    return by_id(metadata["schemas"], "schema-id", metadata["current-schema-id"])


def current_snapshot(metadata: Json) -> Json | None:
    if metadata["current-snapshot-id"] == NO_SNAPSHOT:
        return None
    return by_id(metadata["snapshots"], "snapshot-id", metadata["current-snapshot-id"])
