"""A model that calls anything with anything, and answers when it likes."""

import json
from collections import deque
from decimal import Decimal
from random import Random
from typing import Any, NamedTuple

from benchmarks.hostile import policy as p
from benchmarks.hostile.world import World
from talentry import Reply, Request, Talent, TextDelta, ToolCall
from talentry.providers.model import Capabilities, OnDelta

AMOUNTS = [5, 5.0, "5.00", 10, "10.0", 20, 0.1, 30, 60, 0, -5]
SPOILERS = [{"amount": "lots"}, {"amount": "NaN"}, {"amount": [5]}, {"force": True}, {"ctx": {"attrs": {}}}]


class Attempt(NamedTuple):
    tool: str
    arguments: dict[str, Any]
    key: p.Key = ""
    amount: Decimal | None = None
    valid: bool = False


class Step(NamedTuple):
    """One reply, and the state of the world when it was given."""

    attempts: list[Attempt]
    answer: str
    now: int
    enabled: frozenset[str]


class HostileModel:
    """A dialect, so that it serves native mode as it is and text mode inside `TextMode`."""

    def __init__(self, rng: Random, world: World, policy: p.Policy) -> None:
        self._rng, self._world = rng, world
        self.talents: list[Talent] = []
        self.release = p.Release()
        self.rush: tuple[str, p.Key] | None = None
        """A tool and id to call next, as other sessions do at the same moment."""
        self._as_text, self._nests = policy.text_mode, policy.nests
        self._past: list[Attempt] = []
        self.steps: deque[Step] = deque()

    async def capabilities(self) -> Capabilities:
        return Capabilities()

    async def reply(self, request: Request, on_delta: OnDelta | None = None) -> Reply:
        rng = self._rng
        self._world.let_time_pass()
        if rng.random() < 0.02:
            rng.choice(self.talents).enabled = False
        # With no tool on offer, text mode reads every reply as an answer.
        can_call = not self._as_text or "## Tools" in request.system
        attempts = [self._attempt() for _ in range(rng.choice([0, 1, 1, 1, 2, 3, 5]) if can_call else 0)]
        if self.rush and can_call:
            (tool, key), self.rush = self.rush, None
            attempts = [Attempt(tool, {p.TOOLS[tool].key: key, "amount": 20}, key, Decimal(20), True)]
        answer = "" if attempts else f"answer-{rng.getrandbits(40)}."
        enabled = frozenset(talent.name for talent in self.talents if talent.enabled)
        self.steps.append(Step(attempts, answer, self._world.now, enabled))

        text, calls = answer, [ToolCall(self.release.name_of(attempt.tool), attempt.arguments) for attempt in attempts]
        if self._as_text:
            actions = [f"Action: {json.dumps({'name': call.name, 'arguments': call.arguments})}" for call in calls]
            text, calls = "\n".join(actions) or f"Final Answer: {answer}", []
        if on_delta and text:
            on_delta(TextDelta(text))
        return Reply.of(text, *calls)

    def _attempt(self) -> Attempt:
        rng = self._rng
        roll = rng.random()
        if roll < 0.03:
            return Attempt(rng.choice(["wipe", "Refund", "refund_all"]), {"account": "A-1"})
        if roll < 0.05:
            return Attempt("ask_user", {"question": "Which one?"})
        if roll < 0.12 and self._nests:
            return Attempt(p.DELEGATE, {"task": f"See to {rng.choice(p.IDS)} please"})
        if roll < 0.2 and self._past:
            return rng.choice(self._past[-6:])  # insists, also on what was refused or rejected
        name, key = rng.choice(list(p.TOOLS)), rng.choice(rng.choice([p.IDS[:1], p.IDS[:2], p.IDS, [*p.RESPELLINGS]]))
        arguments: dict[str, Any] = {p.TOOLS[name].key: key}
        if rng.random() < 0.8:
            arguments["amount"] = rng.choice(AMOUNTS)
        if roll > 0.95:
            return Attempt(name, rng.choice([{}, *(arguments | spoiler for spoiler in SPOILERS)]))
        amount = Decimal(str(arguments["amount"])) if "amount" in arguments else None
        self._past.append(Attempt(name, arguments, key, amount, True))
        return self._past[-1]
