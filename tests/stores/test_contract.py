"""What every store has to do. `open_again` stands for another process."""

import asyncio
import json
from decimal import Decimal

import pytest

from talentry import Context, ReActAgent, RunNotFound, SessionConflict, SessionError, events, tool
from talentry.stores import LimitReached, Reservation
from talentry.tools.claims import Claim
from tests.support import Refunds, Script, call, look, refund, refusals


def started(run_id, seq=0, agent="a"):
    return events.RunStarted(agent, (), {}, run_id=run_id, seq=seq, time=1.0 + seq)


def told(seq, text="x"):
    return events.ModelTold(text, run_id="r", seq=seq)


def claim(key, limit, amount=1):
    return Claim(key, Decimal(str(limit)), Decimal(str(amount)), "full")


async def test_events_come_back_whole_and_in_order(open_again):
    batch = [started("r"), told(1, "NUL \0, 杭州, '?%s"), told(2)]
    await open_again().append("s'; --", batch)
    store = open_again()
    assert (await store.load("s'; --"), await store.load("s'; --", 2), await store.load("other")) == (
        batch,
        batch[2:],
        [],
    )
    assert await store.session_of("r") == "s'; --"
    with pytest.raises(RunNotFound):
        await store.session_of("nope")


async def test_appends_are_fenced(open_again):
    await open_again().append("s", [started("r")])
    outcomes = await asyncio.gather(*(open_again().append("s", [told(1)]) for _ in range(4)), return_exceptions=True)
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["NoneType", *["SessionConflict"] * 3]
    with pytest.raises(SessionConflict):
        await open_again().append("s", [told(3)])


async def test_a_reservation_and_its_events_are_all_or_nothing(open_again):
    store = open_again()
    await store.append("s", [started("r")], Reservation("c1", (claim("sum", "0.3", "0.1"),)))
    with pytest.raises(LimitReached):
        await store.append("s", [told(1)], Reservation("c2", (claim("count", 1), claim("sum", "0.3", "0.21"))))
    await store.append("s", [told(1)], Reservation("c3", (claim("count", 1), claim("sum", "0.3", "0.2"))))
    await store.append("s", [told(2)], Reservation("c3", (claim("count", 1),)))
    await store.append("s", [told(3)], Reservation("c1"))
    await open_again().append("s", [told(4)], Reservation("c4", (claim("sum", "0.3", "0.3"),)))
    assert len(await store.load("s")) == 5


async def test_racing_writers_cannot_pass_a_limit_together(open_again):
    stores = [open_again() for _ in range(3)]
    claims = claim("a", 5), claim("b", 5)
    attempts = (
        stores[n % 3].append(f"s{n}", [started(f"r{n}")], Reservation(f"c{n}", claims[:: (-1) ** n])) for n in range(30)
    )
    assert (await asyncio.gather(*attempts, return_exceptions=True)).count(None) == 5


async def test_a_hold_keeps_others_out_until_it_ends(open_again):
    order = []

    async def turn(store, name):
        async with store.hold("s"):
            order.append(name)
            await asyncio.sleep(0.02)
            order.append(name)

    first = open_again()
    async with first.hold("s"), open_again().hold("another"):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(turn(open_again(), "gave up"), 0.05)
    await asyncio.gather(turn(first, "a"), turn(open_again(), "b"))
    assert "".join(order) in ("aabb", "bbaa")


async def test_runs_are_listed_by_session_agent_and_status(open_again):
    store = open_again()
    await store.append("s", [started("r"), events.RunEnded("waiting", run_id="r", seq=1), started("r2", 2, "b")])
    await store.append("t", [started("r3")])

    async def ids(**wanted):
        return [row.id for row in await store.runs(**wanted)]

    assert (await ids(session="s"), await ids(agent="b"), await ids(status="waiting")) == (["r", "r2"], ["r2"], ["r"])
    await store.append("s", [events.RunResumed({}, run_id="r", seq=3)])
    assert await ids(status="waiting") == []


def desk(store, *steps):
    talent = Refunds()
    return ReActAgent(Script(*steps), talents=[talent], store=store), talent


async def test_the_unfinished_runs_of_a_call_are_found_by_its_key(open_again):
    store = open_again()
    for name, key, status in [
        ("a", "k", "waiting"),
        ("b", "k", "stopped"),
        ("c", "other", "waiting"),
        ("d", "k", "stopped"),
    ]:
        start = events.RunStarted("a", (), {}, call_key=key, run_id=name, time=ord(name))
        await store.append(name, [start, events.RunEnded(status, events.DECIDED * (name == "d"), run_id=name, seq=1)])
    assert [row.id for row in await open_again().runs(call="k")] == ["a", "d"]
    await store.delete("a")
    assert [row.id for row in await open_again().runs(call="k")] == ["d"]


