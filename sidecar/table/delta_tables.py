"""One version of a Delta table, as a table of another engine."""

import shutil
from collections.abc import Callable
from hashlib import sha256

from pglake.file_formats import Options
from pglake.storage.urls import redact
from pglake_sidecar.access.protected_paths import ProtectedPaths
from pglake_sidecar.access.table_locations import TableLocations
from pglake_sidecar.cache.file_cache import FileCache
from pglake_sidecar.delta import data_files, log, schemas
from pglake_sidecar.metadata.external_files import distrusted
from pglake_sidecar.table.external_tables import Contents, Version, cached_version
from pglake_sidecar.wire.backends import Backend


def version_at(
    url: str,
    options: Options,
    cache: FileCache,
    locations: TableLocations,
    backend: Backend,
    reader: int | None = None,
) -> Version:
    """The backend has checked `url` itself, for the caller or for the role `reader`."""
    url, storage, check_cancelled = url.rstrip("/"), locations.storage, backend.work.check_cancelled
    entries = log.segment(url, int(options["version"]) if "version" in options else None, storage)

    def load(check: Callable[[str], None]) -> Contents:
        folder = cache.temp_path()
        try:
            snapshot = log.read(url, entries, folder, storage, check, check_cancelled)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        schema = schemas.converted(snapshot.schema)
        files = data_files.files_of(url, snapshot, schema, storage, check, check_cancelled)
        return {"schemas": [schema], "current-schema-id": 0}, list(files)

    with distrusted(f'the log of "{redact(url)}"', "Delta"):
        key = sha256(repr(entries).encode()).hexdigest()
        return cached_version(url, key, load, ProtectedPaths(locations, backend, reader), backend)
