"""Repeats what a busy store turns away, for minutes, but only while somebody waits for it."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from pglake.errors import LakeError

LONGEST_WAIT = 300
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 20
_CHECK_INTERVAL = 0.1

#: Raises a LakeError once the work is cancelled.
Check = Callable[[], None]
#: That of the work which this thread does.
cancellation: ContextVar[Check | None] = ContextVar("cancellation", default=None)
_readers: dict[object, tuple[Sequence[tuple[str, int]], Check]] = {}


@contextmanager
def waiting_for(files: Sequence[tuple[str, int]], check_cancelled: Check) -> Iterator[None]:
    """For URLs and sizes that are read by threads which serve everybody, such as DuckDB's."""
    _readers[key := object()] = files, check_cancelled
    try:
        yield
    finally:
        del _readers[key]


def _is_awaited(url: str) -> bool:
    if check := cancellation.get():
        check()
        return True
    for files, check in _readers.copy().values():
        # What follows a NUL is the file's version.
        if any(name.partition("\0")[0] == url for name, _ in files):
            with suppress(LakeError):
                check()
                return True
    return False


class Backoff:
    """The pauses of one request. They are random, so that many clients do not return together."""

    def __init__(self, url: str) -> None:
        self._url, self._limit = url, _FIRST_PAUSE
        self._deadline: float | None = None

    def pause(self) -> bool:
        """False if it is time to give up."""
        now = time.monotonic()
        self._deadline = self._deadline or now + LONGEST_WAIT
        end = now + random.uniform(self._limit / 2, self._limit)
        self._limit = min(2 * self._limit, _LONGEST_PAUSE)
        while end < self._deadline and _is_awaited(self._url):
            if time.monotonic() >= end:
                return True
            time.sleep(_CHECK_INTERVAL)
        return False
