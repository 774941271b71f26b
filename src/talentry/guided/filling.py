"""Has the model write a call's arguments, under a grammar that admits only the candidate values."""

import json
from collections.abc import Mapping
from typing import Any

from talentry.errors import ModelError
from talentry.messages import Message, Reply, ToolCall
from talentry.providers.model import Model, Request
from talentry.tools.tool import Tool

_SYSTEM = "You copy the arguments of a function call out of a request, as JSON."
_WORKED_EXAMPLES = (
    ("book_table(guests, place)", "After 2 meetings, book Lupa for 6 people", {"guests": 6, "place": "Lupa"}),
    ("move_money(amount, source, target)", "Send 75 to B-9 from B-4", {"amount": 75, "source": "B-4", "target": "B-9"}),
    ("local_time(city)", "what time is it right now in lisbon", {"city": "lisbon"}),
)  # fmt: skip
_SPARE_TOKENS = 32


async def fill_call(
    model: Model, tool: Tool, text: str, candidates: Mapping[str, list[Any]], options: Mapping[str, Any]
) -> Reply:
    """Return a reply that calls the tool. Raise ModelError if the model writes a value that is no candidate."""
    schema = {
        "type": "object",
        "properties": {name: {"enum": values} for name, values in candidates.items()},
        "required": list(candidates),
        "additionalProperties": False,
    }
    messages = [*_EXAMPLES, _question(f"{tool.name}({', '.join(candidates)})", text)]
    longest = {name: max(values, key=lambda value: len(str(value))) for name, values in candidates.items()}
    bounded = {"temperature": 0, **options, "max_tokens": len(json.dumps(longest)) + _SPARE_TOKENS}
    reply = await model.reply(Request(messages, _SYSTEM, options=bounded, schema=schema))
    try:
        written = json.loads(reply.text)
    except ValueError:
        written = None
    if not (isinstance(written, dict) and all(written.get(name) in values for name, values in candidates.items())):
        raise ModelError("Guided mode needs a server that enforces response_format, and this one did not.")
    # Nothing here understands the request well enough to change anything unwatched.
    call = ToolCall(tool.name, {name: written[name] for name in candidates}, confirm=not tool.read_only)
    return Reply(Message.assistant("", call), reply.usage)


def _question(signature: str, text: str) -> Message:
    return Message.user(f"Function: {signature}\nRequest: {text}")


_EXAMPLES = [
    message
    for signature, text, arguments in _WORKED_EXAMPLES
    for message in (_question(signature, text), Message.assistant(json.dumps(arguments)))
]
