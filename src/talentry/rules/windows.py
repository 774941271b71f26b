"""The spans of time that rules look back over."""

import contextlib
import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Literal, TypeAlias, get_args

from talentry.errors import DefinitionError

Period: TypeAlias = Literal["day", "week", "month"]
Within: TypeAlias = timedelta | float | Period

_UNITS = {"day": 86_400, "hour": 3_600, "minute": 60}
_LONGEST = timedelta(days=36_500)


@dataclass(frozen=True)
class Window:
    """A rolling window, or the current day, week or month in a time zone."""

    length: timedelta | Period
    zone: tzinfo = UTC

    def start(self, now: datetime) -> float:
        """Return the first Unix time that lies within it."""
        if isinstance(self.length, timedelta):
            return math.nextafter((now.astimezone(UTC) - self.length).timestamp(), math.inf)
        today = now.astimezone(self.zone).date()
        first = today - timedelta({"day": 0, "week": today.weekday(), "month": today.day - 1}[self.length])
        return datetime(first.year, first.month, first.day, tzinfo=self.zone).timestamp()

    def __str__(self) -> str:
        if isinstance(self.length, timedelta):
            return f"within {in_words(self.length)}"
        return f"in a calendar {self.length} ({self.zone})"


ACROSS_CONNECTIONS = Window(timedelta(hours=24))
"""How long a session's limit or prohibition outlives a connection that named no conversation."""


def window_of(within: Within | None, tz: str | tzinfo | None) -> Window | None:
    if not isinstance(within, str):
        if tz is not None:
            raise DefinitionError("tz= goes with within='day', 'week' or 'month'.")
        return None if within is None else Window(duration(within, "within="))
    if within not in get_args(Period):
        raise DefinitionError(f"within= takes a timedelta, 'day', 'week' or 'month', not {within!r}.")
    if isinstance(tz, tzinfo | None):
        return Window(within, tz or UTC)
    import zoneinfo

    try:
        return Window(within, zoneinfo.ZoneInfo(tz))
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise DefinitionError(f"tz={tz!r} is no time zone on this machine, as 'Europe/London' would be.") from None


def duration(given: timedelta | float, option: str) -> timedelta:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if timedelta(0) < (span := given if isinstance(given, timedelta) else timedelta(seconds=given)):
            return min(span, _LONGEST)
    raise DefinitionError(f"{option} takes a timedelta or a number of seconds above 0, not {given!r}.")


def in_words(span: timedelta) -> str:
    seconds = span.total_seconds()
    unit, size = next(((unit, size) for unit, size in _UNITS.items() if seconds % size == 0), ("second", 1))
    return f"{seconds / size:.10g} {unit}{'' if seconds == size else 's'}"
