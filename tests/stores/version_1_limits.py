"""The agent behind version-1-limits.sql, which release 0.1.0 wrote by running this file. That dump never changes."""

import asyncio
import contextlib
import sqlite3
import tempfile
from pathlib import Path

from talentry import ReActAgent, tool
from talentry.rules import approval, at_most
from talentry.testing import ScriptedModel, call

DUMP = Path(__file__).with_name("version-1-limits.sql")
ANN = {"user": "Ann", "tenant": "bank"}


def agent_on(store, *steps, rules=(), **options):
    def pay(payee: str, amount: float):
        paid.append(amount)

    paid = []
    limit = at_most(1000, of="amount", per_attr="user", scope="store", **options)
    tools = [
        tool(pay, rules=[limit, approval(when=lambda args: args["amount"] > 200), *rules]),
        tool(lambda payee: "added", name="add_payee"),
    ]
    return ReActAgent(ScriptedModel(*steps, then="done"), name="desk", tools=tools, store=store), paid


async def record(url):
    """Ann adds a payee and pays 100.1, and her payments of 300 and 400 wait. That leaves her 199.9."""
    sessions = {
        "added": call("add_payee", payee="Bo"),
        "paid": call("pay", payee="Cy", amount=100.1),
        "first": call("pay", payee="Cy", amount=300),
        "second": call("pay", payee="Cy", amount=400),
    }
    for session, step in sessions.items():
        agent, _ = agent_on(url, step)
        with contextlib.closing(agent.store):
            await agent.run("Go", session=session, attrs=ANN)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(record(f"sqlite:///{folder}/runs.db"))
        with contextlib.closing(sqlite3.connect(f"{folder}/runs.db")) as db:
            DUMP.write_text("\n".join(db.iterdump()) + "\n", encoding="utf-8")
