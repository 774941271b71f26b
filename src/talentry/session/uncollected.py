"""The calls of a Conversation that had to wait for a person, and whose outcome their caller has not got yet."""

from collections.abc import Mapping
from typing import Any

from talentry.session.run_state import RunState
from talentry.tools.values import fingerprint
from talentry.trace import events as ev

_Key = tuple[str, str, str]


class UncollectedCalls:
    """Finds such a call by each spelling of its arguments: as given, as validated, and as amended."""

    def __init__(self) -> None:
        self._runs: dict[_Key, str] = {}
        self.by_run: dict[str, list[_Key]] = {}

    def apply(self, run: RunState, ending: ev.RunEnded) -> None:
        call = run.direct_call
        if ending.status in ("done", "stopped") and ending.cause not in (ev.DECIDED, ev.CANCELLED):
            for key in self.by_run.pop(run.id, ()):
                if self._runs.get(key) == run.id:
                    del self._runs[key]
        elif call and (ending.status == "waiting" or run.id in self.by_run):
            self._add(run, call.name, call.arguments)
            if slot := run.open.get(call.id):
                self._add(run, slot.call.name, slot.call.arguments)
                if asked := slot.started or (slot.approvals and slot.approvals.request):
                    amended = {name: v for name, v in slot.call.arguments.items() if asked.arguments.get(name) != v}
                    self._add(run, slot.call.name, asked.values | amended)

    def run_of(self, enforcer: str, tool: str, arguments: Mapping[str, Any]) -> str | None:
        return self._runs.get((enforcer, tool, fingerprint(arguments)))

    def _add(self, run: RunState, tool: str, arguments: Mapping[str, Any]) -> None:
        self.by_run.setdefault(run.id, []).append(key := (run.started.agent, tool, fingerprint(arguments)))
        self._runs[key] = run.id
