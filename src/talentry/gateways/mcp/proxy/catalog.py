"""The proxied server's tools, as far as the rules need to know them."""

import asyncio
from typing import Any

from talentry.enforcement.external_tools import ExternalTool
from talentry.errors import ToolError
from talentry.gateways.mcp.proxy.messages import Message, object_at
from talentry.gateways.mcp.proxy.upstream import Upstream
from talentry.gateways.mcp.remote_tools import MAX_LISTED, MAX_PAGES


class Catalog:
    """Lists the tools itself, since a client may call one without having listed any."""

    def __init__(self, upstream: Upstream) -> None:
        self.listed: dict[str, Message] = {}
        self.tools: list[ExternalTool] = []
        self._upstream = upstream
        self._listed_at = -1
        self._listing = asyncio.Lock()

    async def refresh_for(self, name: str, meta: Message) -> None:
        """List the tools if they may have changed, or if this one is new. Raise ToolError if that fails."""
        if name in self.listed and self._listed_at == self._upstream.changes:
            return
        async with self._listing:
            if name not in self.listed or self._listed_at != self._upstream.changes:
                changes = self._upstream.changes
                self.listed, self._listed_at = await self._all_pages(meta), changes
                self.tools = [_external(tool) for tool in self.listed.values()]

    def compare(self, response: Message) -> None:
        """Notice a change in a page that the client has asked for, since a server need not announce it."""
        if any(self.listed.get(name) != tool for name, tool in _tools_in(response).items()):
            self._upstream.changes += 1

    async def _all_pages(self, meta: Message) -> dict[str, Message]:
        listed: dict[str, Message] = {}
        params: Message = {"_meta": meta} if meta else {}
        cursors = set[str]()
        while len(listed) <= MAX_LISTED and len(cursors) <= MAX_PAGES:
            response = await self._upstream.request({"method": "tools/list", "params": params})
            if "result" not in response:
                raise ToolError(f"The server gave no list of tools: {object_at(response, 'error').get('message')}")
            listed |= _tools_in(response)
            cursor = object_at(response, "result").get("nextCursor")
            if not (cursor and isinstance(cursor, str)) or cursor in cursors:
                return listed
            cursors.add(cursor)
            params = params | {"cursor": cursor}
        raise ToolError(f"The server lists more than {MAX_LISTED:,} tools, or {MAX_PAGES:,} pages of them.")


def _tools_in(response: Message) -> dict[str, Message]:
    page: Any = object_at(response, "result").get("tools")
    tools = map(object_at, page if isinstance(page, list) else [])
    return {name: tool for tool in tools if (name := tool.get("name")) and isinstance(name, str)}


def _external(tool: Message) -> ExternalTool:
    schema, hints = object_at(tool, "inputSchema"), object_at(tool, "annotations")
    return ExternalTool(
        tool["name"],
        schema | {"properties": object_at(schema, "properties")},
        read_only=hints.get("readOnlyHint") is True,
        idempotent=hints.get("idempotentHint") is True,
    )
