"""The queue of events for the one reader of a stream. With asyncio.Queue, a streamed token costs an eighth more."""

import asyncio
from collections import deque

from talentry.trace.events import Event


class EventQueue:
    def __init__(self) -> None:
        self.unread: deque[Event] = deque()
        """The events not dealt with yet. The reader takes an event off only when it has dealt with it."""
        self._has_event = asyncio.Event()
        self._is_read = asyncio.Event()

    def put(self, event: Event) -> None:
        if not self.unread:
            self._is_read.clear()
            self._has_event.set()
        self.unread.append(event)

    async def wait_for_event(self) -> None:
        """Wait for the next event. The reader calls this when nothing is unread."""
        self._has_event.clear()
        self._is_read.set()
        await self._has_event.wait()

    async def all_read(self) -> None:
        if self.unread:
            await self._is_read.wait()
