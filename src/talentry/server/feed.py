"""A buffer of a running run's events, for any number of readers. A slow reader cannot hold the run up."""

import asyncio
import bisect
import contextlib
import re
import sys
from typing import NamedTuple, Self

from talentry.server.wire import HTTPError
from talentry.trace import events as ev

DELTAS = (ev.TextDelta, ev.ChildTextDelta, ev.ReasoningDelta)
_STORED = sys.maxsize
_POSITION = re.compile(r"([0-9]{1,15})(?:\.([0-9]{1,15}))?")


class Position(NamedTuple):
    """An event's id in a stream. `7` is stored event 7; `7.1`, `7.2` and so on are the text deltas just before it."""

    seq: int
    delta: int = _STORED

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := _POSITION.fullmatch(text.strip())):
            raise HTTPError(400, f"{text[:40]!r} is not the id of an event.")
        return cls(int(found[1]), int(found[2] or _STORED))

    def __str__(self) -> str:
        return str(self.seq) if self.delta == _STORED else f"{self.seq}.{self.delta}"


START = Position(-1)


class FeedEntry(NamedTuple):
    position: Position
    event: ev.Event


class Feed:
    def __init__(self) -> None:
        self.entries: list[FeedEntry] = []
        self.is_open = True
        self.is_abandoned = False
        """Its run is being stopped because its client has left."""
        self._writes: set[str] = set()
        self._changed = asyncio.Event()

    @property
    def run_id(self) -> str:
        return self.entries[0].event.run_id

    def add(self, event: ev.Event) -> None:
        position = Position(event.seq)
        if isinstance(event, DELTAS):
            last = self.entries[-1].position
            position = Position(event.seq, last.delta + 1 if last.seq == event.seq else 1)
        elif isinstance(event, ev.CallStarted) and not (event.read_only or event.delegates):
            self._writes.add(event.call_id)
        elif isinstance(event, ev.CallEvent):
            self._writes.discard(event.call_id)
        self.entries.append(FeedEntry(position, event))
        self._notify()

    def close(self) -> None:
        self.is_open = False
        self._notify()

    async def after(self, position: Position, timeout: float) -> list[FeedEntry]:
        """Return the entries after `position`, waiting for one. The list is empty if the feed ends or time runs out."""
        if self.is_open and self.entries[-1].position <= position:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._changed.wait()
        return self.entries[bisect.bisect_right(self.entries, position, key=lambda entry: entry.position) :]

    async def between_writes(self, timeout: float) -> None:
        """Wait until no write is under way, so that stopping the run leaves no outcome unknown."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self.is_open and self._writes:
                    await self._changed.wait()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
