"""Idempotency keys in programs."""

import asyncio

import pytest

from talentry import Approve, Enforcer, Happened, IdempotencyError, tool
from talentry.rules import approval
from tests.server.bank import Bank, banker, do
from tests.server.desk import Obedient, script
from tests.support import call


@pytest.mark.parametrize("session", [None, "s"])
async def test_a_key_gives_one_run(store_url, session):
    bank, options = Bank(), {"session": session, "idempotency_key": "k", "attrs": {"user": "ann"}}
    agent, other = banker(bank, store=store_url), banker(bank, store=store_url)
    runs = await asyncio.gather(agent.run(do("pay"), **options), other.run(do("pay"), **options))
    runs += [[event async for event in agent.stream(do("pay"), **options)][-1].run]
    runs += [await agent.enqueue(do("pay"), **options)]
    assert ({(run.id, run.output) for run in runs}, bank.done) == ({(runs[0].id, "Paid.")}, ["pay"])
    for prompt, changed in [("Other", {}), (do("pay"), {"session": "other"}), (do("pay"), {"temperature": 0})]:
        with pytest.raises(IdempotencyError):
            await agent.run(prompt, **options | changed)
    await agent.run(do("pay"), idempotency_key="k", attrs={"user": "abe"})
    assert bank.done == ["pay"] * 2
    with pytest.raises(ValueError, match="1 to 255"):
        await agent.run("Hi", idempotency_key="")


@pytest.mark.parametrize("is_wanted", [False, True])
async def test_a_repeat_goes_on_unless_the_run_was_cancelled(is_wanted):
    agent, prompt = banker(bank := Bank(), model := Obedient()), do("pay", answer="|Ok")
    first = asyncio.create_task(agent.run(prompt, idempotency_key="k"))
    await bank.writing.wait()
    under_way = await agent.enqueue(prompt, idempotency_key="k")
    await agent.cancel(under_way.id) if is_wanted else first.cancel()
    await asyncio.wait([first])
    model.go.set()
    run = await agent.run(prompt, idempotency_key="k")
    assert (run.status, bank.done) == ("stopped" if is_wanted else "done", ["pay"])


async def test_a_repeated_yes_confirms_nothing_more():
    agent = banker(bank := Bank())
    await agent.run(script(call("send", amount=1), call("send", amount=2)), session="s")
    for _ in range(2):
        run = await agent.run("yes", session="s", idempotency_key="k")
        assert (run.pending[0].text, bank.done) == ("Send 2?", [1])


async def test_a_key_holds_for_an_outcome_that_was_collected_from_another_conversation():
    enforcer, ann = Enforcer(talents=[bank := Bank()]), {"user": "ann"}
    unknown = await enforcer.conversation("a", attrs=ann).call("wire", {"amount": 1})
    await enforcer.decide(unknown.run_id, decisions=[Happened(unknown.pending[0].id)])
    for _ in range(2):
        outcome = await enforcer.conversation("b", attrs=ann).call("wire", {"amount": 1}, idempotency_key="k")
        assert (outcome.status, bank.done) == ("ok", ["wire"])


async def test_a_conversations_call():
    paid = []

    @tool(rules=[approval(when=lambda args: args["amount"] > 5)])
    def pay(amount: int) -> int:
        paid.append(amount)
        return len(paid)

    chat = (enforcer := Enforcer(tools=[pay])).conversation("s")
    assert [(await chat.call("pay", {"amount": 1}, idempotency_key=key)).result for key in "aab"] == [1, 1, 2]
    with pytest.raises(IdempotencyError):
        await chat.call("pay", {"amount": 2}, idempotency_key="a")
    waiting = await chat.call("pay", {"amount": 9}, idempotency_key="c")
    await enforcer.decide(waiting.run_id, decisions=[Approve(waiting.pending[0].id)])
    assert [(await chat.call("pay", {"amount": 9}, idempotency_key=key)).result for key in "ddc"] == [3, 3, 3]
