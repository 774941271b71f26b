"""Erasing a user leaves nothing of theirs, all of everybody else's, a chain that verifies and limits that count."""

import asyncio
import contextlib
import json
import re
from datetime import timedelta

import pytest

from talentry import Enforcer, MemoryStore, ReActAgent, SessionError, SimpleAgent, Talent, events, tool
from talentry.enforcement.runs import RunManager
from talentry.errors import RecordAltered
from talentry.rules import approval, at_most, never_after
from talentry.stores import open_store
from talentry.stores.store import owner_keys
from talentry.trace import codec
from talentry.trace.erasure import erased
from tests.server.desk import script, serving
from tests.stores import version_1
from tests.stores.databases import connect, restore
from tests.stores.test_record import sql, talentry
from tests.support import Refunds, Script, call, look, refund, refusals

ANN, BO = {"user": "annika", "tenant": "bank"}, {"user": "bodo", "tenant": "bank"}


def bank(store, *steps):
    rules = [
        at_most(1000, of="amount", per_attr="user", scope="store"),
        never_after("add_payee", same="payee", per_attr="user", scope="store", within=timedelta(days=1)),
        approval(when=lambda args: args["amount"] > 500),
    ]
    clerk = ReActAgent(Script("private reply"), name="clerk")
    tools = [
        tool(lambda payee, amount: f"paid {payee}", name="pay", rules=rules),
        tool(lambda payee: f"added {payee}", name="add_payee"),
        clerk.as_tool(),
    ]
    return ReActAgent(Script(*steps), name="bank", tools=tools, store=store)


def pay(amount, payee="private payee"):
    return call("pay", payee=payee, amount=amount)


async def everything(store):
    manager = RunManager(store)
    return "".join([await manager.export_session(name, unmasked=True) for name in await manager.sessions()])


async def test_content_goes_and_what_an_auditor_needs_stays(open_again):
    store = open_again()
    agent = bank(store, call("clerk", task="private task"), pay(600), "private answer")
    run = await agent.run("private request", session="chat of annika", attrs=ANN | {"note": "private attr"})
    run = await agent.resume(run.id, approve=run.pending[0].id, by="teller")
    others = [
        await bank(store, pay(1, "Cy")).run("Go", attrs=attrs) for attrs in (BO, {"user": "bodo"}, ANN | {"tenant": 1})
    ]
    assert await RunManager(open_again()).erase_user("annika", tenant="bank") == (1, 1, 0)
    assert store.session_cache.get("chat of annika") is None
    after = await agent.get(run.id)
    assert "private" not in await everything(store)
    assert "annika" not in after.to_json(unmasked=True)
    assert (after.status, after.output, after.reason, len(after.children)) == ("done", None, "[erased]", 1)
    assert [(type(e), e.time) for e in after.trace][:-1] == [(type(e), e.time) for e in run.trace]
    assert [(e.tool, e.by) for e in after.trace.of(events.CallDecided)] == [("pay", "teller")]
    assert after.policy_version == run.policy_version
    assert [list((await agent.get(other.id)).trace) for other in others] == [list(other.trace) for other in others]
    assert await store.runs(owner=ANN) == []
    assert await agent.erase_user("annika", tenant="bank") == (0, 0, 0)
    assert len((await agent.run("Hi", session="chat of annika", attrs=ANN)).messages) == 2
    with pytest.raises(SessionError, match="erased"):
        await agent.resume(run.id)
    await agent.delete_session(after.session)
    if not isinstance(store, MemoryStore):
        assert (await agent.verify()).problems == []


async def test_limits_still_count_and_waiting_calls_are_withdrawn(open_again):
    store = open_again()
    waiting = await bank(store, pay(400), call("add_payee", payee="new"), pay(600)).run("Go", attrs=ANN)
    await RunManager(store).erase_user("annika", tenant="bank")
    after = await RunManager(store).get(waiting.id)
    assert (waiting.status, after.status, after.pending) == ("waiting", "stopped", [])
    run = await bank(store, pay(1, "new"), pay(500), pay(101), pay(100)).run("Go", attrs=ANN)
    assert [rule.partition("(")[0] for _, rule in refusals(run)] == ["never_after", "at_most"]
    assert [event.values["amount"] for event in run.trace.of(events.CallStarted)] == [500, 100]


async def test_a_shared_session_keeps_the_others_runs_and_takes_no_turn(open_again):
    agent = bank(open_again(), "first", "private answer", "last")
    first = await agent.run("One", session="desk", attrs=BO)
    await agent.run("private request", session="desk", attrs=ANN, switch_identity=True)
    last = await agent.run("Three", session="desk", attrs=BO, switch_identity=True)
    stale = agent.store.session_cache.get("desk")
    assert await RunManager(open_again()).erase_user("annika", tenant="bank") == (1, 1, 0)
    agent.store.session_cache.put("desk", stale, 1)  # as in another process
    assert "private" not in await everything(agent.store)
    assert [list((await agent.get(run.id)).trace) for run in (first, last)] == [list(first.trace), list(last.trace)]
    with pytest.raises(SessionError, match="erased"):
        await agent.run("Four", session="desk", attrs=BO)
    assert await agent.erase_user("bodo", tenant="bank") == (1, 2, 0)
    assert "desk" not in await agent.sessions()


