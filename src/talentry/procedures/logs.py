"""Reading recorded conversations, from Talentry or elsewhere, as Talentry's events."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from talentry.errors import FormatError, TalentryError
from talentry.procedures.chat_logs import events_of
from talentry.procedures.log_formats.histories import conversations_in
from talentry.procedures.log_formats.messages import is_message, steps_in
from talentry.procedures.log_formats.pairing import paired
from talentry.procedures.log_formats.spans import Span, spans_in
from talentry.procedures.log_formats.steps import Missing, Offered, Step
from talentry.trace import codec
from talentry.trace import events as ev

MAX_FILE_BYTES = 2**30
_ID_FIELDS = ("id", "conversation_id", "thread_id", "session_id")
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
    schemas: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The JSON Schemas of the tools that the model was given, as far as they were recorded."""
    missing: tuple[str, ...] = ()
    """The parts of the conversation that it is known to lack."""


def read_logs(paths: Iterable[str | Path]) -> Iterator[Log]:
    """Yield the conversations in the files. Traces and spans come last, since one's parts may lie in several files."""
    sessions: dict[str, dict[int, ev.Event]] = {}
    spans: dict[Path, list[Span]] = {}
    for path in map(Path, paths):
        is_understood = False
        for where, record in _records(path):
            try:
                trace = record.get("trace", record)
                if isinstance(trace, dict) and "events" in trace and "context" not in trace:
                    events = sessions.setdefault(trace.get("session", where), {})
                    events |= {event.seq: event for event in _trace_events(trace)}
                    is_understood |= bool(events)
                elif (found := spans_in(record, where)) is not None:
                    spans.setdefault(path, []).extend(found)
                    is_understood = True
                else:
                    steps = steps_in(record)
                    is_understood |= bool(steps)
                    yield _log_of(_name_in(record) or where, paired(steps), record.get("attrs"))
            except (ValueError, TypeError, FormatError, RecursionError) as error:
                raise LogError(f"{where}: {error}") from None
        if not is_understood:
            raise LogError(f"{path} holds no message of a user, a model or a tool.")
    for name, events in sessions.items():
        ordered = [events[seq] for seq in sorted(events)]
        specs = (spec for event in ordered if isinstance(event, ev.PrefixSet) for spec in event.tools)
        yield Log(name, ordered, is_trace=True, schemas={spec.name: dict(spec.parameters) for spec in specs})
    if spans:
        yield from _span_logs(spans)


def _span_logs(spans: dict[Path, list[Span]]) -> list[Log]:
    try:
        found = conversations_in(span for listed in spans.values() for span in listed)
        logs = [_log_of(name, steps) for name, steps in found]
    except ValueError as error:
        raise LogError(str(error)) from None
    except RecursionError:
        raise LogError(f"{next(iter(spans))}: the spans are nested too deeply.") from None
    if not logs:
        raise LogError(
            f"{next(iter(spans))}: no span records a model's request or a tool's call as OpenTelemetry's GenAI "
            "conventions do, with the attribute gen_ai.operation.name."
        )
    return logs


def _trace_events(trace: dict[str, Any]) -> list[ev.Event]:
    codec.check_version(trace.get("version"))
    events = []
    for number, event in enumerate(trace["events"]):
        try:
            events.append(codec.decode(json.dumps(event)))
        except FormatError as error:
            raise ValueError(f"event {number}: {error}") from None
    return events


def _log_of(name: str, steps: list[Step], attrs: Any = None) -> Log:
    schemas = {tool: schema for step in steps if isinstance(step, Offered) for tool, schema in step.schemas.items()}
    missing = tuple(dict.fromkeys(step.what for step in steps if isinstance(step, Missing)))
    return Log(name, events_of(steps, name), False, attrs if isinstance(attrs, dict) else None, schemas, missing)


def _name_in(record: dict[str, Any]) -> str:
    return next((str(record[key]) for key in _ID_FIELDS if record.get(key) is not None), "")


def _records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each record and its location. A file has one, a JSON list, one to a line, or a message to a line."""
    values = list(json_values(path))
    if not values:
        raise LogError(f"{path} is empty.")
    if any(is_message(value) for _, value in values):
        values = [(1, [value for _, value in values])]
    for line, value in values:
        where = str(path) if len(values) == 1 else f"{path}:{line}"
        many = isinstance(value, list) and not any(map(is_message, value))
        for number, item in enumerate(value if many else [value]):
            yield f"{where}[{number}]" if many else where, item if isinstance(item, dict) else {"messages": item}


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
