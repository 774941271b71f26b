import asyncio
import contextlib

from talentry import Context, ReActAgent, tool
from talentry.rules import approval
from tests.support import Script, call


async def test_cleanups_run_once_when_the_run_is_over_and_not_while_it_waits(caplog):
    freed = []

    def hold(ctx: Context):
        ctx.at_end(lambda: freed.append("first"))
        ctx.at_end(lambda: 1 / 0)
        ctx.at_end(lambda: freed.append("last"))

    ask = tool(lambda: "ok", name="ask", rules=[approval()])
    child = ReActAgent(Script(call("hold"), call("ask")), name="child", tools=[hold, ask])
    agent = ReActAgent(Script(call("child", task="go")), tools=[child.as_tool()])
    run = await agent.run("go")
    assert (run.status, freed) == ("waiting", [])
    await agent.cancel(run.id)
    await agent.resume(run.id)
    assert freed == ["last", "first"]
    assert "ZeroDivisionError" in caplog.text


async def test_another_store_object_for_the_same_database_cancels_a_run_and_cleans_up(store_url):
    started, cleaned = asyncio.Event(), []

    @tool(read_only=True)
    async def wait(ctx: Context):
        ctx.at_end(lambda: cleaned.append(ctx.run_id))
        started.set()
        await asyncio.Event().wait()

    first, second = (ReActAgent(Script(call("wait")), tools=[wait], store=store_url) for _ in range(2))
    with contextlib.closing(first.store), contextlib.closing(second.store):
        running = asyncio.create_task(first.run("Wait"))
        await started.wait()
        (run,) = await second.runs()
        assert (await second.cancel(run.id)).reason == (await running).reason == "cancelled"
    assert cleaned == [run.id]
