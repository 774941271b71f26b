"""A request's JSON, in the pieces that its messages and tools keep. A request that waits holds no copy of them."""

from collections.abc import Sequence
from typing import Any

import msgspec

_GAP = msgspec.Raw(b"\0")  # JSON has this byte nowhere else


class Array:
    """Items that are encoded already, to stand anywhere in a body."""

    __slots__ = ("items",)

    def __init__(self, items: Sequence[bytes]) -> None:
        self.items = items

    def __bytes__(self) -> bytes:
        return b"[%b]" % b",".join(self.items)


class JsonBody:
    def __init__(self, fields: dict[str, Any]) -> None:
        self._arrays: list[Sequence[bytes]] = []
        frame = msgspec.json.encode(fields, enc_hook=self._leave_gap)
        self._template = frame.replace(b"%", b"%%").replace(b"\0", b"[%b]")
        self.size = len(frame)
        for items in self._arrays:
            self.size += sum(map(len, items)) + (len(items) or 1)  # with commas and brackets, less the gap

    def __bytes__(self) -> bytes:
        return self._template % tuple(map(b",".join, self._arrays))

    def _leave_gap(self, value: object) -> msgspec.Raw:
        if not isinstance(value, Array):
            raise TypeError(f"A request cannot hold a {type(value).__name__}, which is not JSON.")
        self._arrays.append(value.items)
        return _GAP
