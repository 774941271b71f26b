"""The commands that take a plain Enforcer."""

import asyncio
import contextlib
import json
import sys

import pytest

from talentry.cli import main
from talentry.session.run_state import Suspended
from tests.framework import Framework, pause, policy

POLICY = """
from talentry import Enforcer, tool
from talentry.rules import after, grounded, read_only
from tests.framework import policy
from tests.server.desk import make_agent

enforcer = policy(store="sqlite:///shop.db", clauses={1: "refund.amount"})
forgetful = policy()
agent = make_agent(store="sqlite:///shop.db")
pay = tool(lambda account: "paid", name="pay", rules=[after("verify", same="account")])
partial = Enforcer(tools=[pay], rules={"verify": [read_only()], "mail": [grounded("to.address")]})
stuck = Enforcer(rules={"first": [after("second")], "second": [after("first")]})
"""
AGENT = "--agent", "shop_policy:enforcer"


@pytest.fixture
def talentry(tmp_path, monkeypatch, capsys):
    (tmp_path / "shop_policy.py").write_text(POLICY)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TALENTRY_STORE", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        sys.modules.pop("shop_policy", None)
        out, err = capsys.readouterr()
        assert ended.value.code == code, out + err
        return out + err

    return run


def shop(**options):
    return Framework(policy(store="sqlite:///shop.db", **options))


def test_a_call_is_shown_with_the_users_words_and_decided(talentry):
    framework = shop()
    run = asyncio.run(framework.ask_for_refund()).run_id
    assert run in talentry("runs", "list", "--status", "waiting", *AGENT)
    assert talentry("sessions", "list", *AGENT) == "thread-1\n"
    shown = talentry("runs", "show", run, *AGENT)
    assert shown.split()[:4] == ["user", "Please", "refund", "A-1042,"]
    assert "own model" not in shown
    assert "It goes on when its own program makes the call again." in talentry("runs", "approve", run, *AGENT)
    assert "belongs to a Conversation" in talentry("runs", "resume", run, *AGENT, code=2)
    assert asyncio.run(framework.call("refund", order_id="A-1042", amount=120)) == "done"
    assert "null" not in talentry("runs", "show", run, *AGENT)


def test_no_hint_says_to_resume_a_conversations_run(talentry):
    framework, store = shop(), ("--store", "sqlite:///shop.db")
    refused = asyncio.run(framework.call("refund", order_id="B", amount=1)).run_id
    assert talentry("runs", "cancel", refused, *store) == f"{refused} is stopped.\n"
    with contextlib.suppress(Suspended):
        asyncio.run(framework.call("ship", pause))
    paused = talentry("runs", "list", "--status", "waiting", *store).split()[0]
    assert "Its tool has paused." in talentry("runs", "show", paused, *store)
    waiting = asyncio.run(framework.ask_for_refund()).run_id
    assert "runs resume" not in talentry("runs", "approve", waiting, "--agent", "shop_policy:agent")


def test_would_refuse_lists_and_counts(talentry):
    framework = shop(log_only=True)
    asyncio.run(framework.call("refund", order_id="B\x1b[2J\nforged\u2028", amount=1))
    asyncio.run(framework.ask_for_refund())
    lines = talentry("runs", "would-refuse", *AGENT).splitlines()
    assert lines[0].endswith("shop  session thread-1")
    assert lines[1] == "    refund(order_id='B\\x1b[2J\\nforged\\u2028', amount=1)"
    assert lines[12:] == [
        "1 of 2 calls of refund: after(get_order)",
        "1 of 2 calls of refund: approval",
        "1 of 2 calls of refund: grounded(order_id)",
        "2 of 3 calls would have been refused or held for approval, and 0 of 0 answers refused.",
    ]
    filters = "--rule", "approval", "--since", "1h", "--session", "thread-1"
    found = json.loads(talentry("runs", "would-refuse", "--store", "sqlite:///shop.db", "--json", *filters))
    assert [(each["arguments"]["amount"], found["calls"]) for each in found["objections"]] == [(120, 3)]
    assert "No call or answer was found" in talentry("runs", "would-refuse", "--since", "2999-01-01", *AGENT)
    assert "no ISO date" in talentry("runs", "would-refuse", "--since", "soon", *AGENT, code=2)


def test_check_says_which_names_it_could_not_check(talentry, tmp_path):
    checked = talentry("check", "shop_policy:enforcer", "--strict")
    assert "note: The Enforcer does not declare close, get_order, refund, wire, so" in checked
    assert "Errors: 0. Warnings: 0." in checked
    assert "warning: The Enforcer does not declare mail, verify," in talentry("check", "shop_policy:partial")
    talentry("check", "shop_policy:partial", "--strict", code=1)
    assert "in a cycle" in talentry("check", "shop_policy:stuck", code=1)
    (tmp_path / "policy.md").write_text("1. An amount is above zero.\n")
    assert "not verified: refund.amount" in talentry("check", "shop_policy:enforcer", "--policy", "policy.md")


def test_explain_and_graph(talentry):
    explained = json.loads(talentry("explain", "shop_policy:partial", "Pay", "--json"))
    assert [spec["name"] for spec in explained["tools"]] == ["pay"]
    assert "get_order" in json.loads(talentry("explain", "shop_policy:enforcer", "Refund", "--json"))["system"]
    assert "then (order_id)" in talentry("graph", "shop_policy:enforcer")


def test_mistakes_are_named(talentry):
    assert "has no model" in talentry("run", "shop_policy:enforcer", "Hello", code=2)
    assert "needs an agent" in talentry("runs", "list", *AGENT, "--temporal", "localhost:1", code=2)
    assert "enforcer, forgetful" in talentry("check", "shop_policy:pay", code=2)
    assert "keeps its runs in memory" in talentry("runs", "list", "--agent", "shop_policy:forgetful")
