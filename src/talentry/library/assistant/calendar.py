"""The Calendar Talent."""

import email.utils
import os
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from talentry._support import names, shortened
from talentry.errors import DefinitionError, ToolError
from talentry.library.assistant.attendance import attendance, is_cancelled, people_of
from talentry.library.assistant.ical_file import CalendarFile, check_changeable, revise
from talentry.library.assistant.occurrences import occurrences, repeats, series_in, without_damaged_exceptions
from talentry.library.assistant.repeat import Repeat
from talentry.library.assistant.times import Notes, Title, When, moment, parsed, today_in, written
from talentry.library.clock import zone_named
from talentry.library.paging import PART_CHARS
from talentry.rules import approval, grounded
from talentry.talents.prompt import Prompt
from talentry.talents.talent import Talent
from talentry.tools.context import Context
from talentry.tools.tool import tool

MAX_DAYS = 366
_LISTED, _NOTES = 60, 20
_DAY = timedelta(days=1)
_KNOWN_EVENT = grounded("id", allow_untrusted=True, why="Take the id from list_events.")


class Calendar(Talent):
    """Read and change the user's calendar."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *read_only: str | os.PathLike[str],
        timezone: str,
        address: str | Iterable[str] | None = None,
    ) -> None:
        """Open the calendars. Changes go to `path`, which is created if need be; the others are only read.

        Args:
            address: The user's mail address, or several, by which their own answers to invitations are known.
                By default it is the name of the calendar at `path`, which in Google's exports is that address.
        """
        self._addresses = {email.utils.parseaddr(each)[1].casefold() for each in names(address)}
        if not all("@" in each for each in self._addresses):
            raise DefinitionError("address= takes the user's mail address, or several.")
        self._files = [CalendarFile(each) for each in (path, *read_only)]
        if missing := [str(file.path) for file in self._files[1:] if not file.path.is_file()]:
            raise DefinitionError(f"There is no calendar {', '.join(missing)}.")
        self._own = self._files[0]
        self._zone = zone_named(timezone, DefinitionError)

    def get_instruction(self, prompt: Prompt) -> str:
        return (
            f"{today_in(self._zone)} Look for clashes before you add or move an event. The user is free during an "
            "event that is cancelled or has busy: false, and may not be during a tentative one or one not shown."
        )

    @tool(read_only=True, untrusted=True)  # anyone can send an invitation
    def list_events(self, first_day: date, last_day: date | None = None, containing: str = "") -> dict[str, Any]:
        """List the events of one day or several, each repetition on its own.

        Args:
            containing: Words in the title, place or notes, or a person's name or address.
        """
        last_day = last_day or first_day
        if not 0 <= (last_day - first_day).days < MAX_DAYS:
            raise ToolError(f"Ask for 1 to {MAX_DAYS} days, the first day first.")
        span = moment(first_day, self._zone), moment(last_day + _DAY, self._zone)
        files = {file: file.read() for file in self._files}
        found, notes = [], []
        for file, read in files.items():
            notes += [f"{file.path.name} is damaged, so events may be missing: {fault}" for fault in read.faults()[:1]]
            for id, series in series_in(read.calendar).items():
                events, causes = without_damaged_exceptions(series, self._zone)
                causes = [f"one changed repetition: {cause}" for cause in causes]
                try:
                    found += [(id, it, repeats(events)) for it in occurrences(read.calendar, events, *span, self._zone)]
                except ValueError as error:
                    causes = [str(error)]
                title = shortened(str(series[0].get("SUMMARY", id)), 100)
                notes += [f"Not shown: {title} in {file.path.name}: {cause}" for cause in causes]
        found = [entry for entry in found if containing.casefold() in _searched_text(entry[1]).casefold()]
        found.sort(key=lambda entry: moment(entry[1]["DTSTART"].dt, self._zone).timestamp())
        addresses = self._addresses or {str(files[self._own].calendar.get("X-WR-CALNAME")).casefold()}
        return self._listed(found, notes, addresses)

    @tool(idempotent=True)
    def add_event(
        self,
        title: Title,
        start: When,
        end: When,
        ctx: Context[Any],
        timezone: str | None = None,
        repeat: Repeat | None = None,
        location: Notes = "",
        notes: Notes = "",
    ) -> dict[str, Any]:
        """Add an event. For whole days, `end` is the last day.

        Args:
            timezone: Of start and end, such as Asia/Tokyo, if it is not the user's.
        """
        zone = zone_named(timezone) if timezone else self._zone
        begins, ends = _span(start, end, zone)
        texts = {"summary": title, "location": location or None, "description": notes or None}
        event = self._own.ical.Event.new(uid=ctx.idempotency_key, stamp=ctx.now, start=begins, end=ends, **texts)
        if repeat:
            event.add("RRULE", repeat.rule(begins, zone))
        with self._own.edited() as calendar:
            if ctx.idempotency_key not in series_in(calendar):
                calendar.add_component(event)
        return self._shown(ctx.idempotency_key, event, repeat is not None)

    @tool(rules=[_KNOWN_EVENT])
    def move_event(self, id: str, start: When, end: When, ctx: Context[Any], on: When | None = None) -> dict[str, Any]:
        """Give an event other times. For whole days, `end` is the last day.

        Args:
            on: If the event repeats, the present start of the one repetition to move.
        """
        begins, ends = _span(start, end, self._zone)
        with self._own.edited() as calendar:
            if repeating := repeats(events := self._series(calendar, id)):
                if on is None:
                    raise ToolError(
                        "This event repeats. Say with `on` which one to move, or cancel it and add it anew."
                    )
                events = [self._exception(calendar, events, on)]
            for event in events:
                revise(event, ctx.now, DURATION=None, DTSTART=begins, DTEND=ends)
        return self._shown(id, events[0], repeating)

    @tool(rules=[_KNOWN_EVENT, approval()])
    def cancel_event(self, id: str, title: str, ctx: Context[Any], on: When | None = None) -> str:
        """Cancel an event.

        Args:
            title: The event's title, for the person who approves.
            on: If the event repeats, the start of the one repetition to cancel. Without it, all are cancelled.
        """
        with self._own.edited() as calendar:
            events = self._series(calendar, id)
            if title not in (_texts(event).get("title", "") for event in events):
                raise ToolError(f"The title of {id} is {_texts(events[0]).get('title', '')!r}.")
            for event in [self._exception(calendar, events, on)] if on and repeats(events) else events:
                revise(event, ctx.now, STATUS="CANCELLED")
        return f"Cancelled {title}{f' on {on}' if on else ''}."

    def _series(self, calendar: Any, id: str) -> list[Any]:
        if events := series_in(calendar).get(id):
            check_changeable(events)
            return events
        raise ToolError(f"{self._own.path.name} has no event {id}, and other calendars cannot be changed.")

    def _exception(self, calendar: Any, events: list[Any], on: str) -> Any:
        """Return the entry that overrides one repetition, adding it if there is none."""
        start = moment(wanted := parsed(on, self._zone), self._zone)
        end = start + (timedelta(minutes=1) if isinstance(wanted, datetime) else _DAY)
        found = occurrences(calendar, events, start, end, self._zone)
        found = [it for it in found if moment(it["DTSTART"].dt, self._zone) >= start and not is_cancelled(it)]
        if len(found) != 1:
            raise ToolError(f"{len(found)} repetitions start on {on}. Give the start that list_events shows.")
        original = found[0]["RECURRENCE-ID"].dt
        for event in events:
            if "RECURRENCE-ID" in event and event["RECURRENCE-ID"].dt == original:
                if "RANGE" in event["RECURRENCE-ID"].params:
                    raise ToolError("This repetition stands for all later ones too, so it cannot be changed alone.")
                return event
        calendar.add_component(found[0])
        return found[0]

    def _listed(self, found: list[tuple[str, Any, bool]], notes: list[str], addresses: set[str]) -> dict[str, Any]:
        """Return as many events as fit a result whole, and say how many are left out."""
        if len(notes) > _NOTES:
            notes = [*notes[:_NOTES], f"{len(notes) - _NOTES} more events are damaged, and are not shown."]
        events: list[dict[str, Any]] = []
        cancelled: list[str] = []
        size = len(str(notes))
        for count, (id, event, repeating) in enumerate(found):
            if len(events) == _LISTED or (count and size > PART_CHARS):
                notes = [f"Only the first {count} of {len(found)} events are shown. Ask for fewer days.", *notes]
                break
            shown = self._shown(id, event, repeating) | attendance(event, addresses)
            if is_cancelled(event):
                cancelled.append(f"{shown['start']} {shown.get('title', '')}")
            else:
                events.append(shown)
            size += len(cancelled[-1] if is_cancelled(event) else str(shown))
        return {"events": events} | {
            name: them for name, them in {"cancelled": cancelled, "notes": notes}.items() if them
        }

    def _shown(self, id: str, event: Any, repeating: bool) -> dict[str, Any]:
        start, end = event["DTSTART"].dt, event["DTEND"].dt
        if not isinstance(end, datetime):
            end = max(start, end - _DAY)  # in the file, it is the day after
        day = f"{moment(start, self._zone):%A}"
        times = {"weekday": day, "start": written(start, self._zone), "end": written(end, self._zone)}
        texts = {name: shortened(text, 500) for name, text in _texts(event).items()}
        return {"id": id, **texts, **times} | ({"repeats": True} if repeating else {})


def _texts(event: Any) -> dict[str, str]:
    properties = {"title": "SUMMARY", "location": "LOCATION", "notes": "DESCRIPTION"}
    return {name: str(event[its]) for name, its in properties.items() if event.get(its)}


def _searched_text(event: Any) -> str:
    return " ".join([*_texts(event).values(), *people_of(event)])


def _span(start: str, end: str, zone: ZoneInfo) -> tuple[date, date]:
    begins, ends = parsed(start, zone), parsed(end, zone)
    if type(begins) is not type(ends) or ends < begins:
        raise ToolError("Give two times or two days, and no end before the start.")
    return begins, ends if isinstance(ends, datetime) else ends + _DAY
