"""Puts a conversation in the order that providers demand, whoever wrote or trimmed it."""

from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from talentry.messages import Message, ToolResult
from talentry.providers.model import Request
from talentry.providers.request_tools import RequestTools

_NO_RESULT = "No result was recorded for this call."
_OPENING = Message.note("(The conversation so far.)")


def in_order(request: Request) -> tuple[str, list[Message]]:
    """One system text, then messages in which each call is followed at once by its result, and no result is alone."""
    opening = takewhile(lambda message: message.role in ("system", "tool"), request.messages)
    system = "\n\n".join(
        filter(None, [request.system, *(message.text for message in opening if message.role == "system")])
    )
    return system, RequestTools.of(request.tools).growing(in_order, request.messages, _put_in_order)


def _put_in_order(ordered: list[Message], messages: Sequence[Message]) -> None:
    asking: Message | None = None
    answers: list[Message] = []
    for message in messages:
        if message.role == "tool":
            answers.append(message)
            continue
        if asking:
            ordered.append(_results_for(asking, answers))
        asking, answers = message if message.role == "assistant" and message.once(_ids) else None, []
        if message.role != "system":
            ordered += (_OPENING, message) if asking and not ordered else (message,)
        elif ordered:
            ordered.append(message.once(_as_note))
    if asking:
        ordered.append(_results_for(asking, answers))


def _ids(message: Message) -> list[str]:
    return [call.id for call in message.tool_calls] or [result.call_id for result in message.results]


def _results_for(asking: Message, answers: list[Message]) -> Message:
    if len(answers) == 1 and answers[0].once(_ids) == asking.once(_ids):
        return answers[0]
    given = {result.call_id: result for message in answers for result in message.results}
    calls = asking.tool_calls
    return Message("tool", tuple(given.get(c.id) or ToolResult(c.id, c.name, _NO_RESULT, ok=False) for c in calls))


def _as_note(message: Message) -> Message:
    return replace(message, role="user", from_runtime=True)
