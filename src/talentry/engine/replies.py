"""Makes a reply fit for the record and for the door."""

from msgspec.structs import replace

from talentry.enforcement.activation import Activation
from talentry.messages import Part, Reply, ToolCall, new_id
from talentry.talents.talent import metadata_of
from talentry.trace import events as ev

MAX_CALLS_IN_A_REPLY = 256

UNFINISHED = {
    "length": "the reply was cut off at the token limit",
    "filtered": "the provider's content filter held the reply back",
}


def as_event(reply: Reply, seconds: float, activation: Activation) -> ev.ModelReplied:
    reply, shelves = _with_own_ids(reply), activation.shelves
    event = ev.ModelReplied(reply, seconds)
    if shelves.active:
        is_ours = shelves.are_searched or shelves.call_tool.name not in activation.offers
        event.forwarded = tuple(filter(None, map(shelves.forwarded, reply.tool_calls))) if is_ours else ()
        owners = ((call.name, talent) for call in event.calls for talent, _ in shelves.holding(call.name))
        event.sensitive_tools = tuple(name for name, talent in owners if metadata_of(talent).sensitive)
    return event


def _with_own_ids(reply: Reply) -> Reply:
    """Providers' ids repeat or are missing. Calls that may be incomplete are marked, and never run."""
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
