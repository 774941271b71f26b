import asyncio
import contextlib
import itertools
import os
import signal
import sys

import pytest

from talentry import Context, ReActAgent, RunAgain, StoreError, events, tool
from talentry.stores import open_store
from talentry.stores.postgres import PostgresStore
from tests.stores import crashing
from tests.support import Script, call, refusals

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")


async def test_a_kill_at_every_event_boundary(store_url, processes, tmp_path):
    waited = 0
    for boundary in itertools.count():
        session, log = f"s{boundary}", tmp_path / f"{boundary}.log"
        log.touch()
        victim = processes.Process(target=crashing.die_at, args=(boundary, store_url, session, log))
        victim.start()
        await asyncio.to_thread(victim.join)
        before = [line.split() for line in log.read_text().splitlines()]
        agent = crashing.agent_for(store_url, log)
        with contextlib.closing(agent.store):
            run = await crashing.finish(agent, session, log)

        lines = [line.split() for line in log.read_text().splitlines()]
        assert (run.output, refusals(run)) == ("finished", []), boundary
        assert [line[1:3] for line in lines if line[0] == "effect"] == [
            ["mail", "before"],
            ["charge", "5"],
            ["mail", "after"],
        ]
        stored = [line[1:] for line in before if line[0] == "stored"]
        assert [[str(event.seq), type(event).__name__] for event in run.trace[: len(stored)]] == stored
        bought = sum(kind == "ModelReplied" for _, kind in stored)
        assert [int(line[1]) for line in lines[len(before) :] if line[0] == "asked"] == list(range(bought, 3))
        waited += any(event.verdict != "approved" for event in run.trace.of(events.CallDecided))
        if victim.exitcode == 0:
            break
        assert victim.exitcode == -signal.SIGKILL
    # Each of the three writes is in flight at two boundaries.
    assert (boundary > 40, waited) == (True, 6)


async def test_an_idempotent_write_is_repeated_unasked_under_its_key(store_url):
    keys = []

    @tool(idempotent=True)
    def charge(ctx: Context):
        keys.append(ctx.idempotency_key)

    first = ReActAgent(Script(call("charge")), tools=[charge], store=store_url)
    append = first.store.append

    async def losing_the_result(session, batch, reservation=None):
        if isinstance(batch[0], events.CallFinished):
            raise StoreError("disk full")
        await append(session, batch, reservation)

    first.store.append = losing_the_result
    with contextlib.closing(first.store), pytest.raises(StoreError) as caught:
        await first.run("go")
    with contextlib.closing(open_store(store_url)) as store:
        assert (await ReActAgent(Script(), tools=[charge], store=store).resume(caught.value.run_id)).status == "done"
    assert keys == [keys[0]] * 2


async def test_a_write_in_flight_in_a_live_process_is_waited_for(store_url, processes):
    inside, leave = processes.Event(), processes.Event()
    other = processes.Process(target=crashing.hold_a_write, args=(store_url, inside, leave))
    other.start()
    await asyncio.to_thread(inside.wait)
    with contextlib.closing(open_store(store_url)) as store:
        agent = ReActAgent(Script(), store=store)
        resuming = asyncio.create_task(agent.resume((await agent.runs())[0].id))
        await asyncio.sleep(0.1)
        leave.set()
        run = await resuming
    other.join()
    assert (run.status, run.trace.of(events.CallInterrupted)) == ("done", [])


async def test_a_frozen_process_loses_its_session_and_is_fenced_when_it_wakes(postgres, processes):
    url, inside, leave = postgres.new_database(), processes.Event(), processes.Event()
    frozen = processes.Process(target=crashing.hold_a_write, args=(url, inside, leave, 0.5))
    frozen.start()
    await asyncio.to_thread(inside.wait)
    os.kill(frozen.pid, signal.SIGSTOP)
    try:
        with contextlib.closing(open_store(url)) as store:
            agent = ReActAgent(Script(), tools=[tool(lambda: None, name="write")], store=store)
            run = await agent.resume((await agent.runs())[0].id)
            assert run.pending[0].kind == "unknown"
            assert (await agent.resume(run.id, decisions=[RunAgain(run.pending[0].id)])).status == "done"
    finally:
        os.kill(frozen.pid, signal.SIGCONT)
        leave.set()
        frozen.join()
    assert frozen.exitcode == crashing.FENCED


async def test_a_run_rides_out_a_restart_of_postgres(own_postgres):
    def write():
        own_postgres.stop()
        restart.append(asyncio.run_coroutine_threadsafe(asyncio.to_thread(own_postgres.start), loop))

    restart, loop = [], asyncio.get_running_loop()
    with contextlib.closing(PostgresStore(own_postgres.new_database())) as store:
        run = await ReActAgent(Script(call("write")), tools=[write], store=store).run("go")
    await asyncio.wrap_future(restart[0])
    assert (run.status, len(restart)) == ("done", 1)
