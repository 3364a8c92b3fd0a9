"""The names of a file's columns, and which of them feeds which column of a table."""

import re
from collections.abc import Sequence

from pglake.types import MAX_NAME_BYTES

#: Postgres keeps these for itself.
_SYSTEM_COLUMNS = {"tableoid", "ctid", "xmin", "xmax", "cmin", "cmax"}

#: For each column of the table, a position in the file.
Matches = tuple[int | None, ...]


def _clipped(name: str, size: int) -> str:
    return name.encode()[:size].decode(errors="ignore")


def unnamed(position: int) -> str:
    return f"column{position}"


def usable(cells: Sequence[str]) -> list[str]:
    """Distinct names that Postgres takes as they are."""
    taken, names = set(_SYSTEM_COLUMNS), []
    for position, cell in enumerate(cells):
        stem = cell.replace("\0", "").strip() or unnamed(position)
        name, number = _clipped(stem, MAX_NAME_BYTES), 0
        while name in taken:
            number += 1
            name = f"{_clipped(stem, MAX_NAME_BYTES - 6)}_{number}"
        taken.add(name)
        names.append(name)
    return names


def _loosely(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


def by_name(columns: Sequence[str], found: Sequence[str]) -> Matches:
    """An exact match, or else the only one that differs just in case, spaces or underscores."""
    exact = {name: position for position, name in enumerate(found)}
    loose: dict[str, list[int]] = {}
    for name in exact.keys() - set(columns):
        loose.setdefault(_loosely(name), []).append(exact[name])
    alone = {name: positions[0] for name, positions in loose.items() if len(positions) == 1}
    return tuple(
        exact[name] if name in exact else alone.pop(_loosely(name), None) for name in columns
    )
