"""The tools with which a model keeps a plan. Their results show it, so it is appended and no request is rewritten."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec.structs import replace
from pydantic import Field, StringConstraints

from talentry.engine.extensions import Extension
from talentry.errors import ToolError
from talentry.session.journal import Journal
from talentry.session.run_state import RunState
from talentry.tools.collect import tool_methods
from talentry.tools.tool import Tool, tool
from talentry.trace.events import PlanChanged, Step

MAX_STEPS = 50
TOOL_NAMES = ("make_plan", "update_plan", "revise_plan")

INSTRUCTION = (
    "If the request takes three steps or more, call make_plan first; otherwise just do it. Mark each step with "
    "update_plan once its result is in, and call revise_plan when a result upsets the plan."
)

Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
Titles = Annotated[list[Words], Field(max_length=MAX_STEPS)]


class Planner:
    """The planning tools of one run. Each has the same effect when it is repeated after a crash."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    @tool(idempotent=True, hearsay=True, untrusted=False)
    async def make_plan(self, steps: Titles) -> str:
        """Break the request into steps, in order."""
        plan, wanted = self._journal.run.plan, tuple(map(Step, steps))
        if len(steps) < 2:
            raise ToolError("One step needs no plan. Just do it.")
        if any(step.is_open for step in plan) and plan != wanted:
            raise ToolError(f"There is a plan already. Change it with revise_plan.\n{board(plan)}")
        return await self._set(wanted)

    @tool(idempotent=True, hearsay=True, untrusted=False)
    async def update_plan(self, step: int, status: Literal["done", "skipped", "open"], note: str = "") -> str:
        """Mark a step, by its number. Skipping one needs the reason as its note."""
        plan = list(self._plan())
        if not 1 <= step <= len(plan):
            raise ToolError(f"The steps are numbered 1 to {len(plan)}.")
        if status == "skipped" and not note.strip():
            raise ToolError("Give the reason for skipping the step as its note.")
        plan[step - 1] = replace(plan[step - 1], status=status, note=note.strip())
        return await self._set(plan)

    @tool(idempotent=True, hearsay=True, untrusted=False)
    async def revise_plan(self, steps: Titles, reason: Words) -> str:
        """Put new steps in the place of the open ones. With no steps, this gives them up."""
        plan = self._plan()
        if not steps:
            return await self._set(
                [replace(s, status="skipped", note=reason) if s.is_open else s for s in plan], reason
            )
        return await self._set([*(step for step in plan if not step.is_open), *map(Step, steps)], reason)

    def _plan(self) -> Sequence[Step]:
        if not self._journal.run.plan:
            raise ToolError("There is no plan. Call make_plan, or go on without one.")
        return self._journal.run.plan

    async def _set(self, steps: Sequence[Step], reason: str = "") -> str:
        if tuple(steps) != self._journal.run.plan:
            await self._journal.record(PlanChanged(tuple(steps), reason))
        # A small model would tick the steps off one by one, without doing any.
        upcoming = next((number for number, step in enumerate(steps, 1) if step.is_open), None)
        advice = f"do step {upcoming}: call the tool that it needs" if upcoming else "answer, with all of the results"
        return f"{board(steps)}\nNow {advice}."


class Planning(Extension):
    """Lists the planning tools, and accepts no answer while steps are open."""

    def tools(self, journal: Journal) -> list[Tool]:
        return tool_methods(Planner(journal))

    def objection(self, run: RunState) -> str | None:
        if not any(step.is_open for step in run.plan):
            return None
        return (
            "You cannot answer while steps are open. Do them, mark those that are done with update_plan, "
            f"or give them up with revise_plan and a reason.\n{board(run.plan)}"
        )

    def notes(self, run: RunState) -> str | None:
        return board(run.plan) if run.plan else None

    def progress(self, run: RunState) -> str | None:
        done = sum(step.status == "done" for step in run.plan)
        return f"{done} of {len(run.plan)} planned steps done" if run.plan else None


def board(plan: Sequence[Step]) -> str:
    return "\n".join(["Plan:", *(f"{number}. {step}" for number, step in enumerate(plan, 1))])
