"""The calls of a Conversation that had to wait for a person, and that their caller has not come back for."""

from talentry.messages import ToolCall
from talentry.tools.values import InvalidArguments, canonical, fingerprint

_Key = tuple[str, str, str]


class UncollectedCalls:
    def __init__(self) -> None:
        self._runs: dict[_Key, str] = {}
        self._keys: dict[str, list[_Key]] = {}

    def add(self, enforcer: str, call: ToolCall, run_id: str) -> None:
        self._keys.setdefault(run_id, []).append(key := _key(enforcer, call))
        self._runs[key] = run_id

    def discard(self, run_id: str) -> None:
        for key in self._keys.pop(run_id, ()):
            if self._runs.get(key) == run_id:
                del self._runs[key]

    def run_of(self, enforcer: str, call: ToolCall) -> str | None:
        """Return the id of the run that holds a call with this name and these arguments."""
        return self._runs.get(_key(enforcer, call)) if self._runs else None

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._keys


def _key(enforcer: str, call: ToolCall) -> _Key:
    try:
        return enforcer, call.name, fingerprint(canonical(call.arguments))
    except InvalidArguments:  # an approver has amended them to that, and the call will be refused
        return enforcer, call.name, ""
