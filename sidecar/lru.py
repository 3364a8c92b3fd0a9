"""A bounded map that threads can share."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Lru(Generic[Key, Value]):
    """Keeps the most recently used values that weigh `capacity` together, and at least one."""

    def __init__(self, capacity: int, weigh: Callable[[Value], int] = lambda _: 1) -> None:
        self._room = capacity
        self._weigh = weigh
        self._lock = threading.Lock()
        self._values: OrderedDict[Key, Value] = OrderedDict()

    def get(self, key: Key) -> Value | None:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def put(self, key: Key, value: Value) -> Value:
        with self._lock:
            self._remove(key)
            self._values[key] = value
            self._room -= self._weigh(value)
            while self._room < 0 and len(self._values) > 1:
                self._remove(next(iter(self._values)))
        return value

    def discard(self, key: Key) -> Value | None:
        """Removes the value, and returns it."""
        with self._lock:
            return self._remove(key)

    def _remove(self, key: Key) -> Value | None:
        value = self._values.pop(key, None)
        if value is not None:
            self._room += self._weigh(value)
        return value
