"""The blocks in a message's content: Anthropic's, Bedrock's, OpenAI's and LangChain's, which may hold any of them."""

from typing import Any

from talentry.procedures.log_formats import responses
from talentry.procedures.log_formats.results import MEDIA, TEXTS, flagged, result_value
from talentry.procedures.log_formats.steps import (
    SUMMARIZED,
    Missing,
    Result,
    Step,
    called,
    id_in,
    spoken,
    text_in,
    unknown_part,
)

_NO_STEPS = {
    "thinking", "redacted_thinking", "reasoning", "reasoning_content", "reasoningContent", "cachePoint", "fallback",
    "tool_addition", "tool_removal", "toolAddition", "toolRemoval", "mcp_tool_listing",
}  # fmt: skip


def steps_in(content: Any, role: str) -> list[Step]:
    blocks = content if isinstance(content, list) else [] if content is None else [content]
    return [step for block in blocks for step in _read(block, role)]


def _read(block: Any, role: str) -> list[Step]:
    match block:
        case str() | int() | float():
            return spoken(role, str(block))
        case {"type": str(kind)}:
            return _read_typed(kind, block, role)
        case dict() if len(given := {key: value for key, value in block.items() if value is not None}) == 1:
            return _read_bedrock(*given.popitem(), role)
    raise unknown_part(list(block) if isinstance(block, dict) else block)


def _read_typed(kind: str, block: dict[str, Any], role: str) -> list[Step]:
    match kind:
        case _ if kind in TEXTS:
            return spoken(role, text_in(block["text"], "text"))
        case "refusal":
            return spoken(role, text_in(block.get("refusal") or block.get("text") or "", "refusal"))
        case "tool_use" | "mcp_tool_use" | "server_tool_use":
            return [called(block.get("id"), block["name"], block["input"], hearsay=kind == "server_tool_use")]
        case "tool_call" | "invalid_tool_call" | "server_tool_call":
            name = block["name"] or "unnamed"
            return [called(block.get("id"), name, block["args"], hearsay=kind == "server_tool_call")]
        case "server_tool_result":
            return [Result(id_in(block["tool_call_id"]), block.get("output"), flagged(block))]
        case _ if kind.endswith("tool_result"):
            content = block.get("content")
            has_failed = kind != "tool_result" and isinstance(content, dict) and "error_code" in content
            return [
                Result(id_in(block["tool_use_id"]), result_value(content), "error" if has_failed else flagged(block))
            ]
        case "non_standard":
            return _read(block["value"], role)
        case "compaction":
            return [Missing(SUMMARIZED)]
    return _no_words(kind, role) if kind in MEDIA or kind in _NO_STEPS else responses.read(block)


def _read_bedrock(kind: str, body: Any, role: str) -> list[Step]:
    match kind:
        case "text":
            return spoken(role, text_in(body, "text"))
        case "toolUse":
            is_hosted = body.get("type") == "server_tool_use"
            return [called(body.get("toolUseId"), body["name"], body["input"], hearsay=is_hosted)]
        case "toolResult":
            return [Result(id_in(body.get("toolUseId")), result_value(body["content"]), flagged(body))]
        case "guardContent":
            text = body.get("text") or {}
            is_document = "grounding_source" in (text.get("qualifiers") or ())
            return spoken(role, "" if is_document else text_in(text.get("text", ""), "text"))
        case "citationsContent":
            return steps_in(body.get("content"), role)
    return _no_words(kind, role)


def _no_words(kind: str, role: str) -> list[Step]:
    if kind not in MEDIA and kind not in _NO_STEPS:
        raise unknown_part(kind)
    return spoken(role, "") if kind in MEDIA else []
