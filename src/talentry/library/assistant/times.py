"""Days and times as a model writes and reads them."""

from datetime import UTC, date, datetime, time
from typing import Annotated, Any, TypeAlias
from zoneinfo import ZoneInfo

from pydantic import Field

from talentry.errors import ToolError

When: TypeAlias = Annotated[
    str, Field(pattern=r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d.{0,16})?$", description="2027-03-01T09:30, or a whole day.")
]
"""A day or a time. It is text, because pydantic would take midnight for a whole day."""
Title: TypeAlias = Annotated[str, Field(max_length=500, pattern=r"\S")]
Notes: TypeAlias = Annotated[str, Field(max_length=10_000)]


def parsed(text: str, zone: ZoneInfo) -> date:
    """Parse a day, or a time in `zone`. A repeating event then follows that zone's clock."""
    try:
        when = datetime.fromisoformat(text) if len(text) > 10 else date.fromisoformat(text)
    except ValueError as error:
        raise ToolError(f"{text} is no date or time: {error}") from None
    if not isinstance(when, datetime):
        return when
    local = moment(when, zone)
    if local.astimezone(UTC).astimezone(zone) != local:
        raise ToolError(f"{text} does not exist in {zone}: the clocks skip it.")
    # iCalendar reads a time that comes twice as the first of the two.
    return local.astimezone(UTC) if local.fold else local


def moment(when: date, zone: ZoneInfo) -> datetime:
    """Convert to a datetime in `zone`. A day becomes its midnight, and a naive time is taken as local to `zone`."""
    if not isinstance(when, datetime):
        return datetime.combine(when, time(), zone)
    return when.astimezone(zone) if when.tzinfo else when.replace(tzinfo=zone)


def written(when: date, zone: ZoneInfo) -> str:
    return moment(when, zone).isoformat(timespec="minutes") if isinstance(when, datetime) else when.isoformat()


def check_times(entry: Any, zone: ZoneInfo) -> None:
    """Raise ValueError unless the entry's days and times can each be shown in `zone`."""
    for name in filter(entry.__contains__, ("DTSTART", "DTEND", "DUE", "RECURRENCE-ID")):
        if isinstance(value := entry[name], list):
            raise ValueError(f"it has more than one {name}")
        if not isinstance(value.dt, date):
            raise ValueError(f"its {name} is no day or time")
        # icalendar drops a zone that it does not know, which would shift the time in silence.
        if "TZID" in value.params and isinstance(value.dt, datetime) and value.dt.tzinfo is None:
            raise ValueError(f"its time zone {value.params['TZID']} is not defined")
        try:
            moment(value.dt, zone)
        except OverflowError:
            raise ValueError(f"its {name} is out of range") from None


def today_in(zone: ZoneInfo) -> str:
    return f"Today is {datetime.now(zone):%A, %Y-%m-%d}. Times are in {zone} unless they say otherwise."
