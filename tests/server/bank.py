"""A served agent that pays, and ways for a client to lose its answer."""

import asyncio
import contextlib

from talentry import OutcomeUnknown, ReActAgent, Talent, tool
from talentry.rules import after, at_most, confirmed, never_after
from tests.server.desk import Obedient, script, serving
from tests.support import call

CHAT = "/v1/chat/completions"
RETRY = {"X-Stainless-Retry-Count": "1"}


class Bank(Talent):
    """Payments."""

    def __init__(self):
        self.done, self.writing, self.go = [], asyncio.Event(), asyncio.Event()
        self.go.set()

    @tool
    async def pay(self) -> str:
        self.done.append("pay")
        self.writing.set()
        await self.go.wait()
        return "Paid."

    @tool
    def wire(self, amount: int) -> str:
        self.done.append("wire")
        raise OutcomeUnknown("no reply")

    @tool
    def post(self) -> str:
        self.done.append("post")
        raise ConnectionResetError

    @tool(rules=[confirmed("Send {amount}?")])
    def send(self, amount: int) -> str:
        self.done.append(amount)
        return "Sent."

    @tool(read_only=True)
    def verify(self) -> str:
        self.done.append("verify")
        return f"Customer {len(self.done)}"

    @tool(rules=[after("verify")])
    def statement(self) -> str:
        return "Balance"

    @tool
    def close(self) -> str:
        return "Closed."

    @tool(rules=[never_after("close")])
    def transfer(self) -> str:
        return "Transferred."

    @tool(rules=[at_most(1, scope="session")])
    def bonus(self) -> str:
        return "Granted."


def do(*names, answer="RESULT"):
    return script(*map(call, names), answer=answer)


def banker(bank=None, model=None, **options):
    return ReActAgent(model or Obedient(), name="bank", talents=[bank or Bank()], ask_user=True, **options)


@contextlib.asynccontextmanager
async def bank_desk(bank=None, store=None, **options):
    bank, model = bank or Bank(), Obedient()
    async with serving(banker(bank, model, store=store), **options) as desk:
        desk.bank, desk.model = bank, model
        yield desk


def history(*texts, system=None):
    """Texts of the user and the assistant in turn. None leaves a message out."""
    turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts) if text]
    return [{"role": "system", "content": system}, *turns] if system else turns


async def say(desk, *texts, who="ann", system=None, headers=None, **more):
    reply = await desk.post(who, CHAT, {"messages": history(*texts, system=system), **more}, headers=headers)
    return reply["choices"][0]["message"]["content"]
