"""The functions in lake_file and lake_file_cache."""

from itertools import chain
from typing import Any

from pglake.backend import sidecar
from pglake.backend.copy_files import check_url, infer_columns
from pglake.backend.hooks import sql_function
from pglake.backend.privileges import require_role


def _about(url: str, op: str, **members: Any) -> Any:
    check_url(url)
    return sidecar.request(op, url=url, **members)


@sql_function("lake_file.preview")
def preview(url: str | None, file_format: str | None, compression: str | None) -> list[str]:
    options = {"format": file_format, "compression": compression}
    given = {name: value for name, value in options.items() if value is not None}
    return [] if url is None else list(chain(*infer_columns(url, given)))


@sql_function("lake_file.list")
def list_files(pattern: str) -> list[object]:
    return list(chain(*_about(pattern, "list_files")))


@sql_function("lake_file.size")
def size(url: str) -> list[int]:
    return [_about(url, "file_size")]


@sql_function("lake_file.exists")
def exists(url: str) -> list[bool]:
    return [bool(_about(url, "list_files"))]


@sql_function("lake_file_cache.add")
def add(url: str, refresh: str) -> list[int]:
    return [_about(url, "cache_add", refresh=refresh == "t")]


@sql_function("lake_file_cache.remove")
def remove(url: str) -> list[bool]:
    return [_about(url, "cache_remove")]


@sql_function("lake_file_cache.list")
def list_cache() -> list[object]:
    require_role("lake_read", "list the file cache")
    return list(chain(*sidecar.request("cache_list")))
