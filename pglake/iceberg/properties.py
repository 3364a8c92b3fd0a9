"""Table properties that have a meaning here."""

from pglake.iceberg.schemas import Json

#: Set as a table leaves the catalog without a purge, to the metadata file that it had until then.
UNREGISTERED = "pglake.unregistered-after"
#: For each of a table's folders, the properties that move it. The first counts.
_FOLDERS = {
    "data": ("write.data.path", "write.object-storage.path", "write.folder-storage.path"),
    "metadata": ("write.metadata.path",),
}


def is_gc_enabled(metadata: Json) -> bool:
    """Whether snapshots may expire and files be deleted. As in Java, only "true" is true."""
    return str(metadata["properties"].get("gc.enabled", "true")).lower() == "true"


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
