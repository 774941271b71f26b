"""The messages of OpenTelemetry's GenAI conventions, which have a role and parts."""

from typing import Any

from talentry.procedures.log_formats.chat import role_of
from talentry.procedures.log_formats.pydantic_ai import OUTPUT_TOOL
from talentry.procedures.log_formats.results import flagged, result_value
from talentry.procedures.log_formats.steps import (
    SUMMARIZED,
    Missing,
    Result,
    Said,
    Step,
    called,
    id_in,
    joined,
    objects_in,
    spoken,
    text_in,
    unknown_part,
)

NO_CONTENT = (
    "was recorded without content. Turn that on: include_content=True in pydantic-ai's InstrumentationSettings, "
    "or for others OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental "
    "and OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"
)
_MEDIA = {"blob", "file", "uri", "binary", "image-url", "audio-url", "video-url", "document-url"}


def read(message: dict[str, Any]) -> list[Step]:
    role = role_of(message)
    steps = joined(step for part in objects_in(message["parts"], "parts") for step in _read_part(part, role))
    for step in steps:
        if isinstance(step, Said):
            step.run = ""
    return steps


def _read_part(part: dict[str, Any], role: str) -> list[Step]:
    call_id, is_hosted = id_in(part.get("id")), bool(part.get("builtin"))
    match kind := part.get("type", list(part)):
        case "compaction":
            return [Missing(SUMMARIZED)]
        case "text" if "compaction_kind" in part:
            return [Missing(SUMMARIZED)]
        case "text" if part.keys() & {"kind", "capability_id"} or part.get("source_kind", "user") != "user":
            return []  # pydantic-ai marks text that it wrote itself
        case "text" | "refusal":
            if "content" not in part and "text" not in part:
                raise ValueError(f"it {NO_CONTENT}")
            return spoken(role, text_in(part.get("content", part.get("text")), "text"))
        case "tool_call":
            name = part["name"]
            return [called(call_id, name, part.get("arguments"), is_answer=name == OUTPUT_TOOL, hearsay=is_hosted)]
        case "server_tool_call":
            return [called(call_id, part["name"], part.get(kind), hearsay=True)]
        case "tool_call_response" | "server_tool_call_response":
            value = next((part[key] for key in ("response", "result", kind) if key in part), None)
            is_invalid = isinstance(value, list) and bool(value) and all(map(_is_validation_error, value))
            status = "not_run" if is_invalid else flagged(part)
            return [Result(call_id, None if value is None else result_value(value), status)]
        case "reasoning" | "thinking":
            return []
        case str() if kind in _MEDIA:
            return spoken(role, "")
    raise unknown_part(kind)


def _is_validation_error(item: Any) -> bool:
    return isinstance(item, dict) and item.keys() >= {"type", "loc", "msg"}
