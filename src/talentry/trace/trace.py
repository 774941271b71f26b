"""A run's events, with their JSON export and their display."""

import json
from collections.abc import Iterator, Sequence
from html import escape
from typing import TYPE_CHECKING, Any, TypeVar, overload

import msgspec

from talentry.trace.events import FORMAT_VERSION, Event
from talentry.trace.lines import Line, lines_of

if TYPE_CHECKING:
    from talentry.trace.masking import Masker

E = TypeVar("E", bound=Event)

_COLORS = {"plain": "inherit", "quiet": "#888", "good": "#2a9d4a", "bad": "#d9463e", "attention": "#c98a00"}


class Trace(Sequence[Event]):
    """The events of one run and of the runs inside it, with whole values. The export and the display are masked."""

    def __init__(self, events: Sequence[Event], session: str, session_events: Sequence[Event]) -> None:
        self._session = session
        self._events = tuple(events)
        self._session_events = session_events

    @overload
    def __getitem__(self, index: int) -> Event: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Event]: ...
    def __getitem__(self, index: int | slice) -> Event | Sequence[Event]:
        return self._events[index]

    def __len__(self) -> int:
        return len(self._events)

    def of(self, kind: type[E]) -> list[E]:
        """Return the events of one type, in order."""
        return [event for event in self._events if isinstance(event, kind)]

    def in_session(self, kind: type[E]) -> list[E]:
        """Return the events of one type from all of the session's runs."""
        return [event for event in self._session_events if isinstance(event, kind)]

    def masker(self, *, unmasked: bool = False) -> "Masker":
        from talentry.trace.masking import Masker  # its patterns are slow to compile, and most runs are never shown

        return Masker(() if unmasked is True else self._session_events)

    def to_dict(self, *, unmasked: bool = False) -> dict[str, Any]:
        events = msgspec.to_builtins(list(map(self.masker(unmasked=unmasked).mask, self._events)))
        return {"version": FORMAT_VERSION, "session": self._session, "events": events}

    def to_json(self, *, indent: int | None = None, unmasked: bool = False) -> str:
        return json.dumps(self.to_dict(unmasked=unmasked), indent=indent)

    def __repr__(self) -> str:
        return "\n".join(map(str, self._lines()))

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr style="color:{_COLORS[line.tone]}"><th style="text-align:right">{escape(line.label)}</th>'
            f'<td style="text-align:left"><code style="color:inherit">{escape(line.text)}</code></td></tr>'
            for line in self._lines()
        )
        return f"<table>{rows}</table>"

    def _lines(self) -> Iterator[Line]:
        masker = self.masker()
        for event in self._events:
            yield from lines_of(masker.mask(event))
