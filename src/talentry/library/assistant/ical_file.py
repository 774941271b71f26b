"""An iCalendar file that other programs use too."""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from talentry._support import import_extra, shortened
from talentry.errors import ToolError
from talentry.library.assistant.ical_entries import ParsedCalendar, faults_in

if TYPE_CHECKING:
    import icalendar

MAX_FILE_BYTES = 50 * 2**20
_editing = threading.Lock()


class CalendarFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.ical = import_extra("icalendar", "calendar")
        self.path = Path(path).expanduser().resolve()

    def read(self) -> ParsedCalendar:
        return self._parse(self._bytes())

    @contextlib.contextmanager
    def edited(self) -> Iterator["icalendar.Calendar"]:
        """Yield the calendar, then save it atomically, keeping whatever Talentry does not understand."""
        with _editing:
            parsed = self._parse(before := self._bytes())
            if faults := parsed.faults():
                raise ToolError(f"{self.path.name} is no iCalendar file that can be saved whole: {faults[0]}")
            yield parsed.calendar
            self._replace(before, parsed.to_bytes())

    def _bytes(self) -> bytes:
        try:
            if self.path.stat().st_size > MAX_FILE_BYTES:
                raise ToolError(f"{self.path.name} is larger than {MAX_FILE_BYTES // 2**20} MB.")
            return self.path.read_bytes()
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise ToolError(f"{self.path.name} cannot be read: {error}") from error

    def _parse(self, data: bytes) -> ParsedCalendar:
        try:
            return ParsedCalendar(data)
        except ValueError as error:
            raise ToolError(f"{self.path.name} is no iCalendar file in UTF-8: {error}.") from error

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


def check_changeable(entries: list[Any]) -> None:
    if faults := [fault for entry in entries for fault in faults_in(entry)]:
        raise ToolError(f"This entry is left as it is, since saving would lose a line: {shortened(faults[0], 200)}")


def revise(entry: Any, now: datetime, **changes: Any) -> None:
    """Set properties, or drop those given as None, so that other programs see that the entry is newer."""
    newer = {"SEQUENCE": int(entry.get("SEQUENCE", 0)) + 1, "DTSTAMP": now, "LAST-MODIFIED": now}
    for name, value in {**changes, **newer}.items():
        entry.pop(name, None)
        if value is not None:
            entry.add(name, value)
