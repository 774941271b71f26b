"""Keeps exceptions' messages, which may name hosts, files and other people's data, from outside callers."""

import re
from collections.abc import Collection, Iterable
from os.path import commonprefix

from msgspec.structs import replace

from talentry.trace import events as ev
from talentry.trace.texts import escapings, rewritten

_KIND = re.compile(r"(\w+): ")
_RECOGNISABLE_CHARS = 12


class ExceptionFilter:
    """Reduces each exception to its kind: in the event that records it, and wherever its description is quoted.

    Args:
        keep: The kinds whose messages were written for callers.
    """

    def __init__(self, events: Iterable[ev.Event] = (), keep: Collection[str] = ()) -> None:
        self._keep = keep
        self._messages: dict[str, set[str]] = {}
        self.since: int | None = None
        """The number of the first event with an exception's message."""
        for event in events:
            self.learn(event)

    def learn(self, event: ev.Event) -> None:
        for kind, message in _exceptions_in(event):
            if message and kind not in self._keep:
                self._messages.setdefault(kind, set()).update(escapings(message))
                self.since = event.seq if self.since is None else self.since

    def shown(self, event: ev.Event) -> ev.Event:
        if isinstance(event, ev.CallFinished) and event.raised and event.raised not in self._keep and event.shown:
            # An interceptor may have passed on the message without its kind.
            message = str(event.result).partition(": ")[2] if event.outcome != "ok" else ""
            event = replace(event, shown=event.shown.replace(message, event.raised) if message else event.shown)
        return rewritten(event, self.text) if self._messages else event

    def text(self, text: str) -> str:
        for kind, messages in self._messages.items():
            pieces, position = [], 0
            while (found := text.find(f"{kind}: ", position)) >= 0:
                start = found + len(kind) + 2
                length = max(_quoted_length(message, text, start) for message in messages)
                pieces.append(text[position : start - 2 if length else start])
                position = start + length
            text = "".join([*pieces, text[position:]])
        return text


def _quoted_length(message: str, text: str, start: int) -> int:
    """Return how much of the message stands at `start`. A long one may have been cut short."""
    if not text.startswith(message[:_RECOGNISABLE_CHARS], start):
        return 0
    return len(commonprefix([message, text[start : start + len(message)]]))  # noqa: RUF071


def _exceptions_in(event: ev.Event) -> list[tuple[str, str]]:
    """Return the kind and the message of each exception that the event records."""
    match event:
        case ev.CallFinished() if event.raised:
            own = _leading(str(event.result)) if event.outcome != "ok" else []
            return [*own, (event.raised, (event.shown or "").partition(f"{event.raised}: ")[2])]
        case ev.CallRefused() | ev.RuleShadowed() if event.raised:
            return [(event.raised, event.reason.partition(f"{event.raised}: ")[2])]
        case ev.CallInterrupted() | ev.RunEnded(status="failed"):
            return _leading(event.reason or "")
    return []


def _leading(description: str) -> list[tuple[str, str]]:
    return [(kind[1], description[kind.end() :])] if (kind := _KIND.match(description)) else []
