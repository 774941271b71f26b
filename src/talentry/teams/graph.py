"""The protocol that follows the user's own edges, with conditions, fan-out, join and bounded loops."""

import graphlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass

from talentry._support import MaybeAwaitable, names, resolved
from talentry.errors import DefinitionError
from talentry.teams.protocol import Assignment, Finish, Move, Stop, TeamProtocol, check_members
from talentry.teams.state import Report, TeamState


@dataclass(frozen=True)
class Edge:
    """An edge between members. Several targets fan out. Several sources join, waiting for each that may still run.

    Args:
        when: Gets the latest report of each source that has run.
        at_most: How often the edge may be taken. Every loop needs an edge with it; past it, the run stops.
    """

    source: str | Sequence[str]
    target: str | Sequence[str]
    _: KW_ONLY
    when: Callable[..., MaybeAwaitable[bool]] | None = None
    at_most: int | None = None

    def __str__(self) -> str:
        return f"{', '.join(names(self.source))} -> {', '.join(names(self.target))}"


class Graph(TeamProtocol):
    """A protocol that runs the members along the given edges.

    Args:
        start: Who begins. By default the first edge's sources.
        answer: Whose latest output is the answer. By default that of the members at which the run ended.
    """

    def __init__(self, *edges: Edge, start: str | Sequence[str] | None = None, answer: str | None = None) -> None:
        if not edges or not all(isinstance(edge, Edge) for edge in edges):
            raise DefinitionError("A graph takes edges, as in Graph(Edge('a', 'b'), Edge('b', 'c')).")
        self._edges = {str(number): edge for number, edge in enumerate(edges)}
        self._start, self._answer = names(start or edges[0].source), answer
        unbounded: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
        for edge in edges:
            for target in names(edge.target) if edge.at_most is None else ():
                unbounded.add(target, *names(edge.source))
        try:
            unbounded.prepare()
        except graphlib.CycleError as error:
            raise DefinitionError(f"The loop {' -> '.join(error.args[1])} needs an edge with at_most=.") from None

    def check(self, members: Collection[str]) -> None:
        ends = [name for edge in self._edges.values() for name in (*names(edge.source), *names(edge.target))]
        check_members([*ends, *self._start, *names(self._answer)], members)
        if unreached := set(members) - self._reachable(self._start):
            raise DefinitionError(f"No edge leads to {min(unreached)}. Add one, or name it in start=.")

    async def next(self, team: TeamState) -> Move:
        if not team.reports:
            return [Assignment(name, team.brief()) for name in self._start]
        if failure := next((report for report in team.last_round if not report.ok), None):
            return Stop.after(failure)
        latest = {report.member: report for report in team.reports}
        # Each label holds the edges that led to the assignment.
        taken = sorted({(report.round, number) for report in team.reports for number in report.label.split()})
        last_taken, times = {number: at for at, number in taken}, Counter(number for _, number in taken)

        ready: dict[str, list[Report]] = {}
        for number, edge in self._edges.items():
            inputs = [latest[name] for name in names(edge.source) if name in latest]
            # Only a join waits. Any other edge has had its condition asked once, right after its source.
            since = last_taken.get(number, 0) if len(names(edge.source)) > 1 else team.reports[-1].round
            is_new = any(report.round >= since for report in inputs)
            if is_new and (edge.when is None or await resolved(edge.when(*inputs))):
                if edge.at_most is not None and times[number] >= edge.at_most:
                    return Stop(f"the edge {edge} has reached at_most={edge.at_most}")
                ready[number] = inputs
        chosen = [number for number in ready if not self._waits(number, ready)] or list(ready)
        if not chosen:
            return self._finish(latest, last_taken)

        targets: dict[str, list[str]] = {}
        for number in chosen:
            for target in names(self._edges[number].target):
                targets.setdefault(target, []).append(number)
        return [
            Assignment(target, team.brief(_distinct(latest.get(target), *(ready[n] for n in edges))), " ".join(edges))
            for target, edges in targets.items()
        ]

    def _waits(self, number: str, ready: Collection[str]) -> bool:
        edge = self._edges[number]
        under_way = (name for other in ready if other != number for name in names(self._edges[other].target))
        return len(names(edge.source)) > 1 and not self._reachable(under_way, but=edge).isdisjoint(names(edge.source))

    def _reachable(self, start: Iterable[str], but: Edge | None = None) -> set[str]:
        reached = set(start)
        for _ in self._edges:
            leaving = [e for e in self._edges.values() if e is not but and not reached.isdisjoint(names(e.source))]
            reached.update(name for edge in leaving for name in names(edge.target))
        return reached

    def _finish(self, latest: dict[str, Report], last_taken: dict[str, int]) -> Finish | Stop:
        if self._answer:
            report = latest.get(self._answer)
            return Finish(report.output) if report else Stop(f"{self._answer} has not run")
        passed_on = {
            name
            for number, at in last_taken.items()
            for name in names(self._edges[number].source)
            if name in latest and latest[name].round < at
        }
        ends = {name: report.output for name, report in latest.items() if name not in passed_on}
        return Finish(ends.popitem()[1] if len(ends) == 1 else ends)


def _distinct(own: Report | None, *groups: Sequence[Report]) -> list[Report]:
    """Return one report for each member. `own` is the target's last one, which it gets again in a loop."""
    return list({report.member: report for group in [[own] if own else [], *groups] for report in group}.values())
