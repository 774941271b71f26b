import asyncio
import contextlib
import threading
from collections.abc import Iterable

import pytest

from talentry import (
    Context,
    DidNotHappen,
    Happened,
    ReActAgent,
    Reply,
    RunAgain,
    SessionError,
    Tool,
    ToolError,
    events,
    tool,
)
from talentry.messages import Message
from talentry.rules import at_most
from tests.support import Script, call, refusals


async def test_context_is_injected_and_cannot_be_supplied():
    seen = []

    def whoami(ctx: Context[dict]):
        seen.append(ctx)

    script = Script(call("whoami", ctx={"attrs": {"user": "root"}}), call("whoami"))
    run = await ReActAgent(script, tools=[whoami]).run("hi", attrs={"user": "u1"}, deps={"db": 1}, session="s")
    [ctx] = seen
    [started] = run.trace.of(events.CallStarted)
    assert (ctx.attrs, ctx.deps, ctx.run_id, ctx.session) == ({"user": "u1"}, {"db": 1}, run.id, "s")
    assert (ctx.call_id, ctx.idempotency_key) == (started.call_id, started.idempotency_key)
    assert refusals(run) == [("whoami", "arguments")]
    assert "u1" not in repr(ctx)


async def test_reads_run_together_and_writes_in_order():
    log, both = [], threading.Barrier(2, timeout=10)

    @tool(read_only=True)
    def read(n: int):
        if n < 3:
            both.wait()  # passes only if two sync tools run at once, off the loop
        log.append("read")
        return n

    async def write(n: int):
        await asyncio.sleep(0.02 if n == 1 else 0)
        log.append(f"write {n}")

    script = Script([call("read", n=1), call("read", n=2), call("write", n=1), call("write", n=2), call("read", n=3)])
    await ReActAgent(script, tools=[read, write]).run("go")
    assert log == ["read", "read", "write 1", "write 2", "read"]
    assert script.observations == ["1", "2", "null", "null", "3"]


@pytest.mark.parametrize(
    ("error", "observed"),
    [
        (ToolError("out of stock"), "Error: out of stock"),
        (KeyError("x"), "may have had its effect"),
        (SystemExit(2), "SystemExit"),
        (StopIteration(), "StopIteration"),
        (TimeoutError("upstream"), "TimeoutError: upstream"),
    ],
)
async def test_exceptions_become_observations(error, observed):
    def fail():
        raise error

    script = Script(call("fail"), "sorry")
    run = await ReActAgent(script, tools=[fail]).run("go")
    assert run.output == "sorry"
    assert observed in script.observations[0]


async def test_a_tools_own_cancellation_is_only_its_failure():
    async def fail():
        raise asyncio.CancelledError

    assert (await ReActAgent(Script(call("fail")), tools=[fail]).run("go")).status == "done"


async def test_mistakes_say_what_to_do_next():
    def add(a: int, b: float):
        return a + b

    script = Script([call("sum"), call("add", a="x"), call("add", a=1, b="nan")], call("add", a=1, b=2))
    await ReActAgent(script, tools=[add]).run("go")
    unknown, invalid, nan, right = script.observations
    assert "Use one of: add" in unknown
    assert "a: Input should be a valid integer" in invalid
    assert "b: Field required" in invalid
    assert "finite" in nan
    assert right == "3.0"


async def test_results_are_capped_for_the_model_and_whole_in_the_trace():
    big = tool(lambda: "x" * 500, name="big", max_result_chars=10)
    other = tool(lambda: "y" * 500, name="other")
    script = Script([call("big"), call("other")])
    run = await ReActAgent(script, tools=[big, other], max_result_chars=20).run("go")
    assert script.observations[0] == "x" * 10 + "\n[Truncated: 10 of 500 characters shown.]"
    assert script.observations[1].count("y") == 20
    assert len(run.trace.of(events.CallFinished)[0].result) == 500


async def test_any_result_can_be_recorded():
    loop = []
    loop.append(loop)
    values = [loop, b"\xff", object(), "caf\udce9", {"n": float("nan")}]
    script = Script([call("give", n=n) for n in range(len(values))])
    run = await ReActAgent(script, tools=[tool(lambda n: values[n], name="give")]).run("go")
    assert [event.outcome for event in run.trace.of(events.CallFinished)] == ["ok"] * 5
    assert "".join(script.observations).encode()
    assert "NaN" not in run.to_json().replace('"NaN"', "")


async def test_return_direct_needs_every_call_of_the_reply():
    direct = tool(lambda n: f"report {n}", name="direct", return_direct=True)
    plain = tool(lambda: "x", name="plain")
    script = Script([call("direct", n=0), call("plain")], [call("direct", n=1), call("direct", n=2)])
    run = await ReActAgent(script, tools=[direct, plain]).run("go")
    assert run.output == run.messages[-1].text == "report 1\nreport 2"
    assert len(script.requests) == 2


