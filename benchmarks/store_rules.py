"""How the cost of a call under a store-wide rule grows with the stored calls. Medians of interleaved calls.

uv run python -m benchmarks.store_rules

It is time on the clock, since PostgreSQL works in another process. That needs `initdb` and `postgres` on PATH.
"""

import asyncio
import contextlib
import itertools
import shutil
import sqlite3
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg

from benchmarks.services import Postgres
from talentry import Enforcer, ToolError, tool
from talentry.rules import after, at_most, never_after

SIZES = 1_000, 100_000
ROUNDS = 100
DAY = timedelta(days=1)
EACH_USER: dict[str, Any] = {"per_attr": "user", "scope": "store"}
CASES = {
    "rolling sum": (at_most(10**9, of="amount", within=DAY, name="rolling", **EACH_USER), "ok"),
    "calendar sum": (at_most(10**9, of="amount", within="month", name="monthly", **EACH_USER), "ok"),
    "lock-out": (at_most(10**9, counts="failures", within=DAY, **EACH_USER), "error"),
    "cooling-off that holds": (never_after("add_payee", within=2 * DAY, **EACH_USER), "refused"),
    "cooling-off that is over": (never_after("add_payee", within=timedelta(seconds=0.1), **EACH_USER), "ok"),
    "fresh look-up": (after("look", stale_after="add_payee"), "ok"),
}


async def work(amount: int) -> str:
    return "done"


async def fail(amount: int) -> str:
    raise ToolError("Wrong.")


class Desk:
    """An Enforcer on a store whose calls have come at an even pace for a day, and go on at that pace."""

    def __init__(self, url: str, size: int, users: int) -> None:
        self._url, self._size, self._users = url, size, users
        self._now, self._sessions = datetime(2026, 6, 15, tzinfo=UTC), itertools.count()
        tools = [tool(work, name="add_payee"), tool(work, name="look", read_only=True)]
        for case, (rule, status) in CASES.items():
            tools.append(tool(fail if status == "error" else work, name=case.replace(" ", "_"), rules=[rule]))
        self.enforcer = Enforcer(tools=tools, store=url, clock=lambda: self._now)

    async def fill(self) -> None:
        """Make one real call under each rule, and copy what the store keeps of it."""
        await self.enforcer.conversation("first", attrs={"user": "u"}).call("add_payee", {"amount": 1})
        await self.round()
        copies = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {self._size})"
        key = f"CASE WHEN i % {self._users} = 0 THEN key ELSE (i % {self._users}) || key END"
        at = f"at - i * {DAY.total_seconds() / self._size}"
        with connect(self._url) as db:
            for statement in (
                f"{copies} INSERT INTO talentry_events"
                " SELECT i || session, number, body, link FROM n, talentry_events WHERE session = 'first'",
                f"{copies} INSERT INTO talentry_uses"
                f" SELECT i || call_id, {key}, amount, counts, {at}, lapses FROM n, talentry_uses",
                f"{copies} INSERT INTO talentry_marks SELECT i || call_id, {key}, {at}, version FROM n, talentry_marks",
                f"{copies} INSERT INTO talentry_sums"
                f" SELECT {key}, span, since, total FROM n, talentry_sums WHERE i < {self._users}",
                "UPDATE talentry_sums SET total ="
                " (SELECT count(*) FROM talentry_uses WHERE key = talentry_sums.key AND at >= since)",
                # What each database would soon do by itself.
                "PRAGMA wal_checkpoint" if isinstance(db, sqlite3.Connection) else "ANALYZE",
            ):
                db.execute(statement)

    async def round(self) -> list[float]:
        """Return the seconds that one call takes in each case. An old call leaves the rolling windows meanwhile."""
        self._now += DAY / self._size
        chat = self.enforcer.conversation(f"session {next(self._sessions)}", attrs={"user": "u"})
        await chat.call("look", {"amount": 1})
        seconds = []
        for case, (_, status) in CASES.items():
            began = time.perf_counter()
            outcome = await chat.call(case.replace(" ", "_"), {"amount": 1})
            seconds.append(time.perf_counter() - began)
            assert outcome.status == status, (case, outcome.text)
        return seconds


def connect(url: str) -> Any:
    if url.startswith("sqlite:///"):
        return contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None))
    return psycopg.connect(url, autocommit=True)


async def rows(new_url: Callable[[], str], sizes: Sequence[int] = SIZES, rounds: int = ROUNDS) -> AsyncIterator[str]:
    for whose in ("one user's", "ten for each user"):
        desks = [Desk(new_url(), size, 1 if whose == "one user's" else size // 10) for size in sizes]
        with contextlib.ExitStack() as stores:
            for desk in desks:
                stores.callback(desk.enforcer.store.close)
                await desk.fill()
            times = [[await desk.round() for desk in desks] for _ in range(rounds)]
        for at, case in enumerate(CASES):
            few, many = (statistics.median(each[size][at] for each in times) * 1000 for size in (0, 1))
            yield f"{whose} | {case} | {few:.2f} ms | {many:.2f} ms | {many / few:.2f}"


async def print_for_each_store(rows: Callable[[Callable[[], str]], AsyncIterator[str]]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        numbers = itertools.count()
        async for row in rows(lambda: f"sqlite:///{folder}/{next(numbers)}.db"):
            print(f"| SQLite | {row} |", flush=True)
    if not shutil.which(Postgres.program):
        raise SystemExit(f"PostgreSQL is left out: {Postgres.program} is not on PATH.")
    with Postgres() as server:
        async for row in rows(server.new_database):
            print(f"| PostgreSQL | {row} |", flush=True)


if __name__ == "__main__":
    print(f"| Store | Stored calls | Rule | With {SIZES[0]:,} | With {SIZES[1]:,} | As a ratio |\n{'|---' * 6}|")
    asyncio.run(print_for_each_store(rows))
