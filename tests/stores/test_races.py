"""Store-wide rules hold when many processes call at once."""

import asyncio
import contextlib
import sys
import threading
from collections import Counter
from functools import partial

import pytest

from talentry import Enforcer, events, tool
from talentry.rules import never_after
from talentry.stores import accounts, open_store
from tests.stores import racing, version_1_limits
from tests.stores.databases import connect, restore

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")


def test_processes_that_open_an_empty_store_together_use_each_rule_up_exactly(store_url, processes):
    paid, shared, guessed, orders, looked, withdrawn = racing.race(
        processes,
        store_url,
        partial(racing.pay_thrice, 50),
        racing.share_two_allowances,
        racing.guess_a_pin,
        racing.ship_or_cancel,
        racing.look_at_the_balance,
        racing.withdraw,
    )
    assert Counter(paid) == {"ok": 20, "refused": 28}
    assert Counter(shared) == {"ok": 21, "refused": 11}
    assert Counter(guessed) == {"error": 3, "refused": 29}
    assert sorted(order for order, _ in set(orders)) == [0, 1, 2]
    assert (Counter(looked), Counter(withdrawn)) == ({"ok": 16}, {"ok": 1, "refused": 15})


def test_processes_that_open_a_version_1_store_together_use_up_what_it_has_left(store_url, processes):
    restore(store_url, version_1_limits.DUMP)
    [paid] = racing.race(processes, store_url, partial(racing.pay_thrice, 10))
    assert Counter(paid) == {"ok": 19, "refused": 29}


def test_the_default_isolation_of_postgres_does_not_matter(postgres, processes):
    url = postgres.new_database()
    with connect(url) as db:
        db.execute(f"ALTER DATABASE {db.info.dbname} SET default_transaction_isolation = 'repeatable read'")
    [paid] = racing.race(processes, url, partial(racing.pay_thrice, 50))
    assert Counter(paid) == {"ok": 20, "refused": 28}


async def test_approvers_who_decide_at_once_have_the_call_run_once(store_url, processes):
    with contextlib.closing(open_store(store_url)) as store:
        enforcer = racing.treasury(store, [])
        waiting = await enforcer.conversation("treasury", attrs=racing.ANN).call("release", {})
        [paid] = await asyncio.to_thread(racing.race, processes, store_url, racing.approve_and_collect)
        [started] = (await enforcer.get(waiting.run_id)).trace.of(events.CallStarted)
    assert (paid, len({approver.name for approver in started.approved_by})) == (["paid"], 3)


async def test_a_new_watch_sees_a_call_whose_start_is_being_stored(postgres, monkeypatch):
    def pausing(execute, batch, *rest):
        account_for(execute, batch, *rest)
        if isinstance(batch[0], events.CallStarted) and batch[0].tool == "add_payee":
            inside.set()
            go_on.wait()

    def is_anyone_waiting():
        return db.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall()

    url, account_for, inside, go_on = postgres.new_database(), accounts.account_for, *[threading.Event() for _ in "ab"]
    monkeypatch.setattr(accounts, "account_for", pausing)
    pay = tool(lambda: "paid", name="pay", rules=[never_after("add_payee", scope="store")])
    enforcer = Enforcer(tools=[tool(lambda: "added", name="add_payee"), pay], store=url)
    with contextlib.closing(enforcer.store), connect(url) as db:
        adding = asyncio.create_task(enforcer.conversation("a").call("add_payee", {}))
        await asyncio.to_thread(inside.wait)
        paying = asyncio.create_task(enforcer.conversation("b").call("pay", {}))
        while not (paying.done() or is_anyone_waiting()):  # noqa: ASYNC110 - only the server knows
            await asyncio.sleep(0.01)
        go_on.set()
        assert [outcome.status for outcome in await asyncio.gather(adding, paying)] == ["ok", "refused"]
