"""A cache that is bounded by bytes."""

import random
import threading
from typing import Generic, NamedTuple, TypeVar

V = TypeVar("V")

MAX_BYTES = 64 * 2**20
_COMPARED = 3


class _Item(NamedTuple, Generic[V]):
    value: V
    size: int
    worth: float
    used: int


class Cache(Generic[V]):
    """Keeps values up to `max_bytes` in all, and beside them the latest one that is larger than that by itself.

    To make room, it drops the least useful of a few values that it picks at random. Always dropping the oldest would
    miss every time, as soon as one value too many is used in turn.
    """

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self.max_bytes, self.size = max_bytes, 0
        self._items: dict[str, _Item[V]] = {}
        self._keys: list[str] = []
        self._positions: dict[str, int] = {}
        self._oversized: dict[str, V] = {}
        self._clock = 0
        self._random: random.Random | None = None
        self._lock = threading.RLock()

    def get(self, key: str) -> V | None:
        return item.value if (item := self._items.get(key)) else self._oversized.get(key)

    def put(self, key: str, value: V, size: int, cost: int = 1) -> None:
        """Add a value, or mark it as used. One with a higher `cost` to make again stays for longer."""
        with self._lock:
            self.pop(key)
            if size > self.max_bytes:
                self._oversized = {key: value}
                return
            self._clock += 1
            while self.size + size > self.max_bytes:
                self._random = self._random or random.Random(0)
                self.pop(min(self._random.sample(self._keys, min(_COMPARED, len(self._keys))), key=self._usefulness))
            # Squared, since one long wait is worse than many short ones.
            self._items[key], self._positions[key] = _Item(value, size, cost**2 / size, self._clock), len(self._keys)
            self._keys.append(key)
            self.size += size

    def pop(self, key: str) -> V | None:
        with self._lock:
            if (item := self._items.pop(key, None)) is None:
                return self._oversized.pop(key, None)
            position, last = self._positions.pop(key), self._keys.pop()
            if last != key:
                self._keys[position], self._positions[last] = last, position
            self.size -= item.size
            return item.value

    def _usefulness(self, key: str) -> float:
        item = self._items[key]
        return item.worth / (self._clock - item.used)
