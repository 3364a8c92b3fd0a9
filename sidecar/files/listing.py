"""From a URL or a pattern to files, and from a file to a path that DuckDB can read."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from pglake.errors import LakeError, SqlState
from pglake.file_formats import FILENAME, Options, compression_of, format_of, known_format
from pglake.storage import Entry, Storage, local_path
from pglake.storage.urls import redact
from pglake_sidecar.access.protected_paths import ProtectedPaths
from pglake_sidecar.access.table_locations import TableLocations
from pglake_sidecar.cache.file_cache import FileCache, versioned
from pglake_sidecar.duck.remote_files import duckdb_path
from pglake_sidecar.files.table_formats import Table, check_no_table, table_shown_by
from pglake_sidecar.lru import Lru
from pglake_sidecar.parquet.external_footers import is_legacy
from pglake_sidecar.wire.backends import Backend

HIVE_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
#: A wildcard passes over names such as _SUCCESS and .part-0.crc, but not _key=value.
_VISIBLE = r"(?![._][^/=]*(?:/|$))"
#: Seconds after which a query reads only the ranges of a Parquet file that it needs.
_PATIENCE = 2

#: By a Parquet file's URL and version.
_is_legacy: Lru[tuple[str, str], bool] = Lru(100_000)


class File(NamedTuple):
    url: str
    size: int
    #: Differs once the file has been replaced.
    version: str
    format: str
    compression: str
    #: How messages name it.
    title: str
    #: The columns that its path supplies: `_filename`, and folders named key=value.
    constants: dict[str, str | None]


class _Search(NamedTuple):
    folder: str
    found: list[Entry]
    #: Those whose metadata is under the folder.
    tables: set[Table]


def version_of(entry: Entry) -> str:
    return f"{entry.etag}-{entry.modified}-{entry.size}"


def _is_pattern(url: str) -> bool:
    return ("*" in url or url.endswith("/")) and not url.lower().startswith(("http:", "https:"))


def _expression(pattern: str) -> re.Pattern[str]:
    """Atomic groups keep a name with many wildcards from taking exponential time."""
    *folders, name = re.sub(r"(\*\*/)+", "**/", pattern).split("/")
    if name.startswith("**"):
        folders, name = [*folders, "**"], name[1:]

    def part(text: str) -> str:
        first, *rest = map(re.escape, text.split("*"))
        middle = "".join(f"(?>[^/]*?{piece})" for piece in rest[:-1])
        return ("" if first else _VISIBLE) + first + (f"{middle}[^/]*{rest[-1]}" if rest else "")

    parts = [f"(?:{_VISIBLE}[^/]+/)*" if text == "**" else f"{part(text)}/" for text in folders]
    return re.compile("".join(parts) + part(name))


def matching(
    url: str, storage: Storage, locations: TableLocations, backend: Backend
) -> list[Entry]:
    """In the order of their URLs. A folder stands for all that is under it."""
    if not _is_pattern(url):
        return [storage.stat(url)]
    return _search(url, storage, locations, backend, None).found


def _search(
    url: str, storage: Storage, locations: TableLocations, backend: Backend, reader: int | None
) -> _Search:
    """The backend has checked `url` itself, for the caller or for the role `reader`."""
    pattern = f"{url}**" if url.endswith("/") else url
    folder = pattern[: pattern.rindex("/", 0, pattern.index("*"))]
    rest = pattern[len(folder) + 1 :]
    expression, found, signs = _expression(rest), [], set()
    for entry in storage.list(folder, deep="/" in rest or "**" in rest):
        backend.work.check_cancelled()
        if expression.fullmatch(entry.url, len(folder) + 1):
            found.append(entry)
        signs.add(table_shown_by(entry.url))
    ProtectedPaths(locations, backend, reader).check((entry.url for entry in found), url)
    return _Search(folder, sorted(found), set(filter(None, signs)))


def describe(entry: Entry, pattern: str, options: Options) -> File:
    url, constants = entry.url, dict[str, str | None]()
    for folder in url.split("/")[3:-1] if _is_pattern(pattern) else ():
        key, equals, value = folder.partition("=")
        if key and equals:
            constants[unquote(key)] = None if value in HIVE_NULLS else unquote(value)
    if options.get("filename") == "true":
        constants[FILENAME] = redact(url)
    file_format, compression = format_of(url, options), compression_of(url, options)
    title = f'file "{redact(url)}"'
    return File(url, entry.size, version_of(entry), file_format, compression, title, constants)


def files_at(
    url: str,
    options: Options,
    storage: Storage,
    locations: TableLocations,
    backend: Backend,
    reader: int | None = None,
) -> list[File]:
    if not _is_pattern(url):
        return [describe(storage.stat(url), url, options)]
    folder, found, tables = _search(url, storage, locations, backend, reader)
    # Stores mark folders with empty objects.
    entries = [entry for entry in found if entry.size]
    parquet = [e.url for e in entries if known_format(e.url, options) == "parquet"]
    check_no_table(url, parquet, folder, tables, storage)
    return [describe(entry, url, options) for entry in entries]


def some_files_at(
    url: str, options: Options, storage: Storage, locations: TableLocations, backend: Backend
) -> list[File]:
    if files := files_at(url, options, storage, locations, backend):
        return files
    raise LakeError(SqlState.UNDEFINED_FILE, f'no file matches "{redact(url)}"')


def scratch_path(cache: FileCache, resources: ExitStack) -> Path:
    path = cache.temp_path()
    resources.callback(path.unlink, missing_ok=True)
    return path


def _extent(file: File) -> tuple[str, int]:
    return local_path(file.url) or versioned(file.url, file.version), file.size


def fetching_ahead(
    files: Sequence[File], cache: FileCache, check_cancelled: Callable[[], None]
) -> Iterator[File]:
    return cache.fetching_ahead(files, lambda file: [_extent(file)], check_cancelled)


def paths_of(
    files: Sequence[File],
    storage: Storage,
    cache: FileCache,
    check_cancelled: Callable[[], None],
    resources: ExitStack,
    patience: float = _PATIENCE,
) -> list[str]:
    """They stay valid until `resources` is closed. Only a Parquet file's may be remote."""
    if any(file.format != "parquet" for file in files):
        patience = float("inf")
    wanted = list(map(_extent, files))
    cached = resources.enter_context(cache.pinned(wanted, check_cancelled, patience))

    def readable(file: File, local: str | None) -> str:
        if not local and (file.format != "parquet" or file.url.lower().startswith("http")):
            path = scratch_path(cache, resources)
            storage.download(file.url, path, check_cancelled)
            local = str(path)
        if local and file.format != "parquet":
            return local
        key = file.url, file.version
        if (legacy := _is_legacy.get(key)) is None:
            check_cancelled()
            legacy = _is_legacy.put(key, is_legacy(storage, local or file.url, file.size))
        return duckdb_path(file.url, file.size, local, version=file.version, is_legacy=legacy)

    return list(map(readable, files, cached))
