"""Repairs a server's responses before the SDK reads them, since it rejects a whole list of tools for one flaw."""

from collections.abc import Sequence
from typing import Any

from mcp import types


def repair(message: object, secrets: Sequence[str]) -> None:
    """Repair a message in place, and redact `secrets`, which servers echo, above all in errors."""
    if isinstance(message, types.JSONRPCError):
        message.error.message = _redacted(secrets, message.error.message)
    elif isinstance(message, types.JSONRPCResponse):
        result = message.result = _redacted(secrets, message.result) if secrets else message.result
        if isinstance(tools := result.get("tools"), list):
            result["tools"] = [_tool(tool) for tool in tools if isinstance(tool, dict) and tool.get("name")]
        if "structuredContent" in result:
            result.setdefault("content", [])


def _tool(listed: dict[str, Any]) -> dict[str, Any]:
    schema = given if isinstance(given := listed.get("inputSchema"), dict) else {}
    listed.pop("outputSchema", None)  # results are not checked against it
    return listed | {"inputSchema": schema | {"type": "object"}}


def _redacted(secrets: Sequence[str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(secrets, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(secrets, item) for item in value]
    for secret in secrets if isinstance(value, str) else ():
        value = value.replace(secret, "[secret]")
    return value
