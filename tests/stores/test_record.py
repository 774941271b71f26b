"""An altered record is found and is not loaded, on both databases."""

import asyncio
import contextlib
import json
import os
import random
import signal
import tracemalloc

import pytest

from talentry import DefinitionError, Enforcer, StoreError, TalentDesc, tool
from talentry.cli import main
from talentry.enforcement.runs import RunManager
from talentry.errors import RecordAltered
from talentry.procedures import audit, read_logs
from talentry.rules import only_if
from talentry.stores import open_store
from talentry.stores.chain import Chain, Head
from tests.stores import version_1
from tests.stores.databases import connect, restore

SECRET, OTHER = "the secret of this test", "some other long secret"
A = "session = 'a'"
EVENTS = "UPDATE talentry_events SET"


def till(store, *rules):
    pay = tool(lambda amount: "paid", name="pay", rules=rules)
    return Enforcer(talents=[TalentDesc("Till", tools=[pay], metadata={"sensitive": True})], store=store)


async def pay(enforcer, session, amount=1234):
    return await enforcer.conversation(session, attrs={"user": f"user of {session}"}).call("pay", {"amount": amount})


def sql(url, *statements):
    with connect(url) as db:
        for statement in statements:
            db.execute(statement)


async def talentry(*arguments):
    def exit_code():
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code

    return await asyncio.to_thread(exit_code)


@pytest.fixture
def opened(store_url):
    with contextlib.ExitStack() as stack:
        yield lambda secret=SECRET: till(stack.enter_context(contextlib.closing(open_store(store_url, secret=secret))))


@pytest.fixture
async def enforcer(opened):
    enforcer = opened()
    for session in "aab":
        await pay(enforcer, session)
    return enforcer


async def problems(enforcer, heads=None):
    return [(problem.session, problem.position) for problem in (await enforcer.verify(heads)).problems]


ALTERATIONS = {
    "edit": (2, [f"{EVENTS} body = replace(body, '1234', '1') WHERE {A} AND number >= 2"]),
    "gap": (3, [f"DELETE FROM talentry_events WHERE {A} AND number = 3"]),
    "start": (0, [f"DELETE FROM talentry_events WHERE {A} AND number = 0"]),
    "end": (5, [f"DELETE FROM talentry_events WHERE {A} AND number >= 5"]),
    "all": (0, [f"DELETE FROM talentry_events WHERE {A}"]),
    "order": (1, [f"{EVENTS} number = {new} WHERE {A} AND number = {old}" for old, new in [(1, 99), (2, 1), (99, 2)]]),
    "moved": (
        0,
        [
            f"DELETE FROM talentry_events WHERE {A} AND number = 0",
            "INSERT INTO talentry_events SELECT 'a', 0, body, link FROM talentry_events"
            " WHERE session = 'b' AND number = 0",
        ],
    ),
    "head": (None, [f"DELETE FROM talentry_heads WHERE {A}"]),
    "erasure": (None, [f"""UPDATE talentry_heads SET body = replace(body, '}}', ',"erased_at":1}}') WHERE {A}"""]),
}


@pytest.mark.parametrize("name", ALTERATIONS)
async def test_an_altered_session_is_named_and_is_no_evidence(enforcer, opened, store_url, name):
    position, statements = ALTERATIONS[name]
    assert await problems(enforcer) == []
    sql(store_url, *statements)
    assert ("a", position) in await problems(enforcer)
    with pytest.raises(RecordAltered, match="Session 'a' was altered"):
        await pay(opened(), "a")
    assert (await pay(opened(), "b")).status == "ok"


async def test_any_changed_character_is_found(enforcer, store_url):
    rng = random.Random(1)
    with connect(store_url) as db:
        for table, column in [("events", "body"), ("events", "link"), ("heads", "body"), ("counters", "body")] * 8:
            old = rng.choice(sorted(db.execute(f"SELECT {column} FROM talentry_{table}").fetchall()))[0]
            new = f"{old[: (at := rng.randrange(len(old)))]}~{old[at + 1 :]}"
            change = f"UPDATE talentry_{table} SET {column} = ? WHERE {column} = ?"
            change = change if store_url.startswith("sqlite") else change.replace("?", "%s")
            db.execute(change, (new, old))
            assert await problems(enforcer)
            db.execute(change, (old, new))
    assert await problems(enforcer) == []


async def test_a_session_may_be_deleted_but_not_vanish(enforcer, store_url):
    await enforcer.delete_session("b")
    await pay(enforcer, "b")
    found = await enforcer.verify()
    assert (found.problems, found.sessions, found.deleted) == ([], 2, 1)
    sql(store_url, *(f"DELETE FROM talentry_{table} WHERE {A}" for table in ("events", "runs", "heads")))
    [problem] = (await enforcer.verify()).problems
    assert "is gone, and was not deleted" in str(problem)


async def test_a_run_that_is_hidden_from_lists_is_found(enforcer, store_url):
    sql(store_url, f"DELETE FROM talentry_runs WHERE {A} AND seq = 0")
    assert await problems(enforcer) == [("a", None)]


def rebuild_without_the_secret(url):
    sql(url, *ALTERATIONS["edit"][1])
    with connect(url) as db:
        mark = "?" if url.startswith("sqlite") else "%s"
        chain, [(body,)] = Chain(None), db.execute(f"SELECT body FROM talentry_heads WHERE {A}").fetchall()
        head = chain.unsealed(Head, body, chain._digest(body))
        chain.relink(lambda statement, values: db.execute(statement.replace("?", mark), values), head)


