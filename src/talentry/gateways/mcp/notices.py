"""Keeps a server's stream of notices open. What was sent while it was down is lost, so that counts as a change."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx2
from mcp import Client, MCPError, types
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost

FIRST_DELAY, MAX_DELAY = 0.25, 30.0


async def listen(client: Client, on_change: Callable[[], None]) -> None:
    """Subscribe to changes of the tool list, which newer servers report only on request, and again after each drop."""
    tools, delay, is_first = client.server_capabilities.tools, FIRST_DELAY, True
    while tools and tools.list_changed:
        began = time.monotonic()
        try:
            async with client.listen(tools_list_changed=True) as changes:
                if not is_first:
                    on_change()
                async for _ in changes:
                    on_change()
        except ListenNotSupportedError:
            return
        except (SubscriptionLost, TimeoutError, MCPError) as error:
            if isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND:
                return
        delay = FIRST_DELAY if time.monotonic() - began > MAX_DELAY else delay
        await asyncio.sleep(delay)
        delay, is_first = min(2 * delay, MAX_DELAY), False


class ListeningClient(httpx2.AsyncClient):
    """An HTTP client that keeps trying to open the stream of an older server, where the SDK stops at two tries."""

    def __init__(self, on_change: Callable[[], None], **options: Any) -> None:
        super().__init__(**options)
        self._on_change = on_change
        self._listener: asyncio.Task[Any] | None = None

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        is_again = self._listener is asyncio.current_task()
        # The GET that resumes the response to a call always names an event.
        if request.method != "GET" or ("Last-Event-ID" in request.headers and not is_again):
            return await super().send(request, **options)
        self._listener, delay = asyncio.current_task(), FIRST_DELAY
        while True:
            with contextlib.suppress(httpx2.TransportError):
                response = await super().send(request, **options)
                if response.status_code not in (409, 429, 500, 502, 503, 504):  # 409: it has not seen the drop yet
                    break
                await response.aclose()
            await asyncio.sleep(delay)
            delay, is_again = min(2 * delay, MAX_DELAY), True
        if is_again:
            self._on_change()
        if response.is_success:
            response.stream = _UntilDropped(response.stream)
        return response


class _UntilDropped(httpx2.AsyncByteStream):
    """A stream that simply ends when it drops, so that the SDK counts no failed attempt."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with contextlib.suppress(httpx2.TransportError):
            async for chunk in self._stream:
                yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
