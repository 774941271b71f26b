"""The agent behind version-1.sql. Once a release has shipped the format, that file never changes.

Until then: python -m tests.stores.version_1
"""

import asyncio
import contextlib
import sqlite3
import tempfile
from pathlib import Path

from talentry import Answer, Compaction, Media, Message, OutageError, ReActAgent, TeamAgent, tool
from talentry.rules import before_answer, only_if, shadow
from tests.support import Refunds, Script, call, look, refund

DUMP = Path(__file__).with_name("version-1.sql")


async def slow():
    await asyncio.sleep(60)


def agent_on(url, parent_steps=(), child_steps=()):
    talent = Refunds()
    clerk = ReActAgent(Script(*child_steps), name="clerk", talents=[talent])
    tools = [
        clerk.as_tool(),
        tool(slow, timeout=0.01),
        tool(lambda: [Media("image/png", data=b"\x89PNG")], name="photo", read_only=True),
        tool(lambda: "sent", name="mail", rules=[before_answer("photo"), shadow(only_if(lambda args, ctx: False))]),
    ]
    options = {"planning": True, "compaction": Compaction("trim", max_messages=12), "store": url}
    return ReActAgent(Script(*parent_steps), name="desk", tools=tools, **options), talent


async def record(path):
    plan, give_up = call("make_plan", steps=["Mail", "Rest"]), call("revise_plan", steps=[], reason="Enough.")
    first = [
        plan,
        call("mail"),
        "early",
        call("photo"),
        call("nope"),
        call("ask_user", question="Which?"),
        give_up,
        "杭州",
    ]
    later = [call("clerk", task="Refund A and B"), call("slow")]
    agent, _ = agent_on(
        f"sqlite:///{path}", first + later, [look("A"), refund("A", "5.10"), look("B"), refund("B", 200)]
    )
    with contextlib.closing(agent.store):
        run = await agent.run(
            [Message.user("Hello", Media("text/plain", data=b"hi"))], session="s", attrs={"user": "u"}
        )
        await agent.resume(run.id, decisions=[Answer(run.pending[0].id, "That one")], by="operator")
        await agent.run("Refund", session="s", attrs={"user": "u"})
        await agent.run("Be slow")
        shaky = ReActAgent(Script(OutageError("down")), name="shaky")
        team = TeamAgent(members=[shaky], protocol="sequential", store=agent.store)
        await team.resume((await team.run("Go")).id)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(record(f"{folder}/runs.db"))
        with contextlib.closing(sqlite3.connect(f"{folder}/runs.db")) as db:
            DUMP.write_text("\n".join(db.iterdump()) + "\n", encoding="utf-8")
