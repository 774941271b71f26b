import gc
import weakref

import pytest

from talentry import DefinitionError, MemoryStore, ReActAgent, RunNotFound, SessionError, events, tool
from talentry.stores.cache import Cache
from tests.support import Refunds, Script, call, look, refund, refusals


async def test_it_drops_old_runs_but_no_waiting_run_and_no_count():
    script = Script(look("B"), refund("B", 200), look("A"), refund("A", 5), *["done"] * 4, look("A"), refund("A", 5))
    agent = ReActAgent(script, talents=[Refunds()], store=MemoryStore(max_lone_runs=2))
    waiting, paid = await agent.run("go"), await agent.run("go")
    for _ in range(3):
        await agent.run("go")
    with pytest.raises(RunNotFound):
        await agent.get(paid.id)
    with pytest.raises(RunNotFound):
        await agent.run("go", session=paid.session)
    assert refusals(await agent.run("go")) == [("refund", "at_most(1)")]
    assert (await agent.resume(waiting.id, approve=[waiting.pending[0].id])).status == "done"


async def test_a_dropped_session_does_not_start_afresh():
    agent = ReActAgent(Script(), store=MemoryStore(max_sessions=2))
    for session in ("a", "b", "a", "c"):
        await agent.run("hi", session=session)
    assert len((await agent.run("hi", session="a")).messages) == 6
    with pytest.raises(SessionError, match="dropped from memory"):
        await agent.run("hi", session="b")


def test_an_unknown_store_is_named_without_its_password():
    with pytest.raises(DefinitionError, match="no 'redis' store") as caught:
        ReActAgent(Script(), store="redis://user:hunter2@host")
    assert "hunter2" not in str(caught.value)


async def test_a_run_that_is_decided_but_not_resumed_is_kept():
    agent = ReActAgent(Script(look("B"), refund("B", 200)), talents=[Refunds()], store=MemoryStore(max_lone_runs=1))
    run = await agent.run("go")
    await agent.decide(run.id, approve=[run.pending[0].id])
    for _ in range(2):
        await agent.run("another")
    assert (await agent.resume(run.id)).status == "done"


async def test_it_drops_large_runs_sooner_and_keeps_the_latest_whatever_its_size():
    store = MemoryStore(max_lone_bytes=250_000, max_session_bytes=50_000)
    agent = ReActAgent(Script(), store=store)
    runs = [await agent.run("x" * 100_000) for _ in range(5)]
    for session in "ab":
        await agent.run("x" * 100_000, session=session)
    assert [row.session for row in await store.runs()] == [runs[3].id, runs[4].id, "b"]
    assert store.session_cache.get("a") is None
    with pytest.raises(SessionError, match="max_session_bytes"):
        await agent.run("Hi", session="a")


async def test_a_system_text_is_kept_and_counted_once():
    agent = ReActAgent(Script(), instruction="Be kind. " * 10_000, store=MemoryStore(max_lone_bytes=200_000))
    for _ in range(10):
        await agent.run("Hi")
    texts = [run.trace.of(events.PrefixSet)[0].system for run in await agent.runs()]
    assert (len(texts), len(set(map(id, texts)))) == (10, 1)


def test_a_cache_that_is_a_little_too_small_misses_only_a_little():
    cache, misses = Cache(100), 0
    for key in [*map(str, range(101))] * 20:
        misses += cache.get(key) is None
        cache.put(key, key, 1)
    assert cache.size == 100
    assert misses < 101 + 200


def test_a_cache_keeps_what_is_costly_and_one_value_of_any_size():
    cache = Cache(100)
    cache.put("long", 1, 50, cost=1000)
    cache.put("huge", 2, 10_000)
    for number in range(2000):
        cache.put(str(number), 0, 1, cost=5)
    assert (cache.get("long"), cache.get("huge"), cache.size) == (1, 2, 100)
    cache.put("huger", 3, 20_000)
    assert (cache.get("huge"), cache.pop("huger"), cache.get("huger")) == (None, 3, None)


async def test_a_session_that_leaves_the_cache_is_freed_without_a_collection():
    clerk = ReActAgent(Script(call("read")), name="clerk", tools=[tool(lambda: "text", name="read")])
    agent = ReActAgent(Script(call("clerk", task="Read")), tools=[clerk.as_tool()])
    await agent.run("Go", session="s")
    gc.collect()
    session = agent.store.session_cache.pop("s")
    parts = [*map(weakref.ref, [session.ledger, *session.runs.values()])]
    del session
    assert [part() for part in parts] == [None] * 3
