"""Most turns of an agent have the same Talents, tools and rules, so what follows from those is worked out once."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_KEPT = 16


class SmallCache:
    """Keys are compared and not hashed: that is quick when they hold the same objects, and rules need no hash."""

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
