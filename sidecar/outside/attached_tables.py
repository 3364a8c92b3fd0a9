"""Tables of other catalogs, each read as the version that a transaction has pinned."""

from hashlib import sha256

from pglake_sidecar.file_sets import FileSet
from pglake_sidecar.lru import Lru
from pglake_sidecar.outside import listings, outside_tables
from pglake_sidecar.outside.catalogs import answers_of, catalog_of
from pglake_sidecar.outside.outside_files import distrusted
from pglake_sidecar.server import Conversation, handler
from pglake_sidecar.table_folders import TableFolders
from pglake_sidecar.tables import Tables, TableState

from pglake.errors import LakeError
from pglake.iceberg import outlines, snapshots, writability
from pglake.iceberg.metadata import current_schema, current_snapshot, serialize
from pglake.iceberg.schemas import Json, can_read_as
from pglake.protocol import Definition, Field, Pin, Request, TableRef
from pglake.rest.client import tolerating

#: Metadata as its catalog gave it, and its size.
_pinned: Lru[str, tuple[Json, int]] = Lru(32 << 20, lambda item: item[1])


def pin_of(source: Json, version: str, metadata: Json) -> Pin:
    text, snapshot = serialize(metadata), current_snapshot(metadata)
    key = sha256(text).hexdigest()
    _pinned.put(key, (metadata, len(text)))
    return Pin(
        key=key,
        name=f"{source['namespace']}.{source['name']}",
        version=version,
        location=metadata["location"].rstrip("/"),
        has_snapshot=snapshot is not None,
        rows=snapshots.total(snapshot, "records"),
        size=snapshots.total(snapshot, "files-size"),
    )


def load(source: Json, talk: Conversation) -> Pin:
    if "listing" in source:
        version = listings.version_of(source, talk)
        return pin_of(source, version, outside_tables.read_metadata(version, talk))
    return pin_of(source, *catalog_of(source, talk).load(source["namespace"], source["name"]))


def metadata_of(pin: Pin, talk: Conversation) -> Json:
    kept = _pinned.get(pin["key"])
    return kept[0] if kept else outside_tables.read_metadata(pin["version"], talk)


def files_of(pin: Pin, talk: Conversation, own: str = "") -> FileSet:
    """`own` is the location of our table that it mirrors."""
    metadata = metadata_of(pin, talk)
    folders = TableFolders(talk, pin.get("reader"), own=own, is_attached=True)
    return outside_tables.files_of(pin["version"], metadata, pin["key"], folders, talk)


@handler("pin")
def pin(request: Request, talk: Conversation) -> Pin | None:
    with answers_of(source := request["source"]), tolerating(404 if request["missing_ok"] else 0):
        return load(source, talk)
    return None


@handler("bind")
def bind(request: Request, talk: Conversation) -> Json:
    """The Postgres table's "definition" with the pinned table's field ids and layout."""
    own: Definition = request["definition"]
    pin: Pin = request["pin"]
    with distrusted(f'"{pin["version"]}"'):
        metadata = metadata_of(pin, talk)
        columns = current_schema(metadata)["fields"]
        required = {column["id"] for column in columns if column["required"]}
        fields = outside_tables.matched(own["fields"], metadata, pin["name"])
        for field, declared in zip(fields, own["fields"], strict=True):
            field["required"] = declared["required"] and field["id"] in required
        bound = own | {
            "location": pin["location"],
            "fields": fields,
            "partition": outlines.partition_of(metadata),
            "sort": outlines.sort_of(metadata) or [],
            "is_attached": True,
        }
        bound["token"] = sha256(serialize(dict(bound))).hexdigest()[:32]
        return {"definition": bound, "obstacle": next(writability.obstacles(metadata, bound), "")}


def _fit(field: Field, column: Field, pin: Pin, metadata: Json) -> str:
    if not field["children"] and field["type"] != column["type"]:
        return "widen" if can_read_as(field["type"], column["type"]) else "replace"
    try:
        (matched,) = outside_tables.matched([field], metadata, pin["name"])
    except LakeError:
        return "replace"
    return "keep" if _ids(matched) == _ids(column) else "replace"


def _ids(field: Field) -> set[int]:
    return {field["id"]}.union(*map(_ids, field["children"]))


@handler("compare_columns")
def compare_columns(request: Request, talk: Conversation) -> list[tuple[Field, str, str]]:
    """Each of the pinned table's columns, its name in Postgres, and what must be done there."""
    pin: Pin = request["pin"]
    declared: dict[str, Field] = {field["name"]: field for field in request["fields"]}
    compared = []
    with distrusted(f'"{pin["version"]}"'):
        metadata = metadata_of(pin, talk)
        columns = outlines.fields_of(current_schema(metadata))
        exact = {column["name"] for column in columns}
        for column in columns:
            name = outside_tables.short_name(column["name"])
            field = declared.get(name) or (
                None if name.lower() in exact else declared.get(name.lower())
            )
            action = _fit(field, column, pin, metadata) if field else "add"
            compared.append((column, field["name"] if field else name, action))
    return compared


class AllTables(Tables):
    """Ours, and those of other catalogs."""

    def resolve(self, table: TableRef, talk: Conversation) -> TableState:
        state = super().resolve(table, talk)
        # A native copy needs row ids that stay the same from version to version.
        state.is_current &= "attached" not in table
        return state

    def definition(self, table: TableRef, talk: Conversation) -> Definition:
        if "attached" in table:
            return table["attached"]["definition"]
        return super().definition(table, talk)

    def _files(self, table: TableRef, talk: Conversation) -> FileSet:
        if "attached" in table:
            return files_of(table["attached"]["pin"], talk)
        return super()._files(table, talk)
