"""Events on their way to the one reader of a stream. It is lighter than asyncio.Queue, as every token passes here."""

import asyncio
from collections import deque

from talentry.trace.events import Event


class EventQueue:
    def __init__(self) -> None:
        self.unread: deque[Event] = deque()
        """The reader takes an event off only when it has dealt with it."""
        self._has_news = asyncio.Event()
        self._is_read = asyncio.Event()

    def put(self, event: Event) -> None:
        if not self.unread:
            self._is_read.clear()
            self._has_news.set()
        self.unread.append(event)

    async def news(self) -> None:
        """For the reader, when nothing is unread."""
        self._has_news.clear()
        self._is_read.set()
        await self._has_news.wait()

    async def all_read(self) -> None:
        if self.unread:
            await self._is_read.wait()
