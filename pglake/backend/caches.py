"""The sidecar's caches, as SQL sees them."""

from itertools import chain

from pglake.backend import sidecar
from pglake.backend.hooks import sql_function


@sql_function("lake_engine.cache_status")
def cache_status(wait: str) -> list[object]:
    return list(chain.from_iterable(sidecar.request("cache_status", wait=wait == "t")))
