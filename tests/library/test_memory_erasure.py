"""Erasing a user reaches the Memory of an agent, and of the agents that it calls."""

from talentry import Enforcer, ReActAgent
from talentry.library.memory import Memory
from tests.support import Script


async def test_only_their_facts_go(tmp_path):
    memory = Memory(tmp_path / "memory.db", owner_attrs=("tenant", "user", "project"))
    owners = [{"user": 7}, {"user": "7", "project": "p"}, {"user": 7, "tenant": "t"}, {"user": 8}]
    for number, attrs in enumerate(owners):
        chat = Enforcer(talents=[memory]).conversation("s", attrs=attrs)
        await chat.call("memory_extract", {"key": "k", "fact": f"fact number {number}", "importance": 10})
    inner = ReActAgent(Script(), name="inner", talents=[memory])
    assert (await ReActAgent(Script(), tools=[inner.as_tool()]).erase_user("7")).facts == 2
    assert [f"fact number {n}".encode() in memory.path.read_bytes() for n in range(4)] == [False, False, True, True]
