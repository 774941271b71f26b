"""One server of a gateway: it keeps that server's part of the catalogue up to date."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from mcp import Client, types

from talentry._support import described, printable, shortened
from talentry.errors import DefinitionError, ToolError
from talentry.gateways.mcp import wire
from talentry.gateways.mcp.background_loop import in_background
from talentry.gateways.mcp.config import ServerConfig
from talentry.gateways.mcp.connection import MCPConnection, ServerFailed
from talentry.gateways.mcp.remote_tools import Listing, ResourcesAndPrompts, conversation_of, listing_of, remote_tool
from talentry.rules import approval
from talentry.tools.context import Context
from talentry.tools.tool import Tool

RETRY_SECONDS = 5.0
_RETRY_WAIT_SECONDS = 2.0
"""How long a turn waits for a server that has failed before. The attempt then goes on in the background."""

logger = logging.getLogger("talentry")


@dataclass(frozen=True)
class ServerOptions:
    trusted: bool
    confirm_writes: bool
    timeout: float
    connect_timeout: float


class ServerSource:
    def __init__(self, config: ServerConfig, options: ServerOptions, update: Callable[..., None]) -> None:
        self.name = config.name
        self.prefix = f"{config.name}__"
        self.connection = MCPConnection(config, connect_timeout=options.connect_timeout)
        self.resources_and_prompts = ResourcesAndPrompts(self.connection)
        self.listing: Listing | None = None
        self.tools: list[Tool] = []
        self.failure: str | None = None
        self._config, self._options, self._update = config, options, update
        self._listed_at = -1
        self._attempt: Future[None] | None = None
        self._attempted = 0.0
        self._is_removed = False
        self._lock = threading.RLock()

    async def refresh_if_due(self) -> None:
        """Refresh the tools if that is due. Concurrent runs share one attempt. A failure is recorded, not raised."""
        with self._lock:
            if self._attempt is None or (self._attempt.done() and self._is_due()):
                self._attempt, self._attempted = in_background(self._refresh()), time.monotonic()
            attempt = self._attempt
        timeout = max(0, self._attempted + _RETRY_WAIT_SECONDS - time.monotonic()) if self.failure else None
        if not attempt.done():
            await asyncio.wait([asyncio.wrap_future(attempt)], timeout=timeout)

    def remove(self) -> None:
        with self._lock:
            self._is_removed = True
            self._update(remove=[tool.name for tool in self.tools])

    def _is_due(self) -> bool:
        if self.failure:
            return not self._is_removed and time.monotonic() - self._attempted >= RETRY_SECONDS
        return not self._is_removed and self._listed_at != self.connection.changes

    async def _refresh(self) -> None:
        async def request(client: Client) -> Listing:
            self._listed_at = self.connection.changes
            async with asyncio.timeout(self._options.connect_timeout):
                return await listing_of(client)

        try:
            self._apply(await self.connection.send(request))
            self.failure = None
        except Exception as error:
            explained = isinstance(error, ToolError | ServerFailed) and self.name in str(error)
            failure = str(error) if explained else f"MCP server {self.name} gave no list of tools: {described(error)}"
            if failure != self.failure:
                logger.warning("%s", printable(shortened(failure, 500)))
            self.failure = failure

    def _apply(self, listing: Listing) -> None:
        if listing == self.listing:
            return
        tools = list(self._tools_in(listing))
        if self._options.confirm_writes:
            tools = [tool if tool.read_only else tool.with_rules(approval()) for tool in tools]
        with self._lock:
            if not self._is_removed:
                self._update(add=tools, remove=[tool.name for tool in self.tools])
            self.listing, self.tools = listing, tools

    def _tools_in(self, listing: Listing) -> Iterator[Tool]:
        own, timeout = {tool.name: tool for tool in listing.tools}, self._options.timeout
        for name in filter(self._config.offers, own):
            try:
                yield self._tool(own[name])
            except DefinitionError as error:
                logger.warning("A tool of MCP server %s is left out: %s", self.name, printable(str(error)))
        for function in self.resources_and_prompts.functions(listing):
            # The protocol makes these reads, whatever the server says of itself.
            if (name := function.__name__) not in own and self._config.offers(name):
                yield Tool.from_function(function, name=self.prefix + name, read_only=True, timeout=timeout)

    def _tool(self, listed: types.Tool) -> Tool:
        return remote_tool(
            self.connection,
            listed,
            self.prefix + listed.name,
            trusted=self._options.trusted,
            timeout=self._options.timeout,
            meta=_meta,
            then=self.refresh_if_due,  # the call may have brought new tools
        )


def _meta(client: Client, ctx: Context[Any]) -> dict[str, Any]:
    return conversation_of(ctx) if wire.EXTENSION in (client.server_capabilities.extensions or {}) else {}
