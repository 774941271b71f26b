"""What a server sends back, as the values that a model and the rules read."""

import base64
import contextlib
import json
from collections.abc import Iterable
from typing import Any

from mcp import types

from talentry.errors import ToolError
from talentry.gateways.mcp import wire
from talentry.gateways.mcp.connection import ServerFailed
from talentry.gateways.mcp.decoding import decoded
from talentry.messages import Media, Message

Content = types.ContentBlock | types.TextResourceContents | types.BlobResourceContents


def result_of(result: types.CallToolResult) -> Any:
    """Return a tool's value, or raise its error: a ToolError only if the server says that nothing happened."""
    shown, data = value_of(result.content), result.structured_content
    if result.is_error:
        harmless = (result.meta or {}).get(wire.STATE) in wire.WITHOUT_EFFECT
        raise (ToolError if harmless else ServerFailed)(str(shown or data or "The tool failed."))
    if data is None or isinstance(shown, list):  # beside media, the data is its base64 once more
        return shown
    if not result.content:
        return data
    # Servers send a value twice, as text and as data, and SDKs wrap one that is no object.
    spellings = [shown, _parsed(shown), [_parsed(value_of([block])) for block in result.content]]
    if data in spellings:
        return data
    if isinstance(data, dict) and len(data) == 1 and (inner := next(iter(data.values()))) in spellings:
        return inner
    return [shown, data]


def value_of(contents: Iterable[Content]) -> str | list[str | Media]:
    parts = list(map(_part, contents))
    return parts if any(isinstance(part, Media) for part in parts) else "\n".join(map(str, parts))


def message_of(message: types.PromptMessage) -> Message:
    part = _part(message.content)
    return Message.user(part) if message.role == "user" else Message.assistant(str(part))


def _part(content: Content) -> str | Media:
    match content:
        case types.TextContent() | types.TextResourceContents():
            return content.text
        case types.EmbeddedResource():
            return _part(content.resource)
        case types.ResourceLink():
            return f"[resource {content.uri}: {content.description or content.name}]"
    encoded = content.blob if isinstance(content, types.BlobResourceContents) else content.data
    kind = (content.mime_type or "application/octet-stream").lower()
    with contextlib.suppress(ValueError):  # damaged, empty or too large
        if kind.startswith(("text/", "application/json")):
            return base64.b64decode(encoded).decode()
        if kind.startswith(("image/", "audio/", "application/pdf")):
            return Media(kind, base64.b64decode(encoded))
    return f"[{kind}, {len(encoded.rstrip('=')) * 3 // 4} bytes, not shown]"


def _parsed(text: Any) -> Any:
    with contextlib.suppress(AttributeError, ValueError, RecursionError):
        return json.loads(decoded(text.encode()))  # with the repairs that its twin, the data, has had
    return text
