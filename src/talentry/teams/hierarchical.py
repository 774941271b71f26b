"""The protocol in which a supervisor delegates, also in parallel, and reviews."""

from talentry.teams.protocol import Move, TeamProtocol
from talentry.teams.state import TeamState


class Hierarchical(TeamProtocol):
    """A protocol in which the team's model calls the members as tools."""

    supervised = True
    instruction = (
        "You lead a team, whose members you call as tools. A member sees only the task that you give it, so put in "
        "all that it needs. Call several at once if their tasks do not depend on each other. Review each result, "
        "send back what falls short, and then give the answer yourself."
    )

    def next(self, team: TeamState) -> Move:
        return None
