"""A request's JSON, joined from the cached encodings of its messages and tools. A waiting request holds no copy."""

from collections.abc import Sequence
from typing import Any

import msgspec

_GAP = msgspec.Raw(b"\0")  # JSON has this byte nowhere else


class Array:
    """A JSON array of items that are already encoded. It may appear anywhere in a body."""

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
