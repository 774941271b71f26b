"""A tool list or a long system text is stored once, stays under the hash chain, and goes with its last session."""

import asyncio
import contextlib

import pytest

from talentry import ReActAgent, TalentDesc, events, tool
from talentry.errors import RecordAltered
from talentry.stores import open_store
from tests.stores.databases import connect
from tests.stores.test_record import SECRET, sql
from tests.support import Script

TOOLS = [tool(lambda n: n, name=f"tool_{number}", description="Does a thing.") for number in range(150)]


@pytest.fixture
def agent_with(store_url):
    with contextlib.ExitStack() as stack:

        def make(instruction="Be kind. " * 200, secret=None):
            store = stack.enter_context(contextlib.closing(open_store(store_url, secret=secret)))
            return ReActAgent(Script(), instruction=instruction, talents=[TalentDesc("Many", tools=TOOLS)], store=store)

        yield make


def column(url, query):
    with connect(url) as db:
        return [row[0] for row in db.execute(query).fetchall()]


async def test_they_are_stored_once_and_come_back_whole(agent_with, store_url):
    agent = agent_with()
    runs = [await agent.run("Hi") for _ in range(3)]
    assert len(column(store_url, "SELECT body FROM talentry_shared")) == 3
    assert max(map(len, column(store_url, "SELECT body FROM talentry_events"))) < 1000
    sealed = agent_with(secret=SECRET)
    await sealed.store.seal()
    stored = await sealed.runs()
    assert [run.to_json() for run in stored] == [run.to_json() for run in runs]
    assert len({id(run.trace.of(events.PrefixSet)[0].tools) for run in stored}) == 1
    assert (await sealed.verify()).problems == []


@pytest.mark.parametrize(
    "change", ["UPDATE talentry_shared SET body = replace(body, 'kind', 'rude')", "DELETE FROM talentry_shared"]
)
async def test_an_edit_of_the_copy_is_found_in_each_session(agent_with, store_url, change):
    agent = agent_with()
    runs = [await agent.run("Hi", session=session) for session in "ab"]
    await agent.get(runs[0].id)
    sql(store_url, change)
    assert sorted(problem.session for problem in (await agent.verify()).problems) == ["a", "b"]
    with pytest.raises(RecordAltered, match="shared copy"):
        await agent.get(runs[0].id)


async def test_a_copy_goes_with_its_last_session(agent_with, store_url, tmp_path):
    ann, everybody = agent_with("Ann likes quince. " * 100), agent_with()
    for session in "ab":
        await ann.run("Hi", session=session, attrs={"user": "ann"})
    kept = await everybody.run("Hi", session="c", attrs={"user": "bo"})
    await ann.delete_session("a")
    assert "quince" in await ann.export_session("b")
    await ann.erase_user("ann")
    assert "quince" not in str(column(store_url, "SELECT body FROM talentry_shared"))
    assert not any(b"quince" in path.read_bytes() for path in tmp_path.glob("*/*"))
    assert (await everybody.get(kept.id)).to_json() == kept.to_json()
    assert (await ann.verify()).problems == []
    for session in await ann.sessions():
        await ann.delete_session(session)
    assert column(store_url, "SELECT body FROM talentry_shared") == []


async def test_a_deletion_takes_no_copy_from_a_session_that_begins_meanwhile(agent_with):
    async def come_and_go(agent, session):
        for _ in range(8):
            assert (await agent.get((await agent.run("Hi", session=session)).id)).status == "done"
            await agent.delete_session(session)

    await asyncio.gather(*(come_and_go(agent_with(), session) for session in "abc"))
