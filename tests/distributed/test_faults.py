"""Runs that kill or block their workers, the runs beside them, and read-backs."""

import asyncio
import contextlib
import os
import signal
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.client import WorkflowFailureError

from talentry import OutageError, ReActAgent, SessionError, StoreError, events, tool
from talentry.distributed import Client, admission, crashes, work, workflow
from talentry.distributed.attempt import Attempt
from talentry.rules import confirmed
from talentry.testing import ScriptedModel, call
from tests.server.desk import serving
from tests.support import ROOT


@pytest.fixture(autouse=True)
async def quick_retries(monkeypatch):
    monkeypatch.setattr(workflow._RETRIES, "backoff_coefficient", 1.0)
    watchdog = asyncio.get_running_loop().call_later(120, lambda: [task.cancel() for task in asyncio.all_tasks()])
    yield
    watchdog.cancel()


def make(name, url, *tools):
    """The model calls the tools that the user names, and then answers."""

    def reply(request):
        last = request.messages[-1]
        calls = [call(name) for name in last.text.split() if name in {each.name for each in request.tools}]
        return calls if last.role == "user" and calls else "ok"

    return ReActAgent(ScriptedModel(then=reply), name=name, tools=tools, store=url)


@contextlib.asynccontextmanager
async def working(agent, temporal):
    stop = asyncio.Event()
    worker = asyncio.create_task(work(agent, temporal, stop=stop, grace_seconds=0))
    try:
        yield Client(agent, temporal, failover_seconds=2)
    finally:
        stop.set()
        await worker
        agent.store.close()


def fragile(name, url):
    @tool(read_only=True)
    async def parse():
        await asyncio.sleep(0.5)  # so that the runs beside it have begun
        if os.environ.get("FRAGILE"):
            os.kill(os.getpid(), signal.SIGKILL)

    @tool(read_only=True)
    async def look():
        await asyncio.sleep(1.5)

    return make(name, url, parse, look)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
async def test_a_run_that_kills_workers_is_given_up_and_those_beside_it_are_not(temporal, tmp_path):
    name, url = tmp_path.name, f"sqlite:///{tmp_path}/runs.db"
    client = Client(agent := fragile(name, url), temporal, failover_seconds=2)
    runs = [await client.submit(wish) for wish in ("look", "parse", "look")]
    ends, deaths = asyncio.gather(*(client.result(run.id) for run in runs)), 0
    while not ends.done():
        command = [sys.executable, "-m", __name__, name, url, temporal]
        worker = await asyncio.create_subprocess_exec(*command, cwd=ROOT, env=os.environ | {"FRAGILE": "1"})
        try:
            await asyncio.wait([ends, asyncio.create_task(worker.wait())], return_when=asyncio.FIRST_COMPLETED)
        finally:
            deaths += worker.returncode is not None
            with contextlib.suppress(ProcessLookupError):
                worker.kill()
            await worker.wait()
    assert ([run.status for run in ends.result()], deaths) == (["done", "failed", "done"], crashes.MAX_CRASHES)
    given_up = ends.result()[1]
    assert given_up.reason.startswith(events.CRASHING)
    assert "in parse" in given_up.reason
    async with working(agent, temporal) as client, serving(agent, temporal=temporal) as desk:
        [listed] = (await desk.get("root", "/api/inbox"))["crashed"]
        assert (listed["id"], listed["reason"]) == (given_up.id, given_up.reason)
        await desk.post("root", f"/api/runs/{given_up.id}/resume")
        assert (await client.result(given_up.id)).status == "done"
        assert (await desk.get("root", "/api/inbox"))["crashed"] == []


async def test_a_runs_last_try_has_the_worker_to_itself():
    gate, moved_on = admission.Admission(), []
    await gate.enter("earlier", 0, lambda: False)
    suspect = asyncio.create_task(gate.enter("suspect", admission.ALONE_AFTER, lambda: bool(moved_on)))
    later = asyncio.create_task(gate.enter("later", 0, lambda: False))
    assert not (await asyncio.wait([suspect, later], timeout=0.2))[0]
    gate.leave("earlier")
    await suspect
    assert not (await asyncio.wait([later], timeout=0.2))[0]
    moved_on.append(True)
    await later


