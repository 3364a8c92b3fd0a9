"""Files that become durable side by side."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any, Self

_POOL = ThreadPoolExecutor(32, "upload")
_IN_FLIGHT = 8


class Uploads:
    """Leaving the block waits for all of them, and raises if one failed."""

    def __init__(self) -> None:
        self._running: deque[Future[None]] = deque()

    def __enter__(self) -> Self:
        return self

    def start(self, action: Callable[..., None], *arguments: Any) -> None:
        self._running.append(_POOL.submit(copy_context().run, action, *arguments))
        if len(self._running) > _IN_FLIGHT:
            self._running.popleft().result()

    def hand_over(self, other: "Uploads") -> None:
        """Leave the waiting to `other`."""
        other._running += self._running
        self._running.clear()

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        wait(self._running)
        if failure is None:
            for upload in self._running:
                upload.result()
