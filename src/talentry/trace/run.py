"""What a caller gets back from a run, and the decisions that it can send in."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeAlias

import msgspec

from talentry._support import Output
from talentry.messages import Message, Usage
from talentry.trace.events import Event, RunEnded, Status, Step
from talentry.trace.trace import Trace


@dataclass(frozen=True, slots=True)
class Pending:
    """A call that waits for a person: for approval, for an answer, or because nobody knows whether it happened."""

    id: str
    name: str
    arguments: dict[str, Any] = field(repr=False)
    kind: Literal["approval", "unknown", "question"]
    reason: str = field(repr=False)
    agent: str
    """Whose call it is: the run's own agent, or one nested in it."""


@dataclass(frozen=True, slots=True)
class Run(Generic[Output]):
    """A run as it stood when this value was made."""

    id: str
    session: str
    status: Status
    reason: str | None = field(repr=False)
    output: Output = field(repr=False)
    """The answer, in the agent's output type. It is None unless the status is `done`."""
    pending: list[Pending]
    usage: Usage
    trace: Trace = field(repr=False)
    messages: list[Message] = field(repr=False)
    """The session's whole history, or a nested run's own, with a result for every call."""
    agent: str = field(repr=False)
    parent_id: str | None = field(repr=False)
    children: "list[Run]" = field(repr=False)
    """The runs of the agents that this one has called. Their outputs are JSON."""
    plan: tuple[Step, ...] = field(repr=False)

    def to_json(self, *, indent: int | None = None) -> str:
        """Export the run and its trace, with sensitive values masked."""
        masker = self.trace.masker()
        last = masker.mask(next(event for event in reversed(self.trace) if event.run_id == self.id))
        ending = last if isinstance(last, RunEnded) else RunEnded(self.status)
        pending = [
            {"id": p.id, "name": p.name, "arguments": masker.arguments(p.name, p.arguments), "kind": p.kind}
            for p in self.pending
        ]
        exported = {
            "id": self.id,
            "session": self.session,
            "status": self.status,
            "reason": ending.reason,
            "output": ending.output,
            "pending": pending,
            "usage": msgspec.structs.asdict(self.usage),
            "trace": self.trace.to_dict(),
        }
        return json.dumps(exported, indent=indent)

    def _repr_html_(self) -> str:
        return self.trace._repr_html_()


class RunReturned(Event):
    """The last event of a stream. Never stored."""

    run: Run


@dataclass(frozen=True, slots=True)
class Approve:
    """`arguments` replace those of the same name. The rules judge the call as amended."""

    id: str
    arguments: Mapping[str, Any] | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Reject:
    id: str
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Happened:
    """The call of unknown outcome did have its effect, with this result."""

    id: str
    result: Any = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class DidNotHappen:
    """The call of unknown outcome had no effect, and is not to be repeated."""

    id: str


@dataclass(frozen=True, slots=True)
class RunAgain:
    """The call of unknown outcome may be repeated."""

    id: str


@dataclass(frozen=True, slots=True)
class Answer:
    """The user's reply to a question."""

    id: str
    text: str = field(repr=False)


Decision: TypeAlias = Approve | Reject | Happened | DidNotHappen | RunAgain | Answer
