"""Table properties that have a meaning here."""

from pglake.iceberg.schemas import Json

#: Set as a table leaves the catalog without a purge, to the metadata file that it had until then.
UNREGISTERED = "pglake.unregistered-after"
#: A clone's own uuid. With it comes "gc.enabled" = "false", meant for other engines alone: they
#: would delete the source's files.
_CLONE = "pglake.is-clone"
#: With a branch's name after it: the last snapshot that the branch has in common with main.
BRANCH_BASE = "pglake.branch-base."
_GC = "gc.enabled"
#: The starts of the names of those that speak of one table's snapshots and metadata files.
_OF_HISTORY = ("pglake.history", "pglake.shared-at", UNREGISTERED, BRANCH_BASE)
#: For each of a table's folders, the properties that move it. The first counts.
_FOLDERS = {
    "data": ("write.data.path", "write.object-storage.path", "write.folder-storage.path"),
    "metadata": ("write.metadata.path",),
}


def is_gc_enabled(metadata: Json) -> bool:
    """Whether snapshots may expire and files be deleted. As in Java, only "true" is true."""
    return is_clone(metadata) or str(metadata["properties"].get(_GC, "true")).lower() == "true"


def is_clone(metadata: Json) -> bool:
    return str(metadata["properties"].get(_CLONE, "")) == str(metadata["table-uuid"])


def mark_as_clone(uuid: str) -> Json:
    return {"action": "set-properties", "updates": {_CLONE: uuid, _GC: "false"}}


def as_standalone(metadata: Json) -> dict[str, str]:
    """Those that hold for another table too, with its own location and history."""
    own = (*_OF_HISTORY, _CLONE, _GC, *_FOLDERS["data"], *_FOLDERS["metadata"])
    return {key: value for key, value in metadata["properties"].items() if not key.startswith(own)}


def is_unregistered(metadata: Json) -> bool:
    """Only in the version that sets the property, since the table may be registered again."""
    previous = [entry["metadata-file"] for entry in metadata["metadata-log"][-1:]]
    return metadata["properties"].get(UNREGISTERED) in previous


def moved_folders(metadata: Json) -> dict[str, str]:
    """Where new files go instead of the folders "data" and "metadata" in the table's location."""
    properties = metadata["properties"]
    return {
        folder: properties[name].rstrip("/")
        for folder, names in _FOLDERS.items()
        for name in reversed(names)
        if properties.get(name)
    }


def wants_copy_on_write(metadata: Json) -> bool:
    """A commit does not know which statements it comes from, so one such mode stands for all."""
    modes = (metadata["properties"].get(f"write.{op}.mode") for op in ("delete", "update", "merge"))
    return "copy-on-write" in modes
