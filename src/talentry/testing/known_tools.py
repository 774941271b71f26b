"""Checks for misspelt tool and argument names, with which an assertion that a call never ran would always pass."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from talentry.agents.agent import Agent
from talentry.agents.planning import Planner
from talentry.agents.reach import policies_within
from talentry.enforcement.builtin_tools import OPEN_TALENT, ask_user
from talentry.enforcement.tool_search import ToolSearch
from talentry.errors import DefinitionError
from talentry.gateways import ToolGateway
from talentry.messages import ToolCall
from talentry.talents.talent import Talent
from talentry.tools.tool import Tool
from talentry.trace import events as ev
from talentry.trace.run import Run

_RUNTIME = {OPEN_TALENT, ev.RECALL_TOOL, ask_user.name} | {
    value.name for owner in (Planner, ToolSearch) for value in vars(owner).values() if isinstance(value, Tool)
}


class KnownTools:
    """The tools that an agent declares or that runs have met, with their arguments."""

    def __init__(self, agent: Agent | None, runs: Iterable[Run] = ()) -> None:
        self._arguments: dict[str, set[str]] = {}
        self._open_ended: set[str] = set()
        self._advice = "" if agent else " If it was hidden from these runs, pass agent= too."
        self._is_complete = True
        for policy in policies_within(agent.policy()) if agent else ():
            deferred = (tool for talent in policy.talents if isinstance(talent, ToolGateway) for tool in talent.catalog)
            for tool in (*policy.declared_tools(), *deferred):
                self._describe(tool.name, tool.parameters)
                self._is_complete &= not tool.delegates or tool.agent is not None
            is_team = bool(policy.unshared)
            # Protocols, and Talents that choose by request, bring tools that nothing declares.
            self._is_complete &= not (is_team or any(map(_has_undeclared_tools, policy.talents)))
        for run in runs:
            self._learn(run)

    def check(self, call: str | ToolCall) -> None:
        call = ToolCall(call) if isinstance(call, str) else call
        if call.name in self._arguments:
            known = self._arguments[call.name]
            if known and call.name not in self._open_ended and (unknown := call.arguments.keys() - known):
                raise DefinitionError(f"{call.name} has no argument {min(unknown)}.")
        elif call.name not in _RUNTIME:
            # Where tools may be undeclared, only a very near miss is taken for a mistake.
            meant = difflib.get_close_matches(call.name.lower(), self._arguments, 1, 0.6 if self._is_complete else 0.9)
            if meant or self._is_complete:
                guess = f" Did you mean {meant[0]}?" if meant else ""
                raise DefinitionError(f"No tool {call.name} is known.{guess}{self._advice}")

    def _learn(self, run: Run) -> None:
        for event in run.trace.in_session(ev.PrefixSet):
            for spec in event.tools:
                self._describe(spec.name, spec.parameters)
        for called in run.trace.of(ev.CallEvent):
            self._arguments.setdefault(called.tool, set()).update(getattr(called, "values", ()))

    def _describe(self, name: str, schema: Mapping[str, Any]) -> None:
        self._arguments.setdefault(name, set()).update(schema.get("properties", ()))
        if schema.get("additionalProperties"):
            self._open_ended.add(name)


async def load_gateways(agent: Agent) -> None:
    """Load the agent's gateways, so that KnownTools has their tools and need not block to fetch them."""
    for policy in policies_within(agent.policy()):
        for talent in policy.talents:
            if isinstance(talent, ToolGateway):
                await talent.load()


def _has_undeclared_tools(talent: Talent) -> bool:
    return not talent.catalog if isinstance(talent, ToolGateway) else talent.chooses_tools
