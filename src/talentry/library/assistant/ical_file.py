"""An iCalendar file that other programs use too."""

import contextlib
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from talentry._support import import_extra, shortened
from talentry.errors import ToolError

if TYPE_CHECKING:
    import icalendar

MAX_FILE_BYTES = 50 * 2**20
_EMPTY = "BEGIN:VCALENDAR\r\nVERSION:2.0\r\nPRODID:-//Talentry//EN\r\nEND:VCALENDAR\r\n"
_FOLD = re.compile(rb"\n[ \t]")
_editing = threading.Lock()


class CalendarFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.ical = import_extra("icalendar", "calendar")
        self.path = Path(path).expanduser().resolve()

    def read(self) -> "icalendar.Calendar":
        return self._parse(self._bytes())

    @contextlib.contextmanager
    def edited(self) -> Iterator["icalendar.Calendar"]:
        """Yield the calendar, then save it atomically, keeping whatever Talentry does not understand."""
        with _editing:
            calendar = self._parse(before := self._bytes())
            if faults := [fault for part in calendar.walk() for _, fault in part.errors]:
                raise ToolError(f"{self.path.name} is left as it is, since saving would lose a line: {faults[0]}")
            yield calendar
            calendar.add_missing_timezones()
            self._replace(before, calendar.to_ical(sorted=False))

    def _bytes(self) -> bytes:
        try:
            if self.path.stat().st_size > MAX_FILE_BYTES:
                raise ToolError(f"{self.path.name} is larger than {MAX_FILE_BYTES // 2**20} MB.")
            return self.path.read_bytes()
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise ToolError(f"{self.path.name} cannot be read: {error}") from error

    def _parse(self, data: bytes) -> "icalendar.Calendar":
        try:
            text = _unfolded(data).decode("utf-8-sig").strip() or _EMPTY
            calendar: icalendar.Calendar = self.ical.Calendar.from_ical(text.encode() + b"\r\n")
        except ValueError as error:
            raise ToolError(f"{self.path.name} is no iCalendar file in UTF-8: {shortened(str(error), 300)}") from error
        if calendar.name != "VCALENDAR":
            raise ToolError(f"{self.path.name} does not begin with BEGIN:VCALENDAR.")
        return calendar

    def _replace(self, before: bytes, after: bytes) -> None:
        if self.path.exists() and not self.path.stat().st_mode & 0o222:  # a rename would get round it
            raise ToolError(f"{self.path.name} is marked read-only.")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        handle, name = tempfile.mkstemp(dir=self.path.parent, prefix=".talentry-")
        try:
            with os.fdopen(handle, "wb") as draft:
                draft.write(after)
                draft.flush()
                os.fsync(handle)
            if self._bytes() != before:
                raise ToolError(f"Another program has just changed {self.path.name}, so nothing was saved. Try again.")
            if self.path.exists():
                shutil.copymode(self.path, name)
            Path(name).replace(self.path)
        finally:
            Path(name).unlink(missing_ok=True)


def _unfolded(data: bytes) -> bytes:
    """Unfold lines as bytes, since some programs fold inside a character. A space before a fold is kept."""
    joined = _FOLD.sub(b"", b"\n".join(filter(None, data.splitlines())))
    return b"\r\n".join(line.rstrip() for line in joined.splitlines())


def revise(entry: Any, now: datetime, **changes: Any) -> None:
    """Set properties, or drop those given as None, so that other programs see that the entry is newer."""
    newer = {"SEQUENCE": int(entry.get("SEQUENCE", 0)) + 1, "DTSTAMP": now, "LAST-MODIFIED": now}
    for name, value in {**changes, **newer}.items():
        entry.pop(name, None)
        if value is not None:
            entry.add(name, value)
