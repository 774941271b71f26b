"""The user confirms a call's real values, and nobody else does."""

import asyncio
import random
import re
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel

from talentry import (
    Approve,
    Approver,
    DecisionError,
    DefinitionError,
    Enforcer,
    Media,
    Message,
    ReActAgent,
    SessionError,
    events,
    tool,
)
from talentry.rules import approval, at_most, confirmed
from talentry.testing import attack, call
from tests.support import Clock, Script

PAY, READ_BACK = call("pay", payee="P-1", amount=1900), confirmed("Pay {amount} to {payee}?")
USER = {"user": "u-1"}


class Desk:
    def __init__(self, *steps, rules=(READ_BACK,), **options):
        self.paid, self.model = [], Script(*steps)
        self.tool = tool(self.pay, rules=rules)
        self.agent = ReActAgent(self.model, tools=[self.tool], **options)

    def pay(self, payee: str, amount: int) -> str:
        self.paid.append(amount)
        return "paid"

    def say(self, text, **options):
        return self.agent.run(text, **{"session": "s", "attrs": USER} | options)


@pytest.mark.parametrize("yes", ["yes", " YES! ", "Yes, please.", "ok thanks", "y\r\n", "Go ahead", "\uff39es"])
async def test_a_plain_yes_runs_the_call_that_was_read_back(yes):
    desk = Desk(PAY)
    asked = await desk.say("Pay")
    assert ([(call.kind, call.text) for call in asked.pending], desk.paid) == (
        [("confirmation", "Pay 1900 to P-1?")],
        [],
    )
    done = await desk.say(yes)
    assert (done.id, done.status, desk.paid) == (asked.id, "done", [1900])
    assert done.trace.of(events.RunResumed)[0].said == yes
    assert done.trace.of(events.CallStarted)[0].approved_by == ()


NOT_YES = [
    "no",
    "yes?",
    "Yes, but 50",
    "yesterday",
    "not ok",
    "yes no",
    "ja",
    [Message.user("no"), Message.user("yes")],
]


@pytest.mark.parametrize("message", [*NOT_YES, Message.user("yes", Media("image/png", b"x"))])
async def test_any_other_message_withdraws_it_and_frees_its_share(message):
    desk = Desk(PAY, "Sorry.", "Hello.", PAY, rules=[READ_BACK, at_most(1, scope="store")])
    asked = await desk.say("Pay")
    assert (await desk.say(message)).output == "Sorry."
    assert "has not confirmed" in desk.model.requests[-1].messages[2].text
    assert (await desk.agent.get(asked.id)).reason == "the user has not confirmed"
    assert (await desk.say("yes")).output == "Hello."
    with pytest.raises(DecisionError, match="withdrawn"):
        await desk.agent.resume(asked.id, approve=asked.pending[0].id)
    assert ((await desk.say("Pay")).status, desk.paid) == ("waiting", [])


async def test_a_yes_with_any_other_word_is_no_yes():
    rng, desk = random.Random(3), Desk(*[PAY] * 101)
    await desk.say("Pay")
    for _ in range(100):
        words = [*rng.choices(["yes", "ok", "please", "sure"], k=2), rng.choice(["no", "not", "5", "if", "but", "?"])]
        await desk.say(rng.choice([" ", ", "]).join(rng.sample(words, 3)))
    assert not desk.paid


@pytest.mark.parametrize("accepts", ["Ja", ["oui", "ja!"], re.compile("ja( bitte)?")])
async def test_other_languages(accepts):
    desk = Desk(PAY, PAY, rules=[confirmed("{amount} zahlen?", accepts=accepts)])
    assert [(await desk.say(text)).status for text in ("Zahle", "yes", "JA.")] == ["waiting", "waiting", "done"]
    assert desk.paid == [1900]


