"""Any Iceberg metadata file as a table to read."""

import json
from hashlib import sha256
from typing import NamedTuple

from pglake_sidecar.file_sets import FileSet
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata_store import MetadataStore
from pglake_sidecar.outside_files import GuardedStorage, distrusted
from pglake_sidecar.server import Conversation, handler
from pglake_sidecar.tables import TableState

from pglake.errors import LakeError, SqlState
from pglake.iceberg import metadata as table_metadata
from pglake.iceberg import outlines
from pglake.iceberg.schemas import Json, can_read_as
from pglake.protocol import Definition, Field, Request
from pglake.storage import local_path


class _Version(NamedTuple):
    metadata: Json
    files: FileSet
    #: A server file that metadata at a URL names, or the reverse.
    crossing: str | None


_versions: Lru[tuple[str, str], _Version] = Lru(200_000, lambda v: 200 + len(v.files.data))


def read_metadata(url: str, talk: Conversation) -> Json:
    with distrusted(f'"{url}"'):
        return table_metadata.parse(talk.services.storage.get(url), url)


def _load(url: str, metadata: Json, talk: Conversation) -> _Version:
    crossings: list[str] = []

    def check(named: str) -> None:
        if not crossings and (local_path(named) is None) != (local_path(url) is None):
            talk.ask("require_readable", named)
            crossings.append(named)

    store = MetadataStore(GuardedStorage(talk.services.storage, check))
    snapshot = table_metadata.current_snapshot(metadata)
    files = store.files(metadata, snapshot, talk.check_cancelled)
    for file in files:
        check(file["path"])
    return _Version(metadata, FileSet(files), next(iter(crossings), None))


def _version(url: str, metadata: Json | None, talk: Conversation) -> _Version:
    """A catalog's metadata never changes under its name, but a file may."""
    key = url, "" if metadata else str(talk.services.storage.stat(url))
    if version := _versions.get(key):
        if version.crossing:
            talk.ask("require_readable", version.crossing)
        return version
    metadata = table_metadata.completed(metadata) if metadata else read_metadata(url, talk)
    return _versions.put(key, _load(url, metadata, talk))


def _matched(declared: list[Field], stored: list[Field], url: str, within: str = "") -> list[Field]:
    """The declared fields with the ids of the stored ones of the same name."""
    by_name = {field["name"]: field for field in stored}
    # Postgres cuts names short, and folds those that are not quoted.
    by_name = {name.encode()[:63].decode(errors="ignore"): f for name, f in by_name.items()}
    by_name = {name.lower(): field for name, field in by_name.items()} | by_name
    fields = []
    for field in declared:
        name, found = within + field["name"], by_name.pop(field["name"], None)
        if found is None or any(found["id"] == other["id"] for other in fields):
            message = f'column "{name}" does not exist in "{url}"'
            raise LakeError(SqlState.UNDEFINED_COLUMN, message)
        if not can_read_as(found["type"], field["type"]):
            message = f'column "{name}" has type {found["type"]} in "{url}", not {field["type"]}'
            raise LakeError(SqlState.DATATYPE_MISMATCH, message)
        members = _matched(field["children"], found["children"], url, f"{name}.")
        if "stored" in found and members and _width(members) != _width(found["children"]):
            message = f'the elements of column "{name}" lack an attribute that "{url}" has'
            raise LakeError(SqlState.DATATYPE_MISMATCH, message)
        fields.append(found | field | {"id": found["id"], "required": False, "children": members})
    return fields


def _width(elements: list[Field]) -> list[int]:
    return [member["id"] for member in elements[0]["children"]]


def state_of(
    url: str, definition: Definition, talk: Conversation, metadata: Json | None = None
) -> TableState:
    """The current snapshot, with the definition's columns. The caller has checked `url`."""
    with distrusted(f'"{url}"'):
        version = _version(url, metadata, talk)
        schema = outlines.current_schema(version.metadata)
        names = {field["name"].lower() for field in definition["fields"]}
        used = {
            member["id"]
            for member in schema["fields"]
            if member["name"].encode()[:63].decode(errors="ignore").lower() in names
        }
        fields = _matched(definition["fields"], outlines.fields_of(schema, used), url)
    token = sha256(json.dumps([definition["token"], fields]).encode()).hexdigest()[:32]
    return TableState(definition | {"token": token, "fields": fields}, version.files)


@handler("outside_columns")
def outside_columns(request: Request, talk: Conversation) -> list[Field]:
    with distrusted(f'"{request["url"]}"'):
        return outlines.fields_of(outlines.current_schema(read_metadata(request["url"], talk)))
