"""Any Iceberg metadata file as a table to read."""

import json
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from pglake.errors import LakeError, SqlState
from pglake.iceberg import counterparts, outlines, vectors
from pglake.iceberg import metadata as table_metadata
from pglake.iceberg.metadata import current_schema
from pglake.iceberg.schemas import Json, can_read_as
from pglake.protocol import DataFile, Definition, Field
from pglake.storage import Storage, local_path
from pglake.storage.urls import redact
from pglake.types import KINDS, MAX_NAME_BYTES
from pglake_sidecar.access.protected_paths import NamedFiles, ProtectedPaths
from pglake_sidecar.access.table_locations import TableLocations
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata.external_files import (
    GuardedStorage,
    check_footers_on_demand,
    distrusted,
    read_whole,
)
from pglake_sidecar.metadata.file_names import is_ours
from pglake_sidecar.metadata.file_sets import FileSet
from pglake_sidecar.metadata.metadata_store import MetadataStore
from pglake_sidecar.table.state import TableState, external_copy_key
from pglake_sidecar.wire.backends import Backend


class Version(NamedTuple):
    metadata: Json
    files: FileSet
    named: NamedFiles


#: A table's metadata, and the files of its current snapshot.
Contents = tuple[Json, list[DataFile]]

#: A column that is declared so is read from what pglake has written for itself, if there is that.
_WITH_HIDDEN = ("numeric_text", "jsonb", "geometry")

_versions: Lru[tuple[str, str], Version] = Lru(200_000, lambda v: 200 + len(v.files.data))


def read_metadata(url: str, storage: Storage) -> Json:
    with distrusted(f'"{redact(url)}"'):
        return table_metadata.parse(read_whole(storage, url), redact(url))


def _contents(
    read: Callable[[], Json], storage: Storage, backend: Backend, check: Callable[[str], None]
) -> Contents:
    metadata, store = read(), MetadataStore(GuardedStorage(storage, check))
    snapshot = table_metadata.current_snapshot(metadata)
    files = store.listed(metadata, store.manifests(snapshot), backend.work.check_cancelled)
    for file in files:
        check(vectors.url_of(file))
    check_footers_on_demand(metadata, [f for f in files if not is_ours(f["path"])], storage)
    # Oldest first, so that an append leaves the other rows their ids, which native copies hold.
    return metadata, sorted(files, key=lambda file: file.get("sequence", 0))


def cached_version(
    url: str,
    key: str,
    load: Callable[[Callable[[str], None]], Contents],
    protected: ProtectedPaths,
    backend: Backend,
) -> Version:
    """`load` is given a check, for each URL that the table at `url` leads to."""
    crossings: list[str] = []
    noted: list[str] = []

    def check(named: str) -> None:
        if not crossings and (local_path(named) is None) != (local_path(url) is None):
            backend.ask("require_storage", named, False, protected.role)
            crossings.append(named)
        protected.check([named])
        noted.append(named)

    if version := _versions.get((url, key)):
        for named in protected.samples(version.named):
            check(named)
        return version
    metadata, files = load(check)
    return _versions.put((url, key), Version(metadata, FileSet(files), NamedFiles(noted)))


def files_of(
    url: str,
    metadata: Json,
    key: str,
    protected: ProtectedPaths,
    storage: Storage,
    backend: Backend,
) -> FileSet:
    """Of the current snapshot of metadata that came from elsewhere. `key` tells versions apart."""
    with distrusted(f'"{redact(url)}"'):
        load = partial(_contents, lambda: table_metadata.completed(metadata), storage, backend)
        return cached_version(url, key, load, protected, backend).files


def short_name(name: str) -> str:
    """As Postgres cuts it."""
    return name.encode()[:MAX_NAME_BYTES].decode(errors="ignore")


def matched(declared: list[Field], metadata: Json, url: str) -> list[Field]:
    """The declared fields with the ids of the columns of the same name. The others may be any."""
    schema, names = current_schema(metadata), {field["name"].lower() for field in declared}
    used = {each["id"] for each in schema["fields"] if short_name(each["name"]).lower() in names}
    shown = outlines.fields_of(schema, used)
    texts = {field["name"].lower() for field in declared if field["kind"] in _WITH_HIDDEN}
    pairs = zip(shown, counterparts.as_defined(shown, metadata), strict=True)
    stored = [own if short_name(own["name"]).lower() in texts else other for other, own in pairs]
    return _matched(declared, stored, url)


def _in_one_form(field: Field, found: Field) -> tuple[Field, Field]:
    """A vector or a geometry may be stored as its text, and a geometry be declared as bytes."""
    if field["kind"] in ("vector", "geometry") and found["type"] == "string":
        field = field | {"kind": "other", "type": found["type"], "children": []}
    elif field["kind"] == "geometry" and found["kind"] in ("geometry", "bytea"):
        field = field | {"type": found["type"], "srid": found.get("srid", field["srid"])}
    elif field["kind"] == "bytea" and found["kind"] == "geometry":
        found = found | {"type": KINDS["bytea"].iceberg, "stored": found["type"]}
    return field, found


def _matched(declared: list[Field], stored: list[Field], url: str, within: str = "") -> list[Field]:
    by_name = {short_name(field["name"]): field for field in stored}
    # Postgres folds names that are not quoted.
    by_name = {name.lower(): field for name, field in by_name.items()} | by_name
    fields: list[Field] = []
    for field in declared:
        name, found = within + field["name"], by_name.pop(field["name"], None)
        if found is None or any(found["id"] == other["id"] for other in fields):
            message = f'column "{name}" does not exist in "{redact(url)}"'
            raise LakeError(SqlState.UNDEFINED_COLUMN, message)
        field, found = _in_one_form(field, found)
        if not can_read_as(found["type"], field["type"]):
            message = (
                f'column "{name}" has type {found["type"]} in "{redact(url)}", not {field["type"]}'
            )
            raise LakeError(SqlState.DATATYPE_MISMATCH, message)
        members = _matched(field["children"], found["children"], url, f"{name}.")
        if "stored" in found and members and _width(members) != _width(found["children"]):
            message = f'the elements of column "{name}" lack an attribute that "{redact(url)}" has'
            raise LakeError(SqlState.DATATYPE_MISMATCH, message)
        fields.append(found | field | {"id": found["id"], "required": False, "children": members})
    return fields


def _width(elements: list[Field]) -> list[int]:
    return [member["id"] for member in elements[0]["children"]]


def state_of(
    url: str, definition: Definition, storage: Storage, locations: TableLocations, backend: Backend
) -> TableState:
    """The current snapshot, with the definition's columns. The caller has checked `url`."""
    with distrusted(f'"{redact(url)}"'):
        etag = storage.stat(url).etag
        protected = ProtectedPaths(locations, backend, definition["reader"])
        load = partial(_contents, lambda: read_metadata(url, storage), storage, backend)
        return state_at(url, definition, cached_version(url, etag, load, protected, backend))


def state_at(url: str, definition: Definition, version: Version) -> TableState:
    fields = matched(definition["fields"], version.metadata, url)
    token = sha256(json.dumps([definition["token"], fields]).encode()).hexdigest()[:32]
    key = external_copy_key(token, definition["reader"])
    return TableState(definition | {"token": token, "fields": fields}, version.files, copy_key=key)
