"""Messages with a role and content: those of Chat Completions, Anthropic, Bedrock and the Responses API."""

import re
from typing import Any

from talentry.procedures.log_formats import blocks
from talentry.procedures.log_formats.results import flagged, result_value
from talentry.procedures.log_formats.steps import (
    Reply,
    Result,
    Step,
    called,
    id_in,
    joined,
    objects_in,
    shown,
    spoken,
    text_in,
)

_ROLES = {"human": "user", "ai": "assistant", "function": "tool", "developer": "system"}
_CALL_FIELDS = ("tool_calls", "invalid_tool_calls", "function_call")
_LIKE_A_CALL_FIELD = re.compile(r"(tool|function)_?(call|use|invocation|result|response)s?", re.I)


def role_of(message: dict[str, Any]) -> str:
    role = text_in(message["role"], "role").strip().lower()
    if (role := _ROLES.get(role, role)) not in ("system", "user", "assistant", "tool"):
        raise ValueError(f"its role is {role!r}, not system, user, assistant or tool")
    return role


def read(message: dict[str, Any]) -> list[Step]:
    if (role := role_of(message)) == "system":
        return []
    for key, value in message.items():
        is_read = role == "tool" or (role == "assistant" and key in _CALL_FIELDS)
        if value and not is_read and _LIKE_A_CALL_FIELD.fullmatch(key):
            raise ValueError(f"it has the field {shown(key)}, which no known format has with the role {role}")
    calls = _calls_in(message) if role == "assistant" else []
    if not (message.keys() & {"content", "refusal", "audio", *_CALL_FIELDS} or message.keys() == {"role"}):
        raise KeyError("content")
    content = message.get("content")
    if role == "tool":
        if isinstance(content, list) and content and all(map(_is_result, content)):
            return blocks.steps_in(content, role)
        return [Result(id_in(message.get("tool_call_id")), result_value(content), flagged(message))]
    return joined(_merged(blocks.steps_in(content, role), calls)) or spoken(role, "")


def _is_result(block: Any) -> bool:
    return isinstance(block, dict) and ("toolResult" in block or block.get("type") in ("tool_result", "tool-result"))


def _calls_in(message: dict[str, Any]) -> list[Reply]:
    entries = [
        *objects_in(message.get("tool_calls") or [], "tool_calls"),
        *objects_in(message.get("invalid_tool_calls") or [], "invalid_tool_calls"),
    ]
    calls = []
    for entry in entries or ([message["function_call"]] if message.get("function_call") else []):
        if custom := entry.get("custom"):
            calls.append(called(entry.get("id"), custom["name"], {"input": custom["input"]}))
            continue
        function = entry.get("function") or entry
        name = (function["name"] or "unnamed") if "error" in entry else function["name"]
        arguments = next((function[key] for key in ("arguments", "args", "input", "parameters") if key in function), "")
        calls.append(called(entry.get("id"), name, arguments))
    return calls


def _merged(content: list[Step], calls: list[Reply]) -> list[Step]:
    """LangChain lists a call both in the content and in `tool_calls`, and runs the latter."""
    listed = {call.id for reply in calls for call in reply.calls}
    rest = (step for step in content if not (isinstance(step, Reply) and any(c.id in listed for c in step.calls)))
    return [*rest, *calls]
