"""The steps of a conversation, into which every format is translated."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, TypeAlias

from talentry._support import shortened

Status: TypeAlias = Literal["ok", "error", "failed", "not_run", "unknown"]
"""After `error` nothing has happened. After `failed`, a write may have had its effect. `unknown` was cut off."""

_EPOCH_NUMBER = re.compile(r"\d{9,}(\.\d*)?")  # fromisoformat would read some of these as dates
_MAX_SECONDS = 1e11


@dataclass
class Said:
    """Text in the user's place."""

    text: str
    time: float = 0.0
    run: str | None = None
    """Set by formats in which a tool may add such text to its result. It is the user's only if it begins a run."""


@dataclass
class Result:
    id: str
    value: Any
    status: Status | None = None
    """None if the log does not say."""
    time: float = 0.0
    executed: tuple[str, Any] | None = None
    """The tool and the arguments that a reviewer has put in the call's place."""


@dataclass
class Call:
    id: str
    name: str
    arguments: Any
    is_answer: bool = False
    """It calls an output tool, so its arguments are the model's answer."""
    hearsay: bool = False
    """Its result grounds nothing, since an agent wrote it, or the model's provider ran the tool."""
    may_repeat: bool = False
    """The log may have listed it before, under the same id."""
    result: Result | None = None


@dataclass
class Reply:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    time: float = 0.0
    run: str = ""


@dataclass
class Offered:
    """The JSON Schemas of the tools that the model was given, by name."""

    schemas: dict[str, dict[str, Any]]


@dataclass
class Missing:
    """The log shows that it lacks a part of the conversation."""

    what: str


Step: TypeAlias = Said | Reply | Result | Offered | Missing
SUMMARIZED = "the messages that a summary has replaced"


def joined(steps: Iterable[Step]) -> list[Step]:
    """Make one of neighbouring pieces of a reply, and of what the user said."""
    whole: list[Step] = []
    for step in steps:
        last = whole[-1] if whole else None
        if isinstance(step, Said | Reply) and isinstance(last, Said | Reply) and type(last) is type(step):
            last.text = "\n".join(filter(None, (last.text, step.text)))
            if isinstance(last, Reply) and isinstance(step, Reply):
                last.calls += step.calls
        else:
            whole.append(step)
    return whole


def timed(steps: Iterable[Step], time: float) -> list[Step]:
    """Give this time to the steps that have none."""
    listed = list(steps)
    for step in listed:
        if isinstance(step, Said | Reply | Result):
            step.time = step.time or time
    return listed


def spoken(role: str, text: str) -> list[Step]:
    return [Said(text)] if role == "user" else [Reply(text)] if role == "assistant" else []


def called(id: Any, name: Any, arguments: Any, **marks: bool) -> Reply:
    """Return a reply that holds one call."""
    return Reply(calls=[Call(id_in(id), text_in(name, "name").strip(), arguments, **marks, result=None)])


def offered(tools: Any) -> list[Step]:
    """Read the tool definitions of a request, in any provider's form. One with no schema tells nothing."""
    schemas = {}
    for tool in tools if isinstance(tools, list) else ():
        match tool:
            case {"function": dict(inner)} | {"toolSpec": dict(inner)} | dict(inner):
                schema = inner.get("parameters") or inner.get("input_schema") or inner.get("inputSchema")
                schema = schema.get("json", schema) if isinstance(schema, dict) else None
                if isinstance(schema, dict) and isinstance(schema.get("properties"), dict) and "name" in inner:
                    schemas[str(inner["name"])] = schema
    return [Offered(schemas)] if schemas else []


def id_in(given: Any) -> str:
    return "" if given is None else str(given)


def text_in(given: Any, what: str) -> str:
    if not isinstance(given, str):
        raise ValueError(f"its {what} is {shown(given)}, not text")
    return given


def objects_in(given: Any, what: str) -> list[dict[str, Any]]:
    if not isinstance(given, list) or not all(isinstance(item, dict) for item in given):
        raise ValueError(f"its {what} are not a list of objects")
    return given


def unknown_part(kind: Any) -> ValueError:
    return ValueError(f"it has a part of the unknown type {shown(kind)}, which may be a call or a result")


def shown(value: Any) -> str:
    return shortened(json.dumps(value), 60)


def time_in(holder: Mapping[str, Any], *keys: str) -> float:
    """Return the time in seconds, or 0 if there is none."""
    given = next((holder[key] for key in keys or ("timestamp", "time", "created_at") if holder.get(key)), 0)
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
