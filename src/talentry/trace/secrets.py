"""Keeps secret arguments, such as a SecretStr, out of whatever is shown or exported."""

import contextlib
import json
import re
from collections.abc import Collection, Iterator
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

from msgspec.structs import replace

from talentry._support import encodable, leaves
from talentry.messages import Part, Reasoning, ToolCall
from talentry.trace import events as ev
from talentry.trace.texts import escapings, rewritten, without_quotes

T = TypeVar("T")

MASK = "[sensitive]"
_DIGEST = re.compile(r"\b[0-9a-f]{64}\b")
_SHORT = 4
"""Below this length, a secret is masked only where it is a whole word."""


class SecretMasker:
    """Learns the secret arguments of a session's calls, and masks them there and wherever else they are quoted."""

    def __init__(self) -> None:
        self.since: int | None = None
        """The number of the first event with a call that may have a secret."""
        self._marked: dict[str, set[str]] = {}
        self._stray: dict[str, tuple[str, ...]] = {}
        self._unreadable: set[str] = set()
        self._values: set[str] = set()
        self._longest_first: list[str] = []

    @property
    def known(self) -> int:
        """A number that grows whenever it learns something that may change how an earlier event is masked."""
        return len(self._values) + sum(map(len, self._marked.values())) + (self.since is not None)

    def learn(self, event: ev.Event) -> None:
        if isinstance(event, ev.ModelReplied | ev.CallInserted):
            for tool, names in (event.secret_arguments or {}).items():
                self._marked.setdefault(tool, set()).update(names)
            self._stray |= getattr(event, "stray_arguments", None) or {}
            for call in event.calls if self._marked or self._stray else ():
                if names_in_call := self._names(call.name, call.id):
                    self.since = event.seq if self.since is None else self.since
                    self._unreadable.update([call.id] * bool(call.problem))
                    self._remember(call.arguments, names_in_call)
        elif isinstance(event, ev.CallStarted | ev.ApprovalRequested | ev.CallDecided) and event.tool in self._marked:
            self._remember([event.arguments, getattr(event, "values", None)], self._marked[event.tool])

    def mask(self, event: ev.Event) -> ev.Event:
        if self.since is None:
            return event
        match event:
            case ev.TextDelta() | ev.ChildTextDelta() | ev.ReasoningDelta() if event.seq >= self.since:
                return replace(event, text=MASK)  # a secret may be split between two of them
            case ev.ModelReplied():
                event = self._reply(event)
            case ev.CallRefused() if event.call_id in self._unreadable:
                event = replace(event, reason=MASK)  # it may quote the call, whose values are not known
            case ev.CallEvent() if names := self._names(event.tool, event.call_id):
                fields = {field: getattr(event, field, None) for field in ("arguments", "values")}
                event = replace(event, **{field: _masked(value, names) for field, value in fields.items() if value})
        return self.quoted(event)

    def marked(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Mask only what the tool's schema marks, so that a model cannot hide other values from an approver."""
        masked: dict[str, Any] = _masked(arguments, self._marked.get(tool, ()))
        return masked

    def quoted(self, value: T) -> T:
        """Mask the secrets, and their hashes, wherever they stand in an event, in JSON or in a text."""
        return value if self.since is None else rewritten(value, self._text)

    def _names(self, tool: str, call_id: str) -> set[str]:
        return {*self._marked.get(tool, ()), *self._stray.get(call_id, ())}

    def _remember(self, arguments: Any, names: Collection[str]) -> None:
        for secret in (encodable(str(leaf)).strip() for leaf in _secrets_in(arguments, names)):
            if secret and secret != MASK:
                self._values |= {*escapings(secret), quote(secret, safe=""), quote_plus(secret)}

    def _reply(self, event: ev.ModelReplied) -> ev.ModelReplied:
        calls = {call.id: call for call in event.calls if self._names(call.name, call.id)}

        def masked(part: Part) -> Part:
            if isinstance(part, Reasoning):
                return Reasoning(part.text)  # the provider's own copy may be encoded
            if not (isinstance(part, ToolCall) and (call := calls.get(part.id))):
                return part
            names = self._names(call.name, call.id) if part.name == call.name else {"arguments"}
            arguments = _masked(part.arguments, names)
            return replace(part, arguments=arguments, problem=part.problem and MASK, provider_data=None)

        message = replace(event.reply.message, parts=tuple(map(masked, event.reply.message.parts)))
        return replace(
            event, reply=replace(event.reply, message=message), forwarded=tuple(map(masked, event.forwarded))
        )

    def _text(self, text: str) -> str:
        if len(self._longest_first) != len(self._values):
            self._longest_first = sorted(self._values, key=len, reverse=True)
        # A hash gives a short secret away, and rules put hashes into values, duties and reasons.
        text = _DIGEST.sub(MASK, text)
        for secret in self._longest_first:
            if len(secret) >= _SHORT:
                text = without_quotes(text, secret, MASK)
            elif secret in text:
                text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", MASK, text, flags=re.ASCII)
        return text


def with_secrets_of(shown: Any, given: Any) -> Any:
    """Put the real values back where an approver's form has returned the masks that it was shown."""
    if isinstance(shown, dict) and isinstance(given, dict):
        return {name: with_secrets_of(shown.get(name, value), value) for name, value in given.items()}
    if isinstance(shown, list) and isinstance(given, list) and len(shown) == len(given):
        return list(map(with_secrets_of, shown, given))
    return shown if given == MASK else given


def _secrets_in(value: Any, names: Collection[str]) -> Iterator[Any]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _values_in(item) if name in names or "*" in names else _secrets_in(item, names)
    elif isinstance(value, list):
        for item in value:
            yield from _secrets_in(item, names)


def _values_in(secret: Any) -> Iterator[Any]:
    for leaf in leaves(secret):
        yield leaf
        if isinstance(leaf, str) and leaf.startswith("{"):  # a model may send an object as text
            with contextlib.suppress(ValueError, RecursionError):
                yield from leaves(json.loads(leaf))


def _masked(value: Any, names: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {
            name: MASK if item is not None and (name in names or "*" in names) else _masked(item, names)
            for name, item in value.items()
        }
    return [_masked(item, names) for item in value] if isinstance(value, list) else value
