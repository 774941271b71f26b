"""The protocol that runs the members as a pipeline."""

from collections.abc import Callable
from dataclasses import dataclass

from talentry.teams.protocol import Assignment, Finish, Move, Stop, TeamProtocol
from talentry.teams.state import TeamState


@dataclass(frozen=True)
class Sequential(TeamProtocol):
    """A protocol that runs each member in turn. The last one's output is the answer.

    Args:
        brief: Makes the next member's task. By default that is the request with all outputs so far.
    """

    brief: Callable[[TeamState], str] | None = None

    def next(self, team: TeamState) -> Move:
        done, order = team.reports, list(team.members)
        if done and not done[-1].ok:
            return Stop.after(done[-1])
        if len(done) == len(order):
            return Finish(done[-1].output)
        return Assignment(order[len(done)], self.brief(team) if self.brief else team.brief(done))
