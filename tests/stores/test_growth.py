"""The work that a store-wide rule takes, counted in SQLite's steps, does not grow with the stored calls."""

import contextlib
import itertools
import sqlite3

import pytest

from benchmarks import store_growth, store_rules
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


@pytest.fixture
def new_url(store_url, request):
    numbers = itertools.count()
    if store_url.startswith("sqlite"):
        return lambda: f"{store_url}{next(numbers)}"
    return request.getfixturevalue("postgres").new_database


async def test_the_benchmark_runs(new_url):
    assert len([row async for row in store_rules.rows(new_url, (20, 40), rounds=1)]) == 2 * len(store_rules.CASES)


async def test_the_benchmark_of_runs_runs(new_url):
    rows = [row async for row in store_growth.rows(new_url, (100, 150), rounds=1)]
    assert len(rows) == 2 + len(store_growth.PAGES) * len(store_growth.CALLERS)
