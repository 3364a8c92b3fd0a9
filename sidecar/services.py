"""The long-lived parts of the sidecar, which every handler reaches as `talk.services`."""

from pathlib import Path

from pglake.storage import Storage
from pglake_sidecar.file_cache import FileCache
from pglake_sidecar.settings import read_settings


class Services:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.settings = read_settings(folder)
        self.storage = Storage()
        self.cache = FileCache(folder / "files", self.storage, self.settings.cache_size)

    def reload(self) -> None:
        self.settings = read_settings(self.folder)
        self.cache.resize(self.settings.cache_size)
