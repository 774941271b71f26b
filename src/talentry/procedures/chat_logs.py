"""Conversion of OpenAI-style messages into the events that a run would have recorded."""

import json
import re
from datetime import UTC, datetime
from typing import Any

from talentry._support import shortened
from talentry.messages import Message, Reply, ToolCall
from talentry.providers.arguments import read_call
from talentry.trace import events as ev

_ROLES = {"human": "user", "ai": "assistant", "function": "tool", "developer": "system"}
_LOOKS_FAILED = re.compile(
    r"""\s*(error\b|\w+(error|exception):|traceback \(|\{\s*["']error["']\s*:(?!\s*(null|false|None|False|"")))""", re.I
)
_EPOCH_NUMBER = re.compile(r"\d{9,}(\.\d*)?")  # fromisoformat would read some of these as dates
_MAX_SECONDS = 1e11


def events_of(messages: list[Any], name: str) -> list[ev.Event]:
    """Convert messages to events, starting a run at each user message. Raise ValueError for a malformed one."""
    reader = _ChatLogReader(name)
    for number, message in enumerate(messages):
        try:
            reader.read(message)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"message {number} is not an OpenAI-style message: {cause}") from None
    reader.end_run()
    return reader.events


class _ChatLogReader:
    def __init__(self, name: str) -> None:
        self.events: list[ev.Event] = []
        self._name = name
        self._run_id = ""
        self._time = 0.0
        self._last_text = ""
        self._open: list[tuple[str, ToolCall]] = []
        self._results: dict[str, ev.CallFinished] = {}

    def read(self, message: dict[str, Any]) -> None:
        role = _text_field(message, "role").lower()
        role, text = _ROLES.get(role, role), _text(message.get("content"))
        if role == "tool":
            self._read_result(message, text)
        elif role == "user":
            self.end_run()
            self._time = _time(message)
            self._start_run(text)
        elif role == "assistant":
            self._close_calls()
            self._time = _time(message)
            self._read_reply(message, text)
        elif role != "system":
            raise ValueError(f"its role is {role!r}, not system, user, assistant or tool")

    def end_run(self) -> None:
        self._close_calls()
        if self._run_id:
            # A log does not say whether its last words are an answer or a question; the question mark has to.
            answered = self._last_text and not self._last_text.rstrip().endswith(("?", "\uff1f"))
            self._add(ev.RunEnded("done" if answered else "waiting"))

    def _start_run(self, text: str) -> None:
        self._run_id, self._last_text = f"{self._name}#{len(self.events)}", ""
        self._add(ev.RunStarted("", (Message.user(text),), {}))

    def _read_reply(self, message: dict[str, Any], text: str) -> None:
        logged = message.get("tool_calls") or ([message["function_call"]] if message.get("function_call") else [])
        if not self._run_id:
            if not logged:
                return  # a greeting
            self._start_run("")
        if not isinstance(logged, list) or not all(isinstance(entry, dict) for entry in logged):
            raise ValueError("its tool_calls are not a list of objects")
        for entry in logged:
            function = entry.get("function") or entry
            call = read_call(_text_field(function, "name"), function.get("arguments", function.get("args")))
            self._open.append((str(entry.get("id")), call))
        self._last_text = "" if logged else text
        self._add(ev.ModelReplied(Reply.of(text, *(call for _, call in self._open))))

    def _read_result(self, message: dict[str, Any], text: str) -> None:
        """Match a tool message to its call by id or, since ids may repeat or be missing, by order."""
        unanswered = [(logged_id, call) for logged_id, call in self._open if call.id not in self._results]
        if not unanswered:
            raise ValueError("it is a result with no call before it")
        answers = str(message.get("tool_call_id"))
        call = next((call for logged_id, call in unanswered if logged_id == answers), unanswered[0][1])
        outcome: ev.Outcome = "error" if _has_failed(message, text) else "ok"
        self._results[call.id] = ev.CallFinished(call.id, call.name, outcome, text, 1, time=_time(message))

    def _close_calls(self) -> None:
        for _, call in self._open:
            self._add(ev.CallStarted(call.id, call.name, call.arguments, {}, call.id, False, False))
            self._add(self._results.get(call.id) or ev.CallInterrupted(call.id, call.name, "The log has no result."))
        self._open, self._results = [], {}

    def _add(self, event: ev.Event) -> None:
        event.seq, event.run_id, event.time = len(self.events), self._run_id, event.time or self._time
        self.events.append(event)


def _text_field(holder: Any, key: str) -> str:
    if not isinstance(holder, dict):
        raise ValueError(f"{shortened(repr(holder), 40)} is not an object with a {key}")
    value = holder[key]
    if not isinstance(value, str):
        raise ValueError(f"its {key} is {shortened(json.dumps(value), 40)}, not text")
    return value.strip()


def _has_failed(result: dict[str, Any], text: str) -> bool:
    """Return whether a result's flags, or else its text, show a failure. A table's export holds false as text."""
    given = [result[key] for key in ("error", "is_error") if key in result]
    flags = [bool(flag) and str(flag).strip().lower() not in ("false", "0", "null", "none") for flag in given]
    if "status" in result:
        flags.append(str(result["status"]).strip().lower() in ("error", "failed", "failure"))
    return any(flags) if flags else bool(_LOOKS_FAILED.match(text))


def _text(content: Any) -> str:
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content) and content:
        if foreign := {part["type"] for part in content} & {"tool_use", "tool_result"}:
            raise ValueError(f"it has a {min(foreign)} block; convert those to tool_calls and tool messages")
        if any("text" in part for part in content):
            return "\n".join(part["text"] for part in content if "text" in part)
    return "" if content is None else ev.as_text(content)


def _time(message: dict[str, Any]) -> float:
    given = next((message[key] for key in ("timestamp", "time", "created_at") if message.get(key)), 0)
    try:
        if isinstance(given, str) and not _EPOCH_NUMBER.fullmatch(given.strip()):
            moment = datetime.fromisoformat(given.strip())
            seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        else:
            seconds = float(given)
        for _ in ("milliseconds", "microseconds", "nanoseconds"):
            seconds = seconds / 1000 if seconds > _MAX_SECONDS else seconds
        if 0 <= seconds <= _MAX_SECONDS:
            return seconds
    except (ValueError, TypeError, OverflowError):
        pass
    raise ValueError(f"its time is {shortened(repr(given), 40)}; write it as 2025-03-04T10:00:00Z or as Unix time")
