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
