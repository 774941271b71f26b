"""Read-backs on every endpoint."""

import openai
import pytest

from talentry import ReActAgent, tool
from talentry.rules import confirmed
from tests.server.desk import Obedient, script, serving
from tests.server.test_ag_ui import resolving, run, text_of
from tests.support import call

PAY = script(call("pay", amount=1900))


@pytest.fixture
async def desk():
    paid = []

    @tool(rules=[confirmed("Pay {amount}?")])
    def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    async with serving(ReActAgent(Obedient(), tools=[pay])) as desk:
        desk.paid = paid
        yield desk


async def test_the_owner_confirms_and_no_approver_can(desk):
    asked = await desk.run("ann", PAY)
    [question] = asked["pending"]
    assert (question["kind"], question["text"], question["may_decide"]) == ("confirmation", "Pay 1900?", True)
    assert (await desk.get("boss", "/api/inbox"))["runs"] == []
    await desk.decide("boss", asked, "approve", expect=404)
    await desk.decide("root", asked, "approve", expect=403)
    for _ in range(2):
        assert (await desk.decide("ann", asked, "approve"))["output"] == "Paid."
    assert desk.paid == [1900]


async def test_the_sessions_next_prompt_confirms_or_withdraws(desk):
    first = await desk.run("ann", PAY, session="s")
    second = await desk.run("ann", PAY, session="s")
    assert (await desk.get("ann", f"/api/runs/{first['id']}"))["status"] == "stopped"
    done = await desk.run("ann", "yes", session="s")
    assert (done["id"], done["output"], desk.paid) == (second["id"], "Paid.", [1900])


@pytest.mark.parametrize("headers", [{}, {"X-Talentry-Session": "s"}])
@pytest.mark.parametrize("stream", [False, True])
async def test_chat_completions(desk, headers, stream):
    async def say(who, *texts):
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
        async with openai.AsyncOpenAI(base_url=f"{desk.url}/v1", api_key=who, default_headers=headers) as client:
            reply = await client.chat.completions.create(model="desk", messages=messages, stream=stream)
            if stream:
                return "".join([chunk.choices[0].delta.content or "" async for chunk in reply])
            return reply.choices[0].message.content

    assert await say("ann", PAY) == "Pay 1900?"
    assert await say("abe", PAY, "Pay 1900?", "yes") == "yes"
    if not headers:
        assert await say("ann", PAY, "Pay 5?", "yes") == "yes"
    assert (await say("ann", PAY, "Pay 1900?", "Yes."), desk.paid) == ("Paid.", [1900])


async def test_a_yes_to_an_earlier_read_back_does_not_confirm_the_next(desk):
    prompt, options = script(call("pay", amount=1), call("pay", amount=2)), {"headers": {"X-Talentry-Session": "s"}}
    history = [{"role": "user", "content": prompt}]
    await desk.post("ann", "/v1/chat/completions", {"messages": history}, **options)
    history += [{"role": "assistant", "content": "Pay 1?"}, {"role": "user", "content": "yes"}]
    await desk.post("ann", "/v1/chat/completions", {"messages": history}, **options)
    history[-1]["content"] = "Yes."
    refused = await desk.post("ann", "/v1/chat/completions", {"messages": history}, expect=409, **options)
    assert (refused["error"]["code"], desk.paid) == ("read_back_not_shown", [1])


@pytest.mark.parametrize("by_message", [False, True])
async def test_ag_ui(desk, by_message):
    asked = await run(desk, "ann", PAY)
    [interrupt] = asked[-1].outcome.interrupts
    assert (interrupt.reason, interrupt.message) == ("confirmation", "Pay 1900?")
    reply = (
        run(desk, "ann", PAY, "yes") if by_message else run(desk, "ann", resume=resolving(asked, {"approved": True}))
    )
    assert (text_of(await reply), desk.paid) == ("Paid.", [1900])
