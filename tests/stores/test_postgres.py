"""What only PostgreSQL can do to a store: lose connections, restart, turn read-only, and withhold rights."""

import asyncio
import contextlib
import sys
import time

import pytest

from talentry import FormatError, ReActAgent, StoreError
from talentry.stores import leases
from talentry.stores.postgres import PostgresStore
from tests.stores import crashing
from tests.stores.databases import connect
from tests.support import Script, call

DROP_ALL = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
    " WHERE datname = current_database() AND application_name = 'talentry'"
)


@pytest.fixture
def opened():
    with contextlib.ExitStack() as stores:
        yield lambda url, **options: stores.enter_context(contextlib.closing(PostgresStore(url, **options)))


async def is_free(store, within):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(within), store.hold("s"):
            return True
    return False


@pytest.mark.parametrize("fault", ["dropped connections", "restart"])
async def test_a_live_write_keeps_its_session_from_a_queued_turn(fault, request, opened):
    server = request.getfixturevalue("own_postgres" if fault == "restart" else "postgres")
    url, begun, finish = server.new_database(), asyncio.Event(), asyncio.Event()

    async def pay():
        begun.set()
        await finish.wait()
        return "receipt"

    payer = ReActAgent(Script(call("pay")), tools=[pay], store=opened(url, lease=2))
    paying = asyncio.create_task(payer.run("Pay", session="s"))
    await begun.wait()
    queued = asyncio.create_task(ReActAgent(Script(), store=opened(url)).run("Hello?", session="s"))
    await asyncio.sleep(0.3)
    if fault == "restart":
        await asyncio.to_thread(server.stop)
        await asyncio.sleep(2.1)  # longer than the lease
        await asyncio.to_thread(server.start)
    else:
        with connect(url) as db:
            assert db.execute(DROP_ALL).rowcount >= 4
    assert not await is_free(opened(url), within=2.5)  # as a server asks that has just started
    finish.set()
    assert [run.status for run in await asyncio.gather(paying, queued)] == ["done", "done"]


async def test_a_lease_that_a_failover_has_lost_is_put_back(postgres, opened):
    url = postgres.new_database()
    async with opened(url, lease=2).hold("s"):
        with connect(url) as db:
            db.execute("DELETE FROM talentry_leases")
            while not db.execute("SELECT 1 FROM talentry_leases").rowcount:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        assert not await is_free(opened(url), within=0.3)


async def test_a_session_that_was_left_without_a_connection_is_released(postgres, opened):
    url = postgres.new_database()
    async with opened(url, lease=3600).hold("s"):
        with connect(url) as db:
            db.execute(DROP_ALL)
    assert await is_free(opened(url), within=60)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which processes share a machine")
@pytest.mark.parametrize(("machine", "lease"), [("this", 3600), ("another", 0.5)])
async def test_a_dead_processes_session_is_freed(postgres, processes, opened, machine, lease):
    url, inside, leave = postgres.new_database(), processes.Event(), processes.Event()
    victim = processes.Process(target=crashing.hold_a_write, args=(url, inside, leave, lease))
    victim.start()
    await asyncio.to_thread(inside.wait)
    victim.kill()
    victim.join()
    if machine == "another":
        with connect(url) as db:
            assert db.execute("UPDATE talentry_leases SET machine = 'another'").rowcount == 1
    agent = ReActAgent(Script(), store=opened(url))
    async with asyncio.timeout(60):
        assert (await agent.decide((await agent.runs())[0].id)).pending[0].kind == "unknown"


@pytest.mark.parametrize(("limit", "is_lost"), [(leases.MAX_BLOCKED_SECONDS, False), (0.2, True)])
async def test_a_blocked_loop_keeps_its_sessions_until_it_is_taken_to_hang(
    postgres, opened, monkeypatch, limit, is_lost
):
    monkeypatch.setattr(leases, "MAX_BLOCKED_SECONDS", limit)
    url = postgres.new_database()
    async with opened(url, lease=1.5).hold("s"):
        asking = asyncio.get_running_loop().run_in_executor(None, asyncio.run, is_free(opened(url), within=2))
        time.sleep(2.2)  # noqa: ASYNC251
        assert await asking == is_lost


async def test_a_role_that_may_not_create_works_on_existing_tables(postgres, opened):
    url = postgres.new_database()
    role = f"app_{url.rpartition('/')[2]}"
    agent = ReActAgent(Script(), store=opened(url.replace("talentry@", f"{role}@")))
    with connect(url) as db:
        db.execute(f"CREATE ROLE {role} LOGIN")
        with pytest.raises(StoreError, match=r"have to be created.*as their owner"):
            await agent.run("Hello")
        await opened(url).runs()
        db.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}")
        assert (await agent.run("Hello", session="s")).status == "done"
        await agent.delete_session("s")
        db.execute("UPDATE talentry_format SET version = 99")
    with pytest.raises(FormatError):
        await opened(url.replace("talentry@", f"{role}@")).runs()


async def test_connections_that_have_turned_read_only_leave_the_pool(postgres, opened):
    agent = ReActAgent(Script(), store=opened(postgres.new_database()))
    await asyncio.gather(*(agent.run("Hello") for _ in range(4)))
    resources = agent.store._resources
    demoted = [resources.acquire() for _ in range(3)]
    for db in [*demoted, resources.leases._db]:
        db.execute("SET default_transaction_read_only = on")
    for db in demoted:
        resources.release(db)
    assert [(await agent.run("Hello")).status for _ in range(3)] == ["done"] * 3
    assert all(db.closed for db in demoted)
