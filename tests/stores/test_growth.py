"""The work that a store-wide rule takes, counted in SQLite's steps, does not grow with the stored calls."""

import contextlib
import itertools
import sqlite3

import pytest

from benchmarks import store_rules
from talentry import events
from talentry.stores import Reservation, accounts, watches
from talentry.tools.claims import Claim, NoCall, Watch

WATCH = Watch("pay", (), ())
KEY = WATCH.key({}, {})


def steps_of_a_call(stored, later):
    def call(number, now):
        claims = (
            Claim("rolling", 10**9, 1, "", since=now - 10_000, window="rolling"),
            Claim("calendar", 10**9, 1, "", since=now // 10_000 * 10_000, window="day"),
        )
        conditions = (
            NoCall(WATCH, KEY, "", since=now),
            NoCall(WATCH, KEY, "", after_version=watches.version(db.execute)),
        )
        started = events.CallStarted(str(number), "pay", {}, {}, "", False, False, time=now)
        accounts.account_for(db.execute, [started], Reservation(str(number), claims, conditions), lambda run_id: {})
        finished = events.CallFinished(str(number), "pay", "ok", None, 0, time=now)
        accounts.account_for(db.execute, [finished], None, lambda run_id: {})

    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        accounts.create_tables(db.execute)
        watches.define(db.execute, [WATCH], lambda tool: ())
        for number in range(stored):
            call(number, now=number)
        steps = []
        db.set_progress_handler(lambda: steps.append(1), 1)
        call(stored, now=stored + later)
    return len(steps)


@pytest.mark.parametrize("later", [0, 25_000], ids=["at once", "when all have left the window"])
def test_a_call_takes_no_more_steps_after_many_others(later):
    assert steps_of_a_call(1000, later) <= steps_of_a_call(10, later) * 1.1


async def test_the_benchmark_runs(store_url, request):
    def new_url():
        is_file = store_url.startswith("sqlite")
        return f"{store_url}{next(numbers)}" if is_file else request.getfixturevalue("postgres").new_database()

    numbers = itertools.count()
    assert len([row async for row in store_rules.rows(new_url, (20, 40), rounds=1)]) == 2 * len(store_rules.CASES)
