"""How the cost of a turn, a listing and a search grows with the stored runs. Medians of interleaved requests.

uv run python -m benchmarks.store_growth

It is time on the clock, since PostgreSQL works in another process. That needs `initdb` and `postgres` on PATH.
"""

import asyncio
import contextlib
import itertools
import statistics
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

import httpx2

from benchmarks.store_rules import connect, print_for_each_store
from talentry import ReActAgent, Reply, tool
from talentry.rules import approval, only_if, shadow
from talentry.server import Caller, Server, bearer_token
from talentry.stores import run_index, shared_values
from talentry.stores.chain import Chain
from talentry.testing import call
from talentry.trace import codec

SIZES = 10_000, 100_000
ROUNDS = 30
TURNS = 5
"""The runs in each stored session."""
RARE = 10
"""How many runs have the rare word, at any size. They are spread evenly."""
USERS = 10
"""Each has a tenth of the runs, so that a user's own grow with the store."""
CALLERS = {"user": Caller("user0"), "operator": Caller("operator", may_approve=True, is_operator=True)}
PAGES = {
    "First page": "/api/runs",
    "Inbox": "/api/inbox",
    "A rare word": "/api/runs?q=zeppelin",
    "A common word": "/api/runs?q=order",
    "A word with no hit": "/api/runs?q=unicorn",
    "Refused by a rule": "/api/runs?rule=only_if",
    "Refusals by rule": "/api/refusals",
    "Would have been refused": "/api/would-refuse",
}


@tool(
    read_only=True,
    rules=[
        only_if(lambda args, ctx: args["order"] != "closed", why="It is closed."),
        shadow(only_if(lambda args, ctx: args["order"] != "late", why="It is late.")),
    ],
)
async def look_up(order: str) -> str:
    return f"Order {order} has been shipped."


@tool(rules=[approval()])
async def refund(order: str) -> str:
    return "Refunded."


class Model:
    """Calls the tool that the request begins with, for the order that it ends with."""

    async def reply(self, request: Any, on_delta: Any = None) -> Reply:
        if (last := request.messages[-1]).role != "user":
            return Reply.of(last.text or "Done.")
        return Reply.of("", call(last.text.split()[0], order=last.text.split()[-1]))


class Desk:
    def __init__(self, url: str, size: int) -> None:
        self._url, self._size, self._turns = url, size, itertools.count()
        self.agent = ReActAgent(Model(), tools=[look_up, refund], store=url)
        server = Server(self.agent, authenticate=lambda request: CALLERS[bearer_token(request)])
        self._http = httpx2.AsyncClient(transport=httpx2.ASGITransport(server), base_url="http://localhost")

    async def fill(self) -> None:
        """Store copies of two real sessions. One in four has a refusal, an objection in shadow and a waiting run."""
        usual, unusual = await _session(), await _session("look_up late", "look_up closed", "refund 7")
        await self.agent.runs()  # makes the tables
        chain, sessions = Chain(None), self._size // TURNS
        with connect(self._url) as db:
            mark = "?" if self._url.startswith("sqlite") else "%s"

            def execute(query: str, values: Sequence[Any]) -> Any:
                return db.execute(query.replace("?", mark), values)

            db.execute("BEGIN")
            for number in range(sessions):
                is_rare = number % max(1, sessions // RARE) == 0
                texts = unusual if number // USERS % 4 == 0 else usual
                events = list(_copied(texts, number, time.time() - sessions + number, is_rare))
                head = chain.begin(execute, f"session {number}")
                with getattr(db, "pipeline", contextlib.nullcontext)():
                    for event in events:
                        run_index.add(execute, f"session {number}", event)
                chain.extend(execute, head, head, shared_values.encode(events).bodies)
                if number % 100 == 0:  # or PostgreSQL would wade through the old versions of its counters
                    db.execute("COMMIT")
                    db.execute("BEGIN")
            db.execute("COMMIT")

    def tidy(self) -> None:
        """Do what each database would soon do by itself."""
        with connect(self._url) as db:
            db.execute("PRAGMA wal_checkpoint" if self._url.startswith("sqlite") else "VACUUM ANALYZE")

    async def turn(self) -> None:
        """Go on with a stored session that is in no cache."""
        session = f"session {(next(self._turns) * 4 * USERS + USERS + 1) % (self._size // TURNS)}"
        assert (await self.agent.run("look_up 7", session=session, attrs={"user": "user1"})).status == "done"

    async def get(self, who: str, path: str) -> None:
        response = await self._http.get(path, headers={"Authorization": f"Bearer {who}"})
        found = response.raise_for_status().json()
        assert bool(found.get("runs") or found.get("objections")) != ("unicorn" in path), (who, path, found)


async def _session(*last_requests: str) -> list[str]:
    """Return the events of a session as JSON, with capital words for what differs between its copies."""
    agent = ReActAgent(Model(), tools=[look_up, refund])
    requests = ["look_up NUMBER"] * (TURNS - len(last_requests)) + list(last_requests)
    for turn, request in enumerate(requests):
        name, order = request.split()
        text = f"{name} my {'THING' if turn == 0 else 'parcel'} please, which is order {order}"
        await agent.run(text.replace("NUMBER", f"NUMBER{turn}"), session="s", attrs={"user": "USER"})
    return [codec.encode(event).decode() for event in await agent.store.load("s")]


def _copied(texts: list[str], number: int, began: float, is_rare: bool) -> Iterator[Any]:
    for text in texts:
        text = text.replace("NUMBER", str(number)).replace("USER", f"user{number % USERS}")
        event = codec.decode(text.replace("THING", "zeppelin" if is_rare else "parcel"))
        event.run_id, event.time = f"{event.run_id}{number}", began + event.seq / len(texts)
        yield event


async def _seconds(work: Any) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def rows(new_url: Callable[[], str], sizes: Sequence[int] = SIZES, rounds: int = ROUNDS) -> AsyncIterator[str]:
    desks = [Desk(new_url(), size) for size in sizes]
    with contextlib.ExitStack() as stores:
        indexing = []
        for desk, size in zip(desks, sizes, strict=True):
            stores.callback(desk.agent.store.close)
            await desk.fill()
            desk.tidy()
            indexing.append(await _seconds(desk.get("operator", PAGES["A rare word"])) / size)
            desk.tidy()
        times: dict[str, list[list[float]]] = {"Indexing, for each run (once)": [indexing]}
        for _ in range(rounds):
            times.setdefault("A turn", []).append([await _seconds(desk.turn()) for desk in desks])
            for (case, path), who in itertools.product(PAGES.items(), CALLERS):
                times.setdefault(f"{case}, {who}", []).append([await _seconds(desk.get(who, path)) for desk in desks])
    for case, pairs in times.items():
        few, many = (statistics.median(each) * 1000 for each in zip(*pairs, strict=True))
        yield f"{case} | {few:.1f} ms | {many:.1f} ms | {many / few:.2f}"


if __name__ == "__main__":
    print(f"| Store | What | With {SIZES[0]:,} runs | With {SIZES[1]:,} | As a ratio |\n{'|---' * 5}|")
    asyncio.run(print_for_each_store(rows))