async def test_deploys_and_outages_of_the_store_are_no_crashes(temporal, tmp_path, monkeypatch):
    monkeypatch.setattr("talentry.distributed.attempt.MAX_CRASHES", 1)
    entered, tries = asyncio.Queue(), []

    @tool(read_only=True)
    async def look():
        tries.append(1)
        entered.put_nowait(1)
        await asyncio.sleep(600 if len(tries) <= 2 else 0)

    agent = make(tmp_path.name, f"sqlite:///{tmp_path}/runs.db", look)
    append, failures = agent.store.append, [events.RunResumed, events.CallFinished]

    async def failing(session, new, reservation=None):
        if len(tries) > 2 and failures and isinstance(new[0], failures[-1]):
            failures.pop()
            raise StoreError("down")
        await append(session, new, reservation)

    agent.store.append = failing
    run = await Client(agent, temporal).submit("look")
    for _ in range(2):
        async with working(agent, temporal):
            await entered.get()
    async with working(agent, temporal) as client:
        run = await client.result(run.id)
    assert (run.status, failures, [e.crashes for e in run.trace.of(events.RunResumed)]) == ("done", [], [0] * 4)


async def test_a_blocking_tool_cuts_off_no_write_and_cancel_and_shutdown_still_arrive(postgres, temporal, tmp_path):
    begun, finish, paid = asyncio.Queue(), asyncio.Event(), []

    async def pay():
        begun.put_nowait(1)
        await finish.wait()
        paid.append(1)

    async def hang():
        begun.put_nowait(1)
        await asyncio.sleep(600)

    async def block():
        time.sleep(4)  # noqa: ASYNC251

    agent = make(tmp_path.name, postgres.new_database(), pay, hang, block)
    async with working(agent, temporal) as client:
        paying, cancelled, left = [await client.submit(wish) for wish in ("pay", "hang", "hang")]
        for _ in range(3):
            await begun.get()
        assert (await client.result((await client.submit("block")).id)).status == "done"
        await asyncio.sleep(1.5)  # for Temporal to say that it has timed them out
        finish.set()
        assert ((await client.result(paying.id)).status, paid) == ("done", [1])
        await (await client._connected()).get_workflow_handle(cancelled.id).cancel()
        while not (await agent.get(cancelled.id)).pending:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        assert not (await agent.get(left.id)).pending
    assert (await agent.get(left.id)).pending[0].kind == "unknown"
    agent.store.close()


async def test_read_backs(postgres, temporal, tmp_path):
    paid, url = [], postgres.new_database()
    tools = [tool(lambda: paid.append(1), name=name, rules=[confirmed(f"{name}?")]) for name in ("pay", "tip")]
    front = Client(make(tmp_path.name, url, *tools), temporal)

    async def say(text, session):
        return await front.result((await front.submit(text, session=session, attrs={"user": "ann"})).id)

    async with working(make(tmp_path.name, url, *tools), temporal):
        asked = await say("pay", "yes")
        assert ([(call.kind, call.text) for call in asked.pending], paid) == ([("confirmation", "pay?")], [])
        done = await say("Yes!", "yes")
        assert (done.id, done.status, paid) == (asked.id, "done", [1])
        assert ((await say("yes", "yes")).id != asked.id, paid) == (True, [1])

        asked = await say("pay", "no")
        await say("no", "no")
        await say("yes", "no")
        assert ((await front.agent.get(asked.id)).reason, paid) == (events.UNCONFIRMED, [1])

        asked = await say("pay", "button")
        with pytest.raises(SessionError, match="own user"):
            await front.resume(asked.id, approve=asked.pending[0].id, by="lead")
        await front.resume(asked.id, approve=asked.pending[0].id, by="ann")
        assert ((await front.result(asked.id)).status, paid) == ("done", [1] * 2)

        await say("pay tip", "two")
        assert ([call.text for call in (await say("yes", "two")).pending], paid) == (["tip?"], [1] * 3)
        assert ((await say("yes", "two")).status, paid) == ("done", [1] * 4)

        asked = await say("pay", "regret")

    # The yes is stored while no worker is there, and the user takes it back before one comes.
    await front.submit("yes", session="regret", attrs={"user": "ann"})
    with pytest.raises(SessionError, match="queued already"):
        await say("yes", "regret")
    await front.cancel(asked.id)
    async with working(make(tmp_path.name, url, *tools), temporal):
        await say("yes", "regret")
        assert ((await front.result(asked.id)).reason, paid) == (events.CANCELLED, [1] * 4)
    front.agent.store.close()


