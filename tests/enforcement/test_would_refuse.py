import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from talentry import Enforcer, ReActAgent, TalentDesc, tool
from talentry.rules import after, approval, before_answer, only_if, shadow
from talentry.session.run_state import Suspended
from talentry.trace.masking import MASK
from tests.framework import Framework, pause, policy
from tests.server.desk import Vault
from tests.support import Script, call

NEVER = only_if(lambda args, ctx: False, why="Never.")


async def test_calls_approvals_and_answers_are_listed_and_counted():
    enforcer = policy(log_only=True)
    framework = Framework(enforcer)
    await framework.chat.check_answer("It is refunded.")
    await framework.call("refund", order_id="B-7", amount=5)
    await framework.ask_for_refund()
    await framework.chat.check_answer("It is refunded.")

    found = await enforcer.would_refuse()
    assert [(each.tool, each.rule.partition("(")[0], each.arguments.get("amount")) for each in found.objections] == [
        (None, "say_only_after", None),
        ("refund", "grounded", 5),
        ("refund", "after", 5),
        ("refund", "approval", 120),
    ]
    assert found.objections[-1].reason.startswith("It would have waited for approval.")
    assert (found.refused_calls, found.calls, found.refused_answers, found.answers) == (2, 3, 1, 2)
    assert [count[1:] for count in found.rules] == [("refund", 1, 2)] * 3 + [(None, 1, 2)]


async def test_nested_runs_and_unmet_duties_count_under_the_top_run():
    pay = tool(lambda amount: "paid", name="pay", rules=[shadow(NEVER)])
    log = tool(lambda: "logged", name="log")
    clerk = ReActAgent(Script(call("pay", amount=3), "Paid."), name="clerk", tools=[pay])
    duty = TalentDesc("Duty", tools=[log], rules=[shadow(before_answer("log"))])
    agent = ReActAgent(Script(call("clerk", task="Pay"), "Done."), name="desk", tools=[clerk.as_tool()], talents=[duty])
    run = await agent.run("Go")
    found = await agent.would_refuse()
    listed = [(each.run, each.agent, each.tool, each.arguments) for each in found.objections]
    assert listed == [(run.id, "clerk", "pay", {"amount": 3}), (run.id, "desk", None, {})]
    assert (found.calls, found.answers) == (2, 2)


async def test_an_agent_in_shadow_mode_is_listed():
    agent = ReActAgent(Script(call("pay"), "Paid."), tools=[tool(lambda: "", name="pay", rules=[NEVER])], shadow=True)
    await agent.run("Go")
    assert [(each.tool, each.reason) for each in (await agent.would_refuse()).objections] == [("pay", "Never.")]


async def test_a_call_that_is_checked_again_counts_once():
    enforcer = policy(rules={"ship": [shadow(NEVER)]}, talents=[])
    framework = Framework(enforcer)
    with pytest.raises(Suspended):
        await framework.call("ship", pause)
    await framework.call("ship")
    found = await enforcer.would_refuse()
    assert (len(found.objections), found.refused_calls, found.calls) == (1, 1, 1)


async def test_the_repeat_of_a_write_from_another_conversation_has_its_arguments():
    async def cut_off():
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    enforcer = policy(log_only=True)
    with pytest.raises(asyncio.CancelledError):
        await Framework(enforcer, "first").call("wire", cut_off, amount=4)
    await Framework(enforcer, "second").call("wire", amount=4)
    (repeat,) = (await enforcer.would_refuse(rule="unknown outcome")).objections
    assert (repeat.session, repeat.arguments) == ("second", {"amount": 4})


async def test_filters_go_by_the_time_of_the_call_and_not_of_its_run():
    now = [datetime(2026, 3, 1, tzinfo=UTC)]
    look = tool(lambda: "seen", name="look", read_only=True)
    pay = tool(lambda: "paid", name="pay", rules=[shadow(after("look")), approval()])
    enforcer = Enforcer(tools=[look, pay], clock=lambda: now[0])
    await enforcer.conversation("other").call("look")
    outcome = await (chat := enforcer.conversation("late")).call("pay")
    now[0] += timedelta(days=2)
    await enforcer.decide(outcome.run_id, approve=outcome.pending[0].id)
    await chat.call("pay")
    await Enforcer(tools=[look, pay], name="another", store=enforcer.store, log_only=True).conversation("x").call("pay")

    async def counts(**filters):
        found = await enforcer.would_refuse(**filters)
        return len(found.objections), found.calls

    assert [await counts(), await counts(since=now[0]), await counts(session="other")] == [(1, 2), (1, 1), (0, 1)]
    assert [await counts(rule="approval"), await counts(since=now[0] + timedelta(seconds=1))] == [(0, 2), (0, 0)]
    with pytest.raises(TypeError, match="takes a datetime"):
        await counts(since="yesterday")


async def test_sensitive_values_are_masked_and_an_erased_user_leaves_none():
    enforcer = Enforcer(talents=[Vault()], tools=[tool(lambda text: "", name="mail", rules=[NEVER])], log_only=True)
    chat = enforcer.conversation("c", attrs={"user": "ann"})
    await chat.call("mail", {"text": "Private 4111222233334444"})
    await chat.call("charge", {"card": "4111222233334444"})
    found = await enforcer.would_refuse()
    assert [each.arguments for each in found.objections] == [{"text": f"Private {MASK}"}, {"card": MASK}]
    await enforcer.erase_user("ann")
    assert "Private" not in str([(each.arguments, each.reason) for each in (await enforcer.would_refuse()).objections])
