"""What a logged result holds, and what it shows of how its call ended."""

import re
from typing import Any

from talentry.procedures.log_formats.steps import Result, Status
from talentry.trace.events import as_text

TEXTS = {"text", "input_text", "output_text"}
MEDIA = {
    "image", "image_url", "input_image", "audio", "input_audio", "output_audio", "video", "video_url", "input_video",
    "file", "input_file", "document", "text-plain", "media", "container_upload", "search_result", "searchResult",
}  # fmt: skip

REFUSED = re.compile(r"Refused \((.{1,500}?)\): ")
"""How Talentry's adapters and proxy answer a call that a rule has refused."""
_FRAMEWORKS_WORDS: dict[Status, re.Pattern[str]] = {
    "not_run": re.compile(
        rf"{REFUSED.pattern}|Not run yet: "
        r"|The tool call was denied\.|Tool not executed - |Unknown tool name: "
        r"|Tool execution was not approved\.|Tool '[^']{1,200}' not found\.|Multiple handoffs detected"
        r"|An error occurred while (parsing tool arguments|running the tool\. Please try again\. Error: Invalid JSON)"
        r"|User rejected the tool call for |Error invoking tool '|Error: \S{1,200} is not a valid tool"
        r"|Tool call limit exceeded\."
    ),
    "unknown": re.compile(r"Not finished yet: |Tool '[^']{1,200}' timed out after "),
    "failed": re.compile(r"An error occurred while running the tool|Error executing tool '"),
}
_OUTPUT_TOOL = re.compile(r"Final result processed\.|Output tool not used - |Returning structured response: ")
_LOOKS_FAILED = re.compile(
    r"""\s*(error\b|\w+(error|exception):|traceback \(|\{\s*["']error["']\s*:(?!\s*(null|false|None|False|"")))""", re.I
)
_RETRY_PROMPT = "\n\nFix the errors and try again."


def status_of(result: Result) -> Status:
    """Go by a framework's own words, then by the log's flags, and last by whether the result begins like an error."""
    text = as_text(result.value)
    if result.status == "not_run":
        return "not_run"
    by_words = next((status for status, words in _FRAMEWORKS_WORDS.items() if words.match(text)), None)
    return by_words or result.status or ("error" if _LOOKS_FAILED.match(text) or text.endswith(_RETRY_PROMPT) else "ok")


def is_of_output_tool(result: Result | None) -> bool:
    return result is not None and isinstance(result.value, str) and bool(_OUTPUT_TOOL.match(result.value))


def flagged(holder: dict[str, Any]) -> Status | None:
    """Return what a result's own fields say. A table's export holds false as text."""
    given = [holder[key] for key in ("error", "is_error", "isError") if key in holder]
    flags = [bool(flag) and str(flag).strip().lower() not in ("false", "0", "null", "none") for flag in given]
    if holder.get("status") is not None:
        flags.append(str(holder["status"]).strip().lower() in ("error", "failed", "failure"))
    return ("error" if any(flags) else "ok") if flags else None


def result_value(content: Any) -> Any:
    """Take the text or the JSON out of content blocks. Anything else is the tool's own value."""
    if not (isinstance(content, list) and content):
        return "" if content is None else content
    values = []
    for block in content:
        match block:
            case {"type": str(kind), "text": str(text)} if kind in TEXTS:
                values.append(text)
            case {"text": str(value), **rest} | {"json": value, **rest} if rest in ({}, {"type": "json"}):
                values.append(value)
            case {"type": str(kind)} if kind in MEDIA:
                pass
            case dict() if len(block) == 1 and block.keys() <= MEDIA:
                pass
            case _:
                return content
    if not values:
        return content
    return values[0] if len(values) == 1 else "\n".join(map(as_text, values))
