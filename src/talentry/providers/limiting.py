"""Caps the requests in flight to a model."""

import asyncio
import contextlib
import threading
from collections import OrderedDict

from talentry.messages import Reply
from talentry.providers.model import Model, OnDelta, Request


class Limited:
    """A model with a first-in, first-out limit. It may serve several event loops, so asyncio's semaphore won't do."""

    def __init__(self, model: Model, limit: int) -> None:
        self._model = model
        self._free = limit
        self._lock = threading.Lock()
        self._waiting: OrderedDict[asyncio.Event, asyncio.AbstractEventLoop] = OrderedDict()

    async def reply(self, request: Request, on_delta: OnDelta | None = None) -> Reply:
        admitted = asyncio.Event()
        with self._lock:
            if self._free:
                self._free -= 1
                admitted.set()
            else:
                self._waiting[admitted] = asyncio.get_running_loop()
        try:
            await admitted.wait()
            return await self._model.reply(request, on_delta)
        finally:
            with self._lock:
                # A request that is cancelled while still queued has no slot to release.
                if self._waiting.pop(admitted, None) is None:
                    self._release()

    def _release(self) -> None:
        while self._waiting:
            admitted, loop = self._waiting.popitem(last=False)
            with contextlib.suppress(RuntimeError):  # its loop has been closed
                loop.call_soon_threadsafe(admitted.set)
                return
        self._free += 1