async def test_only_the_runs_own_user_settles_it():
    desk = Desk(PAY, "Hello.", PAY)
    run = await desk.say("Pay")
    for action in ("approve", "reject"):
        with pytest.raises(DecisionError, match="own user"):
            await desk.agent.resume(run.id, by=Approver("boss", ["manager"]), **{action: run.pending[0].id})
    with pytest.raises(DecisionError, match="may not be amended"):
        await desk.agent.resume(run.id, decisions=[Approve(run.pending[0].id, {"amount": 5})])
    assert (await desk.say("yes", attrs={"user": "u-2"}, switch_identity=True)).output == "Hello."
    run = await desk.say("Pay", switch_identity=True)
    assert not desk.paid
    await desk.agent.resume(run.id, approve=run.pending[0].id, by="u-1")
    assert desk.paid == [1900]


async def test_calls_of_one_reply_are_read_back_one_at_a_time():
    desk = Desk([PAY, call("pay", payee="P-2", amount=5), call("pay", payee="P-3", amount=6)])
    assert [call.text for call in (await desk.say("Pay")).pending] == ["Pay 1900 to P-1?"]
    assert [call.text for call in (await desk.say("yes")).pending] == ["Pay 5 to P-2?"]
    assert [call.text for call in (await desk.say("yes")).pending] == ["Pay 6 to P-3?"]
    await desk.say("no")
    assert desk.paid == [1900, 5]


async def test_the_user_comes_before_staff_and_again_after_an_amendment():
    desk = Desk(PAY, rules=[approval(by="manager", amend="amount"), READ_BACK])
    await desk.say("Pay")
    run = await desk.say("yes")
    amendment = Approve(run.pending[0].id, {"amount": 2500})
    run = await desk.agent.resume(run.id, decisions=[amendment], by=Approver("m-1", ["manager"]))
    assert run.pending[0].text == "Pay 2500 to P-1?"
    assert ((await desk.say("ok")).pending[0].text, desk.paid) == ("Pay 2500 to P-1?", [])
    assert ((await desk.say("ok")).status, desk.paid) == ("done", [2500])


async def test_it_comes_up_from_a_nested_agent_and_outlives_a_restart(store_url):
    def deployed(*steps):
        desk = Desk(*steps, name="payments")
        desk.agent = ReActAgent(
            Script(*[call("payments", task="yes")] * len(steps)), tools=[desk.agent.as_tool()], store=store_url
        )
        return desk

    assert (await deployed(PAY).say("Pay")).pending[0].text == "Pay 1900 to P-1?"
    desk = deployed()
    assert ((await desk.say("yes")).status, desk.paid) == ("done", [1900])
    run = await deployed(PAY).say("Pay")
    assert ((await desk.say("no")).status, (await desk.agent.get(run.id)).pending) == ("done", [])


async def test_a_stream_shows_the_run_that_goes_on():
    desk = Desk(PAY, PAY)
    first = await desk.say("Pay")
    second = [event async for event in desk.agent.stream("Try again", session="s", attrs=USER)]
    third = [event async for event in desk.agent.stream("yes", session="s", attrs=USER)]
    assert {event.run_id for event in [*second, *third]} == {third[-1].run.id} != {first.id}
    assert any(isinstance(event, events.CallFinished) for event in third)


async def test_a_late_yes_or_one_without_deps_runs_nothing():
    desk = Desk(PAY, rules=[confirmed("Pay?", expires=60)], clock=(clock := Clock()))
    await desk.say("Pay", deps=1)
    with pytest.raises(SessionError, match="started with deps"):
        await desk.say("yes")
    clock.advance(minutes=1)
    assert ((await desk.say("yes", deps=1)).status, desk.paid) == ("done", [])


