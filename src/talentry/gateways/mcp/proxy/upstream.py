"""The proxied server as one client's relay sees it: requests, their responses, and a new start after it has died."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeAlias

from talentry._support import printable, shortened
from talentry.errors import OutcomeUnknown, ToolError
from talentry.gateways.mcp.proxy.messages import (
    CANCELLED,
    ClientRequest,
    Message,
    Send,
    is_id,
    is_request,
    notification,
    object_at,
)

Transport: TypeAlias = Callable[["Link"], Awaitable[str]]
"""Carries a link's messages until it is cancelled, or until the server is gone. It then says why."""

_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_SETTINGS = ("initialize", "logging/setLevel", "resources/subscribe")

logger = logging.getLogger("talentry")


class Outgoing(NamedTuple):
    message: Message
    input_schema: Any = None
    """That of a call's tool, which says what arguments HTTP repeats as headers."""


class Link:
    """One life of the server's process or session."""

    def __init__(self, transport: Transport, on_message: Send) -> None:
        self.outgoing: asyncio.Queue[Outgoing] = asyncio.Queue()
        self.waiting: dict[Any, asyncio.Future[Message]] = {}
        self.is_open = True
        self._on_message = on_message
        self.task = asyncio.create_task(self._run(transport))

    def receive(self, message: Message) -> None:
        if "method" in message:
            self._on_message(message)
        elif is_id(id := message.get("id")) and (response := self.waiting.get(id)) and not response.done():
            response.set_result(message)
        elif id is None and (error := object_at(message, "error")):
            logger.warning(
                "The server has rejected a message: %s", printable(shortened(str(error.get("message")), 200))
            )

    def fail(self, id: Any, error: Exception) -> None:
        if (response := self.waiting.get(id)) and not response.done():
            response.set_exception(error)

    async def _run(self, transport: Transport) -> None:
        cause = "the proxy has closed the connection"
        try:
            cause = await transport(self)
            logger.warning("The server is gone: %s.", cause)
        except Exception as error:
            # The text of any other error may quote a URL or a header.
            cause = (error.strerror if isinstance(error, OSError) else None) or type(error).__name__
            logger.warning("The server cannot be used: %s.", cause)
        finally:
            self.is_open = False
            while not self.outgoing.empty():
                if is_request(unsent := self.outgoing.get_nowait().message):
                    self.fail(unsent["id"], ToolError(f"The server is not running: {cause}."))
            for id in self.waiting:
                self.fail(id, OutcomeUnknown(f"The server gave no answer: {cause}."))


class Upstream:
    """Gives each request an id of its own, so that no response can be taken for another call's result.

    Args:
        on_message: Takes each request or notification of the server, with the client's request that it belongs to.
        is_shared: Several clients use it, whose progress tokens may be the same.
    """

    def __init__(
        self, transport: Transport, on_message: Callable[[Message, ClientRequest | None], None], is_shared: bool
    ) -> None:
        self.changes = 0
        """How often the server's tools may have changed."""
        self._transport, self._on_message, self._is_shared = transport, on_message, is_shared
        self._link: Link | None = None
        self._running: set[asyncio.Task[None]] = set()
        self._starting = asyncio.Lock()
        self._ids = itertools.count(1)
        self._origins: dict[int, ClientRequest] = {}
        self._settings: dict[tuple[str, str], Message] = {}

    async def request(self, message: Message, origin: ClientRequest | None = None, input_schema: Any = None) -> Message:
        """Return the response. Raise ToolError if the server cannot have got the request, and else OutcomeUnknown."""
        async with self._starting:
            link = self._link if self._link and self._link.is_open else await self._start()
        response = await self._exchange(link, message, origin, input_schema)
        method, uri = message["method"], str(object_at(message, "params").get("uri"))
        if method in _SETTINGS and "result" in response:
            self._settings[method, uri] = message
        elif method == "resources/unsubscribe":
            self._settings.pop(("resources/subscribe", uri), None)
        if origin and _SUBSCRIPTION in (meta := object_at(response, "result", "_meta")):
            meta[_SUBSCRIPTION] = origin.message["id"]
        return response

    def send(self, message: Message) -> None:
        """Send a notification, or the response to one of the server's requests."""
        if self._link and self._link.is_open:
            self._link.outgoing.put_nowait(Outgoing(message))

    async def close(self) -> None:
        if self._link and self._link.is_open:
            self._link.task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _start(self) -> Link:
        """Start the server, and tell it what the client has told the one before it."""
        link = self._link = Link(self._transport, self._route)
        self._running.add(link.task)
        link.task.add_done_callback(self._running.discard)
        self.changes += 1
        try:
            for message in list(self._settings.values()):
                await self._exchange(link, message)
                if message["method"] == "initialize":
                    self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        except BaseException as error:
            link.is_open = False
            link.task.cancel()
            raise ToolError(*error.args) if isinstance(error, OutcomeUnknown) else error from None
        return link

    async def _exchange(
        self, link: Link, message: Message, origin: ClientRequest | None = None, input_schema: Any = None
    ) -> Message:
        if not link.is_open:
            raise ToolError("The server is not running.")
        id = next(self._ids)
        message = {"jsonrpc": "2.0", **message, "id": id}
        if origin:
            self._origins[id] = origin
            if self._is_shared and "progressToken" in (meta := object_at(message, "params", "_meta")):
                message["params"] = message["params"] | {"_meta": meta | {"progressToken": id}}
        link.waiting[id] = asyncio.get_running_loop().create_future()
        link.outgoing.put_nowait(Outgoing(message, input_schema))
        try:
            return await link.waiting[id]
        except asyncio.CancelledError:
            self.send(notification(CANCELLED, (origin.cancellation if origin else {}) | {"requestId": id}))
            raise
        finally:
            del link.waiting[id]
            self._origins.pop(id, None)

    def _route(self, message: Message) -> None:
        """Pass on a message of the server, with the client's own ids."""
        method, params = message["method"], object_at(message, "params")
        meta = object_at(params, "_meta")
        self.changes += method == "notifications/tools/list_changed"
        origin = None
        if _SUBSCRIPTION in meta:
            if (origin := self._origin(meta[_SUBSCRIPTION])) is None:
                return
            meta[_SUBSCRIPTION] = origin.message["id"]
        if method == CANCELLED and (ended := self._origin(params.get("requestId"))) and ended.is_modern:
            origin, params["requestId"] = ended, ended.message["id"]
        elif method == "notifications/progress" and self._is_shared:
            if (origin := self._origin(params.get("progressToken"))) is None:
                return
            params["progressToken"] = origin.meta.get("progressToken")
        elif origin is None:
            origin = self._likely_origin(method, params)
        self._on_message(message, origin)

    def _origin(self, id: Any) -> ClientRequest | None:
        return self._origins.get(id) if is_id(id) else None

    def _likely_origin(self, method: Any, params: Message) -> ClientRequest | None:
        """Choose the request on whose HTTP response a message travels. On stdio, a server does not say."""
        waiting = [each for each in self._origins.values() if each.message["method"] != "subscriptions/listen"]
        if method == "notifications/progress":
            return next(
                (each for each in waiting if each.meta.get("progressToken") == params.get("progressToken")), None
            )
        if self._is_shared:
            return waiting[0] if len(waiting) == 1 and method == "notifications/message" else None
        return waiting[-1] if waiting else None