async def test_a_yes_from_before_the_read_back_does_not_count_on_a_worker_with_a_slow_clock(temporal, tmp_path):
    paid, looking, go, url = [], asyncio.Event(), asyncio.Event(), f"sqlite:///{tmp_path}/runs.db"

    async def look():
        looking.set()
        await go.wait()

    tools = [look, tool(lambda: paid.append(1), name="pay", rules=[confirmed("Pay?")])]
    front, back = Client(make(tmp_path.name, url, *tools), temporal), make(tmp_path.name, url, *tools)
    back.clock = lambda: datetime.now(UTC) - timedelta(minutes=1)
    async with working(back, temporal):
        await front.submit("look pay", session="s")
        await looking.wait()
        early = asyncio.create_task(front.submit("yes", session="s"))
        await asyncio.sleep(0.5)
        go.set()
        assert ((await front.result((await early).id)).status, paid) == ("waiting", [])
        assert ((await front.result((await front.submit("yes", session="s")).id)).status, paid) == ("done", [1])
    front.agent.store.close()


async def test_a_run_whose_session_kills_workers_as_it_opens_is_left_and_can_be_resumed(
    temporal, tmp_path, monkeypatch
):
    monkeypatch.setattr("talentry.distributed.attempt.MAX_UNOPENED_ATTEMPTS", 2)
    agent, deaths = make(tmp_path.name, f"sqlite:///{tmp_path}/runs.db"), []

    async def die(*args, **options):
        deaths.append(1)
        raise SystemExit

    async with working(agent, temporal) as client:
        with monkeypatch.context() as patch:
            patch.setattr(agent, "advance", die)
            run = await client.submit("hello")
            with pytest.raises(WorkflowFailureError):
                await (await client._connected()).get_workflow_handle(run.id).result()
        assert (len(deaths), (await agent.get(run.id)).status) == (2, "running")
        await client.resume(run.id)
        assert (await client.result(run.id)).status == "done"


async def test_late_in_its_grace_a_worker_finishes_a_write_and_starts_no_other(temporal, tmp_path, monkeypatch):
    begun, closing, stop, done = asyncio.Event(), asyncio.Event(), asyncio.Event(), []
    stop_between_writes = Attempt._stop_between_writes

    async def at_half_time(self, work, seconds):
        closing.set()
        await stop_between_writes(self, work, 100)

    async def pay():
        begun.set()
        await closing.wait()
        done.append("pay")

    async def tip():
        done.append("tip")

    monkeypatch.setattr(Attempt, "_stop_between_writes", at_half_time)
    agent = make(tmp_path.name, f"sqlite:///{tmp_path}/runs.db", pay, tip)
    worker = asyncio.create_task(work(agent, temporal, stop=stop, grace_seconds=0))
    run = await Client(agent, temporal).submit("pay tip")
    await begun.wait()
    stop.set()
    await worker
    assert done == ["pay"]
    async with working(agent, temporal) as client:
        run = await client.result(run.id)
    assert (run.status, done, list(run.trace.of(events.CallInterrupted))) == ("done", ["pay", "tip"], [])


async def test_an_outage_that_lasts_and_a_model_that_exits_both_come_to_an_end(temporal, tmp_path, monkeypatch):
    monkeypatch.setattr("talentry.distributed.attempt.MAX_PROVIDER_ATTEMPTS", 2)
    monkeypatch.setattr("talentry.distributed.attempt.MAX_CRASHES", 2)

    class Model:
        async def reply(self, request, on_delta=None):
            raise SystemExit if request.messages[0].text == "exit" else OutageError("down")

    agent = ReActAgent(Model(), name=tmp_path.name, store=f"sqlite:///{tmp_path}/runs.db")
    async with working(agent, temporal) as client:
        runs = [await client.submit(wish) for wish in ("outage", "exit")]
        outage, exited = [await client.result(run.id) for run in runs]
        assert (outage.reason, len(outage.trace.of(events.RunResumed))) == ("OutageError: down", 2)
        assert "outside any tool" in exited.reason
        assert (await client.cancel(exited.id)).reason == events.CANCELLED


if __name__ == "__main__":
    workflow._RETRIES.backoff_coefficient = 1.0
    asyncio.run(work(fragile(*sys.argv[1:3]), sys.argv[3]))
