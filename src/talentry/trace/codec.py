"""Events as versioned JSON: what stores keep, and what exports hold."""

import functools
import json
import operator
import re
from typing import Any

import msgspec

from talentry.errors import FormatError
from talentry.messages import Message
from talentry.trace.events import (
    FORMAT_VERSION,
    STORED,
    CallRefused,
    Event,
    PrefixSet,
    RuleShadowed,
    RunStarted,
    TalentsChecked,
)

REPEATED_FIELDS: dict[type[Event], tuple[str, ...]] = {PrefixSet: ("system", "tools"), TalentsChecked: ("talents",)}
"""What is much the same in every session. From MIN_SHARED_BYTES on, a store keeps such a value once."""
MIN_SHARED_BYTES = 1024
_BYTES_PER_ITEM, _BYTES_PER_OBJECT = 24, 120

_AnyEvent: Any = functools.reduce(operator.or_, STORED)
_RULE_RAISED = "The rule raised an error, so the call is refused: "
_VALIDATOR_RAISED = re.compile(r"Invalid arguments for \S+: ([A-Z]\w*(?:Error|Exception)): ")
_MCP_CALL = (Message.note("An MCP client calls a tool."),)


class _Header(msgspec.Struct):
    version: int = FORMAT_VERSION


def encode(event: object) -> bytes:
    try:
        return msgspec.json.encode(event)
    except UnicodeEncodeError:  # a lone surrogate, as from a file name; it must not cost the record of a write
        return json.dumps(msgspec.to_builtins(event), ensure_ascii=False).encode(errors="replace")


def size_of(value: object) -> int:
    """Estimate how many bytes of memory an event or a list of events takes."""
    encoded = encode(value)
    return len(encoded) + _BYTES_PER_ITEM * encoded.count(b",") + _BYTES_PER_OBJECT * encoded.count(b"{")


def decode(data: bytes | str) -> Event:
    try:
        try:
            event: Event = _decoder().decode(data)
        except msgspec.ValidationError:
            check_version(msgspec.json.decode(data, type=_Header).version)
            raise
    except msgspec.DecodeError as error:
        raise FormatError(f"A stored event is damaged: {error}.") from None
    check_version(event.version)
    return _upgraded(event)


def _upgraded(event: Event) -> Event:
    """Fill in the fields for which release 0.1.0 stored only a wording."""
    if isinstance(event, CallRefused | RuleShadowed) and event.reason.startswith(_RULE_RAISED):
        event.raised = event.raised or event.reason.removeprefix(_RULE_RAISED).partition(":")[0]
    elif isinstance(event, CallRefused) and (raised := _VALIDATOR_RAISED.match(event.reason)):
        event.raised = event.raised or raised[1]
    elif isinstance(event, RunStarted) and event.agent.startswith("mcp:") and event.messages == _MCP_CALL:
        event.request_id = event.run_id
    return event


def check_version(version: object, current: int = FORMAT_VERSION) -> None:
    if type(version) is not int:
        raise FormatError(f"The format's version has to be a whole number, and is {version!r}.")
    if version != current:
        raise FormatError(f"This was stored in format {version!r}, and this release reads {current}. Upgrade Talentry.")


@functools.cache
def _decoder() -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(_AnyEvent)
