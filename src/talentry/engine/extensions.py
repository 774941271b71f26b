"""How teams and planning plug into the loop, which knows neither."""

from dataclasses import dataclass
from typing import TypeAlias

from talentry.messages import Reply
from talentry.session.journal import Journal
from talentry.session.run_state import RunState
from talentry.session.state import Session
from talentry.tools.tool import Tool
from talentry.trace import events as ev


@dataclass(frozen=True)
class Retry:
    """Open these calls of the last reply again."""

    calls: list[ev.CallReopened]


@dataclass(frozen=True)
class GiveUp:
    """Stop the run, with an account of what it has done."""

    reason: str


NextStep: TypeAlias = Reply | Retry | GiveUp | ev.RunEnded | None
"""A Reply stands in the place of the model's. None leaves the step to the model."""


class Extension:
    """Override what you need. It serves many runs at once, so it keeps no state of any."""

    def tools(self, journal: Journal) -> list[Tool]:
        """Return tools to list beside the user's. They may record events of the run."""
        return []

    async def next_step(self, run: RunState, session: Session) -> NextStep:
        return None

    def objection(self, run: RunState) -> str | None:
        """Say why no answer can be accepted yet, in words for the model."""
        return None

    def notes(self, run: RunState) -> str | None:
        """Return what the model still has to know after a compaction."""
        return None

    def progress(self, run: RunState) -> str | None:
        """Say how far a stopped run has come."""
        return None
