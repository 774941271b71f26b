"""The Policy: everything that is enforced on one turn."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from talentry.enforcement.budget import Budget
from talentry.enforcement.cache import SmallCache
from talentry.enforcement.interceptors import ToolInterceptor
from talentry.enforcement.rule_set import RulesByTool
from talentry.talents.talent import Talent
from talentry.tools.rule import Mode
from talentry.tools.tool import Tool


@dataclass(frozen=True, slots=True)
class Share:
    """Which of its parent's Talents and listed tools a nested agent gets, by their names."""

    only: Collection[str] | None = None
    without: Collection[str] = ()

    def covers(self, *names: str) -> bool:
        wanted = self.only is None or any(name in self.only for name in names)
        return wanted and not any(name in self.without for name in names)


@dataclass(frozen=True, slots=True)
class Policy:
    talents: Sequence[Talent]
    tools: Mapping[str, Sequence[Tool]]
    """The tools that belong to no Talent, under the name of whoever brought them."""
    rules: RulesByTool
    interceptors: Sequence[ToolInterceptor]
    mode: Mode
    max_result_chars: int
    budget: Budget
    max_depth: int
    max_refusals: int | None
    cache: SmallCache
    share: Share = field(default_factory=Share)
    unshared: Collection[str] = ()
    """The names of tools that are never shared with a nested agent."""

    def declared_tools(self) -> list[Tool]:
        """Return the tools that are known without a request."""
        owned = [*self.tools.values(), *(talent.declared_tools() for talent in self.talents)]
        return [tool for tools in owned for tool in tools]
