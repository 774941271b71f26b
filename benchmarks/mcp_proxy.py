"""The CPU time that `talentry proxy` adds to a call, beside the bare server's: python -m benchmarks.mcp_proxy"""

import asyncio
import os
import statistics
import sys
import time

from mcp import Client, StdioServerParameters
from mcp.server.mcpserver import MCPServer
from mcp.types import TextContent

from talentry import Enforcer
from talentry.rules import after, at_most, read_only
from talentry.tools.rule import Proposal, Refuse, Rule

ROUNDS, CALLS = 7, 200
SERVER = [sys.executable, "-m", "benchmarks.mcp_proxy", "serve"]
PROXY = [sys.executable, "-m", "talentry", "proxy", "benchmarks.mcp_proxy:enforcer", "--store", "memory://"]


async def look(order: int) -> dict[str, int]:
    return {"total": 100}


async def pay(order: int, amount: int) -> str:
    return "paid"


async def server_cpu() -> str:
    return str(time.process_time())


async def proxy_cpu() -> str:
    return "0"


class ReportCPU(Rule):
    """Rules run in the proxy, so this one can refuse with that process's CPU time."""

    name = "cpu"

    def describe(self) -> str:
        return self.name

    async def check(self, call: Proposal) -> Refuse:
        return Refuse(f"<{time.process_time()}>")


enforcer = Enforcer(
    rules={
        "look": [read_only()],
        "pay": [
            after("look", same="order", where=lambda o, a: a["amount"] <= o["total"]),
            at_most(1, per="order", scope="session"),
        ],
        "proxy_cpu": [ReportCPU()],
    }
)


async def cpu_of(client: Client, process: str) -> float:
    [text, *_] = (await client.call_tool(f"{process}_cpu")).content
    assert isinstance(text, TextContent)
    return float(text.text.rpartition("<")[2].partition(">")[0])


async def cost(client: Client, process: str, name: str, first: int) -> float:
    """The CPU time of one call in that process, in ms."""
    began = await cpu_of(client, process)
    for order in range(first, first + CALLS):
        result = await client.call_tool(name, {"order": order} | ({"amount": 5} if name == "pay" else {}))
        assert not result.is_error, result
    return (await cpu_of(client, process) - began) * 1000 / CALLS


def started(command: list[str]) -> Client:
    return Client(StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ)))


async def main() -> None:
    for conversation in ([], ["--conversation", "named"]):
        async with started(SERVER) as bare, started([*PROXY, *conversation, "--", *SERVER]) as proxied:
            costs: dict[str, list[tuple[float, float]]] = {"look": [], "pay": []}
            for first in range(0, ROUNDS * CALLS, CALLS):
                for name, rows in costs.items():
                    rows.append((await cost(bare, "server", name, first), await cost(proxied, "proxy", name, first)))
        for name, kind in (("look", "A read"), ("pay", "A write with two rules")):
            server, proxy = map(statistics.median, zip(*costs[name], strict=True))
            where = "a named conversation" if conversation else "a connection's conversation"
            print(f"{kind}, in {where}: the proxy {proxy:.2f} ms, the bare server {server:.2f} ms")


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        bare_server = MCPServer("bare")
        for function in (look, pay, server_cpu, proxy_cpu):
            bare_server.add_tool(function)
        bare_server.run()
    else:
        asyncio.run(main())
