"""The settings that Postgres writes to a file for the sidecar."""

import json
import os
from pathlib import Path
from typing import NamedTuple

_MB = 1 << 20
_CGROUP_MEMORY = Path("/sys/fs/cgroup/memory.max")


class Settings(NamedTuple):
    #: Bytes of disk, for both tiers of the cache together.
    cache_size: int
    #: Bytes of memory, for all queries together.
    memory_limit: int
    threads: int


def _machine_memory() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    container = _CGROUP_MEMORY.read_text().strip() if _CGROUP_MEMORY.exists() else ""
    return min(physical, int(container)) if container.isdigit() else physical


def read_settings(folder: Path) -> Settings:
    values = json.loads((folder / "settings.json").read_text())
    return Settings(
        cache_size=int(values["pg_lake_engine.max_cache_size"]) * _MB,
        # The other half is for Postgres and the page cache.
        memory_limit=int(values["pglake.memory_limit"]) * _MB or _machine_memory() // 2,
        threads=int(values["pglake.threads"]) or len(os.sched_getaffinity(0)),
    )
