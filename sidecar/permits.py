"""Which files a table's metadata may name."""

import os
from collections.abc import Iterable

from pglake_sidecar.conversation import Conversation
from pglake_sidecar.file_names import is_inside
from pglake_sidecar.table_folders import TableFolders

from pglake.storage import local_path


def _resolved(url: str) -> str:
    path = local_path(url)
    return url if path is None else os.path.realpath(path)


class Permit:
    """Files in the table's own two folders are free to name. Others take the right to read them."""

    def __init__(self, location: str, talk: Conversation) -> None:
        self._folders = TableFolders(talk, own=location)
        self._location, self._talk = _resolved(location), talk
        self._allowed: set[bool] = set()

    def check(self, urls: Iterable[str]) -> None:
        for url in urls:
            is_local = local_path(url) is not None
            if is_local not in self._allowed and not is_inside(_resolved(url), self._location):
                self._talk.ask("require_storage", url)
                self._allowed.add(is_local)
            self._folders.check([url])
