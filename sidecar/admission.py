"""Limits how many heavy queries compete for memory at once."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Admission:
    """First come, first served."""

    def __init__(self) -> None:
        self.slots = 1
        self._changed = threading.Condition()
        self._waiting: deque[object] = deque()
        self._running = 0
        self._is_exclusive = False

    @contextmanager
    def admitted(self, check_cancelled: Callable[[], None], *, alone: bool) -> Iterator[None]:
        ticket = object()
        with self._changed:
            self._waiting.append(ticket)
            try:
                while self._waiting[0] is not ticket or not self._has_room(alone):
                    self._changed.wait(0.1)
                    check_cancelled()
            finally:
                self._waiting.remove(ticket)
                self._changed.notify_all()
            self._running += 1
            self._is_exclusive = alone
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._is_exclusive = False
                self._changed.notify_all()

    def _has_room(self, alone: bool) -> bool:
        return not self._is_exclusive and self._running < (1 if alone else self.slots)
