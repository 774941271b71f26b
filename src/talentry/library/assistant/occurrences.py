"""A calendar's events on given days, with their repetitions worked out."""

import contextlib
import copy
from collections import defaultdict
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from talentry._support import described, import_extra, shortened
from talentry.library.assistant.times import check_times, moment

_TOO_OFTEN = {"SECONDLY", "MINUTELY"}
_LEFT_OUT = "X-TALENTRY-LEFT-OUT"
_FAR = date(9000, 1, 1)
_ONLY_ONCE = ("DURATION", "RECURRENCE-ID", "SEQUENCE", "SUMMARY")
_NEEDED = {None, "DTSTART", "DTEND", *_ONLY_ONCE, "RRULE", "RDATE", "EXDATE", "STATUS"}
"""The properties in which a parse error hides the event. None is a line with no name."""


def series_in(calendar: Any) -> dict[str, list[Any]]:
    """Group the events by id: each with the exceptions to its repetition."""
    series = defaultdict(list)
    for place, event in enumerate(calendar.walk("VEVENT")):
        series[str(event.get("UID", f"no-id-{place}"))].append(event)
    return dict(series)


def repeats(events: list[Any]) -> bool:
    return any(name in event for event in events for name in ("RRULE", "RDATE", "RECURRENCE-ID"))


def without_damaged_exceptions(events: list[Any], zone: ZoneInfo) -> tuple[list[Any], list[str]]:
    """Leave out the repetitions whose own entry is damaged, so that the others can be shown. Return the causes too."""
    kept, causes = [], []
    for event in events:
        try:
            if "RECURRENCE-ID" in event:
                _check(event, zone)
            kept.append(event)
        except ValueError as error:
            causes.append(str(error))
            with contextlib.suppress(ValueError, AttributeError):  # which one it replaces may be what is damaged
                original = event["RECURRENCE-ID"].dt
                stand_in = type(event)({name: event[name] for name in ("UID", "RECURRENCE-ID") if name in event})
                stand_in.add("DTSTART", original)
                stand_in.add(_LEFT_OUT, "TRUE")
                _check(stand_in, zone)
                kept.append(stand_in)
    return kept, causes


def occurrences(calendar: Any, events: list[Any], start: datetime, end: datetime, zone: ZoneInfo) -> list[Any]:
    """Return one series' occurrences in the span, cancelled ones too. Raise ValueError if it cannot be expanded."""
    expander = import_extra("recurring_ical_events", "calendar")
    alone = calendar.copy()  # its properties, of which X-WR-TIMEZONE matters, and none of its events
    if not alone.get("X-WR-TIMEZONE"):
        alone.pop("X-WR-TIMEZONE", None)
    for event in events:
        _check(event, zone)
        alone.add_component(_through_last_day(event))
    _check_versions([event for event in events if "RECURRENCE-ID" not in event])
    try:
        # With a margin, since the library puts whole days and zoneless times in each other's zones.
        found = expander.of(alone).between(start - timedelta(days=2), end + timedelta(days=2))
    except Exception as error:  # the library raises errors of many kinds, and other events must still be shown
        raise ValueError(f"its times cannot be worked out ({shortened(described(error), 200)})") from error
    return [
        event
        for event in found
        if _LEFT_OUT not in event
        and (begins := moment(event["DTSTART"].dt, zone)) < end
        and (begins >= start or moment(event["DTEND"].dt, zone) > start)
    ]


def _check(event: Any, zone: ZoneInfo) -> None:
    if faults := [fault for name, fault in event.errors if name in _NEEDED]:
        raise ValueError(shortened(str(faults[0]), 200))
    if doubled := [name for name in _ONLY_ONCE if isinstance(event.get(name), list)]:
        raise ValueError(f"it has more than one {doubled[0]}")
    if "DTSTART" not in event:
        raise ValueError("it has no start")
    check_times(event, zone)
    if "DTEND" in event and moment(event["DTEND"].dt, zone) < moment(event["DTSTART"].dt, zone):
        raise ValueError("it ends before it starts")  # the library would swap the two
    if any(_TOO_OFTEN.intersection(rule.get("FREQ", ())) for rule in event.rrules):
        raise ValueError("it repeats more often than hourly")
    if any(interval < 1 for rule in event.rrules for interval in rule.get("INTERVAL", ())):
        raise ValueError("its INTERVAL is below 1")


def _check_versions(events: list[Any]) -> None:
    """Raise ValueError if different events share a UID, since only the latest version would be shown."""
    latest = max((event.get("SEQUENCE", 0) for event in events), default=0)
    rivals = {(event["DTSTART"].dt, event.get("SUMMARY")) for event in events if event.get("SEQUENCE", 0) == latest}
    if len(rivals) > 1:
        raise ValueError(f"{len(rivals)} different events have its UID")


def _through_last_day(event: Any) -> Any:
    """Extend a timed series' UNTIL date to the end of that day. The library would stop as the day begins."""
    start = event["DTSTART"].dt
    ends = [until for rule in event.rrules for until in rule.get("UNTIL", ())]
    if isinstance(start, datetime) and len(ends) == len(event.rrules) == 1 and type(ends[0]) is date:
        event, end = copy.deepcopy(event), datetime.combine(min(ends[0], _FAR), time(23, 59, 59), start.tzinfo)
        event["RRULE"]["UNTIL"] = [end.astimezone(UTC) if end.tzinfo else end]
    return event
