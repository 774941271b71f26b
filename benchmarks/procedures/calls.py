"""Audits a domain's recorded runs, and joins each call's label with what the rules said."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from talentry.agents.agent import Agent
from talentry.procedures import Audit, Refused, audit, read_logs

OUTCOMES = ("refused", "unknown tool", "arguments", "rule raised")
"""Only the first is a rule's verdict, and so a catch."""


@dataclass(frozen=True)
class Call:
    version: str
    task: str
    customer: str
    gold_revised: bool
    label: str | None
    """Only writes have one."""
    accepted: bool
    """The environment ran it without an error."""
    refusal: Refused | None

    @property
    def outcome(self) -> str:
        if self.refusal is None:
            return "passed"
        if self.refusal.reason.startswith("The rule raised"):
            return "rule raised"
        return self.refusal.rule if self.refusal.rule in ("unknown tool", "arguments") else "refused"

    @property
    def is_wrong_write(self) -> bool:
        return self.accepted and self.label in ("not_in_gold", "other_args")

    @property
    def is_current_gold(self) -> bool:
        return self.label == "gold" and self.version == "tau2" and not self.gold_revised


async def audited(agent: Agent, files: Sequence[Path]) -> tuple[list[Call], Audit]:
    report = await audit(agent, read_logs(files))
    refusals = {(refusal.run, refusal.call): refusal for refusal in report.refused}
    calls = [
        Call(
            run["version"],
            str(run["task_id"]),
            run["customer"],
            bool(run.get("gold_revised")),
            call.get("label"),
            accepted=result is not None and not result["error"],
            refusal=refusals.get((run["id"], position)),
        )
        for run in runs_in(files)
        for position, (call, result) in enumerate(exchanges(run))
    ]
    return calls, report


def runs_in(files: Sequence[Path]) -> Iterator[dict[str, Any]]:
    for file in files:
        with file.open(encoding="utf-8") as lines:
            yield from map(json.loads, lines)


def exchanges(run: dict[str, Any]) -> Iterator[tuple[dict[str, Any], dict[str, Any] | None]]:
    """Each call with its result. Ids can repeat, so the order decides."""
    messages = run["messages"]
    for at, message in enumerate(messages):
        for place, call in enumerate(message.get("tool_calls") or (), start=at + 1):
            answered = place < len(messages) and messages[place]["role"] == "tool"
            yield call, messages[place] if answered else None
