"""What a served call costs, early and late in a conversation: python -m benchmarks.mcp_server"""

import asyncio
import statistics
import tempfile
import time

from mcp import Client
from mcp.server.mcpserver import MCPServer

from talentry import TalentDesc, tool
from talentry.gateways import TalentServer
from talentry.rules import after, at_most

LENGTHS = (100, 5_000)
SAMPLES = 100


async def look(order: int) -> int:
    return order


async def pay(order: int) -> int:
    return order


async def step(client: Client, order: int, conversation: str = "long") -> float:
    """The CPU time of one call, in ms."""
    began = time.process_time()
    for name in ("look", "pay"):
        result = await client.call_tool(name, {"order": order}, meta={"talentry/conversation": conversation})
        assert not result.is_error
    return (time.process_time() - began) * 500


async def main() -> None:
    bare = MCPServer("bare")
    bare.add_tool(look)
    bare.add_tool(pay)
    rules = [after("look", same="order"), at_most(1, per="order", scope="session")]
    shop = TalentDesc("Shop", tools=[tool(look, read_only=True), tool(pay, rules=rules)])
    with tempfile.TemporaryDirectory() as folder:
        for store in (None, f"sqlite:///{folder}/runs.db"):
            served = TalentServer(shop, store=store)
            async with Client(served.protocol()) as client, Client(bare) as plain:
                done = 0
                for length in LENGTHS:
                    for order in range(done, length // 2):
                        await step(client, order)
                    rows = [
                        (await step(plain, order), await step(client, order, f"new {order}"), await step(client, order))
                        for order in range(length // 2, length // 2 + SAMPLES)
                    ]
                    done = length // 2 + SAMPLES
                    sdk, fresh, late = map(statistics.median, zip(*rows, strict=True))
                    print(
                        f"{type(served.store).__name__}, after {length:,} calls: {late:.2f} ms, "
                        f"{late / fresh:.2f} times a new conversation's; the SDK's own server {sdk:.2f} ms"
                    )
            served.store.close()


if __name__ == "__main__":
    asyncio.run(main())
