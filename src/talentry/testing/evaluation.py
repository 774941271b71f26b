"""Evaluations: k trials of each case, and a report of the agent's reliability, cost and latency."""

import asyncio
import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeAlias

import msgspec

from talentry._support import MaybeAwaitable, described, resolved
from talentry.agents.agent import Agent
from talentry.agents.chat import AnyModel
from talentry.errors import AuthenticationError, DefinitionError, ModelError, ModelUnavailableError, QuotaError
from talentry.messages import Usage
from talentry.testing.assertions import Unmet
from talentry.testing.cases import Case
from talentry.testing.isolation import approval_decision, resume_with_decisions, use_model, with_own_store
from talentry.testing.known_tools import KnownTools, load_gateways
from talentry.trace import events as ev
from talentry.trace.run import Answer, Decision, Pending, Run

AgentSource: TypeAlias = Agent | Callable[[], MaybeAwaitable[Agent]]


@dataclass(frozen=True, slots=True)
class Trial:
    case: str
    failure: str | None
    """The first expectation that was not met, or the provider's error."""
    is_error: bool
    refusals: Counter[str]
    """The number of refusals by each rule."""
    usage: Usage
    seconds: float


@dataclass(frozen=True)
class Report:
    k: int
    cases: dict[str, list[Trial]]
    """The k trials of each case, by its id."""

    @property
    def trials(self) -> list[Trial]:
        return [trial for trials in self.cases.values() for trial in trials]

    def pass_hat(self, k: int | None = None) -> float:
        """Return pass^k: the chance that k trials of a case all pass, as a mean over the cases."""
        k = self.k if k is None else k
        if not 1 <= k <= self.k:
            raise ValueError(f"With {self.k} trials of each case, k is between 1 and {self.k}.")
        passes = (sum(trial.failure is None for trial in trials) for trials in self.cases.values())
        return fmean(math.comb(passed, k) / math.comb(self.k, k) for passed in passes)

    @property
    def refusals(self) -> Counter[str]:
        return sum((trial.refusals for trial in self.trials), Counter())

    @property
    def usage(self) -> Usage:
        return sum((trial.usage for trial in self.trials), Usage())

    def latency(self, quantile: float) -> float:
        """Return a quantile of the trials' durations in seconds, by nearest rank."""
        seconds = sorted(trial.seconds for trial in self.trials)
        return seconds[max(0, math.ceil(quantile * len(seconds)) - 1)]

    def to_dict(self) -> dict[str, Any]:
        return {
            "k": self.k,
            "pass^k": {str(k): self.pass_hat(k) for k in range(1, self.k + 1)},
            "errors": sum(trial.is_error for trial in self.trials),
            "refusals": dict(self.refusals.most_common()),
            "usage": msgspec.structs.asdict(self.usage),
            "latency": {"p50": self.latency(0.5), "p95": self.latency(0.95)},
            "trials": msgspec.to_builtins(self.trials, enc_hook=dict),
        }


async def evaluate(
    agent: AgentSource,
    cases: Sequence[Case],
    *,
    k: int = 3,
    model: AnyModel | None = None,
    deps: Any = None,
    concurrency: int = 1,
    on_trial: Callable[[Trial], object] = lambda trial: None,
) -> Report:
    """Run each case k times, each trial with a new, empty store. The tools really run.

    Args:
        agent: Or a function that makes one for each trial, so that no trial meets what another has changed.
        model: Takes the place of all the agent's own.
    """
    by_id = {str(case.id) or f"#{number}": case for number, case in enumerate(cases, 1)}
    if k < 1 or concurrency < 1 or not cases or len(by_id) < len(cases):
        raise ValueError("An evaluation needs cases with different ids, and a k and a concurrency of at least 1.")
    report = Report(k, {name: [] for name in by_id})
    queue = (name for name in by_id for _ in range(k))
    names_checked = False

    async def work() -> None:
        nonlocal names_checked
        for name in queue:
            fresh = with_own_store(await resolved(agent()) if callable(agent) else agent)
            if not names_checked:
                await _check_names(fresh, by_id)
                names_checked = True
            report.cases[name].append(trial := await _run_trial(fresh, name, by_id[name], deps))
            on_trial(trial)

    with contextlib.nullcontext() if model is None else use_model(model):
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(min(concurrency, k * len(cases))):
                    workers.create_task(work())
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
    return report


async def _run_trial(agent: Agent, name: str, case: Case, deps: Any) -> Trial:
    def decide(pending: Pending) -> Decision | None:
        if pending.kind in ("approval", "confirmation") and case.approve is not None:
            return approval_decision(pending, case.approve)
        return None

    runs: list[Run] = []
    failure, began = None, time.perf_counter()
    try:
        for text in case.turns:
            if runs and runs[-1].pending and runs[-1].pending[0].kind == "question":
                run = await agent.resume(runs[-1].id, decisions=[Answer(runs.pop().pending[0].id, text)], deps=deps)
            else:
                run = await agent.run(text, attrs=case.attrs, deps=deps, session="trial")
                runs = [earlier for earlier in runs if earlier.id != run.id]  # a yes goes on with an earlier run
            runs.append(await resume_with_decisions(agent, run, decide, deps))
    except (AuthenticationError, QuotaError, ModelUnavailableError):
        raise  # every other trial would end the same way
    except ModelError as error:
        failure, runs = described(error), await agent.runs()
    seconds, is_error = time.perf_counter() - began, failure is not None
    if not is_error:
        try:
            case.check(runs)
        except Unmet as unmet:
            failure = unmet.finding
    refusals = Counter(event.rule for run in runs for event in run.trace.of(ev.CallRefused))
    return Trial(name, failure, is_error, refusals, sum((run.usage for run in runs), Usage()), seconds)


async def _check_names(agent: Agent, cases: dict[str, Case]) -> None:
    """Check the names under each case's `never`: a misspelt one would pass every trial."""
    await load_gateways(agent)
    known_tools = KnownTools(agent)
    for case_id, case in cases.items():
        try:
            for expected in case.never:
                known_tools.check(expected)
        except DefinitionError as error:
            raise DefinitionError(f"Case {case_id}: {error}") from None
