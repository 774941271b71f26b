"""Reading recorded conversations, from Talentry or elsewhere, as Talentry's events."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from talentry.errors import FormatError, TalentryError
from talentry.procedures.chat_logs import events_of
from talentry.trace import codec
from talentry.trace import events as ev

MAX_FILE_BYTES = 2**30
_SPACE = re.compile(r"\s*")
_decode = json.JSONDecoder().raw_decode


class LogError(TalentryError, ValueError):
    """A file cannot be read as recorded conversations."""


@dataclass
class Log:
    """One conversation. An event's time is 0 where none was recorded."""

    name: str
    events: list[ev.Event]
    is_trace: bool = False
    """Whether it is Talentry's own trace: results are JSON values, attrs are known, and each run has its id."""
    attrs: dict[str, Any] | None = None


def read_logs(paths: Iterable[str | Path]) -> Iterator[Log]:
    """Yield the conversations in the files. Traces come last, since one session's runs may lie in several files."""
    sessions: dict[str, dict[int, ev.Event]] = {}
    for path in map(Path, paths):
        for where, record in _records(path):
            try:
                trace = record.get("trace", record)
                if isinstance(trace, dict) and "events" in trace:
                    events = sessions.setdefault(trace.get("session", where), {})
                    events |= {event.seq: event for event in _trace_events(trace)}
                else:
                    yield _chat_log(where, record)
            except (ValueError, TypeError, FormatError, RecursionError) as error:
                raise LogError(f"{where}: {error}") from None
    for name, events in sessions.items():
        yield Log(name, [events[seq] for seq in sorted(events)], is_trace=True)


def _trace_events(trace: dict[str, Any]) -> list[ev.Event]:
    codec.check_version(trace.get("version"))
    events = []
    for number, event in enumerate(trace["events"]):
        try:
            events.append(codec.decode(json.dumps(event)))
        except FormatError as error:
            raise ValueError(f"event {number}: {error}") from None
    return events


def _chat_log(where: str, record: dict[str, Any]) -> Log:
    if not isinstance(record.get("messages"), list):
        raise ValueError("this is neither a trace nor a conversation: it has no list of `messages`")
    name = where if record.get("id") is None else str(record["id"])
    attrs = record.get("attrs")
    return Log(name, events_of(record["messages"], name), attrs=attrs if isinstance(attrs, dict) else None)


def _records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each conversation and its location. A file has one, a JSON list, one to a line, or a message to a line."""
    values = list(json_values(path))
    if not values:
        raise LogError(f"{path} is empty.")
    if all(_is_message(value) for _, value in values):
        values = [(1, [value for _, value in values])]
    for line, value in values:
        where = str(path) if len(values) == 1 else f"{path}:{line}"
        many = isinstance(value, list) and not any(map(_is_message, value))
        for number, item in enumerate(value if many else [value]):
            yield f"{where}[{number}]" if many else where, item if isinstance(item, dict) else {"messages": item}


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value and "messages" not in value


def json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """Yield the values in a JSON or JSONL file, each with the number of its first line."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise LogError(f"{path} is larger than 1 GB. Split it.")
        text = path.read_text(encoding="utf-8-sig")
        at, line, counted = 0, 1, 0
        while (space := _SPACE.match(text, at)) and (at := space.end()) < len(text):
            line, counted = line + text.count("\n", counted, at), at
            value, at = _decode(text, at)
            yield line, value
    except OSError as error:
        raise LogError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise LogError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise LogError(f"{path}:{error.lineno}: this is not JSON ({error.msg}, column {error.colno}).") from None
    except RecursionError:
        raise LogError(f"{path}:{line}: the JSON is nested too deeply.") from None
