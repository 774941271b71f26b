"""The interface of team protocols, and the moves that they can make."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from talentry._support import MaybeAwaitable
from talentry.errors import DefinitionError
from talentry.teams.state import Report, TeamState
from talentry.tools.collect import ToolSource
from talentry.tools.names import suggestion


@dataclass(frozen=True)
class Assignment:
    member: str
    task: str
    label: str = ""
    """The protocol's own note, which comes back in the report."""
    works: bool = True
    """Whether the member works. If not, it is only consulted, with the protocol's tools and none of its own."""


@dataclass(frozen=True)
class Finish:
    output: Any


@dataclass(frozen=True)
class Stop:
    reason: str

    @classmethod
    def after(cls, failure: Report) -> "Stop":
        return cls(failure.text.rstrip("."))


Move: TypeAlias = Assignment | Sequence[Assignment] | Finish | Stop | None
"""A protocol's next step. Several assignments run at the same time. None leaves the step to the team's model."""


class TeamProtocol(ABC):
    """The base of protocols. Keep no run's state in one: the TeamState has it all, also in another process."""

    supervised = False
    """Whether the team's model leads, and has the team's Talents and tools. Otherwise the members share them."""
    instruction = ""
    """The instruction for the team's model."""

    @abstractmethod
    def next(self, team: TeamState) -> MaybeAwaitable[Move]:
        """Return the next move. It is called whenever no member is at work."""

    def tools_for(self, assignment: Assignment, team: TeamState) -> ToolSource:
        """Return the tools through which the member reports to the protocol. See `report.calls` and `team.calls`."""
        return None

    def check(self, members: Collection[str]) -> None:  # noqa: B027 - most protocols name no member
        """Raise if the protocol does not fit these members. It is called when the team is made."""


def check_members(named: Iterable[str], members: Collection[str]) -> None:
    for name in named:
        if name not in members:
            raise DefinitionError(f"The protocol names {name}, which is no member.{suggestion(name, members)}")
