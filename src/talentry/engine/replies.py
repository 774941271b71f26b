"""Turns a model's reply into the event that opens its calls."""

from msgspec.structs import replace

from talentry.enforcement.activation import Activation
from talentry.enforcement.scheduler import reply_event
from talentry.messages import Part, Reply, ToolCall, new_id
from talentry.providers.request_tools import RequestTools
from talentry.trace import events as ev

MAX_CALLS_IN_A_REPLY = 256

UNFINISHED = {
    "length": "the reply was cut off at the token limit",
    "filtered": "the provider's content filter held the reply back",
}


def as_event(reply: Reply, activation: Activation) -> ev.ModelReplied:
    event = reply_event(_with_own_ids(reply), activation)
    if event.forwarded:  # they get the repairs that they would have had if their tools had been listed
        from talentry.providers.repairs import repaired  # it brings the text parser

        find = activation.tool_search.find
        event.forwarded = tuple(repaired(c, RequestTools(tool for _, tool in find(c.name))) for c in event.forwarded)
    return event


def _with_own_ids(reply: Reply) -> Reply:
    """Give each call a new id, as providers' ids repeat, and mark calls that may be incomplete, so none runs."""
    count = len(reply.tool_calls)
    if not count:
        return reply
    problem = None
    if reply.finish != "stop":
        problem = f"Not run: {UNFINISHED[reply.finish]}."
    elif count > MAX_CALLS_IN_A_REPLY:
        problem = f"Not run: a reply may hold at most {MAX_CALLS_IN_A_REPLY} calls."

    def own(part: Part) -> Part:
        return replace(part, id=new_id("call"), problem=problem or part.problem) if isinstance(part, ToolCall) else part

    return replace(reply, message=replace(reply.message, parts=tuple(map(own, reply.message.parts))))
