"""The CPU that a call costs at step 1,000, as a ratio to step 10, for each kind of rule.

    uv run python -m benchmarks.rule_cost

A step is a look-up of a new order and then a guarded write to it. `check` is the write's admission:
validation, rules, and recording its intent. `step` is all that the runtime does from one step to the next.
Each figure is a median: of the steps around it, then of three rounds. Step 10 is taken from a new session right
after step 1,000, so that both meet the machine under the same load. Ratios hold on any machine; times do not.
"""

import asyncio
import time
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from talentry import Interceptor, ReActAgent, Reply, ToolCall, tool
from talentry import rules as r

EARLY, LATE, AROUND = 10, 1_000, 7
ROUNDS = 3
PLENTY = 10**9

RULES = {
    "no rule": None,
    "after": r.after("look", same="order"),
    "after, all options": r.after(
        "look", same="order", where=lambda found, args: args["amount"] <= found["total"], within=600, stale_after="pay"
    ),
    "never_after": r.never_after("close", same="order"),
    "at_most, run": r.at_most(PLENTY, scope="run"),
    "at_most, sum": r.at_most(PLENTY, of="amount", scope="session"),
    "at_most, store": r.at_most(1, per="order", scope="store"),
    "only_if, result": r.only_if(lambda args, ctx: ctx.calls.result("look", order=args["order"]) is not None),
    "only_if, all": r.only_if(lambda args, ctx: len(ctx.calls.all("look")) > 0),
    "grounded": r.grounded("order"),
    "approval": r.approval(when=lambda args: args["amount"] > PLENTY),
    "before_answer": r.before_answer("look"),
    "before_answer, piling up": r.before_answer("close", same="order"),
    "shadow": r.shadow(r.at_most(1, scope="session")),
}


async def look(order: str) -> dict:
    return {"total": 100, "next": f"A-{int(order[2:]) + 1}"}


async def pay(order: str, amount: int) -> None: ...


async def close(order: str) -> None: ...


class Worker(Interceptor):
    """The model and the stopwatch in one."""

    def __init__(self, steps: int, across_turns: bool) -> None:
        self.starts: list[int] = []
        self.checks: list[int] = []
        self._replies = self._script(steps, across_turns)

    def _script(self, steps: int, across_turns: bool) -> Iterator[Reply]:
        for step in range(steps):
            self.starts.append(time.thread_time_ns())
            yield Reply.of("", ToolCall("look", {"order": f"A-{step}"}))
            yield Reply.of("", ToolCall("pay", {"order": f"A-{step}", "amount": 1}))
            if across_turns or step == steps - 1:
                yield Reply.of("Done.")

    async def reply(self, request, on_delta=None) -> Reply:
        return next(self._replies)

    async def on_tool(self, call, ctx, proceed):
        began = time.thread_time_ns()
        result = await proceed(call)
        if call.name == "pay":
            self.checks.append(time.thread_time_ns() - began)
        return result


async def measure(rule: r.Rule | None, at: int, across_turns: bool) -> list[float]:
    """Nanoseconds of CPU for a check and for a step, around step `at` of a new session."""
    steps = at + AROUND + 2
    worker = Worker(steps, across_turns)
    tools = [tool(look, read_only=True), tool(pay, rules=[rule] if rule else []), close]
    # A turn ends with the script's answer, whether or not a duty sends that back.
    max_steps = 3 if across_turns else 2 * steps + 1
    # Without compaction, so that step 1,000 has all of the history behind it.
    agent = ReActAgent(worker, tools=tools, interceptors=[worker], max_steps=max_steps, compaction=None)
    for _ in range(steps if across_turns else 1):
        await agent.run("Pay from A-0 on.", session="long")
    if len(worker.checks) != steps:
        raise RuntimeError(f"Only {len(worker.checks)} of {steps} writes ran, so the figures would mean nothing.")
    whole_steps = [later - earlier for earlier, later in pairwise(worker.starts)]
    return [median(costs[at - AROUND : at + AROUND + 1]) for costs in (worker.checks, whole_steps)]


async def compared(rule: r.Rule | None, across_turns: bool) -> list[str]:
    rounds = [[await measure(rule, at, across_turns) for at in (LATE, EARLY)] for _ in range(ROUNDS)]
    cells = []
    for column in range(2):
        ratio = median(late[column] / early[column] for late, early in rounds)
        cells.append(f"{ratio:.2f}x of {median(early[column] for _, early in rounds) / 1000:4.0f} us")
    return cells


async def main() -> None:
    columns = ["check, one run", "step, one run", "check, turns", "step, turns"]
    print(f"{'':26}" + "".join(f"{column:>20}" for column in columns))
    for name, rule in RULES.items():
        cells = [*await compared(rule, across_turns=False), *await compared(rule, across_turns=True)]
        print(f"{name:26}" + "".join(f"{cell:>20}" for cell in cells))


if __name__ == "__main__":
    asyncio.run(main())
