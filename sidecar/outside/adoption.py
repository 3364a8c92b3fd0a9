"""Commits of other engines: what one would change, and the catalog rows that follow from it.

A commit is the "url" of the next metadata file, or "updates" and "requirements". "version" is the
metadata file that it follows, or null for a new table.
"""

from typing import Any

from pglake_sidecar.file_names import Origin, is_ours
from pglake_sidecar.maintenance.ledger import Entry
from pglake_sidecar.maintenance.reachability import Reach
from pglake_sidecar.outside import outside_files
from pglake_sidecar.outside.outside_tables import read_metadata
from pglake_sidecar.permits import Permit
from pglake_sidecar.server import Conversation, handler
from pglake_sidecar.table_folders import TableFolders
from pglake_sidecar.writing.publishing import number_rows, outcome
from pglake_sidecar.writing.uploads import Uploads

from pglake.errors import LakeError, invalid, unsupported
from pglake.iceberg import outlines
from pglake.iceberg.metadata import current_snapshot, empty
from pglake.iceberg.schemas import Json
from pglake.iceberg.updates import apply_updates
from pglake.protocol import DataFile, Outline, Published, Request
from pglake.storage.urls import canonical

#: What whoever may change a table's rows may change of its metadata. The rest is the owner's.
_ROW_KEYS = (
    "last-sequence-number",
    "last-updated-ms",
    "current-snapshot-id",
    "snapshots",
    "snapshot-log",
    "metadata-log",
    "refs",
    # Trino brings these up to date with every INSERT.
    "statistics",
    "partition-statistics",
    "location",
)


def _invalid(detail: str) -> LakeError:
    return invalid("invalid table commit", detail=detail)


def _base(request: Request, talk: Conversation) -> Json | None:
    return talk.services.metadata.metadata(request["version"]) if request["version"] else None


def _proposed(request: Request, talk: Conversation) -> Json:
    if "url" in request:
        return read_metadata(request["url"], talk)
    base, version = _base(request, talk), request["version"]
    return apply_updates(base, request["updates"], request["requirements"], version)


def _check_lineage(base: Json, metadata: Json, url: str | None) -> None:
    if metadata["table-uuid"] != base["table-uuid"]:
        raise _invalid("The metadata is that of another table.")
    if canonical(metadata["location"]).rstrip("/") != canonical(base["location"]).rstrip("/"):
        raise unsupported("the location of an Iceberg table cannot be changed")
    counters = ("last-sequence-number", "last-column-id")
    is_earlier = any(entry["metadata-file"] == url for entry in base["metadata-log"])
    if is_earlier or any(metadata[key] < base[key] for key in counters):
        raise _invalid("The metadata is older than the table's.")


def _lacking(metadata: Json, other: Json) -> list[Json]:
    """The snapshots of `metadata` that `other` does not have."""

    def identity(snapshot: Json) -> tuple[int, str]:
        return snapshot["snapshot-id"], snapshot["manifest-list"]

    known = set(map(identity, other["snapshots"]))
    return [snapshot for snapshot in metadata["snapshots"] if identity(snapshot) not in known]


def _meaning(value: Any) -> Any:
    """Without what differs between writers that say the same."""
    if isinstance(value, dict):
        return {key: _meaning(item) for key, item in value.items() if item not in (None, [])}
    if isinstance(value, list):
        return list(map(_meaning, value))
    return value.replace(" ", "") if str(value).startswith("decimal(") else value


def _takes_owner(base: Json, metadata: Json) -> bool:
    def tags(of: Json) -> Json:
        return {name: ref for name, ref in of["refs"].items() if ref["type"] == "tag"}

    def owned(of: Json) -> Any:
        return _meaning([tags(of), *(of[key] for key in empty() if key not in _ROW_KEYS)])

    loses_history = _lacking(base, metadata) or base["refs"].keys() - metadata["refs"].keys()
    return bool(loses_history) or owned(base) != owned(metadata)


