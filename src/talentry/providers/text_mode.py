"""Tool use for models without tool calling: tools are described, and calls are written, as text."""

import json
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from talentry.errors import ToolsUnsupportedError
from talentry.messages import Message, Reasoning, Reply, Text, ToolCall, ToolSpec
from talentry.providers import choice
from talentry.providers.dialects.conversation import in_order
from talentry.providers.model import Model, OnDelta, Request, capabilities_of
from talentry.providers.native_mode import THOUGHT, NativeMode
from talentry.providers.request_tools import RequestTools
from talentry.providers.text.grammar import answer_rule, react_grammar
from talentry.providers.text.react import LABEL
from talentry.tools.values import fingerprint

_PROTOCOL = """\
## Tools
{tools}

To use a tool, reply with exactly {lines}
Action: {{"name": "<tool>", "arguments": {{<arguments as JSON>}}}}

The result comes back as "Observation: ...". Never write an Observation yourself.
To answer the user, or to ask them something, reply:
Final Answer: <your answer>"""
_WITH_THOUGHT = "these two lines and stop:\nThought: <what you need next, and why>"
# A small model that makes one call at a time forgets the second half of a request.
_SEVERAL_CALLS = "one such line for each thing that the user asks you to do, and stop:"
_ONE_CALL = "this line and stop:"
_FRAME = {"type", "properties", "required", "additionalProperties"}
_FORMAT = 'Write `Action: {"name": "<tool>", "arguments": {...}}` to use a tool, or `Final Answer: <text>`.'


class TextMode:
    def __init__(self, dialect: Model) -> None:
        self._dialect = dialect
        self._reader = NativeMode(dialect)

    async def reply(self, request: Request, on_delta: OnDelta | None = None) -> Reply:
        return structs.replace(await self._reply(choice.for_this_step(request), on_delta), tool_mode="text")

    async def _reply(self, request: Request, on_delta: OnDelta | None) -> Reply:
        system, messages = in_order(request)
        if not request.tools:
            messages = [m.once(_as_text) if m.tool_calls or m.results else m for m in messages]
            return await self._reader.reply(replace(request, system=system, messages=_alternating(messages)), on_delta)

        tools = RequestTools.of(request.tools)
        effort = request.options.get("reasoning_effort")
        thought, tool_choice = effort != "none", choice.with_answer_forced(request).options.get("tool_choice")
        several = not thought and request.options.get("parallel_tool_calls") is not False
        lines = _WITH_THOUGHT if thought else _SEVERAL_CALLS if several else _ONE_CALL
        # The grammar has no room for a think block.
        constrained = effort in (None, "none") and (await capabilities_of(self._dialect)).grammar
        # After a read, a small model that may go on invents the result.
        followed = frozenset(tool.name for tool in tools if not tool.read_only) if several and constrained else ()
        grammar = tools.once(react_grammar, tool_choice, thought, followed) if constrained else None
        as_text = Request(
            messages=_alternating([message.once(_as_text) for message in messages]),
            system=tools.once(_with_protocol, system, lines),
            options=request.options,
            grammar=grammar and grammar + answer_rule(request.schema),
        )
        reply = await self._reader.send(request, as_text, on_delta, in_react=True)
        reply = _without_repeats(reply, messages) if several and len(reply.tool_calls) > 1 else reply
        return structs.replace(reply, problem=f"{reply.problem} {_FORMAT}") if reply.problem else reply


class AutoMode:
    """A model that uses native tool calls, and switches to text mode once the server says that it has none."""

    def __init__(self, dialect: Model) -> None:
        self._dialect = dialect
        self._native_mode = NativeMode(dialect)
        self._text_mode = TextMode(dialect)
        self._native = True

    async def reply(self, request: Request, on_delta: OnDelta | None = None) -> Reply:
        if self._native and request.tools and not (await capabilities_of(self._dialect)).tools:
            self._native = False
        if self._native:
            try:
                return await self._native_mode.reply(request, on_delta)
            except ToolsUnsupportedError:
                self._native = False
        return await self._text_mode.reply(request, on_delta)


def _without_repeats(reply: Reply, messages: Sequence[Message]) -> Reply:
    """Drop duplicate calls, and those that have just succeeded. Small models repeat lines when asked for several.

    A model that means a repetition can still ask for it alone.
    """
    succeeded = {result.call_id for result in messages[-1].results if result.ok}
    done = {_key(call) for message in messages[-2:] for call in message.tool_calls if call.id in succeeded}
    distinct = {_key(call): call for call in reply.tool_calls}
    calls = [call for key, call in distinct.items() if key not in done] or list(distinct.values())
    others = (part for part in reply.message.parts if not isinstance(part, ToolCall))
    return structs.replace(reply, message=structs.replace(reply.message, parts=(*others, *calls)))


def _key(call: ToolCall) -> tuple[str, str]:
    return call.name, fingerprint(call.arguments)


def _with_protocol(tools: RequestTools, system: str, lines: str) -> str:
    descriptions = "\n".join(tool.spec.once(_describe) for tool in tools)
    protocol = _PROTOCOL.format(tools=descriptions, lines=lines)
    return f"{system}\n\n{protocol}".lstrip()


def _describe(spec: ToolSpec) -> str:
    """Describe a tool for the prompt. A plain object schema is reduced to its properties, to save tokens."""
    schema, optional = spec.parameters, ""
    if schema.keys() <= _FRAME and not schema.get("additionalProperties") and schema.get("properties"):
        optional = ", ".join(name for name in schema["properties"] if name not in schema.get("required", ()))
        schema = schema["properties"]
    arguments = json.dumps(schema, ensure_ascii=False) + (optional and f" Optional: {optional}")
    return f"- {spec.name}: {spec.description}\n  Arguments: {arguments}"


def _as_text(message: Message) -> Message:
    if message.role == "tool":
        observations = Text("\n".join(f"Observation: {result.text}" for result in message.results))
        return Message("user", (observations, *message.media), from_runtime=True)
    if message.role != "assistant":
        return message
    thoughts = [p.text for p in message.parts if isinstance(p, Reasoning) and p.provider_data == THOUGHT]
    lines = [f"Thought: {thought}" for thought in thoughts]
    if calls := message.tool_calls:
        actions = ({"name": call.name, "arguments": call.arguments} for call in calls)
        lines += (f"Action: {json.dumps(action, ensure_ascii=False)}" for action in actions)
    else:
        # A reply that could not be read goes back as it was written.
        lines.append(message.text if LABEL.match(message.text) else f"Final Answer: {message.text}")
    return Message.assistant("\n".join(lines))


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """Merge consecutive user messages, which many chat templates without tools reject."""
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role == "user":
            merged[-1] = Message("user", (*merged[-1].parts, Text("\n\n"), *message.parts))
        else:
            merged.append(message)
    return merged
