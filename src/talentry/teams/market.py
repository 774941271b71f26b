"""The protocol that routes by past success and cost."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from talentry._support import MaybeAwaitable, resolved
from talentry.messages import Usage
from talentry.teams.protocol import Assignment, Finish, Move, Stop, TeamProtocol
from talentry.teams.state import Report, TeamState


@dataclass(frozen=True)
class Record:
    """What a member has done in the session."""

    member: str
    runs: int
    successes: int
    usage: Usage
    seconds: float


@dataclass(frozen=True)
class Market(TeamProtocol):
    """A protocol for members that can do the same work. If the best fails before any write, the next best tries.

    Args:
        scorer: Ranks the members. By default each is tried once, and then ranked by its successes for its cost.
        accepts: Whether an output counts as a success. It is asked again at later steps, so keep it quick.
    """

    scorer: Callable[[Record, TeamState], MaybeAwaitable[float]] | None = None
    accepts: Callable[[Report], bool] | None = None

    async def next(self, team: TeamState) -> Move:
        last = team.reports[-1] if team.reports else None
        if last and self._succeeded(last):
            return Finish(last.output)
        left = [name for name in team.members if all(name != report.member for report in team.reports)]
        if last and (last.had_effect or not left):
            return Stop(f"the output of {last.member} was not accepted") if last.ok else Stop.after(last)
        records = {name: self._record(name, team) for name in team.members}
        scores = {
            name: await resolved(self.scorer(records[name], team)) if self.scorer else _score(records[name], records)
            for name in left
        }
        return Assignment(max(left, key=scores.__getitem__), team.brief())

    def _succeeded(self, report: Report) -> bool:
        return report.ok and (self.accepts is None or self.accepts(report))

    def _record(self, name: str, team: TeamState) -> Record:
        reports = [report for report in team.earlier if report.member == name]
        usage, seconds = sum((r.usage for r in reports), Usage()), sum(r.seconds for r in reports)
        return Record(name, len(reports), sum(map(self._succeeded, reports)), usage, seconds)


def _score(record: Record, records: dict[str, Record]) -> float:
    if not record.runs:
        return math.inf
    tried = [other for other in records.values() if other.runs]
    priced = all(other.usage.cost is not None for other in tried)
    costs = {r.member: ((r.usage.cost or 0) if priced else r.usage.total_tokens) / r.runs for r in tried}
    # Against the mean, and never free: a member that fails at no cost must not stay on top.
    cost = 0.5 + costs[record.member] / (sum(costs.values()) / len(costs) or 1)
    return (record.successes + 0.1) / (record.runs + 0.2) / cost
