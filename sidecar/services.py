"""Makes the long-lived parts of the sidecar, each with the parts that it needs."""

import shutil
from pathlib import Path

from pglake.storage import Storage
from pglake.storage.credentials import CredentialStore
from pglake.storage.saved_settings import FILE_NAME
from pglake_sidecar.access.location_registry import LocationRegistry
from pglake_sidecar.access.reservations import Reservations
from pglake_sidecar.access.strays import Strays
from pglake_sidecar.access.table_locations import TableLocations
from pglake_sidecar.cache.blocks import Blocks
from pglake_sidecar.cache.file_cache import FileCache
from pglake_sidecar.duck.remote_files import RemoteFiles
from pglake_sidecar.duck.setup import open_database
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata.metadata_store import MetadataStore
from pglake_sidecar.native.tier import NativeTier
from pglake_sidecar.pending.streams import Streams
from pglake_sidecar.scan.engine import Engine
from pglake_sidecar.settings import Settings, read_settings
from pglake_sidecar.table.deletes import Deletes
from pglake_sidecar.table.tables import Tables


class Services:
    """A function names the parts that it uses, and takes this only if they are more than three."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        settings = read_settings(folder)
        self.storage = storage = Storage(CredentialStore(folder.with_name(FILE_NAME)))
        self.cache = FileCache(folder / "files", storage, settings.cache_size)
        self.blocks = Blocks(folder / "blocks", settings.block_space)
        self.metadata = MetadataStore(storage)
        self.streams = Streams(self.cache)

        self.registry = LocationRegistry(folder.with_name("pglake_ledger"), storage)
        self.reservations = Reservations(folder.with_name("pglake_reserved.json"), storage)
        self.strays = Strays(folder.with_name("pglake_strays"), storage)
        self.locations = TableLocations(self.registry, self.reservations, self.strays, storage)
        self.tables = Tables(storage, self.streams, self.locations, self.metadata)

        shutil.rmtree(folder / "spill", ignore_errors=True)
        database = open_database(folder / "spill", settings.duckdb_memory, settings.threads)
        database.register_filesystem(RemoteFiles(storage))
        self.deletes = Deletes(self.cache, storage, database)
        self.native = NativeTier(folder / "native", self.cache, self.deletes, database, settings)
        self.engine = Engine(database, self.cache, self.native, self.deletes, settings)
        self._share_memory(settings)
        self.native.builder.start()

    def by_type(self) -> dict[type, object]:
        """What a handler can ask for."""
        parts = [part for name, part in vars(self).items() if not name.startswith("_")]
        return {type(part): part for part in (self, *parts)}

    def reload(self) -> None:
        settings = read_settings(self._folder)
        self.engine.configure(settings)
        self._share_memory(settings)
        self.native.configure(settings)
        self.blocks.limit = settings.block_space

    def _share_memory(self, settings: Settings) -> None:
        Lru.scale = settings.cache_scale
        self.streams.memory = settings.buffer_memory
