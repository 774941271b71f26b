"""JSON-RPC messages as plain data, so that fields and methods which the SDK does not know pass too."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from mcp import MCPError, types

from talentry._support import shortened

Message: TypeAlias = dict[str, Any]
Send: TypeAlias = Callable[[Message], None]

MAX_MESSAGE_BYTES = 64 * 2**20
CALL = "tools/call"
CANCELLED = "notifications/cancelled"


@dataclass(eq=False, repr=False)
class ClientRequest:
    message: Message
    send: Send
    """Takes the response, and the messages that belong to this request."""
    is_answered: bool = False
    cancellation: Message = field(default_factory=dict)
    """The params of the client's notice, if it has cancelled the request."""

    @property
    def params(self) -> Message:
        return object_at(self.message, "params")

    @property
    def meta(self) -> Message:
        return object_at(self.message, "params", "_meta")

    @property
    def is_modern(self) -> bool:
        """Whether it is of revision 2026-07-28 or later."""
        return types.PROTOCOL_VERSION_META_KEY in self.meta

    def answer(self, response: Message) -> None:
        """Send the response under the client's own id. Only the first one is sent."""
        if not self.is_answered:
            self.send({"jsonrpc": "2.0", **response, "id": self.message["id"]})
            self.is_answered = True


def read_message(data: bytes) -> Message:
    """Read a client's message, or raise MCPError. Only what this returns is sent on, and never the bytes."""
    try:
        message = json.loads(data)
    except (ValueError, RecursionError):
        raise MCPError(types.PARSE_ERROR, "The message is not valid JSON, or is nested too deeply.") from None
    if not isinstance(message, dict):
        raise MCPError(types.INVALID_REQUEST, "A message is one JSON object. Batches are not supported.")
    check_spelling(message, ("id", "method", "params"))
    if "method" in message:
        if not (isinstance(method := message["method"], str) and method.isprintable()):
            raise MCPError(types.INVALID_REQUEST, "A method's name is printable text.")
        check_spelling([method], [CALL])
        if not is_id(message.get("id", 0)):
            raise MCPError(types.INVALID_REQUEST, "A request's id is text or a whole number.")
        if method == CALL and "id" not in message:
            raise MCPError(types.INVALID_REQUEST, f"{CALL} is a request, so it needs an id.")
    return message


def check_spelling(given: Iterable[str], meant: Iterable[str]) -> None:
    """Raise for a name such as `Method`, which some servers take for `method` although the rules have not."""
    for word in meant:
        if variant := next((name for name in given if name != word and name.strip().casefold() == word), None):
            raise MCPError(types.INVALID_REQUEST, f"Write `{word}`, not `{shortened(variant, 50)}`.")


def encoded(message: Message) -> bytes:
    """Encode as ASCII, in which no reader finds the end of a line."""
    return json.dumps(message, separators=(",", ":")).encode()


def is_id(value: Any) -> bool:
    return type(value) in (int, str)


def is_request(message: Message) -> bool:
    return "method" in message and "id" in message


def object_at(value: Any, *path: str) -> Message:
    """Return the object at this path, or an empty one if anything else is there."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def notification(method: str, params: Message) -> Message:
    return {"jsonrpc": "2.0", "method": method, "params": params}


def error_response(error: MCPError) -> Message:
    return {"jsonrpc": "2.0", "id": None, "error": error.error.model_dump(mode="json", exclude_none=True)}
