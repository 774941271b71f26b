"""Parses iCalendar data entry by entry, so that a damaged entry affects no other."""

import re
from typing import Any

from talentry._support import import_extra, shortened

_FOLD = re.compile(rb"\n[ \t]")
_ENTRIES = {b"BEGIN:" + kind for kind in (b"VTIMEZONE", b"VEVENT", b"VTODO", b"VJOURNAL", b"VFREEBUSY")}
_BEGIN, _END = b"BEGIN:VCALENDAR", b"END:VCALENDAR"


class ParsedCalendar:
    """A calendar in which each damaged entry has its `errors`, and is written back as it was read."""

    def __init__(self, data: bytes) -> None:
        """Raise ValueError if the data is no calendar at all."""
        self._ical = import_extra("icalendar", "calendar")
        own_lines, entries = _split(_unfolded(data) or [_BEGIN, b"VERSION:2.0", b"PRODID:-//Talentry//EN", _END])
        if not own_lines or own_lines[0].upper() != _BEGIN:
            raise ValueError("it does not begin with BEGIN:VCALENDAR")
        if _END not in map(bytes.upper, own_lines):
            raise ValueError("it is cut off before END:VCALENDAR")
        self.calendar = self._component(own_lines)
        # The library has to know a zone before it meets a time in it.
        zones_first = sorted(enumerate(entries), key=lambda entry: entry[1][0].upper() != b"BEGIN:VTIMEZONE")
        parts = {place: self._component(lines) for place, lines in zones_first}
        self.calendar.subcomponents += [parts[place] for place in range(len(entries))]
        self._damaged = {id(part): entries[place] for place, part in parts.items() if faults_in(part)}

    def faults(self) -> list[str]:
        """Return the errors that lie outside every entry."""
        others = [part for part in self.calendar.subcomponents if id(part) not in self._damaged]
        return [fault for _, fault in self.calendar.errors] + [fault for part in others for fault in faults_in(part)]

    def to_bytes(self) -> bytes:
        sound = self.calendar.copy()
        sound.subcomponents = [part for part in self.calendar.subcomponents if id(part) not in self._damaged]
        known = set(map(id, sound.subcomponents))
        sound.add_missing_timezones()
        parts = [part for part in sound.subcomponents if id(part) not in known] + self.calendar.subcomponents
        written = (
            b"\r\n".join([*self._damaged[id(part)], b""]) if id(part) in self._damaged else part.to_ical(sorted=False)
            for part in parts
        )
        head = self.calendar.copy().to_ical(sorted=False).removesuffix(_END + b"\r\n")
        return b"".join([head, *written, _END, b"\r\n"])

    def _component(self, lines: list[bytes]) -> Any:
        try:
            return self._ical.Component.from_ical(b"\r\n".join([*lines, b""]).decode())
        except Exception as error:  # of many kinds, such as an OSError for a zone named Europe
            part = self._ical.ComponentFactory().get_component_class(lines[0][6:].decode().upper())()
            part.errors.append(("", shortened(str(error), 200)))
        inside = None
        for line in dict.fromkeys(lines[1:]) if part.name == "VCALENDAR" else lines[1:]:
            if line.upper().startswith((b"BEGIN:", b"END:")):
                inside = line.upper().startswith(b"BEGIN:")
            elif not inside:
                self._add_property(part, line)
        return part

    def _add_property(self, part: Any, line: bytes) -> None:
        try:
            # In an event, the library notes a bad value and does not raise.
            holder = self._ical.Event.from_ical(f"BEGIN:VEVENT\r\n{line.decode()}\r\nEND:VEVENT\r\n")
        except Exception as error:
            cause = "is not UTF-8" if isinstance(error, UnicodeError) else "cannot be read"
            part.errors.append((None, f"the line {shortened(line.decode(errors='replace'), 100)!r} {cause}"))
            return
        part.errors += holder.errors
        for name, value in holder.items():
            part.add(name, value, encode=False)


def faults_in(entry: Any) -> list[str]:
    return [str(fault) for part in entry.walk() for _, fault in part.errors]


def _unfolded(data: bytes) -> list[bytes]:
    """Unfold lines as bytes, since some programs fold inside a character. A space before a fold is kept."""
    joined = _FOLD.sub(b"", b"\n".join(filter(None, data.removeprefix(b"\xef\xbb\xbf").splitlines())))
    return [line.rstrip() for line in joined.strip().splitlines()]


def _split(lines: list[bytes]) -> tuple[list[bytes], list[list[bytes]]]:
    """Return the calendar's own lines, and those of each entry. An entry with no END stops where the next begins."""
    own: list[bytes] = []
    entries: list[list[bytes]] = []
    current = own
    for line in lines:
        if (upper := line.upper()) in _ENTRIES:
            entries.append(current := [])
        elif upper == _END:
            current = own
        current.append(line)
        if upper.startswith(b"END:") and upper[4:] == current[0][6:].upper():
            current = own
    return own, entries
