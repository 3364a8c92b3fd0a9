"""Table properties that Iceberg's own libraries give a meaning."""

from pglake.iceberg.schemas import Json

#: For each of a table's folders, the properties that move it. The first counts.
_FOLDERS = {
    "data": ("write.data.path", "write.object-storage.path", "write.folder-storage.path"),
    "metadata": ("write.metadata.path",),
}


def is_gc_enabled(metadata: Json) -> bool:
    """Whether snapshots may expire and files be deleted. As in Java, only "true" is true."""
    return str(metadata["properties"].get("gc.enabled", "true")).lower() == "true"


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
