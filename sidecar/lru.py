"""A bounded map that threads can share."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import ClassVar, Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Lru(Generic[Key, Value]):
    """Keeps the most recently used values that weigh `capacity` together, and at least one."""

    #: The part of its capacity that each one uses. It follows the sidecar's memory limit.
    scale: ClassVar[float] = 1

    def __init__(self, capacity: int, weigh: Callable[[Value], int] = lambda _: 1) -> None:
        self._capacity, self._weigh = capacity, weigh
        self._lock = threading.Lock()
        #: With their weights. Each query looks in a dozen, and cachetools takes five times as long.
        self._values: OrderedDict[Key, tuple[Value, int]] = OrderedDict()
        self._weight = 0

    def __iter__(self) -> Iterator[Key]:
        with self._lock:
            return iter(list(self._values))

    def get(self, key: Key) -> Value | None:
        with self._lock:
            if (found := self._values.get(key)) is None:
                return None
            self._values.move_to_end(key)
            return found[0]

    def put(self, key: Key, value: Value) -> Value:
        weight = self._weigh(value)
        with self._lock:
            self._weight += weight - self._values.pop(key, (value, 0))[1]
            self._values[key] = value, weight
            while self._weight > self._capacity * self.scale and len(self._values) > 1:
                self._weight -= self._values.popitem(last=False)[1][1]
        return value

    def discard(self, key: Key) -> Value | None:
        """Removes the value, and returns it."""
        with self._lock:
            value, weight = self._values.pop(key, (None, 0))
            self._weight -= weight
            return value
