"""What is stored opens whole, and what cannot be opened or written says why."""

import contextlib
import json
import sqlite3

import pytest
from mcp import Client

from benchmarks.services import free_port
from talentry import DefinitionError, FormatError, ReActAgent, StoreError, TalentDesc, events, tool
from talentry.enforcement.runs import RunManager
from talentry.gateways import TalentServer
from talentry.stores import open_store
from talentry.trace import codec
from tests.stores import version_1
from tests.support import Script, call


def sql(path, script=None, query=None):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.executescript(script) and None if script else db.execute(query).fetchall()


@pytest.fixture
def stored(tmp_path):
    sql(tmp_path / "runs.db", version_1.DUMP.read_text(encoding="utf-8"))
    return tmp_path / "runs.db"


def holds(now, then):
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    return len(now) == len(then) and all(map(holds, now, then)) if isinstance(then, list) else now == then


def test_version_1_has_every_kind_of_event_and_loses_no_field(stored):
    bodies = [body for (body,) in sql(stored, query="SELECT body FROM talentry_events")]
    added_since = {events.CallInserted}
    assert {type(codec.decode(body)) for body in bodies} == set(events.STORED) - added_since
    assert [body for body in bodies if not holds(json.loads(codec.encode(codec.decode(body))), json.loads(body))] == []


async def test_what_an_mcp_server_stored_in_version_1_goes_on(tmp_path):
    """Release 0.1.0 served `pay(amount=7)`, which waits, and `close()`, whose rule raised an OSError."""
    sql(tmp_path / "runs.db", version_1.DUMP.with_name("version-1-served.sql").read_text(encoding="utf-8"))
    paid = []
    till = TalentDesc("Till", tools=[tool(lambda amount: paid.append(amount), name="pay")])
    server = TalentServer(till, store=f"sqlite:///{tmp_path}/runs.db")
    with contextlib.closing(server.store):
        waiting, refused = await (manager := RunManager(server.store)).runs()
        assert refused.trace.of(events.CallRefused)[0].raised == "OSError"
        await manager.decide(waiting.id, approve=waiting.pending[0].id)
        async with Client(server.protocol()) as client:
            results = [await client.call_tool("get_call_outcome", {"run_id": waiting.id}) for _ in range(2)]
    assert ([result.is_error for result in results], paid) == ([False, False], [7])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("UPDATE talentry_format SET version = 3", "format 3.*Upgrade"),
        ("""UPDATE talentry_events SET body = '{"type": "New", "version": 2}' WHERE seq = 3""", "format 2.*Upgrade"),
        ("""UPDATE talentry_events SET body = replace(body, '"version":1', '"version":2')""", "format 2.*Upgrade"),
        ("UPDATE talentry_events SET body = substr(body, 1, 20) WHERE seq = 3", "damaged"),
    ],
)
async def test_a_newer_or_damaged_store_is_refused_and_left_alone(stored, change, cause):
    sql(stored, change)
    before = sql(stored, query="SELECT session, body FROM talentry_events")
    agent, _ = version_1.agent_on(f"sqlite:///{stored}")
    with contextlib.closing(agent.store), pytest.raises(FormatError, match=cause):
        await agent.run("Hi", session="s", attrs={"user": "u"})
    assert sql(stored, query="SELECT session, body FROM talentry_events") == before


async def test_a_store_that_cannot_be_written_stops_the_run_before_its_next_effect(tmp_path):
    def fill_the_disk():
        refuse = "SELECT RAISE(FAIL, 'database or disk is full')"
        sql(path, f"CREATE TRIGGER full BEFORE INSERT ON talentry_events BEGIN {refuse}; END")

    path, paid = tmp_path / "runs.db", []
    tools = [tool(fill_the_disk, read_only=True), tool(lambda: paid.append(1), name="pay")]
    agent = ReActAgent(Script([call("fill_the_disk"), call("pay")]), tools=tools, store=f"sqlite:///{path}")
    with contextlib.closing(agent.store), pytest.raises(StoreError, match="disk is full"):
        await agent.run("go")
    assert paid == []


@pytest.mark.parametrize("name", ["notes.txt", "notes.txt/runs.db", "."])
async def test_a_path_that_is_no_database(tmp_path, name):
    (tmp_path / "notes.txt").write_text("Not a database, and not to be lost.")
    with contextlib.closing(open_store(f"sqlite:///{tmp_path}/{name}")) as store, pytest.raises(StoreError):
        await ReActAgent(Script(), store=store).run("go")
    assert (tmp_path / "notes.txt").read_text() == "Not a database, and not to be lost."


@pytest.mark.parametrize(
    "url",
    [
        "mysql://me:hunter2@127.0.0.1/db",
        "postgresql://me:hunter2@127.0.0.1:{port}/db",
        "postgresql://me:hunter2%zz@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:{port}/db?password=hunter2&nonsense=1",
        "sqlite://hunter2",
    ],
)
async def test_no_error_holds_a_password(url):
    with (
        pytest.raises((DefinitionError, StoreError)) as caught,
        contextlib.closing(open_store(url.format(port=free_port()))) as store,
    ):
        assert "hunter2" not in repr(store)
        await store.runs()
    assert "hunter2" not in str(caught.getrepr(style="native"))
