"""The items of OpenAI's Responses API that are not messages. openai-agents keeps its history as these."""

from typing import Any

from talentry.procedures.log_formats.results import flagged, result_value
from talentry.procedures.log_formats.steps import (
    SUMMARIZED,
    Missing,
    Result,
    Status,
    Step,
    called,
    id_in,
    offered,
    unknown_part,
)
from talentry.tools.result_text import value_in

_NO_STEPS = {"reasoning", "compaction_trigger", "configuration_update", "reasoning_deadline", "current_time_reminder"}
_HOSTED = {"web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"}
_BUILT_IN = {
    "computer_call", "shell_call", "local_shell_call", "apply_patch_call", "tool_search_call", "clock_call",
    "video_metadata_call", "video_read_call", "program",
}  # fmt: skip
_NO_ARGUMENTS = {"type", "id", "call_id", "status", "caller", "provider_data", "results", "result", "outputs"}


def read(item: dict[str, Any]) -> list[Step]:
    call_id = id_in(item.get("call_id") or item.get("id"))
    match kind := item["type"]:
        case "function_call" | "mcp_approval_request":
            return [called(call_id, item["name"], item["arguments"])]
        case "custom_tool_call":
            return [called(call_id, item["name"], {"input": item["input"]})]
        case "function_call_output" | "custom_tool_call_output":
            return [Result(call_id, _without_mcp_block(result_value(item["output"])), _status(item))]
        case "mcp_approval_response":
            return [] if item["approve"] else [Result(id_in(item["approval_request_id"]), "", "not_run")]
        case "mcp_call":
            call_id = id_in(item.get("approval_request_id") or call_id)
            call = called(call_id, item["name"], item["arguments"], may_repeat=True)
            status = _status(item) or ("unknown" if item.get("output") is None else "ok")
            return [call, Result(call_id, item.get("error") or item.get("output") or "", status)]
        case "mcp_list_tools" | "additional_tools":
            return offered(item.get("tools"))
        case "tool_search_output":
            return [Result(id_in(item.get("call_id")), "", _status(item)), *offered(item.get("tools"))]
        case "compaction":
            return [Missing(SUMMARIZED)]
        case "item_reference":
            return [Missing("the items that the log only refers to")]
        case _ if kind in _HOSTED or kind in _BUILT_IN:
            arguments = {key: value for key, value in item.items() if key not in _NO_ARGUMENTS}
            call = called(call_id, kind.removesuffix("_call"), arguments, hearsay=True)
            value = item.get("results") or item.get("outputs") or ""
            return [call, Result(call_id, value, _status(item) or "ok")] if kind in _HOSTED else [call]
        case _ if kind.removesuffix("_output") in _BUILT_IN:
            return [Result(call_id, item.get("output") or item.get("result") or "", _status(item))]
        case _ if kind in _NO_STEPS:
            return []
    raise unknown_part(kind)


def _status(item: dict[str, Any]) -> Status | None:
    """An item that is `completed` may still report a tool's error."""
    if flagged(item) == "error":
        return "error"
    return "unknown" if item.get("status") in ("incomplete", "in_progress", "calling") else None


def _without_mcp_block(output: Any) -> Any:
    """openai-agents may write an MCP server's text block as JSON."""
    if isinstance(output, str) and output.startswith('{"type"'):
        match value_in(output):
            case {"type": "text", "text": str(text), **rest} if rest.keys() <= {"annotations", "meta", "_meta"}:
                return text
    return output
