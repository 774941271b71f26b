"""How often each of an agent's Talents woke, and how many tokens its sleep saved."""

from typing import Any

from talentry.enforcement.enforcer import Enforcer
from talentry.enforcement.stored_runs import stored_names
from talentry.gateways import ToolGateway
from talentry.procedures.catalog import Catalog
from talentry.procedures.explain import tokens_left_out
from talentry.session.run_state import RunState
from talentry.talents.talent import Talent, metadata_of
from talentry.trace import events as ev

_TOOLS_NAMED = 12


class TalentStats:
    """One agent's statistics. Count runs newest first. `catalog` has loaded the gateways, or knows which failed."""

    def __init__(self, agent: Enforcer, catalog: Catalog) -> None:
        self._agent, self._catalog = agent.name, catalog
        self._talents = {talent.name: talent for talent in agent.policy().talents}
        self._left_out: dict[tuple[str, tuple[str, ...] | None], int] = {}
        self.rows = {name: self._row(talent) for name, talent in self._talents.items()}

    def count(self, run: RunState) -> None:
        """Add a run and its nested runs to the statistics."""
        for inner in run.tree():
            if inner.started.agent in stored_names(self._agent):
                self._count_own(inner)

    def _count_own(self, run: RunState) -> None:
        states: dict[str, ev.TalentState] = {}
        for event in (event for event in run.events if event.run_id == run.id):
            if isinstance(event, ev.TalentsChecked):
                states = {state.name: state for state in event.talents if state.name in self.rows}
            elif isinstance(event, ev.ModelReplied):
                for name, state in states.items():
                    self.rows[name]["tokens_saved"] += self._saved(name, state.tools if state.active else None)
        for name, state in states.items():
            row = self.rows[name]
            row["runs"] += 1
            row["woke"] += state.active
            row["latest"] = row["latest"] or {"active": state.active, "reason": state.reason}

    def _saved(self, name: str, offered: tuple[str, ...] | None) -> int:
        if offered is not None and name in self._catalog.unseen:
            return 0  # what it holds back is not known
        if (name, offered) not in self._left_out:
            self._left_out[name, offered] = tokens_left_out(self._talents[name], self._catalog.procedure, offered)
        return self._left_out[name, offered]

    def _row(self, talent: Talent) -> dict[str, Any]:
        names = [tool.name for tool in self._catalog.deferred.get(talent.name) or talent.declared_tools()]
        return {
            "agent": self._agent,
            "name": talent.name,
            "description": talent.description,
            "enabled": talent.enabled,
            "sensitive": metadata_of(talent).sensitive,
            "tools": names[:_TOOLS_NAMED],
            "tool_count": len(names),
            "is_gateway": isinstance(talent, ToolGateway),
            "tokens": talent.budget if isinstance(talent, ToolGateway) else self._saved(talent.name, None),
            "runs": 0,
            "woke": 0,
            "tokens_saved": 0,
            "latest": None,
        }
