"""The requests of the functions in lake_file and lake_file_cache."""

from datetime import UTC, datetime

from pglake_sidecar.conversation import Conversation
from pglake_sidecar.file_cache import versioned
from pglake_sidecar.files.listing import matching, version_of
from pglake_sidecar.server import handler
from pglake_sidecar.table_folders import TableFolders

from pglake.errors import LakeError, SqlState, invalid
from pglake.protocol import Request
from pglake.storage import local_path
from pglake.storage.urls import redact


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


@handler("list_files")
def list_files(request: Request, talk: Conversation) -> list[tuple[str, int, str, str]]:
    try:
        entries = matching(request["url"], talk)
    except LakeError as error:
        if error.sqlstate != SqlState.UNDEFINED_FILE:
            raise
        return []
    return [(entry.url, entry.size, _moment(entry.modified), entry.etag) for entry in entries]


@handler("file_size")
def file_size(request: Request, talk: Conversation) -> int:
    return talk.services.storage.size(request["url"])


@handler("cache_add")
def add(request: Request, talk: Conversation) -> int:
    """The size of the file's copy."""
    url, cache = request["url"], talk.services.cache
    if local_path(url) is not None:
        raise invalid("a server file needs no copy in the cache")
    entry = talk.services.storage.stat(url)
    if request["refresh"]:
        remove(request, talk)
    wanted = [(versioned(url, version_of(entry)), entry.size)]
    with cache.pinned(wanted, talk.check_cancelled) as (path,):
        if path is None:
            hint = "Raise pg_lake_engine.max_cache_size."
            raise LakeError(
                SqlState.DISK_FULL, f'the cache has no room for "{redact(url)}"', hint=hint
            )
    return entry.size


@handler("cache_remove")
def remove(request: Request, talk: Conversation) -> bool:
    """Whether there was a copy."""
    return talk.services.cache.evict(request["url"])


@handler("cache_list")
def list_cache(request: Request, talk: Conversation) -> list[tuple[str, int, str]]:
    folders, copies = TableFolders(talk), talk.services.cache.contents()
    return sorted(
        (url, size, _moment(used)) for url, size, used in copies if url and folders.permits(url)
    )
