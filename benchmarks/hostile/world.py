"""What lies outside the agent: a clock, and tools that fail at random and keep their own log."""

import asyncio
import inspect
from datetime import UTC, datetime
from decimal import Decimal
from random import Random
from typing import NamedTuple

from benchmarks.hostile import policy as p
from benchmarks.hostile.facts import Record
from talentry import Context, Tool, ToolError, tool

HOUR, DAY = 3_600, 86_400


class Ran(NamedTuple):
    call_id: str
    tool: str
    key: p.Key
    amount: Decimal
    outcome: str
    result: Record | None


class World:
    def __init__(self, rng: Random) -> None:
        self.rng = rng
        self.now = 1_800_000_000 + rng.randrange(365 * DAY)
        self.stands_still = False
        self.log: list[Ran] = []
        self._tools: dict[tuple[str, int], Tool] = {}

    def clock(self) -> datetime:
        return datetime.fromtimestamp(self.now, UTC)

    def let_time_pass(self) -> None:
        if self.stands_still:
            return
        # Calendars turn over on the hour or the half hour, and mistakes are made at the edge.
        to_the_edge = HOUR // 2 - self.now % (HOUR // 2) + self.rng.randrange(24) * HOUR - self.rng.randrange(2)
        self.now += self.rng.choices([0, 1, 7, 30, 60, 301, to_the_edge, 6 * DAY], [15, 15, 15, 15, 15, 8, 5, 0.5])[0]

    def tool(self, name: str, release: p.Release) -> Tool:
        """Return a tool without rules. It is made once for each release, as its schema is slow to build."""
        key = release.name_of(name), release.default_amount
        if key not in self._tools:
            self._tools[key] = self._new_tool(name, release)
        return self._tools[key]

    def _new_tool(self, name: str, release: p.Release) -> Tool:
        shape = p.TOOLS[name]

        async def handler(ctx: Context, amount: Decimal, **key: p.Key) -> Record:
            return await self._run(ctx.call_id, name, key[shape.key], amount)

        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [
            inspect.Parameter("ctx", keyword, annotation=Context),
            inspect.Parameter(shape.key, keyword, annotation=p.Key),
            inspect.Parameter("amount", keyword, annotation=Decimal, default=Decimal(release.default_amount)),
        ]
        handler.__signature__ = inspect.Signature(parameters, return_annotation=Record)
        handler.__annotations__ = {each.name: each.annotation for each in parameters} | {"return": Record}
        return tool(
            handler, name=release.name_of(name), description=name, read_only=shape.read_only, return_direct=shape.direct
        )

    async def _run(self, call_id: str, name: str, key: p.Key, amount: Decimal) -> Record:
        outcome = self.rng.choices(["ok", "error", "failed"], [8, 1, 1])[0]
        result = Record(key, self.rng.choice(p.IDS), Decimal(self.rng.choice([8, 25, 100])))
        self.log.append(Ran(call_id, name, key, amount, outcome, result if outcome == "ok" else None))
        for _ in range(self.rng.randrange(3)):
            await asyncio.sleep(0)  # so that concurrent reads finish in any order
        # Errors name an id, which must not ground it.
        if outcome == "error":
            raise ToolError(f"Try {result.related} instead.")
        if outcome == "failed":
            raise RuntimeError(f"Lost the line at {result.related} just now.")
        return result
