"""Tells the format of each message, and finds the messages in a request, a response or a graph's state."""

from collections.abc import Callable
from typing import Any

from talentry._support import shortened
from talentry.procedures.log_formats import chat, langchain, otel, pydantic_ai, responses
from talentry.procedures.log_formats.steps import Missing, Reply, Step, joined, offered, time_in, timed

_Reader = Callable[[dict[str, Any]], list[Step]]
_HOLDERS = ("values", "channel_values", "request", "response")
_LISTS = ("messages", "input", "items", "output")


def is_message(value: Any) -> bool:
    is_holder = isinstance(value, dict) and any(isinstance(value.get(key), list) for key in ("messages", "items"))
    return isinstance(value, dict) and not is_holder and _reader_for(value) is not None


def steps_of(messages: list[Any]) -> list[Step]:
    """Translate messages of any format. Raise ValueError for one that is not understood."""
    steps: list[Step] = []
    for number, message in enumerate(messages):
        try:
            if not isinstance(message, dict):
                raise ValueError(f"{shortened(repr(message), 40)} is not an object")
            if (read := _reader_for(message)) is None:
                raise ValueError(f"it lacks 'role', 'type' and 'kind', and has {_keys(message)}")
            new = timed(read(message), time_in(message))
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"message {number} is not understood: {cause}") from None
        # The Responses API has an item for each call of a reply.
        if read is responses.read and new and steps and isinstance(steps[-1], Reply):
            new = joined([steps.pop(), *new])
        steps += new
    return steps


def steps_in(record: dict[str, Any]) -> list[Step]:
    """Translate an object that holds messages, with the tools that it lists."""
    if (steps := _held(record)) is None:
        raise ValueError(
            f"this is no trace, span or conversation: it has no list of `messages`, and has {_keys(record)}"
        )
    return steps


def _held(record: dict[str, Any]) -> list[Step] | None:
    found = [steps_of(messages) for messages in _message_lists(record)]
    for inner in (record.get(key) for key in _HOLDERS):
        if isinstance(inner, dict) and (steps := steps_of([inner]) if is_message(inner) else _held(inner)) is not None:
            found.append(steps)
    if not found:
        return None
    steps = [step for each in found for step in each]
    if record.get("previous_response_id"):
        steps.append(Missing("the earlier responses, which OpenAI has stored"))
    if record.get("object") == "response":
        timed(steps, time_in(record, "created_at"))
    config = record.get("toolConfig")
    return [*offered(config.get("tools") if isinstance(config, dict) else record.get("tools")), *steps]


def _message_lists(record: dict[str, Any]) -> list[list[Any]]:
    lists = [(key, record[key]) for key in _LISTS if isinstance(record.get(key), list)]
    if isinstance(record.get("messages"), list):
        lists = lists[:1]  # a graph's state may use the other names for anything
    elif isinstance(record.get("input"), str) and (lists or "model" in record):
        lists.insert(0, ("input", [{"role": "user", "content": record["input"]}]))
    match record:
        case {"choices": [{"message": reply}, *_]} | {"output": {"message": dict(reply)}}:
            lists.append(("output", [reply]))
    return [messages for _, messages in lists]


def _reader_for(message: dict[str, Any]) -> _Reader | None:
    if langchain.is_message(message):
        return langchain.read
    if message.get("kind") in ("request", "response") and "parts" in message:
        return pydantic_ai.read
    if "role" in message:
        return otel.read if "parts" in message else chat.read
    return responses.read if isinstance(message.get("type"), str) else None


def _keys(value: dict[str, Any]) -> str:
    return shortened(", ".join(value), 100) or "no fields"
