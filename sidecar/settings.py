"""The settings that Postgres writes to a file for the sidecar."""

import json
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import duckdb

_MB = 1 << 20
#: Under a lower memory limit, the caches in memory shrink in proportion, down to a sixteenth.
_FULL_CACHES = 8 << 30


class Settings(NamedTuple):
    #: Bytes of disk, for both tiers of the cache together.
    cache_size: int
    #: Bytes of memory, for all of the sidecar's work.
    memory_limit: int
    threads: int

    @property
    def block_space(self) -> int:
        """Bytes of disk beside the cache's, for the rows that indexes have led to."""
        return self.cache_size // 4

    @property
    def duckdb_memory(self) -> int:
        return self.memory_limit * 3 // 4

    @property
    def buffer_memory(self) -> int:
        """For results on their way out, and as much for rows on their way into files."""
        return self.memory_limit // 12

    @property
    def cache_scale(self) -> float:
        return min(max(self.memory_limit / _FULL_CACHES, 1 / 16), 1)


@cache
def _machine() -> tuple[int, int]:
    """Its memory and cores, or its container's. DuckDB's defaults are 80% and all of those."""
    sql = (
        "SELECT parse_formatted_bytes(current_setting('memory_limit')), current_setting('threads')"
    )
    with duckdb.connect() as database:
        [(memory, threads)] = database.execute(sql).fetchall()
    return int(memory / 0.8), min(threads, len(os.sched_getaffinity(0)))


def read_settings(folder: Path) -> Settings:
    values = json.loads((folder / "settings.json").read_text())
    memory, cores = _machine()
    return Settings(
        cache_size=int(values["pg_lake_engine.max_cache_size"]) * _MB,
        # The other half is for Postgres and the page cache.
        memory_limit=int(values["pglake.memory_limit"]) * _MB or memory // 2,
        threads=int(values["pglake.threads"]) or cores,
    )
