"""Applies `tool_choice` to a request, and checks that the reply obeys it."""

from dataclasses import replace

from msgspec import structs

from talentry.errors import DefinitionError
from talentry.messages import Reply, ToolCall
from talentry.providers.model import Request

_NO_CALLS = "Not run: no tool may be called now. Answer without one."


def for_this_step(request: Request) -> Request:
    """Validate a forced choice, and drop it after the turn's first call, or the model could never answer."""
    choice = request.options.get("tool_choice")
    if choice in (None, "auto", "none"):
        return request
    names = [tool.name for tool in request.tools]
    if not request.single and _has_called(request):
        return replace(request, options={**request.options, "tool_choice": None})
    if not names or (choice != "required" and choice not in names):
        on_offer = ", ".join(names) or "no tools"
        raise DefinitionError(f"tool_choice={choice!r} cannot be met: this request offers {on_offer}.")
    return request


def with_answer_forced(request: Request) -> Request:
    """Forbid tool calls when the model should answer: a small model can repeat a refused call for ever."""
    if request.should_answer and request.options.get("tool_choice") in (None, "auto"):
        return replace(request, options={**request.options, "tool_choice": "none"})
    return request


def enforce(choice: str | None, reply: Reply) -> Reply:
    """Mark a reply that breaks `choice` with a problem, since not every provider can enforce a choice."""
    if choice in (None, "auto"):
        return reply
    if not reply.tool_calls:
        demand = f"You have to call {'a tool' if choice == 'required' else choice} before you answer."
        return reply if choice == "none" or reply.finish != "stop" else structs.replace(reply, problem=demand)
    if choice == "required" or (choice != "none" and any(call.name == choice for call in reply.tool_calls)):
        return reply
    return with_calls_refused(reply, _NO_CALLS if choice == "none" else f"Not run: call {choice} first.")


def with_calls_refused(reply: Reply, problem: str) -> Reply:
    parts = (structs.replace(p, problem=problem) if isinstance(p, ToolCall) else p for p in reply.message.parts)
    return structs.replace(reply, message=structs.replace(reply.message, parts=tuple(parts)))


def _has_called(request: Request) -> bool:
    for message in reversed(request.messages):
        if message.role == "user" and not message.from_runtime:
            break
        if any(call.problem is None for call in message.tool_calls):
            return True
    return False
