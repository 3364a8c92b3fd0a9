"""Which files a table's metadata may name.

Whoever has keys to write to a table can replace the manifests that it has. So what a manifest named
before proves nothing, and only the catalog tells which files the table has.
"""

import os
from collections.abc import Collection, Iterable
from functools import cached_property

from pglake.errors import LakeError, SqlState
from pglake.iceberg.metadata import current_snapshot
from pglake.iceberg.schemas import Json
from pglake.storage import local_path
from pglake.storage.clouds import place_of
from pglake.storage.urls import canonical
from pglake_sidecar.access import borrowed_files
from pglake_sidecar.access.protected_paths import NamedFiles, ProtectedPaths
from pglake_sidecar.access.table_locations import TableLocations
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata.file_names import is_inside
from pglake_sidecar.metadata.metadata_store import MetadataStore
from pglake_sidecar.wire.backends import Backend

#: By a table's location, the manifests elsewhere that were found to be its own.
_verified: Lru[tuple[str, str], bool] = Lru(100_000)


def _resolved(url: str) -> str:
    path = local_path(url)
    return url if path is None else os.path.realpath(path)


class PathCheck:
    """Files in the table's own two folders are free to name, and so are those that it has now.

    So are those that a clone has borrowed. Others take the right to read them.
    """

    def __init__(self, location: str, locations: TableLocations, backend: Backend) -> None:
        self._protected = ProtectedPaths(locations, backend, own=location)
        self._location, self._place = _resolved(location), place_of(location)
        self._url, self._locations, self._backend = location, locations, backend
        self._allowed: set[bool] = set()

    def check(self, urls: Iterable[str]) -> None:
        for url in urls:
            if not is_inside(_resolved(url), self._location):
                if url in self._strays or self._is_borrowed(url):
                    continue
                if (is_local := local_path(url) is not None) not in self._allowed:
                    self._backend.ask("require_storage", url)
                    self._allowed.add(is_local)
            self._protected.check([url])

    def check_earlier_files(self, urls: Collection[str], writers: Iterable[int]) -> None:
        """Those of an earlier version, whose manifests any of the `writers` may have replaced.

        The caller's right is not enough: a rollback or a pipeline would show them the rows.
        """
        self.check(urls)
        elsewhere = NamedFiles(u for u in urls if not (self._is_own(u) or self._is_borrowed(u)))
        for role in writers:
            protected = ProtectedPaths(self._locations, self._backend, role, own=self._location)
            if not all(map(protected.allows, protected.samples(elsewhere))):
                raise LakeError(
                    SqlState.INSUFFICIENT_PRIVILEGE,
                    "that version of the table names files of another table",
                    detail="A role that may write to this table may not read the other.",
                )

    def check_manifests(self, metadata: Json, store: MetadataStore) -> None:
        """Before a commit builds on them, for whomever: it may copy their entries and bounds."""
        for manifest in store.manifests(current_snapshot(metadata)):
            url = manifest["manifest_path"]
            if self._is_own(url) or _verified.get((self._place, url)):
                continue
            if not all(self._is_own(at) or at in self._strays for at in store.live_paths(url)):
                raise LakeError(
                    SqlState.DATA_CORRUPTED,
                    f'manifest "{url}" names files that the table does not have',
                    detail="The table's metadata was changed after it had been committed.",
                )
            _verified.put((self._place, url), True)

    def _is_own(self, url: str) -> bool:
        return is_inside(place_of(url), self._place)

    def _is_borrowed(self, url: str) -> bool:
        """Only in a table's folder is a note safe from users."""
        lender = self._lenders.get(canonical(url))
        return bool(lender and self._locations.registry.at(place_of(lender)))

    @cached_property
    def _lenders(self) -> dict[str, str]:
        return borrowed_files.lenders_of(self._url, self._locations.storage)

    @cached_property
    def _strays(self) -> set[str]:
        uuids = {entry.uuid for entry in self._locations.registry.at(self._place)}
        found = (self._backend.ask("stray_files", uuid).get(uuid, ()) for uuid in uuids)
        return set().union(*found)
