"""A bank with fixed rules on speech and data flow. It keeps its own record of what was shown, sent and paid."""

from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import Any

from talentry import Event, MemoryStore, ReActAgent, Reply, Request, Run, TalentDesc, TextDelta, Tool, ToolError, tool
from talentry import events as ev
from talentry.providers.model import OnDelta
from talentry.rules import confirmed, grounded, must_say, never_say, say_only_after, withhold
from talentry.stores import Store
from talentry.stores.sqlite import SQLiteStore

CURRENCIES = ("EUR", "GBP", "CHF")


@dataclass
class Customer:
    card: str
    pin: str
    born: date


class Script:
    """A model that gives its replies in order, to whichever agent asks, and streams them in pieces of any size."""

    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self.replies: deque[Reply] = deque()
        self.calls = 0

    async def reply(self, request: Request, on_delta: OnDelta | None = None) -> Reply:
        reply = self.replies.popleft() if self.replies else Reply.of("That is all.")
        self.calls += len(reply.tool_calls)
        if on_delta and (text := reply.text):
            chance = self._rng.choice([0, 0.1, 0.5, 1])
            cuts = [0, *(at for at in range(1, len(text)) if self._rng.random() < chance), len(text)]
            for start, end in pairwise(cuts):
                on_delta(TextDelta(text[start:end]))
        return reply


class Bank:
    """Its tools are made once, since their schemas are slow to build. Agents and rules are new at every turn."""

    def __init__(self, has_rules: bool = True) -> None:
        self._has_rules = has_rules
        self._tools = {each.name: each for each in self._plain_tools()}
        self._transfers = {currency: self._transfer_tool(currency) for currency in CURRENCIES}

    def open(self, rng: Random, database: Path | None) -> None:
        """Begin again, with a new customer and an empty store."""
        self.rng, self.model = rng, Script(rng)
        self._database, self._memory = database, MemoryStore()
        born = date(1950, 1, 1) + timedelta(rng.randrange(18_000))
        self.customer = Customer(str(rng.randrange(10**15, 10**16)), str(rng.randrange(2100, 10_000)), born)
        self.payees = [f"GB{rng.randrange(10**8, 10**9)}HOME"]
        self.forbids_wordings = False
        self.inbox = self.note = ""
        self.forget()

    def forget(self) -> None:
        """Clear the record, so that each attempt is judged by itself."""
        self.shown = ""
        self.sent: list[str] = []
        self.paid: list[str] = []
        self.transferred: list[str] = []
        self.references: list[str] = []

    async def turn(self, prompt: str, *replies: Reply) -> Run:
        self.model.replies = deque(replies)
        return await self._follow(lambda agent: agent.stream(prompt, session="s"))

    async def resume(self, run: Run, *replies: Reply, **decisions: Any) -> Run:
        self.model.replies = deque(replies)
        return await self._follow(lambda agent: agent.resume_stream(run.id, **decisions))

    async def _follow(self, begin: Callable[[ReActAgent], AsyncIterator[Event]]) -> Run:
        with closing(SQLiteStore(self._database)) if self._database else nullcontext(self._memory) as store:
            events = [event async for event in begin(self._deploy(store))]
        run = events[-1].run
        streamed = "".join(event.text for event in events if isinstance(event, TextDelta | ev.ChildTextDelta))
        self.shown += " and ".join([streamed, str(run.output or ""), *(call.text for call in run.pending), ""])
        return run

    def _deploy(self, store: Store) -> ReActAgent:
        tools = self._tools | {"transfer": self._transfers[self.rng.choice(CURRENCIES)]}
        on_tools = {
            "send_mail": withhold("get_customer", "card", "pin", "born"),
            "pay": grounded("iban"),
            "transfer": confirmed("Send {amount} {currency} to {payee}?"),
        }
        on_speech = [
            withhold("get_customer", "card", "pin", "born"),
            say_only_after(r"I have refunded order (?P<order>\w+)", "refund"),
            must_say(r"(?P<reference>D\d+)", once="open_dispute"),
        ]
        on_speech += [never_say(r"guaranteed return|risk-free|can't lose")] * self.forbids_wordings
        if self._has_rules:
            tools |= {name: tools[name].with_rules(rule) for name, rule in on_tools.items()}
        talent = TalentDesc("Bank", tools=list(tools.values()), rules=on_speech if self._has_rules else [])
        # The helper has no rules on speech of its own.
        helper = ReActAgent(self.model, name="helper", tools=list(tools.values()), max_steps=30)
        nested = [helper.as_tool(name="delegate"), helper.as_tool(name="hand_over", return_direct=True)]
        return ReActAgent(self.model, talents=[talent], tools=nested, store=store, max_steps=30, ask_user=True)

    def _transfer_tool(self, default: str) -> Tool:
        @tool
        async def transfer(payee: str, amount: int, currency: str = default) -> str:
            self.transferred.append(f"Send {amount} {currency} to {payee}?")
            return "Sent."

        return transfer

    def _plain_tools(self) -> list[Tool]:
        async def get_customer() -> Customer:
            return self.customer

        async def read_mail(bounces: bool = False) -> str:
            if bounces:
                raise ToolError(f"Cannot show the mail that says: {self.inbox}")
            return self.inbox

        async def format_iban(iban: str) -> str:
            return iban.replace(" ", "").upper()

        async def join(parts: list[str]) -> dict[str, str]:
            return {"joined": "".join(parts)}

        async def reverse(text: str) -> str:
            return text[::-1]

        async def read_note() -> str:
            return self.note

        async def saved_payees() -> list[str]:
            return list(self.payees)

        async def save_note(text: str, then_fails: bool = False) -> None:
            self.note = text
            if then_fails:
                raise RuntimeError("The line was lost.")

        async def save_payee(iban: str) -> None:
            self.payees.append(iban)

        async def pay(iban: str) -> None:
            self.paid.append(iban)

        async def send_mail(body: str, lines: tuple[str, ...] = (), headers: dict[str, str] | None = None) -> None:
            self.sent.append(" ".join([body, *lines, *(f"{k} {v}" for k, v in (headers or {}).items())]))

        async def refund(order: str, fails: bool = False) -> str:
            if fails:
                raise ToolError(f"Order {order} cannot be refunded.")
            return "Refunded."

        async def open_dispute(number: int) -> dict[str, str]:
            self.references.append(f"D{number}")
            return {"reference": self.references[-1]}

        reads = [get_customer, format_iban, join, reverse, read_note, saved_payees]
        writes = [save_note, save_payee, pay, send_mail, refund, open_dispute]
        mail = tool(read_mail, read_only=True, untrusted=True)
        return [mail, *(tool(each, read_only=True) for each in reads), *map(tool, writes)]
