"""Loads a table of another catalog, and matches its columns with those of the Postgres table."""

import threading
from contextlib import suppress
from hashlib import sha256

from pglake.errors import LakeError
from pglake.iceberg import counterparts, outlines, writability
from pglake.iceberg.metadata import current_schema, serialize
from pglake.iceberg.properties import moved_folders, wants_copy_on_write
from pglake.iceberg.schemas import Json, can_read_as
from pglake.protocol import Definition, Field, LoadedTable, Request
from pglake.rest.client import tolerating
from pglake.storage import Storage
from pglake_sidecar.access.location_registry import LocationRegistry
from pglake_sidecar.external import object_store_catalogs
from pglake_sidecar.external.alterations import altered
from pglake_sidecar.external.catalogs import answers_of, catalog_of
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata.external_files import distrusted
from pglake_sidecar.table import external_tables, flushed_rows
from pglake_sidecar.table.attached_versions import loaded_table, metadata_of
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler

_REMEMBERED_LOADS = 5_000

#: By transaction and table.
_loaded: Lru[tuple[int, ...], LoadedTable] = Lru(_REMEMBERED_LOADS)
_loading = threading.Lock()


def load(
    source: Json, storage: Storage, registry: LocationRegistry, backend: Backend
) -> LoadedTable:
    if "catalog_file" in source:
        version = object_store_catalogs.version_of(source, storage, backend)
        return loaded_table(source, version, external_tables.read_metadata(version, storage))
    catalog = catalog_of(source, storage, registry)
    version, metadata = catalog.load(source["namespace"], source["name"])
    loaded = loaded_table(source, version, metadata)
    if metadata["format-version"] == 2 and not catalog.reads_position_deletes:
        loaded["is_copy_on_write"] = True
    return loaded


@handler("load_table")
def load_table(
    request: Request, storage: Storage, registry: LocationRegistry, backend: Backend
) -> LoadedTable | None:
    """All processes of a parallel query get the version that the first of them got.

    A buffered table is loaded again for each "snapshot", since that may lack rows which a flush has
    moved to a later version.
    """
    key, snapshot = tuple(request["key"]), request["snapshot"]
    if (first := _loaded.get(key)) and first["snapshot"] == snapshot:
        return first
    with answers_of(source := request["source"]), tolerating(404 if request["missing_ok"] else 0):
        loaded = load(source, storage, registry, backend)
        flushed = flushed_rows.stated_in(metadata_of(loaded, storage), request["uuid"])
        with _loading:
            loaded["flushed"] = flushed
            if (first := _loaded.get(key)) and first["flushed"] == flushed:
                loaded = first
            return _loaded.put(key, loaded | {"snapshot": snapshot})
    return None


def _matched_as_last_known(declared: list[Field], metadata: Json, name: str) -> list[Field]:
    """Buffered rows must reach the table although others have changed its columns since."""
    with suppress(LakeError):
        return external_tables.matched(declared, metadata, name)
    for schema in reversed(metadata["schemas"]):
        earlier = metadata | {"current-schema-id": schema["schema-id"]}
        with suppress(LakeError):
            return external_tables.matched(declared, earlier, name)
    return external_tables.matched(declared, metadata, name)


@handler("bind")
def bind(request: Request, storage: Storage) -> Json:
    """The Postgres table's "definition" with the loaded table's field ids and layout."""
    own: Definition = request["definition"]
    loaded: LoadedTable = request["loaded"]
    with distrusted(f'"{loaded["version"]}"'):
        metadata = altered(metadata_of(loaded, storage), own.get("unsent"))
        columns = current_schema(metadata)["fields"]
        required = {column["id"] for column in columns if column["required"]}
        only_adds = request["only_adds"]
        match = _matched_as_last_known if only_adds else external_tables.matched
        fields = match(own["fields"], metadata, loaded["name"])
        for field, declared in zip(fields, own["fields"], strict=True):
            field["required"] = declared["required"] and field["id"] in required
        version = {"format_version": str(metadata["format-version"])}
        bound = own | {
            "location": loaded["location"],
            "fields": fields,
            "partition": outlines.partition_of(metadata),
            "sort": outlines.sort_of(metadata) or [],
            # Its manifests then keep as much of the statistics as its properties allow.
            "options": {"column_stats_mode": "full"} | own["options"] | version,
            "folders": moved_folders(metadata),
            "is_copy_on_write": "is_copy_on_write" in loaded or wants_copy_on_write(metadata),
            "is_attached": True,
        }
        bound["token"] = sha256(serialize(dict(bound))).hexdigest()[:32]
        obstacles = writability.obstacles(metadata, bound, only_adds=only_adds)
        return {"definition": bound, "obstacle": next(obstacles, "")}


def _fit(field: Field, column: Field, loaded: LoadedTable, metadata: Json) -> str:
    if field["type"] != column["type"] and can_read_as(field["type"], column["type"]):
        return "widen"
    try:
        (matched,) = external_tables.matched([field], metadata, loaded["name"])
    except LakeError:
        return "replace"
    if "counterpart" in matched or matched["kind"] == "geometry" or column["kind"] == "geometry":
        return "keep"
    is_same = matched["type"] == column["type"] and _ids(matched) == _ids(column)
    return "keep" if is_same else "replace"


def _ids(field: Field) -> set[int]:
    return {field["id"]}.union(*map(_ids, field["children"]))


@handler("compare_columns")
def compare_columns(request: Request, storage: Storage) -> list[tuple[Field, str, str]]:
    """Each of the loaded table's columns, its name in Postgres, and what must be done there."""
    loaded: LoadedTable = request["loaded"]
    declared: dict[str, Field] = {field["name"]: field for field in request["fields"]}
    compared = []
    with distrusted(f'"{loaded["version"]}"'):
        metadata = altered(metadata_of(loaded, storage), request["unsent"])
        columns = outlines.fields_of(current_schema(metadata))
        # A writer could not keep the text that pglake stores beside a plain numeric.
        shown = counterparts.as_defined(columns, metadata) if request["read_only"] else columns
        exact = {column["name"] for column in columns}
        for column, declarable in zip(columns, shown, strict=True):
            name = external_tables.short_name(column["name"])
            field = declared.get(name) or (
                None if name.lower() in exact else declared.get(name.lower())
            )
            action = _fit(field, column, loaded, metadata) if field else "add"
            compared.append((declarable, field["name"] if field else name, action))
    return compared
