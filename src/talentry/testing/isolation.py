"""Running a user's agent unchanged, but on another model, with its own store, and with automatic decisions."""

import copy
import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from talentry.agents.agent import Agent
from talentry.agents.chat import AnyModel, as_chat_model
from talentry.providers.model_override import override_models
from talentry.providers.retrying import WithOwnOptions
from talentry.stores import MemoryStore
from talentry.trace.events import Approver
from talentry.trace.run import Approve, Decision, Pending, Reject, Run

ApprovalPolicy: TypeAlias = bool | Callable[[Pending], bool]


def use_model(model: AnyModel) -> AbstractContextManager[None]:
    """Replace every model with this one within the block, also in nested agents and teams."""
    setup = as_chat_model(model).setup()
    replacement = WithOwnOptions(setup.model, setup.options)
    return override_models(lambda _, request, on_delta: replacement.reply(request, on_delta))


def with_own_store(agent: Agent) -> Agent:
    """Return a copy of the agent whose runs stay out of the real store, and use up none of its limits."""
    if not isinstance(agent, Agent):
        raise TypeError(f"This takes an agent, not {agent!r}.")
    isolated = copy.copy(agent)
    isolated.store = MemoryStore()
    return isolated


async def resume_with_decisions(agent: Agent, run: Run, decide: Callable[[Pending], Decision | None], deps: Any) -> Run:
    """Resume the run for as long as `decide` returns a decision for one of its pending calls.

    Where it matters who approves, each round has another approver, who has the roles that are needed.
    """
    rounds = itertools.count(1)
    while decisions := [decision for pending in run.pending if (decision := decide(pending))]:
        needs = [need for pending in run.pending for need in pending.needs if need.is_restricted]
        by = (
            Approver(f"test approver {next(rounds)}", sorted({role for n in needs for role in n.by})) if needs else None
        )
        if by and (own := [d for d in decisions if any(p.id == d.id and p.is_for_the_user for p in run.pending)]):
            decisions, by = own, None
        run = await agent.resume(run.id, decisions=decisions, by=by, deps=deps)
    return run


def approval_decision(pending: Pending, approve: ApprovalPolicy) -> Decision:
    return Approve(pending.id) if (approve(pending) if callable(approve) else approve) else Reject(pending.id)
