"""What the user can choose about a restore."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum


class Indexes(StrEnum):
    """Which indexes Iceberg tables get."""

    ALL = "all"
    KEYS = "keys"
    NONE = "none"


@dataclass(frozen=True)
class Choices:
    heap: Sequence[str]
    indexes: Indexes
    owners: bool
    privileges: bool
    keep_going: bool