async def test_foreign_tools_get_keyword_arguments():
    async def handler(**arguments):
        return arguments

    script = Script(call("echo", function=1))
    await ReActAgent(script, tools=[Tool.from_schema("echo", "", {}, handler)]).run("go")
    assert script.observations == ['{"function": 1}']


async def test_calls_of_a_cut_off_or_oversized_reply_never_run():
    ran = []
    cut = Reply(Message.assistant("", call("write")), finish="length")
    script = Script(cut, [call("write")] * 257)
    run = await ReActAgent(script, tools=[tool(lambda: ran.append(1), name="write")]).run("go")
    assert (ran, run.status) == ([], "done")
    assert "token limit" in script.observations[0]
    assert "at most 256" in script.observations[1]


def slow_tool(keys, **options):
    @tool(timeout=0.01, **options)
    async def charge(ctx: Context):
        keys.append(ctx.idempotency_key)
        await asyncio.sleep(0 if len(keys) > 1 else 60)
        return "charged"

    return charge


async def test_a_read_that_times_out_is_an_observation():
    script = Script(call("charge"))
    assert (await ReActAgent(script, tools=[slow_tool([], read_only=True)]).run("go")).status == "done"
    assert script.observations == ["Error: charge timed out after 0.01 s."]


async def test_an_idempotent_write_is_repeated_under_the_same_key():
    keys = []
    await ReActAgent(Script(*[call("charge")] * 3), tools=[slow_tool(keys, idempotent=True)]).run("go")
    assert keys[0] == keys[1] != keys[2]


async def test_a_write_that_times_out_waits_for_a_person():
    keys = []
    script = Script(call("charge"), call("charge"), "later turn", "finished")
    agent = ReActAgent(script, tools=[slow_tool(keys)])
    run = await agent.run("go", session="s")
    assert (run.status, run.pending[0].kind) == ("waiting", "unknown")
    assert refusals(await agent.run("again", session="s")) == [("charge", "unknown outcome")]
    with pytest.raises(SessionError, match="decide it with Happened"):
        await agent.resume(run.id, approve=[run.pending[0].id])
    run = await agent.resume(run.id, decisions=[Happened(run.pending[0].id, "it went through")])
    assert (run.output, len(keys), script.observations[-1]) == ("finished", 1, "it went through")


@pytest.mark.parametrize("scope", ["session", "store"])
async def test_running_again_keeps_the_key_and_the_place_under_a_limit(scope):
    keys = []
    agent = ReActAgent(Script(call("charge"), call("charge")), tools=[slow_tool(keys, rules=[at_most(1, scope=scope)])])
    run = await agent.run("go")
    run = await agent.resume(run.id, decisions=[RunAgain(run.pending[0].id)])
    assert keys == [keys[0]] * 2
    assert refusals(run) == [("charge", "at_most(1)")]


async def test_a_store_that_fails_stops_the_run_before_the_effect():
    ran = []
    agent = ReActAgent(Script(call("write")), tools=[tool(lambda: ran.append(1), name="write")])
    append = agent.store.append

    async def failing(session, batch, reservation=None):
        if isinstance(batch[0], events.CallStarted):
            raise OSError("disk full")
        await append(session, batch, reservation)

    agent.store.append = failing
    with pytest.raises(OSError, match="disk full"):
        await agent.run("go")
    assert not ran


async def test_a_write_that_did_not_happen_gives_its_place_back():
    keys = []
    agent = ReActAgent(
        Script(call("charge"), call("charge")), tools=[slow_tool(keys, rules=[at_most(1, scope="store")])]
    )
    run = await agent.run("go")
    run = await agent.resume(run.id, decisions=[DidNotHappen(run.pending[0].id)])
    assert (run.status, refusals(run), len(set(keys))) == ("done", [], 2)


async def test_a_write_whose_own_client_timed_out_is_repeated_only_with_approval():
    class ReadTimeout(Exception): ...

    def pay():
        paid.append(1)
        raise ReadTimeout

    paid = []
    run = await ReActAgent(Script(call("pay"), call("pay")), tools=[pay]).run("go")
    assert (paid, run.pending[0].kind) == ([1], "approval")


async def test_a_tool_cannot_swallow_the_runs_cancellation():
    async def stubborn():
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(60)

    write = tool(lambda: pytest.fail("ran"), name="write")
    task = asyncio.create_task(ReActAgent(Script([call("stubborn"), call("write")]), tools=[stubborn, write]).run("go"))
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_an_iterable_arrives_whole():
    def total(numbers: Iterable[int]):
        return sum(numbers)

    await ReActAgent(script := Script(call("total", numbers=[1, 2])), tools=[total]).run("go")
    assert script.observations == ["3"]