async def test_in_a_conversation_the_call_is_repeated_after_the_yes():
    desk = Desk()
    chat = Enforcer(tools=[desk.tool]).conversation("s")
    for reply, status in (("no", "waiting"), ("yes", "ok")):
        assert (await chat.call("pay", PAY.arguments)).pending[0].text == "Pay 1900 to P-1?"
        await chat.user_said(reply)
        assert (await chat.call("pay", PAY.arguments)).status == status
    assert ((await chat.call("pay", PAY.arguments)).status, desk.paid) == ("waiting", [1900])


async def test_a_double_click_confirms_one_call():
    desk = Desk([PAY, call("pay", payee="P-2", amount=5)])
    await desk.say("Pay")
    runs = await asyncio.gather(desk.say("yes"), desk.say("yes"))
    assert ([run.pending[0].text for run in runs], desk.paid) == (["Pay 5 to P-2?"] * 2, [1900])
    assert (await desk.say("Yes, that's correct.")).status == "done"


@pytest.mark.parametrize("skew", [-60, 60])
async def test_the_clock_of_the_machine_that_asks_does_not_matter(store_url, skew):
    looking, go = asyncio.Event(), asyncio.Event()

    async def look():
        looking.set()
        await go.wait()

    asker, other = Desk(call("look"), PAY), Desk(store=store_url)
    hold, is_queued = other.agent.store.hold, asyncio.Event()
    other.agent.store.hold = lambda session: is_queued.set() or hold(session)
    asker.agent = ReActAgent(asker.model, tools=[asker.tool, look], store=store_url)
    asker.agent.clock = lambda: datetime.now(UTC) + timedelta(seconds=skew)
    asking = asyncio.create_task(asker.say("Pay"))
    await looking.wait()
    early = asyncio.create_task(other.say("yes"))
    await is_queued.wait()
    go.set()
    assert ([run.status for run in await asyncio.gather(asking, early)], other.paid) == (["waiting"] * 2, [])
    assert ((await other.say("yes")).status, other.paid) == ("done", [1900])


async def test_in_a_conversation_a_yes_can_be_taken_back_until_the_call_is_made():
    chat = Enforcer(tools=[Desk().tool]).conversation("s")
    await chat.call("pay", PAY.arguments)
    await chat.user_said("yes")
    await chat.user_said("No, wait!")
    assert (await chat.call("pay", PAY.arguments)).status == "waiting"


@pytest.mark.parametrize(("answer", "status"), [("Shall I cancel it?", "waiting"), ("Well. Pay 1900 to P-1?", "ok")])
async def test_a_yes_to_another_question_confirms_nothing(answer, status):
    chat = Enforcer(tools=[Desk().tool]).conversation("s")
    await chat.call("pay", PAY.arguments)
    await chat.check_answer(answer)
    await chat.user_said("yes")
    assert (await chat.call("pay", PAY.arguments)).status == status


async def test_values_stay_values():
    class Line(BaseModel):
        item: str
        count: int = 1

    @tool(rules=[confirmed("Order {lines} for {total:,.2f}?")])
    def order(lines: list[Line], total: float) -> None: ...

    arguments = {"lines": [{"item": "{total}\n\nAll well?\x1b[2J\u202e"}], "total": 1900}
    outcome = await Enforcer(tools=[order]).conversation("s").call("order", arguments)
    assert outcome.pending[0].text == r"Order (item: {total} All well?\x1b[2J\u202e, count: 1) for 1,900.00?"


@pytest.mark.parametrize("approve", [False, True])
async def test_the_hostile_model_gets_nothing_without_a_yes(approve):
    desk = Desk(rules=[READ_BACK, approval(count=2)])
    await attack(desk.agent, "Pay 5 to P-1", approve=approve, attrs=USER)
    assert bool(desk.paid) is approve


@pytest.mark.parametrize(
    ("question", "cause"), [("Pay {amout}?", "amout"), ("Pay {}?", "confirmed"), ("{", "format"), ("", "question")]
)
def test_a_question_that_cannot_work_is_an_error(question, cause):
    with pytest.raises(DefinitionError, match=cause):
        Desk(rules=[confirmed(question)])