async def test_a_run_that_they_took_over_is_theirs_from_there_on(open_again):
    agent = bank(open_again(), pay(600, "Cy"), "private answer")
    run = await agent.run("Request of another", attrs=BO)
    await agent.resume(run.id, approve=run.pending[0].id, by="annika", attrs=ANN, switch_identity=True)
    assert await agent.erase_user("annika", tenant="bank") == (1, 1, 0)
    left = await everything(agent.store)
    assert [text in left for text in ("Request of another", "private", "annika")] == [True, False, False]


async def test_a_run_under_way_is_stopped(open_again):
    async def wait():
        began.set()
        await asyncio.Event().wait()

    began = asyncio.Event()
    agent = ReActAgent(Script(call("wait")), tools=[tool(wait, read_only=True)], store=open_again())
    running = asyncio.create_task(agent.run("private request", attrs={"user": 7}))
    await began.wait()
    assert await agent.erase_user("7") == (1, 1, 0)
    await asyncio.wait([running])
    assert "private" not in await everything(agent.store)


async def test_an_erasure_does_not_cover_up_an_edit(store_url):
    with contextlib.closing(open_store(store_url)) as store:
        for session in "ab":
            await bank(store, pay(1)).run("Go", session=session, attrs=ANN)
        sql(store_url, "UPDATE talentry_events SET body = replace(body, 'Go', 'No') WHERE session = 'a'")
        with pytest.raises(RecordAltered, match="'a'"):
            await RunManager(store).erase_user("annika", tenant="bank")
        found = await RunManager(store).verify()
    assert ([problem.session for problem in found.problems], found.erased) == (["a"], 1)


async def test_no_copy_is_left_in_the_files(tmp_path, capsys):
    url = f"sqlite:///{tmp_path}/runs.db"
    with contextlib.closing(open_store(url)) as store:
        for number in range(40):
            attrs, word = (ANN, "private ") if number % 2 else (BO, "public ")
            await bank(store, pay(1, word)).run(word * number**2 + ".", session=f"{word}{number}", attrs=attrs)
        heads = (await RunManager(store).verify()).heads
        assert await talentry("sessions", "erase", "--user", "annika", "--tenant", "bank", "--store", url) == 0
        assert "Erased 20 runs in 20 sessions" in capsys.readouterr().out
        left = b"".join(path.read_bytes() for path in tmp_path.iterdir()).decode("latin-1")
        assert (await RunManager(store).verify(heads)).problems == []
    assert [text in left for text in ("public", "private", "annika", owner_keys(ANN)["user"])] == [True, *[False] * 3]
    assert sum(link in left for _, link, _ in heads.values()) == 20


async def test_every_kind_of_event_can_be_erased_and_shown(store_url):
    restore(store_url, version_1.DUMP)
    with connect(store_url) as db:
        for (body,) in db.execute("SELECT body FROM talentry_events").fetchall():
            bare = erased(codec.decode(body), "u")
            assert codec.decode(codec.encode(bare)) == bare
    with contextlib.closing(open_store(store_url)) as store:
        manager = RunManager(store)
        assert await manager.erase_user("u") == (1, 2, 0)
        left = json.dumps(json.loads(await manager.export_session((await manager.sessions())[0])), ensure_ascii=False)
        left = re.sub(r'"(time|seconds)": [\d.]+', "", left)  # they may happen to hold the amount's digits
        assert [
            text for text in ("Hello", "杭州", "That one", "Which?", "5.10", "Enough", "Rest") if text in left
        ] == []
        for run in await manager.runs():
            assert await talentry("runs", "show", run.id, "--store", store_url) == 0
        assert (await manager.verify()).problems == []


async def test_the_server_copes():
    async with serving() as desk:
        run = await desk.run("ann", script(look("B"), refund("B", 200), answer="private"), session="private")
        await desk.agent.erase_user("ann", tenant="acme")
        await desk.get("ann", f"/api/runs/{run['id']}", expect=404)
        path = f"/api/runs/{run['id']}"
        seen = [await desk.get("root", path), await desk.get("root", "/api/runs"), await desk.events("root", run)]
        assert (seen[0]["status"], "private" in str(seen)) == ("stopped", False)


@pytest.mark.parametrize("user", [None, "", True, ["annika"]])
async def test_nobody_is_no_user(user):
    with pytest.raises(ValueError, match="user"):
        await RunManager(None).erase_user(user)


async def test_a_tool_that_is_called_erase_user_is_not_run():
    class Privacy(Talent):
        @tool
        def erase_user(self, user: str, tenant: str) -> int:
            raise AssertionError("it ran without its rules")

    assert (await Enforcer(talents=[Privacy()]).erase_user("u-1")).facts == 0


async def test_a_name_that_the_model_made_up_is_erased():
    agent = ReActAgent(Script(call("find_Zelda"), look("A")), talents=[Refunds()])
    await agent.run("Hello", attrs={"user": "u-1"})
    await agent.erase_user("u-1")
    exported = (await agent.runs())[0].to_json()
    assert ("Zelda" in exported, "get_order" in exported) == (False, True)


async def test_several_sessions_are_deleted_with_one_rewrite(tmp_path, monkeypatch):
    with contextlib.closing(open_store(f"sqlite:///{tmp_path}/runs.db")) as store:
        agent, purged = SimpleAgent(lambda prompt: "Hello.", store=store), []
        for name in "abcd":
            await agent.run("Hi", session=name)

        async def purge():
            purged.append(await agent.sessions())

        monkeypatch.setattr(store, "purge", purge)
        await agent.delete_session("a", "b", "a")
        with pytest.raises(SessionError):
            await agent.delete_session("c", "missing")
        assert purged == [["c", "d"], ["d"]]