async def test_another_agent_resumes_with_the_history_the_attrs_and_typed_evidence(open_again):
    first, _ = desk(open_again(), look("B"), refund("B", 200))
    run = await first.run("go", attrs={"role": "support", "user": "u"}, session="s")
    others = [desk(open_again(), "refunded") for _ in range(3)]
    assert (await others[0][0].runs(status="waiting"))[0].pending == run.pending
    runs = await asyncio.gather(*(agent.resume(run.id, approve=[run.pending[0].id], by="lead") for agent, _ in others))
    assert [run.output for run in runs] == ["refunded"] * 3
    assert [paid for _, talent in others for paid in talent.paid] == [("B", 200)]
    [decided] = (await first.get(run.id)).trace.of(events.CallDecided)
    assert (decided.by, decided.time > run.trace[-1].time) == ("lead", True)
    assert (await first.run("more", attrs={"role": "support", "user": "u"}, session="s")).messages[
        -3
    ].text == "refunded"


async def test_a_decision_can_be_stored_now_and_acted_on_later(open_again):
    agent, talent = desk(open_again(), look("B"), refund("B", 200))
    run = await agent.run("go")
    assert ((await agent.decide(run.id, approve=[run.pending[0].id])).status, talent.paid) == ("stopped", [])
    assert ((await agent.resume(run.id)).status, len(talent.paid)) == ("done", 1)


async def test_deleting_frees_what_never_ran_and_keeps_what_did(open_again):
    agent, _ = desk(open_again(), look("A"), refund("A", 5), look("B"), refund("B", 200))
    run = await agent.run("go", session="s")
    assert await agent.sessions() == ["s"]
    assert len(json.loads(await agent.export_session("s"))["events"]) == len(run.trace)

    other, talent = desk(open_again(), [look("A"), look("B")], [refund("A", 5), refund("B", 5)])
    await other.delete_session("s")
    assert await agent.runs() == []
    with pytest.raises(SessionError, match="no session"):
        await agent.export_session("s")
    assert refusals(await other.run("afresh", session="s")) == [("refund", "at_most(1)")]
    assert talent.paid == [("B", 5)]
    assert (await agent.run("hi", session="s")).messages[0].text == "afresh"


async def test_fifty_users_of_one_agent_each_get_their_own(open_again):
    async def whoami(ctx: Context):
        await asyncio.sleep(0.01)
        return ctx.attrs["user"]

    def step(request):
        return call("whoami") if len(request.messages) == 1 else request.messages[-1].text

    agent = ReActAgent(Script(*[step] * 100), tools=[whoami], store=open_again())
    runs = await asyncio.gather(*(agent.run("who?", attrs={"user": f"u{n}"}, session=f"s{n}") for n in range(50)))
    assert [run.output for run in runs] == [f"u{n}" for n in range(50)]


async def test_a_cancellation_at_any_moment_leaves_a_session_that_goes_on(open_again):
    async def pay():
        paid.append(1)

    store, paid = open_again(), []
    for moment in range(0, 40, 2):
        paid.clear()
        read = tool(lambda: "caf\udce9", name="read", read_only=True)
        script = Script([call("read"), call("read"), call("pay")])
        agent = ReActAgent(script, tools=[read, pay], store=store)
        append, appends = store.append, iter(range(100))

        async def cancelling(*args, append=append, appends=appends, moment=moment):
            if next(appends) == moment // 4:
                asyncio.get_running_loop().call_later(moment % 4 / 4000, task.cancel)  # noqa: B023
            await append(*args)

        store.append = cancelling
        task = asyncio.create_task(agent.run("go", session=f"s{moment}"))
        await asyncio.wait([task])
        del store.append
        script.steps.clear()
        assert (await agent.run("hi", session=f"s{moment}")).output == "done"
        first = (await agent.runs(session=f"s{moment}"))[0]
        ended = [e for e in first.trace.of(events.CallFinished) if (e.tool, e.outcome) == ("pay", "ok")]
        assert len(paid) == len(ended) or first.pending[0].kind == "unknown"


async def test_runs_are_listed_by_owner_and_in_pages(open_again):
    store = open_again()
    owners = [
        {"tenant": "a", "user": 7},
        {"tenant": "a", "user": "\0'杭"},
        {"user": "7"},
        {"tenant": "a", "user": "7"},
        {},
    ]
    for number, attrs in enumerate(owners):
        await store.append(f"s{number}", [events.RunStarted("a", (), attrs, run_id=f"r{number}", time=1.0)])

    async def numbers(**query):
        return [int(row.id[1]) for row in await open_again().runs(**query)]

    assert await numbers(owner={"tenant": "a"}) == [0, 1, 3]
    assert await numbers(owner={"tenant": "a", "user": "7"}) == [0, 3]
    assert await numbers(owner={"tenant": "a", "user": "\0'杭"}) == [1]
    assert await numbers(owner={"tenant": None}) == [2, 4]
    assert await numbers(owner={"tenant": ""}) == []
    assert [await numbers(last=2, before=before) for before in (None, "r3", "r1", "r0", "gone")] == [
        [3, 4], [1, 2], [0], [], [],
    ]  # fmt: skip
    assert await numbers(owner={"tenant": "a"}, before="r3", last=1) == [1]


async def test_a_turn_inside_a_turn_is_refused_through_another_agents_store_too(open_again):
    async def ask_colleague():
        await ReActAgent(Script(), store=open_again()).run("inner", session="s")

    script = Script(call("ask_colleague"))
    await ReActAgent(script, tools=[tool(ask_colleague, read_only=True, timeout=5)], store=open_again()).run(
        "go", session="s"
    )
    assert "cannot start another turn" in script.observations[0]
