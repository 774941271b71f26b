"""Rules that look at the calls of other sessions."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from talentry import DidNotHappen, Enforcer, ReActAgent, RunAgain, StoreError, ToolError, events, tool
from talentry.rules import after, never_after
from tests.support import Script, call


class Clock:
    now = datetime(2026, 6, 1, tzinfo=UTC)

    def __call__(self):
        return self.now


def bank(store, add_payee=lambda payee: "added", clock=None, timeout=None):
    rule = never_after("add_payee", same="payee", within=timedelta(days=1), scope="store")
    tools = [tool(add_payee, name="add_payee", timeout=timeout), tool(lambda payee: "paid", name="pay", rules=[rule])]
    return Enforcer(tools=tools, store=store, clock=clock or Clock())


async def pays(enforcer, payee):
    return (await enforcer.conversation("payer").call("pay", {"payee": payee})).status == "ok"


@pytest.fixture(params=["watched from the start", "watched later"])
async def store(request, open_again):
    store = open_again()
    if request.param == "watched from the start":
        assert await pays(bank(store), "somebody")
    return store


async def test_a_cooling_off_counts_what_may_have_had_an_effect_until_it_is_over(store):
    def add_payee(payee: str):
        if payee != "Bo":
            raise ToolError("No such account.") if payee == "Cy" else OSError("The line is dead.")

    enforcer, payees = bank(store, add_payee, clock := Clock()), ["Bo", "Cy", "Di"]
    for payee in payees:
        await enforcer.conversation(payee).call("add_payee", {"payee": payee})
    clock.now += timedelta(hours=23)
    assert [await pays(enforcer, payee) for payee in payees] == [False, True, False]
    clock.now += timedelta(hours=1)
    assert [await pays(enforcer, payee) for payee in payees] == [True, True, True]


@pytest.mark.parametrize(("decision", "is_free"), [(RunAgain, False), (DidNotHappen, True)])
async def test_only_a_person_clears_a_call_of_unknown_outcome(store, decision, is_free):
    async def add_payee(payee: str):
        if next(attempts):
            raise ToolError("It is there already.")
        await asyncio.Event().wait()

    attempts = iter(range(2))
    enforcer = bank(store, add_payee, timeout=0.01)
    outcome = await (chat := enforcer.conversation("adder")).call("add_payee", {"payee": "Bo"})
    await enforcer.decide(outcome.run_id, decisions=[decision(outcome.pending[0].id)])
    assert (await chat.collect(outcome.run_id)).status == "error"
    assert await pays(enforcer, "Bo") == is_free


async def test_a_write_that_died_with_its_process_makes_only_older_look_ups_stale(open_again):
    async def dying(session, batch, reservation=None):
        if isinstance(batch[0], events.CallFinished) and batch[0].tool == "withdraw":
            raise StoreError("gone")
        await append(session, batch, reservation)

    rule, store, clock = after("balance", stale_after="withdraw"), open_again(), Clock()
    tools = [
        tool(lambda: 100, name="balance", read_only=True),
        tool(lambda: "ok", name="withdraw"),
        tool(lambda: "ok", name="close", rules=[rule]),
    ]
    enforcer, append = Enforcer(tools=tools, store=store, clock=clock), store.append
    store.append = dying
    await (chat := enforcer.conversation("closer")).call("balance", {})
    with pytest.raises(StoreError):
        await enforcer.conversation("other").call("withdraw", {})
    await (early := enforcer.conversation("early")).call("balance", {})
    assert (await early.call("close", {})).status == "refused"
    clock.now += timedelta(hours=1)
    assert (await chat.call("close", {})).status == "refused"
    await chat.call("balance", {})
    assert (await chat.call("close", {})).status == "ok"


@pytest.mark.parametrize("name", ["", "pay\0", "pay\udce9"], ids=ascii)
async def test_a_made_up_tool_name_is_just_refused(open_again, name):
    store = open_again()
    assert await pays(bank(store), "Bo")
    run = await ReActAgent(Script(call(name)), tools=[tool(lambda: 1, name="one")], store=store).run("Go")
    assert (run.status, len(run.trace.of(events.CallRefused))) == ("done", 1)


async def test_a_new_watch_takes_in_hundreds_of_calls_each_under_its_tenant(open_again):
    store, batch = open_again(), []
    for number in range(450):
        values, header = {"payee": f"p{number}"}, {"run_id": f"r{number}", "time": Clock.now.timestamp()}
        batch.append(events.RunStarted("a", (), {"tenant": number % 2}, seq=len(batch), **header))
        batch.append(
            events.CallStarted(f"c{number}", "add_payee", values, values, "", False, False, seq=len(batch), **header)
        )
    await store.append("old", batch)
    chat = bank(store).conversation("payer", attrs={"tenant": 1})
    statuses = [(await chat.call("pay", {"payee": f"p{number}"})).status for number in (0, 1, 200, 201, 448, 449)]
    assert statuses == ["ok", "refused"] * 3
