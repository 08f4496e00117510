"""A cache with a limit."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Memory(Generic[T]):
    """Forgets the oldest once the weights pass the limit. Safe to share between threads."""

    def __init__(self, limit: int) -> None:
        self._room = limit
        self._items: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._turn = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        item = self._items.get(key)
        return item[0] if item else None

    def keep(self, key: Hashable, value: T, weight: int = 1) -> T:
        with self._turn:
            self._room += self._items.pop(key, (value, 0))[1] - weight
            self._items[key] = value, weight
            while self._room < 0:
                self._room += self._items.popitem(last=False)[1][1]
        return value
