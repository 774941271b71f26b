"""Runs that stop short through no wish of their user."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from talentry import ReActAgent, ToolError
from talentry.testing import ScriptedModel
from tests.server.bank import bank_desk, do
from tests.server.desk import eventually, script
from tests.support import call


async def stranded(desk, who):
    return [run["id"] for run in (await desk.get(who, "/api/inbox"))["crashed"]]


async def test_a_run_is_in_the_inbox_until_it_is_resumed_or_cancelled(store_url):
    async with bank_desk(store=store_url) as desk:
        cancelled, *stopped = [(await desk.run("ann", f"|{n}", wait=False))["id"] for n in range(3)]
        failed = (await desk.run("ann", "OUTAGE"))["id"]
        await desk.post("ann", f"/api/runs/{cancelled}/cancel")
    async with bank_desk(store=store_url) as desk:
        desk.model.go.set()
        assert set(await stranded(desk, "ann")) == set(await stranded(desk, "root")) == {*stopped, failed}
        assert await stranded(desk, "abe") == await stranded(desk, "boss") == []
        assert (await desk.get("ann", f"/api/runs/{stopped[0]}"))["reason"] == "the server has shut down"
        assert (await desk.post("ann", f"/api/runs/{stopped[0]}/resume", {"wait": True}))["output"] == "1"
        for run_id in (stopped[1], failed):
            await desk.post("ann", f"/api/runs/{run_id}/cancel")
        assert await stranded(desk, "ann") == await stranded(desk, "root") == []


async def test_a_slow_store_hides_no_crashed_run(store_url):
    async with bank_desk(store=store_url) as desk:
        store = desk.agent.store
        crashed, held = [await desk.agent.enqueue(prompt) for prompt in ("one", "two")]
        try_lock = store._try_lock

        async def slowly(key):
            await asyncio.sleep(0.4)
            return await try_lock(key)

        async with store.hold(held.session):
            store._try_lock = slowly
            assert await eventually(lambda: stranded(desk, "root")) == [crashed.id]  # start-up may still hold it


@pytest.mark.parametrize("prompt", ["OUTAGE", script(call("wire", amount=1)), do("pay")])
async def test_an_altered_session_hides_no_other(tmp_path, prompt):
    async with bank_desk(store=f"sqlite:///{tmp_path}/runs.db") as desk:
        altered, intact = [(await desk.run("ann", prompt, session=name))["id"] for name in "ab"]
        session = await desk.agent.store.session_of(altered)
    with closing(sqlite3.connect(tmp_path / "runs.db")) as db, db:
        db.execute("UPDATE talentry_events SET body = 'x' WHERE session = ? AND number = 1", (session,))
    async with bank_desk(store=f"sqlite:///{tmp_path}/runs.db") as desk:
        assert [run["id"] for run in (await desk.get("ann", "/api/runs"))["runs"]] == [intact]
        assert [run.id for run in await desk.agent.runs()] == [intact]
        inbox = await desk.get("ann", "/api/inbox")
        assert [run["id"] for run in inbox["runs"] + inbox["crashed"]] == [intact] * (prompt != do("pay"))
        await desk.get("ann", "/api/would-refuse")
        await desk.get("root", "/api/operator/talents")


class Unprintable:
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    "make",
    [
        Unprintable,
        lambda: {"a": [Unprintable()]},
        lambda: {Unprintable(): 1},
        lambda: nested(100_000),
        lambda: 10**5000,
        lambda: "\ud800",
        lambda: ["\ud800", b"\xff"],
    ],
)
async def test_a_result_that_cannot_be_converted_is_still_a_success(tmp_path, make):
    def pay():
        return make()

    agent = ReActAgent(ScriptedModel(call("pay"), "Done."), tools=[pay], store=f"sqlite:///{tmp_path}/runs.db")
    run = await agent.get((await agent.run("Pay")).id)
    assert (run.output, [event.outcome for event in run.trace if hasattr(event, "outcome")]) == ("Done.", ["ok"])


@pytest.mark.parametrize("base", [Exception, ToolError])
async def test_an_error_that_cannot_be_printed_ends_its_call(base):
    def pay():
        raise type("Odd", (Unprintable, base), {})

    assert (await ReActAgent(ScriptedModel(call("pay"), "Done."), tools=[pay]).run("Pay")).output == "Done."
