"""A first-come, first-served lock for each key, across threads and event loops."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator


class Queues:
    def __init__(self) -> None:
        self._waiting: dict[str, list[asyncio.Future[None]]] = {}
        self._lock = threading.RLock()  # reentrant: the garbage collector may close a holder at any point

    @contextlib.asynccontextmanager
    async def turn(self, key: str) -> AsyncIterator[None]:
        ticket: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        with self._lock:
            queue = self._waiting.setdefault(key, [])
            queue.append(ticket)
            first = len(queue) == 1
        try:
            if not first:
                await ticket
            yield
        finally:
            self._leave(key, ticket)

    def _leave(self, key: str, ticket: asyncio.Future[None]) -> None:
        with self._lock:
            queue = self._waiting[key]
            was_first = queue[0] is ticket
            queue.remove(ticket)
            if not queue:
                del self._waiting[key]
            elif was_first:
                queue[0].get_loop().call_soon_threadsafe(_admit, queue[0])


def _admit(ticket: asyncio.Future[None]) -> None:
    if not ticket.done():
        ticket.set_result(None)
