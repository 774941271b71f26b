"""Tool lists and long system texts, which the memory store keeps once for all the events that have them."""

import hashlib
import operator
from dataclasses import dataclass
from typing import Any

from talentry.trace import codec
from talentry.trace.events import Event


@dataclass(slots=True)
class Copy:
    digest: bytes
    value: Any
    size: int
    users: int = 0


class SharedCopies:
    def __init__(self) -> None:
        self._copies: dict[bytes, Copy] = {}
        self._latest: dict[str, Copy] = {}

    def share(self, event: Event, name: str) -> Copy | None:
        """Give the event's field the copy that is equal to it, unless it is short. Release the copy afterwards."""
        value, copy = getattr(event, name), self._latest.get(name)
        if copy is None or not _is_same(value, copy.value):
            if len(encoded := codec.encode(value)) < codec.MIN_SHARED_BYTES:
                return None
            digest = hashlib.sha256(encoded).digest()
            copy = self._latest[name] = self._copies.setdefault(digest, Copy(digest, value, codec.size_of(value)))
        setattr(event, name, copy.value)
        copy.users += 1
        return copy

    def release(self, copy: Copy) -> None:
        copy.users -= 1
        if not copy.users:
            del self._copies[copy.digest]
            self._latest = {name: other for name, other in self._latest.items() if other is not copy}


def _is_same(value: Any, other: Any) -> bool:
    """Recognize the usual repeat without encoding it."""
    if isinstance(value, str):
        return bool(value == other)
    return len(value) == len(other) and all(map(operator.is_, value, other))
