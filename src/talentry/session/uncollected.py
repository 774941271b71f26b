"""The calls of a Conversation that had to wait for a person, and that their caller has not come back for."""

from talentry.messages import ToolCall
from talentry.tools.values import fingerprint

_Key = tuple[str, str, str]


class UncollectedCalls:
    def __init__(self) -> None:
        self._runs: dict[_Key, str] = {}
        self._keys: dict[str, _Key] = {}

    def add(self, enforcer: str, call: ToolCall, run_id: str) -> None:
        self._keys[run_id] = key = enforcer, call.name, fingerprint(call.arguments)
        self._runs[key] = run_id

    def discard(self, run_id: str) -> None:
        if (key := self._keys.pop(run_id, None)) and self._runs.get(key) == run_id:
            del self._runs[key]

    def run_of(self, enforcer: str, call: ToolCall) -> str | None:
        """Return the id of the run that holds a call with this name and these arguments."""
        return self._runs.get((enforcer, call.name, fingerprint(call.arguments))) if self._runs else None

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._keys
