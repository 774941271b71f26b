"""pydantic-ai's messages, as `all_messages_json` writes them."""

from typing import Any

from talentry.procedures.log_formats.steps import (
    SUMMARIZED,
    Missing,
    Reply,
    Result,
    Said,
    Status,
    Step,
    called,
    id_in,
    joined,
    objects_in,
    shown,
    spoken,
    text_in,
    time_in,
    timed,
    unknown_part,
)

OUTPUT_TOOL = "final_result"
_OUTCOMES: dict[str, Status] = {
    "success": "ok", "failed": "failed", "retried": "error", "denied": "not_run", "skipped": "not_run",
    "interrupted": "unknown",
}  # fmt: skip
_NO_STEPS = {
    "system-prompt", "retry-feedback", "thinking", "file", "capability", "instruction", "instruction-delta",
    "instruction-digest", "instruction-baseline", "tool-availability-delta", "capability-load-delta",
    "model-settings-delta",
}  # fmt: skip


def read(message: dict[str, Any]) -> list[Step]:
    parts = objects_in(message["parts"], "parts")
    steps = joined(step for part in parts for step in timed(_read_part(part), time_in(part)))
    for step in steps:
        if isinstance(step, Said | Reply):
            step.run = id_in(message.get("run_id"))
    return steps


def _read_part(part: dict[str, Any]) -> list[Step]:
    match kind := part["part_kind"]:
        case "user-prompt":
            content = part["content"]
            return [Said(_text_of(item)) for item in (content if isinstance(content, list) else [content])]
        case "text":
            return [Reply(text_in(part["content"], "text"))]
        case "speech":
            return spoken(part["speaker"], text_in(part.get("transcript") or "", "transcript"))
        case "tool-call" | "builtin-tool-call":
            name = part["tool_name"]
            is_answer = part["tool_kind"] == "output" if "tool_kind" in part else name == OUTPUT_TOOL
            is_hosted = kind != "tool-call"
            return [called(part.get("tool_call_id"), name, part["args"], is_answer=is_answer, hearsay=is_hosted)]
        case "tool-return" | "builtin-tool-return":
            return [Result(id_in(part.get("tool_call_id")), part["content"], _status(part, "success"))]
        case "retry-prompt" if part.get("tool_name"):
            return [Result(id_in(part.get("tool_call_id")), part["content"], _status(part, "retried"))]
        case "compaction":
            return [Missing(SUMMARIZED)]
        case _ if kind in _NO_STEPS or kind == "retry-prompt":
            return []
    raise unknown_part(kind)


def _text_of(item: Any) -> str:
    """Files have no words, and structured content is the application's."""
    if isinstance(item, dict) and "kind" in item:
        return text_in(item["content"], "text") if item["kind"] == "text-content" else ""
    return text_in(item, "content")


def _status(part: dict[str, Any], default: str) -> Status:
    if (outcome := part.get("outcome") or default) not in _OUTCOMES:
        raise ValueError(f"it has a result with the unknown outcome {shown(outcome)}")
    cause = (part.get("retry") or {}).get("cause")
    is_invalid = cause != "model_retry" if cause else isinstance(part["content"], list)
    return "not_run" if outcome == "retried" and is_invalid else _OUTCOMES[outcome]
