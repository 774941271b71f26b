"""Puts the read-back of `confirmed` to the user through the client's elicitation, in either protocol revision."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias, TypeVar

from talentry.enforcement.enforcer import Enforcer
from talentry.enforcement.outcome import Outcome
from talentry.errors import DecisionError, SessionError
from talentry.session.opening import share_session
from talentry.trace.run import Approve, Decision, Pending, Reject

T = TypeVar("T")
Ask: TypeAlias = Callable[[Pending], Awaitable[Any]]
"""Gives the client's answer to a read-back as JSON, or None if there is none."""

_KEY = "talentry-confirm-"


class InputRequired(Exception):
    """Ends a request with a question. The client then makes the request again, with the answer."""

    def __init__(self, call: Pending) -> None:
        asked = {_KEY + call.id: {"method": "elicitation/create", "params": _question(call)}}
        self.result = {"resultType": "input_required", "inputRequests": asked}


async def with_confirmation(enforcer: Enforcer, attempt: Callable[[], Awaitable[T]], ask: Ask) -> T:
    """Attempt a call, and again each time that the user has settled a read-back which it waits for."""
    asked = set()
    while isinstance(outcome := await attempt(), Outcome) and outcome.pending:
        if (call := outcome.pending[0]).kind != "confirmation" or call.id in asked:
            break
        asked.add(call.id)
        match await ask(call):
            case {"action": "accept"}:
                await _record(enforcer, outcome.run_id, Approve(call.id))
            case {"action": "decline"}:
                await _record(enforcer, outcome.run_id, Reject(call.id, "the user said no."))
            case _:
                break
    return outcome


def asking_by_request(capabilities: Any, elicit: Callable[[dict[str, Any]], Awaitable[Any]]) -> Ask:
    """Ask as servers do after the older handshake: with a request of their own."""

    async def ask(call: Pending) -> Any:
        return await elicit(_question(call)) if _shows_forms(capabilities) else None

    return ask


def asking_by_result(capabilities: Any, params: Mapping[str, Any]) -> Ask:
    """Ask as servers do since revision 2026-07-28: by raising InputRequired, unless `params` hold the answer."""

    async def ask(call: Pending) -> Any:
        if not _shows_forms(capabilities):
            return None
        if isinstance(answers := params.get("inputResponses"), Mapping) and _KEY + call.id in answers:
            return answers[_KEY + call.id]
        raise InputRequired(call)

    return ask


def without_confirmations(params: dict[str, Any]) -> dict[str, Any]:
    """Return a call's params without the answers to read-backs, which the tool's own server has not asked for."""
    answers = params.get("inputResponses")
    if not (isinstance(answers, dict) and any(key.startswith(_KEY) for key in answers)):
        return params
    return {name: value for name, value in params.items() if name != "inputResponses"}


def _question(call: Pending) -> dict[str, Any]:
    return {"mode": "form", "message": call.text, "requestedSchema": {"type": "object", "properties": {}}}


def _shows_forms(capabilities: Any) -> bool:
    modes = capabilities.get("elicitation") if isinstance(capabilities, Mapping) else None
    return isinstance(modes, Mapping) and ("form" in modes or "url" not in modes)


async def _record(enforcer: Enforcer, run_id: str, decision: Decision) -> None:
    """Record the decision by the read-back's own id, so that a late yes can settle nothing else."""
    session = await enforcer.store.session_of(run_id)
    async with share_session(enforcer.store, session, run_id, enforcer.clock) as journal, journal.working:
        with contextlib.suppress(DecisionError, SessionError):  # it has expired, or was settled elsewhere
            await enforcer.decide_in(journal, {"decisions": [decision]})
