"""What release 0.1.0 stored goes on, on both databases, and a process of that release stops."""

import contextlib
import sqlite3
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import psycopg
import pytest

from talentry import Enforcer, SessionError, StoreError, tool
from talentry.rules import at_most, never_after
from talentry.stores import open_store
from talentry.trace import codec
from tests.stores import version_1, version_1_limits
from tests.stores.databases import connect, restore
from tests.stores.version_1_limits import ANN, agent_on
from tests.support import call, look, refund, refusals

OLD_APPEND = (
    "INSERT INTO talentry_events SELECT 'new', 0, '{}'"
    " WHERE 0 = 0 OR EXISTS (SELECT 1 FROM talentry_events WHERE session = 'new' AND seq = -1) ON CONFLICT DO NOTHING"
)
OLD_LOAD = "SELECT body FROM talentry_events WHERE session = 'paid' AND seq >= 0 ORDER BY seq"


@pytest.fixture
def store(store_url):
    restore(store_url, version_1_limits.DUMP)
    with contextlib.closing(open_store(store_url)) as store:
        yield store


async def paid_of(store, *amounts, payee="Cy", attrs=ANN, **options):
    agent, paid = agent_on(store, *(call("pay", payee=payee, amount=amount) for amount in amounts), **options)
    await agent.run("Go", attrs=attrs)
    return paid


async def test_every_event_comes_through_and_a_nested_run_goes_on(store_url):
    restore(store_url, version_1.DUMP)
    with connect(store_url) as db:
        rows = db.execute("SELECT session, body FROM talentry_events ORDER BY seq").fetchall()
    agent, talent = version_1.agent_on(
        store_url, ["refunded", call("clerk", task="Again")], ["paid", look("A"), refund("A", 1)]
    )
    with contextlib.closing(agent.store):
        for session in {session for session, _ in rows}:
            assert await agent.store.load(session) == [codec.decode(body) for name, body in rows if name == session]
        answered, waiting, unknown = await agent.runs()
        assert (answered.output, len(answered.plan), unknown.pending[0].kind) == ("杭州", 2, "unknown")
        run = await agent.resume(waiting.id, approve=[waiting.pending[0].id])
        assert (run.output, talent.paid) == ("refunded", [("B", Decimal(200))])
        assert refusals(await agent.run("A once more")) == [("refund", "at_most(1)")]
        with pytest.raises(SessionError, match="another user"):
            await agent.run("Hi", session="s", attrs={"user": "v"})


@pytest.mark.parametrize("options", [{}, {"within": timedelta(days=1)}, {"name": "allowance"}])
async def test_waiting_calls_hold_their_share_until_they_are_decided(store, options):
    assert await paid_of(store, 200, 199.9, 0.1, **options) == [199.9]
    agent, paid = agent_on(store, **options)
    first, second = await agent.runs(status="waiting")
    await agent.resume(first.id, reject=first.pending[0].id)
    await agent.resume(second.id, approve=second.pending[0].id)
    assert paid == [400]
    assert await paid_of(store, 200, 101, 100, 0.1, **options) == [200, 100]
    assert await paid_of(store, 200, attrs=ANN | {"user": "Bo"}, **options) == [200]


async def test_old_counts_leave_a_window_as_if_they_were_from_the_upgrade(store):
    async def status(days):
        rule = at_most(1000, of="amount", per_attr="user", scope="store", within=timedelta(days=2))
        tools = [tool(lambda amount: "paid", name="pay", rules=[rule])]
        enforcer = Enforcer(tools=tools, store=store, clock=lambda: datetime.now(UTC) + timedelta(days))
        return (await enforcer.conversation(f"day {days}", attrs=ANN).call("pay", {"amount": 1000})).status

    assert [await status(1), await status(3)] == ["refused", "ok"]


async def test_a_new_prohibition_knows_the_old_calls(store):
    rules = [never_after("add_payee", same="payee", per_attr="user", scope="store")]
    assert [await paid_of(store, 1, payee=payee, rules=rules) for payee in ("Bo", "Cy")] == [[], [1]]


@pytest.mark.parametrize("statement", [OLD_APPEND, OLD_LOAD], ids=["append", "load"])
async def test_a_process_of_the_old_release_can_go_no_further(store, store_url, statement):
    with connect(store_url) as old:
        old.execute(statement).close()
        await store.runs()
        with pytest.raises((sqlite3.OperationalError, psycopg.errors.UndefinedColumn), match="seq"):
            old.execute(statement)


async def test_an_upgrade_that_fails_changes_nothing(store, store_url):
    with connect(store_url) as db:
        db.execute("CREATE TABLE talentry_marks (in_the_way TEXT)")
        with pytest.raises(StoreError, match="talentry_marks"):
            await store.runs()
        assert db.execute(OLD_LOAD).fetchall()
        db.execute("DROP TABLE talentry_marks")
    assert await paid_of(store, 200, 199.9) == [199.9]