def _difference(
    base: Json, metadata: Json, permit: Permit, talk: Conversation
) -> tuple[list[DataFile], list[str]]:
    """The files that come and the paths that go. Manifests that stay are not read."""
    store, cancelled = talk.services.metadata, talk.check_cancelled
    before = {m["manifest_path"]: m for m in store.manifests(current_snapshot(base))}
    fresh = _lacking(metadata, base)
    permit.check(snapshot["manifest-list"] for snapshot in fresh)
    listed = store.manifests(current_snapshot(metadata))
    after = {manifest["manifest_path"]: manifest for manifest in listed}
    going = [manifest for url, manifest in before.items() if after.get(url) != manifest]
    coming = [manifest for manifest in listed if before.get(manifest["manifest_path"]) != manifest]
    old = {file["path"]: file["sequence"] for file in store.listed(base, going, cancelled)}

    # Any snapshot can be queried, and not only the current one.
    for url in {m["manifest_path"] for s in fresh for m in store.manifests(s)} - before.keys():
        cancelled()
        permit.check([url])
        permit.check(store.live_paths(url) - old.keys())
    files = store.listed(metadata, coming, cancelled)
    new = {file["path"]: file["sequence"] for file in files}
    if len(new) < len(files) or len(after) < len(listed):
        raise _invalid("Its snapshot has a file twice.")
    if any(sequence > metadata["last-sequence-number"] for sequence in new.values()):
        raise _invalid("A file has a sequence number that the table has not reached.")
    added = [file for file in files if old.get(file["path"]) != file["sequence"]]
    if any("span" in file for file in added):
        raise _invalid("Format version 2 has no deletion vectors.")
    outside_files.check_footers(metadata, added, talk.services.storage, cancelled)
    return added, [path for path, sequence in old.items() if new.get(path) != sequence]


@handler("outline")
def outline(request: Request, talk: Conversation) -> Outline:
    """Of a table that is not yet in the catalog."""
    with outside_files.distrusted("the commit"):
        return outlines.outline(_proposed(request | {"version": None}, talk))


@handler("examine_commit")
def examine_commit(request: Request, talk: Conversation) -> dict[str, Any]:
    """Needs no lock. "location" is the table's."""
    permit, base = Permit(request["location"], talk), _base(request, talk)
    if base is None:
        TableFolders(talk, write=True).check([request["location"]])
    with outside_files.distrusted("the commit"):
        permit.check([request["url"]] if "url" in request else [])
        metadata = _proposed(request, talk)
        shape = outlines.outline(metadata)
        if shape["unwritable"]:
            return {"outline": shape}
        if base:
            _check_lineage(base, metadata, request.get("url"))
        added, removed = _difference(base or empty(), metadata, permit, talk)
        if "url" in request:
            talk.services.metadata.remember_metadata(request["url"], metadata)
        return {
            "outline": shape,
            "reshapes": bool(
                base and shape != outlines.outline(base) | {"location": shape["location"]}
            ),
            "takes_owner": bool(base and _takes_owner(base, metadata)),
            "has_other_snapshots": any(
                snapshot["snapshot-id"] != metadata["current-snapshot-id"]
                for snapshot in _lacking(metadata, base or empty())
            ),
            "added": added,
            "removed": removed,
        }


@handler("adopt_commit")
def adopt_commit(request: Request, talk: Conversation) -> Published:
    """Under the pointer lock, with the "changes" that "examine_commit" has found."""
    services, previous = talk.services, request["table"]["version"]
    request = request | {"version": previous}
    definition = services.tables.definition(request["table"], talk)
    version = request.get("url")
    metadata = services.metadata.metadata(version) if version else _proposed(request, talk)
    if not (previous or metadata["metadata-log"] or (version and is_ours(version))):
        # Made for this catalog, so it shares its files with no other.
        writer = Origin.parse(request["writer"])
        services.ledger.save(
            Entry(writer.owner, definition["uuid"], definition["location"], writer.xid)
        )
    names = services.ledger.names(request, definition)
    if not version:
        with Uploads() as uploads:
            version = names.metadata(previous)
            services.streams.versions(request["transaction"]).append(version)
            services.metadata.put_metadata(version, metadata, previous, uploads)
    base, changes = _base(request, talk) or empty(), request["changes"]
    next_row = number_rows(changes["added"], request["next_row"])
    with outside_files.distrusted("the commit"):
        released = Reach(services.metadata, talk).released(base, metadata, _lacking(base, metadata))
        result = outcome(version, metadata, definition, changes, next_row, released)
    services.tables.advance(request["table"]["relid"], previous, result)
    return result