async def test_a_chain_that_is_rebuilt_without_the_secret_is_found(enforcer, store_url):
    rebuild_without_the_secret(store_url)
    assert await problems(enforcer) == [("a", None)]
    sql(store_url, "UPDATE talentry_secret SET fingerprint = ''")
    with pytest.raises(StoreError, match="not sealed"):
        await enforcer.verify()


async def test_saved_heads_find_what_no_secret_does(opened, store_url):
    await pay(enforcer := opened(None), "a")
    heads = (await enforcer.verify()).heads
    await pay(enforcer, "a")
    assert await problems(enforcer, heads) == []
    rebuild_without_the_secret(store_url)
    assert await problems(enforcer) == []
    assert [session for session, _ in await problems(enforcer, heads)] == ["a"]


@pytest.mark.parametrize(("secret", "cause"), [(None, "none is set"), (OTHER, "another secret")])
async def test_a_missing_or_wrong_secret_is_named(enforcer, opened, secret, cause):
    wrong = opened(secret)
    for attempt in (wrong.verify, wrong.runs, lambda: pay(wrong, "a"), lambda: pay(wrong, "new")):
        with pytest.raises(StoreError, match=cause) as caught:
            await attempt()
        assert OTHER not in f"{caught.value!r} {wrong.store!r} {vars(wrong.store)} {wrong.store.place}"
    assert await problems(enforcer) == []


def test_a_short_secret_is_refused():
    with pytest.raises(DefinitionError, match="at least 16"):
        open_store("sqlite:///unused.db", secret="")


async def test_a_secret_is_changed_only_on_a_record_that_verifies(enforcer, opened, store_url):
    await enforcer.delete_session("b")
    await (new := opened(OTHER)).store.seal(SECRET)
    assert ((await pay(new, "a")).status, await problems(new)) == ("ok", [])
    sql(store_url, *ALTERATIONS["edit"][1])
    with pytest.raises(RecordAltered):
        await enforcer.store.seal(OTHER)
    assert await problems(new) == [("a", 2)]


async def test_sessions_that_begin_during_a_check_raise_no_alarm(enforcer, opened):
    paying = asyncio.gather(*(pay(enforcer, f"s{number % 12}") for number in range(36)))
    auditor = opened()
    while not paying.done():
        assert await problems(auditor) == []
    await paying
    assert (await auditor.verify()).sessions == 14


async def test_the_commands(opened, store_url, tmp_path, monkeypatch, capsys):
    await pay(opened(None), "a")
    store, heads = ("--store", store_url), tmp_path / "heads.json"
    monkeypatch.setenv("TALENTRY_STORE_SECRET", SECRET)
    assert [await talentry("runs", action, *store) for action in ("verify", "seal")] == [1, 0]
    assert [await talentry("runs", "verify", *store, flag, heads) for flag in ("--save-heads", "--heads")] == [0, 0]
    sql(store_url, *ALTERATIONS["gap"][1])
    assert await talentry("runs", "verify", *store) == 1
    assert "Session 'a' was altered at event 3" in capsys.readouterr().out


async def test_an_unmasked_export_can_be_audited(opened, store_url, tmp_path, capsys):
    await pay(enforcer := opened(None), "a", 7_654_321_098)
    [run] = await enforcer.runs()
    for command in [("sessions", "export", "a"), ("runs", "show", run.id, "--json")]:
        for flags in [(), ("--unmasked",)]:
            assert await talentry(*command, "--store", store_url, *flags) == 0
            exported = capsys.readouterr().out
            assert ("7654321098" in exported) == bool(flags)
        (tmp_path / "export.json").write_text(exported)
        stricter = till(None, only_if(lambda args, ctx: args["amount"] != 7_654_321_098))
        report = await audit(stricter, read_logs([tmp_path / "export.json"]))
        assert [refused.tool for refused in report.refused] == ["pay"]
    assert json.loads(exported) == json.loads(run.to_json(unmasked=True))


def die_while_migrating(url):
    relink, done = Chain.relink, []

    def relink_one(*arguments):
        if done:
            os.kill(os.getpid(), signal.SIGKILL)
        done.append(relink(*arguments))

    Chain.relink = relink_one
    asyncio.run(open_store(url).runs())


async def test_a_migration_that_is_killed_changes_nothing(store_url, opened, processes):
    def old_rows():
        with connect(store_url) as db:
            return db.execute("SELECT * FROM talentry_events ORDER BY session, seq").fetchall()

    restore(store_url, version_1.DUMP)
    before = old_rows()
    (process := processes.Process(target=die_while_migrating, args=[store_url])).start()
    await asyncio.to_thread(process.join)
    assert (process.exitcode, old_rows()) == (-signal.SIGKILL, before)
    found = await RunManager(opened(None).store).verify()
    assert (found.problems, found.events) == ([], len(before))


async def test_a_migration_does_not_hold_the_store_in_memory(store_url, opened):
    restore(store_url, version_1.DUMP)
    numbers = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 1999)"
    sql(store_url, f"{numbers} INSERT INTO talentry_events SELECT 'long', i, '{'x' * 5000}' FROM n")
    store = opened(None).store
    tracemalloc.start()
    try:
        await store.runs()
        assert tracemalloc.get_traced_memory()[1] < 3_000_000  # of 10 MB
    finally:
        tracemalloc.stop()


async def test_a_migration_does_not_vouch_for_old_events_with_the_secret(store_url, opened):
    restore(store_url, version_1.DUMP)
    with pytest.raises(StoreError, match="talentry runs seal"):
        await (enforcer := opened()).verify()
    await enforcer.store.seal()
    assert await problems(enforcer) == []
