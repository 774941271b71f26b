"""What passes from one conversation of a caller to another, and what does not."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from talentry import DidNotHappen, Enforcer, Happened, OutcomeUnknown, RunAgain, events, tool
from talentry.enforcement.conversation import Conversation
from talentry.rules import after, approval, at_most, never_after


class Desk:
    """Each conversation gets a new Enforcer and store object, as after a restart."""

    def __init__(self, open_again, *rules):
        self.open_again, self.rules, self.paid, self.faults = open_again, rules, [], []
        self.now = datetime(2027, 1, 1, tzinfo=UTC)

    def enforcer(self, **options):
        @tool
        def verify():
            return "ok"

        @tool(read_only=True)
        def balance():
            return 9

        @tool(rules=self.rules)
        def pay(to: str = "bob", amount: int = 1):
            self.paid.append(to)
            if self.faults:
                raise self.faults.pop()

        return Enforcer(tools=[verify, balance, pay], store=self.open_again(), clock=lambda: self.now, **options)

    def chat(self, session, user="ann", **options):
        return self.enforcer(**options).conversation(session, attrs={"user": user})

    def connection(self, session, caller="one"):
        return Conversation(self.enforcer(), session, {}, None, caller=caller, is_connection=True)


@pytest.mark.parametrize(
    ("decision", "status", "payments"), [(Happened, "ok", 1), (DidNotHappen, "error", 1), (RunAgain, "ok", 2)]
)
async def test_an_unknown_outcome_holds_in_the_users_other_conversations(open_again, decision, status, payments):
    desk = Desk(open_again)
    desk.faults = [OutcomeUnknown("lost")]
    first = await desk.chat("a").call("pay")
    again = await desk.chat("b").call("pay", {"to": " BOB", "amount": "1"})
    assert (again.status, again.run_id, len(desk.paid)) == ("unknown", first.run_id, 1)

    await desk.enforcer().decide(first.run_id, decisions=[decision(first.pending[0].id)])
    assert ((await desk.chat("c").call("pay")).status, len(desk.paid)) == (status, payments)
    assert ((await desk.chat("d").call("pay")).status, len(desk.paid)) == ("ok", payments + 1)


async def test_it_holds_for_no_other_user_or_call_and_not_in_log_only_mode(open_again):
    desk = Desk(open_again)
    desk.faults = [OutcomeUnknown("lost")] * 2
    await desk.chat("a").call("pay", {"amount": 1})
    assert (await desk.chat("f").call("pay", {"amount": 1, "to": "bob jones"})).rule == "unknown outcome"
    await desk.chat("nobody", None).call("pay")
    others = [
        desk.chat("b", "eve").call("pay"),
        desk.chat("c").call("pay", {"amount": 2}),
        desk.chat("d", None).call("pay"),
    ]
    assert [(await outcome).status for outcome in others] == ["ok"] * 3
    assert (await desk.chat("e", log_only=True).call("pay")).would_refuse == "unknown outcome"


async def test_an_old_decision_is_not_taken_for_the_outcome_of_a_new_request(open_again):
    desk = Desk(open_again)
    desk.faults = [OutcomeUnknown("lost")]
    first = await desk.chat("a").call("pay")
    desk.now += timedelta(days=30)
    assert (await desk.chat("b").call("pay")).status == "unknown"
    await desk.enforcer().decide(first.run_id, decisions=[Happened(first.pending[0].id)])
    desk.now += timedelta(days=30)
    assert ((await desk.chat("c").call("pay")).status, len(desk.paid)) == ("ok", 2)


async def test_a_write_whose_process_died_becomes_unknown_when_another_conversation_repeats_it(open_again):
    desk = Desk(open_again)
    await desk.chat("a").call("pay")
    store = open_again()
    recorded = await store.load("a")
    await store.delete("a")
    await store.append("a", recorded[: [type(event) for event in recorded].index(events.CallStarted) + 1])
    assert ((await desk.chat("b").call("pay")).status, len(desk.paid)) == ("unknown", 1)
    assert [row.session for row in await store.runs(status="waiting")] == ["a"]


@pytest.mark.parametrize(
    "rule", [at_most(1, scope="session", per="to"), never_after("pay", same="to")], ids=["limit", "prohibition"]
)
async def test_a_sessions_limits_and_prohibitions_outlive_a_connection_for_a_day(open_again, rule):
    desk = Desk(open_again, rule)
    await desk.connection("a").call("pay")
    assert (await desk.connection("b").call("pay", {"to": "Bob"})).rule == rule.name
    allowed = [
        desk.connection("c").call("pay", {"to": "cy"}),
        desk.connection("d", "two").call("pay"),
        desk.chat("e").call("pay"),
    ]
    assert [(await outcome).status for outcome in allowed] == ["ok"] * 3
    desk.now += timedelta(hours=25)
    assert [(await desk.connection(name).call("pay")).status for name in "af"] == ["refused", "ok"]


async def test_connections_cannot_pass_a_sessions_limit_together(open_again):
    desk = Desk(open_again, at_most(2, scope="session"))
    await asyncio.gather(*(desk.connection(f"c{n}").call("pay", {"amount": n}) for n in range(6)))
    assert len(desk.paid) == 2


async def test_a_new_connection_collects_an_approved_call_only_on_its_own_evidence(open_again):
    desk = Desk(open_again, after("balance", auto=True), after("verify"), approval(), at_most(1, scope="store"))
    await desk.connection("a").call("verify")
    waiting = await desk.connection("a").call("pay")
    await desk.connection("b").call("verify")
    assert (await desk.connection("b").call("pay")).run_id == waiting.run_id
    await desk.enforcer().decide(waiting.run_id, approve=waiting.pending[0].id)
    assert ((await desk.connection("c").call("pay")).rule, desk.paid) == ("after(verify)", [])
    assert ((await desk.connection("b").call("pay")).status, desk.paid) == ("ok", ["bob"])


async def test_a_named_conversation_never_takes_anothers_approval(open_again):
    desk = Desk(open_again, approval())
    waiting = await desk.chat("a").call("pay")
    await desk.enforcer().decide(waiting.run_id, approve=waiting.pending[0].id)
    assert ((await desk.chat("b").call("pay")).status, desk.paid) == ("waiting", [])
