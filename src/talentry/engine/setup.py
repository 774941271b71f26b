"""What configures the loop."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from talentry.enforcement.activation import Share
from talentry.enforcement.budget import Budget
from talentry.enforcement.cache import SmallCache
from talentry.enforcement.interceptors import Interceptor
from talentry.engine.compaction import Compaction
from talentry.engine.output import OutputType
from talentry.messages import Reply
from talentry.providers.model import Model
from talentry.session.journal import Journal
from talentry.talents.talent import Talent
from talentry.tools.tool import Tool
from talentry.trace import events as ev

Lead = Callable[[Journal], Awaitable[Reply | ev.RunEnded | None]]
"""Takes a step in the model's place, or with None leaves it to the model. It may reopen calls of the last reply."""


@dataclass(frozen=True, slots=True)
class Setup:
    """What an agent and a request bring to one turn."""

    model: Model
    instruction: str
    options: Mapping[str, Any]
    talents: Sequence[Talent]
    tools: Mapping[str, Sequence[Tool]]
    interceptors: Sequence[Interceptor]
    output: OutputType | None
    max_steps: int
    max_result_chars: int
    shadow: bool
    compaction: Compaction | None
    budget: Budget
    max_depth: int
    deps: Any
    recent: SmallCache
    planning: bool = False
    asks: bool = False
    lead: Lead | None = None
    share: Share = field(default_factory=Share)

    def declared_tools(self) -> list[Tool]:
        """Those that are known without a request."""
        owned = [*self.tools.values(), *(talent.declared_tools() for talent in self.talents)]
        return [tool for tools in owned for tool in tools]
