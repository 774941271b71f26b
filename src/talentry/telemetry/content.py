"""Messages, arguments and results as span attributes, without sensitive values."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from talentry._support import encodable, shortened
from talentry.agents.reach import policies_within
from talentry.enforcement.builtin_tools import ask_user
from talentry.enforcement.policy import Policy
from talentry.messages import Media, Message, Part, Reasoning, Text, ToolCall, ToolResult
from talentry.session.state import Session
from talentry.talents.talent import metadata_of
from talentry.telemetry import conventions as names
from talentry.telemetry.conventions import Attributes
from talentry.trace import events as ev
from talentry.trace.masking import MASK, Masker

MAX_CHARS = 20_000


@dataclass(slots=True)
class _Secrets:
    """What is sensitive in a session. It is kept between turns, so that each reads only its own events."""

    masker: Masker = field(default_factory=Masker)
    read: int = 0
    possible: bool = False
    """Whether there is a sensitive Talent or a secret argument. Free text is then withheld, for a later turn."""
    elsewhere: bool = False
    """Whether an enclosing or inner session has one. Its values are unknown here, so everything is withheld."""


_secrets: WeakKeyDictionary[Session, _Secrets] = WeakKeyDictionary()


class SpanContent:
    def __init__(self, session: Session, outer: "SpanContent | None") -> None:
        # `outer` belongs to the run in whose tool this one was started.
        self._session, self._outer = session, outer
        self._secrets = _secrets.setdefault(session, _Secrets())
        if outer and (outer._known.possible or outer._known.elsewhere):
            self._secrets.elsewhere = True

    def note_sensitive_talents(self, policy: Policy) -> None:
        if any(map(_has_secrets, policies_within(policy))):
            self._secrets.possible, outer = True, self._outer
            while outer:
                outer._secrets.elsewhere, outer = True, outer._outer

    def reason_of(self, event: ev.Event) -> Attributes:
        if self._known.elsewhere or not getattr(event, "reason", None):
            return {}
        return {names.REASON: self._free_text(getattr(self._known.masker.mask(event), "reason", ""))}

    def of_span(self, kind: str, events: Sequence[ev.Event]) -> Attributes:
        if self._known.elsewhere:
            return {}
        masked = list(map(self._known.masker.mask, events))
        return dict(self._of_call(masked) if kind == "tool" else self._of_exchange(masked))

    @property
    def _known(self) -> _Secrets:
        secrets = self._secrets
        for event in self._session.events[secrets.read :]:
            secrets.masker.learn(event)
            secrets.possible |= bool(getattr(event, "sensitive_tools", ()) or getattr(event, "secret_arguments", ()))
            secrets.read += 1
        return secrets

    def _of_call(self, events: Sequence[ev.Event]) -> Iterator[tuple[str, str]]:
        shown = _text
        for event in events:
            if isinstance(event, ev.CallStarted):
                shown = self._free_text if event.hearsay or event.tool == ask_user.name else _text
                yield names.ARGUMENTS, shown(event.arguments)
            elif isinstance(event, ev.CallFinished):
                yield names.RESULT if event.outcome == "ok" else names.REASON, shown(event.text)

    def _of_exchange(self, events: Sequence[ev.Event]) -> Iterator[tuple[str, str]]:
        inputs: list[Message] = []
        for event in events:
            match event:
                case ev.RunStarted():
                    inputs += event.messages
                case ev.ModelTold():
                    inputs.append(Message.note(event.text))
                case ev.CallFinished() | ev.CallRefused():
                    text = event.text if isinstance(event, ev.CallFinished) else event.reason
                    inputs.append(Message("tool", (ToolResult(event.call_id, event.tool, text),)))
                case ev.PrefixSet() if event.system:
                    yield names.SYSTEM, _json([self._part(Text(event.system))])
                case ev.ModelReplied(reply=reply):
                    yield names.OUTPUT, self._output(reply.message, names.finish_reason(reply))
                case ev.RunEnded(status="done"):
                    yield names.OUTPUT, self._output(Message.assistant(ev.as_text(event.output)), "stop")
                case ev.RunEnded(reason=str(reason)):
                    yield names.REASON, self._free_text(reason)
        if inputs:
            yield names.INPUT, _json([self._message(message) for message in inputs])

    def _output(self, message: Message, finish: str) -> str:
        return _json([self._message(message) | {"finish_reason": finish}])

    def _message(self, message: Message) -> dict[str, Any]:
        return {"role": message.role, "parts": [self._part(part) for part in message.parts]}

    def _part(self, part: Part) -> dict[str, Any]:
        match part:
            case ToolCall():
                # Until it has been admitted, a call is only the model's text, and may misname a sensitive tool.
                arguments = MASK if self._secrets.possible else _capped(part.arguments)
                return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": arguments}
            case ToolResult():
                return {"type": "tool_call_response", "id": part.call_id, "response": self._free_text(part.text)}
            case Media():
                return {"type": "text", "content": self._free_text(str(part))}
            case Text():
                return {"type": "text", "content": self._free_text(part.text)}
            case Reasoning():
                return {"type": "reasoning", "content": self._free_text(part.text)}

    def _free_text(self, value: Any) -> str:
        return MASK if self._secrets.possible else _text(value)


def _has_secrets(policy: Policy) -> bool:
    is_sensitive = any(metadata_of(talent).sensitive for talent in policy.talents)
    return is_sensitive or any(tool.secret_arguments.names for tool in policy.declared_tools())


def _text(value: Any) -> str:
    return shortened(ev.as_text(value), MAX_CHARS)


def _capped(value: Any) -> Any:
    return value if len(ev.as_text(value)) <= MAX_CHARS else _text(value)


def _json(value: Any) -> str:
    return encodable(json.dumps(value, ensure_ascii=False))
