"""Requests about other catalogs.

A "source" has the "server" by name with its "options" and the user mapping's, or else the
"catalog_file" of an object-store catalog; and where it means one table, its "namespace" and "name".
"""

import json
from contextlib import AbstractContextManager

from pglake.iceberg import evolution, mirroring
from pglake.iceberg.schemas import Json
from pglake.iceberg.updates import apply_updates
from pglake.protocol import Definition, Request
from pglake.rest.client import Catalog, tolerating
from pglake.rest.namespace_names import levels_of
from pglake.storage import Storage
from pglake.storage.urls import is_within
from pglake_sidecar.access.location_registry import LocationRegistry
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata.external_files import distrusted
from pglake_sidecar.wire.handlers import handler

#: Each keeps its configuration and its token.
_catalogs: Lru[str, Catalog] = Lru(200)


def catalog_of(source: Json, storage: Storage, registry: LocationRegistry) -> Catalog:
    def is_our_place(location: str) -> bool:
        ours = (entry.location for entry in registry.entries())
        return any(is_within(place, location) or is_within(location, place) for place in ours)

    key = json.dumps([source["server"], source["options"]], sort_keys=True)
    return _catalogs.get(key) or _catalogs.put(
        key, Catalog(source["server"], source["options"], storage, is_our_place)
    )


def answers_of(source: Json) -> AbstractContextManager[None]:
    return distrusted(f'the answer of catalog "{source["server"]}"')


def creation(metadata: Json) -> Json:
    """The request for a table with the current columns and layout of this one."""
    keys = {"schema": "schemas", "partition-spec": "partition-specs", "write-order": "sort-orders"}
    described = {key: metadata[items][0] for key, items in keys.items()}
    version = {"format-version": str(metadata["format-version"])}
    described["properties"] = version | metadata["properties"]
    return described | ({"location": metadata["location"]} if metadata["location"] else {})


@handler("catalog_namespaces")
def catalog_namespaces(
    request: Request, storage: Storage, registry: LocationRegistry
) -> list[tuple[str, str]]:
    """Each with and without the quotes around its levels."""
    with answers_of(source := request["source"]):
        names = sorted(catalog_of(source, storage, registry).namespaces())
        return [(name, ".".join(levels_of(name))) for name in names]


@handler("catalog_tables")
def catalog_tables(request: Request, storage: Storage, registry: LocationRegistry) -> list[str]:
    with answers_of(source := request["source"]):
        return sorted(catalog_of(source, storage, registry).tables(source["namespace"]))


@handler("catalog_create")
def catalog_create(request: Request, storage: Storage, registry: LocationRegistry) -> None:
    """The catalog chooses the field ids, and the location if the definition has none."""
    definition: Definition = request["definition"]
    metadata = apply_updates(None, evolution.definition_updates(None, definition))
    with answers_of(source := request["source"]):
        catalog = catalog_of(source, storage, registry)
        catalog.add_namespace(source["namespace"])
        catalog.create(source["namespace"], source["name"], creation(metadata))


@handler("drop_predecessors_mirror")
def drop_predecessors_mirror(
    request: Request, storage: Storage, registry: LocationRegistry
) -> None:
    """A restored table may number its fields and specs differently, so its mirror is made anew."""
    source = request["source"]
    names = source["namespace"], source["name"]
    with answers_of(source), tolerating(404):
        catalog = catalog_of(source, storage, registry)
        theirs = catalog.load(*names)[1]
        if theirs["properties"].get(mirroring.MARK) not in request["predecessors"]:
            return
        head = theirs["current-snapshot-id"]
        if not request["overrules"] and mirroring.last_agreed(theirs, request["taken"]) != head:
            raise mirroring.conflict("The mirror has changes that the dump did not have.")
        catalog.drop(*names)
