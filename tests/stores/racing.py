"""What each of many processes does at the same moment, on one store."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta

from talentry import Approver, Enforcer, ToolError, tool
from talentry.rules import after, approval, at_most, never_after
from talentry.stores import open_store
from talentry.stores.postgres import PostgresStore
from tests.stores.version_1_limits import ANN

PROCESSES = 16
HOUR = timedelta(hours=1)


def race(processes, url, *jobs):
    """Run the jobs in turn, each in all processes at once. Return a list for each job of all that it gave."""
    barrier, results = processes.Barrier(PROCESSES), processes.Queue()
    racers = [processes.Process(target=_racer, args=(url, n, jobs, barrier, results)) for n in range(PROCESSES)]
    for racer in racers:
        racer.start()
    try:
        given = [results.get(timeout=300) for _ in racers]
    finally:
        for racer in racers:
            racer.join(5)
            racer.kill()
    assert [each for each in given if isinstance(each, str)] == []
    return [[item for part in parts for item in part] for parts in zip(*given, strict=True)]


def _racer(url, number, jobs, barrier, results):
    # With patience, the store would hide a deadlock by trying again.
    store = PostgresStore(url, connections=2, patience=0) if url.startswith("postgres") else open_store(url)
    try:
        with contextlib.closing(store):
            given = []
            for job in jobs:
                barrier.wait()
                given.append(asyncio.run(job(store, number)))
        results.put(given)
    except Exception as error:
        barrier.abort()
        results.put(repr(error))


def _noon():
    return datetime(2026, 6, 1, 12, tzinfo=UTC)


async def _statuses(store, tools, session, *calls):
    chat = Enforcer(tools=tools, store=store, name="desk", clock=_noon).conversation(session, attrs=ANN)
    outcomes = [await chat.call(name, arguments) for name, arguments in calls]
    assert [outcome.text for outcome in outcomes if "raised" in outcome.text] == []
    return [outcome.status for outcome in outcomes]


def _pay(payee: str, amount: float):
    return "paid"


async def pay_thrice(amount, store, number):
    """The limit is that of version-1-limits.sql, with a window."""
    rule = at_most(1000, of="amount", per_attr="user", scope="store", within=HOUR)
    calls = [("pay", {"payee": "Cy", "amount": amount})] * 3
    return await _statuses(store, [tool(_pay, name="pay", rules=[rule])], f"pay {number}", *calls)


async def share_two_allowances(store, number):
    """The two tools name them in opposite orders, and one of them is watched."""
    daily = at_most(21, of="amount", scope="store", within="day", name="daily")
    calls = at_most(30, scope="store", within=HOUR, name="calls")
    tools = [
        tool(_pay, name="wire", rules=[daily, calls]),
        tool(_pay, name="card", rules=[calls, daily, never_after("wire", same="payee", scope="store")]),
    ]
    both = [(name, {"payee": name, "amount": 1}) for name in ("wire", "card")]
    return await _statuses(store, tools, f"share {number}", *both[:: (-1) ** number])


async def guess_a_pin(store, number):
    def verify():
        raise ToolError("Wrong PIN.")

    rule = at_most(3, counts="failures", per_attr="user", scope="store", within=HOUR)
    return await _statuses(store, [tool(verify, rules=[rule])], f"guess {number}", *[("verify", {})] * 2)


async def ship_or_cancel(store, number):
    """Each rules out the other. Return what was done to which order."""
    own, other = ("ship", "cancel")[:: (-1) ** number]
    tools = [
        tool(lambda order: "ok", name=name, rules=[never_after(blocker, same="order", scope="store", within=HOUR)])
        for name, blocker in [(own, other), (other, own)]
    ]
    statuses = await _statuses(store, tools, f"order {number}", *[(own, {"order": order}) for order in range(3)])
    return [(order, own) for order, status in enumerate(statuses) if status == "ok"]


def _account(store):
    rule = after("balance", same="account", stale_after="withdraw")
    tools = [
        tool(lambda account: 100, name="balance", read_only=True),
        tool(lambda account: "ok", name="withdraw", rules=[rule]),
    ]
    return store, tools


async def look_at_the_balance(store, number):
    return await _statuses(*_account(store), f"account {number}", ("balance", {"account": "A"}))


async def withdraw(store, number):
    return await _statuses(*_account(store), f"account {number}", ("withdraw", {"account": "A"}))


def treasury(store, paid):
    rules = [at_most(1, scope="store", within=HOUR), approval(by="manager", count=3)]
    return Enforcer(tools=[tool(lambda: paid.append("paid"), name="release", rules=rules)], store=store)


async def approve_and_collect(store, number):
    enforcer = treasury(store, paid := [])
    [run] = await enforcer.runs(session="treasury")
    call_id = next(event.call_id for event in run.trace if hasattr(event, "call_id"))
    await enforcer.decide(run.id, approve=call_id, by=Approver(f"manager {number}", roles=["manager"]))
    await enforcer.conversation("treasury", attrs=ANN).collect(run.id)
    return paid
