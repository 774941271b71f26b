"""What an application meets in the same form in every adapter: attrs, requests, approvers and answers."""

import json
from collections.abc import Awaitable, Callable, Mapping
from inspect import isawaitable
from typing import Any, TypeAlias, TypedDict, TypeVar

from talentry.enforcement.outcome import Outcome
from talentry.errors import DecisionError, DefinitionError
from talentry.tools.results import jsonable
from talentry.trace.events import Approver

C = TypeVar("C")

Attrs: TypeAlias = Mapping[str, Any] | Callable[[C], Mapping[str, Any] | Awaitable[Mapping[str, Any]]] | None
"""Whose conversation it is: a mapping, or a sync or async function of the framework's context."""
Decider: TypeAlias = str | Approver | Mapping[str, Any] | None
"""Who has decided: a name, an Approver, or what an Approver becomes in JSON."""

MAX_ANSWERS = 3
"""How many refused answers end a run, where the framework has no limit of its own."""


class Request(TypedDict):
    """What a paused call asks of a person. `run_id` and `id` are those that `enforcer.decide` takes."""

    run_id: str
    id: str
    kind: str
    name: str
    arguments: dict[str, Any]
    reason: str
    error: str | None
    """Why the latest decision did not count."""


def request_in(outcome: Outcome, error: str | None = None) -> Request:
    pending = outcome.pending[0]
    return Request(
        run_id=outcome.run_id,
        id=pending.id,
        kind=pending.kind,
        name=pending.name,
        arguments=pending.arguments,
        reason=pending.reason,
        error=error,
    )


async def resolve_attrs(attrs: Attrs[C], context: C) -> dict[str, Any]:
    given = attrs(context) if callable(attrs) else attrs
    resolved = await given if isawaitable(given) else given
    if not isinstance(resolved, Mapping | None):
        raise DefinitionError(f"attrs has to be or give a mapping, not a {type(resolved).__name__}.")
    return dict(resolved or {})


def approver_from(by: Decider) -> Approver | None:
    if isinstance(by, Approver | None):
        return by
    try:
        return Approver(by["name"], by.get("roles") or ()) if isinstance(by, Mapping) else Approver(by)
    except (KeyError, TypeError):
        raise DecisionError("A decision's `by` is a name, an Approver, or a mapping with a name and roles.") from None


def answer_text(answer: object) -> str:
    """Return what rules on answers read. For a structured answer, that is its JSON."""
    if isinstance(answer, str | None):
        return answer or ""
    return json.dumps(jsonable(answer), ensure_ascii=False)
