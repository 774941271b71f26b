"""Plays a scripted conversation through the proxy, with the official client and the SDK's own server."""

from mcp import Client
from mcp.client._memory import InMemoryTransport
from mcp.server.mcpserver import MCPServer

from talentry.gateways import MCPProxy


async def play(enforcer, functions, turns, *, session, attrs=None):
    """Make each reply's calls, and return their results. It stops at a call that waits.

    A reply is an answer, a `(tool_name, arguments)` pair, or a list of such pairs.
    """
    server = MCPServer("tools", log_level="CRITICAL")
    for function in functions:
        server.add_tool(function)
    proxy = MCPProxy(enforcer, lambda: InMemoryTransport(server), conversation=session, attrs=attrs)
    said, results = [], []
    async with Client(proxy.transport()) as client:
        for user_text, replies in turns:
            said.append(user_text)
            for reply in replies:
                for name, arguments in [] if isinstance(reply, str) else _calls_in(reply):
                    results.append(result := await client.call_tool(name, arguments, meta={"talentry/user_said": said}))
                    if (result.meta or {}).get("talentry/state") in ("pending", "unknown"):
                        return results
    return results


def _calls_in(reply):
    return [reply] if reply and isinstance(reply[0], str) else reply
