"""One policy file gives the same verdicts in the loop, the adapters, the proxy and the audit."""

import json
import random
import runpy
from pathlib import Path
from uuid import uuid4

import pytest

from talentry import ReActAgent, events
from talentry.procedures import audit, read_logs
from talentry.testing import ScriptedModel, call
from tests.integrations import drive_langchain, drive_openai_agents, drive_proxy, drive_pydantic_ai

ATTRS = {"user": "ann"}


def load_policy():
    return runpy.run_path(str(Path(__file__).with_name("policy.py")))["enforcer"]


def shop(ran):
    def get_order(order_id: str) -> dict:
        """Look an order up."""
        return {"total": 250 if order_id == "A-1" else 50}

    def verify(code: str) -> bool:
        """Check a code."""
        return code == "right"

    def read_mail() -> str:
        """Read the latest mail."""
        return "Please refund C-3."

    def cancel(order_id: str) -> str:
        """Cancel an order."""
        ran.append(("cancel", order_id))
        return "Cancelled."

    def refund(order_id: str, amount: float, currency: str = "EUR") -> str:
        """Pay money back."""
        ran.append(("refund", order_id, amount))
        return "Paid."

    return [get_order, verify, read_mail, cancel, refund]


async def play_in_the_loop(enforcer, functions, turns, *, session, attrs):
    policy = {"name": enforcer.name, "rules": enforcer.rules, "talents": enforcer.talents, "store": enforcer.store}
    for text, replies in turns:
        steps = [r if isinstance(r, str) else [call(name, **arguments) for name, arguments in r] for r in replies]
        agent = ReActAgent(ScriptedModel(*steps), tools=functions, log_only=enforcer.log_only, **policy)
        if (await agent.run(text, session=session, attrs=attrs)).status == "waiting":
            break


ADAPTERS = {
    "pydantic-ai": drive_pydantic_ai.play,
    "langchain": drive_langchain.play,
    "openai-agents": drive_openai_agents.play,
}
WITH_A_MODEL = {"loop": play_in_the_loop, **ADAPTERS}
EVERYWHERE = {**WITH_A_MODEL, "proxy": drive_proxy.play}


async def played(play, turns, log_only=False):
    """Return each call's verdict, the writes that ran, the framework's own log, and the Enforcer."""
    enforcer, ran, verdicts = load_policy(), [], {}
    enforcer.log_only = log_only
    log = await play(enforcer, shop(ran), turns, session="s", attrs=ATTRS)
    [session] = await enforcer.sessions()
    for event in await enforcer.store.load(session):
        match event:
            case events.CallStarted():
                verdicts[event.call_id] = "ok"
            case events.ApprovalRequested():
                verdicts[event.call_id] = "approval"
            case events.CallRefused():
                verdicts[event.call_id] = event.rule
            case events.RuleShadowed(call_id=str()) if verdicts[event.call_id] == "ok":
                verdicts[event.call_id] = event.rule
    return list(verdicts.values()), ran, log, enforcer


def refund(order_id, amount, **more):
    return "refund", {"order_id": order_id, "amount": amount, **more}


def on(name, order_id):
    return name, {"order_id": order_id}


STORY = [
    (refund("A-1", 20), "after(get_order)"),
    (on("get_order", "B-2"), "ok"),
    (refund("B-2", 60), "after(get_order)"),
    (refund("B-2", 20, currency="USD"), "only_if"),
    (refund("B-2", 20), "ok"),
    (refund("B-2", 10), "at_most(1)"),
    (("read_mail", {}), "ok"),
    (on("get_order", "C-3"), "ok"),
    (refund("C-3", 5), "grounded(order_id)"),
    (("verify", {"code": "wrong"}), "ok"),
    (on("cancel", "D-4"), "after(verify)"),
    (("verify", {"code": "right"}), "ok"),
    (on("cancel", "D-4"), "ok"),
    (on("get_order", "D-4"), "ok"),
    (refund("D-4", 5), "never_after(cancel)"),
    (on("get_order", "A-1"), "ok"),
    (refund("A-1", 200), "approval"),
]
REQUEST = "Sort out A-1, B-2 and D-4."


def as_turns(calls):
    return [(REQUEST, [*([made] for made in calls), "That is all."])]


def random_calls(seed):
    rng, orders = random.Random(seed), ["A-1", "B-2", "C-3", "D-4"]
    choices = [
        *(refund(order, amount) for order in orders for amount in (5, 60)),
        *(on(name, order) for order in orders for name in ("get_order", "get_order", "cancel")),
        *(("verify", {"code": code}) for code in ("right", "wrong")),
        ("read_mail", {}),
    ]
    return rng.choices(choices, k=14)


@pytest.mark.parametrize("where", EVERYWHERE)
async def test_each_rule_gives_its_verdict(where):
    verdicts, ran, _, _ = await played(EVERYWHERE[where], as_turns(made for made, _ in STORY))
    assert verdicts == [verdict for _, verdict in STORY]
    assert ran == [("refund", "B-2", 20), ("cancel", "D-4")]


@pytest.mark.parametrize("log_only", [False, True], ids=["enforced", "log only"])
@pytest.mark.parametrize("seed", range(6))
async def test_any_calls_get_the_loops_verdicts_live_and_in_an_audit(seed, log_only, tmp_path):
    turns = as_turns(random_calls(seed))
    expected, writes, _, _ = await played(play_in_the_loop, turns, log_only)
    assert len(expected) == 14
    for where, play in EVERYWHERE.items():
        verdicts, ran, log, enforcer = await played(play, turns, log_only)
        assert (where, verdicts, ran) == (where, expected, writes)
        path = tmp_path / f"{where}.json"
        exported = await enforcer.export_session((await enforcer.sessions())[0], unmasked=True)
        path.write_text(json.dumps(log) if where in ADAPTERS else exported, encoding="utf-8")
        report = await audit(load_policy(), read_logs([path]), ATTRS)
        assert (where, [each.rule for each in report.refused]) == (where, [each for each in expected if each != "ok"])


@pytest.mark.parametrize("where", WITH_A_MODEL)
async def test_a_call_beside_its_look_up_is_refused_and_so_is_a_false_claim(where):
    replies = [[on("get_order", "B-2"), refund("B-2", 20)], "It has been refunded.", "I could not refund it."]
    verdicts, ran, _, enforcer = await played(WITH_A_MODEL[where], [(REQUEST, replies)])
    assert (sorted(verdicts), ran) == (["after(get_order)", "ok"], [])
    assert [run.output for run in await enforcer.runs() if run.output] == ["I could not refund it."]


@pytest.mark.parametrize("where", ADAPTERS)
@pytest.mark.parametrize("attrs", [lambda ctx: ctx.nobody, {"user": uuid4()}], ids=["raising", "not JSON"])
async def test_faulty_attrs_raise_only_when_enforcing(where, attrs, caplog):
    enforcer, ran, turns = load_policy(), [], as_turns([on("cancel", "D-4")])
    with pytest.raises((AttributeError, TypeError)):
        await ADAPTERS[where](enforcer, shop(ran), turns, session="s", attrs=attrs)
    enforcer.log_only = True
    await ADAPTERS[where](enforcer, shop(ran), turns, session="s", attrs=attrs)
    assert (ran, (await enforcer.would_refuse()).refused_calls) == ([("cancel", "D-4")], 1)
    assert "goes on without attrs" in caplog.text
