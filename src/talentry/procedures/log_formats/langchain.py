"""LangChain's messages, as `messages_to_dict`, `dumps` and `model_dump` write them."""

import json
import re
from typing import Any

from talentry.procedures.log_formats import chat
from talentry.procedures.log_formats.steps import SUMMARIZED, Missing, Result, Step, shown

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "tool", "chat": ""}
_EDITED = re.compile(
    r"Note: a human reviewer replaced this tool call .{0,300}? Executed instead: (\S+) with arguments "
)


def is_message(message: dict[str, Any]) -> bool:
    return "lc" in message or ("role" not in message and _kind(message.get("type")) in (*_ROLES, "remove"))


def read(message: dict[str, Any]) -> list[Step]:
    if "lc" in message:
        kind, fields = _kind(message["id"][-1]), message.get("kwargs")
        kind = _kind(fields.get("type", kind)) if fields else ""
    else:
        kind, fields = _kind(message["type"]), message.get("data", message)
    if kind == "remove":
        return []
    if kind not in _ROLES or not fields:
        raise ValueError(f"it is LangChain's {shown(message.get('id'))}, which is no message")
    extra = fields.get("additional_kwargs") or {}
    if kind == "human" and (source := extra.get("lc_source")):  # middleware wrote it
        return [Missing(SUMMARIZED)] if "summarization" in source else []
    if kind == "ai" and not (fields.get("tool_calls") or fields.get("invalid_tool_calls")):
        fields = fields | {key: extra[key] for key in ("tool_calls", "function_call") if key in extra}
    steps = chat.read({**fields, "role": _ROLES[kind] or fields["role"]})
    for step in steps:
        if isinstance(step, Result):
            _apply_review(step, extra)
            match fields.get("artifact"):  # of an MCP server, which wraps a value that is no object
                case {"structured_content": dict(data)} if step.status == "ok":
                    step.value = data["result"] if data.keys() == {"result"} else data
    return steps


def _kind(name: Any) -> str:
    return str(name).removesuffix("Chunk").removesuffix("Message").lower()


def _apply_review(result: Result, extra: dict[str, Any]) -> None:
    """A reviewer may have answered in the tool's place, or have had another call run."""
    if extra.get("lc_source") == "hitl_interrupt_decision":
        result.status = "not_run"
    elif isinstance(result.value, str) and (notice := _EDITED.match(result.value)):
        arguments, end = json.JSONDecoder().raw_decode(result.value, notice.end())
        result.executed = notice[1], arguments
        result.value = result.value[end:].partition("Tool response:")[2].lstrip()
