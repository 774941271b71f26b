"""A connection to one server that opens on first use, and again after the server has died."""

import asyncio
import atexit
import contextlib
import functools
import os
import weakref
from collections.abc import Awaitable, Callable
from typing import TypeVar

import httpx2
from mcp import Client, ConnectionClosedError, MCPError, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from talentry._support import described
from talentry.errors import TalentryError, ToolError
from talentry.gateways.mcp.config import ServerConfig
from talentry.gateways.mcp.link import ClientLink, http_statuses
from talentry.gateways.mcp.own_loop import on_own_loop

T = TypeVar("T")

_EXIT_SECONDS = 10


class ServerUnavailable(ToolError):
    """An MCP server cannot be started or reached, or has turned the request away. Nothing was run."""


class ServerFailed(TalentryError):
    """An MCP server has failed on a request that it had received, and that may have had its effect."""


class ServerGone(ServerFailed, TimeoutError):
    """No answer will come. As after any timeout, the engine asks a person before the same call is made again."""


class _SessionLost(ServerUnavailable):
    """The request was not read, and a new connection may do better."""


class _Keeper:
    """The part of a connection that its loop holds on to, so that the connection itself can be collected."""

    def __init__(self, endpoint: ServerConfig, mode: str, patience: float) -> None:
        self.changes = 0
        self.mode = mode
        self._open = functools.partial(ClientLink, endpoint, patience=patience, on_change=self._changed)
        self._links: list[ClientLink] = []
        self._pid = os.getpid()

    def link(self) -> ClientLink:
        if self._pid != os.getpid():  # what a fork has inherited is its parent's
            self._links, self._pid = [], os.getpid()
        if not (self._links and self._links[-1].is_usable):
            self._links = [link for link in self._links if not link.task.done()]
            self._links.append(link := self._open(self.mode))
            _alive(self._pid).add(link)
            link.task.add_done_callback(lambda _: _alive(self._pid).discard(link))
            self._changed()
        return self._links[-1]

    async def close(self) -> None:
        await _closed([link for link in self._links if link in _alive(os.getpid())])

    def abandon(self) -> None:
        if self._links:
            on_own_loop(self.close())

    def _changed(self) -> None:
        self.changes += 1


class MCPConnection:
    def __init__(self, endpoint: ServerConfig, *, patience: float, mode: str = "auto") -> None:
        """`patience` is how many seconds the server may take to start."""
        self.name = endpoint.name
        self._endpoint = endpoint
        self._mode = mode
        self._keeper = _Keeper(endpoint, mode, patience)
        weakref.finalize(self, self._keeper.abandon).atexit = False

    @property
    def changes(self) -> int:
        """It goes up whenever what the server offers may have changed."""
        return self._keeper.changes

    async def ask(self, request: Callable[[Client], Awaitable[T]]) -> T:
        """A request that the server may have acted on is never sent again."""
        return await asyncio.wrap_future(on_own_loop(self._ask(request)))

    async def close(self) -> None:
        await asyncio.shield(asyncio.wrap_future(on_own_loop(self._keeper.close())))

    async def _ask(self, request: Callable[[Client], Awaitable[T]]) -> T:
        with contextlib.suppress(_SessionLost):
            return await self._attempt(request)
        return await self._attempt(request)

    async def _attempt(self, request: Callable[[Client], Awaitable[T]]) -> T:
        link = self._keeper.link()
        async with link.in_use():
            if isinstance(client := await link.opened(), Exception):
                failure = self._unavailable(self._cause(client, link.statuses))
                if isinstance(client, ConnectionClosedError) and self._endpoint.command and self._mode == "auto":
                    # Some older servers exit when asked for their versions, so the old handshake gets its turn.
                    self._keeper.mode = "legacy" if link.mode == "auto" else "auto"
                    raise _SessionLost(*failure.args)
                raise failure
            has_session = client.protocol_version not in MODERN_PROTOCOL_VERSIONS
            http_statuses.set(statuses := list[int]())
            try:
                return await request(client)
            except ConnectionClosedError as error:
                link.retire()
                if not statuses and isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                    raise self._unavailable(self._cause(error, statuses)) from None
                raise ServerGone(f"MCP server {self.name} went away before it answered.") from None
            except MCPError as error:
                if error.code == types.INVALID_PARAMS:  # servers also say so of a result that breaks its schema
                    raise ServerFailed(error.message) from None
                if has_session and statuses in ([400], [404]):
                    link.retire()
                    raise _SessionLost(f"MCP server {self.name} has refused: {error.message}") from None
                if statuses and all(300 <= status < 500 for status in statuses):
                    raise self._unavailable(self._cause(error, statuses)) from None
                # With these, a proxy says that it has lost the server.
                kind = ServerGone if {502, 504}.intersection(statuses) else ServerFailed
                raise kind(f"MCP server {self.name} failed: {self._cause(error, statuses)}") from None

    def _unavailable(self, cause: str) -> ServerUnavailable:
        return ServerUnavailable(f"MCP server {self.name} is not available: {cause}.")

    def _cause(self, error: BaseException, statuses: list[int]) -> str:
        """An HTTP client's own message may quote the URL, and a key with it."""
        error = error.__cause__ if isinstance(error.__cause__, httpx2.HTTPError) else error
        if isinstance(error, httpx2.HTTPStatusError):
            statuses = [error.response.status_code]
        if statuses and statuses[-1] >= 300:
            return f"it answered HTTP {statuses[-1]} {httpx2.codes.get_reason_phrase(statuses[-1])}"
        if isinstance(error, httpx2.HTTPError):
            return f"it cannot be reached ({type(error).__name__})"
        if isinstance(error, ConnectionClosedError):
            return "it ended before it answered"
        if isinstance(error, OSError) and error.strerror:
            return f"{error.filename or self._endpoint.command}: {error.strerror}"
        return str(error) if isinstance(error, MCPError | TimeoutError) else described(error)


async def _closed(links: list[ClientLink]) -> None:
    for link in links:
        link.close()
    if links:
        await asyncio.wait([link.task for link in links])


@functools.cache
def _alive(pid: int) -> set[ClientLink]:
    return set()


@atexit.register
def _end_servers() -> None:
    if links := list(_alive(os.getpid())):
        with contextlib.suppress(TimeoutError):
            on_own_loop(_closed(links)).result(_EXIT_SECONDS)
