"""A cache for what follows from a turn's Talents, tools and rules, which most turns of an agent share."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_KEPT = 16


class SmallCache:
    """The latest values, by keys that are compared and not hashed, so that rules need no hash."""

    def __init__(self) -> None:
        self._known: tuple[tuple[object, Any], ...] = ()  # replaced whole, as threads share it

    def get(self, key: object, make: Callable[[], T]) -> T:
        value: T
        for known, value in self._known:
            if known == key:
                return value
        value = make()
        self._known = ((key, value), *self._known[: _KEPT - 1])
        return value
