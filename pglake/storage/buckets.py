"""What the clients of an object store have in common: their requests, and how those fail."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, Protocol

PART_SIZE = 16 << 20
PARALLEL_PARTS = 4
_MOST_PARTS = 10_000


def part_size(size: int) -> int:
    return max(PART_SIZE, size // _MOST_PARTS + 1)


class Item(NamedTuple):
    key: str
    size: int
    modified: float
    #: As the store spells it.
    etag: str | None


class Cause(Enum):
    ANSWER = auto()
    SILENCE = auto()
    NO_CONNECTION = auto()
    REFUSED_ADDRESS = auto()
    #: A key that the client cannot ask for, or cannot list.
    ODD_KEY = auto()


@dataclass
class Failure(Exception):
    """It has only the codes of an answer, whose text can quote keys and signatures."""

    cause: Cause
    status: int = 0
    code: str = ""
    key: str = ""

    @property
    def is_busy(self) -> bool:
        # A request for many objects is answered with 200, and a code for each.
        busy = ("SlowDown", "InternalError", "ServerBusy")
        return self.status in (408, 429, 500, 502, 503, 504) or self.code in busy

    @property
    def is_missing(self) -> bool:
        return self.status == 404

    @property
    def may_be_region(self) -> bool:
        """The answer to HEAD has no code."""
        codes = ("", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException")
        return self.status == 301 or (self.status == 400 and self.code in codes)


class Bucket(Protocol):
    """Each raises Failure, after a few quick tries."""

    def read(self, key: str, start: int, end: int, etag: str | None) -> bytes: ...
    def read_whole(self, key: str, limit: float) -> bytes | Item:
        """Of an object that is larger than `limit`, only its description."""

    def head(self, key: str) -> Item: ...
    def write(self, key: str, content: bytes | Path, size: int) -> None: ...
    def list(self, folder: str, deep: bool) -> Iterator[Item]: ...
    def delete(self, keys: Sequence[str]) -> None: ...
